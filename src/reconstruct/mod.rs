//! Parallel local reconstruction (Luo et al. 2025): carve regions, decode them all, merge what gains.
//!
//! Departures from the paper: regions may be windows as well as segments, they are merged by pieces, and early
//! in a long run a piece may make the solution a little longer.

mod greedy;

pub use greedy::greedy_solution;

use std::time::{Duration, Instant};

use rayon::prelude::*;

use crate::cluster::Cluster;
use crate::policy::Decoder;
use crate::problem::{Cost, Instance, Problem, Solution};
use crate::random::{Random, stream};
use crate::region::{Layout, Proposal, Regions, Site, lay_out};
use crate::spatial::Plane;
use crate::stop::Stop;
use crate::{Error, Result};

/// Regions decoded at once: enough to fill a GPU, and a bound on memory.
const WAVE: usize = 4096;
/// A long run begins without annealing, so that it soon has a good answer to give if it is interrupted.
const COLD_ITERATIONS: f64 = 50.0;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub iterations: usize,
    pub regions: Regions,
    pub seed: u64,
}

#[derive(Clone, Debug)]
pub struct Outcome {
    pub solution: Solution,
    pub cost: Cost,
    /// Those that ran to their end.
    pub iterations: usize,
    pub decode_steps: usize,
}

pub struct Reconstruction<'a> {
    pub instance: &'a Instance,
    pub plane: &'a Plane,
    pub policy: &'a dyn Decoder,
    pub settings: Settings,
    pub stop: &'a Stop,
    /// Each rank holds the whole solution, and rebuilds a share of the regions.
    pub cluster: Cluster,
}

/// Refuses an instance that the network cannot see, or whose constraints its moves would break.
pub fn check_fit(instance: &Instance) -> Result<()> {
    match instance
        .special_constraint()
        .or((!instance.has_coordinates()).then_some("a matrix without coordinates"))
        .or(instance.is_three_dimensional().then_some("3-D coordinates, since it sees x and y but not z"))
    {
        Some(cause) => Err(Error::Input(format!(
            "{}: the network cannot handle {cause}: use `lsolve solve`",
            instance.name
        ))),
        None => Ok(()),
    }
}

