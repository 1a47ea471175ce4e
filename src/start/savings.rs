//! Clarke and Wright's savings, over near pairs only.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use rayon::prelude::*;

use super::Chains;
use crate::problem::{Cost, Fleet, Instance, Load, Node};
use crate::spatial::Plane;
use crate::stop::Stop;

const NEIGHBOURS: usize = 32;
/// Later passes pair the route ends that are left, which by then lie far apart.
const PASSES: usize = 3;

/// Once `stop` is due, no more pairs are looked for.
pub fn routes(instance: &Instance, fleet: &Fleet, plane: &Plane, stop: &Stop) -> Vec<Vec<Node>> {
    let (n, depot) = (instance.nodes(), fleet.depot);
    // A route's load is kept at its ends.
    let (mut chains, mut loads) = (Chains::new((0..n as Node).collect(), depot), fleet.demands.clone());
    join_crowded_addresses(instance, fleet, &mut chains, &mut loads);
    let mut ends = plane.clone();
    ends.set_live(depot, false);
    let lightest = fleet.customers().map(|node| fleet.demand(node)).min().unwrap_or(0);
    for _ in (0..PASSES).take_while(|_| !stop.is_due()) {
        let is_open = |node: Node| chains.is_end(node) && loads[node as usize] + lightest <= fleet.capacity;
        let (open, closed): (Vec<_>, Vec<_>) = fleet.customers().partition(|&node| is_open(node));
        closed.into_iter().for_each(|node| ends.set_live(node, false));
        for (_, a, b) in savings(instance, depot, &ends, &open, stop) {
            let load = loads[a as usize] + loads[b as usize];
            if load <= fleet.capacity {
                chains.join([a, b]).into_iter().flatten().for_each(|end| loads[end as usize] = load);
            }
        }
    }
    let firsts = fleet.customers().filter(|&node| chains.is_end(node) && node <= chains.other_end(node));
    firsts.map(|first| chains.follow(first)).collect()
}

/// At an address with more than `NEIGHBOURS` customers, they all have the same nearest neighbors, and most would never
/// be paired. So they are packed into routes first, by best-fit decreasing.
fn join_crowded_addresses(instance: &Instance, fleet: &Fleet, chains: &mut Chains<Node>, loads: &mut [Load]) {
    // Adding 0 turns -0 into 0.
    let get_address =
        |node: Node| instance.points()[node as usize].map(|coordinate| (coordinate + 0.0).to_bits());
    let mut customers: Vec<_> = fleet.customers().map(|node| (get_address(node), node)).collect();
    customers.par_sort_unstable();
    let addresses = customers.chunk_by_mut(|a, b| instance.coincide(a.1, b.1));
    for group in addresses.filter(|group| group.len() > NEIGHBOURS) {
        group.sort_by_key(|&(_, node)| Reverse(fleet.demand(node)));
        // Each route's remaining capacity and last customer.
        let mut open_routes = BTreeSet::<(Load, Node)>::new();
        for &(_, node) in &*group {
            let mut load = fleet.demand(node);
            if let Some(&(remaining_capacity, last)) = open_routes.range((load, 0)..).next() {
                open_routes.remove(&(remaining_capacity, last));
                load += fleet.capacity - remaining_capacity;
                chains.join([last, node]).into_iter().flatten().for_each(|end| loads[end as usize] = load);
            }
            open_routes.insert((fleet.capacity - load, node));
        }
    }
}

/// What joining each of `open` to its nearest `ends` would save, best first.
fn savings(
    instance: &Instance,
    depot: Node,
    ends: &Plane,
    open: &[Node],
    stop: &Stop,
) -> Vec<(Cost, Node, Node)> {
    let pairs_of = |nearby: &mut Vec<_>, &a: &Node| {
        ends.nearest(a, if stop.is_due() { 0 } else { NEIGHBOURS }, nearby);
        let saving = |b| instance.distance(depot, a) + instance.distance(depot, b) - instance.distance(a, b);
        nearby.iter().map(|&(_, b)| (saving(b), a, b)).filter(|&(saving, ..)| saving >= 0).collect::<Vec<_>>()
    };
    let mut pairs: Vec<_> = open.par_iter().map_init(Vec::new, pairs_of).flatten_iter().collect();
    pairs.par_sort_unstable_by(|a, b| b.cmp(a));
    pairs
}
