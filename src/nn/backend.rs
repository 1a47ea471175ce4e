//! The operations that a tape and an optimiser need of a device.

use super::Graph;
use super::optimiser::{Pace, Weights};
use super::shard::{Pass, Shard, compute_loss_on_host};
use crate::Result;

/// What a buffer holds, from which a back end picks its precision.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Role {
    Value,
    /// The gradient of a value.
    Gradient,
    /// Always f32: parameters, their gradients and their moments.
    #[default]
    Master,
}

/// A linear map, by its offsets in any buffer that is laid out like the parameters.
#[derive(Clone, Copy, Debug)]
pub struct Map {
    pub weight: usize,
    pub bias: Option<usize>,
    pub inputs: usize,
    pub outputs: usize,
}

/// An attention's sizes. Its matrices are [samples, rows, heads · HEAD].
#[derive(Clone, Copy, Debug)]
pub struct Heads {
    pub samples: usize,
    pub query_rows: usize,
    pub key_rows: usize,
    pub heads: usize,
}

/// `length` numbers of each of `samples`, and where they start within a sample of the source and of the target.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    pub samples: usize,
    pub length: usize,
    pub starts: [usize; 2],
}

/// Buffers are row-major, and sized before an operation. Gradients are added to.
pub trait Backend: Sized + Sync {
    type Buffer: Default + Send + Sync;

    /// Whether a batch is best split over threads, each with a tape and a gradient of its own.
    const THREADED: bool;

    /// How many samples of so many node rows a training pass should have.
    fn samples_per_pass(&self, graph: &Graph, nodes: usize) -> usize;

    /// Afterwards the buffer holds any values.
    fn resize(&self, buffer: &mut Self::Buffer, role: Role, len: usize) -> Result<()>;

    fn clear(&self, buffer: &mut Self::Buffer) -> Result<()>;

    /// Makes the buffer hold `parts`, one after the other.
    fn write(&self, buffer: &mut Self::Buffer, role: Role, parts: &[&[f32]]) -> Result<()>;

    fn read(&self, buffer: &Self::Buffer) -> Result<Vec<f32>>;

    /// Returns the total loss of a pass, given the graph's output, and makes `d_output` hold its gradient.
    fn compute_loss<S: Shard>(
        &self,
        pass: &Pass<S>,
        output: &Self::Buffer,
        d_output: &mut Self::Buffer,
    ) -> Result<f32> {
        compute_loss_on_host(self, pass, output, d_output)
    }

    /// `out = relu(map(x) + residual)`, where the last two are optional.
    fn linear(
        &self,
        map: (Map, &Self::Buffer),
        x: &Self::Buffer,
        relu: bool,
        residual: Option<&Self::Buffer>,
        out: &mut Self::Buffer,
    ) -> Result<()>;

    fn parameter_gradient(
        &self,
        map: Map,
        x: &Self::Buffer,
        d_out: &Self::Buffer,
        gradient: &mut Self::Buffer,
    ) -> Result<()>;

    /// The form in which `input_gradient` wants the weights, if not as they are.
    fn backward_weights(&self, graph: &Graph, weights: &Self::Buffer) -> Option<Self::Buffer>;

    fn input_gradient(
        &self,
        map: (Map, &Self::Buffer),
        d_out: &Self::Buffer,
        d_x: &mut Self::Buffer,
    ) -> Result<()>;

    /// The gradient of a ReLU, in place.
    fn pass_where_positive(&self, out: &Self::Buffer, d_out: &mut Self::Buffer) -> Result<()>;

    /// Instance normalisation. Leaves in `moments` each sample's column means, then their inverse deviations.
    fn norm(
        &self,
        map: (Map, &Self::Buffer),
        samples: usize,
        x: &Self::Buffer,
        moments: &mut Self::Buffer,
        out: &mut Self::Buffer,
    ) -> Result<()>;

    /// `known` is x, its moments and the output's gradient. A frozen layer has no `gradient`.
    fn norm_backward(
        &self,
        map: (Map, &Self::Buffer),
        samples: usize,
        known: [&Self::Buffer; 3],
        d_x: &mut Self::Buffer,
        gradient: Option<&mut Self::Buffer>,
    ) -> Result<()>;

    /// From queries, keys and values. Leaves in `saved` what the backward pass needs.
    fn attention(
        &self,
        heads: Heads,
        inputs: [&Self::Buffer; 3],
        saved: &mut Self::Buffer,
        out: &mut Self::Buffer,
    ) -> Result<()>;

    /// `results` are the output and its gradient. May overwrite `saved`.
    fn attention_backward(
        &self,
        heads: Heads,
        inputs: [&Self::Buffer; 3],
        saved: &mut Self::Buffer,
        results: [&Self::Buffer; 2],
        gradients: [&mut Self::Buffer; 3],
    ) -> Result<()>;

    fn copy_values(&self, stretch: Stretch, from: &Self::Buffer, to: &mut Self::Buffer) -> Result<()>;

    fn add_gradients(&self, stretch: Stretch, from: &Self::Buffer, to: &mut Self::Buffer) -> Result<()>;

    /// One step along the sum of `gradients`, of which there is one unless `THREADED`. May overwrite them.
    fn optimise(
        &self,
        graph: &Graph,
        weights: &mut Weights<Self::Buffer>,
        gradients: &mut [Self::Buffer],
        pace: Pace,
    ) -> Result<()>;
}
