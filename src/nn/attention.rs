//! Multi-head attention with few queries or few keys, for one sample, forward and backward.
//!
//! A head is one 16-lane vector. Queries are taken 16 (row, head) pairs at a time, one pair to a lane of the
//! scores, so that the softmax over keys needs no work across lanes, however few the queries or the keys.

use fearless_simd::{f32x16, prelude::*};
use fearless_simd_macros::simd;

use super::vector::exp;

/// The width of a head.
pub const HEAD: usize = 16;
/// 1 / √HEAD
pub(super) const SCALE: f32 = 0.25;

type Lanes = [f32; HEAD];

/// Row-major [rows, heads · HEAD] matrices.
#[derive(Clone, Copy)]
pub struct Attention<'a> {
    pub queries: &'a [f32],
    pub keys: &'a [f32],
    pub values: &'a [f32],
    pub heads: usize,
}

/// The length of the attention weights, for queries and keys of these many floats.
pub fn weights_len(queries: usize, keys: usize, heads: usize) -> usize {
    (queries / HEAD).next_multiple_of(HEAD) * (keys / HEAD / heads)
}

/// Up to 16 (row, head) pairs of a query-shaped matrix, and the head of each. Spare lanes hold zeros.
struct Group<S: Simd> {
    vectors: [f32x16<S>; HEAD],
    heads: [usize; HEAD],
}

impl<S: Simd> Group<S> {
    #[inline(always)]
    fn load(simd: S, matrix: &[f32], index: usize, heads: usize) -> Self {
        let mut group = Self { vectors: [f32x16::splat(simd, 0.0); HEAD], heads: [0; HEAD] };
        let mut head = index * HEAD % heads;
        for (lane, pair) in matrix.as_chunks().0[index * HEAD..].iter().take(HEAD).enumerate() {
            (group.vectors[lane], group.heads[lane]) = (f32x16::load_array_ref(simd, pair), head);
            head = if head + 1 == heads { 0 } else { head + 1 };
        }
        group
    }

    /// Each pair's dot product with its head of `row`.
    #[inline(always)]
    fn dots(&self, simd: S, row: &[Lanes]) -> f32x16<S> {
        let mut sums = self.vectors;
        for (sum, &head) in sums.iter_mut().zip(&self.heads) {
            *sum *= f32x16::load_array_ref(simd, &row[head]);
        }
        for width in [8, 4, 2, 1] {
            for i in 0..width {
                let (even, odd) = sums[2 * i].deinterleave(sums[2 * i + 1]);
                sums[i] = even + odd;
            }
        }
        sums[0]
    }

    /// For each pair, the sum over `rows` of its weight times its head.
    #[inline(always)]
    fn mix(&self, simd: S, weights: &[Lanes], rows: &[Lanes], heads: usize) -> [f32x16<S>; HEAD] {
        let mut sums = [f32x16::splat(simd, 0.0); HEAD];
        for (weights, row) in weights.iter().zip(rows.chunks_exact(heads)) {
            for lane in 0..HEAD {
                sums[lane] =
                    f32x16::load_array_ref(simd, &row[self.heads[lane]]).mul_add(weights[lane], sums[lane]);
            }
        }
        sums
    }

    /// The transpose of `mix`: adds each pair, weighted, to its head of every row.
    #[inline(always)]
    fn spread(&self, simd: S, weights: &[Lanes], rows: &mut [f32], heads: usize) {
        for (weights, row) in weights.iter().zip(rows.as_chunks_mut().0.chunks_exact_mut(heads)) {
            for lane in 0..HEAD {
                let head = &mut row[self.heads[lane]];
                self.vectors[lane]
                    .mul_add(weights[lane], f32x16::load_array_ref(simd, head))
                    .store_array(head);
            }
        }
    }
}

/// Writes the output, shaped like the queries, and the `weights` that the backward pass needs.
#[simd]
pub fn forward<S: Simd>(simd: S, input: Attention, weights: &mut [f32], out: &mut [f32]) {
    let (keys, values) = (input.keys.as_chunks().0, input.values.as_chunks().0);
    let groups = weights.as_chunks_mut().0.chunks_exact_mut(keys.len() / input.heads);
    for (index, (weights, out)) in groups.zip(out.as_chunks_mut().0.chunks_mut(HEAD)).enumerate() {
        let group = Group::load(simd, input.queries, index, input.heads);
        let mut highest = f32x16::splat(simd, f32::NEG_INFINITY);
        for (weight, key) in weights.iter_mut().zip(keys.chunks_exact(input.heads)) {
            let score = group.dots(simd, key);
            highest = highest.max(score);
            score.store_array(weight);
        }
        let mut total = f32x16::splat(simd, 0.0);
        for weight in weights.iter_mut() {
            let power = exp((f32x16::load_array_ref(simd, weight) - highest) * SCALE);
            total += power;
            power.store_array(weight);
        }
        let share = total.recip();
        for weight in weights.iter_mut() {
            (f32x16::load_array_ref(simd, weight) * share).store_array(weight);
        }
        for (sum, out) in group.mix(simd, weights, values, input.heads).into_iter().zip(out) {
            sum.store_array(out);
        }
    }
}

/// Adds to the gradients of `[queries, keys, values]`. Overwrites `weights`.
#[simd]
pub fn backward<S: Simd>(
    simd: S,
    input: Attention,
    weights: &mut [f32],
    out: &[f32],
    d_out: &[f32],
    gradients: [&mut [f32]; 3],
) {
    let [d_queries, d_keys, d_values] = gradients;
    let (keys, values) = (input.keys.as_chunks().0, input.values.as_chunks().0);
    let groups = weights.as_chunks_mut().0.chunks_exact_mut(keys.len() / input.heads);
    for (index, (weights, d_queries)) in groups.zip(d_queries.as_chunks_mut().0.chunks_mut(HEAD)).enumerate()
    {
        let group = Group::load(simd, d_out, index, input.heads);
        group.spread(simd, weights, d_values, input.heads);
        // Softmax: d score = weight · (d weight − Σ weight · d weight), and that sum is out · d out.
        let own = Group {
            vectors: group.vectors,
            heads: std::array::from_fn(|lane| lane.min(d_queries.len() - 1)),
        };
        let mean = own.dots(simd, &out.as_chunks().0[index * HEAD..]);
        for (weight, value) in weights.iter_mut().zip(values.chunks_exact(input.heads)) {
            (f32x16::load_array_ref(simd, weight) * (group.dots(simd, value) - mean) * SCALE)
                .store_array(weight);
        }
        Group::load(simd, input.queries, index, input.heads).spread(simd, weights, d_keys, input.heads);
        for (sum, d_query) in group.mix(simd, weights, keys, input.heads).into_iter().zip(d_queries) {
            (sum + f32x16::load_array_ref(simd, d_query)).store_array(d_query);
        }
    }
}
