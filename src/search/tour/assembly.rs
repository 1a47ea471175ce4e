//! Applying one piece of another tour, and joining the subtours that this leaves (Nagata and Kobayashi 2013).

use super::candidates::Graph;
use super::cell::{Cell, Id};
use crate::problem::Cost;
use crate::region::Piece;

/// Each node's two neighbours, in no order.
pub type Links = Vec<[Id; 2]>;

/// A change to a tour.
#[derive(Clone, Default)]
pub struct Change {
    pub removed: Vec<[Id; 2]>,
    pub added: Vec<[Id; 2]>,
    pub gain: Cost,
}

/// A tour on which changes are tried.
pub struct Assembly<'a> {
    cell: &'a Cell,
    graph: &'a Graph,
    pub links: Links,
    pub order: Vec<Id>,
    positions: Vec<Id>,
    /// The ascending positions after which the piece cuts. Segment i ends at cut i.
    cuts: Vec<usize>,
    /// Each segment's subtour, named after one of its segments.
    subtours: Vec<usize>,
    /// The nodes of the subtour that is being joined.
    members: Vec<Id>,
    is_member: Vec<bool>,
}

pub fn links_of(order: &[Id]) -> Links {
    let mut links = vec![[0; 2]; order.len()];
    for (&a, &b) in order.iter().zip(order[1..].iter().chain(order)) {
        (links[usize::from(a)][1], links[usize::from(b)][0]) = (b, a);
    }
    links
}

impl<'a> Assembly<'a> {
    pub fn new(cell: &'a Cell, graph: &'a Graph, links: Links) -> Self {
        let (order, is_member) = (vec![0; links.len()], vec![false; links.len()]);
        let mut assembly = Self {
            cell,
            graph,
            links,
            positions: order.clone(),
            order,
            cuts: Vec::new(),
            subtours: Vec::new(),
            members: Vec::new(),
            is_member,
        };
        assembly.index();
        assembly
    }

    fn index(&mut self) {
        let (mut previous, mut node) = (self.links[0][0], 0);
        for (position, place) in (0..).zip(&mut self.order) {
            let [a, b] = self.links[usize::from(node)];
            (*place, self.positions[usize::from(node)]) = (node, position);
            (previous, node) = (node, a ^ b ^ previous);
        }
    }

    /// Takes out the first edges, and then puts in the second.
    fn relink(&mut self, out: &[[Id; 2]], into: &[[Id; 2]]) {
        let mut replace = |node: Id, old: Id, new: Id| {
            let links = &mut self.links[usize::from(node)];
            links[usize::from(links[0] != old)] = new;
        };
        out.iter().for_each(|&[a, b]| _ = (replace(a, b, Id::MAX), replace(b, a, Id::MAX)));
        into.iter().for_each(|&[a, b]| _ = (replace(a, Id::MAX, b), replace(b, Id::MAX, a)));
    }

    pub fn commit(&mut self, change: &Change) {
        self.relink(&change.removed, &change.added);
        self.index();
    }

    fn subtour(&self, node: Id) -> usize {
        let position = usize::from(self.positions[usize::from(node)]);
        *self.subtours.get(self.cuts.partition_point(|&cut| cut < position)).unwrap_or(&self.subtours[0])
    }

    fn unite(&mut self, [a, b]: [Id; 2]) {
        let (kept, gone) = (self.subtour(a), self.subtour(b));
        self.subtours
            .iter_mut()
            .for_each(|subtour| *subtour = if *subtour == gone { kept } else { *subtour });
    }

    /// The two stretches of the order that make up a segment. Only the first segment wraps round.
    fn segment(&self, index: usize) -> [std::ops::Range<usize>; 2] {
        match index.checked_sub(1) {
            Some(before) => [self.cuts[before] + 1..self.cuts[index] + 1, 0..0],
            None => [0..self.cuts[0] + 1, self.cuts[self.cuts.len() - 1] + 1..self.order.len()],
        }
    }

