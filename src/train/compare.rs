//! Holding a GPU's gradients and training steps against the CPU's.

use std::ops::Range;

use super::labelled::Labelled;
use super::learner::{Course, Learner};
use crate::cluster::Cluster;
use crate::device::{Gpu, Processor};
use crate::nn::{Architecture, ComparedCuda, Descent, Pace, Shard, Weighted, Weights};
use crate::policy::pointer::{self, Sight, sample_tasks};
use crate::problem::{Distribution, Generator, Problem};
use crate::random::stream;
use crate::{Error, Result};

const LOSS_TOLERANCE: f32 = 0.05;
const STEPS: usize = 10;
const RATE: f32 = 3e-3;
/// A step number at which the rate has finished its warm-up.
const WARM_STEP: u64 = 100;

/// A generated instance to draw batches from.
pub fn sample_labels(problem: Problem, size: usize) -> Result<[Labelled; 1]> {
    let generator =
        Generator { route_size: Some(9.0), ..Generator::new(problem, Distribution::Uniform, size) };
    Ok([Labelled::plain(generator.generate(0, 0)?, &mut stream(0, &[]))?])
}

/// A batch for an Attention Model's encoder, whose loss is the tables' squared distance from a fixed pattern.
/// Rollouts would not do: one choice that rounding tips gives another gradient.
#[derive(Clone)]
pub struct Probe {
    nodes: usize,
    samples: usize,
    inputs: [Vec<f32>; 2],
}

impl Probe {
    pub fn new(model: &pointer::Model, size: usize) -> Result<Self> {
        let tasks = sample_tasks(model, size)?;
        let sights: Vec<_> = (0..)
            .zip(&tasks)
            .map(|(index, task)| Sight {
                task,
                symmetry: index,
                prompt: model.config().prompts.then_some(index),
            })
            .collect();
        Ok(Self { nodes: tasks[0].nodes(), samples: tasks.len(), inputs: Sight::inputs(&sights) })
    }
}

impl Course for Probe {
    fn shards(&self) -> usize {
        1
    }

    fn shard(&self, _: u64, _: usize) -> Result<impl Shard + Send> {
        Ok(self.clone())
    }
}

impl Shard for Probe {
    fn samples(&self) -> usize {
        self.samples
    }

    fn nodes(&self) -> usize {
        self.nodes
    }

    fn input(&self, index: usize) -> &[f32] {
        &self.inputs[index]
    }

    fn loss(&self, samples: Range<usize>, output: &[f32], d_output: &mut [f32]) -> Result<f32> {
        let size = output.len() / samples.len();
        let errors = output.iter().enumerate().map(|(index, value)| value - (index % size % 7) as f32 / 7.0);
        d_output
            .iter_mut()
            .zip(errors.clone())
            .for_each(|(d_value, error)| *d_value = 2.0 * error / size as f32);
        Ok(errors.map(|error| error * error).sum::<f32>() / size as f32)
    }
}

/// Takes one training step on the GPU, and compares each of its operations with the CPU's. Returns the largest
/// error as a fraction of its tolerance.
pub fn compare_gradients(
    gpu: &Gpu,
    model: &Weighted<impl Architecture>,
    course: &impl Course,
) -> Result<f32> {
    let backend = ComparedCuda::new(gpu)?;
    let mut descent = Descent::new(&backend, model.network.graph(), &Weights::new(model.weights.clone()))?;
    descent.differentiate(&course.draw(0, Cluster::default())?)?;
    descent.step(Pace::new(RATE, WARM_STEP), Cluster::default())?;
    Ok(backend.get_max_error())
}

/// The largest difference in the loss over ten steps, as a share of the loss or of 1.
pub fn compare_steps(gpu: &Gpu, model: &Weighted<impl Architecture>, course: &impl Course) -> Result<f32> {
    let losses = |processor| {
        Learner::new(model.clone()).fit(&processor, Cluster::default(), course, [RATE; STEPS].into_iter())
    };
    let (ours, theirs) = (losses(Processor::default())?, losses(Processor::only(gpu.clone()))?);
    let errors = ours.iter().zip(theirs).map(|(ours, theirs)| (ours - theirs).abs() / ours.max(1.0));
    match errors.map(f32::abs).max_by(f32::total_cmp).unwrap_or_default() {
        error if error <= LOSS_TOLERANCE => Ok(error),
        error => Err(Error::Failure(format!(
            "the GPU disagrees with the CPU: training losses differ by {error:.3}"
        ))),
    }
}
