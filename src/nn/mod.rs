//! Neural-network machinery with no knowledge of routing: graph, tape and optimiser, on the CPU or a GPU.

mod attention;
mod backend;
mod buffer;
mod compared;
mod cpu;
mod cuda;
mod descent;
mod graph;
mod lookup;
mod loss;
mod matmul;
mod model;
mod norm;
mod optimiser;
mod shard;
mod tape;
pub mod vector;

pub use attention::HEAD;
pub use backend::{Backend, Role};
pub use buffer::Buffer;
pub use compared::ComparedCuda;
pub use cpu::Cpu;
pub use cuda::{Cuda, DeviceOutput, Tensor};
pub use descent::Descent;
pub use fearless_simd::Level;
pub use graph::{Graph, Layer, Parameter, Rows, Value};
pub use lookup::{Lookup, columns_of};
pub use loss::cross_entropy;
pub use matmul::{Matrix, Product};
pub use model::{Architecture, Weighted};
pub use optimiser::{Pace, Weights};
pub use shard::Shard;
pub use tape::Tape;

/// The vector instructions that the operations use on this processor.
pub fn instruction_set() -> String {
    format!("{:?}", Level::new()).chars().take_while(|&c| c != '(').collect()
}
