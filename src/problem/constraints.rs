//! Fixed edges, route-length limits and the cap on vehicles.

use super::arcs::Direction;
use super::{Cost, Instance, MAX_MATRIX_NODES, Node, Solution};
use crate::{Error, Result};

/// What a fleet may do, besides its capacity. Lengths are in the file's units.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Limits {
    pub vehicles: Option<usize>,
    /// On a route's length plus `service` for each customer.
    pub length: Option<f64>,
    pub service: f64,
}

impl Instance {
    pub fn limits(&self) -> Limits {
        self.fleet().map(|fleet| fleet.limits).unwrap_or_default()
    }

    /// From the depot and back.
    pub fn route_length(&self, route: &[Node]) -> Cost {
        let depot = [self.fleet().expect("routes need a fleet").depot];
        depot.iter().chain(route).zip(route.iter().chain(&depot)).map(|(&a, &b)| self.distance(a, b)).sum()
    }

    #[inline]
    pub fn allows_route(&self, length: Cost, customers: usize) -> bool {
        // The slack covers the rounding of exact distances.
        let Limits { length: limit, service, .. } = self.limits();
        limit.is_none_or(|limit| {
            length as f64 / self.unit() + service * customers as f64 <= limit * (1.0 + 1e-12)
        })
    }

    /// By how many cost units such a route exceeds the length limit, or 0.
    pub fn compute_excess_length(&self, length: Cost, customer_count: usize) -> f64 {
        match self.limits() {
            Limits { length: Some(limit), service, .. } if !self.allows_route(length, customer_count) => {
                length as f64 + (service * customer_count as f64 - limit) * self.unit()
            }
            _ => 0.0,
        }
    }

    /// The first constraint that only `solve` can honour.
    pub fn special_constraint(&self) -> Option<&'static str> {
        let kinds = [
            (self.has_forbidden_arcs(), "missing roads"),
            (!self.is_symmetric(), "asymmetric distances"),
            (!self.fixed_edges().is_empty(), "FIXED_EDGES"),
            (self.limits().length.is_some(), "a DISTANCE limit"),
            (self.limits().vehicles.is_some(), "a cap on VEHICLES"),
        ];
        kinds.into_iter().find_map(|(applies, name)| applies.then_some(name))
    }

    /// The first customer whose route of its own would exceed the length limit.
    pub fn find_remote_customer(&self) -> Option<Node> {
        self.limits().length?;
        self.fleet()?.customers().find(|&node| !self.allows_route(self.route_length(&[node]), 1))
    }

    /// The first forbidden arc that `solution` uses.
    pub fn find_forbidden_arc(&self, solution: &Solution) -> Option<(Node, Node)> {
        self.has_forbidden_arcs().then(|| solution.edges().find(|&(from, to)| !self.has_arc(from, to)))?
    }

    /// Refuses limits that plainly leave no solution.
    pub fn check_limits(&self) -> Result<()> {
        self.check_reachability()?;
        let Some(fleet) = self.fleet() else { return Ok(()) };
        let total = fleet.demands.iter().sum();
        if let Some(cap) =
            fleet.limits.vehicles.filter(|&cap| i128::from(total) > cap as i128 * i128::from(fleet.capacity))
        {
            let (total, capacity) = (fleet.amount(total), fleet.amount(fleet.capacity));
            return Err(Error::Input(format!(
                "{cap} vehicles of capacity {capacity} cannot carry the total demand of {total}"
            )));
        }
        let Some(remote_customer) = self.find_remote_customer() else { return Ok(()) };
        // Without the triangle inequality, a path through other customers may be shorter than the direct arc.
        let unreachable = if self.nodes() <= MAX_MATRIX_NODES {
            let outbound = self.compute_path_costs(Direction::Outbound);
            let inbound = self.compute_path_costs(Direction::Inbound);
            fleet.customers().find(|&node| {
                let costs = outbound[node as usize].zip(inbound[node as usize]);
                costs.is_none_or(|(outbound, inbound)| !self.allows_route(outbound + inbound, 1))
            })
        } else {
            Some(remote_customer)
        };
        match unreachable {
            Some(node) => Err(Error::Input(format!(
                "the shortest trip to {} and back is already beyond the DISTANCE limit",
                self.describe(node)
            ))),
            None => Ok(()),
        }
    }

    /// The constraint that `solution` breaks, if any. Visits and loads are right by construction.
    pub fn violation(&self, solution: &Solution) -> Option<String> {
        if let Some((from, to)) = self.find_forbidden_arc(solution) {
            return Some(format!("there is no road from {} to {}", self.describe(from), self.describe(to)));
        }
        match solution {
            Solution::Tour(tour) => {
                let leads = |a: Node, b: Node| tour.at(tour.position(a) + 1) == b;
                let &[a, b] = self
                    .fixed_edges()
                    .iter()
                    .find(|&&[a, b]| !(leads(a, b) || (self.is_symmetric() && leads(b, a))))?;
                Some(format!(
                    "the tour lacks the fixed edge from {} to {}",
                    self.describe(a),
                    self.describe(b)
                ))
            }
            Solution::Routes(routes) => {
                let routes = routes.routes();
                if let Some(cap) = self.limits().vehicles.filter(|&cap| routes.len() > cap) {
                    return Some(format!("there are {} routes, but only {cap} vehicles", routes.len()));
                }
                let route = routes
                    .iter()
                    .position(|route| !self.allows_route(self.route_length(route), route.len()))?;
                Some(format!("route {} is beyond the DISTANCE limit", route + 1))
            }
        }
    }

    /// Some tour must be able to hold all of `edges`, which are distinct.
    pub(super) fn check_fixed_edges(&self, edges: &[[Node; 2]]) -> Result<()> {
        let n = if edges.is_empty() { 0 } else { self.nodes() };
        // For the ends of each chain: its other end. And the edges that leave each node, and that arrive.
        let (mut other_end, mut degrees) = ((0..n as Node).collect::<Vec<_>>(), vec![[0; 2]; n]);
        for (count, &[a, b]) in (1..).zip(edges) {
            degrees[a as usize][0] += 1;
            degrees[b as usize][1] += 1;
            let is_overfull = |node: Node| {
                let [out, into] = degrees[node as usize];
                out + into > 2 || (!self.is_symmetric() && out.max(into) > 1)
            };
            let (far_a, far_b) = (other_end[a as usize], other_end[b as usize]);
            if is_overfull(a) || is_overfull(b) || (far_a == b && (count < n || a == b)) {
                let (a, b) = (self.describe(a), self.describe(b));
                return Err(Error::Input(format!(
                    "no tour can have the fixed edge from {a} to {b} as well as those before it"
                )));
            }
            (other_end[far_a as usize], other_end[far_b as usize]) = (far_b, far_a);
        }
        Ok(())
    }
}
