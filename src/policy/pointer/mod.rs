//! The Attention Model (Kool et al. 2019), for small instances: an encoder that runs once, and a decoder that points.
//!
//! The encoder is a graph, and ends in a table with all the maps of a node that the decoder needs. The decoder is
//! then a function of that table, with no weights of its own, which is differentiated by replaying its trails.

mod compare;
mod cpu;
mod cuda;
mod encoder;
mod network;
mod reinforce;
mod task;

pub use compare::{Agreement, compare, sample_tasks};
pub use cuda::{DeviceTables, GpuPointer};
pub use encoder::{Encoder, Sight};
pub use network::{Config, Model, Network, PROMPTS};
pub use reinforce::{Baseline, sample};
pub use task::{SYMMETRIES, Task, Trail};

use std::borrow::Cow;

use crate::Result;
use crate::stop::Stop;

/// A table row's parts, each of the network's width. A query is the current node's `QUERY` plus a `CONTEXT`: the
/// first node's in a tour, and in a route the current node's times the share of the capacity that is left.
const QUERY: usize = 0;
const CONTEXT: usize = 1;
const KEY: usize = 2;
const VALUE: usize = 3;
const POINTER: usize = 4;
pub const PARTS: usize = 5;

/// The most nodes. The encoder's attention grows with their square, and takes 36 MB a head at this size.
pub const MOST_NODES: usize = 3000;

/// The host's work on a batch is divided among threads in parts of at least this many tasks.
pub const MIN_PARALLEL_TASKS: usize = 16;

/// What the encoder made of some tasks of one size.
#[derive(Clone, Copy)]
pub struct Tables<'a> {
    pub config: &'a Config,
    /// [tasks, nodes, PARTS · width]
    pub values: &'a [f32],
}

/// How to roll out once.
#[derive(Clone, Copy, Debug)]
pub struct Rollout {
    /// The first node. From the depot, which is 0, the first customer is the decoder's choice.
    pub first: u32,
    /// Of the samples. 0 is greedy.
    pub seed: u32,
}

/// A trail, and the weight of its log-probability in a loss.
pub type Lesson = (Trail, f32);

/// The decoder on either device, for some tasks of one size.
pub trait RolloutDecoder: Sync {
    fn get_tasks(&self) -> &[&Task];

    /// [tasks, nodes, PARTS · width]
    fn get_tables(&self) -> Result<Cow<'_, [f32]>>;

    /// Takes as many rollouts for each task, and returns their trails.
    fn roll_out(&self, rollouts: &[Vec<Rollout>]) -> Result<Vec<Vec<Trail>>>;
}

/// The decoder on the CPU.
#[derive(Clone, Copy)]
pub struct Pointer<'a> {
    pub tasks: &'a [&'a Task],
    pub tables: Tables<'a>,
    /// Once it is due, only each task's first rollout is still finished, and a gradient stays incomplete.
    pub stop: &'a Stop,
}

impl Tables<'_> {
    fn of(self, task: usize, nodes: usize) -> Self {
        let size = nodes * PARTS * self.config.width;
        Self { values: &self.values[task * size..][..size], ..self }
    }
}

impl RolloutDecoder for Pointer<'_> {
    fn get_tasks(&self) -> &[&Task] {
        self.tasks
    }

    fn get_tables(&self) -> Result<Cow<'_, [f32]>> {
        Ok(self.tables.values.into())
    }

    fn roll_out(&self, rollouts: &[Vec<Rollout>]) -> Result<Vec<Vec<Trail>>> {
        let roll_out = |(index, task): (usize, &&Task)| {
            cpu::roll_out(task, self.tables.of(index, task.nodes()), &rollouts[index], self.stop)
        };
        Ok(self.tasks.iter().enumerate().map(roll_out).collect())
    }
}

impl Pointer<'_> {
    /// Writes over zeros the gradient of the lessons' loss, of which each task has as many. With a `teacher`, the loss
    /// also has KL(teacher ‖ this decoder) at each step of their trails, times the given weight.
    pub fn roll_back(&self, lessons: &[Vec<Lesson>], teacher: Option<(Tables, f32)>, d_tables: &mut [f32]) {
        for (index, d_table) in d_tables.chunks_exact_mut(d_tables.len() / self.tasks.len()).enumerate() {
            let (task, nodes) = (self.tasks[index], self.tasks[index].nodes());
            let teacher = teacher.map(|(tables, weight)| (tables.of(index, nodes), weight));
            cpu::roll_back(task, self.tables.of(index, nodes), &lessons[index], teacher, d_table, self.stop);
        }
    }
}
