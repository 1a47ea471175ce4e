//! Optimiser steps on either device, shared among the ranks.

use rayon::prelude::*;

use crate::Result;
use crate::cluster::Cluster;
use crate::device::Processor;
use crate::nn::{Architecture, Backend, Buffer, Cpu, Cuda, Descent, Pace, Shard, Weighted, Weights};

/// The batches that a trainer learns from. A shard is the same whichever thread of whichever rank draws it.
pub trait Course: Sync {
    /// In each batch.
    fn shards(&self) -> usize;

    fn shard(&self, step: u64, index: usize) -> Result<impl Shard + Send>;

    /// Whether an error means only that the current step was abandoned, which leaves the earlier steps valid.
    fn is_cancelled(&self) -> bool {
        false
    }

    /// This rank's share of a batch.
    fn draw(&self, step: u64, cluster: Cluster) -> Result<Vec<impl Shard + Send>> {
        cluster.share(self.shards()).into_par_iter().map(|index| self.shard(step, index)).collect()
    }
}

#[derive(Clone)]
pub struct Learner<N> {
    pub network: N,
    pub weights: Weights<Buffer>,
    pub steps: u64,
}

impl<N: Architecture> Learner<N> {
    pub fn new(Weighted { network, weights }: Weighted<N>) -> Self {
        Self { network, weights: Weights::new(weights), steps: 0 }
    }

    /// With the running average of the weights, which is as good as they would be after lowering the rate.
    pub fn model(&self) -> Weighted<N> {
        Weighted { network: self.network.clone(), weights: self.weights.average.clone() }
    }

    /// Takes a step for each of `rates`, and returns their losses.
    pub fn fit(
        &mut self,
        processor: &Processor,
        cluster: Cluster,
        course: &impl Course,
        mut rates: impl Iterator<Item = f32>,
    ) -> Result<Vec<f32>> {
        // A rank that began the round again on its CPU would be out of step with the others.
        let processor = if cluster.size() > 1 { &processor.settled() } else { processor };
        let on_gpu = processor.on_gpu(|gpu| self.fit_on(&Cuda::new(gpu)?, cluster, course, &mut rates))?;
        on_gpu
            .map_or_else(|| self.fit_on(&Cpu::default(), cluster, course, rates), Ok)
            .map(|losses| cluster.sum(losses))
    }

    /// Each batch is drawn while the one before is learned.
    fn fit_on(
        &mut self,
        backend: &impl Backend,
        cluster: Cluster,
        course: &impl Course,
        rates: impl Iterator<Item = f32>,
    ) -> Result<Vec<f32>> {
        let mut descent = Descent::new(backend, self.network.graph(), &self.weights)?;
        let (mut batch, mut losses) = (course.draw(self.steps, cluster)?, Vec::new());
        for (step, rate) in (self.steps + 1..).zip(rates) {
            let learn = || {
                losses.push(descent.differentiate(&batch)?);
                descent.step(Pace::new(rate, step), cluster)
            };
            let (learned, next) = rayon::join(learn, || course.draw(step, cluster));
            batch = match learned.and(next) {
                Err(_) if course.is_cancelled() => break,
                next => next?,
            };
        }
        (self.weights, self.steps) = (descent.weights()?, self.steps + losses.len() as u64);
        Ok(losses)
    }
}
