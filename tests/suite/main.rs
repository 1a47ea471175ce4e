//! The tests, in one binary so that they link once. Those that count allocations are in `tests/memory.rs`.

mod api;
mod attention;
mod bench;
mod cli;
mod common;
mod construction;
mod files;
#[cfg(target_os = "linux")]
mod interrupts;
#[cfg(target_os = "linux")]
mod kernels;
mod network;
mod outputs;
mod planner;
mod problems;
mod published;
#[cfg(feature = "mpi")]
mod ranks;
mod reconstruction;
mod regions;
mod reinforcing;
mod sets;
mod sheets;
mod solving;
mod sparse;
mod starts;
mod tables;
mod training;
mod view;
