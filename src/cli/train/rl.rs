//! `lsolve train-rl`, `lsolve distill` and `lsolve train-prompts`

use std::path::PathBuf;

use lsolve::policy::pointer::{Baseline, Config, MOST_NODES, Model};
use lsolve::problem::{Distribution, Problem};
use lsolve::random::stream;
use lsolve::train::rl::{Recipe, Reinforce};
use lsolve::train::{InitialModel, MAX_BATCH_SIZE, Place, identify_model_file};
use lsolve::{Error, Result};

use super::outputs::RunFiles;
use super::resume::{check_fleet_unchanged, check_initial_model_unchanged, check_unchanged};
use super::{DEFAULT_SEED, Session};
use crate::cli::generate::FleetFlags;
use crate::cli::{Context, count, positive};

const DEFAULT_ROLLOUTS: usize = 12;
const DEFAULT_BATCH_SIZE: usize = 64;
const DEFAULT_STEPS: usize = 200;
const DEFAULT_WIDTH: usize = 64;
const DEFAULT_LAYERS: usize = 3;
const DEFAULT_FEED_FORWARD: usize = 128;
const DEFAULT_NEARNESS: f32 = 2.0;

/// The flags that differ between the three commands.
#[derive(Default)]
struct CommandFlags<'a> {
    command_name: &'static str,
    teachers: &'a [PathBuf],
    shape: Shape,
    split_deliveries: bool,
}

#[derive(clap::Args)]
pub struct Train {
    #[command(flatten)]
    shared: Shared,
    /// Train for deliveries that several vehicles may share
    #[arg(long)]
    split_deliveries: bool,
    #[command(flatten, next_help_heading = "Network")]
    shape: Shape,
}

#[derive(clap::Args)]
pub struct Distill {
    /// Models from train-rl. Each teaches the distributions that it was trained on
    #[arg(long, visible_alias = "teacher", value_name = "MODEL", num_args = 1.., value_delimiter = ',', required_unless_present = "resume", conflicts_with = "distribution")]
    teachers: Vec<PathBuf>,
    #[command(flatten)]
    shared: Shared,
    #[command(flatten, next_help_heading = "The student")]
    shape: Shape,
}

#[derive(clap::Args)]
pub struct Prompts {
    #[command(flatten)]
    shared: Shared,
}

#[derive(clap::Args)]
struct Shared {
    /// Needed unless a model or a checkpoint tells it
    #[arg(long, value_enum)]
    problem: Option<Problem>,
    /// Start from these weights; for train-prompts, the model to freeze [default there: the built-in one]
    #[arg(long, value_name = "MODEL")]
    from: Option<PathBuf>,
    #[command(flatten)]
    session: Session,
    /// Nodes in an instance, not counting a depot: N, or a range such as 20-50 [default: 20, or the given model's]
    #[arg(long, value_name = "N", value_parser = sizes, help_heading = "Instances")]
    size: Option<[usize; 2]>,
    /// Layouts, drawn evenly [default: uniform, or the given model's; for train-prompts uniform,gaussian,mixture]
    #[arg(long, value_enum, value_name = "NAME,…", value_delimiter = ',', help_heading = "Instances")]
    distribution: Vec<Distribution>,
    #[command(flatten, next_help_heading = "Instances")]
    fleet: FleetFlags,
    #[command(flatten, next_help_heading = "Rounds")]
    schedule: Schedule,
}

#[derive(Clone, Copy, clap::Args)]
struct Schedule {
    /// What a sampled solution's length is held against [default: shared]
    #[arg(long, value_enum)]
    baseline: Option<Baseline>,
    /// Sampled solutions of each instance; with the shared baseline, at most one from each first node [default: 12]
    #[arg(long, value_name = "N", value_parser = count(MOST_NODES))]
    rollouts: Option<usize>,
    /// Instances in each optimiser step [default: 64]
    #[arg(long, value_name = "N", value_parser = count(MAX_BATCH_SIZE))]
    batch: Option<usize>,
    /// Optimiser steps in each round [default: 200]
    #[arg(long, value_name = "N", value_parser = count(1 << 30))]
    steps: Option<usize>,
    /// The first learning rate, which falls linearly [default: 0.003; with --from, 0.001; for prompts, 0.03]
    #[arg(long, value_parser = positive)]
    rate: Option<f64>,
}

