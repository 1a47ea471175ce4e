//! The decoder on the CPU. `kernels/attention_model.cuh` is its CUDA version.
//!
//! States of one task are scored in blocks, so that every part of a step is a matrix product.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use fearless_simd_macros::simd;

use super::task::Walker;
use super::{CONTEXT, KEY, Lesson, PARTS, POINTER, QUERY, Rollout, Tables, Task, Trail, VALUE};
use crate::nn::vector::{MASKED, exp, padded, softmax, update};
use crate::nn::{Buffer, HEAD, Lookup, Matrix, Product, columns_of};
use crate::stop::Stop;

/// The most states in a block.
const BLOCK: usize = 60;
/// A logit is this times a tanh, plus the nearness.
const CLIP: f32 = 10.0;
/// A choice of at least this probability is not replayed.
const SURE: f32 = 0.999;
/// Added to a squared distance, so that equal points have a logarithm.
const NEAREST: f32 = 1e-6;

/// The table rows that a query sums, and the second one's factor.
struct Query {
    current: usize,
    context: usize,
    factor: f32,
}

/// Some states of one task, and what the decoder makes of them. Each matrix has a row for each state.
struct Block<'a> {
    level: Level,
    task: &'a Task,
    table: Tables<'a>,
    lookup: Lookup<'a>,
    /// The `POINTER` part as [width, columns], over √width.
    pointers: Buffer,
    /// The nodes, padded to whole vectors.
    columns: usize,
    sources: Vec<Query>,
    /// These two have `width` columns.
    queries: Buffer,
    glimpses: Buffer,
    /// Each node's nearness, or `MASKED`.
    offsets: Buffer,
    /// 0 or `MASKED`.
    masks: Buffer,
    /// With split deliveries: the share of the capacity that a node has had, and whether it lacks more than the load.
    splits: Vec<[f32; 2]>,
    weights: Buffer,
    tanhs: Buffer,
    chances: Buffer,
}

/// Returns the trails that are complete: all, or after `stop` at least the first.
pub fn roll_out(task: &Task, table: Tables, rollouts: &[Rollout], stop: &Stop) -> Vec<Trail> {
    let mut block = Block::new(task, table, rollouts.len());
    let mut trails: Vec<_> = rollouts.iter().map(|rollout| Trail(vec![rollout.first as u16])).collect();
    for (block_index, (rollouts, trails)) in rollouts.chunks(BLOCK).zip(trails.chunks_mut(BLOCK)).enumerate()
    {
        let mut live: Vec<_> = rollouts
            .iter()
            .zip(trails)
            .map(|(own, trail)| (Walker::new(task, own.first as usize), own.seed, trail))
            .collect();
        live.retain(|(walker, ..)| walker.left > 0);
        while !live.is_empty() {
            if stop.is_due() {
                // The first block keeps one rollout, which is the first unless that has already ended.
                live.drain(usize::from(block_index == 0)..).for_each(|(.., trail)| trail.0.clear());
                if live.is_empty() {
                    break;
                }
            }
            live.iter().for_each(|(walker, ..)| block.push(walker));
            block.score();
            for (row, (walker, seed, trail)) in live.iter_mut().enumerate() {
                let (node, chance) =
                    block.choose(row, (*seed != 0).then(|| uniform(*seed, trail.0.len() as u32)));
                trail.0.push(node as u16 | if chance >= SURE { Trail::SURE } else { 0 });
                walker.take(node);
            }
            block.sources.clear();
            live.retain(|(walker, ..)| walker.left > 0);
        }
    }
    trails.retain(|trail| !trail.0.is_empty());
    trails
}

