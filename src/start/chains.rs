//! Paths that grow by joining their ends, as in the greedy tour and the savings method.

use crate::problem::Node;

pub struct Chains<T> {
    /// Each node's two neighbours, of which `none` comes last.
    links: Vec<[T; 2]>,
    /// Stale except at the ends.
    other_ends: Vec<T>,
    none: T,
}

fn index(node: impl Into<Node>) -> usize {
    node.into() as usize
}

impl<T: Copy + Eq + Into<Node>> Chains<T> {
    /// Each of `nodes`, which count from 0, is a chain of its own. `none` is never joined.
    pub fn new(nodes: Vec<T>, none: T) -> Self {
        Self { links: vec![[none; 2]; nodes.len()], other_ends: nodes, none }
    }

    pub fn is_end(&self, node: T) -> bool {
        self.links[index(node)][1] == self.none
    }

    pub fn other_end(&self, end: T) -> T {
        self.other_ends[index(end)]
    }

    /// Returns the new chain's ends. Does nothing unless a and b end two chains.
    pub fn join(&mut self, [a, b]: [T; 2]) -> Option<[T; 2]> {
        let [far_a, far_b] = [a, b].map(|node| self.other_end(node));
        (a != b && far_a != b && self.is_end(a) && self.is_end(b)).then(|| {
            for (node, neighbour, far, other_far) in [(a, b, far_a, far_b), (b, a, far_b, far_a)] {
                self.links[index(node)] = [neighbour, self.links[index(node)][0]];
                self.other_ends[index(far)] = other_far;
            }
            [far_a, far_b]
        })
    }

    /// The nodes of a chain, from one of its ends.
    pub fn follow(&self, end: T) -> Vec<T> {
        let step = |&(previous, node): &(T, T)| {
            let mut links = self.links[index(node)].into_iter();
            links.find(|&next| next != previous && next != self.none).map(|next| (node, next))
        };
        std::iter::successors(Some((self.none, end)), step).map(|(_, node)| node).collect()
    }
}
