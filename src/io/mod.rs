//! Files: instances, solutions, tensors, the training store and downloads.

mod demands;
mod file;
mod headings;
mod itinerary;
mod labels;
mod lines;
mod matrix;
mod npz;
mod number;
mod plan;
pub mod public;
mod reading;
mod solution;
mod solution_set;
mod stops;
mod store;
mod table;
mod tensors;
mod text;
mod tsplib;
mod weights;

pub use file::{
    OutputLock, check_not_an_input, check_writable, has_extension, instance_extension, instance_files,
    instance_name, lock_output, write_atomically,
};
pub use headings::{ColumnAssignment, Role};
pub use itinerary::inert;
pub use matrix::{Directions, LabelLayout, NoRoad, matrix_of, mirror_half_matrix};
pub use number::DecimalMark;
pub use reading::{Distances, Entry, Reading, read_instance};
pub use solution::{
    check_solution_path, read_deliveries, read_solution, solution_extension, write_solution, write_solutions,
};
pub use solution_set::{locate_solution, read_solutions};
pub use store::{Parcel, Store};
pub use tensors::{Format, Tensors};
pub use tsplib::write_instance;
