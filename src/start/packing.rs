//! Packing: vehicles are filled one after the other, from the farthest unserved customer inwards.
//!
//! Savings grows all routes at once. Where customers come in tight groups, it can leave every vehicle just over half
//! full, with no two routes that fit together.

use std::cmp::Reverse;

use rayon::prelude::*;

use super::sweep::order;
use crate::problem::{Fleet, Instance, Load, Node};
use crate::random::stream;
use crate::spatial::{Neighbours, Plane};
use crate::stop::Stop;

/// The next customer is one of this many unserved ones nearest to the last.
const CANDIDATE_COUNT: usize = 32;

struct Packer<'a> {
    instance: &'a Instance,
    fleet: &'a Fleet,
    unserved: Plane,
    candidates: Neighbours,
}

/// Returns `None` if `stop` falls due before every customer has a vehicle.
pub fn build_routes(
    instance: &Instance,
    fleet: &Fleet,
    plane: &Plane,
    stop: &Stop,
) -> Option<Vec<Vec<Node>>> {
    let mut packer = Packer { instance, fleet, unserved: plane.clone(), candidates: Vec::new() };
    packer.unserved.set_live(fleet.depot, false);
    let mut farthest_first: Vec<_> = fleet.customers().collect();
    farthest_first.sort_by_cached_key(|&node| Reverse(instance.distance(fleet.depot, node)));
    let mut is_served = vec![false; instance.nodes()];
    let mut routes = Vec::new();
    for seed_customer in farthest_first {
        while !is_served[seed_customer as usize] {
            let route = packer.fill_vehicle(seed_customer, stop)?;
            route.iter().for_each(|&node| is_served[node as usize] = true);
            routes.push(route);
        }
    }
    let order_route = |(index, route)| order(instance, fleet, route, &mut stream(0, &[index as u64]), stop).0;
    Some(routes.into_par_iter().enumerate().map(order_route).collect())
}

impl Packer<'_> {
    /// Serves at least one customer, starting at or near `seed_customer`, which must be unserved.
    fn fill_vehicle(&mut self, seed_customer: Node, stop: &Stop) -> Option<Vec<Node>> {
        let mut route = Vec::new();
        let mut remaining_capacity = self.fleet.capacity;
        let mut next = self.choose_next(seed_customer, remaining_capacity).or(Some(seed_customer));
        while let Some(node) = next {
            if stop.is_due() {
                return None;
            }
            self.unserved.set_live(node, false);
            route.push(node);
            remaining_capacity -= self.fleet.demand(node);
            next = self.choose_next(node, remaining_capacity);
        }
        Some(route)
    }

    /// A load is worth its fraction of a round trip from the depot. The best candidate has the greatest worth less its
    /// distance, so customers at one address are packed by first-fit decreasing.
    fn choose_next(&mut self, last: Node, remaining_capacity: Load) -> Option<Node> {
        let Self { instance, fleet, .. } = *self;
        let get_distance = |from: Node, to: Node| instance.distance(from, to) as f64;
        let compute_worth = |node: Node, load: Load| {
            2.0 * get_distance(node, fleet.depot) * (load as f64 / fleet.capacity as f64)
        };
        let is_eligible = |&node: &Node| {
            let detour =
                get_distance(last, node) + get_distance(node, fleet.depot) - get_distance(last, fleet.depot);
            fleet.demand(node) <= remaining_capacity && detour <= compute_worth(node, remaining_capacity)
        };
        let compute_score = |node: Node| compute_worth(node, fleet.demand(node)) - get_distance(last, node);
        self.unserved.nearest(last, CANDIDATE_COUNT, &mut self.candidates);
        let eligible = self.candidates.iter().map(|&(_, node)| node).filter(is_eligible);
        eligible
            .map(|node| (compute_score(node), node))
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .map(|(_, node)| node)
    }
}
