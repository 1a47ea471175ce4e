//! Multi-head attention with many queries and many keys, as matrix products: one sample, forward and backward.

use std::cell::OnceCell;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use fearless_simd_macros::simd;

use super::attention::{HEAD, SCALE};
use super::vector::{padded, softmax};
use super::{Buffer, Matrix, Product};

/// Keys and values, each [rows, width]. Scores have a column for each, padded to whole vectors.
pub struct Lookup<'a> {
    level: Level,
    keys: Matrix<'a>,
    values: Matrix<'a>,
    /// [width, padded]
    key_columns: Buffer,
    value_columns: OnceCell<Buffer>,
}

/// The transpose of `matrix`, with rows padded to whole vectors.
pub fn columns_of(level: Level, matrix: Matrix) -> Buffer {
    let [rows, width] = matrix.shape();
    let mut columns = Buffer::zeros(width * padded(level, rows));
    matrix.transposed().copy_to(&mut columns);
    columns
}

impl<'a> Lookup<'a> {
    pub fn new(level: Level, keys: Matrix<'a>, values: Matrix<'a>) -> Self {
        let mut key_columns = columns_of(level, keys);
        key_columns.iter_mut().for_each(|key| *key *= SCALE);
        Self { level, keys, values, key_columns, value_columns: OnceCell::new() }
    }

    /// `offsets` are added to the scores: one row for all queries, or one for each. They must mask the padding.
    /// Writes `weights` as [heads, queries, padded], and `out` shaped like the queries.
    pub fn attend(&self, queries: &[f32], offsets: &[f32], weights: &mut [f32], out: &mut [f32]) {
        let ([rows, width], level) = (self.keys.shape(), self.level);
        let (queries, columns) = (Matrix::new(queries, width), self.key_columns.len() / width);
        let (bias, residual) =
            if offsets.len() == columns { (Some(offsets), None) } else { (None, Some(offsets)) };
        let size = queries.shape()[0] * columns;
        for (head, scores) in (0..width).step_by(HEAD).zip(weights.chunks_exact_mut(size)) {
            let keys = Matrix::new(&self.key_columns[head * columns..][..HEAD * columns], columns);
            Product { bias, residual, ..Product::strided(queries.columns(head, HEAD), keys, columns) }
                .write_to(level, scores);
        }
        dispatch!(level, simd => softmax_rows(simd, weights, columns));
        for (head, weights) in (0..width).step_by(HEAD).zip(weights.chunks_exact(size)) {
            Product::strided(
                Matrix::new(weights, columns).columns(0, rows),
                self.values.columns(head, HEAD),
                width,
            )
            .write_to(level, &mut out[head..]);
        }
    }

    /// Adds to the gradients of the queries, keys and values.
    pub fn attend_backward(
        &self,
        queries: &[f32],
        weights: &[f32],
        d_out: &[f32],
        gradients: [&mut [f32]; 3],
    ) {
        let ([rows, width], level, [d_queries, d_keys, d_values]) =
            (self.keys.shape(), self.level, gradients);
        let [queries, d_out] = [queries, d_out].map(|matrix| Matrix::new(matrix, width));
        let (columns, value_columns) = (
            self.key_columns.len() / width,
            self.value_columns.get_or_init(|| columns_of(level, self.values)),
        );
        let mut d_scores = Buffer::zeros(queries.shape()[0] * columns);
        let add = |left: Matrix, right: Matrix, head: usize, out: &mut [f32]| {
            Product::strided(left, right.columns(head, HEAD), width).add_to(level, &mut out[head..]);
        };
        for (head, weights) in (0..width).step_by(HEAD).zip(weights.chunks_exact(d_scores.len())) {
            Product::new(d_out.columns(head, HEAD), &value_columns[head * columns..][..HEAD * columns])
                .write_to(level, &mut d_scores);
            dispatch!(level, simd => softmax_backward(simd, weights, &mut d_scores, columns));
            let [weights, d_scores] =
                [weights, &d_scores].map(|matrix| Matrix::new(matrix, columns).columns(0, rows));
            add(weights.transposed(), d_out, head, d_values);
            add(d_scores.transposed(), queries, head, d_keys);
            add(d_scores, self.keys, head, d_queries);
        }
    }
}

#[simd]
fn softmax_rows<S: Simd>(simd: S, rows: &mut [f32], columns: usize) {
    softmax(simd, rows, columns);
}

/// From the gradient of the weights to that of the unscaled scores, in place.
#[simd]
fn softmax_backward<S: Simd>(simd: S, weights: &[f32], gradient: &mut [f32], columns: usize) {
    let lanes = S::f32s::LEN;
    for (weights, gradient) in weights.chunks_exact(columns).zip(gradient.chunks_exact_mut(columns)) {
        let mut mean = S::f32s::splat(simd, 0.0);
        for (weights, gradient) in weights.chunks_exact(lanes).zip(gradient.chunks_exact(lanes)) {
            mean = S::f32s::from_slice(simd, weights).mul_add(S::f32s::from_slice(simd, gradient), mean);
        }
        let mean = mean.reduce_sum();
        for (weights, gradient) in weights.chunks_exact(lanes).zip(gradient.chunks_exact_mut(lanes)) {
            (S::f32s::from_slice(simd, weights) * (S::f32s::from_slice(simd, gradient) - mean) * SCALE)
                .store_slice(gradient);
        }
    }
}
