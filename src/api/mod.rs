//! The public API: a thin face on the jobs that the command line runs.

mod instance;
mod options;
mod serialization;
mod solution;

pub use instance::{Builder, Distances, Instance};
pub use options::{Options, Progress, Rollouts};
pub use solution::Solution;

use crate::Result;
use crate::job::{Reconstruct, Solve};

/// Finds the shortest routes that the time allows, as `lsolve solve` does.
///
/// With neither a time limit nor a number of iterations, the time grows with the instance's size. A run that is
/// stopped returns its best solution so far.
///
/// ```
/// use std::time::Duration;
///
/// let instance = lsolve::Instance::builder().matrix([[0.0, 1.0, 9.0], [9.0, 0.0, 1.0], [1.0, 9.0, 0.0]]).build()?;
/// let solution = lsolve::solve(&instance, &lsolve::Options::default().time_limit(Duration::from_secs(1)))?;
/// assert_eq!(solution.routes(), [[0, 1, 2]]);
/// # Ok::<(), lsolve::Error>(())
/// ```
pub fn solve(instance: &Instance, options: &Options) -> Result<Solution> {
    Ok(options.run(&Solve::default(), std::slice::from_ref(instance))?.remove(0))
}

/// Improves a plain start with the network alone, as `lsolve reconstruct` does.
///
/// It runs until the time limit or the number of iterations is reached, and with neither for 50 iterations.
/// The instance needs coordinates and symmetric distances, and may have no constraint but the capacity.
///
/// ```
/// let instance = lsolve::Instance::read("datasets/uniform2000.tsp")?;
/// let solution = lsolve::reconstruct(&instance, &lsolve::Options::default().iterations(2))?;
/// assert!(solution.cost() < solution.initial_cost());
/// # Ok::<(), lsolve::Error>(())
/// ```
pub fn reconstruct(instance: &Instance, options: &Options) -> Result<Solution> {
    Ok(options.run(&Reconstruct::default(), std::slice::from_ref(instance))?.remove(0))
}

/// Solves many small instances at once with a fast model, as `lsolve construct` does.
///
/// Each instance gets one greedy rollout whatever the time limit, which ends all the others. A run that is stopped before every instance has a
/// solution fails.
///
/// ```
/// use lsolve::{Instance, Options, Rollouts};
///
/// let square = |side: f64| Instance::builder().points([[0.0, 0.0], [side, side], [0.0, side], [side, 0.0]]).build();
/// let solutions = lsolve::construct(&[square(1.0)?, square(5.0)?], Rollouts::default().augment(true), &Options::default())?;
/// assert_eq!(solutions[1].cost(), 20.0);
/// # Ok::<(), lsolve::Error>(())
/// ```
pub fn construct(instances: &[Instance], rollouts: Rollouts, options: &Options) -> Result<Vec<Solution>> {
    options.run(&rollouts.0, instances)
}
