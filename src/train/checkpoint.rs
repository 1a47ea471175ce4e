//! What a training run keeps on disk, so that it can be resumed.

use std::fmt::Debug;
use std::ops::RangeBounds;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Budget;
use super::learner::Learner;
use super::selection::Selection;
use crate::io::Tensors;
use crate::nn::{Architecture, Buffer, Weights};
use crate::problem::{Generator, MAX_NODES};
use crate::{Error, Result};

/// The most samples or instances in an optimiser step.
pub const MAX_BATCH_SIZE: usize = 16_384;
/// Above any count of steps, rounds or seconds that a run reaches, and far from overflow.
pub(super) const MAX_COUNTER: usize = 1 << 44;
/// The largest value of a real-valued setting.
const MAX_REAL_SETTING: f64 = 1e9;

const PREFIXES: [&str; 4] = ["", "weights.", "mean.", "square."];
const BEST_PREFIX: &str = "best.";

/// A trainer's part of a checkpoint.
pub(super) trait TrainerState: Serialize + DeserializeOwned {
    /// Refuses values that no run writes. Older checkpoints have no checksum over them.
    fn check_ranges(&self) -> Result<()>;

    fn get_batch_size(&self) -> usize;

    fn get_rate_mut(&mut self) -> &mut f32;
}

/// How far a run has come. `own` is its trainer's part.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct State<S> {
    #[serde(flatten)]
    pub own: S,
    pub budget: Budget,
    /// Whether the run began with untrained weights and has not completed a round.
    pub cold: bool,
    pub rounds: usize,
    pub seconds: f64,
    /// The canonical path of the model that the run started from.
    #[serde(default)]
    pub initial_model: Option<String>,
    #[serde(default)]
    pub current_round: RoundProgress,
    #[serde(default)]
    pub selection: Selection,
    /// The duration of the last validation.
    #[serde(default)]
    pub validation_seconds: f64,
}

/// The finished part of an incomplete round, after which a resumed run continues.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct RoundProgress {
    /// Set once the round's labels have been improved and stored.
    pub label_gain: Option<f64>,
    pub step_count: usize,
    pub loss_sum: f32,
}

impl RoundProgress {
    pub fn get_mean_loss(self) -> Option<f32> {
        (self.step_count > 0).then(|| self.loss_sum / self.step_count as f32)
    }
}

#[derive(Serialize, Deserialize)]
struct Description<C, S> {
    config: C,
    steps: u64,
    state: S,
}

pub(super) struct Checkpoint<N, S> {
    pub learner: Learner<N>,
    /// The weights of `state.selection.best`.
    pub best_weights: Buffer,
    pub state: State<S>,
}

pub(super) fn save<N: Architecture>(
    path: &Path,
    learner: &Learner<N>,
    best_weights: &Buffer,
    state: &State<impl Serialize>,
) -> Result<()> {
    let Learner { network, weights, steps } = learner;
    let mut tensors = Tensors::default();
    for (prefix, buffer) in
        PREFIXES.into_iter().zip([&weights.average, &weights.current, &weights.mean, &weights.square])
    {
        network.graph().pack(buffer, prefix, &mut tensors);
    }
    if state.selection.best.is_some() {
        network.graph().pack(best_weights, BEST_PREFIX, &mut tensors);
    }
    let description = Description { config: network.config(), steps: *steps, state };
    tensors.write_with_header_checksum(path, N::CHECKPOINT, &description)
}

pub(super) fn load<N: Architecture, S: TrainerState>(path: &Path) -> Result<Checkpoint<N, S>> {
    let parse = || {
        let bytes = std::fs::read(path).map_err(|cause| Error::Input(format!("cannot resume: {cause}")))?;
        let (tensors, Description::<_, State<S>> { config, steps, state }) =
            Tensors::parse(&bytes, N::CHECKPOINT)?;
        check_range("steps", steps, ..=MAX_COUNTER as u64)?;
        state.check_ranges()?;
        let network = N::new(config)?;
        let [average, current, mean, square] =
            PREFIXES.map(|prefix| network.graph().unpack(&tensors, prefix));
        let weights = Weights { average: average?, current: current?, mean: mean?, square: square? };
        let best_weights = match state.selection.best {
            Some(_) => network.graph().unpack(&tensors, BEST_PREFIX)?,
            None => weights.average.clone(),
        };
        Ok(Checkpoint { learner: Learner { network, weights, steps }, best_weights, state })
    };
    parse().map_err(|cause: Error| Error::in_file(path, cause))
}

impl<S: TrainerState> State<S> {
    fn check_ranges(&self) -> Result<()> {
        check_range("rounds", self.rounds, ..=MAX_COUNTER)?;
        check_range("seconds", self.seconds, 0.0..=MAX_COUNTER as f64)?;
        check_range("batch", self.own.get_batch_size(), 1..=MAX_BATCH_SIZE)?;
        // A budget needs at least one limit.
        let default_round_limit = usize::from(self.budget.seconds.is_some());
        check_range("budget.rounds", self.budget.rounds.unwrap_or(default_round_limit), 1..=MAX_COUNTER)?;
        self.budget.seconds.map(|seconds| check_positive("budget.seconds", seconds)).transpose()?;
        self.own.check_ranges()
    }
}

pub(super) fn check_range<T: PartialOrd + Debug>(
    name: &str,
    value: T,
    range: impl RangeBounds<T> + Debug,
) -> Result<()> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(Error::Input(format!("the file is damaged: `{name}` is {value:?}, outside the range {range:?}")))
}

/// Includes 0, to which a tiny positive setting is rounded.
pub(super) fn check_positive(name: &str, value: f64) -> Result<()> {
    check_range(name, value, 0.0..=MAX_REAL_SETTING)
}

pub(super) fn check_generator(generator: &Generator) -> Result<()> {
    check_range("size", generator.size, 1..MAX_NODES)?;
    generator.capacity.map(|capacity| check_range("capacity", capacity, 1..)).transpose()?;
    generator.route_size.map(|route_size| check_positive("route_size", route_size)).transpose().map(drop)
}
