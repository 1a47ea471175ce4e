//! The subproblem that a policy solves: carving it from a solution, and merging the answer back.
//!
//! Cutting some edges of a solution leaves paths. A region keeps each path as its ends, and asks for a new order
//! of the paths. Segments, windows and stretches of routes differ only in which edges they cut.

mod carve;
mod junctions;
mod layout;
mod merge;
mod pieces;
mod recombine;
mod rope;
mod route_list;
mod sites;
mod subproblem;

pub use carve::{Shape, Site};
pub use layout::{Layout, lay_out};
pub use merge::Proposal;
pub use pieces::Piece;
pub use recombine::recombine;
pub use rope::Rope;
pub use sites::{Regions, Sites};
pub use subproblem::{Cargo, End, Order, Region, Step};
