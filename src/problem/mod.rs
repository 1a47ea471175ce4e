//! Instances, distances, solutions and generators. Knows nothing of files or solvers.

mod arcs;
mod bound;
mod constraints;
mod fleet;
mod generate;
mod instance;
mod matrix;
mod metric;
mod solution;

pub use bound::lower_bound;
pub use constraints::Limits;
pub use fleet::{Fleet, is_near_integer};
pub use generate::{Demands, Depot, Distribution, Generator};
pub use instance::{Instance, MAX_NODES, bounding_box};
pub use matrix::{MAX_MATRIX_NODES, Matrix};
pub use metric::{Metric, euclidean};
pub use solution::{Fault, Routes, Solution, Tour};

/// A length in the metric's integer units: fixed-point where distances are exact.
pub type Cost = i64;

/// A demand or a capacity, in the fleet's integer units.
pub type Load = i64;

/// An index into an instance's nodes, from 0.
pub type Node = u32;

pub type Point = [f64; 2];

/// The kind of routing problem that a model or a training set is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Problem {
    /// One tour through all nodes
    Tsp,
    /// Routes from a depot, for vehicles of one capacity
    Cvrp,
}

impl std::fmt::Display for Problem {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(if *self == Self::Tsp { "TSP" } else { "CVRP" })
    }
}
