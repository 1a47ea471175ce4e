//! REINFORCE for the Attention Model. Its variants differ in the baseline (Kool et al. 2019; Kwon et al. 2020), in a
//! teacher's part in the loss (Bi et al. 2022), and in whether only prompts are trained (Liu et al. 2024).
//!
//! Departures from the papers: Muon in place of Adam, averaged weights, a greedy baseline from the current weights,
//! and a teacher that is drawn for each batch, not for each epoch.

use std::path::PathBuf;
use std::sync::Arc;

use rand::prelude::*;
use serde::{Deserialize, Serialize};

use super::cancellation::{map_until_due, run_cancellable_on_all_ranks};
use super::checkpoint::{MAX_COUNTER, TrainerState, check_generator, check_positive, check_range};
use super::context::{Budget, InitialModel, Overrides, Place, Round, Summary};
use super::keys::set_keys;
use super::run::{Run, Trainer};
use super::selection::{Gaps, compute_mean};
use super::validation::compute_gap;
use super::{Episodes, Probe, compare_gradients};
use crate::construct::{Construction, Settings};
use crate::device::Processor;
use crate::policy::pointer::{Baseline, Config, Encoder, MOST_NODES, Model, Network};
use crate::problem::{Cost, Distribution, Generator, Instance, Problem};
use crate::random::{Random, stream};
use crate::solve::{self, Solver};
use crate::stop::Stop;
use crate::{Error, Result};

/// A validation set has about this many nodes in all.
const VALIDATION_NODES: usize = 3000;
const MAX_VALIDATION_INSTANCES: usize = 200;
/// The sweeps of `solve` that give a validation instance its reference cost.
const REFERENCE_SWEEPS: usize = 4;
/// The share of the budget in which teachers are drawn evenly, while the student's gaps say little.
const EVEN_SHARE: f64 = 0.25;

/// The settings of a run, of which only `rate` may change when it is resumed. The model's configuration has the sizes and the distributions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recipe {
    /// Its size and its distribution are drawn anew for each instance.
    pub generator: Generator,
    pub baseline: Baseline,
    /// The most sampled rollouts of each instance.
    pub rollouts: usize,
    /// Instances in each step.
    pub batch: usize,
    /// In each round.
    pub steps: usize,
    /// The learning rate at the start.
    pub rate: f32,
    pub seed: u64,
    pub teachers: Vec<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct Progress {
    recipe: Recipe,
    /// The last round's validation gap for each teacher's distributions, in percent.
    gaps: Vec<f64>,
    /// The CRC-32 of each teacher's weights. Older checkpoints have none.
    #[serde(default)]
    teacher_checksums: Vec<u32>,
}

impl TrainerState for Progress {
    fn check_ranges(&self) -> Result<()> {
        let Recipe { ref generator, baseline, rollouts, steps, rate, .. } = self.recipe;
        let min_rollouts = if baseline == Baseline::Shared { 2 } else { 1 };
        check_generator(generator)?;
        check_range("rollouts", rollouts, min_rollouts..=MOST_NODES)?;
        check_range("recipe.steps", steps, 1..=MAX_COUNTER)?;
        check_positive("rate", rate.into())
    }

    fn get_batch_size(&self) -> usize {
        self.recipe.batch
    }

    fn get_rate_mut(&mut self) -> &mut f32 {
        &mut self.recipe.rate
    }
}

type ReinforceRun = Run<Network, Progress>;

pub struct Reinforce {
    run: ReinforceRun,
    teachers: Vec<Model>,
}

struct ReinforceTrainer<'a> {
    processor: &'a Processor,
    recipe: &'a Recipe,
    /// The model at the start of this invocation. It picks each instance's prompt, if prompts are trained.
    initial_encoder: &'a Encoder<'a>,
    teachers: &'a [Encoder<'a>],
    /// The teachers' sets, interleaved.
    validation_cases: Arc<[ValidationCase]>,
}

struct ValidationCase {
    instance: Instance,
    reference_cost: Cost,
}

impl Recipe {
    pub(super) fn instance(
        &self,
        size: usize,
        layouts: &[Distribution],
        random: &mut Random,
    ) -> Result<Instance> {
        let distribution = *layouts.choose(random).expect("a model has a distribution");
        Generator { size, distribution, ..self.generator }
            .generate(random.random(), random.random::<u32>() as usize)
    }

