//! One fused matrix product for forward, backward and the optimiser.
//!
//! The matrices are small enough to use unpacked. Each output sums its terms in order, whatever tile it falls
//! in, so a row's result does not depend on the rows that share its batch.

use fearless_simd::{Level, dispatch, prelude::*};
use fearless_simd_macros::simd;

/// Rows that stay in cache while every column panel passes over them.
const ROW_BLOCK: usize = 48;

/// A read-only matrix with any strides, so that a transpose is free.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    data: &'a [f32],
    rows: usize,
    columns: usize,
    row_stride: usize,
    column_stride: usize,
}

impl<'a> Matrix<'a> {
    /// Row-major, with as many rows as `data` holds.
    pub fn new(data: &'a [f32], columns: usize) -> Self {
        Self { data, rows: data.len() / columns, columns, row_stride: columns, column_stride: 1 }
    }

    pub fn transposed(self) -> Self {
        let Self { data, rows, columns, row_stride, column_stride } = self;
        Self { data, rows: columns, columns: rows, row_stride: column_stride, column_stride: row_stride }
    }

    /// `count` columns from `first` on.
    pub fn columns(self, first: usize, count: usize) -> Self {
        assert!(first + count <= self.columns);
        Self { data: &self.data[first * self.column_stride..], columns: count, ..self }
    }

    pub fn shape(self) -> [usize; 2] {
        [self.rows, self.columns]
    }

    /// Copies into `out`, whose rows may be longer.
    pub fn copy_to(self, out: &mut [f32]) {
        for (row, out) in out.chunks_exact_mut(out.len() / self.rows).enumerate() {
            let entries = self.data[row * self.row_stride..].chunks(self.column_stride).take(self.columns);
            out.iter_mut().zip(entries).for_each(|(out, entry)| *out = entry[0]);
        }
    }

    #[inline(always)]
    fn at(&self, row: usize, column: usize) -> f32 {
        self.data[row * self.row_stride + column * self.column_stride]
    }
}

/// `relu(left · right + bias + residual)`, where all but the product is optional.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    /// [m, k]
    pub left: Matrix<'a>,
    /// [k, n], with consecutive columns.
    pub right: Matrix<'a>,
    /// How far apart the rows of the output and of the residual start.
    pub stride: usize,
    /// [n]
    pub bias: Option<&'a [f32]>,
    /// [m, n]
    pub residual: Option<&'a [f32]>,
    pub relu: bool,
    /// Whether the output's old values are added in too.
    pub accumulate: bool,
}

impl<'a> Product<'a> {
    pub fn new(left: Matrix<'a>, right: &'a [f32]) -> Self {
        let n = right.len() / left.columns;
        Self::strided(left, Matrix::new(right, n), n)
    }

    pub fn strided(left: Matrix<'a>, right: Matrix<'a>, stride: usize) -> Self {
        Self { left, right, stride, bias: None, residual: None, relu: false, accumulate: false }
    }

    pub fn add_to(self, level: Level, out: &mut [f32]) {
        Self { accumulate: true, ..self }.write_to(level, out);
    }

    pub fn write_to(&self, level: Level, out: &mut [f32]) {
        let n = self.right.columns;
        assert!(self.right.rows == self.left.columns && self.right.column_stride == 1);
        assert!(out.len() + self.stride >= self.left.rows * self.stride + n);
        assert!(self.bias.is_none_or(|bias| bias.len() == n));
        assert!(self.residual.is_none_or(|residual| residual.len() == out.len()));
        dispatch!(level, simd => multiply(simd, self, n, out));
    }
}

#[simd]
fn multiply<S: Simd>(simd: S, product: &Product, n: usize, out: &mut [f32]) {
    let lanes = S::f32s::LEN;
    for first in (0..product.left.rows).step_by(ROW_BLOCK) {
        let rows = first..product.left.rows.min(first + ROW_BLOCK);
        let mut column = 0;
        // 6 x 4 sums fill AVX-512's 32 registers, and 6 x 2 the 16 of narrower sets.
        while column + lanes <= n {
            column += match (n - column) / lanes {
                4.. if lanes == 16 => panel::<S, 4>(simd, product, n, rows.clone(), column, out),
                3 if lanes == 16 => panel::<S, 3>(simd, product, n, rows.clone(), column, out),
                2.. => panel::<S, 2>(simd, product, n, rows.clone(), column, out),
                _ => panel::<S, 1>(simd, product, n, rows.clone(), column, out),
            };
        }
        (column..n).for_each(|column| lone_column(product, rows.clone(), column, out));
    }
}

