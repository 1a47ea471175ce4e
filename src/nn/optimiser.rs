//! Muon (Jordan et al. 2024) for the hidden matrices, and AdamW for all other parameters.
//! `kernels/optimizer.cuh` is this module's CUDA version.

use fearless_simd::Level;
use rayon::prelude::*;

use super::buffer::{Buffer, LINE};
use super::graph::{Graph, Parameter};
use super::matmul::{Matrix, Product};
use crate::Result;

const GRADIENT_NORM: f32 = 1.0;
const MUON_MOMENTUM: f32 = 0.95;
const DECAY: f32 = 0.05;
const ADAM_BETAS: [f32; 2] = [0.9, 0.99];
const WARM_UP_STEPS: f32 = 30.0;
/// The most steps over which the weights are averaged.
const AVERAGE_STEPS: f32 = 200.0;

/// The weights and their running moments, each laid out like the parameters.
#[derive(Clone, Debug)]
pub struct Weights<T> {
    pub current: T,
    pub mean: T,
    pub square: T,
    /// Of `current`, over the latest steps.
    pub average: T,
}

impl Weights<Buffer> {
    pub fn new(current: Buffer) -> Self {
        let zeros = Buffer::zeros(current.len());
        Self { average: current.clone(), current, mean: zeros.clone(), square: zeros }
    }
}

impl<T> Weights<T> {
    pub(super) fn try_map<U>(&self, map: impl Fn(&T) -> Result<U>) -> Result<Weights<U>> {
        Ok(Weights {
            current: map(&self.current)?,
            mean: map(&self.mean)?,
            square: map(&self.square)?,
            average: map(&self.average)?,
        })
    }
}

/// The factors of one step.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Pace {
    rate: f32,
    average_share: f32,
    /// Adam's moments are divided by these, because they start from 0.
    moment_shares: [f32; 2],
}

impl Pace {
    /// For step number `step`, from 1. The first steps take only a part of `rate`.
    pub fn new(rate: f32, step: u64) -> Self {
        let step = step as f32;
        Self {
            rate: rate * (step / WARM_UP_STEPS).min(1.0),
            average_share: (step / 10.0).clamp(1.0, AVERAGE_STEPS).recip(),
            moment_shares: ADAM_BETAS.map(|beta| 1.0 - beta.powf(step)),
        }
    }
}

/// Clips the gradient's norm and takes one step.
pub(super) fn step(graph: &Graph, weights: &mut Weights<Buffer>, gradient: &[f32], pace: Pace) {
    let clip = (GRADIENT_NORM / norm(gradient)).min(1.0);
    let mut rest = [&mut weights.current[..], &mut weights.mean, &mut weights.square, &mut weights.average];
    let mut carve = |parameter: &Parameter| {
        let len = parameter.range.len();
        rest.each_mut()
            .map(|rest| &mut rest.split_off_mut(..len.next_multiple_of(LINE)).expect("one layout")[..len])
    };
    let parts: Vec<_> = graph.parameters().iter().map(|parameter| (parameter, carve(parameter))).collect();
    parts.into_par_iter().filter(|(parameter, _)| !parameter.frozen).for_each(
        |(parameter, [weights, mean, square, average])| {
            let gradient = gradient[parameter.range.clone()].iter().map(|gradient| gradient * clip);
            if parameter.hidden {
                muon(parameter.shape, weights, mean, gradient, pace.rate);
            } else {
                adam(weights, mean, square, gradient, pace);
            }
            average
                .iter_mut()
                .zip(weights)
                .for_each(|(average, new)| *average += pace.average_share * (*new - *average));
        },
    );
}

fn norm(values: &[f32]) -> f32 {
    // Separate sums, so that the loop vectorises.
    let mut sums = [0.0; LINE];
    for chunk in values.chunks(LINE) {
        sums.iter_mut().zip(chunk).for_each(|(sum, value)| *sum += value * value);
    }
    sums.iter().sum::<f32>().sqrt()
}

/// The moments of a dead unit decay for ever; this stops them short of slow subnormals.
fn flushed(moment: f32) -> f32 {
    if moment.abs() < 1e-20 { 0.0 } else { moment }
}

fn adam(
    weights: &mut [f32],
    mean: &mut [f32],
    square: &mut [f32],
    gradient: impl Iterator<Item = f32>,
    Pace { rate, moment_shares: [mean_share, square_share], .. }: Pace,
) {
    let [first, second] = ADAM_BETAS;
    for (((weight, mean), square), gradient) in weights.iter_mut().zip(mean).zip(square).zip(gradient) {
        *mean = flushed(first * *mean + (1.0 - first) * gradient);
        *square = flushed(second * *square + (1.0 - second) * gradient * gradient);
        *weight -= rate * ((*mean / mean_share) / ((*square / square_share).sqrt() + 1e-7) + DECAY * *weight);
    }
}

fn muon(
    shape: [usize; 2],
    weights: &mut [f32],
    mean: &mut [f32],
    gradient: impl Iterator<Item = f32>,
    rate: f32,
) {
    let mut update = Buffer::zeros(weights.len());
    for ((update, mean), gradient) in update.iter_mut().zip(mean).zip(gradient) {
        *mean = flushed(MUON_MOMENTUM * *mean + gradient);
        *update = gradient + MUON_MOMENTUM * *mean;
    }
    // This scale gives the update the size that Adam's has.
    let scale = 0.2 * (shape[0].max(shape[1]) as f32).sqrt();
    for (weight, update) in weights.iter_mut().zip(orthogonalise(update, shape).iter()) {
        *weight -= rate * (scale * update + DECAY * *weight);
    }
}

/// Five Newton-Schulz steps, which bring all singular values near 1.
fn orthogonalise(mut x: Buffer, [rows, columns]: [usize; 2]) -> Buffer {
    const QUINTIC: [f32; 3] = [3.4445, -4.7750, 2.0315];
    let (level, side) = (Level::new(), rows.min(columns));
    let scale = (norm(&x) + 1e-12).recip();
    x.iter_mut().for_each(|value| *value *= scale);
    let (mut next, mut gram, mut factor) =
        (x.clone(), Buffer::zeros(side * side), Buffer::zeros(side * side));
    for _ in 0..5 {
        // The Gram matrix is taken over the shorter side.
        if rows < columns {
            Matrix::new(&x, columns).transposed().copy_to(&mut next);
        }
        let tall = if rows < columns { &next } else { &x };
        Product::new(Matrix::new(tall, side).transposed(), tall).write_to(level, &mut gram);
        Product::new(Matrix::new(&gram, side), &gram).write_to(level, &mut factor);
        factor
            .iter_mut()
            .zip(gram.iter())
            .for_each(|(factor, gram)| *factor = QUINTIC[1] * gram + QUINTIC[2] * *factor);
        factor.iter_mut().step_by(side + 1).for_each(|diagonal| *diagonal += QUINTIC[0]);
        if rows < columns {
            Product::new(Matrix::new(&factor, side), &x).write_to(level, &mut next);
        } else {
            Product::new(Matrix::new(&x, side), &factor).write_to(level, &mut next);
        }
        std::mem::swap(&mut x, &mut next);
    }
    x
}
