//! Ruin and recreate with string removals (Christiaens and Vanden Berghe 2020).
//!
//! Departures from the paper: a customer is tried only next to its neighbours, in the gaps just made and at the
//! depot in a few routes, so that an iteration costs the same at any size; and a hopeless one is given up early.

use rand::prelude::*;

use super::plan::{NOWHERE, Plan, Route, Visit};
use crate::problem::{Cost, Node};
use crate::random::Random;

/// The bound on a ruin's strings is drawn from this range, mostly near its start.
const LONGEST: [f64; 2] = [7.0, 30.0];
/// The paper's mean number of removed customers. A ruin here takes one string more.
const REMOVED: f64 = 7.0;
const MOST_STAYING: u32 = 50;
/// A customer is tried beside this many of its nearest, and at the depot in this many routes besides the ruined ones.
const NEIGHBOURS: usize = 12;
const DEPOT_EDGES: u32 = 8;

#[derive(Default)]
pub struct Ruin {
    /// Each with the route that it came from.
    removed: Vec<(Node, u32)>,
    ruined: Vec<u32>,
    /// The nodes after which strings were cut out.
    gaps: Vec<Node>,
    /// A route that was empty when last looked for.
    spare: u32,
}

impl Ruin {
    /// Rebuilds the routes near `seed`, and keeps them if the plan then costs at most `limit`.
    pub fn attempt(&mut self, plan: &mut Plan, seed: Node, limit: Cost, random: &mut Random) {
        self.ruin(plan, seed, random);
        let (demand, reach) =
            (|node: Node| plan.demands[node as usize], |node: Node| plan.reaches[node as usize]);
        match random.random_range(0..11) {
            0..4 => self.removed.shuffle(random),
            4..8 => self.removed.sort_unstable_by_key(|&(node, _)| -demand(node)),
            8..10 => self.removed.sort_unstable_by_key(|&(node, _)| -reach(node)),
            _ => self.removed.sort_unstable_by_key(|&(node, _)| reach(node)),
        }
        for index in 0..self.removed.len() {
            let max_detour = if plan.relaxation.has_shortcuts { Cost::MAX / 2 } else { limit - plan.cost };
            match self.best_place(plan, self.removed[index], max_detour, random) {
                Some(previous) => plan.insert(self.removed[index].0, previous),
                None => return plan.settle(Cost::MIN),
            }
        }
        plan.settle(limit);
    }

    /// Cuts one string out of each of a few routes that pass near `seed`.
    fn ruin(&mut self, plan: &mut Plan, seed: Node, random: &mut Random) {
        let usual = LONGEST[0] + (LONGEST[1] - LONGEST[0]) * random.random::<f64>().powi(3);
        let longest = f64::from(plan.route(plan.visit(seed).route).size).clamp(3.0, usual);
        let strings =
            (2.0 + random.random::<f64>() * (4.0 * REMOVED / (1.0 + longest) - 1.0).max(0.0)) as usize;
        self.removed.clear();
        self.ruined.clear();
        self.gaps.clear();
        for rank in 0..=plan.neighbours(seed).len() {
            let node = rank.checked_sub(1).map_or(seed, |rank| plan.neighbours(seed)[rank].node);
            let route = plan.visit(node).route;
            if route != NOWHERE && !self.ruined.contains(&route) {
                self.cut_string(plan, node, longest as u32, random);
                if self.ruined.len() >= strings {
                    return;
                }
            }
        }
    }

    /// A string through `node`. Half the time, some customers in its middle stay.
    fn cut_string(&mut self, plan: &mut Plan, node: Node, longest: u32, random: &mut Random) {
        let route = plan.visit(node).route;
        let size = plan.route(route).size;
        let length = random.random_range(1..=size.min(longest));
        let staying = if length > 1 && length < size && random.random() {
            random.random_range(1..=(size - length).min(MOST_STAYING))
        } else {
            0
        };
        let (before, pause) =
            (random.random_range(0..length + staying), random.random_range(1..length.max(2)));
        let mut at = plan.beyond(node, false).take(before as usize).last().unwrap_or(node);
        self.ruined.push(route);
        let first_part = if staying == 0 { length } else { pause };
        for (skipped, mut left) in [(0, first_part), (staying, length - first_part)] {
            // A string that reaches the depot goes on at the route's start.
            let onward = |plan: &Plan, at: Node| if at == route { plan.visit(at).next } else { at };
            (0..skipped).for_each(|_| at = plan.visit(onward(plan, at)).next);
            while left > 0 {
                let (first, count) = (onward(plan, at), self.removed.len());
                self.gaps.push(plan.visit(first).previous);
                at = plan.remove(first, left, |node| self.removed.push((node, route)));
                left -= (self.removed.len() - count) as u32;
            }
        }
    }

