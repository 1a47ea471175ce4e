//! Depth-first branch and bound for directed tours, on the assignment relaxation (Carpaneto and Toth 1980).
//!
//! Local search fails on sparse one-way matrices, where nearly every move needs a missing arc. The assignment bound
//! is tight on just those matrices.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::problem::{Cost, Instance, Node, Tour};
use crate::stop::Stop;

/// Each node keeps this many of its cheapest outgoing arcs, and as many incoming ones.
const ARCS_PER_NODE: usize = 16;
/// Arc relaxations and copied entries after which the search gives up, in all and for each cubed node count.
const MAX_WORK: usize = 100_000_000;
const WORK_PER_CUBED_NODE: usize = 2000;
/// Bounds the stack, and the memory of the pending subproblems.
const MAX_DEPTH: usize = 1000;
const UNASSIGNED: usize = usize::MAX;

pub struct BranchResult {
    pub tour: Option<Tour>,
    /// Whether `tour` is proven optimal, or its absence proves that there is none.
    pub is_proven: bool,
}

#[derive(Clone, Copy)]
struct Arc {
    to: usize,
    cost: Cost,
    is_excluded: bool,
}

/// A minimum-cost assignment of successors, with its dual variables.
#[derive(Clone)]
struct Assignment {
    successors: Vec<usize>,
    predecessors: Vec<usize>,
    row_duals: Vec<Cost>,
    column_duals: Vec<Cost>,
}

impl Assignment {
    fn compute_cost(&self) -> Cost {
        self.row_duals.iter().chain(&self.column_duals).sum()
    }

    fn list_cycles(&self) -> Vec<Vec<usize>> {
        let mut is_listed = vec![false; self.successors.len()];
        let follow_cycle = |first| {
            std::iter::successors(Some(first), |&node: &usize| Some(self.successors[node]))
                .take_while(|&node| !std::mem::replace(&mut is_listed[node], true))
                .collect::<Vec<_>>()
        };
        (0..self.successors.len()).map(follow_cycle).filter(|cycle| !cycle.is_empty()).collect()
    }
}

struct BranchAndBound<'a> {
    arcs: Vec<Vec<Arc>>,
    /// Whether the current branch requires each node's assigned outgoing arc.
    is_required: Vec<bool>,
    best_order: Option<Vec<usize>>,
    best_cost: Cost,
    remaining_work: usize,
    is_truncated: bool,
    stop: &'a Stop,
}

impl BranchAndBound<'_> {
    fn should_terminate(&mut self) -> bool {
        let is_over = self.remaining_work == 0 || self.stop.is_due();
        self.is_truncated |= is_over;
        is_over
    }

    /// Assigns the unassigned `source` along a shortest augmenting path. `None` if no path costs less than `max_increase`.
    fn augment_assignment(
        &mut self,
        mut assignment: Assignment,
        source: usize,
        max_increase: Cost,
    ) -> Option<Assignment> {
        let Assignment { successors, predecessors, row_duals, column_duals } = &mut assignment;
        let mut distances = vec![max_increase; self.arcs.len()];
        let mut parents = vec![UNASSIGNED; self.arcs.len()];
        let mut queue = BinaryHeap::new();
        let mut settled = Vec::new();
        let mut row = source;
        let mut distance = 0;
        self.remaining_work = self.remaining_work.saturating_sub(self.arcs.len());
        let mut column = loop {
            self.remaining_work = self.remaining_work.saturating_sub(self.arcs[row].len());
            for arc in &self.arcs[row] {
                let candidate = distance + arc.cost - row_duals[row] - column_duals[arc.to];
                let is_taken = self.is_required.get(predecessors[arc.to]) == Some(&true);
                if candidate < distances[arc.to] && !arc.is_excluded && !is_taken {
                    distances[arc.to] = candidate;
                    parents[arc.to] = row;
                    queue.push(Reverse((candidate, arc.to)));
                }
            }
            let Reverse((_, column)) = std::iter::from_fn(|| queue.pop())
                .find(|&Reverse((queued, column))| queued == distances[column])?;
            distance = distances[column];
            row = predecessors[column];
            if row == UNASSIGNED {
                break column;
            }
            settled.push(column);
        };
        row_duals[source] += distance;
        for settled_column in settled {
            column_duals[settled_column] -= distance - distances[settled_column];
            row_duals[predecessors[settled_column]] += distance - distances[settled_column];
        }
        while column != UNASSIGNED {
            predecessors[column] = parents[column];
            column = std::mem::replace(&mut successors[parents[column]], column);
        }
        Some(assignment)
    }

    /// Enters or leaves the branch that requires the arcs out of `nodes`, except that it excludes the last one's.
    fn set_branch(&mut self, assignment: &Assignment, nodes: &[usize], is_active: bool) {
        let (&last, required) = nodes.split_last().expect("a branch excludes an arc");
        required.iter().for_each(|&node| self.is_required[node] = is_active);
        let arc = self.arcs[last].iter_mut().find(|arc| arc.to == assignment.successors[last]);
        arc.expect("assigned arcs exist").is_excluded = is_active;
    }

    /// Branches on the subtour with the fewest free arcs, and explores the cheapest branch first.
    fn explore_branches(&mut self, assignment: &Assignment, depth: usize) {
        let cost = assignment.compute_cost();
        self.is_truncated |= depth == MAX_DEPTH;
        if cost >= self.best_cost || depth == MAX_DEPTH {
            return;
        }
        let mut cycles = assignment.list_cycles();
        if cycles.len() == 1 {
            self.best_order = cycles.pop();
            self.best_cost = cost;
            return;
        }
        cycles.iter_mut().for_each(|cycle| cycle.retain(|&node| !self.is_required[node]));
        let nodes = cycles.into_iter().min_by_key(Vec::len).expect("there are subtours");
        let mut branches = Vec::new();
        for (index, &node) in nodes.iter().enumerate() {
            if self.should_terminate() {
                return;
            }
            let mut partial = assignment.clone();
            partial.predecessors[assignment.successors[node]] = UNASSIGNED;
            partial.successors[node] = UNASSIGNED;
            self.set_branch(assignment, &nodes[..=index], true);
            let child = self.augment_assignment(partial, node, self.best_cost - cost);
            branches.extend(child.map(|child| (&nodes[..=index], child)));
            self.set_branch(assignment, &nodes[..=index], false);
        }
        branches.sort_by_cached_key(|(_, child)| child.compute_cost());
        for (branch, child) in branches {
            self.set_branch(assignment, branch, true);
            self.explore_branches(&child, depth + 1);
            self.set_branch(assignment, branch, false);
        }
    }

    fn solve_root(&mut self) -> Option<Assignment> {
        let node_count = self.arcs.len();
        let mut root = Assignment {
            successors: vec![UNASSIGNED; node_count],
            predecessors: vec![UNASSIGNED; node_count],
            row_duals: vec![0; node_count],
            column_duals: vec![0; node_count],
        };
        for node in 0..node_count {
            if self.should_terminate() {
                return None;
            }
            root = self.augment_assignment(root, node, self.best_cost)?;
        }
        Some(root)
    }
}

