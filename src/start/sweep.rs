//! Sweep: fill vehicles by angle round the depot, in one ring or several, and order each by random insertion.

use rand::prelude::*;
use rayon::prelude::*;

use super::insertion::insert;
use crate::problem::{Cost, Fleet, Instance, Node};
use crate::random::{Random, stream};
use crate::spatial::Plane;
use crate::stop::Stop;

/// One ring is best until its slices get very thin. These are tried while the cost falls.
const RINGS: [usize; 7] = [1, 2, 3, 4, 6, 9, 14];
/// Full vehicles can exchange nothing, so spreading the spare room over all is worth this much more length.
const SPREAD_ALLOWANCE: f64 = 1.015;

#[derive(Clone, Copy, PartialEq)]
enum Filling {
    /// Each vehicle takes all that fits, and a ring's last, partial load joins the next ring.
    Full,
    /// A ring's vehicles share its load evenly.
    Spread,
    /// The same, but the customers next to the depot get a vehicle of their own, in place of a long slice.
    SpreadWithCore,
}

/// Once `stop` is due, no more kinds of sweep are tried, and routes are left unordered.
pub fn routes(
    instance: &Instance,
    fleet: &Fleet,
    plane: &Plane,
    random: &mut Random,
    stop: &Stop,
) -> Vec<Vec<Node>> {
    let mut inwards: Vec<Node> = fleet.customers().collect();
    inwards.sort_by_cached_key(|&node| std::cmp::Reverse(plane.distance(fleet.depot, node).to_bits()));
    let seed = random.random();
    let build = |rings: usize, filling: Filling| {
        let groups = groups(fleet, plane, &inwards, rings, filling).into_par_iter().enumerate();
        let ordered = groups
            .map(|(index, group)| order(instance, fleet, group, &mut stream(seed, &[index as u64]), stop));
        let (routes, costs): (Vec<_>, Vec<Cost>) = ordered.unzip();
        (routes, costs.iter().sum::<Cost>() as f64)
    };
    let (mut best, mut best_rings) = (build(RINGS[0], Filling::Full), RINGS[0]);
    for rings in RINGS.into_iter().skip(1).take_while(|_| !stop.is_due()) {
        match build(rings, Filling::Full) {
            next if next.1 < best.1 => (best, best_rings) = (next, rings),
            _ => break,
        }
    }
    if stop.is_due() {
        return best.0;
    }
    let [plain, cored] = [Filling::Spread, Filling::SpreadWithCore].map(|filling| build(best_rings, filling));
    let spread = if cored.1 < plain.1 { cored } else { plain };
    if spread.1 < SPREAD_ALLOWANCE * best.1 { spread.0 } else { best.0 }
}

/// One vehicle's route, and its cost.
pub(super) fn order(
    instance: &Instance,
    fleet: &Fleet,
    mut route: Vec<Node>,
    random: &mut Random,
    stop: &Stop,
) -> (Vec<Node>, Cost) {
    if !stop.is_due() {
        let nodes = [vec![fleet.depot], route].concat();
        let part = instance.part(&nodes);
        route = match insert(&part, &Plane::new(&part), 0, true, random, stop) {
            Some(routes) => routes.concat().into_iter().map(|node| nodes[node as usize]).collect(),
            None => nodes[1..].to_vec(),
        };
    }
    let cost = instance.route_length(&route);
    (route, cost)
}

/// Vehicle loads, from rings of equal numbers of customers.
fn groups(fleet: &Fleet, plane: &Plane, inwards: &[Node], rings: usize, filling: Filling) -> Vec<Vec<Node>> {
    let spreads = filling != Filling::Full;
    let total = fleet.load(inwards) as f64;
    let mut room = total / (total / fleet.capacity as f64).ceil();
    let fits = |&&node: &&Node| {
        room -= fleet.demand(node) as f64;
        filling == Filling::SpreadWithCore && room > 0.0
    };
    let (outer, core) = inwards.split_at(inwards.len() - inwards.iter().rev().take_while(fits).count());
    let mut groups = Vec::<Vec<Node>>::new();
    for ring in outer.chunks(outer.len().div_ceil(rings).max(1)).chain([core]) {
        let customers = [&groups.pop_if(|_| !spreads).unwrap_or_default()[..], ring].concat();
        groups.extend(slices(fleet, plane, &customers, spreads));
    }
    groups
}

/// Splits `customers` by angle into vehicle loads, beginning after the widest empty angle.
fn slices(fleet: &Fleet, plane: &Plane, customers: &[Node], spreads: bool) -> Vec<Vec<Node>> {
    let depot = plane.point(fleet.depot);
    let angle = |node| (plane.point(node)[1] - depot[1]).atan2(plane.point(node)[0] - depot[0]);
    let mut sorted: Vec<_> = customers.iter().map(|&node| (angle(node), node)).collect();
    sorted.sort_by(|a, b| a.0.total_cmp(&b.0));
    let gap_before = |i: usize| {
        (sorted[i].0 - sorted[(i + sorted.len() - 1) % sorted.len()].0).rem_euclid(std::f64::consts::TAU)
    };
    let first = (0..sorted.len()).max_by(|&a, &b| gap_before(a).total_cmp(&gap_before(b)));
    sorted.rotate_left(first.unwrap_or(0));

    let mut left = fleet.load(customers) as f64;
    let mut vehicles = (left / fleet.capacity as f64).ceil();
    let (mut slices, mut load, mut share) = (Vec::<Vec<Node>>::new(), 0, -1.0);
    for (_, node) in sorted {
        let demand = fleet.demand(node);
        if load + demand > fleet.capacity || (spreads && load as f64 >= share) || slices.is_empty() {
            slices.push(Vec::new());
            left -= load as f64;
            (load, share, vehicles) = (0, left / vehicles.max(1.0), vehicles - 1.0);
        }
        load += demand;
        slices.last_mut().expect("a slice is open").push(node);
    }
    slices
}
