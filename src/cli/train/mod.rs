//! What the training commands share: their limits, their progress and their result.

mod outputs;
mod resume;
pub mod rl;
pub mod sit;

use std::path::PathBuf;

use lsolve::Result;
use lsolve::device::{Device, Processor};
use lsolve::problem::Point;
use lsolve::report::draw_curves;
use lsolve::train::{Budget, Overrides, Place, Round, Summary};
use serde_json::json;

use self::outputs::RunFiles;
use super::{Context, count, positive, stop_on_signal};

const DEFAULT_SEED: u64 = 1;
const DEFAULT_SECONDS: f64 = 300.0;

#[derive(clap::Args)]
struct Session {
    /// The model to write. MODEL.checkpoint, and for train-sit MODEL.store, are kept beside it
    #[arg(long, short, value_name = "MODEL")]
    output: PathBuf,
    /// Continue the run kept beside MODEL. The limits and --rate may change; other settings must be the run's own
    #[arg(long)]
    resume: bool,
    /// Replace MODEL and the files beside it, if they exist
    #[arg(long, conflicts_with = "resume")]
    overwrite: bool,
    /// Write the latest weights even if they validate clearly worse than earlier ones
    #[arg(long)]
    keep_latest: bool,
    /// Length of the whole run, resumptions included [default: 300, unless --rounds is given]
    #[arg(long, value_name = "SECONDS", value_parser = positive)]
    time_limit: Option<f64>,
    /// Rounds in the whole run. Without --time-limit, a seed then repeats exactly
    #[arg(long, value_name = "N", value_parser = count(1 << 30))]
    rounds: Option<usize>,
    /// [default: 1]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Draw the loss and the validation gap after each round: .png or .svg
    #[arg(long, value_name = "PATH")]
    plot: Option<PathBuf>,
    /// Where the network runs
    #[arg(long, value_enum, default_value_t)]
    device: Device,
}

impl Session {
    fn budget(&self) -> Option<Budget> {
        (self.time_limit.is_some() || self.rounds.is_some())
            .then_some(Budget { seconds: self.time_limit, rounds: self.rounds })
    }

    fn first_budget(&self) -> Budget {
        self.budget().unwrap_or(Budget { seconds: Some(DEFAULT_SECONDS), rounds: None })
    }

    fn get_overrides(&self, rate: Option<f64>) -> Overrides {
        Overrides { budget: self.budget(), rate: rate.map(|rate| rate as f32) }
    }

    /// Locks the outputs, and calls `train`, which reports each round and returns the model's configuration.
    fn run<C: serde::Serialize>(
        &self,
        context: &Context,
        files: &RunFiles,
        train: impl FnOnce(Place, &Processor, &mut dyn FnMut(&Round)) -> Result<(Summary, C)>,
    ) -> Result<()> {
        let place = Place {
            model: self.output.clone(),
            cluster: context.cluster,
            started: context.started,
            stop: stop_on_signal()?,
            keep_latest: self.keep_latest,
            notes: context.notes.clone(),
        };
        let mut locks = Vec::new();
        context.cluster.lead(|| self.lock_outputs(files).map(|acquired| locks = acquired))?;
        let processor = context.processor(self.device)?;
        let plot = self.plot.as_deref().filter(|_| context.cluster.is_leader());
        let mut rounds = Vec::new();
        let (summary, config) = train(place, &processor, &mut |round| {
            context.note(describe(round));
            rounds.push(round.clone());
            if let Some(Err(cause)) = plot.map(|path| draw_curves(&curves(&rounds)).save(path)) {
                context.note(cause);
            }
        })?;
        let output = self.output.display().to_string();
        let seconds = context.started.elapsed().as_secs_f64();
        let json = json!({
            "model": output,
            "model_round": summary.model_round,
            "interrupted": summary.is_interrupted,
            "config": config,
            "seconds": seconds,
            "device": processor.name(),
            "rounds": rounds,
        });
        context.finish(format!("{output}: written after {} rounds in {seconds:.0} s", rounds.len()), &json)
    }
}

fn curves(rounds: &[Round]) -> [(String, Vec<Point>); 2] {
    let curve = |value: fn(&Round) -> Option<f64>| {
        rounds.iter().filter_map(|round| Some([round.seconds, value(round)?])).collect()
    };
    [
        ("Loss".into(), curve(|round| round.loss.is_finite().then_some(round.loss.into()))),
        ("Validation gap, %".into(), curve(|round| round.validation_gap)),
    ]
}

fn describe(
    Round { round, seconds, seconds_left, samples, loss, label_gain, validation_gap }: &Round,
) -> String {
    let labels = label_gain.map_or(String::new(), |gain| format!("labels {gain:.3}% shorter, "));
    let gap = validation_gap.map_or("not measured".into(), |gap| format!("{gap:.2}%"));
    format!(
        "round {round}: {labels}{samples} samples, loss {loss:.4}, validation gap {gap}; {seconds:.0} s, {seconds_left:.0} s left"
    )
}
