//! The keys of a prompt pool (Liu et al. 2024): k-means centres of the frozen encoder's features, by size group.

use rand::prelude::*;
use rayon::prelude::*;

use super::rl::Recipe;
use crate::Result;
use crate::device::Processor;
use crate::policy::pointer::{Encoder, Model, PROMPTS, Task};
use crate::random::{Random, stream};

const GROUPS: usize = 4;
const SAMPLES: usize = 1024;
const ITERATIONS: usize = 30;

/// On the CPU, so that every rank finds the same keys.
pub(super) fn set_keys(model: &mut Model, recipe: &Recipe, seed: u64) -> Result<()> {
    let (encoder, config) = (Encoder::new(model, &Processor::default())?, model.config());
    let describe = |index: usize| {
        let random = &mut stream(seed, &[index as u64]);
        let size = config.draw_size(random);
        let task = Task::new(&recipe.instance(size, &config.distributions, random)?, false);
        Ok((size, encoder.features(&[&task])?.remove(0)))
    };
    let mut samples: Vec<_> = (0..SAMPLES).into_par_iter().map(describe).collect::<Result<_>>()?;
    samples.sort_by_key(|sample| sample.0);
    let mut features: Vec<_> = samples.into_iter().map(|sample| sample.1).collect();

    let means = centre(features.iter()).expect("there are samples");
    let scale = |at: usize| {
        (features.iter().map(|own| (own[at] - means[at]).powi(2)).sum::<f32>() / SAMPLES as f32 + 1e-12)
            .sqrt()
            .recip()
    };
    let scales: Vec<_> = (0..means.len()).map(scale).collect();
    for feature in &mut features {
        feature
            .iter_mut()
            .zip(means.iter().zip(&scales))
            .for_each(|(value, (mean, scale))| *value = (*value - mean) * scale);
    }
    let random = &mut stream(seed, &[]);
    let keys: Vec<_> = features
        .chunks(SAMPLES / GROUPS)
        .flat_map(|group| k_means(group, PROMPTS / GROUPS, random))
        .collect();
    model.set_keys(&keys.concat(), &[means, scales].concat());
    Ok(())
}

fn centre<'a>(points: impl Iterator<Item = &'a Vec<f32>>) -> Option<Vec<f32>> {
    let points: Vec<_> = points.collect();
    Some(
        (0..points.first()?.len())
            .map(|at| points.iter().map(|point| point[at]).sum::<f32>() / points.len() as f32)
            .collect(),
    )
}

/// Lloyd's method, from random points.
fn k_means(points: &[Vec<f32>], count: usize, random: &mut Random) -> Vec<Vec<f32>> {
    let mut centres: Vec<_> = points.sample(random, count).cloned().collect();
    for _ in 0..ITERATIONS {
        let nearest = |point: &Vec<f32>| {
            let distances = centres
                .iter()
                .map(|centre| centre.iter().zip(point).map(|(a, b)| (a - b).powi(2)).sum::<f32>());
            distances.enumerate().min_by(|a, b| a.1.total_cmp(&b.1)).map(|nearest| nearest.0)
        };
        let owners: Vec<_> = points.iter().map(nearest).collect();
        for (index, own) in centres.iter_mut().enumerate() {
            if let Some(moved) = centre(
                points.iter().zip(&owners).filter(|(_, owner)| **owner == Some(index)).map(|pair| pair.0),
            ) {
                *own = moved;
            }
        }
    }
    centres
}
