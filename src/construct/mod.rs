//! Solving many small instances at once with the Attention Model.

mod active;

use rayon::prelude::*;

use crate::nn::Architecture;
use crate::policy::pointer::{
    Config, Encoder, MIN_PARALLEL_TASKS, MOST_NODES, Model, PROMPTS, Rollout, RolloutDecoder, SYMMETRIES,
    Sight, Task, Trail,
};
use crate::problem::{Cost, Instance, Problem, Solution};
use crate::random::{Random, stream};
use crate::reconstruct::check_fit;
use crate::stop::Stop;
use crate::{Error, Result};

/// Rollouts from more first nodes than this gain little, and would make the time cubic.
const DEFAULT_STARTS: usize = 200;
/// Sampled rollouts of one instance that are decoded together.
const SAMPLES_AT_ONCE: usize = 240;
/// Batches that are on a GPU at once: enough to keep it busy while the host costs the trails of others.
const GPU_STREAMS: usize = 4;
pub const INTERRUPTED: &str = "interrupted before every instance had an answer";

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::Args)]
#[group(id = "construction")]
pub struct Settings {
    /// Roll out from this many first nodes; 1 is one plain greedy rollout [default: all, up to 200]
    #[arg(long, value_name = "N", value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..))]
    pub starts: Option<usize>,
    /// Try all 8 symmetries of the square
    #[arg(long)]
    pub augment: bool,
    /// After the greedy rollouts, sample this many more from each start
    #[arg(long, value_name = "N", default_value_t)]
    pub samples: usize,
    /// Try the K prompts of the model's pool that are nearest to the instance
    #[arg(long, value_name = "K", default_value_t)]
    pub prompts: usize,
    /// Tune an added layer on each instance for this many steps, each of one sample from each start
    #[arg(long, value_name = "N", default_value_t)]
    pub active_search: usize,
    /// Let several vehicles share a customer's demand
    #[arg(long)]
    pub split_deliveries: bool,
}

#[derive(Clone, Debug)]
pub struct Outcome {
    pub solution: Solution,
    pub cost: Cost,
    /// Of the first rollout alone.
    pub initial_cost: Cost,
    pub rollouts: usize,
}

pub struct Construction<'a> {
    pub encoder: &'a Encoder<'a>,
    pub settings: Settings,
    pub seed: u64,
    /// Ends the sampling and the active search. A request also ends the run, with an error if an instance has no answer.
    pub stop: &'a Stop,
}

/// One sight of one instance, and the best that came of it.
struct Attempt<'a> {
    index: usize,
    instance: &'a Instance,
    sight: Sight<'a>,
    random: Random,
    first_cost: Cost,
    best: Option<(Cost, Trail)>,
    rollouts: usize,
}

impl Settings {
    /// How many times each instance is encoded.
    pub fn count_attempts(self) -> usize {
        self.prompts.max(1) * if self.augment { SYMMETRIES } else { 1 }
    }

    /// For one instance of `nodes` nodes, without the active search, which a GPU does not speed up.
    pub fn estimate_flops(self, model: &Model, nodes: usize) -> f64 {
        let rollout_count =
            self.starts.unwrap_or(DEFAULT_STARTS).min(nodes) as f64 * (1.0 + self.samples as f64);
        // Each step has three products with all nodes.
        let rollout_flops = 6 * nodes * nodes * model.config().width;
        self.count_attempts() as f64
            * (model.network.graph().flops(nodes) as f64 + rollout_count * rollout_flops as f64)
    }

    /// Refuses an instance that a model cannot take, or not with these settings.
    pub fn check(self, config: &Config, instance: &Instance) -> Result<()> {
        let Self { starts, prompts, split_deliveries, .. } = self;
        let (name, nodes, problem) = (&instance.name, instance.nodes(), instance.problem());
        Err(Error::Input(if nodes > MOST_NODES {
            format!(
                "{name}: attention over {nodes} nodes would take too much memory, so construct stops at {MOST_NODES}: use `lsolve reconstruct` or `lsolve solve`"
            )
        } else if problem != config.problem {
            format!("{name} is a {problem}, but the model is for {}", config.problem)
        } else if split_deliveries && problem == Problem::Tsp {
            format!("{name} is a TSP, which has no deliveries to split")
        } else if prompts > 0 && !config.prompts {
            format!("the {problem} model has no prompts: `lsolve train-prompts` adds them")
        } else if starts == Some(0) {
            "there must be at least 1 start".into()
        } else if prompts > PROMPTS {
            format!("{prompts} prompts were asked for, but a pool has {PROMPTS}")
        } else {
            return check_fit(instance);
        }))
    }
}

