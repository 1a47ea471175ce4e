//! The anytime solver: a first answer, and then sweeps of local search until the time or the iterations are spent.

use std::time::{Duration, Instant};

use crate::cluster::Cluster;
use crate::policy::Decoder;
use crate::problem::{Cost, Instance, Solution};
use crate::random::stream;
use crate::reconstruct::{self, Reconstruction};
use crate::region::Regions;
use crate::search::{Hint, RouteSearch, Schedule, Search, TourSearch, presolve};
use crate::spatial::Plane;
use crate::start::quick_routes;
use crate::stop::Stop;
use crate::{Error, Result};

/// Kept back from a time limit, for each node: for checking and writing the solution.
const RESERVE: Duration = Duration::from_nanos(150);

/// What the network does for the search.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Guide {
    /// The edges that it decodes in windows rank first among a tour's candidates
    Edges,
    /// It rebuilds windows, even at a loss, and the search goes on from there
    Kicks,
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// Sweeps. With a seed and a number of workers, they fix the result, unless `stop` falls due first.
    pub iterations: Option<usize>,
    pub workers: usize,
    pub seed: u64,
}

#[derive(Clone, Debug)]
pub struct Outcome {
    pub solution: Solution,
    pub initial_cost: Cost,
    pub iterations: usize,
}

pub struct Solver<'a> {
    pub instance: &'a Instance,
    pub settings: Settings,
    pub guide: Option<(Guide, &'a dyn Decoder)>,
    pub stop: &'a Stop,
}

/// In whole tenths of a second. It grows more slowly than the size, so that a million stops take minutes.
pub fn default_time_limit(instance: &Instance) -> Duration {
    let tour = 0.03 * (instance.nodes() as f64).powf(0.6);
    Duration::from_millis((if instance.fleet().is_some() { 30.0 } else { 10.0 } * tour).ceil() as u64 * 100)
}

impl Solver<'_> {
    /// Never returns a solution longer than `start`, which must be feasible.
    /// Calls `progress` with the share of the run that is over, and the best cost.
    pub fn run(&self, start: Option<Solution>, mut progress: impl FnMut(f64, Cost)) -> Result<Outcome> {
        let (instance, Settings { iterations, workers, seed }) = (self.instance, self.settings);
        match self.guide {
            Some((Guide::Edges, _)) if instance.fleet().is_some() => {
                return Err(Error::input("--guide edges is for tours: routes take --guide kicks"));
            }
            Some(_) => reconstruct::check_fit(instance)?,
            None => {}
        }
        let stop = self
            .stop
            .within(self.stop.time_left().map(|left| left.saturating_sub(RESERVE * instance.nodes() as u32)));
        let given_cost = start.as_ref().map(|start| instance.cost(start));
        let presolved = if iterations == Some(0) { Default::default() } else { presolve(instance, &stop) };
        let start =
            start.into_iter().chain(presolved.solution).min_by_key(|solution| instance.cost(solution));
        if presolved.is_proven {
            if let Some(solution) = start {
                let initial_cost = given_cost.unwrap_or_else(|| instance.cost(&solution));
                return Ok(Outcome { solution, initial_cost, iterations: 0 });
            }
            if instance.has_forbidden_arcs() {
                return Err(Error::Input(format!(
                    "{}: no solution exists: the roads of the matrix allow none that visits each stop once",
                    instance.name
                )));
            }
        }
        let mut search: Box<dyn Search> = match (&start, instance.fleet()) {
            (Some(Solution::Routes(routes)), _) => Box::new(RouteSearch::new(instance, routes, &stop)),
            (None, Some(_)) => Box::new(RouteSearch::new(
                instance,
                &quick_routes(instance, &mut stream(seed, &[]), &stop),
                &stop,
            )),
            (start, _) => Box::new(TourSearch::new(instance, start.as_ref().map(Solution::tour), &stop)),
        };
        // The cost of a solution with a forbidden arc is a penalty, which is not reported.
        let get_real_cost = |search: &dyn Search| {
            let is_real =
                !instance.has_forbidden_arcs() || instance.find_forbidden_arc(&search.best()).is_none();
            is_real.then(|| search.best_cost())
        };
        let mut initial_cost = given_cost.or_else(|| get_real_cost(search.as_ref()));
        let plane = self.guide.is_some().then(|| Plane::new(instance));
        let mut schedule =
            Schedule { seed, workers, iteration: 0, iterations, started: Instant::now(), stop };
        while schedule.spent(search.exhaustion()) < 1.0 {
            let hint =
                plane.as_ref().map(|plane| self.hint(plane, search.as_ref(), &schedule)).transpose()?;
            search.sweep(&schedule, hint.flatten());
            schedule.iteration += 1;
            if let Some(cost) = get_real_cost(search.as_ref()) {
                initial_cost.get_or_insert(cost);
                progress(schedule.spent(search.exhaustion()), cost);
            }
        }

        let solution = [search.best()]
            .into_iter()
            .chain(start)
            .min_by_key(|solution| instance.cost(solution))
            .expect("there is one");
        if let Some(violation) = instance.violation(&solution) {
            return Err(Error::Failure(format!(
                "no feasible solution was found: in the best one, {violation}. More time may help"
            )));
        }
        let initial_cost = initial_cost.unwrap_or_else(|| instance.cost(&solution));
        Ok(Outcome { solution, initial_cost, iterations: schedule.iteration })
    }

    /// One iteration of the network's reconstruction, before every fourth sweep.
    fn hint(&self, plane: &Plane, search: &dyn Search, schedule: &Schedule) -> Result<Option<Hint>> {
        let Some((guide, policy)) = self.guide.filter(|_| schedule.iteration % 4 == 1) else {
            return Ok(None);
        };
        let settings = reconstruct::Settings {
            iterations: 1,
            regions: Regions::Windows,
            seed: schedule.seed ^ schedule.iteration as u64,
        };
        let reconstruction = Reconstruction {
            instance: self.instance,
            plane,
            policy,
            settings,
            stop: &schedule.stop,
            cluster: Cluster::default(),
        };
        let solution = reconstruction
            .perturb(search.current(), if self.instance.fleet().is_some() { 0.1 } else { 0.5 })?;
        Ok(Some(if guide == Guide::Edges { Hint::Edges(solution) } else { Hint::Kicks(solution) }))
    }
}
