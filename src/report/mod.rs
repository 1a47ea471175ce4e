//! Figures for people to read: benchmark tables, pictures and the device check.

pub mod bench;
mod curves;
mod devices;
mod map;
mod picture;
mod raster;

pub use curves::draw_curves;
pub use devices::{Check, Speed, check_model, check_small_model, models_to_check};
pub use map::{draw_map, estimate_map_time};
pub use picture::{Picture, check_picture};
