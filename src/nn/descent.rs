//! Gradient descent on any back end. A trainer supplies only the samples and their loss.

use std::sync::Mutex;

use rayon::prelude::*;

use super::backend::{Backend, Role};
use super::optimiser::{Pace, Weights};
use super::shard::{Pass, Shard, count_samples, divide_into_passes};
use super::{Buffer, Graph, Tape, Value};
use crate::Result;
use crate::cluster::Cluster;

pub struct Descent<'a, B: Backend> {
    backend: &'a B,
    graph: &'a Graph,
    weights: Weights<B::Buffer>,
    gradients: Vec<B::Buffer>,
    idle_tapes: Mutex<Vec<Tape<'a, B>>>,
}

impl<'a, B: Backend> Descent<'a, B> {
    pub fn new(backend: &'a B, graph: &'a Graph, weights: &Weights<Buffer>) -> Result<Self> {
        let weights = weights.try_map(|values| {
            let mut buffer = B::Buffer::default();
            backend.write(&mut buffer, Role::Master, &[values]).map(|()| buffer)
        })?;
        Ok(Self { backend, graph, weights, gradients: Vec::new(), idle_tapes: Mutex::default() })
    }

    pub fn weights(&self) -> Result<Weights<Buffer>> {
        self.weights.try_map(|buffer| Ok(Buffer::from(&self.backend.read(buffer)?[..])))
    }

    /// The gradient that `differentiate` found.
    pub fn gradient(&self) -> Result<Vec<f32>> {
        let mut sum = vec![0.0; self.graph.buffer_len()];
        for gradient in &self.gradients {
            sum.iter_mut().zip(self.backend.read(gradient)?).for_each(|(sum, term)| *sum += term);
        }
        Ok(sum)
    }

    /// Finds the gradient of the shards' total loss, and returns that loss. The thread count changes neither.
    pub fn differentiate(&mut self, shards: &[impl Shard]) -> Result<f32> {
        let (backend, graph, weights) = (self.backend, self.graph, &self.weights.current);
        let (prepared, group) =
            (backend.backward_weights(graph, weights), if B::THREADED { 1 } else { shards.len().max(1) });
        self.gradients.resize_with(shards.len() / group, B::Buffer::default);
        let idle = || self.idle_tapes.lock().expect("no task panicked");
        let losses = self.gradients.par_iter_mut().zip(shards.par_chunks(group)).map(|(gradient, shards)| {
            let mut tape = idle().pop().unwrap_or_else(|| Tape::for_training(graph, backend));
            backend.resize(gradient, Role::Master, graph.buffer_len())?;
            backend.clear(gradient)?;
            let mut loss = 0.0;
            for pass in divide_into_passes(shards, |nodes| backend.samples_per_pass(graph, nodes)) {
                load(&mut tape, graph, &pass)?;
                tape.forward(weights)?;
                loss += tape
                    .set_output_gradient(|output, d_output| backend.compute_loss(&pass, output, d_output))?;
                tape.backward(prepared.as_ref().unwrap_or(weights), gradient)?;
            }
            idle().push(tape);
            Ok(loss)
        });
        Ok(losses.collect::<Result<Vec<f32>>>()?.iter().sum())
    }

    /// Steps along the sum of the gradients that `differentiate` found on all ranks.
    pub fn step(&mut self, pace: Pace, cluster: Cluster) -> Result<()> {
        let mut count = self.gradients.len();
        if cluster.size() > 1 {
            let total = cluster.sum(self.gradient()?);
            self.gradients.resize_with(count.max(1), B::Buffer::default);
            self.backend.write(&mut self.gradients[0], Role::Master, &[&total])?;
            count = 1;
        }
        self.backend.optimise(self.graph, &mut self.weights, &mut self.gradients[..count], pace)
    }
}

fn load<B: Backend>(tape: &mut Tape<B>, graph: &Graph, pass: &Pass<impl Shard>) -> Result<()> {
    let nodes = pass[0].0.nodes();
    graph.inputs().enumerate().try_for_each(|(index, input): (usize, Value)| {
        let size = graph.size(input, nodes);
        let parts: Vec<_> =
            pass.iter().map(|(shard, own)| &shard.input(index)[own.start * size..own.end * size]).collect();
        tape.load(input, count_samples(pass), nodes, &parts)
    })
}
