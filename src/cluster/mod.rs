//! The processes that share a job: one alone, or the ranks of an MPI run.
//!
//! All ranks must make the same calls in the same order, one call at a time.

#[cfg(feature = "mpi")]
mod mpi;

use rayon::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;

/// What can pass between ranks.
pub trait Message: Serialize + DeserializeOwned + Send {}

impl<T: Serialize + DeserializeOwned + Send> Message for T {}

/// The default is one process alone, whose calls pass no messages.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cluster {
    rank: usize,
    others: usize,
    /// Picks the GPU, also for a rank that works apart.
    seat: usize,
}

impl Cluster {
    /// Runs `work` as one of the ranks that a launcher started, or else alone.
    /// After an error, the caller reports it and calls [`Self::abort`]. A panic aborts all ranks.
    pub fn join<T>(work: impl FnOnce(Self) -> Result<T>) -> Result<T> {
        let is_launched = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"]
            .into_iter()
            .any(|name| std::env::var(name).is_ok_and(|ranks| ranks != "1"));
        if !is_launched {
            return work(Self::default());
        }
        #[cfg(feature = "mpi")]
        return mpi::join(work);
        #[cfg(not(feature = "mpi"))]
        Err(crate::Error::input(
            "this lsolve was built without MPI, so its ranks would all do the same work: build it with --features mpi, or give --alone",
        ))
    }

    /// Ends all ranks with `exit_code`, if this process is one of several. Otherwise returns.
    #[cfg_attr(not(feature = "mpi"), expect(unused_variables))]
    pub fn abort(exit_code: u8) {
        #[cfg(feature = "mpi")]
        mpi::abort(exit_code);
    }

    pub fn rank(self) -> usize {
        self.rank
    }

    pub fn seat(self) -> usize {
        self.seat
    }

    /// This rank alone, for a job of its own.
    pub fn apart(self) -> Self {
        Self { seat: self.seat, ..Self::default() }
    }

    pub fn size(self) -> usize {
        self.others + 1
    }

    /// The leader writes the files and the messages, and its clock and signals count.
    pub fn is_leader(self) -> bool {
        self.rank == 0
    }

    /// This rank's share of `0..count`.
    pub fn share(self, count: usize) -> Vec<usize> {
        (self.rank..count).step_by(self.size()).collect()
    }

    /// Each rank's `own`, by rank.
    pub fn gather<T: Message>(self, own: T) -> Vec<T> {
        #[cfg(feature = "mpi")]
        if self.others > 0 {
            return mpi::gather(&own);
        }
        vec![own]
    }

    /// The sum of all ranks' `values`.
    pub fn sum(self, values: Vec<f32>) -> Vec<f32> {
        #[cfg(feature = "mpi")]
        if self.others > 0 {
            return mpi::sum(&values);
        }
        values
    }

    /// The leader's `value`.
    pub fn agree<T: Message>(self, value: T) -> T {
        self.gather(self.is_leader().then_some(value)).swap_remove(0).expect("the leader gave one")
    }

    /// Only the leader does `work`, and all get its result.
    pub fn lead<T: Message>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.agree(self.is_leader().then(work)).expect("the leader did it")
    }

    /// Does the items `0..count` on all threads of all ranks. Every rank gets every result, in order.
    pub fn map<T: Message>(
        self,
        count: usize,
        work: impl Fn(usize) -> Result<T> + Sync + Send,
    ) -> Result<Vec<T>> {
        self.map_shares(count, |share| share.into_par_iter().map(work).collect())
    }

    /// The same, where `work` takes this rank's whole share of the items, and returns a result for each.
    pub fn map_shares<T: Message>(
        self,
        count: usize,
        work: impl FnOnce(Vec<usize>) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        let own = work(self.share(count));
        let mut shares = self
            .gather(own)
            .into_iter()
            .map(|share| share.map(Vec::into_iter))
            .collect::<Result<Vec<_>>>()?;
        Ok((0..count).filter_map(|item| shares[item % self.size()].next()).collect())
    }
}
