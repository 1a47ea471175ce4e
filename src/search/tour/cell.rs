//! A part of a tour as a small instance of its own: some edges are free, and the paths between them are fixed edges.

use std::collections::HashMap;

use super::places::Places;
use crate::problem::{Cost, Instance, Node, Tour};

/// An index into a cell's nodes.
pub type Id = u16;

/// Its nodes are numbered in the order of the tour.
pub struct Cell {
    pub nodes: Vec<Node>,
    pub instance: Instance,
    /// Whether the edge from each node to the next is fixed.
    fixed: Vec<bool>,
}

impl Cell {
    /// Frees the edges after these ascending positions. `None` if that leaves too little to search.
    pub fn new(places: &Places, tour: &Tour, cuts: impl IntoIterator<Item = usize>) -> Option<Self> {
        let (mut nodes, mut fixed) = (Vec::new(), Vec::new());
        for [a, b] in cuts
            .into_iter()
            .map(|cut| [tour.at(cut), tour.at(cut + 1)])
            .filter(|&[a, b]| !places.is_fixed(a, b))
        {
            if nodes.pop_if(|&mut last| last == a).is_some() {
                fixed.pop();
            }
            nodes.extend([a, b]);
            fixed.extend([false, true]);
        }
        if nodes.len() > 2 && nodes.first() == nodes.last() {
            nodes.pop();
            fixed.pop();
        }
        assert!(nodes.len() <= Id::MAX.into());
        let free = fixed.iter().filter(|&&fixed| !fixed).count();
        (free >= 2 && nodes.len() >= 4).then(|| Self { instance: places.instance.part(&nodes), nodes, fixed })
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn ids(&self) -> std::ops::Range<Id> {
        0..self.len() as Id
    }

    pub fn next(&self, id: Id) -> Id {
        if usize::from(id) + 1 == self.len() { 0 } else { id + 1 }
    }

    #[inline(always)]
    pub fn distance(&self, a: Id, b: Id) -> Cost {
        self.instance.distance(a.into(), b.into())
    }

    pub fn is_fixed(&self, a: Id, b: Id) -> bool {
        (self.next(a) == b && self.fixed[usize::from(a)]) || (self.next(b) == a && self.fixed[usize::from(b)])
    }

    /// The edges that the tour has now, fixed ones too.
    pub fn edges(&self) -> impl Iterator<Item = [Id; 2]> {
        self.ids().map(|id| [id, self.next(id)])
    }

    /// Those of the edges from each node to `others` of it that lie in the cell.
    pub fn edges_to<I: IntoIterator<Item = Node>>(&self, others: impl Fn(Node) -> I) -> Vec<[Id; 2]> {
        let ids: HashMap<Node, Id> = self.nodes.iter().copied().zip(self.ids()).collect();
        let inside = |(&node, id): (&Node, Id)| {
            others(node).into_iter().filter_map(|other| ids.get(&other)).map(move |&other| [id, other])
        };
        self.nodes.iter().zip(self.ids()).flat_map(inside).collect()
    }

    /// The edges that `order` removes, and those that it adds.
    pub fn difference(&self, order: &[Id]) -> [Vec<[u32; 2]>; 2] {
        let (mut kept, mut added) = (vec![false; self.len()], Vec::new());
        for (&a, &b) in order.iter().zip(order[1..].iter().chain(order)) {
            match (self.next(a) == b, self.next(b) == a) {
                (true, _) => kept[usize::from(a)] = true,
                (_, true) => kept[usize::from(b)] = true,
                _ => added.push([a.into(), b.into()]),
            }
        }
        [
            self.edges().zip(kept).filter(|(_, kept)| !kept).map(|(edge, _)| edge.map(u32::from)).collect(),
            added,
        ]
    }
}
