//! `construct`, from its flags.

use super::{Answer, Job, Method, Work};
use crate::construct::{Construction, INTERRUPTED, Outcome, Settings};
use crate::policy::pointer::{Encoder, Model};
use crate::problem::{Instance, Problem};
use crate::stop::Stop;
use crate::{Error, Result};

/// An instance of more than this many times a model's largest size is far above it.
const FAR: usize = 2;
/// Instances that are prepared at once. It bounds the memory, and the time between two checks of the deadline.
const CHUNK_SIZE: usize = 16_384;

/// The instances of one problem, with or without split deliveries, and their best outcomes so far.
struct Group<'a> {
    /// Of the instances in the whole set.
    indices: Vec<usize>,
    encoder: Encoder<'a>,
    split_deliveries: bool,
    outcomes: Vec<Option<Outcome>>,
}

impl Method for Settings {
    fn run(&self, job: &Job, instance: &Instance) -> Result<Answer> {
        self.run_all(job, &[instance])?.remove(0).ok_or_else(|| Error::failure(INTERRUPTED))
    }

    /// All at once, under one time limit. After a stop request, every instance that had a rollout has an answer.
    fn run_all(&self, job: &Job, instances: &[&Instance]) -> Result<Vec<Option<Answer>>> {
        let flags = job.flags;
        if flags.iters.is_some() || flags.init.is_some() || job.get_initial_solution().is_some() {
            return Err(Error::input("construct takes neither --iters nor --init"));
        }
        let custom_model = flags.model.as_deref().map(Model::open).transpose()?;
        let estimate_flops = |instance: &&Instance| {
            let model = custom_model.as_ref().unwrap_or_else(|| Model::built_in(instance.problem(), false));
            self.estimate_flops(model, instance.nodes())
        };
        let flops = instances.iter().map(estimate_flops).sum();
        let processor =
            job.open_processor(job.choose_device(flops, instances.len() * self.count_attempts()))?;
        let mut groups = Vec::new();
        for problem in [Problem::Tsp, Problem::Cvrp] {
            let indices: Vec<_> =
                (0..instances.len()).filter(|&index| instances[index].problem() == problem).collect();
            let members = || indices.iter().map(|&index| instances[index]);
            let Some(largest) = members().max_by_key(|instance| instance.nodes()) else { continue };
            let get_model = |split| custom_model.as_ref().unwrap_or_else(|| Model::built_in(problem, split));
            members()
                .try_for_each(|instance| self.check(get_model(self.split_deliveries).config(), instance))?;
            note_excess_size(job, largest, get_model(false));
            // Where demands are small, whole deliveries are found more easily, and often cost no more.
            for split_deliveries in [true, false].into_iter().filter(|&split| self.split_deliveries || !split)
            {
                groups.push(Group {
                    indices: indices.clone(),
                    encoder: Encoder::checked(get_model(split_deliveries), &processor)?,
                    split_deliveries,
                    outcomes: vec![None; indices.len()],
                });
            }
        }

        let stop = &job.stop_within(flags.time_limit);
        for (pass_index, settings) in plan_passes(*self, flags.time_limit.is_some()).into_iter().enumerate() {
            for group in &mut groups {
                // Each instance's first answer is built whatever the time limit.
                let is_required = pass_index == 0 && group.split_deliveries == self.split_deliveries;
                group.run_pass(
                    instances,
                    settings,
                    flags.seed,
                    stop,
                    if is_required { job.stop } else { stop },
                )?;
            }
        }

        let create_answer = |Outcome { solution, initial_cost, rollouts, .. }| Answer {
            solution,
            initial_cost,
            device: processor.name(),
            work: Work { iterations: 1, decode_steps: None, rollouts: Some(rollouts) },
        };
        Ok(merge_groups(groups, instances.len())
            .into_iter()
            .map(|outcome| outcome.map(create_answer))
            .collect())
    }
}

fn note_excess_size(job: &Job, instance: &Instance, model: &Model) {
    let name = &instance.name;
    let node_count = instance.nodes();
    let max_size = model.config().sizes[1];
    if node_count > FAR * max_size + 1 {
        (job.notes)(format!(
            "{name} has {node_count} nodes, far above the {max_size} that the model was trained on: `lsolve reconstruct` and `lsolve solve` do better there"
        ));
    }
}

/// Under a time limit, cheaper passes come first, so that all instances have an answer wherever the deadline falls.
fn plan_passes(settings: Settings, has_time_limit: bool) -> Vec<Settings> {
    let greedy = Settings { samples: 0, active_search: 0, ..settings };
    let single_rollout = Settings { starts: Some(1), augment: false, prompts: 0, ..greedy };
    let mut passes = if has_time_limit { vec![single_rollout, greedy, settings] } else { vec![settings] };
    passes.dedup();
    passes
}

/// Each instance's best outcome over the groups that it is in.
fn merge_groups(groups: Vec<Group>, instance_count: usize) -> Vec<Option<Outcome>> {
    let mut merged: Vec<Option<Outcome>> = vec![None; instance_count];
    for (index, outcome) in groups.into_iter().flat_map(|group| group.indices.into_iter().zip(group.outcomes))
    {
        merged[index] = merged[index].take().into_iter().chain(outcome).reduce(|mut first, second| {
            first.merge(second);
            first
        });
    }
    merged
}

impl Group<'_> {
    /// `sampling_stop` ends the sampling and the active search. Once `batch_stop` is due, no more batches start.
    fn run_pass(
        &mut self,
        instances: &[&Instance],
        settings: Settings,
        seed: u64,
        sampling_stop: &Stop,
        batch_stop: &Stop,
    ) -> Result<()> {
        let settings = Settings { split_deliveries: self.split_deliveries, ..settings };
        let construction = Construction { encoder: &self.encoder, settings, seed, stop: sampling_stop };
        let chunks = self.indices.chunks(CHUNK_SIZE).zip(self.outcomes.chunks_mut(CHUNK_SIZE));
        for (indices, outcomes) in chunks.take_while(|_| !batch_stop.is_due()) {
            let chunk: Vec<_> = indices.iter().map(|&index| instances[index]).collect();
            for (best, outcome) in outcomes.iter_mut().zip(construction.run_until(&chunk, batch_stop)?) {
                *best = best.take().into_iter().chain(outcome).reduce(|earlier, later| {
                    // A later pass repeats the rollouts of an earlier one, so the counts do not add up.
                    let rollouts = earlier.rollouts.max(later.rollouts);
                    Outcome { rollouts, ..if later.cost <= earlier.cost { later } else { earlier } }
                });
            }
        }
        Ok(())
    }
}
