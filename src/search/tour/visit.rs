//! Optimising one cell: penalties and candidates first, and then a descent and kicks, or a population.

use rand::prelude::*;
use rand_distr::Exp1;
use rayon::prelude::*;

use super::ascent::Ascent;
use super::candidates::{self, Graph, Ranked};
use super::cell::{Cell, Id};
use super::cycle::Cycle;
use super::moves::Improver;
use super::population::Population;
use crate::problem::Cost;
use crate::random::{Random, stream};
use crate::search::quota::Shift;

/// In lengths of a node's short edges: the noise in a greedy tour's choices, and the temperature of the most kicks.
const NOISE: f32 = 0.2;
const HEAT: f64 = 2.0;
/// Breeding ends after so many generations without a gain.
const PATIENCE: usize = 4;

#[derive(Clone, Copy, Debug)]
pub enum Work {
    /// Take a greedy tour if `anew`, search from every node if `from_all`, and kick this many times for each node.
    Kick { anew: bool, from_all: bool, kicks: f64 },
    /// Breed up to this many tours.
    Breed(usize),
}

pub struct Visit<'a> {
    cell: &'a Cell,
    pub ascent: Ascent<'a>,
    graph: Graph,
    pub ranked: Vec<Ranked>,
    precision: Cost,
    shift: &'a Shift,
}

impl<'a> Visit<'a> {
    /// `pairs` are the edges to choose candidates from, besides the tour's own.
    pub fn new(
        cell: &'a Cell,
        pairs: Vec<[Id; 2]>,
        penalties: Vec<f32>,
        precision: Cost,
        shift: &'a Shift,
    ) -> Self {
        let is_cold = penalties.iter().all(|&penalty| penalty == 0.0);
        let (steps, sizes) = if is_cold { (50, [1.0, 0.02]) } else { (20, [0.2, 0.01]) };
        let mut ascent = Ascent::new(cell, pairs, penalties);
        ascent.climb(steps, sizes, &shift.until(0.25));
        let graph = Graph::new(cell.len(), ascent.edges.iter().map(|edge| edge.ends).chain(cell.edges()));
        let ranked = candidates::rank(cell, &graph, &ascent, !cell.instance.is_split());
        Self { cell, ascent, graph, ranked, precision, shift }
    }

    /// Returns the new order of the cell, and the kicks made or their like in work.
    pub fn run(&self, work: Work, random: &mut Random) -> (Vec<Id>, usize) {
        match work {
            Work::Kick { anew, from_all, kicks } => {
                // A hasty pass first, so that the whole cell is fair if the time runs out.
                let order = if anew {
                    self.descend(self.greedy(random), true, true).cycle.order
                } else {
                    self.cell.ids().collect()
                };
                self.kick(order, from_all, kicks, random)
            }
            Work::Breed(size) => (self.breed(size, random), size * self.cell.len()),
        }
    }

    fn greedy(&self, random: &mut Random) -> Vec<Id> {
        candidates::greedy_order(self.cell, &self.ranked, &self.shift.until(1.0), |node| {
            NOISE * self.ascent.scale(node) * random.random::<f32>()
        })
    }

    fn descend(&self, order: Vec<Id>, from_all: bool, is_hasty: bool) -> Improver<'_> {
        let mut improver = Improver::new(
            Cycle::new(self.cell, order, &self.ascent.penalties, self.precision),
            &self.ranked,
            &self.ascent.scales,
        );
        improver.is_hasty = is_hasty;
        improver.descend(from_all, &self.shift.until(1.0));
        improver
    }

    /// A kick may lose a little, by a temperature that falls to 0. The merge keeps only the parts that end up shorter.
    fn kick(&self, order: Vec<Id>, from_all: bool, effort: f64, random: &mut Random) -> (Vec<Id>, usize) {
        let mut improver = self.descend(order, from_all, false);
        let (quota, heat, mut kicks) =
            ((effort * self.cell.len() as f64) as usize, HEAT * effort.min(1.0), 0);
        while let spent @ ..1.0 = self.shift.spent(kicks, quota) {
            let node = random.random_range(self.cell.ids());
            let allowance =
                heat * (1.0 - spent) * f64::from(self.ascent.scale(node)) * random.sample::<f64, _>(Exp1);
            improver.kick(node, allowance, random);
            kicks += 1;
        }
        (improver.cycle.order, kicks)
    }

    /// From the cell's own tour and locally optimal others, until generations bring nothing.
    fn breed(&self, size: usize, random: &mut Random) -> Vec<Id> {
        let seed = random.random();
        // Breeding takes about as long as making the tours.
        let member = |index: usize| {
            (self.shift.time_spent() < 0.5).then(|| {
                self.descend(self.greedy(&mut stream(seed, &[index as u64])), true, false).cycle.order
            })
        };
        let mut orders: Vec<_> = (0..size).into_par_iter().with_max_len(1).filter_map(member).collect();
        orders.push(self.cell.ids().collect());
        let (mut population, mut idle) = (Population::new(self.cell, &self.graph, &orders), 0);
        while idle < PATIENCE && self.shift.time_spent() < 1.0 {
            idle = if population.breed(&self.shift.until(1.0), random) == 0 { idle + 1 } else { 0 };
        }
        population.best()
    }
}
