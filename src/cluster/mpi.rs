//! The calls to MPI.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use mpi::Threading;
use mpi::collective::SystemOperation;
use mpi::datatype::PartitionMut;
use mpi::topology::SimpleCommunicator;
use mpi::traits::*;

use super::{Cluster, Message};
use crate::{Error, Result};

/// Rust's exit code for a panic.
const PANIC_EXIT_CODE: u8 = 101;
/// Most errors reach all ranks. The others delay their abort, so that the leader can first print its results.
const ABORT_DELAY: Duration = Duration::from_secs(2);

pub fn join<T>(work: impl FnOnce(Cluster) -> Result<T>) -> Result<T> {
    let (universe, _) = mpi::initialize_with_threading(Threading::Serialized)
        .ok_or_else(|| Error::failure("MPI was already started"))?;
    let (rank, size) = (universe.world().rank() as usize, universe.world().size() as usize);
    // Finalising waits for all ranks, and after an error or a panic they would never come.
    let universe = std::mem::ManuallyDrop::new(universe);
    if size == 1 {
        return Err(Error::input(
            "the launcher started several tasks, but MPI sees one: try `srun --mpi=pmix`",
        ));
    }
    let cluster = Cluster { rank, others: size - 1, seat: rank };
    let result = catch_unwind(AssertUnwindSafe(|| work(cluster))).unwrap_or_else(|panic| {
        abort(PANIC_EXIT_CODE);
        resume_unwind(panic)
    })?;
    drop(std::mem::ManuallyDrop::into_inner(universe));
    Ok(result)
}

/// A rank that merely exits leaves the others blocked under a launcher that does not end them, such as `srun`.
pub fn abort(exit_code: u8) {
    if mpi::environment::is_initialized() && !mpi::environment::is_finalized() {
        let world = SimpleCommunicator::world();
        if world.rank() != 0 {
            std::thread::sleep(ABORT_DELAY);
        }
        world.abort(exit_code.into());
    }
}

pub fn gather<T: Message>(own: &T) -> Vec<T> {
    let (world, own) = (SimpleCommunicator::world(), postcard::to_vec(own).expect("messages are plain data"));
    let count = |len: usize| i32::try_from(len).expect("messages are below 2 GiB");
    let mut counts = vec![0; world.size() as usize];
    world.all_gather_into(&count(own.len()), &mut counts[..]);
    let mut total = 0;
    let starts: Vec<_> = counts.iter().map(|&len| (count(total), total += len as usize).0).collect();
    let mut all = vec![0_u8; total];
    world.all_gather_varcount_into(&own[..], &mut PartitionMut::new(&mut all[..], counts, &starts[..]));
    starts
        .iter()
        .map(|&start| postcard::from_bytes(&all[start as usize..]).expect("all ranks run one build"))
        .collect()
}

pub fn sum(values: &[f32]) -> Vec<f32> {
    let mut sums = vec![0.0; values.len()];
    SimpleCommunicator::world().all_reduce_into(values, &mut sums[..], SystemOperation::sum());
    sums
}