    /// A seed that no batch has.
    fn spare_seed(&self, purpose: u64) -> u64 {
        stream(self.seed, &[u64::MAX, purpose]).random()
    }
}

fn load_teachers(recipe: &Recipe, problem: Problem) -> Result<Vec<Model>> {
    recipe.teachers.iter().map(|path| Model::load(path, problem)).collect()
}

fn compute_weights_checksum(model: &Model) -> u32 {
    crc32fast::hash(bytemuck::cast_slice(&model.weights))
}

impl Reinforce {
    /// Writes the first checkpoint. A prompt pool gets its keys here.
    pub fn start(
        place: Place,
        mut initial: InitialModel<Network>,
        recipe: Recipe,
        budget: Budget,
    ) -> Result<Self> {
        let teachers = load_teachers(&recipe, initial.model.config().problem)?;
        if initial.model.config().prompts {
            let mut model = initial.model;
            let recipe = recipe.clone();
            let task = move || set_keys(&mut model, &recipe, recipe.spare_seed(0)).map(|()| model);
            initial.model =
                run_cancellable_on_all_ranks(place.cluster, &place.create_deadline(budget.seconds), task)?
                    .ok_or_else(|| place.create_setup_error("computing the prompt keys"))?;
        }
        let teacher_checksums = teachers.iter().map(compute_weights_checksum).collect();
        let progress = Progress { recipe, gaps: Vec::new(), teacher_checksums };
        Ok(Self { run: Run::start(place, initial, progress, budget)?, teachers })
    }

    /// Loads the last checkpoint and its teachers, which must not have changed.
    pub fn resume(place: Place, problem: Option<Problem>, overrides: Overrides) -> Result<Self> {
        let run = ReinforceRun::resume(place, problem, overrides)?;
        let Progress { recipe, teacher_checksums, .. } = &run.state.own;
        let teachers = load_teachers(recipe, run.learner.network.config.problem)?;
        for ((path, teacher), &checksum) in recipe.teachers.iter().zip(&teachers).zip(teacher_checksums) {
            if compute_weights_checksum(teacher) != checksum {
                return Err(Error::in_file(
                    path,
                    "cannot resume: this teacher has changed since the run began",
                ));
            }
        }
        Ok(Self { run, teachers })
    }

    pub fn get_config(&self) -> &Config {
        &self.run.learner.network.config
    }

    pub fn get_recipe(&self) -> &Recipe {
        &self.run.state.own.recipe
    }

    pub fn get_initial_model_path(&self) -> Option<&str> {
        self.run.state.initial_model.as_deref()
    }

    /// Trains until the budget is spent or a signal arrives. Saves, then calls `report`, after each round.
    pub fn run(&mut self, processor: &Processor, report: impl FnMut(&Round)) -> Result<Summary> {
        let model = self.run.learner.model();
        let recipe = &self.get_recipe().clone();
        let initial_encoder = &Encoder::checked(&model, processor)?;
        processor.on_gpu(|gpu| compare_gradients(gpu, &model, &Probe::new(&model, 10)?))?;
        let teachers: &Vec<_> =
            &self.teachers.iter().map(|teacher| Encoder::new(teacher, processor)).collect::<Result<_>>()?;
        let create_trainer = |run: &ReinforceRun, stop: &Stop| {
            let cases = create_validation_cases(run, &self.teachers, stop)?;
            Ok(cases.map(|validation_cases| ReinforceTrainer {
                processor,
                recipe,
                initial_encoder,
                teachers,
                validation_cases,
            }))
        };
        self.run.train(create_trainer, report)
    }
}

