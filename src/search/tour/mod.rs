//! The tour search: cells of bounded size are optimised side by side, and merged back by pieces.

mod ascent;
mod assembly;
mod candidates;
mod cell;
mod cycle;
mod exchange;
mod moves;
mod places;
mod population;
mod visit;

use std::time::{Duration, Instant};

use rand::prelude::*;
use rayon::prelude::*;

use self::cell::Cell;
use self::places::Places;
use self::visit::{Visit, Work};
use super::partition::cells;
use super::quota::Shift;
use super::{Hint, Schedule, Search, shortest_tour};
use crate::problem::{Cost, Instance, Node, Point, Solution, Tour};
use crate::random::Random;
use crate::region::{Layout, Piece, Rope, recombine};
use crate::spatial::Near;
use crate::stop::Stop;

/// The nearest nodes that a cell's graph gets where the plane does not show them.
const NEAR: usize = 10;
/// The most nodes in a cell, and the fewest that more threads are worth.
const BREEDING_CELL: usize = 14_000;
const KICKING_CELL: usize = 25_000;
const SMALLEST_CELL: usize = 3000;
/// The edges that the cell of long edges frees.
const LONG_EDGES: usize = 1000;
const FIRST_POPULATION: usize = 8;
const LARGEST_POPULATION: usize = 300;

pub struct TourSearch {
    places: Places,
    points: Vec<Point>,
    near: Option<Near>,
    rope: Rope,
    cost: Cost,
    /// Each cell starts its ascent from those that the last one left.
    penalties: Vec<f32>,
    precision: Cost,
    /// Whether the tour is still the space-filling curve.
    is_raw: bool,
    is_optimal: bool,
    sweeps: usize,
    /// How long the last sweep took that bred, if any has; and how many have.
    last_sweep: Duration,
    breedings: u32,
    kicks: usize,
}

/// What one cell's visit found.
struct Found {
    pieces: Vec<Piece>,
    penalties: Vec<(Node, f32)>,
    kicks: usize,
}

impl TourSearch {
    pub fn new(instance: &Instance, start: Option<&Tour>, stop: &Stop) -> Self {
        let places = Places::new(instance);
        let (own, optimal) = (&places.instance, shortest_tour(&places.instance));
        let (is_optimal, is_raw) = (optimal.is_some(), optimal.is_none() && start.is_none());
        let tour = optimal.or(start.map(|start| places.enter(start))).unwrap_or_else(|| places.curve());
        Self {
            points: own.unit_square(),
            near: (!own.is_planar()).then(|| Near::new(own, NEAR, stop)),
            cost: own.cost(&Solution::Tour(tour.clone())),
            rope: Rope::new(tour),
            penalties: vec![0.0; own.nodes()],
            precision: ((1 << 48) / own.longest_edge().max(1)).clamp(1, 128),
            places,
            is_raw,
            is_optimal,
            sweeps: 0,
            last_sweep: Duration::ZERO,
            breedings: 0,
            kicks: 0,
        }
    }

    /// One sweep: in each wave, the workers visit a cell each, and then what they found is merged in a fixed order.
    fn visit_all(&mut self, schedule: &Schedule, hint: Option<&Tour>) {
        if self.sweeps > 0 && self.points.len() > BREEDING_CELL {
            self.shorten_long_edges(schedule);
        }
        let (work, started) = (self.work(schedule), Instant::now());
        let plan = self.plan(work, schedule.workers, &mut schedule.random(&[]));
        let waves = plan.chunks(schedule.workers);
        for (left, (wave, cells)) in
            (1..=waves.len()).rev().zip(waves.enumerate()).take_while(|_| !schedule.stop.is_due())
        {
            let shift = schedule.shift(1.0 / left as f64);
            let visit = |(index, nodes): (usize, &Vec<Node>)| {
                let (cell, random) =
                    (self.carve(self.rope.tour(), nodes)?, &mut schedule.random(&[wave, index]));
                let penalties = cell.nodes.iter().map(|&node| self.penalties[node as usize]).collect();
                Some(self.visit(cell, penalties, work, hint, &shift, random))
            };
            let found: Vec<_> = cells.par_iter().enumerate().filter_map(visit).collect();
            for Found { pieces, penalties, kicks } in found {
                self.cost -= recombine(&mut self.rope, &pieces);
                penalties.into_iter().for_each(|(node, penalty)| self.penalties[node as usize] = penalty);
                self.kicks += kicks;
            }
            self.rope.settle();
        }
        let has_bred = matches!(work, Work::Breed(_));
        if has_bred || self.breedings == 0 {
            self.last_sweep = started.elapsed();
        }
        self.breedings += u32::from(has_bred);
        (self.is_raw, self.sweeps) = (false, self.sweeps + 1);
    }

    /// The nodes of each cell of a sweep.
    fn plan(&self, work: Work, workers: usize, random: &mut Random) -> Vec<Vec<Node>> {
        let (n, mut nodes) = (self.points.len(), self.rope.visits().to_vec());
        let size = if matches!(work, Work::Breed(_)) { BREEDING_CELL } else { KICKING_CELL };
        if n <= size {
            return vec![nodes; if matches!(work, Work::Breed(_)) { 1 } else { workers }];
        }
        // Small cells find little, and a population keeps all threads busy by itself.
        let count = match (n.div_ceil(size), work) {
            (count, _) if count >= workers => count.next_multiple_of(workers),
            (count, Work::Breed(_)) => count,
            _ => workers.min(n / SMALLEST_CELL),
        };
        if self.is_raw {
            // Stretches of the curve are compact, and no change to one can spoil that to another.
            return nodes.chunks(n.div_ceil(count)).map(<[Node]>::to_vec).collect();
        }
        let mut cells = cells(&mut nodes, count, &|&node| (self.points[node as usize], 1), random);
        cells.shuffle(random);
        cells.into_iter().map(|cell| cell.to_vec()).collect()
    }

