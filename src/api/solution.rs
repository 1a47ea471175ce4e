//! What a method found.

use std::path::Path;

use super::Instance;
use crate::Result;
use crate::io::write_solution;
use crate::job::Answer;
use crate::problem::{self, Cost};
use crate::report::draw_map;

/// A feasible solution of an [`Instance`].
#[derive(Clone, Debug)]
pub struct Solution {
    pub(super) instance: Instance,
    pub(super) inner: problem::Solution,
    pub(super) initial_cost: Cost,
    pub(super) iterations: usize,
}

impl Solution {
    pub(super) fn new((instance, answer): (&Instance, Answer)) -> Self {
        Self {
            instance: instance.clone(),
            inner: answer.solution,
            initial_cost: answer.initial_cost,
            iterations: answer.work.iterations,
        }
    }

    /// The total length, in the instance's units.
    pub fn cost(&self) -> f64 {
        self.instance.0.cost(&self.inner) as f64 / self.instance.0.unit()
    }

    /// The length of the start, or of `construct`'s first rollout.
    pub fn initial_cost(&self) -> f64 {
        self.initial_cost as f64 / self.instance.0.unit()
    }

    /// Those that ran to their end.
    pub fn iterations(&self) -> usize {
        self.iterations
    }

    /// Each vehicle's customers in order, without the depot. A TSP has one route, of all the stops from the depot on.
    pub fn routes(&self) -> Vec<Vec<usize>> {
        let first = usize::from(self.instance.0.fleet().is_some());
        let stops = |circuit: Vec<problem::Node>| {
            circuit[first..circuit.len() - 1].iter().map(|&node| node as usize).collect()
        };
        self.instance.0.circuits(&self.inner).into_iter().map(stops).collect()
    }

    /// What each visit of a CVRP's routes delivers: the stop's demand, unless deliveries are split.
    pub fn deliveries(&self) -> Option<Vec<Vec<f64>>> {
        let (fleet, all) = (self.instance.0.fleet()?, self.instance.0.deliveries(&self.inner));
        Some(all.iter().map(|route| route.iter().map(|&amount| fleet.float(amount)).collect()).collect())
    }

    /// Replaces a file atomically, in the format of its extension: `.tour` (TSP), `.sol` (CVRP), `.csv`, `.json` or `.geojson`.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        write_solution(path.as_ref(), &self.instance.0, &self.inner)
    }

    /// Draws the routes as a `.png` or an `.svg`.
    pub fn plot(&self, path: impl AsRef<Path>) -> Result<()> {
        draw_map(&self.instance.0, Some(&self.inner)).save(path.as_ref())
    }
}