pub fn roll_back(
    task: &Task,
    table: Tables,
    lessons: &[Lesson],
    teacher: Option<(Tables, f32)>,
    d_table: &mut [f32],
    stop: &Stop,
) {
    let (mut block, mut teacher) = (
        Block::new(task, table, BLOCK),
        teacher.map(|(table, weight)| (Block::new(task, table, BLOCK), weight)),
    );
    let mut d_parts = Buffer::zeros(d_table.len());
    let (mut choices, is_taught) = (Vec::new(), teacher.is_some());
    let mut flush =
        |block: &mut Block, teacher: &mut Option<(Block, f32)>, choices: &mut Vec<(usize, f32)>| {
            block.score();
            let taught = teacher.as_mut().map(|(teacher, weight)| {
                teacher.score();
                teacher.sources.clear();
                (&teacher.chances[..], *weight)
            });
            block.score_backward(choices, taught, &mut d_parts);
            block.sources.clear();
            choices.clear();
        };
    for (trail, weight) in
        lessons.iter().filter(|(_, weight)| is_taught || *weight != 0.0).take_while(|_| !stop.is_due())
    {
        let mut walker = Walker::new(task, trail.first());
        for (node, step) in trail.nodes().zip(&trail.0).skip(1) {
            if is_taught || step & Trail::SURE == 0 {
                block.push(&walker);
                teacher.iter_mut().for_each(|(teacher, _)| teacher.push(&walker));
                choices.push((node, *weight));
            }
            if choices.len() == BLOCK {
                flush(&mut block, &mut teacher, &mut choices);
            }
            walker.take(node);
        }
    }
    if !choices.is_empty() {
        flush(&mut block, &mut teacher, &mut choices);
    }
    // From [PARTS, nodes, width] to the table's own layout.
    for (index, row) in d_table.chunks_exact_mut(table.config.width).enumerate() {
        row.copy_from_slice(
            &d_parts[(index % PARTS * task.nodes() + index / PARTS) * row.len()..][..row.len()],
        );
    }
}

/// In (0, 1): a hash, so that a kernel can draw the same number.
fn uniform(seed: u32, step: u32) -> f32 {
    let mut bits = seed.wrapping_add(step.wrapping_mul(0x9e37_79b9));
    for _ in 0..2 {
        bits = (bits ^ bits >> 16).wrapping_mul(0x7feb_352d);
    }
    ((bits >> 9) as f32 + 0.5) / (1 << 23) as f32
}

impl<'a> Tables<'a> {
    fn part(self, part: usize) -> Matrix<'a> {
        Matrix::new(self.values, PARTS * self.config.width)
            .columns(part * self.config.width, self.config.width)
    }
}

impl<'a> Block<'a> {
    fn new(task: &'a Task, table: Tables<'a>, states: usize) -> Self {
        let (level, width, states) = (Level::new(), table.config.width, states.min(BLOCK));
        let (columns, mut pointers) = (padded(level, task.nodes()), columns_of(level, table.part(POINTER)));
        let (rows, scale) = (|columns: usize| Buffer::zeros(states * columns), (width as f32).sqrt().recip());
        pointers.iter_mut().for_each(|value| *value *= scale);
        let mut offsets = rows(columns);
        offsets.fill(MASKED);
        Self {
            level,
            task,
            table,
            pointers,
            columns,
            masks: offsets.clone(),
            offsets,
            lookup: Lookup::new(level, table.part(KEY), table.part(VALUE)),
            sources: Vec::with_capacity(states),
            queries: rows(width),
            glimpses: rows(width),
            splits: vec![
                [0.0; 2];
                if task.split && table.config.split_deliveries { states * columns } else { 0 }
            ],
            weights: rows(columns * width / HEAD),
            tanhs: rows(columns),
            chances: rows(columns),
        }
    }

    fn push(&mut self, walker: &Walker) {
        dispatch!(self.level, simd => observe(simd, self, walker));
    }

