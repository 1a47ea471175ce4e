//! A solver for travelling-salesman (TSP) and capacitated vehicle-routing (CVRP) instances of up to a million stops.
//!
//! Build an [`Instance`] or read one, and pass it with some [`Options`] to one of three methods:
//!
//! | Method | For |
//! |---|---|
//! | [`solve()`] | The shortest routes in the time you have |
//! | [`reconstruct()`] | The neural method alone, on large instances |
//! | [`construct()`] | Many small instances at once |
//!
//! ```
//! use lsolve::{Instance, Options};
//!
//! let instance = Instance::builder()
//!     .points([[0.0, 0.0], [0.0, 3.0], [4.0, 3.0], [-5.0, 0.0]])
//!     .demands([0.0, 4.0, 5.0, 8.0], 10.0)
//!     .build()?;
//! let solution = lsolve::solve(&instance, &Options::default().iterations(5))?;
//! assert_eq!((solution.routes().len(), solution.cost()), (2, 22.0));
//! # Ok::<(), lsolve::Error>(())
//! ```

mod error;

// Each module uses only those listed before it. The hidden ones are public for the command line, the tests and the
// benchmarks, and may change in any release.
#[doc(hidden)]
pub mod random;

#[doc(hidden)]
pub mod stop;

#[doc(hidden)]
pub mod problem;

#[doc(hidden)]
pub mod io;

#[doc(hidden)]
pub mod spatial;

#[doc(hidden)]
pub mod start;

#[doc(hidden)]
pub mod region;

#[doc(hidden)]
pub mod device;

#[doc(hidden)]
pub mod cluster;

#[doc(hidden)]
pub mod nn;

#[doc(hidden)]
pub mod policy;

#[doc(hidden)]
pub mod reconstruct;

#[doc(hidden)]
pub mod construct;

#[doc(hidden)]
pub mod search;

#[doc(hidden)]
pub mod solve;

#[doc(hidden)]
pub mod train;

#[doc(hidden)]
pub mod report;

#[doc(hidden)]
pub mod job;

mod api;

pub use api::{
    Builder, Distances, Instance, Options, Progress, Rollouts, Solution, construct, reconstruct, solve,
};
pub use device::Device;
pub use error::{Error, Result};
pub use stop::Stop;
