//! Self-improved training (Luo et al. 2025): improve the labels with the network, learn from them, validate.
//!
//! Departures from the paper: Muon in place of Adam, a rate that falls with the budget, averaged weights, and
//! labels that get a few iterations in each of many rounds.

use std::path::Path;

use rand::prelude::*;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::cancellation::run_cancellable_on_all_ranks;
use super::checkpoint::{MAX_COUNTER, TrainerState, check_generator, check_positive, check_range};
use super::context::{Budget, InitialModel, Overrides, Place, Round, STORE_EXTENSION, Summary};
use super::dataset::{Data, Dataset};
use super::labelled::Labelled;
use super::run::{Run, Trainer};
use super::selection::Gaps;
use super::validation::{CVRP_NODES, InstanceLoader, Validation};
use super::{Batches, compare_gradients, sample_labels};
use crate::cluster::Message;
use crate::device::Processor;
use crate::io::{Parcel, Reading, Store};
use crate::policy::{Config, Model, Network, Policy};
use crate::problem::{Generator, Problem, Solution};
use crate::random::stream;
use crate::stop::Stop;
use crate::{Error, Result};

/// A round holds instances of at most this many nodes in memory, or a single larger one.
const ROUND_NODES: usize = 1 << 19;
/// Plain starts are poor teachers, so the warm-up on them is short.
const WARM_UP_STEPS: usize = 150;
/// The share of the budget after which new labels would come too late to be learned.
const LAST_LABELS: f64 = 0.95;

/// The streams that a run's seed gives.
enum Purpose {
    Start = 1,
    Labels,
    Samples,
    Validation,
}

/// The settings of a run. Only `rate` may change when it is resumed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recipe {
    pub data: Data,
    /// Reconstruction iterations on the labels in each round.
    pub iterations: usize,
    /// Training samples in each round for each step of reconstruction.
    pub samples_per_step: f64,
    pub batch: usize,
    /// The learning rate at the start.
    pub rate: f32,
    pub seed: u64,
    /// Whether the search improves each label before its first round.
    #[serde(default)]
    pub polish: bool,
}

#[derive(Serialize, Deserialize)]
struct Progress {
    recipe: Recipe,
    /// The first instance of the next round.
    cursor: usize,
    /// The generation of the store's labels that this checkpoint continues from.
    #[serde(default)]
    label_generation: u32,
    #[serde(default)]
    store_fingerprint: u32,
}

impl TrainerState for Progress {
    fn check_ranges(&self) -> Result<()> {
        let Recipe { ref data, iterations, samples_per_step, rate, .. } = self.recipe;
        if let Data::Generated { generator, .. } = data {
            check_generator(generator)?;
        }
        check_range("cursor", self.cursor, ..=MAX_COUNTER)?;
        check_range("iterations", iterations, 1..=Recipe::MAX_ITERATIONS)?;
        check_range("samples_per_step", samples_per_step, f64::MIN_POSITIVE..)?;
        check_positive("rate", rate.into())
    }

    fn get_batch_size(&self) -> usize {
        self.recipe.batch
    }

    fn get_rate_mut(&mut self) -> &mut f32 {
        &mut self.recipe.rate
    }
}

impl Recipe {
    pub const MAX_ITERATIONS: usize = 1_000_000;
}

type SitRun = Run<Network, Progress>;

/// The leader alone has the store open, and hands its records out. Each rank improves a share of the labels.
pub struct Sit {
    run: SitRun,
    store: Option<Store>,
}

struct SitTrainer<'a> {
    processor: &'a Processor,
    store: &'a mut Option<Store>,
    validation: Validation,
    /// In the store.
    instance_count: usize,
    /// In the current round.
    round_instance_count: usize,
}

impl Sit {
    /// Writes the store and the first checkpoint. `reading` applies to [`Data::Files`].
    pub fn start(
        place: Place,
        initial: InitialModel<Network>,
        recipe: Recipe,
        reading: &Reading,
        budget: Budget,
    ) -> Result<Self> {
        let seed = recipe.seed;
        let problem = initial.model.config().problem;
        let dataset = Dataset {
            data: recipe.data.clone(),
            problem,
            seed,
            reading: reading.clone(),
            place: place.clone(),
        };
        let derive_rng = move |index: usize| stream(seed, &[Purpose::Start as u64, index as u64]);
        let mut store = None;
        let fingerprint = place.cluster.lead(|| {
            store = dataset.create_store(derive_rng, &place.create_deadline(budget.seconds))?;
            Ok(store.as_ref().map(Store::get_fingerprint))
        })?;
        let store_fingerprint = fingerprint.ok_or_else(|| place.create_setup_error("filling the store"))?;
        let progress = Progress { recipe, cursor: 0, label_generation: 0, store_fingerprint };
        Ok(Self { run: Run::start(place, initial, progress, budget)?, store })
    }

