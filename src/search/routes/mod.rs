//! The route search: simulated annealing over ruins and tail swaps, with each thread on routes of its own.

mod cooling;
mod plan;
mod ruin;
mod tails;

use rand::prelude::*;
use rayon::prelude::*;

use self::cooling::Cooling;
use self::plan::{Plan, Relaxation};
use super::partition::cells;
use super::{Hint, Schedule, Search, TourSearch};
use crate::problem::{Cost, Fleet, Instance, Node, Point, Routes, Solution, Tour};
use crate::random::Random;
use crate::spatial::{Near, bearing, curve_order};
use crate::stop::Stop;

/// Routes are shared out if each worker gets this many customers and routes. Otherwise all anneal all, and the best goes on.
const FEWEST_CUSTOMERS: usize = 150;
const FEWEST_ROUTES: usize = 4;
/// Routes of this many customers get the tour search, in every so many sweeps.
const LONG_ROUTE: usize = 60;
const REORDER_EVERY: usize = 8;

/// The weight of excess route length starts here, and grows by this factor after each sweep that ends with some.
const INITIAL_EXCESS_WEIGHT: f64 = 2.0;
const EXCESS_WEIGHT_GROWTH: f64 = 1.3;

/// Compared field by field.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Score {
    /// Routes beyond the length limit, and forbidden arcs.
    violation_count: usize,
    /// Routes beyond the cap on vehicles.
    excess_route_count: usize,
    cost: Cost,
}

pub struct RouteSearch<'a> {
    original: &'a Instance,
    /// The depot, and then the customers along a space-filling curve, so that neighbours lie together in memory.
    nodes: Vec<Node>,
    instance: Instance,
    points: Vec<Point>,
    near: Near,
    routes: Vec<Vec<Node>>,
    best: (Score, Vec<Vec<Node>>),
    /// What a unit of load costs in a route beyond the cap. It rises until there is none.
    toll: f64,
    relaxation: Relaxation,
    /// The mean length of an edge between customers: the unit of temperature.
    spacing: f64,
    ruins: usize,
}

impl<'a> RouteSearch<'a> {
    pub fn new(original: &'a Instance, start: &Routes, stop: &Stop) -> Self {
        let customers = curve_order(original).into_iter().filter(|&node| node != start.depot());
        let nodes: Vec<_> = [start.depot()].into_iter().chain(customers).collect();
        let instance = original.part(&nodes);
        // Enough for a ruin to reach other routes among long ones, unless that would take long to find.
        let near = Near::new(&instance, if nodes.len() > 200_000 { 24 } else { 80 }, stop);
        let is_length_relaxed = instance.find_remote_customer().is_some()
            || (instance.limits().length.is_some() && instance.has_shortcuts());
        let relaxation = Relaxation {
            has_shortcuts: is_length_relaxed || instance.has_shortcuts(),
            excess_length_weight: if is_length_relaxed { INITIAL_EXCESS_WEIGHT } else { 0.0 },
        };
        let mut search = Self {
            relaxation,
            original,
            points: instance.unit_square(),
            nodes,
            instance,
            near,
            routes: Vec::new(),
            best: (Score { violation_count: usize::MAX, excess_route_count: 0, cost: 0 }, Vec::new()),
            toll: 0.0,
            spacing: 0.0,
            ruins: 0,
        };
        search.enter(start);
        search
    }

    fn fleet(&self) -> &Fleet {
        self.instance.fleet().expect("routes need a fleet")
    }

    fn enter(&mut self, routes: &Routes) {
        let mut ids = vec![0; self.nodes.len()];
        (0..).zip(&self.nodes).for_each(|(id, &node)| ids[node as usize] = id);
        self.routes = routes
            .routes()
            .iter()
            .map(|route| route.iter().map(|&node| ids[node as usize]).collect())
            .collect();
        self.remember();
    }

