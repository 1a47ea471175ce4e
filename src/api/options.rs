//! How a method is run.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::{Instance, Solution};
use crate::cluster::Cluster;
use crate::construct::{INTERRUPTED, Settings};
use crate::job::{Flags, Job, Method, Notes, SILENCE};
use crate::problem::{self, Routes, Tour};
use crate::{Device, Error, Result, Stop};

/// How far a run has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// Of the run, from 0 to 1.
    pub share: f64,
    /// The best so far, in the instance's units.
    pub cost: f64,
}

/// The limits of a run, and the ways to follow and to end it.
///
/// ```
/// use lsolve::{Instance, Options, Stop};
///
/// // End the run as soon as it is good enough.
/// let stop = Stop::default();
/// let options = Options::default().iterations(1000).stop(stop.clone()).progress(move |progress| {
///     if progress.cost < 4e7 {
///         stop.request();
///     }
/// });
/// let solution = lsolve::solve(&Instance::read("datasets/uniform2000.tsp")?, &options)?;
/// assert!(solution.cost() < 4e7 && solution.iterations() < 1000);
/// # Ok::<(), lsolve::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Options {
    flags: Flags,
    threads: usize,
    start: Option<Solution>,
    stop: Stop,
    progress: Arc<dyn Fn(Progress) + Send + Sync>,
    notes: Notes,
}

impl Default for Options {
    fn default() -> Self {
        let flags = Flags { seed: 1, ..Flags::default() };
        Self {
            flags,
            threads: 0,
            start: None,
            stop: Stop::default(),
            progress: Arc::new(drop),
            notes: SILENCE.clone(),
        }
    }
}

impl Options {
    /// For the whole call.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.flags.time_limit = Some(limit);
        self
    }

    /// Without a time limit, a seed and a number of threads then give the same solution every time.
    pub fn iterations(mut self, iterations: usize) -> Self {
        self.flags.iters = Some(iterations);
        self
    }

    /// The default is 1.
    pub fn seed(mut self, seed: u64) -> Self {
        self.flags.seed = seed;
        self
    }

    /// Trained weights for `reconstruct` or `construct`, in place of the built-in ones.
    pub fn model(mut self, path: impl Into<PathBuf>) -> Self {
        self.flags.model = Some(path.into());
        self
    }

    /// Where the network of `reconstruct` or `construct` runs.
    pub fn device(mut self, device: Device) -> Self {
        self.flags.device = device;
        self
    }

    /// Up to 1024. The default, 0, is one for each core. Each call has threads of its own.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// Goes on from a solution that is feasible for the instance, and never returns a longer one.
    pub fn start(self, start: Solution) -> Self {
        Self { start: Some(start), ..self }
    }

    /// Ends the run when a stop is requested through any clone of `stop`.
    pub fn stop(self, stop: Stop) -> Self {
        Self { stop, ..self }
    }

    /// Is called after each iteration of `solve` and `reconstruct`, on a worker thread.
    pub fn progress(self, progress: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { progress: Arc::new(progress), ..self }
    }

    /// Is called with what the command line would note, such as that the CPU takes over from a GPU.
    pub fn notes(self, notes: impl Fn(String) + Send + Sync + 'static) -> Self {
        Self { notes: Arc::new(notes), ..self }
    }

    pub(super) fn run(&self, method: &impl Method, instances: &[Instance]) -> Result<Vec<Solution>> {
        let (started, inner): (_, Vec<_>) =
            (Instant::now(), instances.iter().map(|instance| &*instance.0).collect());
        let start = self
            .start
            .as_ref()
            .zip(inner.first())
            .map(|(start, instance)| checked(&start.inner, instance))
            .transpose()?;
        let job = Job {
            flags: &self.flags,
            initial_solutions: &[start],
            started,
            reserve: Duration::ZERO,
            stop: &self.stop,
            cluster: Cluster::default(),
            notes: &self.notes,
            progress: &|share, cost| (self.progress)(Progress { share, cost }),
        };
        let answers = on_threads(self.threads, || method.run_all(&job, &inner))?;
        let answers: Vec<_> =
            answers.into_iter().collect::<Option<_>>().ok_or_else(|| Error::failure(INTERRUPTED))?;
        Ok(instances.iter().zip(answers).map(Solution::new).collect())
    }
}

/// The same visits, if they are feasible for `instance`, with no delivery split.
fn checked(start: &problem::Solution, instance: &problem::Instance) -> Result<problem::Solution> {
    let solution = match (start, instance.fleet()) {
        (problem::Solution::Tour(tour), None) => {
            Tour::new(tour.order().to_vec(), instance.nodes()).ok().map(problem::Solution::Tour)
        }
        (problem::Solution::Routes(routes), Some(fleet)) => {
            Routes::new(routes.routes().to_vec(), fleet).ok().map(problem::Solution::Routes)
        }
        _ => None,
    };
    solution
        .filter(|solution| instance.violation(solution).is_none())
        .ok_or_else(|| Error::input("the start is not a feasible solution of this instance"))
}

/// A call has a pool to itself, so that another's work cannot hold it past its time limit. The last one is kept for
/// the next call of the same process: after a fork its threads are gone.
fn on_threads<T: Send>(threads: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    static IDLE: Mutex<Option<(u32, usize, ThreadPool)>> = Mutex::new(None);
    if threads > 1024 {
        return Err(Error::Input(format!("{threads} threads: the most is 1024")));
    }
    let (process, idle) = (std::process::id(), IDLE.try_lock().ok().and_then(|mut idle| idle.take()));
    let pool = match idle {
        Some((owner, count, pool)) if (owner, count) == (process, threads) => pool,
        other => {
            std::mem::forget(other.filter(|idle| idle.0 != process));
            ThreadPoolBuilder::new().num_threads(threads).build().map_err(Error::failure)?
        }
    };
    let result = pool.install(work);
    if let Ok(mut idle) = IDLE.try_lock() {
        *idle = Some((process, threads, pool));
    }
    result
}

/// Which solutions [`construct`](super::construct) tries. The default is a greedy one from each first stop.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Rollouts(pub(super) Settings);

impl Rollouts {
    /// Rolls out from this many first stops; 1 is one plain greedy rollout. The default is all, up to 200.
    pub fn starts(self, starts: usize) -> Self {
        Self(Settings { starts: Some(starts), ..self.0 })
    }

    /// Tries all 8 symmetries of the square.
    pub fn augment(self, augment: bool) -> Self {
        Self(Settings { augment, ..self.0 })
    }

    /// After the greedy rollouts, samples this many more from each start.
    pub fn samples(self, samples: usize) -> Self {
        Self(Settings { samples, ..self.0 })
    }

    /// Tries this many prompts of the model's pool: those nearest to the instance.
    pub fn prompts(self, prompts: usize) -> Self {
        Self(Settings { prompts, ..self.0 })
    }

    /// Tunes an added layer on each instance for this many steps, each of one sample from each start.
    pub fn active_search(self, active_search: usize) -> Self {
        Self(Settings { active_search, ..self.0 })
    }

    /// Lets several vehicles share a customer's demand.
    pub fn split_deliveries(self, split_deliveries: bool) -> Self {
        Self(Settings { split_deliveries, ..self.0 })
    }
}
