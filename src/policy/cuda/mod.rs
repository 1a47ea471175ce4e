//! Greedy rollouts on a GPU, for either preset.

mod global;
mod local;
mod weights;

use half::f16;
use rayon::prelude::*;

use self::weights::{NetworkParams, upload_network};
use super::{Config, Model, View};
use crate::device::{DeviceBuffer, Gpu};
use crate::problem::{Point, Problem};
use crate::region::{Order, Region};
use crate::spatial::Plane;
use crate::stop::Stop;
use crate::{Error, Result};

/// What a GPU decoded, for each region.
pub struct Rollouts {
    /// An order that the cancellation token cut short is incomplete.
    pub orders: Vec<Order>,
    /// The logits of each step that the network chose, if they were asked for.
    pub logits: Vec<Vec<Vec<f32>>>,
}

/// Waits for the GPU.
pub type Launched<'a> = Box<dyn FnOnce() -> Result<Rollouts> + 'a>;

/// The points of the instances that a run's regions come from. A region's `plane_index` picks one.
pub struct Planes<'a> {
    pub planes: Vec<&'a Plane>,
    /// For the compact preset's kernel: all their points, and where each plane's begin.
    device_points: Option<(DeviceBuffer, Vec<u32>)>,
}

#[derive(Clone, Copy)]
pub struct LaunchOptions {
    /// How many launches of about this size share the device.
    pub concurrent_batches: usize,
    pub records_logits: bool,
}

/// A model on a GPU.
pub struct GpuDecoder {
    gpu: Gpu,
    config: Config,
    network: NetworkParams,
    /// What `network` points to.
    _weights: DeviceBuffer,
    /// The paper preset's embeddings.
    embeddings: Option<DeviceBuffer>,
}

impl Default for LaunchOptions {
    fn default() -> Self {
        Self { concurrent_batches: 1, records_logits: false }
    }
}

impl<'a> Planes<'a> {
    pub fn on_host(planes: Vec<&'a Plane>) -> Self {
        Self { planes, device_points: None }
    }

    pub fn get_plane(&self, region: &Region) -> &'a Plane {
        self.planes[region.plane_index]
    }
}

impl GpuDecoder {
    pub fn new(gpu: &Gpu, model: &Model) -> Result<Self> {
        let config = *model.config();
        let is_local = config.view == View::Local;
        let required_bytes = if is_local {
            local::get_min_shared_bytes(&config)
        } else {
            global::get_min_shared_bytes(&config)
        };
        if required_bytes > gpu.shared_limit {
            return Err(Error::Input(format!(
                "the decoder (width={}, representatives={}) requires {required_bytes} bytes of shared memory per block; the limit of {} is {}",
                config.width, config.representatives, gpu.name, gpu.shared_limit
            )));
        }
        let (weights, network) = upload_network(gpu, model)?;
        let embeddings = (!is_local).then(|| gpu.upload(&global::fold_embeddings(model))).transpose()?;
        // Other streams read the weights.
        gpu.synchronize()?;
        Ok(Self { gpu: gpu.clone(), config, network, _weights: weights, embeddings })
    }

    /// Copies the points to the device, if this decoder's kernel reads them there.
    pub fn load_planes<'a>(&self, planes: Vec<&'a Plane>) -> Result<Planes<'a>> {
        if self.config.view != View::Local {
            return Ok(Planes::on_host(planes));
        }
        let mut first_points = Vec::new();
        let point_count = planes.iter().map(|plane| plane.nodes()).sum();
        let buffer = self.gpu.upload_with(point_count, |points: &mut [Point]| {
            let mut first = 0;
            for plane in &planes {
                first_points.push(first as u32);
                points[first..][..plane.nodes()].copy_from_slice(plane.points());
                first += plane.nodes();
            }
        })?;
        self.gpu.synchronize()?;
        Ok(Planes { planes, device_points: Some((buffer, first_points)) })
    }

    /// Starts decoding on a stream of its own. The compact preset's kernel runs on while the host does other work.
    pub fn launch<'a>(
        &'a self,
        planes: &'a Planes,
        regions: &[Region],
        options: LaunchOptions,
        stop: &Stop,
    ) -> Result<Launched<'a>> {
        let has_loads = self.config.problem == Problem::Cvrp;
        assert!(
            regions
                .par_iter()
                .all(|region| region.admits(&region.current) && region.cargo.is_some() == has_loads)
        );
        let gpu = self.gpu.acquire_stream()?;
        if self.config.view == View::Local {
            return self.launch_local(gpu, planes, regions, options);
        }
        let rollouts = self.decode_global(&gpu, planes, regions, options.records_logits, stop)?;
        Ok(Box::new(|| Ok(rollouts)))
    }

    pub fn get_multiprocessor_count(&self) -> usize {
        self.gpu.multiprocessors
    }
}

/// The size of one of the kernels' matrices in shared memory, whose rows are padded.
fn get_matrix_bytes(rows: usize, columns: usize) -> usize {
    const ROW_PADDING: usize = 8;
    rows * (columns + ROW_PADDING) * size_of::<f16>()
}

/// What `finish_half_layer` needs for `rows` rows, which is also enough for their keys and values.
fn get_feed_forward_bytes(config: &Config, rows: usize) -> usize {
    2 * get_matrix_bytes(rows, config.width)
}
