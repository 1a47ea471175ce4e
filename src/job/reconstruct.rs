//! `reconstruct`, from its flags.

use std::path::Path;
use std::time::Instant;

use clap::ValueEnum;

use super::{Answer, Flags, Job, Method, Work};
use crate::device::Device;
use crate::policy::Policy;
use crate::problem::{Instance, Solution};
use crate::random::stream;
use crate::reconstruct::{Outcome, Reconstruction, Settings, check_fit, greedy_solution};
use crate::region::Regions;
use crate::spatial::Plane;
use crate::start::Start;
use crate::{Error, Result};

/// With neither `--iters` nor `--time-limit`.
const DEFAULT_ITERATIONS: usize = 50;

#[derive(Debug, Default, PartialEq, clap::Args)]
pub struct Reconstruct {
    /// Which edges a region frees
    #[arg(long, value_enum, default_value_t)]
    pub regions: Regions,
    /// What chooses each next node
    #[arg(long, value_enum, default_value_t)]
    pub policy: Chooser,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Chooser {
    /// The network
    #[default]
    Model,
    /// The nearest feasible node: the control
    Nearest,
}

fn is_greedy(flags: &Flags) -> bool {
    flags.init.as_ref().is_some_and(|init| init.as_os_str() == "greedy")
}

/// The heuristic that `--init` names, if any.
fn parse_start(flags: &Flags) -> Option<Start> {
    Start::from_str(flags.init.as_ref()?.to_str()?, false).ok()
}

/// The given solution, or else a heuristic's. The time limit does not end a heuristic, but a stop request does.
fn build_plain_start(job: &Job, instance: &Instance, plane: &Plane) -> Result<Solution> {
    let heuristic = parse_start(job.flags).unwrap_or(Start::Auto);
    match job.get_initial_solution() {
        Some(solution) => Ok(solution.clone()),
        None => heuristic.build_until(instance, plane, &mut stream(job.flags.seed, &[]), job.stop),
    }
}

impl Method for Reconstruct {
    fn get_init_path<'a>(&self, flags: &'a Flags) -> Option<&'a Path> {
        flags.init.as_deref().filter(|_| !is_greedy(flags) && parse_start(flags).is_none())
    }

    fn run(&self, job: &Job, instance: &Instance) -> Result<Answer> {
        let Job { flags, cluster, .. } = *job;
        check_fit(instance)?;
        let model = job.model(instance.problem())?;
        model.config().view.sites(instance.problem(), self.regions)?;
        let default_iterations = if flags.time_limit.is_some() { usize::MAX } else { DEFAULT_ITERATIONS };
        let settings = Settings {
            iterations: flags.iters.unwrap_or(default_iterations),
            regions: self.regions,
            seed: flags.seed,
        };
        let is_greedy = is_greedy(flags) && job.get_initial_solution().is_none();
        let device = match (self.policy, flags.device) {
            (Chooser::Nearest, Device::Cuda) => {
                return Err(Error::input("--policy nearest runs on the CPU only"));
            }
            (Chooser::Nearest, _) => Device::Cpu,
            _ => job.choose_reconstruction_device(
                &model,
                instance,
                settings.iterations.saturating_add(is_greedy.into()),
            ),
        };
        let stop = &job.stop_within(flags.time_limit);

        // A GPU opens while the start is built.
        let (processor, plane, start) = std::thread::scope(|scope| {
            let opening = (device != Device::Cpu).then(|| scope.spawn(|| job.open_processor(device)));
            let plane = Plane::new(instance);
            let start = (!is_greedy).then(|| cluster.lead(|| build_plain_start(job, instance, &plane)));
            (opening.map(|opening| opening.join().expect("opening a GPU does not panic")), plane, start)
        });
        let plane = &plane;
        let policy = &match self.policy {
            Chooser::Nearest => Policy::control_for(&model),
            Chooser::Model => Policy::checked(&model, &processor.transpose()?.unwrap_or_default())?,
        };
        let start =
            start.unwrap_or_else(|| cluster.lead(|| greedy_solution(instance, plane, policy, stop)))?;
        let initial_cost = instance.cost(&start);
        job.report(instance, 0.0, initial_cost);
        let search_started = Instant::now();
        let report = |outcome: &Outcome| {
            let elapsed = search_started.elapsed();
            let time_fraction = stop.time_left().map_or(0.0, |left| elapsed.div_duration_f64(elapsed + left));
            let iteration_fraction = outcome.iterations as f64 / settings.iterations as f64;
            job.report(instance, iteration_fraction.max(time_fraction), outcome.cost)
        };
        let Outcome { solution, iterations, decode_steps, .. } =
            Reconstruction { instance, plane, policy, settings, stop, cluster }.run(start, report)?;
        Ok(Answer {
            solution,
            initial_cost,
            device: policy.device(),
            work: Work { iterations, decode_steps: Some(decode_steps), rollouts: None },
        })
    }
}
