//! The symmetric instance that the tour search works on in an instance's stead.

use crate::problem::{Instance, Node, Tour};
use crate::spatial::curve_order;

const NONE: Node = Node::MAX;

/// Nodes at one point are one place, and places are numbered along a space-filling curve, so that neighbours lie
/// together in memory. If costs are asymmetric, place p is split into the nodes 2p, to arrive, and 2p + 1, to leave.
pub struct Places {
    pub instance: Instance,
    /// Each node's neighbours along fixed edges, or nothing if there are none.
    partners: Vec<[Node; 2]>,
    /// The original nodes, place by place, and where each place's begin.
    members: Vec<Node>,
    starts: Vec<u32>,
    is_split: bool,
}

impl Places {
    pub fn new(original: &Instance) -> Self {
        let members = curve_order(original);
        let is_same = |a: Node, b: Node| original.fixed_edges().is_empty() && original.coincide(a, b);
        let is_start = |&at: &u32| at == 0 || !is_same(members[at as usize - 1], members[at as usize]);
        let mut starts: Vec<u32> = (0..members.len() as u32).filter(is_start).collect();
        let firsts: Vec<_> = starts.iter().map(|&start| members[start as usize]).collect();
        starts.push(members.len() as u32);
        let (instance, is_split) = (original.part(&firsts), !original.is_symmetric());
        let mut places = Self { instance, partners: Vec::new(), members, starts, is_split };

        let place_of = places.place_of();
        let fixed =
            original.fixed_edges().iter().map(|edge| edge.map(|node| place_of[node as usize])).collect();
        places.instance = places.instance.with_fixed_edges(fixed).expect("they were valid before");
        if is_split {
            places.instance = places.instance.split();
        }
        for &[a, b] in places.instance.fixed_edges() {
            places.partners.resize(places.instance.nodes(), [NONE; 2]);
            for (node, partner) in [(a, b), (b, a)] {
                places.partners[node as usize] = [partner, places.partners[node as usize][0]];
            }
        }
        places
    }

    fn members(&self, place: Node) -> &[Node] {
        &self.members[self.starts[place as usize] as usize..self.starts[place as usize + 1] as usize]
    }

    fn place_of(&self) -> Vec<Node> {
        let mut place_of = vec![0; self.members.len()];
        for place in 0..self.starts.len() as Node - 1 {
            self.members(place).iter().for_each(|&node| place_of[node as usize] = place);
        }
        place_of
    }

    pub fn is_fixed(&self, a: Node, b: Node) -> bool {
        self.partners.get(a as usize).is_some_and(|partners| partners.contains(&b))
    }

    /// The nodes in their own order, but with each chain of fixed edges kept whole.
    pub fn curve(&self) -> Tour {
        let n = self.instance.nodes();
        let partners = |node: Node| self.partners.get(node as usize).copied().unwrap_or([NONE; 2]);
        let is_head = |&node: &Node| partners(node)[1] == NONE && !(self.is_split && node % 2 == 1);
        let (mut order, mut seen) = (Vec::with_capacity(n), vec![false; n]);
        // There is no head if the fixed edges are a whole tour.
        for head in (0..n as Node).filter(is_head).chain([0]) {
            let mut next = Some(head).filter(|&head| !seen[head as usize]);
            while let Some(node) = next {
                seen[node as usize] = true;
                order.push(node);
                next = partners(node).into_iter().find(|&other| other != NONE && !seen[other as usize]);
            }
        }
        Tour::new(order, n).expect("every node is on one chain")
    }

    /// Visits each place where the original tour first does.
    pub fn enter(&self, tour: &Tour) -> Tour {
        let (place_of, mut seen) = (self.place_of(), vec![false; self.starts.len()]);
        let places = tour
            .order()
            .iter()
            .map(|&node| place_of[node as usize])
            .filter(|&place| !std::mem::replace(&mut seen[place as usize], true));
        let order = if self.is_split {
            places.flat_map(|place| [2 * place, 2 * place + 1]).collect()
        } else {
            places.collect()
        };
        Tour::new(order, self.instance.nodes()).expect("each place was taken once")
    }

    pub fn leave(&self, tour: &Tour) -> Tour {
        let mut places = tour.order().to_vec();
        if self.is_split {
            if tour.at(tour.position(0) + 1) != 1 {
                places.reverse();
            }
            places = places.into_iter().filter(|node| node % 2 == 0).map(|node| node / 2).collect();
        }
        let order = places.into_iter().flat_map(|place| self.members(place)).copied().collect();
        Tour::new(order, self.members.len()).expect("each node has one place")
    }
}
