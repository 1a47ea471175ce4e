//! Splitting the difference between two orders of a region into pieces.

use rand::prelude::*;

use super::{End, Region, Step};
use crate::problem::{Cost, Instance, Node, Tour};
use crate::random::Random;

const OLD: usize = 0;
const NEW: usize = 1;

/// A closed walk whose edges are in turn removed from the solution and added to it.
/// It leaves every customer two edges, so any set of pieces gives cycles, though perhaps not the right ones.
///
/// The depot's degree is free: a loop there, removed or added, stands for a route opened or closed.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Piece {
    /// Each `[a, b]` is removed, and b is joined to the next one's a.
    pub removed: Vec<[Node; 2]>,
    pub gain: Cost,
}

/// The edges that only one of two orders has.
pub struct Difference {
    /// Each end's neighbours along `OLD` and `NEW` edges. The depot has no list.
    links: Vec<[Links; 2]>,
    depot: Option<End>,
}

/// One way to divide a difference into pieces, which costs less to make than the pieces themselves.
#[derive(Default)]
pub struct Split {
    /// The closed walks, one after the other. Each begins with an old edge.
    walks: Vec<End>,
    walk_ends: Vec<usize>,
    /// Equal for splits with the same pieces, in whatever order and direction they were found.
    pub fingerprint: u64,
}

#[derive(Clone, Copy, Default)]
struct Links {
    ends: [End; 2],
    count: u32,
}

impl Links {
    fn ends(&self) -> &[End] {
        &self.ends[..self.count as usize]
    }
}

impl Difference {
    pub fn new(region: &Region, order: &[Step]) -> Self {
        let depot = region.cargo.as_ref().map(|_| Region::DESTINATION);
        let mut difference = Self { links: vec![Default::default(); region.nodes.len()], depot };
        region.edges(&region.current).into_iter().for_each(|edge| difference.link(OLD, edge));
        for edge in region.edges(order) {
            if !difference.unlink(OLD, edge) {
                difference.link(NEW, edge);
            }
        }
        difference
    }

    /// An edge from each of its ends that has a list.
    fn directions(&self, [a, b]: [End; 2]) -> impl Iterator<Item = (usize, End)> + use<> {
        let depot = self.depot;
        [(a, b), (b, a)]
            .into_iter()
            .filter(move |&(from, _)| Some(from) != depot)
            .map(|(from, to)| (from as usize, to))
    }

    fn link(&mut self, side: usize, edge: [End; 2]) {
        for (from, to) in self.directions(edge) {
            let links = &mut self.links[from][side];
            links.ends[links.count as usize] = to;
            links.count += 1;
        }
    }

    /// Returns whether the edge was there.
    fn unlink(&mut self, side: usize, edge: [End; 2]) -> bool {
        self.directions(edge).all(|(from, to)| {
            let links = &mut self.links[from][side];
            let Some(slot) = links.ends().iter().position(|&end| end == to) else { return false };
            links.count -= 1;
            links.ends[slot] = links.ends[links.count as usize];
            true
        })
    }

    /// The ends that lose both their edges. A walk has a choice at each, so the split is not unique.
    pub fn forks(&self) -> usize {
        self.links.iter().filter(|links| links[OLD].count == 2).count()
    }

    /// `count` random splits.
    pub fn draw_splits(&self, count: usize, random: &mut Random) -> Vec<Split> {
        let is_linked = |end: &End| self.links[*end as usize].iter().any(|links| links.count > 0);
        let linked_ends: Vec<_> = (0..self.links.len() as End).filter(is_linked).collect();
        let mut remainder = Self { links: Vec::new(), depot: self.depot };
        let mut walk = Vec::new();
        let draw_split = |_| {
            remainder.links.clone_from(&self.links);
            let offset = random.random_range(0..(self.links.len() as End).max(1));
            let (before, after) = linked_ends.split_at(linked_ends.partition_point(|&end| end < offset));
            remainder.consume(after.iter().chain(before).copied(), &mut walk, random)
        };
        (0..count).map(draw_split).collect()
    }

    /// Walks from the depot while it has edges left, and then from each of `ends`.
    fn consume(
        &mut self,
        ends: impl Iterator<Item = End> + Clone,
        walk: &mut Vec<End>,
        random: &mut Random,
    ) -> Split {
        let mut split = Split::default();
        if let Some(depot) = self.depot {
            for (end, side) in ends.clone().flat_map(|end| [(end, OLD), (end, NEW)]) {
                while self.links[end as usize][side].ends().contains(&depot) {
                    self.unlink(side, [end, depot]);
                    walk.clear();
                    walk.extend(std::iter::repeat_n(depot, 1 + side).chain([end]));
                    self.trace(walk, random, &mut split);
                }
            }
        }
        for end in ends {
            if self.links[end as usize][OLD].count > 0 {
                walk.clear();
                walk.push(end);
                self.trace(walk, random, &mut split);
            }
        }
        split
    }

