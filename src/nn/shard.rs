//! The samples of a batch, their loss, and their division into passes through the network.

use std::ops::Range;

use rayon::prelude::*;

use super::backend::{Backend, Role};
use super::cuda::DeviceOutput;
use crate::Result;

/// Some samples of a batch, with equal numbers of node rows. Built on the host.
pub trait Shard: Sync {
    fn samples(&self) -> usize;

    fn nodes(&self) -> usize;

    /// The graph's input number `index`, sample after sample.
    fn input(&self, index: usize) -> &[f32];

    /// The total loss of some samples, given their output. Writes its gradient over zeros.
    fn loss(&self, samples: Range<usize>, output: &[f32], d_output: &mut [f32]) -> Result<f32>;

    /// The same for an output that stays on a GPU. `None`, for all shards of a type, leaves it to `loss`.
    fn compute_loss_on_device(&self, _samples: Range<usize>, _output: DeviceOutput) -> Result<Option<f32>> {
        Ok(None)
    }
}

/// Samples that go through the network together.
pub type Pass<'a, S> = Vec<(&'a S, Range<usize>)>;

pub(super) fn count_samples<S>(pass: &Pass<S>) -> usize {
    pass.iter().map(|(_, samples)| samples.len()).sum()
}

/// Splits and joins the shards into passes of at most `most(nodes)` samples.
pub(super) fn divide_into_passes<S: Shard>(shards: &[S], most: impl Fn(usize) -> usize) -> Vec<Pass<'_, S>> {
    let (mut passes, mut room) = (Vec::<Pass<S>>::new(), 0);
    for shard in shards {
        let mut first = 0;
        while first < shard.samples() {
            if room == 0 || passes.last().is_some_and(|pass| pass[0].0.nodes() != shard.nodes()) {
                passes.push(Vec::new());
                room = most(shard.nodes());
            }
            let count = room.min(shard.samples() - first);
            passes.last_mut().expect("a pass is open").push((shard, first..first + count));
            (first, room) = (first + count, room - count);
        }
    }
    passes
}

/// Returns the total loss, and writes its gradient.
pub(super) fn compute_loss_on_host<B: Backend>(
    backend: &B,
    pass: &Pass<impl Shard>,
    output: &B::Buffer,
    gradient: &mut B::Buffer,
) -> Result<f32> {
    let output = &backend.read(output)?[..];
    let (size, mut d_output) = (output.len() / count_samples(pass), vec![0.0; output.len()]);
    let (mut rest, mut d_rest) = (output, &mut d_output[..]);
    let mut split = |len: usize| {
        rest.split_off(..len).zip(d_rest.split_off_mut(..len)).expect("the samples were counted")
    };
    let parts: Vec<_> = pass.iter().map(|(_, own)| split(own.len() * size)).collect();
    let losses = pass
        .par_iter()
        .zip(parts)
        .map(|((shard, own), (output, d_output))| shard.loss(own.clone(), output, d_output));
    let loss = losses.collect::<Result<Vec<_>>>()?.iter().sum();
    backend.write(gradient, Role::Gradient, &[&d_output])?;
    Ok(loss)
}