/// Each node's outgoing arcs, and the cost of the cheapest arc that was left out, if any.
fn select_arcs(instance: &Instance) -> (Vec<Vec<Arc>>, Option<Cost>) {
    let nodes = 0..instance.nodes() as Node;
    let mut arcs = vec![Vec::<Arc>::new(); instance.nodes()];
    let mut min_omitted_cost = None;
    for (node, is_outgoing) in nodes.clone().flat_map(|node| [(node, true), (node, false)]) {
        let others = nodes.clone().filter(|&other| other != node);
        let pairs = others.map(|other| if is_outgoing { (node, other) } else { (other, node) });
        let mut ranked: Vec<_> =
            pairs.filter_map(|(from, to)| Some((instance.get_arc_cost(from, to)?, from, to))).collect();
        if ranked.len() > ARCS_PER_NODE {
            // Ties are broken differently at each node, so that equal arcs do not all share their ends.
            let rank = |&(cost, from, to): &(Cost, Node, Node)| (cost, to.wrapping_sub(from));
            let omitted_cost = ranked.select_nth_unstable_by_key(ARCS_PER_NODE, rank).1.0;
            min_omitted_cost = Some(min_omitted_cost.unwrap_or(Cost::MAX).min(omitted_cost));
            ranked.truncate(ARCS_PER_NODE);
        }
        for (cost, from, to) in ranked {
            if arcs[from as usize].iter().all(|arc| arc.to != to as usize) {
                arcs[from as usize].push(Arc { to: to as usize, cost, is_excluded: false });
            }
        }
    }
    (arcs, min_omitted_cost)
}

/// The best tour found within the work limit. Ignores fixed edges.
pub fn branch_and_bound(instance: &Instance, stop: &Stop) -> BranchResult {
    let (arcs, min_omitted_cost) = select_arcs(instance);
    let mut search = BranchAndBound {
        arcs,
        is_required: vec![false; instance.nodes()],
        best_order: None,
        best_cost: Cost::MAX / 2,
        remaining_work: MAX_WORK.min(WORK_PER_CUBED_NODE * instance.nodes().pow(3)),
        is_truncated: false,
        stop,
    };
    if let Some(root) = search.solve_root() {
        search.explore_branches(&root, 0);
    }
    let build_tour = |order: Vec<usize>| {
        Tour::new(order.into_iter().map(|node| node as Node).collect(), instance.nodes())
            .expect("the only cycle has every node")
    };
    BranchResult {
        is_proven: !search.is_truncated && min_omitted_cost.is_none_or(|cost| cost >= search.best_cost),
        tour: search.best_order.map(build_tour),
    }
}
