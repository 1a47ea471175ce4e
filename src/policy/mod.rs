//! What orders a region: the cross-attention decoder on either device, or the nearest-node control.

mod compare;
mod cpu;
mod cuda;
mod local;
mod model;
mod network;
pub mod pointer;
mod view;
mod walk;

pub use compare::{Agreement, compare, sample_regions};
pub use cpu::{Scorer, Scores, Stepper};
pub use cuda::{GpuDecoder, Planes};
pub use model::Model;
pub use network::{Config, Network, Preset};
pub use view::{Observer, View};
pub use walk::Walk;

use std::borrow::Cow;

use rayon::prelude::*;

use self::cuda::LaunchOptions;
use crate::device::Processor;
use crate::nn::{Cpu, Level};
use crate::region::{Order, Region};
use crate::spatial::Plane;
use crate::stop::Stop;
use crate::{Error, Result};

/// On a GPU, the compact preset decodes a wave in up to this many batches, so that the host extracts and splits the
/// regions of one while another runs.
pub const MAX_GPU_BATCHES: usize = 4;

/// Takes the regions again, and waits for their orders.
pub type Pending<'a> = Box<dyn FnOnce(&[Region]) -> Result<Vec<Order>> + 'a>;

/// What a reconstruction needs of a policy.
pub trait Decoder: Sync {
    fn view(&self) -> View;

    /// Into how many batches a wave of `region_count` regions is best divided.
    fn get_batch_count(&self, region_count: usize) -> usize;

    /// Makes the planes ready for `begin`.
    fn load_planes<'a>(&self, planes: Vec<&'a Plane>) -> Result<Planes<'a>>;

    /// Begins to decode every region greedily, as one of `batch_count` batches that run side by side.
    /// Those not finished when `stop` falls due keep their order.
    fn begin<'a>(
        &'a self,
        planes: &'a Planes,
        regions: &[Region],
        batch_count: usize,
        stop: &'a Stop,
    ) -> Result<Pending<'a>>;

    fn decode(&self, plane: &Plane, regions: &[Region], stop: &Stop) -> Result<Vec<Order>> {
        let planes = self.load_planes(vec![plane])?;
        self.begin(&planes, regions, 1, stop)?(regions)
    }
}

pub struct Policy<'m> {
    /// `None` is the control.
    model: Option<Cow<'m, Model>>,
    view: View,
    cpu: Cpu,
    processor: Processor,
    gpu: Option<GpuDecoder>,
}

impl<'m> Policy<'m> {
    /// The control: always the nearest feasible node.
    pub fn nearest() -> Self {
        Self {
            model: None,
            view: View::Local,
            cpu: Cpu::default(),
            processor: Processor::default(),
            gpu: None,
        }
    }

    /// The control, on the regions that `model` would get.
    pub fn control_for(model: &Model) -> Self {
        Self { view: model.config().view, ..Self::nearest() }
    }

    pub fn on_cpu(model: &'m Model) -> Self {
        Self { model: Some(model.for_decoding()), ..Self::control_for(model) }
    }

    pub fn new(model: &'m Model, processor: &Processor) -> Result<Self> {
        let gpu = processor.on_gpu(|gpu| GpuDecoder::new(gpu, model))?;
        Ok(Self { gpu, processor: processor.clone(), ..Self::on_cpu(model) })
    }

    /// Uses a GPU only if it agrees with the CPU on a small batch.
    pub fn checked(model: &'m Model, processor: &Processor) -> Result<Self> {
        let policy = Self::new(model, processor)?;
        policy.on_gpu(|decoder| {
            let (plane, regions) = sample_regions(model.config(), 60, 0)?;
            compare(decoder, model, &plane, &regions)
        })?;
        Ok(policy)
    }

    /// Uses these vector instructions, not the best that the processor has.
    pub fn with_level(self, level: Level) -> Self {
        Self { cpu: Cpu(level), ..self }
    }

    pub fn is_on_gpu(&self) -> bool {
        self.processor.is_gpu()
    }

    pub fn device(&self) -> &'static str {
        self.processor.name()
    }

    fn on_gpu<'a, T>(&'a self, work: impl FnOnce(&'a GpuDecoder) -> Result<T>) -> Result<Option<T>> {
        self.gpu.as_ref().map_or(Ok(None), |decoder| self.processor.on_gpu(|_| work(decoder)))
    }

    /// The order of one region of the global view as far as `stop` allows, if a GPU can decode it.
    pub fn roll_out_on_gpu(&self, plane: &Plane, region: &Region, stop: &Stop) -> Result<Option<Order>> {
        self.on_gpu(|decoder| {
            let planes = decoder.load_planes(vec![plane])?;
            let launched =
                decoder.launch(&planes, std::slice::from_ref(region), LaunchOptions::default(), stop)?;
            Ok(launched()?.orders.remove(0))
        })
    }
}

impl Decoder for Policy<'_> {
    fn view(&self) -> View {
        self.view
    }

    fn get_batch_count(&self, region_count: usize) -> usize {
        let decoder = self.gpu.as_ref().filter(|_| self.processor.is_gpu() && self.view == View::Local);
        decoder.map_or(1, |decoder| {
            (region_count / decoder.get_multiprocessor_count()).clamp(1, MAX_GPU_BATCHES)
        })
    }

    fn load_planes<'a>(&self, planes: Vec<&'a Plane>) -> Result<Planes<'a>> {
        Ok(self.on_gpu(|decoder| decoder.load_planes(planes.clone()))?.unwrap_or(Planes::on_host(planes)))
    }

    fn begin<'a>(
        &'a self,
        planes: &'a Planes,
        regions: &[Region],
        batch_count: usize,
        stop: &'a Stop,
    ) -> Result<Pending<'a>> {
        let options = LaunchOptions { concurrent_batches: batch_count, ..LaunchOptions::default() };
        let launched = self.on_gpu(|decoder| decoder.launch(planes, regions, options, stop))?;
        let checked = |(region, order): (&Region, Order)| match order {
            order if order.len() < region.steps() => Ok(region.current.clone()),
            order if region.admits(&order) => Ok(order),
            _ => Err(Error::failure("the GPU returned an invalid order")),
        };
        Ok(Box::new(move |regions| {
            let wait = |wait: cuda::Launched| {
                self.on_gpu(|_| regions.par_iter().zip(wait()?.orders).map(checked).collect())
            };
            Ok(launched.map_or(Ok(None), wait)?.unwrap_or_else(|| cpu::decode(self, planes, regions, stop)))
        }))
    }
}