#[derive(Clone, Copy, Default, clap::Args)]
#[group(conflicts_with = "from")]
struct Shape {
    /// A multiple of 16, the width of a head [default: 64]
    #[arg(long, value_name = "N")]
    width: Option<usize>,
    /// [default: 3]
    #[arg(long, value_name = "N")]
    layers: Option<usize>,
    /// Hidden width of the feed-forward maps [default: 128]
    #[arg(long, value_name = "N")]
    feed_forward: Option<usize>,
    /// The weight of a node's nearness in its score; the papers have 0 [default: 2]
    #[arg(long, value_name = "WEIGHT")]
    nearness: Option<f32>,
}

fn sizes(text: &str) -> std::result::Result<[usize; 2], String> {
    let (low, high) = text.split_once('-').or(text.split_once("..")).unwrap_or((text, text));
    low.trim()
        .parse()
        .ok()
        .zip(high.trim().parse().ok())
        .map(Into::into)
        .ok_or_else(|| "expected a number, or a range such as 20-50".into())
}

impl Train {
    pub fn run(self, context: &Context) -> Result<()> {
        let Self { shape, split_deliveries, .. } = self;
        let flags = CommandFlags { command_name: "train-rl", teachers: &[], shape, split_deliveries };
        self.shared.run(context, &flags, || {
            let from = self.shared.open(self.shared.from.as_ref())?;
            let usual = match &from {
                Some(from) => from.config().clone(),
                None => self.shape.config(self.shared.problem()?),
            };
            if self.split_deliveries && usual.problem == Problem::Tsp {
                return Err(Error::input("--split-deliveries needs --problem cvrp"));
            }
            Ok((from, Config { prompts: false, split_deliveries: self.split_deliveries, ..usual }))
        })
    }
}

impl Distill {
    pub fn run(self, context: &Context) -> Result<()> {
        let Self { ref teachers, shape, .. } = self;
        let flags = CommandFlags { command_name: "distill", teachers, shape, split_deliveries: false };
        self.shared.run(context, &flags, || {
            let first = self.shared.open(self.teachers.first())?.expect("clap demands a teacher");
            let (&Config { problem, sizes, split_deliveries, .. }, mut distributions) =
                (first.config(), Vec::new());
            for teacher in &self.teachers {
                distributions.extend(&Model::load(teacher, problem)?.config().distributions);
            }
            let from = self.shared.from.as_ref().map(|path| Model::load(path, problem)).transpose()?;
            let student = from.as_ref().map_or(self.shape.config(problem), |from| from.config().clone());
            Ok((from, Config { prompts: false, sizes, split_deliveries, distributions, ..student }))
        })
    }
}

impl Prompts {
    pub fn run(self, context: &Context) -> Result<()> {
        let flags = CommandFlags { command_name: "train-prompts", ..CommandFlags::default() };
        self.shared.run(context, &flags, || {
            let frozen = match self.shared.open(self.shared.from.as_ref())? {
                Some(model) => model,
                None => Model::built_in(self.shared.problem()?, false).clone(),
            };
            let distributions = vec![Distribution::Uniform, Distribution::Gaussian, Distribution::Mixture];
            let config = Config { prompts: true, distributions, ..frozen.config().clone() };
            Ok((Some(frozen), config))
        })
    }
}

impl Shape {
    fn config(&self, problem: Problem) -> Config {
        let Self { width, layers, feed_forward, nearness } = *self;
        Config {
            problem,
            width: width.unwrap_or(DEFAULT_WIDTH),
            layers: layers.unwrap_or(DEFAULT_LAYERS),
            feed_forward: feed_forward.unwrap_or(DEFAULT_FEED_FORWARD),
            nearness: nearness.unwrap_or(DEFAULT_NEARNESS),
            split_deliveries: false,
            prompts: false,
            sizes: [20; 2],
            distributions: vec![Distribution::Uniform],
        }
    }
}

impl Shared {
    fn problem(&self) -> Result<Problem> {
        self.problem.ok_or_else(|| Error::input("give --problem tsp or --problem cvrp"))
    }

    fn open(&self, path: Option<&PathBuf>) -> Result<Option<Model>> {
        path.map(|path| self.problem.map_or_else(|| Model::open(path), |problem| Model::load(path, problem)))
            .transpose()
    }

    /// For a new run, `origin` gives the weights to start from, and the configuration before the instances' flags.
    fn run(
        &self,
        context: &Context,
        flags: &CommandFlags,
        origin: impl FnOnce() -> Result<(Option<Model>, Config)>,
    ) -> Result<()> {
        let files =
            RunFiles { initial_model: self.from.as_deref(), other_inputs: flags.teachers, has_store: false };
        self.session.run(context, &files, |place, processor, report| {
            let mut trainer = if self.session.resume {
                let trainer = self.resume_run(place, flags)?;
                self.session.check_inputs_are_safe(&RunFiles {
                    other_inputs: &trainer.get_recipe().teachers,
                    ..files
                })?;
                trainer
            } else {
                let (from, config) = origin()?;
                self.start_run(place, flags.teachers, from, config)?
            };
            Ok((trainer.run(processor, report)?, trainer.get_config().clone()))
        })
    }

