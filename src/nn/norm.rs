//! Instance normalisation of one sample: each column is standardised over the rows, then scaled and shifted.
//!
//! A head's worth of columns is taken at a time. `moments` holds the columns' means, then their inverse deviations.

use fearless_simd::{f32x16, prelude::*};
use fearless_simd_macros::simd;

use super::HEAD;

const EPSILON: f32 = 1e-5;

/// The gain is 1 plus its parameter, so that weight decay draws it to 1.
#[simd]
pub fn forward<S: Simd>(simd: S, [gain, bias]: [&[f32]; 2], x: &[f32], moments: &mut [f32], out: &mut [f32]) {
    let (width, share) = (gain.len(), gain.len() as f32 / x.len() as f32);
    for column in (0..width).step_by(HEAD) {
        let at = |row: &[f32]| f32x16::from_slice(simd, &row[column..][..HEAD]);
        let (mut mean, mut variance) = (f32x16::splat(simd, 0.0), f32x16::splat(simd, 0.0));
        for row in x.chunks_exact(width) {
            mean += at(row) * share;
        }
        for row in x.chunks_exact(width) {
            variance += (at(row) - mean) * (at(row) - mean) * share;
        }
        let inverse = (variance + EPSILON).sqrt().recip();
        mean.store_slice(&mut moments[column..][..HEAD]);
        inverse.store_slice(&mut moments[width + column..][..HEAD]);
        let (scale, shift) = (inverse * (at(gain) + 1.0), at(bias));
        for (row, out) in x.chunks_exact(width).zip(out.chunks_exact_mut(width)) {
            (at(row) - mean).mul_add(scale, shift).store_slice(&mut out[column..][..HEAD]);
        }
    }
}

/// Adds to `d_x`, and to `d_parameters`, which holds the gain's gradient and then the bias's.
#[simd]
pub fn backward<S: Simd>(
    simd: S,
    gain: &[f32],
    [x, moments, d_out]: [&[f32]; 3],
    d_x: &mut [f32],
    d_parameters: &mut [f32],
) {
    let (width, share) = (gain.len(), gain.len() as f32 / x.len() as f32);
    for column in (0..width).step_by(HEAD) {
        let at = |row: &[f32]| f32x16::from_slice(simd, &row[column..][..HEAD]);
        let (mean, inverse, rows) =
            (at(moments), at(&moments[width..]), x.chunks_exact(width).zip(d_out.chunks_exact(width)));
        let (mut d_gain, mut d_bias) = (f32x16::splat(simd, 0.0), f32x16::splat(simd, 0.0));
        for (row, d_out) in rows.clone() {
            (d_gain, d_bias) = (d_gain + (at(row) - mean) * inverse * at(d_out), d_bias + at(d_out));
        }
        let (scale, slope, level) = (inverse * (at(gain) + 1.0), d_gain * inverse * share, d_bias * share);
        for ((row, d_out), d_x) in rows.zip(d_x.chunks_exact_mut(width)) {
            (at(d_out) - level - (at(row) - mean) * slope)
                .mul_add(scale, at(d_x))
                .store_slice(&mut d_x[column..][..HEAD]);
        }
        for (sum, term) in d_parameters.chunks_exact_mut(width).zip([d_gain, d_bias]) {
            (at(sum) + term).store_slice(&mut sum[column..][..HEAD]);
        }
    }
}
