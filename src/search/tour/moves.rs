//! Lin and Kernighan's search, with sequential exchanges of several edges as its steps (Helsgaun 2000),
//! iterated with local double-bridge kicks.

use std::collections::VecDeque;

use rand::prelude::*;

use super::candidates::{CANDIDATES, NONE, Ranked};
use super::cell::Id;
use super::cycle::{Cycle, FIXED, Link};
use super::exchange::{CLOSES, Exchange, PATTERNS, Pattern};
use crate::problem::Cost;
use crate::random::Random;
use crate::stop::Stop;

/// An edge is long from this many times the length of the short edges at its end.
const LONG: f32 = 2.5;
/// The most edges in a step, and the most steps in a chain: usually, and from a long edge.
const USUAL: (usize, usize) = (3, 16);
const FROM_LONG: (usize, usize) = (4, 30);
/// The most steps of the random walk between two edges of a kick.
const WALK: usize = 100;

pub struct Improver<'a> {
    pub cycle: Cycle<'a>,
    /// Cheapest first.
    candidates: Vec<[Link; CANDIDATES]>,
    /// The length of each node's short edges.
    scales: &'a [f32],
    /// Whether a chain has only one step.
    pub is_hasty: bool,
    /// The nodes to search from.
    queue: VecDeque<Id>,
    queued: Vec<bool>,
    /// The exchanges since the last tour that was kept, and that tour's neighbours.
    journal: Vec<Exchange>,
    kept: Vec<[Id; 2]>,
}

/// The search for one step of a chain.
struct Step<'a> {
    cycle: &'a Cycle<'a>,
    candidates: &'a [[Link; CANDIDATES]],
    /// The chain's earlier steps.
    chain: &'a [Exchange],
    closes: &'a [bool; PATTERNS],
    /// The most edges.
    depth: usize,
    trial: Exchange,
    /// The position of the trial's second end, and whether it follows the first.
    origin: (usize, bool),
    /// The exchange of full depth to go on from: its merit, and its gain before it is closed.
    best: (Cost, Option<(Cost, Exchange)>),
    /// Whether steps should also close in on the first end, as they must to get rid of a long edge.
    aims: bool,
}

impl Step<'_> {
    #[inline(always)]
    fn place(&self, node: Id) -> u32 {
        let ((origin, forward), position, n) =
            (self.origin, self.cycle.position(node), self.cycle.order.len());
        let ahead = if forward { position.wrapping_sub(origin) } else { origin.wrapping_sub(position) };
        ahead.min(ahead.wrapping_add(n)) as u32
    }

    /// Extends the trial, which has `EDGES` edges. Returns true once it is an exchange that shortens the tour.
    fn extend<const EDGES: usize>(&mut self, pattern: Pattern, gain: Cost) -> bool {
        let (cycle, first, from) = (self.cycle, self.trial.ends[0], self.trial.ends[2 * EDGES - 1]);
        let (neighbours, is_last) = (&cycle.links[usize::from(from)], EDGES + 1 == self.depth);
        for added in &self.candidates[usize::from(from)] {
            if added.cost >= gain {
                break;
            }
            if (added.node == neighbours[0].node) | (added.node == neighbours[1].node) {
                continue;
            }
            let place = self.place(added.node);
            for removed in &cycle.links[usize::from(added.node)] {
                let (gain, last) = (gain - added.cost + removed.cost, removed.node);
                let Some(pattern) = pattern.with(EDGES - 1, [place, self.place(last)]) else { continue };
                let closes = self.closes[pattern.index()];
                // No edge that could follow costs less than the first candidate.
                if (gain <= self.candidates[usize::from(last)][0].cost) | (is_last & !closes) {
                    continue;
                }
                self.trial.ends[2 * EDGES..][..2].copy_from_slice(&[added.node, last]);
                (self.trial.len, self.trial.split) = (2 * EDGES + 2, 2 * EDGES + 2);
                let closing = cycle.cost(last, first);
                if closes & (gain > closing) {
                    return true;
                }
                if is_last {
                    let merit = gain - if self.aims { closing / 10 * 7 } else { 0 };
                    if merit > self.best.0 && !self.chain.iter().any(|step| step.adds(added.node, last)) {
                        self.best = (merit, Some((gain, self.trial)));
                    }
                } else if match EDGES {
                    1 => self.extend::<2>(pattern, gain),
                    _ => self.extend::<3>(pattern, gain),
                } {
                    return true;
                }
            }
        }
        false
    }
}

impl<'a> Improver<'a> {
    pub fn new(cycle: Cycle<'a>, ranked: &[Ranked], scales: &'a [f32]) -> Self {
        let priced = |(node, ranked): (Id, &Ranked)| {
            let mut links = ranked.map(|(.., other)| Link {
                node: other,
                cost: if other == NONE { -FIXED } else { cycle.cost(node, other) },
            });
            links.sort_unstable_by_key(|link| link.cost);
            links
        };
        let (n, candidates) = (cycle.cell.len(), cycle.cell.ids().zip(ranked).map(priced).collect());
        Self {
            cycle,
            scales,
            is_hasty: false,
            candidates,
            queue: VecDeque::new(),
            queued: vec![false; n],
            journal: Vec::new(),
            kept: vec![[NONE; 2]; n],
        }
    }