impl Trainer<Network, Progress> for ReinforceTrainer<'_> {
    /// The loss is a solution's length, which is bounded whatever the weights.
    const MAX_LOSS: f32 = f32::MAX;

    fn train_round(&mut self, run: &mut ReinforceRun, stop: &Stop) -> Result<()> {
        let Self { processor, recipe, initial_encoder, .. } = *self;
        let config = initial_encoder.model.config();
        let gaps = if run.spent() < EVEN_SHARE { &[][..] } else { &run.state.own.gaps };
        let max_gap = gaps.iter().copied().fold(f64::MIN, f64::max);
        let get_sampling_weight = |index: usize| gaps.get(index).map_or(1.0, |gap| (gap - max_gap).exp());
        let teachers = self
            .teachers
            .iter()
            .enumerate()
            .map(|(index, teacher)| (teacher, get_sampling_weight(index)))
            .collect();
        let episodes = Episodes {
            recipe,
            config,
            processor,
            rank_count: run.place.cluster.size(),
            teachers,
            frozen: config.prompts.then_some(initial_encoder),
        };
        run.learn(processor, &episodes, recipe.steps, recipe.rate, stop)
    }

    fn validate_model(&self, run: &ReinforceRun, stop: &Stop) -> Result<Option<Gaps>> {
        let cluster = run.place.cluster;
        let model = run.learner.model();
        let processor = self.processor.clone();
        let baseline = self.recipe.baseline;
        let cases = self.validation_cases.clone();
        let task = move || {
            let rank_cases: Vec<_> =
                cluster.share(cases.len()).into_iter().map(|index| &cases[index]).collect();
            compute_greedy_gaps(&Encoder::new(&model, &processor)?, baseline, &rank_cases)
        };
        let Some(rank_gaps) = run_cancellable_on_all_ranks(cluster, stop, task)? else { return Ok(None) };
        let gaps_by_rank = cluster.gather(rank_gaps);
        let get_gap = |index: usize| gaps_by_rank[index % cluster.size()][index / cluster.size()];
        Ok(Some(Gaps((0..self.validation_cases.len()).map(get_gap).collect())))
    }

    fn complete_round(&self, state: &mut Progress, gaps: &Gaps) {
        let set_count = self.teachers.len().max(1);
        let get_set = |index: usize| gaps.0[index..].iter().copied().step_by(set_count).collect::<Vec<_>>();
        state.gaps = (0..set_count).map(|index| compute_mean(&get_set(index))).collect();
    }
}

/// A set for each teacher's distributions, or one for the model's own. Returns `None` if `stop` falls due first.
fn create_validation_cases(
    run: &ReinforceRun,
    teachers: &[Model],
    stop: &Stop,
) -> Result<Option<Arc<[ValidationCase]>>> {
    let recipe = &run.state.own.recipe;
    let config = &run.learner.network.config;
    let set_size = (2 * VALIDATION_NODES / (config.sizes[0] + config.sizes[1])).min(MAX_VALIDATION_INSTANCES);
    let mut instances = Vec::new();
    for index in 0..run.state.budget.scale_validation_size(set_size) {
        for source in teachers.iter().map(Model::config).chain(teachers.is_empty().then_some(config)) {
            let random = &mut stream(recipe.spare_seed(1), &[index as u64]);
            instances.push(recipe.instance(config.draw_size(random), &source.distributions, random)?);
        }
    }
    // A deadline would change the search's schedule, and so the references of a resumed run.
    let signal = &run.place.stop;
    let costs = map_until_due(run.place.cluster, instances.len(), stop, |index| {
        let instance = &instances[index];
        let settings = solve::Settings { iterations: Some(REFERENCE_SWEEPS), workers: 1, seed: 0 };
        let outcome = Solver { instance, settings, guide: None, stop: signal }.run(None, |_, _| ())?;
        Ok(instance.cost(&outcome.solution))
    })?;
    let create_case = |(instance, reference_cost)| ValidationCase { instance, reference_cost };
    Ok(costs.map(|costs| instances.into_iter().zip(costs).map(create_case).collect()))
}

/// The gaps of greedy rollouts from the starts that training uses.
fn compute_greedy_gaps(encoder: &Encoder, baseline: Baseline, cases: &[&ValidationCase]) -> Result<Vec<f32>> {
    let Config { prompts, split_deliveries, .. } = *encoder.model.config();
    let settings = Settings {
        starts: (baseline == Baseline::Greedy).then_some(1),
        prompts: prompts.into(),
        split_deliveries,
        ..Settings::default()
    };
    let instances: Vec<_> = cases.iter().map(|case| &case.instance).collect();
    let outcomes = Construction { encoder, settings, seed: 0, stop: &Stop::default() }.run(&instances)?;
    Ok(outcomes
        .iter()
        .zip(cases)
        .map(|(outcome, case)| compute_gap(outcome.cost, case.reference_cost as f64))
        .collect())
}