impl Outcome {
    /// Counts in another try at the same instance, whose solution wins a tie.
    pub fn merge(&mut self, other: Self) {
        self.rollouts += other.rollouts;
        if other.cost <= self.cost {
            (self.solution, self.cost) = (other.solution, other.cost);
        }
    }
}

impl Construction<'_> {
    /// An instance's answer depends on neither the others nor the number of threads.
    pub fn run(&self, instances: &[&Instance]) -> Result<Vec<Outcome>> {
        let outcomes = self.run_until(instances, &self.stop.without_deadline())?;
        outcomes.into_iter().collect::<Option<_>>().ok_or_else(|| Error::failure(INTERRUPTED))
    }

    /// Once `batch_stop` is due, starts no batch and finishes one rollout of each running attempt. An instance that had no rollout by then has no outcome.
    pub fn run_until(&self, instances: &[&Instance], batch_stop: &Stop) -> Result<Vec<Option<Outcome>>> {
        instances
            .iter()
            .try_for_each(|instance| self.settings.check(self.encoder.model.config(), instance))?;
        let tasks: Vec<_> = instances
            .par_iter()
            .map(|instance| Task::new(instance, self.settings.split_deliveries))
            .collect();
        let mut order: Vec<_> = (0..tasks.len()).collect();
        order.sort_by_key(|&index| tasks[index].nodes());
        let prompts =
            self.prompts(&order.iter().map(|&index| &tasks[index]).collect::<Vec<_>>(), batch_stop)?;

        let (mut attempts, symmetries) = (Vec::new(), if self.settings.augment { SYMMETRIES } else { 1 });
        for (&index, prompts) in order.iter().zip(prompts) {
            for (number, (prompt, symmetry)) in (0..).zip(
                prompts
                    .into_iter()
                    .flat_map(|prompt| (0..symmetries).map(move |symmetry| (prompt, symmetry))),
            ) {
                let (sight, random) =
                    (Sight { task: &tasks[index], symmetry, prompt }, stream(self.seed, &[number]));
                attempts.push(Attempt {
                    index,
                    instance: instances[index],
                    sight,
                    random,
                    first_cost: 0,
                    best: None,
                    rollouts: 0,
                });
            }
        }
        let sizes = attempts.chunk_by_mut(|a, b| a.sight.task.nodes() == b.sight.task.nodes());
        let mut batches: Vec<_> =
            sizes.flat_map(|all| all.chunks_mut(self.batch(all.len(), all[0].sight.task.nodes()))).collect();
        let sequence_len =
            if self.encoder.processor.is_gpu() { batches.len().div_ceil(GPU_STREAMS).max(1) } else { 1 };
        batches.par_chunks_mut(sequence_len).with_max_len(1).try_for_each(|sequence| {
            sequence
                .iter_mut()
                .take_while(|_| !batch_stop.is_due())
                .try_for_each(|batch| self.attempt(batch, batch_stop))
        })?;

        attempts.sort_by_key(|attempt| attempt.index);
        attempts.par_chunk_by(|a, b| a.index == b.index).map(conclude).collect()
    }

    /// Of `count` items of one size, few enough to leave every thread, or every stream of a GPU, some.
    fn batch(&self, count: usize, nodes: usize) -> usize {
        let worker_count =
            if self.encoder.processor.is_gpu() { GPU_STREAMS } else { rayon::current_num_threads() };
        self.encoder.batch(nodes).min(count.div_ceil(worker_count))
    }

    /// Each task's nearest prompts, or else `None` alone. The tasks are sorted by size.
    fn prompts(&self, tasks: &[&Task], batch_stop: &Stop) -> Result<Vec<Vec<Option<usize>>>> {
        if self.settings.prompts == 0 {
            return Ok(vec![vec![None]; tasks.len()]);
        }
        let batches: Vec<_> = tasks
            .chunk_by(|a, b| a.nodes() == b.nodes())
            .flat_map(|all| all.chunks(self.batch(all.len(), all[0].nodes())))
            .collect();
        let batches = batches.into_par_iter().filter(|_| !batch_stop.is_due());
        let features: Vec<_> = batches.map(|batch| self.encoder.features(batch)).collect::<Result<_>>()?;
        if batch_stop.is_due() {
            return Ok(vec![vec![None]; tasks.len()]);
        }
        let nearest = |feature: &Vec<f32>| {
            self.encoder
                .model
                .nearest_prompts(feature)
                .into_iter()
                .take(self.settings.prompts)
                .map(Some)
                .collect()
        };
        Ok(features.iter().flatten().map(nearest).collect())
    }

    /// Encodes once, then rolls out greedily, samples, and searches.
    fn attempt(&self, batch: &mut [Attempt], batch_stop: &Stop) -> Result<()> {
        let sights: Vec<_> = batch.iter().map(|attempt| attempt.sight).collect();
        self.encoder.with_decoder(&sights, batch_stop, |pointer| self.decode(pointer, batch))
    }

    fn decode(&self, pointer: &dyn RolloutDecoder, batch: &mut [Attempt]) -> Result<()> {
        let tasks = pointer.get_tasks();
        let most = self.settings.starts.unwrap_or(DEFAULT_STARTS);
        let starts: Vec<_> = if most > 1 { tasks[0].starts(most).collect() } else { vec![0] };

        let mut roll_out = |plan: &dyn Fn(&mut Random) -> Vec<Rollout>| {
            let rollouts: Vec<_> = batch.iter_mut().map(|attempt| plan(&mut attempt.random)).collect();
            pointer.roll_out(&rollouts).map(|trails| {
                batch
                    .par_iter_mut()
                    .zip(trails)
                    .with_min_len(MIN_PARALLEL_TASKS)
                    .for_each(|(attempt, trails)| trails.iter().for_each(|trail| attempt.consider(trail)))
            })
        };
        roll_out(&|_| starts.iter().map(|&first| Rollout::greedy(first)).collect())?;
        let (samples, at_once) = (self.settings.samples, SAMPLES_AT_ONCE.div_ceil(starts.len()));
        for done in (0..samples).step_by(at_once).take_while(|_| !self.stop.is_due()) {
            let count = starts.len() * at_once.min(samples - done);
            roll_out(&|random| {
                starts.iter().cycle().take(count).map(|&first| Rollout::sampled(first, random)).collect()
            })?;
        }
        if self.settings.active_search > 0 {
            let tables = pointer.get_tables()?;
            let attempts = batch.par_iter_mut().zip(tables.par_chunks(tables.len() / tasks.len()));
            attempts.try_for_each(|(attempt, table)| self.search(attempt, table, starts.len()))?;
        }
        Ok(())
    }
}