    /// Loads the last checkpoint, and returns the store to the labels that it had then.
    pub fn resume(place: Place, problem: Problem, overrides: Overrides) -> Result<Self> {
        let run = SitRun::resume(place, Some(problem), overrides)?;
        let path = run.place.beside(STORE_EXTENSION);
        let mut store = None;
        run.place.cluster.lead(|| {
            let store = store.insert(Store::open(&path)?);
            if store.get_fingerprint() != run.state.own.store_fingerprint {
                return Err(Error::in_file(&path, "the store is damaged, or belongs to another checkpoint"));
            }
            store.roll_back(run.state.own.label_generation)
        })?;
        Ok(Self { run, store })
    }

    pub fn get_config(&self) -> Config {
        self.run.learner.network.config
    }

    pub fn get_recipe(&self) -> &Recipe {
        &self.run.state.own.recipe
    }

    pub fn get_initial_model_path(&self) -> Option<&str> {
        self.run.state.initial_model.as_deref()
    }

    /// Whether the instances at `path` are not the store's. The check is skipped if the run has no time left for it.
    pub fn differs_from_files(&self, path: &Path, reading: &Reading) -> Result<bool> {
        let dataset = Dataset {
            data: Data::Files(path.to_owned()),
            problem: self.get_config().problem,
            seed: self.get_recipe().seed,
            reading: reading.clone(),
            place: self.run.place.clone(),
        };
        let deadline = self.run.create_deadline(0.0);
        self.run.ask(&self.store, |store| Ok(dataset.matches_store(store, &deadline)? == Some(false)))
    }

    /// Trains until the budget is spent or a signal arrives. Saves, then calls `report`, after each round.
    pub fn run(&mut self, processor: &Processor, report: impl FnMut(&Round)) -> Result<Summary> {
        let Self { run, store } = self;
        check(&run.learner.model(), processor)?;
        let instance_count = run.ask(store, |store| Ok(store.count()))?;
        let create_trainer = move |run: &SitRun, stop: &Stop| {
            let validation = run.create_validation(store, stop)?;
            Ok(validation.map(move |validation| SitTrainer {
                processor,
                store,
                validation,
                instance_count,
                round_instance_count: 0,
            }))
        };
        run.train(create_trainer, report)
    }
}

impl Trainer<Network, Progress> for SitTrainer<'_> {
    /// A uniform guess among the most candidates that any view has costs about 12.
    const MAX_LOSS: f32 = 30.0;

    fn train_round(&mut self, run: &mut SitRun, stop: &Stop) -> Result<()> {
        let (indices, parcels) = run.read_next_records(self.store, stop)?;
        self.round_instance_count = indices.len();
        let Some(mut labelled) = run.decode_records(parcels, stop)? else { return Ok(()) };
        if run.state.current_round.label_gain.is_none() {
            run.state.current_round.label_gain = self.update_labels(run, &indices, &mut labelled, stop)?;
        }
        if run.place.is_due(stop) { Ok(()) } else { run.imitate(self.processor, &labelled, stop) }
    }

    fn validate_model(&self, run: &SitRun, stop: &Stop) -> Result<Option<Gaps>> {
        let model = run.learner.model();
        self.validation.compute_gaps(&Policy::new(&model, self.processor)?, run.place.cluster, stop)
    }

    fn complete_round(&self, state: &mut Progress, _: &Gaps) {
        state.cursor += self.round_instance_count;
    }
}

impl SitTrainer<'_> {
    /// Improves and stores the round's labels, and returns their mean gain in percent.
    /// After a signal it stores nothing and returns `None`, so that the resumed round starts from the same labels.
    fn update_labels(
        &mut self,
        run: &mut SitRun,
        indices: &[usize],
        labelled: &mut [Labelled],
        stop: &Stop,
    ) -> Result<Option<f64>> {
        let polishes = run.state.own.recipe.polish && run.state.own.cursor < self.instance_count;
        if run.spent() >= LAST_LABELS || (run.state.cold && !polishes) {
            return Ok(Some(0.0));
        }
        let label_gain = run.improve(self.processor, polishes, indices, labelled, stop)?;
        if run.place.is_interrupted() {
            return Ok(None);
        }
        run.state.own.label_generation = run.place.cluster.lead(|| {
            let store = self.store.as_mut().expect("the leader has the store");
            for (&index, item) in indices.iter().zip(labelled) {
                store.set_label(index, &item.label)?;
            }
            store.commit_labels()
        })?;
        Ok(Some(label_gain))
    }
}

/// A GPU must first agree with the CPU on a small batch.
fn check(model: &Model, processor: &Processor) -> Result<()> {
    Policy::checked(model, processor)?;
    let compare = |gpu: &_| {
        let labels = sample_labels(model.config().problem, 60)?;
        compare_gradients(gpu, model, &Batches::new(&labels, *model.config(), 64, 0)?)
    };
    processor.on_gpu(compare).map(drop)
}