    fn leave(&self, routes: &[Vec<Node>]) -> Solution {
        let routes =
            routes.iter().map(|route| route.iter().map(|&id| self.nodes[id as usize]).collect()).collect();
        Solution::Routes(
            Routes::new(routes, self.original.fleet().expect("routes need a fleet"))
                .expect("plans stay feasible"),
        )
    }

    fn score(&self, routes: &[Vec<Node>]) -> Score {
        let used = routes.iter().filter(|route| !route.is_empty());
        let extra = self.fleet().limits.vehicles.map_or(0, |cap| used.clone().count().saturating_sub(cap));
        let mut score = Score { violation_count: 0, excess_route_count: extra, cost: 0 };
        for route in used {
            let length = self.instance.route_length(route);
            score.cost += length;
            score.violation_count += usize::from(!self.instance.allows_route(length, route.len()));
            if self.instance.has_forbidden_arcs() {
                let arcs = [0].iter().chain(route).zip(route.iter().chain(&[0]));
                score.violation_count +=
                    arcs.filter(|&(&from, &to)| !self.instance.has_arc(from, to)).count();
            }
        }
        score
    }

    /// Raises the weight of excess length, as far as the penalties of all routes together fit a `Cost`.
    fn raise_excess_weight(&mut self) {
        let max_length = 2 * self.nodes.len() as Cost * self.instance.longest_edge();
        let max_excess =
            self.instance.compute_excess_length(max_length, self.nodes.len()) + max_length as f64;
        let weight = &mut self.relaxation.excess_length_weight;
        *weight = (*weight * EXCESS_WEIGHT_GROWTH).min((Cost::MAX / 8) as f64 / max_excess.max(1.0));
    }

    fn remember(&mut self) {
        self.routes.retain(|route| !route.is_empty());
        let score = self.score(&self.routes);
        if score <= self.best.0 {
            self.best = (score, self.routes.clone());
        }
        // Trimmed, so that a few remote customers do not set the temperature for all.
        let step = self.nodes.len() / 2000 + 1;
        let inner = self
            .routes
            .iter()
            .flat_map(|route| route.array_windows())
            .step_by(step)
            .map(|&[a, b]| self.instance.distance(a, b));
        let mut lengths: Vec<_> = inner.collect();
        lengths.sort_unstable();
        lengths.truncate(lengths.len() - lengths.len() / 100);
        self.spacing = (lengths.iter().sum::<Cost>() as f64 / lengths.len().max(1) as f64).max(1.0);
    }

    /// The routes of each worker, by angle, and then its share of the unused vehicles. All get all, if they are few.
    fn share_out(&self, workers: usize, extra: usize, random: &mut Random) -> (Vec<Vec<&[Node]>>, bool) {
        let (customers, count) = (self.nodes.len() - 1, self.routes.len());
        let parts = workers.min(customers / FEWEST_CUSTOMERS).min(count / FEWEST_ROUTES);
        let is_split = parts >= 2 && extra == 0;
        let mut routes: Vec<(&[Node], Point)> = self
            .routes
            .iter()
            .map(|route| (&route[..], self.points[route[random.random_range(0..route.len())] as usize]))
            .collect();
        routes.sort_by_cached_key(|(route, _)| -self.fleet().load(route));
        let extras: Vec<_> = routes.drain(count - extra..).map(|(route, _)| route).collect();
        let mut unused = self.fleet().limits.vehicles.map_or(usize::MAX, |cap| cap.saturating_sub(count));
        let (mut lists, parts) = (Vec::new(), if is_split { parts } else { 1 });
        for cell in cells(&mut routes, parts, &|&(route, point)| (point, route.len()), random) {
            let mut list: Vec<_> = cell.iter().map(|&(route, _)| route).collect();
            let spare = unused.min(2 + cell.len() / 16);
            list.sort_by_cached_key(|route| bearing(&self.points, 0, route));
            list.extend(std::iter::repeat_n(&[][..], spare).chain(extras.iter().copied()));
            unused -= spare;
            lists.push(list);
        }
        if !is_split {
            lists.resize(workers, lists[0].clone());
        }
        (lists, is_split)
    }