    /// Frees the edges among `nodes`.
    fn carve(&self, tour: &Tour, nodes: &[Node]) -> Option<Cell> {
        let mut positions: Vec<_> = nodes.iter().map(|&node| tour.position(node)).collect();
        positions.sort_unstable();
        let is_inside = |(&at, &next): (&usize, &usize)| ((at + 1) % tour.nodes() == next).then_some(at);
        Cell::new(
            &self.places,
            tour,
            positions.iter().zip(positions.iter().cycle().skip(1)).filter_map(is_inside),
        )
    }

    /// Kicks come first, and are all that a short run can afford. Then each population is three times the last,
    /// until one can use all the time that is left.
    fn work(&self, schedule: &Schedule) -> Work {
        let left =
            schedule.stop.time_left().map_or(f64::INFINITY, |left| left.div_duration_f64(self.last_sweep));
        let size = FIRST_POPULATION.saturating_mul(3usize.saturating_pow(self.breedings));
        match self.sweeps {
            0 => Work::Kick { anew: self.is_raw, from_all: true, kicks: 0.0 },
            _ if self.breedings == 0 && left < 6.0 => Work::Kick {
                anew: false,
                from_all: self.sweeps < 2,
                kicks: 0.05 * (self.sweeps * self.sweeps) as f64,
            },
            // Few nodes have few local optima to breed from.
            _ if self.sweeps.is_multiple_of(2) && self.points.len() <= 1000 => {
                Work::Kick { anew: false, from_all: false, kicks: 2.0 }
            }
            _ if self.breedings > 0 && left < 6.0 => Work::Breed(LARGEST_POPULATION),
            _ => Work::Breed(size.min(LARGEST_POPULATION)),
        }
    }

    /// A long edge seldom lies inside a cell. This visits one that spans the plane, and frees mostly long edges.
    fn shorten_long_edges(&mut self, schedule: &Schedule) {
        let (tour, random) = (self.rope.tour(), &mut schedule.random(&[usize::MAX]));
        let length = |at: usize| self.places.instance.distance(tour.at(at), tour.at(at + 1)) as f32;
        let key = |at: usize| (length(at) / random.random::<f32>().sqrt().sqrt(), at as u32);
        let mut cuts: Vec<_> = (0..tour.nodes()).map(key).collect();
        cuts.select_nth_unstable_by(LONG_EDGES, |a, b| b.0.total_cmp(&a.0));
        cuts[..LONG_EDGES].sort_unstable_by_key(|cut| cut.1);
        let Some(cell) = Cell::new(&self.places, tour, cuts[..LONG_EDGES].iter().map(|cut| cut.1 as usize))
        else {
            return;
        };
        let (penalties, work) =
            (vec![0.0; cell.len()], Work::Kick { anew: false, from_all: true, kicks: 0.3 });
        let found = self.visit(cell, penalties, work, None, &schedule.shift(1.0), random);
        self.cost -= recombine(&mut self.rope, &found.pieces);
        self.rope.settle();
    }

    fn visit(
        &self,
        cell: Cell,
        penalties: Vec<f32>,
        work: Work,
        hint: Option<&Tour>,
        shift: &Shift,
        random: &mut Random,
    ) -> Found {
        let own = &self.places.instance;
        let mut pairs = if own.is_split() { Vec::new() } else { candidates::delaunay(&cell) };
        pairs.extend(self.near.iter().flat_map(|near| cell.edges_to(|node| near.of(node).iter().copied())));
        let mut visit = Visit::new(&cell, pairs, penalties, self.precision, shift);
        if let Some(tour) = hint {
            let hinted = cell.edges_to(|node| [tour.at(tour.position(node) + 1)]).into_iter();
            hinted
                .filter(|&[a, b]| cell.next(a) != b && cell.next(b) != a)
                .for_each(|edge| candidates::offer(&mut visit.ranked, edge, -1.0, 0.0));
        }
        let (order, kicks) = visit.run(work, random);
        let pieces = Piece::between(own, &cell.nodes, cell.difference(&order), random);
        Found { pieces, penalties: cell.nodes.iter().copied().zip(visit.ascent.penalties).collect(), kicks }
    }
}

impl Search for TourSearch {
    fn sweep(&mut self, schedule: &Schedule, hint: Option<Hint>) {
        match hint {
            None => self.visit_all(schedule, None),
            Some(Hint::Edges(solution)) => {
                self.visit_all(schedule, Some(&self.places.enter(solution.tour())))
            }
            Some(Hint::Kicks(solution)) => {
                let kept = std::mem::replace(&mut self.rope, Rope::new(self.places.enter(solution.tour())));
                self.visit_all(schedule, None);
                let (tried, own) = (std::mem::replace(&mut self.rope, kept), &self.places.instance);
                let pieces =
                    Piece::between_tours(own, self.rope.tour(), tried.tour(), &mut schedule.random(&[0]));
                recombine(&mut self.rope, &pieces);
                self.rope.settle();
                self.cost = own.cost(&self.rope.solution());
            }
        }
        debug_assert_eq!(self.cost, self.places.instance.cost(&self.rope.solution()));
    }

    fn exhaustion(&self) -> f64 {
        // Sweeps count too, in case fixed edges leave no room for a kick.
        if self.is_optimal || self.cost == 0 {
            1.0
        } else {
            (self.kicks + self.sweeps) as f64 / (0.1 * (self.points.len() as f64).powi(3))
        }
    }

    fn best(&self) -> Solution {
        Solution::Tour(self.places.leave(self.rope.tour()))
    }

    fn best_cost(&self) -> Cost {
        self.cost
    }
}
