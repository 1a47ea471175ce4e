//! The files, processes and limits of a training run, and what it reports.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::cancellation::is_true_on_any_rank;
use crate::Error;
use crate::cluster::Cluster;
use crate::nn::Weighted;
use crate::stop::Stop;

/// Appended to the model's path.
pub const CHECKPOINT_EXTENSION: &str = "checkpoint";
pub const STORE_EXTENSION: &str = "store";

/// Under a shorter time limit, the validation set shrinks in proportion, so that it leaves time to train...
const FULL_VALIDATION_SECONDS: f64 = 60.0;
/// ...down to this fraction.
const MIN_VALIDATION_FRACTION: f64 = 0.125;

/// The settings of one invocation, which no checkpoint stores.
#[derive(Clone)]
pub struct Place {
    /// The model file, beside which the run keeps its other files.
    pub model: PathBuf,
    pub cluster: Cluster,
    /// The time limit counts from here.
    pub started: Instant,
    /// Requested by a signal.
    pub stop: Stop,
    /// Whether to write the latest weights whatever their validation gap.
    pub keep_latest: bool,
    pub notes: Arc<dyn Fn(String) + Send + Sync>,
}

/// The weights that a new run starts from.
pub struct InitialModel<N> {
    pub model: Weighted<N>,
    /// Whether the parameters that will be trained are random.
    pub is_untrained: bool,
    /// The result of [`identify_model_file`], if the weights were read from a file.
    pub path: Option<String>,
}

/// A run ends at whichever limit comes first. Both count over all its resumptions.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Budget {
    pub seconds: Option<f64>,
    pub rounds: Option<usize>,
}

/// What a resumed run changes.
#[derive(Clone, Copy, Debug)]
pub struct Overrides {
    pub budget: Option<Budget>,
    pub rate: Option<f32>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Round {
    pub round: usize,
    pub seconds: f64,
    pub seconds_left: f64,
    pub samples: u64,
    pub loss: f32,
    /// How much shorter the round made its labels, if it has any, in percent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label_gain: Option<f64>,
    /// The validation solutions' excess over their references, in percent. None if it was cut short.
    pub validation_gap: Option<f64>,
}

/// How a run that wrote a model ended.
#[derive(Clone, Copy, Debug)]
pub struct Summary {
    /// The round whose weights the model file holds; 0 for the initial weights.
    pub model_round: usize,
    pub is_interrupted: bool,
}

/// A spelling of `path` that does not depend on the working directory.
pub fn identify_model_file(path: &Path) -> String {
    path.canonicalize().unwrap_or_else(|_| path.to_owned()).to_string_lossy().into_owned()
}

impl Place {
    pub fn alone(model: &Path) -> Self {
        Self {
            model: model.to_owned(),
            cluster: Cluster::default(),
            started: Instant::now(),
            stop: Stop::default(),
            keep_latest: false,
            notes: Arc::new(drop),
        }
    }

    pub(super) fn beside(&self, extension: &str) -> PathBuf {
        self.model.with_added_extension(extension)
    }

    /// Due at a signal, or `seconds` after `started`.
    pub(super) fn create_deadline(&self, seconds: Option<f64>) -> Stop {
        let elapsed = self.started.elapsed().as_secs_f64();
        self.stop.within(seconds.map(|seconds| Duration::from_secs_f64((seconds - elapsed).max(0.0))))
    }

    pub(super) fn is_due(&self, deadline: &Stop) -> bool {
        is_true_on_any_rank(self.cluster, deadline.is_due())
    }

    pub(super) fn is_interrupted(&self) -> bool {
        self.is_due(&self.stop)
    }

    /// The error of a new run whose deadline came during `activity`, before it had a checkpoint.
    pub(super) fn create_setup_error(&self, activity: &str) -> Error {
        let cause = if self.is_interrupted() { "a signal" } else { "--time-limit" };
        Error::Failure(format!("{cause} ended the run while it was {activity}, so no file was written"))
    }
}

impl Budget {
    /// The part of `full_size` that the validation set has. A smaller set must be a prefix of a larger one, so that
    /// the gaps of a run whose time limit has changed remain comparable.
    pub(super) fn scale_validation_size(self, full_size: usize) -> usize {
        let fraction = self.seconds.map_or(1.0, |seconds| seconds / FULL_VALIDATION_SECONDS);
        (full_size as f64 * fraction.clamp(MIN_VALIDATION_FRACTION, 1.0)).ceil() as usize
    }

    /// The fraction that is used, from 0 to 1.
    pub(super) fn compute_progress(self, seconds: f64, rounds: f64) -> f64 {
        let fractions =
            [self.seconds.map(|limit| seconds / limit), self.rounds.map(|limit| rounds / limit as f64)];
        fractions.into_iter().flatten().fold(0.0, f64::max).min(1.0)
    }
}