    fn resume_run(&self, place: Place, flags: &CommandFlags) -> Result<Reinforce> {
        let Schedule { baseline, rollouts, batch, steps, rate } = self.schedule;
        let Shape { width, layers, feed_forward, nearness } = flags.shape;
        let trainer = Reinforce::resume(place, self.problem, self.session.get_overrides(rate))?;
        let recipe = trainer.get_recipe();
        let config = trainer.get_config();
        let stored_command = match (config.prompts, recipe.teachers.is_empty()) {
            (true, _) => "train-prompts",
            (false, true) => "train-rl",
            (false, false) => "distill",
        };
        if stored_command != flags.command_name {
            let cause =
                format!("this run must be resumed by {stored_command}, not by {}", flags.command_name);
            return Err(Error::in_file(&self.session.output, cause));
        }
        let teachers = canonicalize_paths(flags.teachers)?;
        let distributions = &self.distribution;
        check_initial_model_unchanged(self.from.as_deref(), trainer.get_initial_model_path())?;
        check_unchanged("--teachers", (!teachers.is_empty()).then_some(&teachers), &recipe.teachers)?;
        check_unchanged("--seed", self.session.seed, recipe.seed)?;
        check_unchanged("--size", self.size, config.sizes)?;
        check_unchanged(
            "--distribution",
            (!distributions.is_empty()).then_some(distributions),
            &config.distributions,
        )?;
        check_fleet_unchanged(&self.fleet, Some(recipe.generator))?;
        check_unchanged(
            "--split-deliveries",
            flags.split_deliveries.then_some(true),
            config.split_deliveries,
        )?;
        check_unchanged("--baseline", baseline, recipe.baseline)?;
        check_unchanged("--rollouts", rollouts, recipe.rollouts)?;
        check_unchanged("--batch", batch, recipe.batch)?;
        check_unchanged("--steps", steps, recipe.steps)?;
        check_unchanged("--width", width, config.width)?;
        check_unchanged("--layers", layers, config.layers)?;
        check_unchanged("--feed-forward", feed_forward, config.feed_forward)?;
        check_unchanged("--nearness", nearness, config.nearness)?;
        Ok(trainer)
    }

    fn start_run(
        &self,
        place: Place,
        teachers: &[PathBuf],
        from: Option<Model>,
        mut config: Config,
    ) -> Result<Reinforce> {
        let baseline = self.schedule.baseline.unwrap_or_default();
        let rollouts = self.schedule.rollouts.unwrap_or(DEFAULT_ROLLOUTS);
        let batch = self.schedule.batch.unwrap_or(DEFAULT_BATCH_SIZE);
        let steps = self.schedule.steps.unwrap_or(DEFAULT_STEPS);
        let seed = self.session.seed.unwrap_or(DEFAULT_SEED);
        if baseline == Baseline::Shared && rollouts < 2 {
            return Err(Error::input("the shared baseline needs at least 2 rollouts"));
        }
        config.sizes = self.size.unwrap_or(config.sizes);
        if !self.distribution.is_empty() {
            config.distributions = self.distribution.clone();
        }
        let (cold, generator) = (
            from.is_none() || config.prompts,
            self.fleet.generator(config.problem, Distribution::Uniform, config.sizes[0])?,
        );
        let rate = self.schedule.rate.unwrap_or(if config.prompts {
            0.03
        } else if cold {
            3e-3
        } else {
            1e-3
        }) as f32;
        let teachers = canonicalize_paths(teachers)?;
        let model = match from {
            Some(from) => from.redescribed(config, &mut stream(seed, &[])),
            None => Model::untrained(config, &mut stream(seed, &[])),
        }?;
        let recipe = Recipe { generator, baseline, rollouts, batch, steps, rate, seed, teachers };
        let initial =
            InitialModel { model, is_untrained: cold, path: self.from.as_deref().map(identify_model_file) };
        Reinforce::start(place, initial, recipe, self.session.first_budget())
    }
}

/// A resumed run may have another working directory.
fn canonicalize_paths(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    paths.iter().map(|path| path.canonicalize().map_err(|cause| Error::in_file(path, cause))).collect()
}