    /// Searches from every node until none gains, unless `from_all` is false, and keeps the result.
    pub fn descend(&mut self, from_all: bool, stop: &Stop) {
        self.kept.fill([NONE; 2]);
        self.cycle.cell.ids().filter(|_| from_all).for_each(|node| self.wake(node));
        for count in 1.. {
            self.journal.clear();
            match self.pop() {
                Some(node) if count % 16 != 0 || !stop.is_due() => _ = self.improve_from(node),
                _ => break,
            }
        }
        self.cycle.cell.ids().for_each(|node| self.keep(node));
    }

    fn keep(&mut self, node: Id) {
        self.kept[usize::from(node)] = self.cycle.links[usize::from(node)].map(|link| link.node);
    }

    fn wake(&mut self, node: Id) {
        if !std::mem::replace(&mut self.queued[usize::from(node)], true) {
            self.queue.push_back(node);
        }
    }

    fn pop(&mut self) -> Option<Id> {
        self.queue.pop_front().inspect(|&node| self.queued[usize::from(node)] = false)
    }

    fn apply(&mut self, exchange: Exchange) -> Cost {
        self.journal.push(exchange);
        self.cycle.apply(&exchange)
    }

    fn undo(&mut self, kept: usize) {
        self.journal.drain(kept..).rev().for_each(|exchange| _ = self.cycle.apply(&exchange.inverse()));
    }

    fn wake_since(&mut self, start: usize) {
        for index in start..self.journal.len() {
            let Exchange { ends, len, .. } = self.journal[index];
            ends[..len].iter().for_each(|&node| self.wake(node));
        }
    }

    /// Tries a chain of steps from each edge at `first` that the kept tour lacks. Returns the gain.
    fn improve_from(&mut self, first: Id) -> Cost {
        let start = self.journal.len();
        for Link { node: mut second, cost: mut open_gain } in self.cycle.links[usize::from(first)] {
            if self.kept[usize::from(first)].contains(&second) {
                continue;
            }
            let (mut gain, aims) = (
                0,
                open_gain != FIXED
                    && self.cycle.cell.distance(first, second) as f32
                        > LONG * self.scales[usize::from(second)],
            );
            let (depth, steps) = if aims { FROM_LONG } else { USUAL };
            for steps_left in (0..if self.is_hasty { 1 } else { steps }).rev() {
                let (mut trial, floor) =
                    (Exchange::default(), if steps_left == 0 { Cost::MAX } else { FIXED });
                trial.ends[..2].copy_from_slice(&[first, second]);
                let (cycle, chain) = (&self.cycle, &self.journal[start..]);
                let origin = (cycle.position(second), cycle.leads(first, second));
                let mut step = Step {
                    cycle,
                    candidates: &self.candidates,
                    chain,
                    closes: &CLOSES,
                    aims,
                    depth,
                    trial,
                    origin,
                    best: (floor, None),
                };
                if step.extend::<1>(Pattern::FIRST, open_gain) {
                    gain += self.apply(step.trial);
                    self.wake_since(start);
                    return gain;
                }
                let Some((best_gain, best)) = step.best.1 else { break };
                gain += self.apply(best);
                (second, open_gain) = (best.ends[best.len - 1], best_gain);
            }
            self.undo(start);
        }
        0
    }

    /// A double bridge on four edges that short random walks from `node` lead to.
    fn bridge(&self, mut node: Id, random: &mut Random) -> Option<Exchange> {
        let cycle = &self.cycle;
        let mut edges = [[NONE; 2]; 4];
        let (mut found, mut wait) = (0, 0);
        for _ in 0..8 * WALK {
            let Link { node: other, cost } = cycle.links[usize::from(node)][random.random_range(0..2)];
            let edge = if cycle.leads(node, other) { [node, other] } else { [other, node] };
            if wait == 0 && cost != FIXED && !edges.contains(&edge) {
                (edges[found], found, wait) = (edge, found + 1, random.random_range(1..=WALK));
            }
            if found == 4 {
                edges.sort_unstable_by_key(|edge| cycle.position(edge[0]));
                let mut exchange = Exchange { split: 4, len: 8, ..Exchange::default() };
                exchange.ends[..8].copy_from_slice([0, 2, 1, 3].map(|rank| edges[rank]).as_flattened());
                return Some(exchange);
            }
            let next = self.candidates[usize::from(node)]
                .get(random.random_range(0..=CANDIDATES))
                .map_or(NONE, |link| link.node);
            (node, wait) = (if next == NONE { other } else { next }, wait.saturating_sub(1));
        }
        None
    }

    /// Kicks the tour near `node` and searches from there. Keeps the result if it is at most `allowance` longer.
    pub fn kick(&mut self, node: Id, allowance: f64, random: &mut Random) {
        let Some(bridge) = self.bridge(node, random) else { return };
        let mut gain = self.apply(bridge);
        self.wake_since(0);
        while let Some(node) = self.pop() {
            // A gain of exactly 0 nearly always means that the kick was undone.
            if gain != 0 {
                gain += self.improve_from(node);
            }
        }
        if gain as f64 + allowance * (self.cycle.precision as f64) < 0.0 {
            return self.undo(0);
        }
        while let Some(Exchange { ends, len, .. }) = self.journal.pop() {
            ends[..len].iter().for_each(|&node| self.keep(node));
        }
    }
}
