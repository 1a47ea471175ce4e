//! Breeding tours by edge assembly (Nagata and Kobayashi 2013). Each tour takes over those pieces of another that
//! gain most for the least loss of diversity, which is measured as the entropy of the population's edges.

use rand::prelude::*;
use rayon::prelude::*;

use super::assembly::{Assembly, Change, Links, links_of};
use super::candidates::Graph;
use super::cell::{Cell, Id};
use crate::problem::{Cost, Node};
use crate::random::{Random, stream};
use crate::region::Piece;
use crate::stop::Stop;

/// A tour takes the best of every so many pieces, and at most about so many from one cross.
const RIVALS: usize = 10;
const MOST_TAKEN: usize = 15;

pub struct Population<'a> {
    cell: &'a Cell,
    graph: &'a Graph,
    tours: Vec<(Cost, Links)>,
    /// For each edge, under its lower end: the other end, and how many tours have it.
    counts: Vec<Vec<(Id, u16)>>,
    /// What an edge adds to the entropy, by its count.
    entropy: Vec<f32>,
}

impl<'a> Population<'a> {
    pub fn new(cell: &'a Cell, graph: &'a Graph, orders: &[Vec<Id>]) -> Self {
        let share = |count: usize| (count as f32 / orders.len() as f32).max(1e-9);
        let entropy = (0..orders.len() + 2).map(|count| -share(count) * share(count).ln()).collect();
        let mut population =
            Self { cell, graph, tours: Vec::new(), counts: vec![Vec::new(); cell.len()], entropy };
        for order in orders {
            let edges = order.iter().zip(order[1..].iter().chain(order));
            edges.clone().for_each(|(&a, &b)| population.tally([a, b], 1));
            population.tours.push((edges.map(|(&a, &b)| cell.distance(a, b)).sum(), links_of(order)));
        }
        population
    }

    fn tally(&mut self, [a, b]: [Id; 2], change: i16) {
        let counts = &mut self.counts[usize::from(a.min(b))];
        match counts.iter_mut().find(|(other, _)| *other == a.max(b)) {
            Some((_, count)) => *count = count.wrapping_add_signed(change),
            None => counts.push((a.max(b), 1)),
        }
    }

    /// Gain for each unit of entropy lost.
    fn merit(&self, change: &Change) -> f32 {
        let loss = |&[a, b]: &[Id; 2], step: isize| {
            let count = self.counts[usize::from(a.min(b))]
                .iter()
                .find(|(other, _)| *other == a.max(b))
                .map_or(0, |(_, count)| usize::from(*count));
            self.entropy[count] - self.entropy[count.saturating_add_signed(step)]
        };
        let lost: f32 = change
            .removed
            .iter()
            .map(|edge| loss(edge, -1))
            .chain(change.added.iter().map(|edge| loss(edge, 1)))
            .sum();
        change.gain as f32 / lost.max(1e-6)
    }

    /// The first tour after taking pieces of the second, and the changes that this made.
    fn cross(&self, own: &Links, other: &Links, stop: &Stop, random: &mut Random) -> (Links, Vec<Change>) {
        if stop.is_due() {
            return (own.clone(), Vec::new());
        }
        let differing: Vec<Node> = (0..)
            .zip(own.iter().zip(other))
            .filter(|(_, (a, b))| a != b && **a != [b[1], b[0]])
            .map(|(node, _)| node)
            .collect();
        let mut ends = vec![0; own.len()];
        (0..).zip(&differing).for_each(|(end, &node)| ends[node as usize] = end);
        let only_in = |own: &Links, other: &Links| {
            let edges = differing.iter().flat_map(|&a| own[a as usize].map(|b| (a as usize, b)));
            edges
                .filter(|&(a, b)| a < b.into() && !other[a].contains(&b))
                .map(|(a, b)| [ends[a], ends[usize::from(b)]])
                .collect()
        };
        let mut pieces = Piece::between(
            &self.cell.instance,
            &differing,
            [only_in(own, other), only_in(other, own)],
            random,
        );
        pieces.shuffle(random);

        let (mut assembly, mut changes, mut trial) =
            (Assembly::new(self.cell, self.graph, own.clone()), Vec::new(), Change::default());
        for rivals in pieces.chunks(RIVALS.max(pieces.len() / MOST_TAKEN)).take_while(|_| !stop.is_due()) {
            let mut best = (0.0, Change::default());
            for piece in rivals {
                if assembly.try_piece(piece, &mut trial) && trial.gain > 0 && self.merit(&trial) > best.0 {
                    best.0 = self.merit(&trial);
                    std::mem::swap(&mut best.1, &mut trial);
                }
            }
            if best.0 > 0.0 {
                assembly.commit(&best.1);
                changes.push(best.1);
            }
        }
        (assembly.links, changes)
    }

    /// Crosses each tour with another. Returns how many tours gained.
    pub fn breed(&mut self, stop: &Stop, random: &mut Random) -> usize {
        self.tours.shuffle(random);
        let (seed, count) = (random.random(), self.tours.len());
        let cross = |index: usize| {
            self.cross(
                &self.tours[index].1,
                &self.tours[(index + 1) % count].1,
                stop,
                &mut stream(seed, &[index as u64]),
            )
        };
        let mut gained = 0;
        for (index, (links, changes)) in
            (0..count).into_par_iter().map(cross).collect::<Vec<_>>().into_iter().enumerate()
        {
            self.tours[index] =
                (self.tours[index].0 - changes.iter().map(|change| change.gain).sum::<Cost>(), links);
            gained += usize::from(!changes.is_empty());
            for change in changes {
                change.removed.into_iter().for_each(|edge| self.tally(edge, -1));
                change.added.into_iter().for_each(|edge| self.tally(edge, 1));
            }
        }
        gained
    }

    pub fn best(self) -> Vec<Id> {
        let (_, links) = self.tours.into_iter().min_by_key(|tour| tour.0).expect("there are tours");
        Assembly::new(self.cell, self.graph, links).order
    }
}