    /// Raises the toll while there are `extra` routes, until a typical customer's is far above any detour.
    fn raise_toll(&mut self, extra: usize) {
        let mean_demand = self.fleet().capacity as f64 / self.fleet().customers_per_route();
        let highest = self.instance.longest_edge().max(1) as f64 * 4.0 / mean_demand.max(1.0) + self.spacing;
        // All tolls together must fit a `Cost`.
        let safe = (Cost::MAX / 4) as f64
            / self.fleet().demands.iter().map(|&demand| demand as f64 + 1.0).sum::<f64>();
        self.toll = if extra == 0 {
            0.0
        } else {
            (1.2 * self.toll).min(highest).max(self.spacing / mean_demand).min(safe)
        };
    }

    /// Orders a long route with the tour search.
    fn reorder(&self, route: &mut Vec<Node>, schedule: &Schedule) {
        let nodes = [&[0], &route[..]].concat();
        let as_given = Tour::new((0..nodes.len() as Node).collect(), nodes.len()).expect("the identity");
        let mut search =
            TourSearch::new(&self.instance.part(&nodes).without_fleet(), Some(&as_given), &schedule.stop);
        search.sweep(&Schedule { workers: 1, iterations: Some(1), ..schedule.clone() }, None);
        let best = search.best();
        let order: Vec<_> = (1..nodes.len())
            .map(|step| nodes[best.tour().at(best.tour().position(0) + step) as usize])
            .collect();
        if self.instance.route_length(&order) < self.instance.route_length(route) {
            *route = order;
        }
    }
}

impl Search for RouteSearch<'_> {
    fn sweep(&mut self, schedule: &Schedule, hint: Option<Hint>) {
        if let Some(Hint::Kicks(Solution::Routes(routes))) = hint {
            self.enter(&routes);
        }
        if schedule.iteration.is_multiple_of(REORDER_EVERY) {
            let mut routes = std::mem::take(&mut self.routes);
            routes
                .par_iter_mut()
                .filter(|route| route.len() >= LONG_ROUTE && !schedule.stop.is_due())
                .for_each(|route| self.reorder(route, schedule));
            self.routes = routes;
        }
        let Score { violation_count, excess_route_count: extra, .. } = self.score(&self.routes);
        if violation_count > 0 {
            self.raise_excess_weight();
        }
        self.raise_toll(extra);
        let done = self.ruins as f64 / self.nodes.len() as f64;
        let cooling =
            Cooling::new(schedule, self.exhaustion(), done, self.fleet().customers_per_route(), self.spacing);
        let shift = schedule.shift(1.0);
        let (lists, is_split) = self.share_out(schedule.workers, extra, &mut schedule.random(&[]));
        let work = |(index, routes): (usize, &Vec<&[Node]>)| {
            let mut plan = Plan::new(
                &self.instance,
                &self.near,
                routes,
                extra,
                self.toll.ceil() as Cost,
                self.relaxation,
            );
            (cooling.anneal(&mut plan, &shift, &mut schedule.random(&[index])), plan.cost, plan.export())
        };
        let results: Vec<_> = lists.par_iter().enumerate().map(work).collect();
        self.ruins += results.iter().map(|result| result.0).sum::<usize>();
        self.routes = if is_split {
            results.into_iter().flat_map(|result| result.2).collect()
        } else {
            results.into_iter().min_by_key(|result| result.1).expect("there is a worker").2
        };
        self.remember();
    }

    fn exhaustion(&self) -> f64 {
        if self.nodes.len() <= 2 {
            1.0
        } else {
            self.ruins as f64 / (40.0 * (self.nodes.len().max(10) as f64).powi(3))
        }
    }

    fn best(&self) -> Solution {
        self.leave(&self.best.1)
    }

    fn best_cost(&self) -> Cost {
        self.best.0.cost
    }

    fn current(&self) -> Solution {
        self.leave(&self.routes)
    }
}
