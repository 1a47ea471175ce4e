//! Timeouts and signals for work that does not check for them itself.

use std::ops::Range;
use std::sync::LazyLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::learner::Course;
use crate::cluster::{Cluster, Message};
use crate::nn::{DeviceOutput, Shard};
use crate::stop::Stop;
use crate::{Error, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The global pool cannot serve: the waiting thread is one of its workers, and may be the only one.
static BACKGROUND_POOL: LazyLock<Result<ThreadPool>> = LazyLock::new(|| {
    ThreadPoolBuilder::new().num_threads(rayon::current_num_threads()).build().map_err(Error::failure)
});

/// Runs `task` on background threads. Returns `None` as soon as `stop` is due, and leaves `task` to finish unobserved.
pub(super) fn run_cancellable<T: Send + 'static>(
    stop: &Stop,
    task: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<Option<T>> {
    if stop.is_due() {
        return Ok(None);
    }
    let (sender, receiver) = mpsc::channel();
    BACKGROUND_POOL.as_ref().map_err(Error::clone)?.spawn(move || _ = sender.send(task()));
    while !stop.is_due() {
        match receiver.recv_timeout(POLL_INTERVAL) {
            Ok(result) => return result.map(Some),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Err(Error::failure("a background task panicked")),
        }
    }
    Ok(None)
}

/// [`run_cancellable`] on every rank. If one rank is cancelled, all return `None`.
pub(super) fn run_cancellable_on_all_ranks<T: Send + 'static>(
    cluster: Cluster,
    stop: &Stop,
    task: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<Option<T>> {
    let result = run_cancellable(stop, task)?;
    Ok(if is_true_on_any_rank(cluster, result.is_none()) { None } else { result })
}

/// [`Cluster::map`], whose results are all discarded if `stop` falls due on any rank.
pub(super) fn map_until_due<T: Message>(
    cluster: Cluster,
    count: usize,
    stop: &Stop,
    task: impl Fn(usize) -> Result<T> + Sync + Send,
) -> Result<Option<Vec<T>>> {
    let results = cluster.map(count, |index| (!stop.is_due()).then(|| task(index)).transpose())?;
    Ok(if is_true_on_any_rank(cluster, stop.is_due()) { None } else { results.into_iter().collect() })
}

pub(super) fn is_true_on_any_rank(cluster: Cluster, condition: bool) -> bool {
    cluster.gather(condition).contains(&true)
}

/// A course or a shard that fails once `stop` is due, which abandons an optimiser step before it changes a weight.
pub(super) struct Cancellable<'a, T> {
    pub inner: T,
    pub stop: &'a Stop,
}

impl<T> Cancellable<'_, T> {
    fn check_not_cancelled(&self) -> Result<()> {
        if self.stop.is_due() { Err(Error::failure("the optimiser step was cancelled")) } else { Ok(()) }
    }
}

impl<C: Course> Course for Cancellable<'_, &C> {
    fn shards(&self) -> usize {
        self.inner.shards()
    }

    fn shard(&self, step: u64, index: usize) -> Result<impl Shard + Send> {
        self.check_not_cancelled()?;
        Ok(Cancellable { inner: self.inner.shard(step, index)?, stop: self.stop })
    }

    fn is_cancelled(&self) -> bool {
        self.stop.is_due()
    }
}

impl<S: Shard> Shard for Cancellable<'_, S> {
    fn samples(&self) -> usize {
        self.inner.samples()
    }

    fn nodes(&self) -> usize {
        self.inner.nodes()
    }

    fn input(&self, index: usize) -> &[f32] {
        self.inner.input(index)
    }

    fn loss(&self, samples: Range<usize>, output: &[f32], d_output: &mut [f32]) -> Result<f32> {
        self.check_not_cancelled()?;
        self.inner.loss(samples, output, d_output)
    }

    fn compute_loss_on_device(&self, samples: Range<usize>, output: DeviceOutput) -> Result<Option<f32>> {
        self.check_not_cancelled()?;
        self.inner.compute_loss_on_device(samples, output)
    }
}