impl SitRun {
    fn seed(&self, purpose: Purpose, path: [usize; 2]) -> u64 {
        stream(self.state.own.recipe.seed, &[purpose as u64, path[0] as u64, path[1] as u64]).random()
    }

    /// Tells all ranks something about the leader's store.
    fn ask<T: Message>(
        &self,
        store: &Option<Store>,
        question: impl FnOnce(&Store) -> Result<T>,
    ) -> Result<T> {
        self.place.cluster.lead(|| question(store.as_ref().expect("the leader has the store")))
    }

    /// Fresh instances if they are generated; otherwise parts of the user's own.
    fn create_validation(&self, store: &Option<Store>, stop: &Stop) -> Result<Option<Validation>> {
        let seed = self.seed(Purpose::Validation, [0, 0]);
        let create_loader = |index: usize| -> Result<InstanceLoader> {
            if let Data::Generated { generator, .. } = self.state.own.recipe.data {
                let max_size = if generator.problem == Problem::Cvrp { CVRP_NODES } else { generator.size };
                let generator = Generator { size: generator.size.min(max_size), ..generator };
                return Ok(Box::new(move || generator.generate(seed, index)));
            }
            let parcel = self.ask(store, |store| {
                store.parcel(stream(seed, &[index as u64]).random_range(0..store.count()))
            })?;
            let path = self.place.beside(STORE_EXTENSION);
            Ok(Box::new(move || Ok(parcel.open(&path)?.0)))
        };
        Validation::new(create_loader, seed, self.state.budget, self.place.cluster, stop)
    }

    /// The indices and records of the round, which are incomplete if `stop` is due. The store is read cyclically.
    fn read_next_records(&self, store: &Option<Store>, stop: &Stop) -> Result<(Vec<usize>, Vec<Parcel>)> {
        self.ask(store, |store| {
            let (count, mut nodes) = (store.count(), 0);
            let fits = |&index: &usize| {
                let is_first = nodes == 0;
                nodes += store.nodes(index);
                (is_first || nodes <= ROUND_NODES) && !stop.is_due()
            };
            let indices = (0..count).map(|step| (self.state.own.cursor + step) % count).take_while(fits);
            indices.map(|index| Ok((index, store.parcel(index)?))).collect()
        })
    }

    fn decode_records(&self, parcels: Vec<Parcel>, stop: &Stop) -> Result<Option<Vec<Labelled>>> {
        let path = self.place.beside(STORE_EXTENSION);
        run_cancellable_on_all_ranks(self.place.cluster, stop, move || {
            parcels.into_par_iter().map(|parcel| parcel.open(&path).map(Labelled::new)).collect()
        })
    }

    /// Improves the labels, by the search if it `polishes` and else by the network. Returns their mean gain in percent.
    fn improve(
        &self,
        processor: &Processor,
        polishes: bool,
        indices: &[usize],
        labelled: &mut [Labelled],
        stop: &Stop,
    ) -> Result<f64> {
        let model = self.learner.model();
        let policy = Policy::new(&model, processor)?;
        let iterations = self.state.own.recipe.iterations;
        let get_item =
            |item: usize| (&labelled[item], self.seed(Purpose::Labels, [self.state.rounds, indices[item]]));
        let labels: Vec<Solution> = if policy.is_on_gpu() && !polishes {
            self.place.cluster.map_shares(indices.len(), |share| {
                Labelled::improve_together(
                    &share.into_iter().map(get_item).collect::<Vec<_>>(),
                    &policy,
                    iterations,
                    stop,
                )
            })
        } else {
            self.place.cluster.map(indices.len(), |item| {
                let (own, seed) = get_item(item);
                if polishes {
                    own.polished(seed, stop)
                } else {
                    own.improved(&policy, iterations, seed, stop)
                }
            })
        }?;
        let replace = |(own, label): (&mut Labelled, Solution)| {
            let before = own.cost();
            own.label = label;
            100.0 * (before - own.cost()) as f64 / before.max(1) as f64
        };
        Ok(labelled.iter_mut().zip(labels).map(replace).sum::<f64>() / indices.len() as f64)
    }

    /// Learns from the labels.
    fn imitate(&mut self, processor: &Processor, labelled: &[Labelled], stop: &Stop) -> Result<()> {
        let Recipe { iterations, samples_per_step, batch, rate, polish, .. } = self.state.own.recipe;
        let nodes: usize = labelled.iter().map(|labelled| labelled.instance.nodes()).sum();
        let steps = ((nodes * iterations) as f64 * samples_per_step / batch as f64).ceil() as usize;
        let steps = if self.state.cold && !polish { steps.min(WARM_UP_STEPS) } else { steps };
        let batches =
            Batches::new(labelled, self.learner.network.config, batch, self.seed(Purpose::Samples, [0, 0]))?;
        self.learn(processor, &batches, steps, rate, stop)
    }
}
