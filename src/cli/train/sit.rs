//! `lsolve train-sit`

use std::path::PathBuf;

use clap::{Arg, Args as _, Command, ValueEnum};
use lsolve::io::{Reading, instance_files};
use lsolve::policy::{Config, Model, Preset, View};
use lsolve::problem::{Demands, Depot, Distribution, Load, MAX_NODES, Problem};
use lsolve::random::stream;
use lsolve::train::{Data, InitialModel, MAX_BATCH_SIZE, Place, Recipe, Sit, identify_model_file};
use lsolve::{Error, Result};

use super::outputs::RunFiles;
use super::resume::{
    check_fleet_unchanged, check_initial_model_unchanged, check_unchanged, create_conflict_error,
};
use super::{DEFAULT_SECONDS, DEFAULT_SEED, Session};
use crate::cli::generate::FleetFlags;
use crate::cli::{Context, count, positive};

const DEFAULT_SIZE: usize = 2000;
const DEFAULT_ITERATIONS: usize = 4;
const DEFAULT_SAMPLES_PER_STEP: f64 = 0.4;
const DEFAULT_BATCH_SIZE: usize = 512;
/// The flags that apply only to generated instances.
const GENERATOR_FLAGS: [&str; 5] = ["size", "count", "distribution", "route_size", "demands"];
/// Nodes in all generated instances, for each second of the run.
const NODES_PER_SECOND: f64 = 300.0;

#[derive(clap::Args)]
#[command(mut_args(adapt_reading_flag))]
pub struct Args {
    #[arg(long, value_enum)]
    problem: Problem,
    /// Start from these weights
    #[arg(long, value_name = "MODEL", conflicts_with = "Sizes")]
    from: Option<PathBuf>,
    #[command(flatten)]
    session: Session,
    #[command(flatten, next_help_heading = "Instances")]
    instances: Instances,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten, next_help_heading = "Network")]
    sizes: Sizes,
    #[command(flatten, next_help_heading = "Rounds")]
    schedule: Schedule,
}

#[derive(clap::Args)]
struct Instances {
    /// Train on any file that `solve` reads, or on a directory of TSPLIB or CVRPLIB files
    #[arg(long, value_name = "PATH", conflicts_with_all = GENERATOR_FLAGS)]
    data: Option<PathBuf>,
    /// Nodes in each generated instance [default: 2000]
    #[arg(long, value_name = "N", value_parser = count(MAX_NODES - 1))]
    size: Option<usize>,
    /// Generated instances [default: 300 nodes for each second of the run]
    #[arg(long, value_name = "K", value_parser = count(10_000_000))]
    count: Option<usize>,
    /// [default: varied]
    #[arg(long, value_enum, value_name = "NAME")]
    distribution: Option<Distribution>,
    /// Set the capacity so that a generated route has about this many customers
    #[arg(long, value_name = "N", value_parser = positive, conflicts_with = "capacity")]
    route_size: Option<f64>,
    /// Of generated customers, as for `generate`
    #[arg(long, value_enum)]
    demands: Option<Demands>,
}

/// The flags of [`Reading`] need `--data`, except for the two that generated instances have too.
fn adapt_reading_flag(flag: Arg) -> Arg {
    let reading_flags = Reading::augment_args(Command::new("reading"));
    if !reading_flags.get_arguments().any(|reading_flag| reading_flag.get_id() == flag.get_id()) {
        return flag;
    }
    let flag = flag.help_heading("Instances");
    match flag.get_id().as_str() {
        "capacity" => flag.help("The vehicle capacity of generated instances, or of a CSV file in --data"),
        "depot" => flag.help("random, central or corner; with --data, a stop's name or number"),
        // Training refuses every instance that has a matrix or a limit on vehicles.
        "matrix" | "vehicles" => flag.hide(true).requires("data").conflicts_with_all(GENERATOR_FLAGS),
        _ => flag.requires("data").conflicts_with_all(GENERATOR_FLAGS),
    }
}

