//! Random streams named by work item, so that no result depends on which thread ran what.

use rand::prelude::*;

pub type Random = rand::rngs::Xoshiro256PlusPlus;

/// The stream of the item that `path` names, such as `[iteration, region]`.
pub fn stream(seed: u64, path: &[u64]) -> Random {
    path.iter().fold(Random::seed_from_u64(seed), |mut parent, part| {
        Random::seed_from_u64(parent.random::<u64>() ^ part)
    })
}

/// A draw from `low..high` whose logarithm is uniform.
pub fn log_uniform(random: &mut Random, low: f64, high: f64) -> f64 {
    low * (high / low).powf(random.random())
}
