//! A fixed test that each round's model takes, on enough cases to keep its noise low.
//!
//! A TSP case is built in one greedy pass, because a few iterations barely tell TSP models apart.
//! A CVRP case gets a few iterations, because the greedy cost of a crop is mostly its number of trips to the depot.

use rand::prelude::*;
use rayon::prelude::*;

use super::cancellation::{map_until_due, run_cancellable_on_all_ranks};
use super::context::Budget;
use super::labelled::Labelled;
use super::selection::Gaps;
use crate::Result;
use crate::cluster::Cluster;
use crate::policy::Policy;
use crate::problem::{Cost, Instance, Node, Problem, lower_bound};
use crate::random::{Random, stream};
use crate::reconstruct::greedy_solution;
use crate::spatial::Plane;
use crate::stop::Stop;

/// The nodes in all cases together.
const ALL_NODES: usize = 23_000;
const MOST_CASES: usize = 240;
const MOST_CASES_PER_SOURCE: usize = 20;
/// The local view sees this many all at once.
const TSP_NODES: usize = 96;
pub(super) const CVRP_NODES: usize = 1000;
const CVRP_ITERATIONS: usize = 4;

pub(super) struct Validation {
    cases: Vec<Labelled>,
    /// For each case, a TSP's lower bound or the cost of a CVRP's plain start.
    reference_costs: Vec<f64>,
}

/// Generates or decodes an instance.
pub(super) type InstanceLoader = Box<dyn FnOnce() -> Result<Instance> + Send>;

impl Validation {
    /// Crops the cases from instances 0, 1, ... of `create_loader`. Returns `None` if `stop` falls due first.
    pub fn new(
        create_loader: impl Fn(usize) -> Result<InstanceLoader>,
        seed: u64,
        budget: Budget,
        cluster: Cluster,
        stop: &Stop,
    ) -> Result<Option<Self>> {
        let mut cases = Vec::<Labelled>::new();
        let mut index = 0;
        while cases.len() < budget.scale_validation_size(MOST_CASES)
            && cases.iter().map(|case| case.instance.nodes()).sum::<usize>()
                < budget.scale_validation_size(ALL_NODES)
        {
            let load_instance = create_loader(index)?;
            let task = move || crop_cases(&load_instance()?, seed, index);
            let Some(crops) = run_cancellable_on_all_ranks(cluster, stop, task)? else { return Ok(None) };
            cases.extend(crops);
            index += 1;
        }
        let reference_costs = map_until_due(cluster, cases.len(), stop, |index| {
            let case = &cases[index];
            Ok(match case.instance.problem() {
                Problem::Tsp => lower_bound(&case.instance, case.cost()),
                Problem::Cvrp => case.cost() as f64,
            })
        })?;
        Ok(reference_costs.map(|reference_costs| Self { cases, reference_costs }))
    }

    /// Returns `None` if `stop` falls due first.
    pub fn compute_gaps(&self, policy: &Policy, cluster: Cluster, stop: &Stop) -> Result<Option<Gaps>> {
        let gaps = map_until_due(cluster, self.cases.len(), stop, |index| {
            let case = &self.cases[index];
            let solution = match case.instance.problem() {
                Problem::Tsp => greedy_solution(&case.instance, &case.plane, policy, stop)?,
                Problem::Cvrp => case.improved(policy, CVRP_ITERATIONS, 0, stop)?,
            };
            Ok(compute_gap(case.instance.cost(&solution), self.reference_costs[index]))
        })?;
        Ok(gaps.map(Gaps))
    }
}

/// In percent.
pub(super) fn compute_gap(cost: Cost, reference_cost: f64) -> f32 {
    (100.0 * (cost as f64 - reference_cost) / reference_cost.max(1.0)) as f32
}

fn crop_cases(source: &Instance, seed: u64, source_index: usize) -> Result<Vec<Labelled>> {
    let node_count = if source.problem() == Problem::Tsp { TSP_NODES } else { CVRP_NODES };
    let plane = Plane::new(source);
    let crop_count = (source.nodes() / node_count).clamp(1, MOST_CASES_PER_SOURCE);
    let crop = |crop_index: usize| {
        case(source, &plane, node_count, &mut stream(seed, &[source_index as u64, crop_index as u64]))
    };
    (0..crop_count).into_par_iter().map(crop).collect()
}

/// The `nodes` nodes nearest a random one, and the depot.
fn case(whole: &Instance, plane: &Plane, nodes: usize, random: &mut Random) -> Result<Labelled> {
    let (mut nearest, depot) = (Vec::new(), whole.fleet().map(|fleet| fleet.depot));
    plane.nearest(random.random_range(0..whole.nodes() as Node), nodes, &mut nearest);
    let others = nearest.iter().map(|near| near.1).filter(|&node| Some(node) != depot);
    Labelled::plain(whole.part(&depot.into_iter().chain(others).collect::<Vec<_>>()), random)
}