impl Reconstruction<'_> {
    /// Never returns a solution longer than `start`. Calls `progress` after each iteration.
    pub fn run(&self, start: Solution, mut progress: impl FnMut(&Outcome)) -> Result<Outcome> {
        check_fit(self.instance)?;
        let (Settings { iterations, regions, seed }, started) = (self.settings, Instant::now());
        let mut odds = self.policy.view().sites(self.instance.problem(), regions)?;
        let mut cost = self.instance.cost(&start);
        let mut best = Outcome { solution: start.clone(), cost, iterations: 0, decode_steps: 0 };
        let mut layout = lay_out(self.instance, start);
        // Up to three nodes have only one tour, and one customer only one route.
        let has_choice = self.instance.nodes() > if self.instance.fleet().is_some() { 2 } else { 3 };
        while has_choice && best.iterations < iterations && !self.is_due() {
            let (iteration, temperature) = (
                best.iterations as u64,
                self.cluster.agree(self.temperature(best.iterations, started.elapsed())),
            );
            let sweep = odds.sweep(layout.as_ref(), &mut stream(seed, &[iteration]));
            for (wave, sites) in (0..).zip(sweep.chunks(WAVE)).take_while(|_| !self.is_due()) {
                let random = |index: usize| stream(seed, &[iteration, wave, index as u64]);
                let (gains, steps) = self.rebuild(layout.as_mut(), sites, temperature, random)?;
                odds.learn(sites, &gains);
                cost -= gains.iter().sum::<Cost>();
                best.decode_steps += steps;
            }
            if cost <= best.cost {
                (best.cost, best.solution) = (cost, layout.solution());
            }
            best.iterations += usize::from(!self.is_due());
            progress(&best);
        }
        if self.instance.cost(&best.solution) != best.cost {
            return Err(Error::failure("internal fault: the solution's cost is not the sum of its gains"));
        }
        Ok(best)
    }

    /// One iteration at a fixed temperature, whose result may be longer than `start`.
    pub fn perturb(&self, start: Solution, temperature: f64) -> Result<Solution> {
        let (Settings { regions, seed, .. }, mut layout) = (self.settings, lay_out(self.instance, start));
        let sweep = self
            .policy
            .view()
            .sites(self.instance.problem(), regions)?
            .sweep(layout.as_ref(), &mut stream(seed, &[]));
        for (wave, sites) in (0..).zip(sweep.chunks(WAVE)).take_while(|_| !self.is_due()) {
            self.rebuild(layout.as_mut(), sites, temperature, |index| stream(seed, &[wave, index as u64]))?;
        }
        Ok(layout.solution())
    }

    fn is_due(&self) -> bool {
        self.cluster.agree(self.stop.is_due())
    }

    /// One wave. Merging in the sites' order makes the result the same at any count of threads or ranks.
    /// All batches are begun before any is awaited, so a GPU decodes while the host carves and splits.
    /// Returns each site's gain, and the steps decoded.
    fn rebuild(
        &self,
        layout: &mut dyn Layout,
        sites: &[Site],
        temperature: f64,
        random: impl Fn(usize) -> Random + Sync,
    ) -> Result<(Vec<Cost>, usize)> {
        let carve = |&index: &usize| {
            let mut random = random(index);
            sites[index].carve(self.plane, layout, &mut random).map(|region| (region, (index, random)))
        };
        let (indices, mut batches) = (self.cluster.share(sites.len()), Vec::new());
        for batch in indices.chunks(self.policy.batch()) {
            let (regions, origins): (Vec<_>, Vec<_>) = batch.par_iter().filter_map(carve).unzip();
            batches.push((self.policy.begin(self.plane, &regions, self.stop)?, regions, origins));
        }
        let (mut proposals, mut steps) = (Vec::new(), 0);
        for (pending, regions, origins) in batches {
            let orders = pending(&regions)?;
            steps += orders.iter().map(Vec::len).sum::<usize>();
            proposals.par_extend((regions, orders, origins).into_par_iter().filter_map(
                |(region, order, (index, mut random))| {
                    Some((
                        index,
                        Proposal::new(self.instance, layout, &region, &order, temperature, &mut random)?,
                    ))
                },
            ));
        }
        let (shares, steps): (Vec<Vec<_>>, Vec<usize>) =
            self.cluster.gather((proposals, steps)).into_iter().unzip();
        let (mut proposals, mut gains) =
            (shares.into_iter().flatten().collect::<Vec<_>>(), vec![0; sites.len()]);
        proposals.sort_by_key(|&(index, _)| index);
        proposals.into_iter().for_each(|(index, proposal)| gains[index] = proposal.apply(layout));
        layout.settle();
        Ok((gains, steps.iter().sum()))
    }

    /// In typical edges. It falls linearly to 0 at the run's end, which a time limit may bring forward.
    fn temperature(&self, done: usize, elapsed: Duration) -> f64 {
        // Only a run of at least `horizon` iterations can afford to start at the peak.
        let (peak, horizon) = match self.instance.problem() {
            Problem::Tsp => (0.2, 1000.0),
            Problem::Cvrp => (0.4, 200.0),
        };
        let in_time = self
            .stop
            .time_left()
            .map_or(f64::INFINITY, |left| left.as_secs_f64() / elapsed.as_secs_f64() * done as f64);
        let left = ((self.settings.iterations - done - 1) as f64).min(in_time);
        let total = left + done as f64;
        if (done as f64) < COLD_ITERATIONS.min(total / 10.0) { 0.0 } else { peak * left / total.max(horizon) }
    }
}
