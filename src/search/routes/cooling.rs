//! Simulated annealing of one plan for one sweep, and its temperatures.

use rand::prelude::*;
use rand_distr::Exp1;

use super::plan::Plan;
use super::ruin::Ruin;
use super::tails;
use crate::problem::{Cost, Node};
use crate::random::Random;
use crate::search::Schedule;
use crate::search::quota::Shift;

/// The last temperature, in mean edges.
const COLD: f64 = 0.04;
/// A long run anneals anew from each of these shares on, so that it has a good answer to give if it is interrupted.
/// It skips a stage of fewer ruins than this for each customer.
const STAGES: [f64; 2] = [0.002, 0.04];
const SHORTEST_STAGE: f64 = 200.0;

/// Ruins for each customer in a sweep, and in the first, which is cold so that there soon is a good answer.
const RUINS: f64 = 20.0;
const FIRST_RUINS: f64 = 2.0;
/// Ruins between looks at the clock. Their seeds lie close together, so that their routes stay in cache.
const BATCH: usize = 64;

pub struct Cooling {
    /// For each customer.
    ruins: f64,
    /// At the sweep's start and at its end, in cost units.
    heat: [f64; 2],
}

impl Cooling {
    /// After `done` ruins for each customer. A longer annealing starts hotter, and so do longer routes.
    pub fn new(schedule: &Schedule, exhaustion: f64, done: f64, route_size: f64, mean_edge: f64) -> Self {
        if schedule.iteration == 0 {
            return Self { ruins: FIRST_RUINS, heat: [mean_edge * COLD; 2] };
        }
        let spent = schedule.spent(exhaustion);
        let in_all =
            schedule.iterations.map_or(done / spent.max(1e-9), |iterations| iterations as f64 * RUINS);
        let ends = || STAGES.into_iter().filter(|&end| end * in_all >= SHORTEST_STAGE);
        let from = ends().rfind(|&end| end <= spent).unwrap_or(0.0);
        let length = ends().find(|&end| end > spent).unwrap_or(1.0) - from;
        let first = (route_size.min(100.0) * (length * in_all / 1000.0).min(4.0)).powf(0.3).max(COLD);
        let at = |spent: f64| mean_edge * first * (COLD / first).powf(((spent - from) / length).min(1.0));
        Self { ruins: RUINS, heat: [at(spent), at(spent + RUINS / in_all)] }
    }

    /// Returns the ruins done.
    pub fn anneal(&self, plan: &mut Plan, shift: &Shift, random: &mut Random) -> usize {
        let (customers, mut ruin, mut done) = (plan.customers(), Ruin::default(), 0);
        let (quota, last_route) = ((self.ruins * customers.len() as f64) as usize, customers.start - 1);
        let mut cursor = random.random_range(0..customers.len());
        // A swap may walk whole routes, so very long ones get fewer.
        let longest = plan.routes.iter().map(|route| route.size).max().unwrap_or(0);
        let swaps = (3.0 * BATCH as f64 * (200.0 / f64::from(longest)).min(1.0)) as usize;
        while let spent @ ..1.0 = shift.spent(done, quota) {
            let temperature = self.heat[0] * (self.heat[1] / self.heat[0]).powf(spent);
            let draw = |plan: &Plan, random: &mut Random| {
                let offset = (cursor + random.random_range(0..4 * BATCH)) % customers.len();
                (
                    customers.start + offset as Node,
                    plan.cost + (temperature * random.sample::<f64, _>(Exp1)) as Cost,
                )
            };
            for _ in 0..BATCH {
                let (seed, limit) = draw(plan, random);
                // A route beyond the cap gets more than its share of the ruins.
                let surplus =
                    plan.beyond(last_route, true).take(if plan.route(last_route).is_extra { 16 } else { 0 });
                let seed = surplus.filter(|_| random.random_bool(0.1)).last().unwrap_or(seed);
                ruin.attempt(plan, seed, limit, random);
            }
            for _ in 0..swaps {
                let (seed, limit) = draw(plan, random);
                if let Some(near) = plan.neighbours(seed).get(random.random_range(0..8)) {
                    tails::attempt(plan, [seed, near.node], random.random(), limit);
                }
            }
            (done, cursor) = (done + BATCH, cursor + BATCH / 2);
        }
        done
    }
}