impl Attempt<'_> {
    /// Trails are compared by the instance's own distances.
    fn consider(&mut self, trail: &Trail) {
        let mut nodes = trail.nodes().map(|index| self.sight.task.node(index)).peekable();
        let home = self
            .instance
            .fleet()
            .map(|fleet| fleet.depot)
            .or(nodes.peek().copied())
            .expect("a trail has a start");
        let cost =
            nodes.chain([home]).fold((0, home), |(cost, a), b| (cost + self.instance.distance(a, b), b)).0;
        if self.rollouts == 0 {
            self.first_cost = cost;
        }
        if self.best.as_ref().is_none_or(|best| cost < best.0) {
            self.best = Some((cost, trail.clone()));
        }
        self.rollouts += 1;
    }
}

/// The best of one instance's attempts, checked.
fn conclude(attempts: &[Attempt]) -> Result<Option<Outcome>> {
    let (Attempt { instance, sight, .. }, done) =
        (&attempts[0], || attempts.iter().filter(|attempt| attempt.rollouts > 0));
    let best = done().flat_map(|attempt| &attempt.best).min_by_key(|best| best.0);
    let Some(((_, trail), first)) = best.zip(done().next()) else { return Ok(None) };
    let solution = sight.task.solution(instance, trail)?;
    Ok(Some(Outcome {
        cost: instance.cost(&solution),
        solution,
        initial_cost: first.first_cost,
        rollouts: done().map(|attempt| attempt.rollouts).sum(),
    }))
}