    /// Extends `walk`, whose even steps are old edges, and cuts off a piece whenever it closes.
    fn trace(&mut self, walk: &mut Vec<End>, random: &mut Random, split: &mut Split) {
        loop {
            let (step, here) = (walk.len() - 1, walk[walk.len() - 1]);
            let Some(&next) = self.links[here as usize][step % 2].ends().choose(random) else { return };
            self.unlink(step % 2, [here, next]);
            if Some(next) == self.depot {
                walk.extend((step % 2 == OLD).then_some(next));
                return split.push_walk(walk, 0);
            }
            // The walk closes where it left `next` by the kind of edge that it now needs.
            match ((step + 1) % 2..step).step_by(2).find(|&earlier| walk[earlier] == next) {
                Some(earlier) => {
                    split.push_walk(&walk[earlier..], earlier % 2);
                    walk.truncate(earlier + 1);
                }
                None => walk.push(next),
            }
        }
    }
}

impl Split {
    /// Adds a closed `walk` whose first old edge leaves `walk[first]`.
    fn push_walk(&mut self, walk: &[End], first: usize) {
        // SplitMix64's finaliser.
        let hash = |value: u64| {
            let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
            value ^ value >> 31
        };
        let hash_edge = |(&a, &b): (&End, &End)| hash(u64::from(a.min(b)) << 32 | u64::from(a.max(b)));
        let edges = walk.iter().zip(walk[1..].iter().chain(&walk[..1]));
        self.fingerprint =
            self.fingerprint.wrapping_add(hash(edges.map(hash_edge).fold(0, u64::wrapping_add)));
        self.walks.extend_from_slice(&walk[first..]);
        self.walks.extend_from_slice(&walk[..first]);
        self.walk_ends.push(self.walks.len());
    }

    fn get_walks(&self) -> impl Iterator<Item = &[End]> {
        self.walk_ends.iter().scan(0, |start, &end| Some(&self.walks[std::mem::replace(start, end)..end]))
    }

    pub fn compute_gains(&self, instance: &Instance, nodes: &[Node]) -> impl Iterator<Item = Cost> {
        let get_length = move |a: End, b: End| instance.distance(nodes[a as usize], nodes[b as usize]);
        self.get_walks().map(move |walk| {
            let next_starts = walk[2..].iter().step_by(2).chain(&walk[..1]);
            walk.as_chunks()
                .0
                .iter()
                .zip(next_starts)
                .map(|(&[a, b], &next)| get_length(a, b) - get_length(b, next))
                .sum()
        })
    }

    pub fn build_pieces(&self, instance: &Instance, nodes: &[Node]) -> Vec<Piece> {
        let build_piece = |(walk, gain): (&[End], Cost)| Piece {
            removed: walk.as_chunks().0.iter().map(|edge| edge.map(|end| nodes[end as usize])).collect(),
            gain,
        };
        self.get_walks().zip(self.compute_gains(instance, nodes)).map(build_piece).collect()
    }
}

impl Piece {
    /// The pieces of a change to a tour. Its edges are given by indices into `nodes`.
    pub fn between(
        instance: &Instance,
        nodes: &[Node],
        [removed, added]: [Vec<[End; 2]>; 2],
        random: &mut Random,
    ) -> Vec<Self> {
        let mut difference = Difference { links: vec![Default::default(); nodes.len()], depot: None };
        removed.into_iter().for_each(|edge| difference.link(OLD, edge));
        added.into_iter().for_each(|edge| difference.link(NEW, edge));
        difference.draw_splits(1, random)[0].build_pieces(instance, nodes)
    }

    pub fn between_tours(instance: &Instance, old: &Tour, new: &Tour, random: &mut Random) -> Vec<Self> {
        let only_in = |own: &Tour, other: &Tour| {
            let edges = (0..own.nodes()).map(|position| [own.at(position), own.at(position + 1)]);
            edges
                .filter(|&[a, b]| {
                    other.at(other.position(a) + 1) != b && other.at(other.position(b) + 1) != a
                })
                .collect()
        };
        Self::between(
            instance,
            &(0..old.nodes() as Node).collect::<Vec<_>>(),
            [only_in(old, new), only_in(new, old)],
            random,
        )
    }
}
