//! Running a method as a user asks for it: what the command line and the library's API share.

mod construct;
mod reconstruct;
mod solve;

pub use reconstruct::{Chooser, Reconstruct};
pub use solve::Solve;

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use crate::Result;
use crate::cluster::Cluster;
use crate::device::{Device, Processor, Workload};
use crate::io::read_solutions;
use crate::policy::Model;
use crate::problem::{Cost, Instance, Problem, Solution};
use crate::stop::Stop;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Flags {
    /// For the whole run, or for each instance of a set [default: for solve, it grows with the size, unless --iters is given]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub time_limit: Option<Duration>,
    /// Iterations. Without a time limit, a seed then repeats exactly [default: for reconstruct, 50 unless --time-limit is given]
    #[arg(long, value_name = "N")]
    pub iters: Option<usize>,
    /// A solution file to go on from, or a set's directory or .json; for reconstruct also auto, insertion, savings, sweep or greedy
    #[arg(long, value_name = "START")]
    pub init: Option<PathBuf>,
    /// Trained weights [default: the built-in model]
    #[arg(long, value_name = "FILE")]
    pub model: Option<PathBuf>,
    /// Where the network runs
    #[arg(long, value_enum, default_value_t)]
    pub device: Device,
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
}

pub fn positive(text: &str) -> std::result::Result<f64, String> {
    text.parse()
        .ok()
        .filter(|&value| value > 0.0 && value <= 1e9)
        .ok_or_else(|| "expected a number above 0, at most 1e9".into())
}

pub fn seconds(text: &str) -> std::result::Result<Duration, String> {
    positive(text).map(Duration::from_secs_f64)
}

/// Takes what the user should know.
pub type Notes = Arc<dyn Fn(String) + Send + Sync>;

#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub flags: &'a Flags,
    /// For each instance in order, perhaps a feasible solution to go on from. It may be shorter than the instances.
    /// If `flags.init` is a path, the caller reads them with [`Method::read_initial_solutions`].
    pub initial_solutions: &'a [Option<Solution>],
    /// The time limit counts from here.
    pub started: Instant,
    /// Kept back from the time limit, for what follows the search.
    pub reserve: Duration,
    pub stop: &'a Stop,
    pub cluster: Cluster,
    pub notes: &'a Notes,
    /// Takes the share of an instance's run that is over, and its best cost in its file's units.
    pub progress: &'a (dyn Fn(f64, f64) + Sync),
}

pub struct Answer {
    pub solution: Solution,
    pub initial_cost: Cost,
    pub device: &'static str,
    pub work: Work,
}

/// What a method counts.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct Work {
    pub iterations: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decode_steps: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollouts: Option<usize>,
}

pub trait Method: Sync {
    fn run(&self, job: &Job, instance: &Instance) -> Result<Answer>;

    /// The value of `--init`, if it names a file or a directory.
    fn get_init_path<'a>(&self, flags: &'a Flags) -> Option<&'a Path> {
        flags.init.as_deref()
    }

    fn read_initial_solutions(
        &self,
        flags: &Flags,
        instances: &[&Instance],
    ) -> Result<Vec<Option<Solution>>> {
        self.get_init_path(flags).map_or(Ok(Vec::new()), |path| read_solutions(path, instances, false))
    }

    /// One instance after the other, each with the whole time limit. After a stop request, a single instance has its
    /// best solution so far, and of several only those that had finished have an answer.
    fn run_all(&self, job: &Job, instances: &[&Instance]) -> Result<Vec<Option<Answer>>> {
        if let [instance] = instances {
            return Ok(vec![Some(self.run(job, instance)?)]);
        }
        let mut answers = Vec::new();
        for (index, instance) in instances.iter().enumerate() {
            let instance_job = Job {
                initial_solutions: job.initial_solutions.get(index..).unwrap_or_default(),
                started: Instant::now(),
                notes: if index == 0 { job.notes } else { &SILENCE },
                ..*job
            };
            // A search that is cut short may fail for that reason alone, as with a cap on vehicles.
            let answer = match self.run(&instance_job, instance) {
                Err(_) if job.stop.is_requested() && job.cluster.size() == 1 => break,
                result => result?,
            };
            if job.is_interrupted() {
                break;
            }
            answers.push(Some(answer));
        }
        answers.resize_with(instances.len(), || None);
        Ok(answers)
    }
}

/// Drops them. After the first instance of a set, notes would only repeat.
pub static SILENCE: LazyLock<Notes> = LazyLock::new(|| Arc::new(drop));

/// Says so if the CPU takes over from a GPU.
pub fn processor(device: Device, cluster: Cluster, notes: &Notes) -> Result<Processor> {
    let notes = notes.clone();
    Processor::new(device, cluster.seat(), move |why| notes(format!("using the CPU: {why}")))
}

impl Job<'_> {
    /// That of the first instance.
    fn get_initial_solution(&self) -> Option<&Solution> {
        self.initial_solutions.first()?.as_ref()
    }

    /// The same on all ranks.
    pub fn is_interrupted(&self) -> bool {
        self.cluster.gather(self.stop.is_requested()).contains(&true)
    }

    fn model(&self, problem: Problem) -> Result<Model> {
        self.flags
            .model
            .as_deref()
            .map_or_else(|| Ok(Model::shipped(problem)), |path| Model::load(path, problem))
    }

    fn choose_device(&self, flops: f64, max_threads: usize) -> Device {
        self.flags.device.choose_for(Workload { flops, max_threads, time_limit: self.flags.time_limit })
    }

    fn choose_reconstruction_device(&self, model: &Model, instance: &Instance, iterations: usize) -> Device {
        /// About the mean steps of a window, and the mean unvisited nodes in a step of the paper's segments.
        const REGION_STEPS: usize = 80;
        const UNVISITED_NODES: usize = 250;
        let step_flops = model.network.flops_per_step(UNVISITED_NODES.min(instance.nodes() / 2));
        let steps = instance.nodes() as f64 * iterations as f64 / self.cluster.size() as f64;
        self.choose_device(steps * step_flops as f64, instance.nodes() / REGION_STEPS)
    }

    fn open_processor(&self, device: Device) -> Result<Processor> {
        processor(device, self.cluster, self.notes)
    }

    fn stop_within(&self, limit: Option<Duration>) -> Stop {
        self.stop.within(limit.map(|limit| limit.saturating_sub(self.started.elapsed() + self.reserve)))
    }

    fn report(&self, instance: &Instance, share: f64, cost: Cost) {
        (self.progress)(share, cost as f64 / instance.unit());
    }
}