#[derive(clap::Args)]
struct Sizes {
    /// [default: compact]
    #[arg(long, value_enum)]
    preset: Option<Preset>,
    /// A multiple of 16, the width of a head [compact: 64, paper: 128]
    #[arg(long, value_name = "N")]
    width: Option<usize>,
    /// [compact: 3, paper: 6]
    #[arg(long, value_name = "N")]
    layers: Option<usize>,
    /// Hidden width of the feed-forward maps [compact: 128, paper: 512]
    #[arg(long, value_name = "N")]
    feed_forward: Option<usize>,
    /// Rows for the first and last node together [compact: 4, paper: 16]
    #[arg(long, value_name = "N")]
    representatives: Option<usize>,
    /// The longest segment of a paper-preset model [default: 1000]
    #[arg(long, value_name = "N")]
    longest_segment: Option<usize>,
}

#[derive(clap::Args)]
struct Schedule {
    /// Reconstruction iterations on the labels in each round [default: 4]
    #[arg(long, value_name = "N", value_parser = count(Recipe::MAX_ITERATIONS))]
    iters: Option<usize>,
    /// Training samples for each step of that reconstruction [default: 0.4]
    #[arg(long, value_name = "RATIO", value_parser = positive)]
    samples_per_step: Option<f64>,
    /// Let the search of `solve` improve each label before its first round
    #[arg(long)]
    polish: bool,
    /// Samples in each optimiser step [default: 512]
    #[arg(long, value_name = "N", value_parser = count(MAX_BATCH_SIZE))]
    batch: Option<usize>,
    /// The first learning rate, which falls linearly [default: 0.003; with --from, 0.0005]
    #[arg(long, value_parser = positive)]
    rate: Option<f64>,
}

impl Args {
    pub fn run(self, context: &Context) -> Result<()> {
        let mut inputs = self.instances.data.as_deref().map(instance_files).transpose()?.unwrap_or_default();
        inputs.extend(self.reading.matrix.clone());
        let files = RunFiles { initial_model: self.from.as_deref(), other_inputs: &inputs, has_store: true };
        self.session.run(context, &files, |place, processor, report| {
            let mut sit = if self.session.resume { self.resume_run(place) } else { self.start_run(place) }?;
            Ok((sit.run(processor, report)?, sit.get_config()))
        })
    }

    fn start_run(&self, place: Place) -> Result<Sit> {
        let budget = self.session.first_budget();
        let seed = self.session.seed.unwrap_or(DEFAULT_SEED);
        let model = match &self.from {
            Some(path) => Model::load(path, self.problem)?,
            None => Model::untrained(self.sizes.config(self.problem)?, &mut stream(seed, &[]))?,
        };
        let Schedule { iters, samples_per_step, batch, rate, polish } = self.schedule;
        let recipe = Recipe {
            data: self.describe_data(budget.seconds.unwrap_or(DEFAULT_SECONDS))?,
            iterations: iters.unwrap_or(DEFAULT_ITERATIONS),
            samples_per_step: samples_per_step.unwrap_or(DEFAULT_SAMPLES_PER_STEP),
            batch: batch.unwrap_or(DEFAULT_BATCH_SIZE),
            rate: rate.unwrap_or(if self.from.is_some() { 5e-4 } else { 3e-3 }) as f32,
            seed,
            polish,
        };
        let path = self.from.as_deref().map(identify_model_file);
        let initial = InitialModel { model, is_untrained: path.is_none(), path };
        Sit::start(place, initial, recipe, &self.reading, budget)
    }

    fn describe_data(&self, time_limit: f64) -> Result<Data> {
        let Instances { ref data, size, count, distribution, .. } = self.instances;
        if let Some(path) = data {
            return Ok(Data::Files(path.clone()));
        }
        let size = size.unwrap_or(DEFAULT_SIZE);
        let distribution = distribution.unwrap_or(Distribution::Varied);
        let node_count = NODES_PER_SECOND * time_limit.min(86_400.0);
        Ok(Data::Generated {
            generator: self.parse_fleet_flags()?.generator(self.problem, distribution, size)?,
            count: count.unwrap_or((node_count / size as f64).ceil() as usize),
        })
    }

