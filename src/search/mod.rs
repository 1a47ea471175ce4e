//! Classical local search, in sweeps that give each thread a part of the solution.

mod assignment;
mod exact;
mod exact_routes;
mod partition;
mod presolve;
mod quota;
mod routes;
mod tour;

pub use exact::shortest_tour;
pub use presolve::presolve;
pub use quota::Schedule;
pub use routes::RouteSearch;
pub use tour::TourSearch;

use crate::problem::{Cost, Solution};

pub trait Search {
    /// One iteration.
    fn sweep(&mut self, schedule: &Schedule, hint: Option<Hint>);

    /// The share, of as many moves as could find anything on an instance this small, that has been made.
    fn exhaustion(&self) -> f64;

    /// The best solution so far, which may still need too many vehicles.
    fn best(&self) -> Solution;

    fn best_cost(&self) -> Cost;

    /// The solution that the next sweep would start from.
    fn current(&self) -> Solution {
        self.best()
    }
}

/// Another solution, for the next sweep to draw on.
pub enum Hint {
    /// Its edges become candidates, ahead of all others.
    Edges(Solution),
    /// The sweep starts from it.
    Kicks(Solution),
}
