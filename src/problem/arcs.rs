//! Forbidden arcs, reachability, and violations of the triangle inequality.

use super::{Cost, Instance, Node};
use crate::{Error, Result};

/// Number of source nodes that `has_shortcuts` examines.
const SHORTCUT_SAMPLE_COUNT: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Outbound,
    Inbound,
}

impl Direction {
    fn orient_arc(self, near: Node, far: Node) -> (Node, Node) {
        if self == Self::Outbound { (near, far) } else { (far, near) }
    }
}

impl Instance {
    /// The cost of the arc, or `None` if it is forbidden.
    pub fn get_arc_cost(&self, from: Node, to: Node) -> Option<Cost> {
        self.has_arc(from, to).then(|| self.distance(from, to))
    }

    /// Whether the matrix is far from metric: an arc is forbidden, or a sampled path of two arcs costs less than
    /// half of the direct arc.
    pub fn has_shortcuts(&self) -> bool {
        if !self.has_matrix() || self.has_forbidden_arcs() {
            return self.has_matrix();
        }
        let nodes = 0..self.nodes() as Node;
        let depot = self.fleet().map(|fleet| fleet.depot);
        let has_shortcut_from = |from: Node| {
            let others = nodes.clone().filter(|&node| node != from && Some(node) != depot);
            others.min_by_key(|&node| self.distance(from, node)).is_some_and(|via| {
                // The added unit covers rounding.
                let path_cost = |to| self.distance(from, via) + self.distance(via, to) + 1;
                nodes.clone().any(|to| self.distance(from, to) > 2 * path_cost(to))
            })
        };
        nodes.clone().step_by(self.nodes().div_ceil(SHORTCUT_SAMPLE_COUNT)).any(has_shortcut_from)
    }

    /// Dijkstra's algorithm, in O(n²): the cost of the shortest path between the origin and each node, if any.
    pub(super) fn compute_path_costs(&self, direction: Direction) -> Vec<Option<Cost>> {
        let mut costs = vec![None; self.nodes()];
        let mut unsettled: Vec<Node> = (0..self.nodes() as Node).collect();
        costs[self.origin() as usize] = Some(0);
        loop {
            let reached = unsettled.iter().enumerate();
            let nearest = reached.filter_map(|(index, &node)| Some((costs[node as usize]?, index))).min();
            let Some((cost, index)) = nearest else { return costs };
            let near = unsettled.remove(index);
            for &far in &unsettled {
                let (from, to) = direction.orient_arc(near, far);
                let path_cost = self.get_arc_cost(from, to).map(|arc_cost| cost + arc_cost);
                costs[far as usize] = path_cost.into_iter().chain(costs[far as usize]).min();
            }
        }
    }

    /// The nodes that `node` has an arc to, or from.
    fn iterate_adjacent(&self, node: Node, direction: Direction) -> impl Iterator<Item = Node> {
        (0..self.nodes() as Node).filter(move |&other| {
            let (from, to) = direction.orient_arc(node, other);
            other != node && self.has_arc(from, to)
        })
    }

    /// Refuses an instance in which forbidden arcs isolate a stop, and names that stop.
    pub(super) fn check_reachability(&self) -> Result<()> {
        if !self.has_forbidden_arcs() || self.nodes() == 1 {
            return Ok(());
        }
        let depot = self.fleet().map(|fleet| fleet.depot);
        for node in 0..self.nodes() as Node {
            let [successors, predecessors] = [Direction::Outbound, Direction::Inbound]
                .map(|direction| self.iterate_adjacent(node, direction).take(2).collect::<Vec<_>>());
            let is_repeatable = |other| self.nodes() == 2 || depot == Some(other) || depot == Some(node);
            let cause = match (&successors[..], &predecessors[..]) {
                (_, []) => "no road leads to it".to_owned(),
                ([], _) => "no road leaves it".to_owned(),
                (&[next], &[previous]) if next == previous && !is_repeatable(next) => {
                    format!("its only roads are to and from {}, which is visited once", self.describe(next))
                }
                _ => continue,
            };
            return Err(Error::Input(format!("{} cannot be visited: {cause}", self.describe(node))));
        }
        for direction in [Direction::Outbound, Direction::Inbound] {
            if let Some(node) = self.compute_path_costs(direction).iter().position(Option::is_none) {
                let (from, to) = direction.orient_arc(self.origin(), node as Node);
                return Err(Error::Input(format!(
                    "no sequence of roads leads from {} to {}",
                    self.describe(from),
                    self.describe(to)
                )));
            }
        }
        Ok(())
    }
}
