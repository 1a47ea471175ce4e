//! Whether a set of pieces leaves a feasible solution, judged from their cuts alone.

use super::layout::{Cut, Layout};
use super::pieces::Piece;
use crate::problem::{Load, Node};

/// Cut i has the ports 2i before it and 2i + 1 after it. A fragment runs from a port to the next, or to the depot.
pub struct Junctions {
    /// Ascending.
    pub cuts: Vec<Cut>,
    /// The edge that each cut removes.
    pub edges: Vec<[Node; 2]>,
    /// The pieces whose edges the solution still has.
    pub present: Vec<usize>,
    ports: Vec<Port>,
    capacity: Option<Load>,
}

#[derive(Clone, Copy, Default)]
struct Port {
    piece: usize,
    /// The port to which that piece joins this one.
    joined: usize,
    /// The port at the other end of this one's fragment, unless that is the depot.
    across: Option<usize>,
    /// The fragment's load.
    load: Load,
}

impl Junctions {
    /// Each piece comes with the number by which it is to be known.
    pub fn new<'a>(layout: &dyn Layout, pieces: impl Iterator<Item = (usize, &'a Piece)>) -> Self {
        let (depot, capacity) = layout.vehicle().unzip();
        // (cut, whether it is flipped, index in the pieces' own order, edge)
        let mut located: Vec<(Cut, bool, usize, [Node; 2])> = Vec::new();
        let mut kept = Vec::new();
        for (number, piece) in pieces {
            let first = located.len();
            let is_present = piece.removed.iter().all(|&edge| {
                let index = located.len();
                // Removing the loop at the depot cuts open an empty route. Only edges at the depot can come twice.
                let unused = |(cut, _): &(Cut, bool)| {
                    !depot.is_some_and(|depot| edge.contains(&depot))
                        || located.iter().all(|other| other.0 != *cut)
                };
                let place = if edge[0] == edge[1] {
                    Some((Cut { route: u32::MAX - index as u32, position: 0 }, false))
                } else {
                    layout.locate(edge).into_iter().flatten().find(unused)
                };
                place.map(|(cut, flipped)| located.push((cut, flipped, index, edge))).is_some()
            });
            if is_present { kept.push((number, first..located.len())) } else { located.truncate(first) }
        }
        located.sort_unstable_by_key(|located| located.0);

        // The port at node a of each removed edge [a, b].
        let mut first_ports = vec![0; located.len()];
        for (rank, &(_, flipped, index, _)) in located.iter().enumerate() {
            first_ports[index] = 2 * rank + usize::from(flipped);
        }
        let (cuts, edges): (Vec<_>, _) = located.into_iter().map(|(cut, _, _, edge)| (cut, edge)).unzip();
        let mut ports = fragments(layout, &cuts);
        for (piece, range) in kept.iter().cloned() {
            let firsts = &first_ports[range];
            for (&first, &next) in firsts.iter().zip(firsts.iter().cycle().skip(1)) {
                for (port, joined) in [(first ^ 1, next), (next, first ^ 1)] {
                    ports[port] = Port { piece, joined, ..ports[port] };
                }
            }
        }
        Self { cuts, edges, present: kept.iter().map(|kept| kept.0).collect(), ports, capacity }
    }

    /// The ports at which a walk that leaves by `exit` enters its fragments, once the `applied` pieces are.
    /// It ends at the depot, or on entering the fragment that it began from.
    pub fn walk(&self, exit: usize, applied: impl Fn(usize) -> bool) -> impl Iterator<Item = usize> {
        let join = move |port: usize| {
            if applied(self.ports[port].piece) { self.ports[port].joined } else { port ^ 1 }
        };
        std::iter::successors(Some(join(exit)), move |&entry| {
            self.ports[entry].across.filter(|&next| next != exit).map(&join)
        })
    }

    /// The cycles into which the `applied` pieces break a tour, and the pieces that touch more than one.
    pub fn cycles(&self, applied: impl Fn(usize) -> bool) -> (usize, Vec<usize>) {
        let (mut cycle_of, mut count) = (vec![0; self.ports.len()], 0);
        for first in 0..self.ports.len() {
            if cycle_of[first] == 0 {
                count += 1;
                for entry in self.walk(first, &applied) {
                    (cycle_of[entry], cycle_of[self.ports[entry].across.unwrap_or(entry)]) = (count, count);
                }
            }
        }
        let bridges = self.ports.iter().enumerate().filter(|&(index, port)| {
            count > 1 && (cycle_of[index] != cycle_of[index ^ 1] || cycle_of[index] != cycle_of[port.joined])
        });
        let mut pieces: Vec<_> = bridges.map(|(_, port)| port.piece).collect();
        pieces.sort_unstable();
        pieces.dedup();
        (count, pieces)
    }

    /// The ports whose fragments lead to the depot.
    pub fn stubs(&self) -> impl Iterator<Item = usize> {
        (0..self.ports.len()).filter(|&port| self.ports[port].across.is_none())
    }

    pub fn is_feasible(&self, applied: impl Fn(usize) -> bool) -> bool {
        let Some(capacity) = self.capacity else { return self.walk(0, applied).count() == self.cuts.len() };
        // Each route is walked from both its ends. A cycle that misses the depot is never reached.
        let mut entered = 0;
        let fits = |stub: usize| {
            let loads = self.walk(stub, &applied).inspect(|_| entered += 1).map(|port| self.ports[port].load);
            self.ports[stub].load + loads.sum::<Load>() <= capacity
        };
        self.stubs().all(fits) && entered == self.ports.len()
    }
}

/// The ports of ascending `cuts`, with their fragments but not yet their pieces.
fn fragments(layout: &dyn Layout, cuts: &[Cut]) -> Vec<Port> {
    let mut ports: Vec<_> =
        cuts.iter().flat_map(|&cut| layout.loads(cut)).map(|load| Port { load, ..Port::default() }).collect();
    let mut link = |before: usize, after: usize| {
        let load = ports[2 * after].load - layout.loads(cuts[before])[0];
        for (port, across) in [(2 * before + 1, 2 * after), (2 * after, 2 * before + 1)] {
            ports[port] = Port { across: Some(across), load, ..Port::default() };
        }
    };
    (1..cuts.len()).filter(|&i| cuts[i - 1].route == cuts[i].route).for_each(|i| link(i - 1, i));
    if layout.vehicle().is_none() && !cuts.is_empty() {
        link(cuts.len() - 1, 0);
    }
    ports
}
