//! The optimal tour of a tiny instance, by dynamic programming over subsets (Held and Karp 1962).

use crate::problem::{Instance, Node, Tour};

/// The table has n · 2ⁿ entries.
pub const MOST_NODES: usize = 13;

/// `None` if the instance is too large for this.
pub fn shortest_tour(instance: &Instance) -> Option<Tour> {
    let n = instance.nodes();
    if n > MOST_NODES {
        return None;
    }
    // A tour with more of the fixed edges always wins.
    let weight = |a: usize, b: usize| {
        let (a, b) = (a as Node, b as Node);
        let is_fixed = |&edge: &[Node; 2]| edge == [a, b] || (edge == [b, a] && instance.is_symmetric());
        i128::from(instance.distance(a, b)) - (i128::from(instance.fixed_edges().iter().any(is_fixed)) << 64)
    };
    // For each set of nodes still to visit and the node before them: the weight of the way home, and its next node.
    let mut ways = vec![[(0, 0); MOST_NODES]; 1 << n];
    for left in (0..1usize << n).step_by(2) {
        for here in (0..n).filter(|here| left >> here & 1 == 0) {
            let onward = (1..n)
                .filter(|next| left >> next & 1 == 1)
                .map(|next| (weight(here, next) + ways[left ^ 1 << next][next].0, next));
            ways[left][here] = onward.min().unwrap_or((weight(here, 0), 0));
        }
    }
    let step = |&(left, here): &(usize, usize)| Some(ways[left][here].1).map(|next| (left ^ 1 << next, next));
    let order = std::iter::successors(Some(((1 << n) - 2, 0)), step).take(n).map(|(_, node)| node as Node);
    Some(Tour::new(order.collect(), n).expect("each node left the set once"))
}
