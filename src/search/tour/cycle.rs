//! A cell's tour under penalised costs.
//!
//! The order is a plain array, and an exchange rewrites all but its longest segment. That costs O(cell) at worst,
//! whatever the size of the instance.

use super::cell::{Cell, Id};
use super::exchange::{Exchange, Segment};
use crate::problem::Cost;

/// The cost of a fixed edge, so that removing it spoils any gain.
pub const FIXED: Cost = Cost::MIN / 8;

#[derive(Clone, Copy)]
pub struct Link {
    pub node: Id,
    pub cost: Cost,
}

pub struct Cycle<'a> {
    pub cell: &'a Cell,
    /// Distances are multiplied by this, so that whole-number penalties are fine enough.
    pub precision: Cost,
    penalties: Vec<Cost>,
    /// Each node's two neighbours, in no order.
    pub links: Vec<[Link; 2]>,
    pub order: Vec<Id>,
    positions: Vec<Id>,
    scratch: Vec<Id>,
}

impl<'a> Cycle<'a> {
    pub fn new(cell: &'a Cell, order: Vec<Id>, penalties: &[f32], precision: Cost) -> Self {
        let (n, mut positions) = (cell.len(), vec![0; cell.len()]);
        (0..).zip(&order).for_each(|(position, &node)| positions[usize::from(node)] = position);
        let penalties = penalties.iter().map(|&penalty| (penalty * precision as f32) as Cost).collect();
        let mut cycle =
            Self { cell, precision, penalties, links: Vec::new(), order, positions, scratch: Vec::new() };
        let links = |node: Id| {
            [n - 1, 1].map(|step| cycle.order[(cycle.position(node) + step) % n]).map(|other| Link {
                node: other,
                cost: if cell.is_fixed(node, other) { FIXED } else { cycle.cost(node, other) },
            })
        };
        cycle.links = cell.ids().map(links).collect();
        cycle
    }

    #[inline(always)]
    pub fn cost(&self, a: Id, b: Id) -> Cost {
        self.cell.distance(a, b) * self.precision
            + self.penalties[usize::from(a)]
            + self.penalties[usize::from(b)]
    }

    pub fn position(&self, node: Id) -> usize {
        self.positions[usize::from(node)].into()
    }

    /// Whether `b` comes straight after `a`.
    pub fn leads(&self, a: Id, b: Id) -> bool {
        self.position(b) == self.position(a) + 1
            || self.position(b) + self.order.len() == self.position(a) + 1
    }

    /// Returns the gain.
    pub fn apply(&mut self, exchange: &Exchange) -> Cost {
        let (n, count) = (self.order.len(), exchange.len / 2);
        let segments = exchange.segments(&self.positions).expect("the exchange leaves one cycle");
        let longest = (0..count).max_by_key(|&index| segments[index].length).expect("there are segments");
        let kept = segments[longest];
        self.scratch.clear();
        for step in 1..count {
            let index = if kept.forward { longest + step } else { longest + count - step };
            let (Segment { start, length, forward }, filled) =
                (segments[index.checked_sub(count).unwrap_or(index)], self.scratch.len());
            self.scratch.extend_from_slice(&self.order[start..n.min(start + length)]);
            if start + length > n {
                self.scratch.extend_from_slice(&self.order[..start + length - n]);
            }
            if forward != kept.forward {
                self.scratch[filled..].reverse();
            }
        }
        let start = (kept.start + kept.length).checked_sub(n).unwrap_or(kept.start + kept.length);
        let (head, wrapped) = self.scratch.split_at(self.scratch.len().min(n - start));
        for (start, nodes) in [(start, head), (0, wrapped)] {
            self.order[start..start + nodes.len()].copy_from_slice(nodes);
            (start as Id..)
                .zip(nodes)
                .for_each(|(position, &node)| self.positions[usize::from(node)] = position);
        }

        let mut doubled_gain = 0;
        for (index, &node) in exchange.ends[..exchange.len].iter().enumerate() {
            let other = exchange.ends[exchange.joined(index)];
            let (new, links) =
                (Link { node: other, cost: self.cost(node, other) }, &mut self.links[usize::from(node)]);
            doubled_gain +=
                std::mem::replace(&mut links[usize::from(links[0].node != exchange.ends[index ^ 1])], new)
                    .cost
                    - new.cost;
        }
        doubled_gain / 2
    }
}
