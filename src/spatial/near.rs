//! Each node's nearest others under the instance's own distances, and an order that keeps near nodes together.

use rayon::prelude::*;

use super::Plane;
use crate::problem::{Instance, Node, bounding_box};
use crate::stop::Stop;

/// Up to this many nodes, or with a matrix, all pairs are compared where the plane may mislead.
const ALL_PAIRS: usize = 10_000;

/// A depot is in no list.
pub struct Near {
    count: usize,
    nodes: Vec<Node>,
}

impl Near {
    /// Up to `count` for each node. The lists are empty if `stop` falls due.
    pub fn new(instance: &Instance, count: usize, stop: &Stop) -> Self {
        let (n, depot) = (instance.nodes(), instance.fleet().map(|fleet| fleet.depot));
        let count = count.min(n.saturating_sub(1 + usize::from(depot.is_some())));
        if count == 0 || stop.is_due() {
            return Self { count: 0, nodes: Vec::new() };
        }
        let plane =
            (instance.is_planar() || (n > ALL_PAIRS && !instance.has_matrix())).then(|| Plane::new(instance));
        let mut nodes = vec![0; n * count];
        let fill = |found: &mut Vec<_>, (node, list): (usize, &mut [Node])| {
            let node = node as Node;
            match &plane {
                Some(plane) => {
                    plane.nearest(node, if instance.is_planar() { count + 2 } else { 16 * count }, found)
                }
                None => *found = (0..n as Node).map(|other| (0.0, other)).collect(),
            }
            found.retain(|&(_, other)| other != node && Some(other) != depot);
            if !instance.is_planar() {
                found.iter_mut().for_each(|(distance, other)| {
                    *distance = instance.distance(node, *other).min(instance.distance(*other, node)) as f64
                });
            }
            // Ties go to the nearest number, so that nodes at one point do not all list the same few.
            let rank = |&(distance, other): &(f64, Node)| (distance.to_bits(), other.abs_diff(node), other);
            found.select_nth_unstable_by_key(count - 1, rank);
            found[..count].sort_unstable_by_key(rank);
            list.iter_mut().zip(found.iter()).for_each(|(place, near)| *place = near.1);
            (!node.is_multiple_of(64) || !stop.is_due()).then_some(())
        };
        let finished = nodes.par_chunks_mut(count).enumerate().try_for_each_init(Vec::new, fill);
        Self { count: finished.map_or(0, |()| count), nodes }
    }

    /// Nearest first.
    pub fn of(&self, node: Node) -> &[Node] {
        &self.nodes[node as usize * self.count..][..self.count]
    }
}

/// The nodes along a Moore curve, which is closed. Those at one point are together.
pub fn curve_order(instance: &Instance) -> Vec<Node> {
    let points = instance.unit_square();
    // A strip is stretched to a square, so that the curve goes along one side and back along the other.
    let sides = bounding_box(&points).1.map(|side| side.max(f64::MIN_POSITIVE));
    let key = |(node, [x, y]): (usize, [f64; 2])| (moore([x / sides[0], y / sides[1]]), node as Node);
    let mut keys: Vec<_> = points.into_par_iter().enumerate().map(key).collect();
    let bits = |node: Node| instance.points()[node as usize].map(f64::to_bits);
    keys.par_sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| (bits(a.1), a.1).cmp(&(bits(b.1), b.1))));
    keys.into_iter().map(|(_, node)| node).collect()
}

fn moore(point: [f64; 2]) -> u64 {
    let [x, y] = point.map(|value| (value * f64::from(u32::MAX)) as u32);
    // Four Hilbert curves, each with its ends on the middle line: upwards on the left, and downwards on the right.
    let (mut key, (mut x, mut y)) =
        (u64::from((3 * (x >> 31)) ^ (y >> 31)), if x >> 31 == 0 { (y, !x) } else { (!y, x) });
    for bit in (0..31).rev() {
        let (right, up) = (x >> bit & 1, y >> bit & 1);
        key = key << 2 | u64::from((3 * right) ^ up);
        // The two lower quadrants hold mirror images of the curve, about one diagonal or the other.
        let change = ((x ^ y) ^ right.wrapping_neg()) & up.wrapping_sub(1);
        (x, y) = (x ^ change, y ^ change);
    }
    key
}