/// Fills `VECTORS` vectors of each row from `column` on, and returns how many columns that is.
#[inline(always)]
fn panel<S: Simd, const VECTORS: usize>(
    simd: S,
    product: &Product,
    n: usize,
    mut rows: std::ops::Range<usize>,
    column: usize,
    out: &mut [f32],
) -> usize {
    assert!(rows.end <= product.left.rows && column + VECTORS * S::f32s::LEN <= n);
    while !rows.is_empty() {
        // SAFETY: each arm's tile fits in `rows`, the assertion above bounds `rows` and the columns, and
        // `write_to` checked the operands' lengths.
        rows.start += unsafe {
            match rows.len() {
                6 | 7 | 9.. => tile::<S, 6, VECTORS>(simd, product, rows.start, column, out),
                4.. => tile::<S, 4, VECTORS>(simd, product, rows.start, column, out),
                _ => tile::<S, 1, VECTORS>(simd, product, rows.start, column, out),
            }
        };
    }
    VECTORS * S::f32s::LEN
}

/// `for index in 0..count`, written out. If the compiler kept one such loop, a tile's sums would all live in memory.
macro_rules! unrolled {
    ($index:ident < $count:ident, $body:expr) => {
        const { assert!($count <= 6) };
        unrolled!($index < $count, $body, 0 1 2 3 4 5)
    };
    ($index:ident < $count:ident, $body:expr, $($value:literal)*) => {
        $(if $value < $count {
            let $index: usize = $value;
            $body;
        })*
    };
}

/// Fills one tile, with its sums in registers, and returns `ROWS`.
///
/// # Safety
/// The tile must lie inside the [m, n] output, and the operands must have the shapes that `Product` states.
#[inline(always)]
unsafe fn tile<S: Simd, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    product: &Product,
    row: usize,
    column: usize,
    out: &mut [f32],
) -> usize {
    let (Product { left, right, stride, .. }, lanes) = (*product, S::f32s::LEN);
    let load = |data: &[f32], start: usize, vector: usize| {
        let at = start + column + vector * lanes;
        // SAFETY: callers below pass the start of a row of n columns, and the tile's columns fit in it.
        S::f32s::from_slice(simd, unsafe { data.get_unchecked(at..at + lanes) })
    };
    let zero = S::f32s::splat(simd, 0.0);
    let mut sums = [[zero; VECTORS]; ROWS];
    if let Some(bias) = product.bias {
        unrolled!(v < VECTORS, sums[0][v] = load(bias, 0, v));
        unrolled!(r < ROWS, sums[r] = sums[0]);
    }
    for k in 0..left.columns {
        let mut weights = [zero; VECTORS];
        unrolled!(v < VECTORS, weights[v] = load(right.data, k * right.row_stride, v));
        unrolled!(r < ROWS, {
            let at = (row + r) * left.row_stride + k * left.column_stride;
            // SAFETY: (row + r, k) lies inside `left`, whose strides `Matrix::new` derived from its data.
            let factor = S::f32s::splat(simd, unsafe { *left.data.get_unchecked(at) });
            unrolled!(v < VECTORS, sums[r][v] = factor.mul_add(weights[v], sums[r][v]));
        });
    }
    unrolled!(r < ROWS, {
        if let Some(residual) = product.residual {
            unrolled!(v < VECTORS, sums[r][v] += load(residual, (row + r) * stride, v));
        }
        if product.accumulate {
            unrolled!(v < VECTORS, sums[r][v] += load(out, (row + r) * stride, v));
        }
    });
    let floor = S::f32s::splat(simd, if product.relu { 0.0 } else { f32::NEG_INFINITY });
    unrolled!(r < ROWS, {
        unrolled!(v < VECTORS, {
            let at = (row + r) * stride + column + v * lanes;
            // SAFETY: the tile lies inside the output.
            floor.max(sums[r][v]).store_slice(unsafe { out.get_unchecked_mut(at..at + lanes) })
        });
    });
    ROWS
}

/// A column that fills no vector, such as the logit's. Rows are the inner loop, so that their sums overlap.
#[inline(always)]
fn lone_column(product: &Product, rows: std::ops::Range<usize>, column: usize, out: &mut [f32]) {
    let mut sums = [product.bias.map_or(0.0, |bias| bias[column]); ROW_BLOCK];
    for k in 0..product.left.columns {
        let weight = product.right.at(k, column);
        sums.iter_mut().zip(rows.clone()).for_each(|(sum, row)| *sum += product.left.at(row, k) * weight);
    }
    for (sum, at) in sums.into_iter().zip(rows.map(|row| row * product.stride + column)) {
        let sum = sum
            + product.residual.map_or(0.0, |residual| residual[at])
            + if product.accumulate { out[at] } else { 0.0 };
        out[at] = if product.relu { sum.max(0.0) } else { sum };
    }
}