    /// Finds the chances of all the states.
    fn score(&mut self) {
        let (rows, width, columns) = (self.sources.len(), self.table.config.width, self.columns);
        let (queries, glimpses, offsets) = (
            &self.queries[..rows * width],
            &mut self.glimpses[..rows * width],
            &self.offsets[..rows * columns],
        );
        self.lookup.attend(
            queries,
            &self.masks[..rows * columns],
            &mut self.weights[..rows * columns * width / HEAD],
            glimpses,
        );
        glimpses.iter_mut().zip(queries).for_each(|(glimpse, query)| *glimpse += query);
        let scores = &mut self.tanhs[..rows * columns];
        Product::new(Matrix::new(glimpses, width), &self.pointers).write_to(self.level, scores);
        for ((scores, splits), glimpse) in scores
            .chunks_exact_mut(columns)
            .zip(self.splits.chunks_exact(columns))
            .zip(glimpses.chunks_exact(width))
        {
            scores
                .iter_mut()
                .zip(splits)
                .for_each(|(score, split)| *score += glimpse[0] * split[0] + glimpse[1] * split[1]);
        }
        dispatch!(self.level, simd => point(simd, scores, offsets, &mut self.chances[..rows * columns], columns));
    }

    /// The likeliest open node or, given a `draw`, a sampled one; and its chance.
    fn choose(&self, row: usize, draw: Option<f32>) -> (usize, f32) {
        let [chances, offsets] =
            [&self.chances, &self.offsets].map(|all| &all[row * self.columns..][..self.task.nodes()]);
        let is_open = |node: &usize| offsets[*node] > MASKED;
        let chosen = match draw {
            Some(mut rest) => chances.iter().position(|chance| (rest -= chance, rest < 0.0).1),
            None => {
                let highest = chances.iter().map(|chance| chance.to_bits()).max();
                chances.iter().position(|chance| Some(chance.to_bits()) == highest)
            }
        };
        // Rounding can leave a draw beyond the last chance.
        let node = chosen
            .filter(is_open)
            .or_else(|| (0..chances.len()).rfind(is_open))
            .expect("a walk can always go on");
        (node, chances[node])
    }

    /// Adds the gradient of each state's weight times its node's log-chance, and of the KL divergence from a
    /// `teacher`'s chances times its weight, to `d_parts`, which is [PARTS, nodes, width].
    fn score_backward(
        &mut self,
        choices: &[(usize, f32)],
        teacher: Option<(&[f32], f32)>,
        d_parts: &mut [f32],
    ) {
        let (level, width, columns, nodes) =
            (self.level, self.table.config.width, self.columns, self.task.nodes());
        dispatch!(level, simd => point_backward(simd, self, choices, teacher));
        let mut parts = d_parts.chunks_exact_mut(nodes * width);
        let [d_currents, d_contexts, d_keys, d_values, d_pointers] =
            [(); PARTS].map(|()| parts.next().expect("there are so many"));

        let rows = choices.len();
        let (d_scores, glimpses) = (
            Matrix::new(&self.chances[..rows * columns], columns).columns(0, nodes),
            &mut self.glimpses[..rows * width],
        );
        Product::new(d_scores.transposed(), glimpses).add_to(level, d_pointers);
        let d_glimpses = glimpses;
        Product::strided(d_scores, self.table.part(POINTER), width).write_to(level, d_glimpses);
        for ((d_scores, splits), d_glimpse) in self
            .chances
            .chunks_exact(columns)
            .zip(self.splits.chunks_exact(columns))
            .zip(d_glimpses.chunks_exact_mut(width))
        {
            for (index, d_glimpse) in d_glimpse[..2].iter_mut().enumerate() {
                *d_glimpse += (width as f32).sqrt()
                    * d_scores.iter().zip(splits).map(|(d_score, split)| d_score * split[index]).sum::<f32>();
            }
        }
        let mut d_queries = Buffer::from(&*d_glimpses);
        self.lookup.attend_backward(
            &self.queries[..rows * width],
            &self.weights[..rows * columns * width / HEAD],
            d_glimpses,
            [&mut d_queries, d_keys, d_values],
        );
        for (source, d_query) in self.sources.iter().zip(d_queries.chunks_exact(width)) {
            d_currents[source.current * width..].iter_mut().zip(d_query).for_each(|(sum, term)| *sum += term);
            d_contexts[source.context * width..]
                .iter_mut()
                .zip(d_query)
                .for_each(|(sum, term)| *sum += source.factor * term);
        }
    }
}

