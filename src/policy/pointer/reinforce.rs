//! REINFORCE: sample trails, and weigh each one's log-probability by how much longer it is than a baseline.

use rand::prelude::*;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{Lesson, MIN_PARALLEL_TASKS, Rollout, RolloutDecoder, Task, Trail};
use crate::Result;
use crate::random::Random;

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Baseline {
    /// The mean length of the rollouts from different first nodes (POMO)
    #[default]
    Shared,
    /// The length of the greedy rollout (the Attention Model)
    Greedy,
}

impl Rollout {
    pub fn greedy(first: u32) -> Self {
        Self { first, seed: 0 }
    }

    pub fn sampled(first: u32, random: &mut Random) -> Self {
        Self { first, seed: random.random_range(1..=u32::MAX) }
    }
}

/// Up to `count` lessons for each task, with a stream for each. A task's weights are its advantages, over their number.
pub fn sample(
    pointer: &dyn RolloutDecoder,
    baseline: Baseline,
    count: usize,
    streams: impl Iterator<Item = Random>,
) -> Result<Vec<Vec<Lesson>>> {
    let plan = |(task, mut random): (&&Task, Random)| match baseline {
        Baseline::Shared => task.starts(count).map(|first| Rollout::sampled(first, &mut random)).collect(),
        Baseline::Greedy => {
            (0..count).map(|_| Rollout::sampled(0, &mut random)).chain([Rollout::greedy(0)]).collect()
        }
    };
    let trails = pointer.roll_out(&pointer.get_tasks().iter().zip(streams).map(plan).collect::<Vec<_>>())?;
    let weigh = |(task, mut trails): (&&Task, Vec<Trail>)| {
        let greedy = trails.pop_if(|_| baseline == Baseline::Greedy).map(|trail| task.length(&trail));
        let (lengths, count) =
            (trails.iter().map(|trail| task.length(trail)).collect::<Vec<_>>(), trails.len() as f32);
        let baseline = greedy.unwrap_or(lengths.iter().sum::<f32>() / count);
        trails.into_iter().zip(lengths).map(|(trail, length)| (trail, (length - baseline) / count)).collect()
    };
    Ok(pointer.get_tasks().par_iter().zip(trails).with_min_len(MIN_PARALLEL_TASKS).map(weigh).collect())
}
