//! Exact methods that run before the local search on a matrix, whose distances may be sparse or far from metric.

use super::assignment::branch_and_bound;
use super::exact::shortest_tour;
use super::exact_routes::{MAX_CUSTOMER_COUNT, find_optimal_routes};
use crate::problem::{Instance, Solution};
use crate::stop::Stop;

/// Branch and bound runs up to this many nodes on a matrix with shortcuts, and on any other asymmetric matrix.
const MAX_SPARSE_NODE_COUNT: usize = 2000;
const MAX_DENSE_NODE_COUNT: usize = 17;

#[derive(Default)]
pub struct PresolveResult {
    pub solution: Option<Solution>,
    /// Whether `solution` is proven optimal, or its absence proves that there is no feasible one.
    pub is_proven: bool,
}

/// Uses at most half of the time left.
pub fn presolve(instance: &Instance, stop: &Stop) -> PresolveResult {
    if !instance.has_matrix() {
        return PresolveResult::default();
    }
    if let Some(fleet) = instance.fleet() {
        let is_tiny = instance.nodes() <= MAX_CUSTOMER_COUNT + 1;
        let routes = is_tiny.then(|| find_optimal_routes(instance, fleet)).flatten();
        return PresolveResult { solution: routes.map(Solution::Routes), is_proven: is_tiny };
    }
    if let Some(tour) = shortest_tour(instance) {
        let solution = Some(Solution::Tour(tour)).filter(|tour| instance.violation(tour).is_none());
        return PresolveResult { solution, is_proven: true };
    }
    let is_suitable = (instance.nodes() <= MAX_DENSE_NODE_COUNT && !instance.is_symmetric())
        || (instance.nodes() <= MAX_SPARSE_NODE_COUNT && instance.has_shortcuts());
    if !is_suitable || !instance.fixed_edges().is_empty() || stop.is_due() {
        return PresolveResult::default();
    }
    let result = branch_and_bound(instance, &stop.within(stop.time_left().map(|left| left / 2)));
    PresolveResult { solution: result.tour.map(Solution::Tour), is_proven: result.is_proven }
}