    /// Leaves in `change` what applying `piece` and mending the tour would do, and returns whether that can be done.
    pub fn try_piece(&mut self, piece: &Piece, change: &mut Change) -> bool {
        let (n, edges) = (self.order.len(), piece.removed.iter().map(|edge| edge.map(|node| node as Id)));
        let has = |[a, b]: [Id; 2]| self.links[usize::from(a)].contains(&b);
        change.removed.splice(.., edges.clone());
        change
            .added
            .splice(.., edges.clone().zip(edges.cycle().skip(1)).map(|(edge, next)| [edge[1], next[0]]));
        change.gain = piece.gain;
        if !change.removed.iter().all(|&edge| has(edge)) || change.added.iter().any(|&edge| has(edge)) {
            return false;
        }
        self.cuts.clear();
        self.cuts.extend(change.removed.iter().map(|edge| {
            let [a, b] = edge.map(|node| usize::from(self.positions[usize::from(node)]));
            if a.abs_diff(b) == 1 { a.min(b) } else { n - 1 }
        }));
        self.cuts.sort_unstable();
        self.subtours.splice(.., 0..self.cuts.len());
        change.added.iter().for_each(|&edge| self.unite(edge));
        self.relink(&change.removed, &change.added);
        let mut is_possible = true;
        while is_possible && self.subtours.iter().any(|&subtour| subtour != self.subtours[0]) {
            is_possible = self.join_smallest(change);
        }
        self.relink(&change.added, &change.removed);
        is_possible
    }

    /// Joins the smallest subtour to another by the cheapest exchange of two edges, if there is one.
    fn join_smallest(&mut self, change: &mut Change) -> bool {
        let mut sizes = vec![0; self.cuts.len()];
        (0..self.cuts.len()).for_each(|index| {
            sizes[self.subtours[index]] += self.segment(index).iter().map(|range| range.len()).sum::<usize>()
        });
        let smallest = (0..sizes.len()).filter(|&index| sizes[index] > 0).min_by_key(|&index| sizes[index]);
        self.members.clear();
        for index in (0..self.cuts.len()).filter(|&index| Some(self.subtours[index]) == smallest) {
            self.segment(index)
                .into_iter()
                .for_each(|range| self.members.extend_from_slice(&self.order[range]));
        }
        self.members.iter().for_each(|&node| self.is_member[usize::from(node)] = true);
        let (cell, mut best) = (self.cell, (Cost::MAX, [0; 4]));
        for &a in &self.members {
            for &c in self.graph.of(a).iter().filter(|&&c| !self.is_member[usize::from(c)]) {
                let bridge = cell.distance(a, c);
                for b in self.links[usize::from(a)] {
                    let open = bridge - cell.distance(a, b);
                    for d in self.links[usize::from(c)] {
                        let cost = open - cell.distance(c, d) + cell.distance(b, d);
                        if cost < best.0 && !cell.is_fixed(a, b) && !cell.is_fixed(c, d) {
                            best = (cost, [a, b, c, d]);
                        }
                    }
                }
            }
        }
        self.members.iter().for_each(|&node| self.is_member[usize::from(node)] = false);
        let (cost, [a, b, c, d]) = best;
        if cost == Cost::MAX {
            return false;
        }
        self.relink(&[[a, b], [c, d]], &[[a, c], [b, d]]);
        self.unite([a, c]);
        change.gain -= cost;
        [[a, b], [c, d]]
            .into_iter()
            .for_each(|edge| cancel_or_push(&mut change.added, &mut change.removed, edge));
        [[a, c], [b, d]]
            .into_iter()
            .for_each(|edge| cancel_or_push(&mut change.removed, &mut change.added, edge));
        true
    }
}

fn cancel_or_push(opposite: &mut Vec<[Id; 2]>, own: &mut Vec<[Id; 2]>, [a, b]: [Id; 2]) {
    match opposite.iter().position(|&edge| edge == [a, b] || edge == [b, a]) {
        Some(index) => _ = opposite.swap_remove(index),
        None => own.push([a, b]),
    }
}
