//! Choosing between the CPU and an NVIDIA GPU, and running the embedded kernels.

mod driver;
mod gpu;
mod kernels;
mod stream;

pub use driver::is_gpu_present;
pub use gpu::{DeviceBuffer, Gpu};
pub use kernels::{BLOCK, KERNELS, Kernel, LaunchDimensions, TILE, WARP};

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::{Error, Result};

/// About what opening a GPU and checking it take.
const GPU_STARTUP_SECONDS: f64 = 1.0;
/// The networks' rate on one thread with AVX2.
const CPU_THREAD_FLOPS: f64 = 50e9;

/// Where a network runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Device {
    /// A GPU if one can do the work sooner, and otherwise the CPU
    #[default]
    Auto,
    Cpu,
    Cuda,
}

/// What a job asks of a network.
#[derive(Clone, Copy)]
pub struct Workload {
    pub flops: f64,
    /// The most threads that it can keep busy.
    pub max_threads: usize,
    pub time_limit: Option<Duration>,
}

impl Device {
    /// `Auto` becomes `Cpu` where the CPU would finish before a GPU had started. No driver is loaded to decide.
    pub fn choose_for(self, workload: Workload) -> Self {
        let thread_count = workload.max_threads.clamp(1, rayon::current_num_threads());
        let cpu_seconds = workload.flops / (CPU_THREAD_FLOPS * thread_count as f64);
        let seconds = workload.time_limit.map_or(cpu_seconds, |limit| cpu_seconds.min(limit.as_secs_f64()));
        if self == Self::Auto && seconds <= GPU_STARTUP_SECONDS { Self::Cpu } else { self }
    }
}

/// Where networks run. The default is the CPU. Clones give up on a GPU together.
#[derive(Clone, Default)]
pub struct Processor {
    gpu: Option<Gpu>,
    /// If the CPU may take over: who is told why it does.
    fallback: Option<Arc<dyn Fn(Error) + Send + Sync>>,
    given_up: Arc<AtomicBool>,
}

impl Processor {
    pub fn new(device: Device, rank: usize, tell: impl Fn(Error) + Send + Sync + 'static) -> Result<Self> {
        match device {
            Device::Cuda => Gpu::open(rank).map(Self::only).map_err(on_cuda),
            Device::Auto if is_gpu_present() => Ok(Self {
                gpu: Gpu::open(rank).map_err(&tell).ok(),
                fallback: Some(Arc::new(tell)),
                ..Self::default()
            }),
            _ => Ok(Self::default()),
        }
    }

    /// Fails rather than fall back on the CPU.
    pub fn only(gpu: Gpu) -> Self {
        Self { gpu: Some(gpu), ..Self::default() }
    }

    /// The same processor, which from now on fails rather than fall back.
    pub fn settled(&self) -> Self {
        self.gpu().cloned().map_or_else(Self::default, Self::only)
    }

    fn gpu(&self) -> Option<&Gpu> {
        self.gpu.as_ref().filter(|_| !self.given_up.load(Ordering::Relaxed))
    }

    pub fn is_gpu(&self) -> bool {
        self.gpu().is_some()
    }

    pub fn name(&self) -> &'static str {
        if self.is_gpu() { "cuda" } else { "cpu" }
    }

    /// `None` means that the CPU must do this work, and all that follows.
    pub fn on_gpu<T>(&self, work: impl FnOnce(&Gpu) -> Result<T>) -> Result<Option<T>> {
        match (self.gpu().map(work).transpose(), &self.fallback) {
            (Err(why), Some(tell)) => {
                if !self.given_up.swap(true, Ordering::Relaxed) {
                    tell(why);
                }
                Ok(None)
            }
            (result, _) => result.map_err(on_cuda),
        }
    }
}

fn on_cuda(why: Error) -> Error {
    match why {
        Error::Input(why) => Error::Input(format!("--device cuda: {why}")),
        Error::Failure(why) => Error::Failure(format!("--device cuda: {why}")),
    }
}
