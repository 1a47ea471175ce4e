//! Random insertion: the nodes arrive in random order, and each goes where it adds least.

use rand::prelude::*;

use crate::problem::{Instance, Load, Node, Tour};
use crate::random::Random;
use crate::spatial::Plane;
use crate::stop::Stop;

/// Edges are tried at this many of the nearest nodes already placed.
const NEIGHBOURS: usize = 12;
/// Insertions between two checks for a stop.
const STOP_CHECK_INTERVAL: usize = 4096;

/// A tour is a single route from a random node, with nothing to carry.
pub fn tour(instance: &Instance, plane: &Plane, random: &mut Random, stop: &Stop) -> Option<Tour> {
    let hub = random.random_range(0..instance.nodes() as Node);
    let order = [vec![hub], insert(instance, plane, hub, true, random, stop)?.concat()].concat();
    Some(Tour::new(order, instance.nodes()).expect("every node was inserted once"))
}

/// A customer opens a new route where that adds least, or where no route nearby has room.
pub fn routes(
    instance: &Instance,
    plane: &Plane,
    random: &mut Random,
    stop: &Stop,
) -> Option<Vec<Vec<Node>>> {
    insert(instance, plane, instance.fleet().expect("routes need a fleet").depot, false, random, stop)
}

/// Routes from `hub` and back through all other nodes. A `single` route ignores the capacity.
/// Returns `None` if `stop` falls due first.
pub fn insert(
    instance: &Instance,
    plane: &Plane,
    hub: Node,
    single: bool,
    random: &mut Random,
    stop: &Stop,
) -> Option<Vec<Vec<Node>>> {
    let (n, fleet) = (instance.nodes(), instance.fleet().filter(|_| !single));
    let mut placed = plane.clone();
    (0..n as Node).for_each(|node| placed.set_live(node, false));
    let mut arrivals: Vec<Node> = (0..n as Node).filter(|&node| node != hub).collect();
    arrivals.shuffle(random);

    // Each placed node's neighbours and route, and each route's room. The hub's own entries mean nothing.
    let (mut previous, mut next, mut route_of) = (vec![hub; n], vec![hub; n], vec![0; n]);
    let (mut rooms, mut nearby) = (Vec::<Load>::new(), Vec::new());
    for (index, &node) in arrivals.iter().enumerate() {
        if (index + 1).is_multiple_of(STOP_CHECK_INTERVAL) && stop.is_due() {
            return None;
        }
        let demand = fleet.map_or(0, |fleet| fleet.demand(node));
        placed.nearest(node, NEIGHBOURS, &mut nearby);
        let with_room =
            nearby.iter().map(|near| near.1).filter(|&near| rooms[route_of[near as usize]] >= demand);
        let edges = with_room.flat_map(|near| {
            [(previous[near as usize], near), (near, next[near as usize])]
                .map(|edge| (edge, route_of[near as usize]))
        });
        let new_route = (!single || rooms.is_empty()).then_some(((hub, hub), rooms.len()));
        let added =
            |(a, b)| instance.distance(a, node) + instance.distance(node, b) - instance.distance(a, b);
        let ((a, b), route) =
            edges.chain(new_route).min_by_key(|&(edge, _)| added(edge)).expect("there is a place");
        if route == rooms.len() {
            rooms.push(fleet.map_or(0, |fleet| fleet.capacity));
        }
        rooms[route] -= demand;
        (next[a as usize], previous[b as usize]) = (node, node);
        (previous[node as usize], next[node as usize], route_of[node as usize]) = (a, b, route);
        placed.set_live(node, true);
    }
    let follow = |first| {
        std::iter::successors(Some(first), |&node| Some(next[node as usize]).filter(|&next| next != hub))
            .collect()
    };
    Some(arrivals.into_iter().filter(|&node| previous[node as usize] == hub).map(follow).collect())
}
