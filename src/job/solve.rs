//! `solve`, from its flags.

use super::{Answer, Job, Method, Work};
use crate::device::Device;
use crate::policy::{Decoder, Policy};
use crate::problem::Instance;
use crate::solve::{Guide, Outcome, Settings, Solver, default_time_limit};
use crate::{Error, Result};

#[derive(Debug, Default, PartialEq, clap::Args)]
pub struct Solve {
    /// Let the network guide the search [default: none, which does best on a CPU]
    #[arg(long, value_enum)]
    pub guide: Option<Guide>,
    /// Search without the network
    #[arg(long, conflicts_with_all = ["guide", "model"])]
    no_model: bool,
}

impl Method for Solve {
    fn run(&self, job: &Job, instance: &Instance) -> Result<Answer> {
        let flags = job.flags;
        if self.guide.is_none() && (flags.model.is_some() || flags.device == Device::Cuda) {
            return Err(Error::input(
                "solve uses the network only with --guide, so --model and --device cuda need that",
            ));
        }
        let start = job.get_initial_solution().cloned();
        let model = self.guide.map(|_| job.model(instance.problem())).transpose()?;
        // The guide runs before every fourth iteration.
        let guide_iterations = flags.iters.unwrap_or(usize::MAX).div_ceil(4);
        let open_policy = |model| {
            Policy::checked(
                model,
                &job.open_processor(job.choose_reconstruction_device(model, instance, guide_iterations))?,
            )
        };
        let policy = model.as_ref().map(open_policy).transpose()?;
        let mut limit = flags.time_limit;
        if limit.is_none() && flags.iters.is_none() {
            let default = *limit.insert(default_time_limit(instance));
            (job.notes)(format!(
                "searching for up to {} s; --time-limit sets another length",
                default.as_secs_f64()
            ));
        }
        let settings =
            Settings { iterations: flags.iters, workers: rayon::current_num_threads(), seed: flags.seed };
        let guide = self.guide.zip(policy.as_ref().map(|policy| policy as &dyn Decoder));
        let Outcome { solution, initial_cost, iterations } =
            Solver { instance, settings, guide, stop: &job.stop_within(limit) }
                .run(start, |share, cost| job.report(instance, share, cost))?;
        Ok(Answer {
            solution,
            initial_cost,
            device: policy.as_ref().map_or("cpu", Policy::device),
            work: Work { iterations, ..Work::default() },
        })
    }
}
