//! Savings for a TSP: paths are joined until one is left, which a central hub closes.
//!
//! The weight of the distances to the hub is Gaskell's (1967) shape parameter: 1 is Clarke and Wright's rule, and 0
//! the greedy edge rule.

use rayon::prelude::*;

use super::Chains;
use crate::problem::{Cost, Instance, Node, Tour, euclidean};
use crate::spatial::{Neighbours, Plane};
use crate::stop::Stop;

/// Each pass pairs every path end with this many nearest ends.
const NEIGHBOR_COUNT: usize = 10;

/// Returns `None` if `stop` falls due first.
pub fn build_tour(instance: &Instance, plane: &Plane, hub_weight: f64, stop: &Stop) -> Option<Tour> {
    let nodes: Vec<_> = (0..instance.nodes() as Node).collect();
    let hub = find_central_node(plane);
    let mut chains = Chains::new(nodes.clone(), hub);
    // The nodes at one point would fill each other's neighbor lists, so they start as one path.
    let mut ends: Vec<_> = nodes.into_iter().filter(|&node| node != hub).collect();
    ends.par_sort_unstable_by_key(|&node| (plane.point(node).map(f64::to_bits), node));
    let duplicates = ends.array_windows().filter(|&&[a, b]| plane.point(a) == plane.point(b));
    let mut path_count = ends.len() - duplicates.filter_map(|&pair| chains.join(pair)).count();
    let mut end_tree = plane.clone();
    end_tree.set_live(hub, false);
    let compute_net_cost = |a: Node, b: Node| {
        let hub_distance = instance.distance(hub, a) + instance.distance(hub, b);
        instance.distance(a, b) - (hub_weight * hub_distance as f64) as Cost
    };
    while path_count > 1 {
        ends.extract_if(.., |&mut node| !chains.is_end(node)).for_each(|node| end_tree.set_live(node, false));
        let list_pairs = |neighbors: &mut Neighbours, &a: &Node| -> Vec<_> {
            end_tree.nearest(a, if stop.is_due() { 0 } else { NEIGHBOR_COUNT }, neighbors);
            neighbors.iter().map(|&(_, b)| (compute_net_cost(a, b), [a, b])).collect()
        };
        let mut pairs: Vec<_> = ends.par_iter().map_init(Vec::new, list_pairs).flatten_iter().collect();
        if stop.is_due() {
            return None;
        }
        pairs.par_sort_unstable();
        path_count -= pairs.into_iter().filter_map(|(_, pair)| chains.join(pair)).count();
    }
    let path = ends.into_iter().find(|&node| chains.is_end(node)).map(|end| chains.follow(end));
    let order = [vec![hub], path.unwrap_or_default()].concat();
    Some(Tour::new(order, instance.nodes()).expect("one path has all nodes but the hub"))
}

/// The node nearest to the centroid.
fn find_central_node(plane: &Plane) -> Node {
    let nodes = 0..plane.nodes() as Node;
    let centroid = [0, 1]
        .map(|axis| nodes.clone().map(|node| plane.point(node)[axis]).sum::<f64>() / plane.nodes() as f64);
    nodes
        .min_by_key(|&node| euclidean(plane.point(node), centroid).to_bits())
        .expect("an instance has a node")
}
