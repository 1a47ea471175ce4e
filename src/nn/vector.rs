//! Functions of whole vectors.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};

/// Added to a score, this takes it out of a softmax. It is finite, so that differences are numbers.
pub const MASKED: f32 = -1e30;

/// `count`, rounded up to whole vectors.
pub fn padded(level: Level, count: usize) -> usize {
    fn lanes<S: Simd>(_: S) -> usize {
        S::f32s::LEN
    }
    count.next_multiple_of(dispatch!(level, simd => lanes(simd)))
}

/// e^x for x ≤ 0, to a relative 3e-6. The floor keeps products of the result clear of slow subnormals.
#[inline(always)]
pub fn exp<S: Simd, V: SimdFloat<S, Element = f32>>(x: V) -> V {
    /// Adding this leaves the nearest integer, plus the exponent's bias, in the low bits.
    const ROUNDER: f32 = 12_582_912.0 + 127.0;
    let exponent = x.max(-40.0) * std::f32::consts::LOG2_E;
    let rounded = exponent + ROUNDER;
    let rest = (exponent - (rounded - ROUNDER)) * std::f32::consts::LN_2;
    let mut series = rest * (1.0 / 120.0) + 1.0 / 24.0;
    for term in [1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = series.mul_add(rest, term);
    }
    series * V::from_bits(rounded.to_bits() << 23)
}

/// Replaces each vector of `values`.
#[inline(always)]
pub fn update<S: Simd>(simd: S, values: &mut [f32], mut new: impl FnMut(S::f32s) -> S::f32s) {
    for chunk in values.chunks_exact_mut(S::f32s::LEN) {
        new(S::f32s::from_slice(simd, chunk)).store_slice(chunk);
    }
}

/// Of each row, in place. Rows are whole vectors. Each pass covers several, so that their reductions overlap.
#[inline(always)]
pub fn softmax<S: Simd>(simd: S, rows: &mut [f32], columns: usize) {
    const GROUP: usize = 16;
    let mut levels = [0.0; GROUP];
    for group in rows.chunks_mut(GROUP * columns) {
        for (row, level) in group.chunks_exact(columns).zip(&mut levels) {
            let mut highest = S::f32s::splat(simd, MASKED);
            for chunk in row.chunks_exact(S::f32s::LEN) {
                highest = highest.max(S::f32s::from_slice(simd, chunk));
            }
            *level = highest.reduce_max();
        }
        for (row, level) in group.chunks_exact_mut(columns).zip(&mut levels) {
            let mut total = S::f32s::splat(simd, 0.0);
            update(
                simd,
                row,
                #[inline(always)]
                |score| {
                    let power = exp(score - *level);
                    total += power;
                    power
                },
            );
            *level = total.reduce_sum().recip();
        }
        for (row, &share) in group.chunks_exact_mut(columns).zip(&levels) {
            update(
                simd,
                row,
                #[inline(always)]
                |power| power * share,
            );
        }
    }
}
