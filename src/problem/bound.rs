//! The Held-Karp lower bound: a fixed yardstick for gaps that needs no solver.

use super::{Cost, Instance, Node};

const ASCENT_STEPS: usize = 300;

/// A length, in cost units, that no tour is below. `upper` is any tour's cost.
/// Time and memory are quadratic, so this is for about a thousand nodes.
pub fn lower_bound(instance: &Instance, upper: Cost) -> f64 {
    let n = instance.nodes();
    if n <= 3 {
        return upper as f64;
    }
    let distances: Vec<f64> =
        (0..n * n).map(|pair| instance.distance((pair / n) as Node, (pair % n) as Node) as f64).collect();
    let (mut penalties, mut direction) = (vec![0.0; n], vec![0.0; n]);
    let mut best = 0f64;
    for step in 0..ASCENT_STEPS {
        let (length, excess_degrees) = one_tree(&distances, &penalties);
        best = best.max(length - 2.0 * penalties.iter().sum::<f64>());
        let size = 0.3 * upper as f64 / n as f64 * 0.98f64.powi(step as i32);
        for ((penalty, direction), excess) in penalties.iter_mut().zip(&mut direction).zip(excess_degrees) {
            *direction = 0.5 * (*direction + excess);
            *penalty += size * *direction;
        }
    }
    best
}

/// The shortest tree over nodes 1.. plus node 0's two cheapest edges: its length, and each degree less 2.
fn one_tree(distances: &[f64], penalties: &[f64]) -> (f64, Vec<f64>) {
    let n = penalties.len();
    let weight = |a: usize, b: usize| distances[a * n + b] + penalties[a] + penalties[b];
    let (mut length, mut excess) = (0.0, vec![-2.0; n]);
    let mut link = |a: usize, b: usize| {
        length += weight(a, b);
        excess[a] += 1.0;
        excess[b] += 1.0;
    };
    // Prim: (node, its nearest node in the tree, the weight between them).
    let mut outside: Vec<_> = (2..n).map(|node| (node, 1, f64::INFINITY)).collect();
    let mut newest = 1;
    while !outside.is_empty() {
        let mut cheapest = (0, f64::INFINITY);
        for (slot, (node, parent, reach)) in outside.iter_mut().enumerate() {
            if weight(newest, *node) < *reach {
                (*parent, *reach) = (newest, weight(newest, *node));
            }
            if *reach < cheapest.1 {
                cheapest = (slot, *reach);
            }
        }
        let (node, parent, _) = outside.swap_remove(cheapest.0);
        link(node, parent);
        newest = node;
    }
    let mut others: Vec<_> = (1..n).collect();
    others.select_nth_unstable_by(1, |&a, &b| weight(0, a).total_cmp(&weight(0, b)));
    others[..2].iter().for_each(|&other| link(0, other));
    (length, excess)
}