    /// `--capacity` and `--depot` in the meaning that they have without `--data`.
    fn parse_fleet_flags(&self) -> Result<FleetFlags> {
        let create_error = |flag: &str, expected: &str, text: &str| {
            Error::Input(format!("{flag} must be {expected} for generated instances, got {text:?}"))
        };
        let parse_capacity = |text: &str| {
            let capacity = text.parse::<Load>().ok().filter(|&capacity| capacity > 0);
            capacity.ok_or_else(|| create_error("--capacity", "a positive integer", text))
        };
        let parse_depot = |text: &str| {
            Depot::from_str(text, false)
                .map_err(|_| create_error("--depot", "random, central or corner", text))
        };
        Ok(FleetFlags {
            capacity: self.reading.capacity.as_deref().map(parse_capacity).transpose()?,
            route_size: self.instances.route_size,
            depot: self.reading.depot.as_deref().map(parse_depot).transpose()?,
            demands: self.instances.demands,
        })
    }

    fn resume_run(&self, place: Place) -> Result<Sit> {
        let Schedule { iters, samples_per_step, batch, rate, polish } = self.schedule;
        let sit = Sit::resume(place, self.problem, self.session.get_overrides(rate))?;
        let recipe = sit.get_recipe();
        check_initial_model_unchanged(self.from.as_deref(), sit.get_initial_model_path())?;
        check_unchanged("--seed", self.session.seed, recipe.seed)?;
        check_unchanged("--iters", iters, recipe.iterations)?;
        check_unchanged("--samples-per-step", samples_per_step, recipe.samples_per_step)?;
        check_unchanged("--batch", batch, recipe.batch)?;
        check_unchanged("--polish", polish.then_some(true), recipe.polish)?;
        self.sizes.check_unchanged(sit.get_config())?;
        self.check_instances_unchanged(&sit)?;
        Ok(sit)
    }

    fn check_instances_unchanged(&self, sit: &Sit) -> Result<()> {
        let Instances { ref data, size, count, distribution, .. } = self.instances;
        if let Some(path) = data {
            if sit.differs_from_files(path, &self.reading)? {
                let difference = format!("the instances of {} are not those in the store", path.display());
                return Err(create_conflict_error("--data", &difference));
            }
            return Ok(());
        }
        let (generator, stored_count) = match sit.get_recipe().data {
            Data::Generated { generator, count } => (Some(generator), Some(count)),
            Data::Files(_) => (None, None),
        };
        check_unchanged("--size", size, generator.map(|generator| generator.size))?;
        check_unchanged("--count", count, stored_count)?;
        check_unchanged("--distribution", distribution, generator.map(|generator| generator.distribution))?;
        check_fleet_unchanged(&self.parse_fleet_flags()?, generator)
    }
}

impl Sizes {
    fn check_unchanged(&self, stored: Config) -> Result<()> {
        let Self { preset, width, layers, feed_forward, representatives, longest_segment } = *self;
        let (stored_preset, stored_longest_segment) = match stored.view {
            View::Local => (Preset::Compact, None),
            View::Global { longest } => (Preset::Paper, Some(longest)),
        };
        let format_preset = |preset: Preset| format!("{preset:?}").to_lowercase();
        check_unchanged("--preset", preset.map(format_preset), format_preset(stored_preset))?;
        check_unchanged("--width", width, stored.width)?;
        check_unchanged("--layers", layers, stored.layers)?;
        check_unchanged("--feed-forward", feed_forward, stored.feed_forward)?;
        check_unchanged("--representatives", representatives, stored.representatives)?;
        check_unchanged("--longest-segment", longest_segment, stored_longest_segment)
    }

    fn config(&self, problem: Problem) -> Result<Config> {
        let preset = Config::new(problem, self.preset.unwrap_or_default());
        Ok(Config {
            problem,
            view: match (preset.view, self.longest_segment) {
                (View::Local, Some(_)) => return Err(Error::input("--longest-segment needs --preset paper")),
                (_, Some(longest)) => View::Global { longest },
                (view, None) => view,
            },
            width: self.width.unwrap_or(preset.width),
            layers: self.layers.unwrap_or(preset.layers),
            feed_forward: self.feed_forward.unwrap_or(preset.feed_forward),
            representatives: self.representatives.unwrap_or(preset.representatives),
        })
    }
}