    /// The node after which `node` adds least, if that is at most `limit`. Now and then a better place is overlooked.
    fn best_place(
        &mut self,
        plan: &Plan,
        (node, home): (Node, u32),
        limit: Cost,
        random: &mut Random,
    ) -> Option<Node> {
        let count = plan.routes.len() as u32;
        let first = (home + random.random_range(0..=2 * DEPOT_EDGES))
            .saturating_sub(DEPOT_EDGES + DEPOT_EDGES / 2)
            .min(count.saturating_sub(DEPOT_EDGES));
        let (demand, mut best) =
            (plan.demands[node as usize], Best { plan, node, cost: limit + 1, previous: None, random });
        let with_room =
            |visit: &Visit| plan.routes.get(visit.route as usize).filter(|route| route.room >= demand);
        // Seen from its nearer end, an edge gives a detour of at least twice that distance less its length.
        for near in plan.neighbours(node).iter().take(NEIGHBOURS) {
            let visit = plan.visit(near.node);
            if let Some(route) = with_room(visit) {
                best.offer_beside(route, near.node, visit, (2.0 * near.distance) as Cost);
            }
        }
        for &gap in &self.gaps {
            let visit = plan.visit(gap);
            if let Some(route) = with_room(visit) {
                best.offer(route, gap, visit.next, visit.after);
            }
        }
        // Edges at the depot are long, and may pass close by far from their ends. Routes are in the order of their angles.
        if plan.route(self.spare).size > 0 || plan.route(self.spare).is_extra {
            self.spare = self.spare.checked_sub(1).unwrap_or(count - 1);
        }
        let reach = if plan.instance.has_matrix() { 0 } else { plan.reaches[node as usize] };
        let mut at_depot = |depot: Node| {
            let visit = plan.visit(depot);
            if let Some(route) = with_room(visit) {
                best.offer_beside(route, depot, visit, 2 * reach - visit.before.max(visit.after));
            }
        };
        self.ruined.iter().copied().for_each(&mut at_depot);
        (first..count.min(first + DEPOT_EDGES)).for_each(&mut at_depot);
        (0..count).rev().take_while(|&route| plan.route(route).is_extra).for_each(&mut at_depot);
        at_depot(self.spare);
        best.previous
    }
}

/// The best place for `node` so far.
struct Best<'a> {
    plan: &'a Plan,
    node: Node,
    cost: Cost,
    previous: Option<Node>,
    random: &'a mut Random,
}

impl Best<'_> {
    #[inline(always)]
    fn offer(&mut self, route: &Route, previous: Node, next: Node, bridge: Cost) {
        let Self { plan, node, .. } = *self;
        let detour = plan.instance.distance(previous, node) + plan.instance.distance(node, next) - bridge;
        if detour < self.cost || detour < 0 {
            let cost = detour
                + plan.toll(route, plan.demands[node as usize], 1)
                + plan.compute_length_penalty(route, 1, detour);
            if cost < self.cost
                && plan.is_short_enough(route, 1, detour)
                && self.random.next_u32() > u32::MAX / 100
            {
                (self.cost, self.previous) = (cost, Some(previous));
            }
        }
    }

    /// The two edges at `near`, of which each gives a detour of at least `floor` less its length.
    #[inline(always)]
    fn offer_beside(&mut self, route: &Route, near: Node, visit: &Visit, floor: Cost) {
        if floor - visit.after < self.cost {
            self.offer(route, near, visit.next, visit.after);
        }
        if floor - visit.before < self.cost {
            self.offer(route, visit.previous, near, visit.before);
        }
    }
}