/// Adds the walker's state to the block.
#[simd]
fn observe<S: Simd>(_: S, block: &mut Block, walker: &Walker) {
    let (Tables { config, values }, task, row, current) =
        (block.table, block.task, block.sources.len(), walker.current);
    let (context, factor) =
        if task.capacity > 0 { (current, task.share(walker.load)) } else { (walker.first, 1.0) };
    block.sources.push(Query { current, context, factor });
    let part = |node: usize, part: usize| &values[(node * PARTS + part) * config.width..][..config.width];
    for ((query, own), other) in
        block.queries[row * config.width..].iter_mut().zip(part(current, QUERY)).zip(part(context, CONTEXT))
    {
        *query = own + factor * other;
    }
    let [xs, ys] = &task.axes;
    let (from, slope) = ([xs[current], ys[current]], -0.5 * config.nearness / (1 << 23) as f32);
    for (((offset, is_open), x), y) in
        block.offsets[row * block.columns..].iter_mut().zip(walker.open()).zip(xs).zip(ys)
    {
        // A float's bits are its base-2 logarithm, drawn straight between the powers of 2.
        let square = (x - from[0]).powi(2) + (y - from[1]).powi(2) + NEAREST;
        *offset =
            if is_open { slope * (square.to_bits() as i32 - 1f32.to_bits() as i32) as f32 } else { MASKED };
    }
    for (mask, &offset) in block.masks[row * block.columns..][..block.columns]
        .iter_mut()
        .zip(&block.offsets[row * block.columns..])
    {
        *mask = if offset > MASKED { 0.0 } else { MASKED };
    }
    if let Some(splits) = block.splits.get_mut(row * block.columns..) {
        for ((split, &lacking), demand) in splits.iter_mut().zip(&walker.lacking).zip(&task.demands) {
            *split = [task.share(demand - lacking.max(0)), f32::from(lacking > walker.load)];
        }
    }
}

/// Turns the scores into their tanhs, and writes the softmax of the logits.
#[simd]
fn point<S: Simd>(simd: S, scores: &mut [f32], offsets: &[f32], chances: &mut [f32], columns: usize) {
    update(
        simd,
        scores,
        #[inline(always)]
        |score| {
            let power = exp(score.abs() * -2.0);
            ((-power + 1.0) / (power + 1.0)).copysign(score)
        },
    );
    chances
        .iter_mut()
        .zip(&*scores)
        .zip(offsets)
        .for_each(|((logit, tanh), offset)| *logit = CLIP * tanh + offset);
    softmax(simd, chances, columns);
}

/// Turns the chances into the gradient of the scores, over √width.
#[simd]
fn point_backward<S: Simd>(
    _: S,
    block: &mut Block,
    choices: &[(usize, f32)],
    teacher: Option<(&[f32], f32)>,
) {
    let (columns, scale) = (block.columns, CLIP / (block.table.config.width as f32).sqrt());
    for (row, (chances, &(node, weight))) in block.chances.chunks_exact_mut(columns).zip(choices).enumerate()
    {
        let (tanhs, pull) = (&block.tanhs[row * columns..], teacher.map_or(0.0, |teacher| teacher.1));
        chances.iter_mut().for_each(|chance| *chance *= pull - weight);
        chances[node] += weight;
        if let Some((taught, _)) = teacher {
            chances
                .iter_mut()
                .zip(&taught[row * columns..])
                .for_each(|(d_logit, taught)| *d_logit -= pull * taught);
        }
        // Tiny ones are cut, which keeps slow subnormals out of the products.
        chances.iter_mut().zip(tanhs).for_each(|(d_logit, tanh)| {
            *d_logit = if d_logit.abs() < 1e-12 { 0.0 } else { *d_logit * scale * (1.0 - tanh * tanh) }
        });
    }
}
