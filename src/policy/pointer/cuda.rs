//! The decoder on a GPU: the host side of `kernels/attention_model.cuh`.

use std::borrow::Cow;

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::{Config, Lesson, MIN_PARALLEL_TASKS, PARTS, Rollout, RolloutDecoder, Task, Trail};
use crate::device::{DeviceBuffer, Gpu, Kernel, LaunchDimensions, TILE, WARP};
use crate::nn::{Backend, Cuda, HEAD, Role, Tensor};
use crate::problem::Load;
use crate::{Error, Result};

/// These mirror the kernels' constants.
const MAX_BLOCK_WARPS: usize = 8;
const PACKED_TILES: usize = 6;
const FRAGMENT_BYTES: usize = 16;
const HEAD_STATE_BYTES: usize = 80;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct DecoderCacheRecord {
    rows: u64,
    tiles: u64,
    heads: u32,
    uses_split_features: u32,
    distance_bias: f32,
    kl_weight: f32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PackParams {
    cache: DecoderCacheRecord,
    instance_count: u32,
    node_count: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct NodeRecord {
    point: [f32; 2],
    demand: Load,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Params {
    cache: DecoderCacheRecord,
    teacher: DecoderCacheRecord,
    nodes: u64,
    capacities: u64,
    delivered: u64,
    trajectories: u64,
    starts: u64,
    weights: u64,
    gradient: u64,
    gradient_scale: f32,
    instance_count: u32,
    node_count: u32,
    instance_rollouts: u32,
    trajectory_stride: u32,
    warp_shared_bytes: u32,
}

/// An encoder's output on the device: [tasks, nodes, PARTS · width] values from `offset` on.
#[derive(Clone, Copy)]
pub struct DeviceTables<'a> {
    pub config: &'a Config,
    pub values: &'a Tensor,
    pub offset: usize,
}

/// The tables, and their keys, values and pointers as the tensor cores read them.
struct DecoderCache<'a> {
    tables: DeviceTables<'a>,
    record: DecoderCacheRecord,
    _tiles: DeviceBuffer,
}

/// The decoder on a GPU, for some tasks of one size. The tables must be on the stream of `cuda`.
pub struct GpuPointer<'a> {
    cuda: &'a Cuda,
    tasks: &'a [&'a Task],
    cache: DecoderCache<'a>,
    nodes: DeviceBuffer,
    capacities: DeviceBuffer,
}

impl DeviceTables<'_> {
    fn get_len(&self, tasks: &[&Task]) -> usize {
        tasks.len() * tasks[0].nodes() * PARTS * self.config.width
    }
}

impl<'a> DecoderCache<'a> {
    fn new(gpu: &Gpu, tasks: &[&Task], tables: DeviceTables<'a>) -> Result<Self> {
        let heads = tables.config.width / HEAD;
        let thread_count = tasks.len() * heads * tasks[0].nodes().div_ceil(TILE) * WARP;
        let tiles = gpu.allocate(thread_count * PACKED_TILES * FRAGMENT_BYTES)?;
        let record = DecoderCacheRecord {
            rows: tables.values.at(Role::Value, tables.offset, tables.get_len(tasks)),
            tiles: tiles.address(),
            heads: heads as u32,
            uses_split_features: tables.config.split_deliveries.into(),
            distance_bias: tables.config.nearness,
            kl_weight: 0.0,
        };
        let params = PackParams {
            cache: record,
            instance_count: tasks.len() as u32,
            node_count: tasks[0].nodes() as u32,
        };
        // SAFETY: `at` checked the rows, and each thread writes `PACKED_TILES` fragments.
        unsafe { gpu.launch(Kernel::PackDecoderCache, LaunchDimensions::for_threads(thread_count), params) }?;
        Ok(Self { tables, record, _tiles: tiles })
    }
}

impl<'a> GpuPointer<'a> {
    pub fn new(cuda: &'a Cuda, tasks: &'a [&'a Task], tables: DeviceTables<'a>) -> Result<Self> {
        let node_count = tasks[0].nodes();
        assert!(tasks.iter().all(|task| task.nodes() == node_count));
        let nodes = cuda.gpu.upload_with(tasks.len() * node_count, |records: &mut [NodeRecord]| {
            for (task, records) in tasks.iter().zip(records.chunks_exact_mut(node_count)) {
                for (node, record) in records.iter_mut().enumerate() {
                    *record = NodeRecord {
                        point: [task.axes[0][node], task.axes[1][node]],
                        demand: task.demands[node],
                    };
                }
            }
        })?;
        let capacities = cuda.gpu.upload(&tasks.iter().map(|task| task.capacity).collect::<Vec<_>>())?;
        Ok(Self { cuda, tasks, cache: DecoderCache::new(&cuda.gpu, tasks, tables)?, nodes, capacities })
    }

    /// The f32 gradient of the tables, for the loss that [`super::Pointer::roll_back`] describes.
    pub fn backpropagate_rollouts(
        &self,
        lessons: &[Vec<Lesson>],
        teacher: Option<(DeviceTables, f32)>,
    ) -> Result<Tensor> {
        let gpu = &self.cuda.gpu;
        let stride = self.get_trajectory_stride();
        let instance_rollouts = lessons[0].len();
        assert!(
            lessons.len() == self.tasks.len() && lessons.iter().all(|own| own.len() == instance_rollouts)
        );
        let trajectories =
            gpu.upload_with(lessons.len() * instance_rollouts * stride, |records: &mut [u16]| {
                let instances = records.par_chunks_mut(instance_rollouts * stride).zip(lessons);
                instances.with_min_len(MIN_PARALLEL_TASKS).for_each(|(records, lessons)| {
                    for (record, (trail, _)) in records.chunks_exact_mut(stride).zip(lessons) {
                        assert!(trail.nodes().all(|node| node < self.tasks[0].nodes()));
                        record.fill(0);
                        record[1..=trail.0.len()].copy_from_slice(&trail.0);
                    }
                });
            })?;

        let kl_weight = teacher.map_or(0.0, |(_, weight)| weight);
        let weights = lessons.iter().flatten().map(|(_, weight)| *weight);
        let gradient_scale =
            weights.clone().fold(kl_weight.max(f32::MIN_POSITIVE), |max, weight| weight.abs().max(max));
        let weights = gpu.upload(&weights.map(|weight| weight / gradient_scale).collect::<Vec<_>>())?;
        let teacher = teacher.map(|(tables, _)| DecoderCache::new(gpu, self.tasks, tables)).transpose()?;
        let mut gradient = Tensor::default();
        let len = self.cache.tables.get_len(self.tasks);
        self.cuda.resize(&mut gradient, Role::Master, len)?;
        self.cuda.clear(&mut gradient)?;

        let teacher_record = teacher.as_ref().map_or(DecoderCacheRecord::zeroed(), |cache| cache.record);
        let params = Params {
            teacher: DecoderCacheRecord { kl_weight: kl_weight / gradient_scale, ..teacher_record },
            trajectories: trajectories.address(),
            weights: weights.address(),
            gradient: gradient.at(Role::Master, 0, len),
            gradient_scale,
            instance_rollouts: instance_rollouts as u32,
            ..Params::zeroed()
        };
        let lane_bytes = self.cache.record.heads as usize * HEAD_STATE_BYTES
            + teacher_record.heads as usize * FRAGMENT_BYTES;
        // SAFETY: there is a trajectory of the tasks' own nodes, and a weight, for each rollout.
        unsafe { self.launch(Kernel::BackpropagateRollouts, params, lane_bytes) }?;
        Ok(gradient)
    }

    /// A length, and the most steps. Each route serves a customer in full, and cuts at most one delivery short.
    fn get_trajectory_stride(&self) -> usize {
        let task = self.tasks[0];
        1 + task.nodes() * (1 + usize::from(task.capacity > 0) + usize::from(task.split))
    }

    /// Fills in what both kernels share. A lane has `extra_lane_bytes` of shared memory beyond its masks and glimpses.
    ///
    /// # Safety
    /// The addresses in `params` must be of buffers that were sized for its number of rollouts.
    unsafe fn launch(&self, kernel: Kernel, params: Params, extra_lane_bytes: usize) -> Result<()> {
        let gpu = &self.cuda.gpu;
        let node_count = self.tasks[0].nodes();
        let instance_rollouts = params.instance_rollouts as usize;
        let lane_bytes = 2 * node_count.div_ceil(TILE)
            + self.cache.record.heads as usize * FRAGMENT_BYTES
            + extra_lane_bytes;
        let warp_bytes = lane_bytes * WARP;
        if warp_bytes > gpu.shared_limit {
            return Err(Error::Failure(format!(
                "rollouts over {node_count} nodes require {warp_bytes} bytes of shared memory per block; the limit of {} is {}",
                gpu.name, gpu.shared_limit
            )));
        }
        let delivered_bytes = self.tasks.len() * instance_rollouts * node_count * size_of::<Load>();
        let delivered = self.tasks[0].split.then(|| gpu.allocate_zeros(delivered_bytes)).transpose()?;
        let params = Params {
            cache: self.cache.record,
            nodes: self.nodes.address(),
            capacities: self.capacities.address(),
            delivered: delivered.as_ref().map_or(0, DeviceBuffer::address),
            instance_count: self.tasks.len() as u32,
            node_count: node_count as u32,
            trajectory_stride: self.get_trajectory_stride() as u32,
            warp_shared_bytes: warp_bytes as u32,
            ..params
        };
        // The warps of an instance share a block, and so its cached tiles.
        let instance_warps = instance_rollouts.div_ceil(TILE);
        let block_warps = instance_warps.min(MAX_BLOCK_WARPS).min(gpu.shared_limit / warp_bytes);
        let dimensions = LaunchDimensions {
            blocks: (self.tasks.len() * instance_warps).div_ceil(block_warps),
            block_threads: block_warps * WARP,
            shared_bytes: block_warps * warp_bytes,
        };
        // SAFETY: the record mirrors the kernels', `new` sized the tasks' buffers, and the caller vouches for the rest.
        unsafe { gpu.launch(kernel, dimensions, params) }
    }
}

impl RolloutDecoder for GpuPointer<'_> {
    fn get_tasks(&self) -> &[&Task] {
        self.tasks
    }

    fn get_tables(&self) -> Result<Cow<'_, [f32]>> {
        let tables = self.cache.tables;
        Ok(self.cuda.read(tables.values)?[tables.offset..][..tables.get_len(self.tasks)].to_vec().into())
    }

    fn roll_out(&self, rollouts: &[Vec<Rollout>]) -> Result<Vec<Vec<Trail>>> {
        let gpu = &self.cuda.gpu;
        let node_count = self.tasks[0].nodes();
        let stride = self.get_trajectory_stride();
        let instance_rollouts = rollouts[0].len();
        let starts: Vec<_> = rollouts.iter().flatten().map(|rollout| [rollout.first, rollout.seed]).collect();
        assert!(
            starts.len() == self.tasks.len() * instance_rollouts
                && starts.iter().all(|start| start[0] < node_count as u32)
        );
        let trajectories = gpu.allocate(starts.len() * stride * size_of::<u16>())?;
        let device_starts = gpu.upload(&starts)?;
        let params = Params {
            trajectories: trajectories.address(),
            starts: device_starts.address(),
            instance_rollouts: instance_rollouts as u32,
            ..Params::zeroed()
        };
        // SAFETY: each rollout has a start at one of the nodes, and room for its trajectory.
        unsafe { self.launch(Kernel::RollOut, params, 0) }?;

        let parse_trail = |record: &[u16]| {
            let trail = record.get(1..=record[0].into()).map(|steps| Trail(steps.to_vec()));
            trail
                .filter(|trail| trail.nodes().max().is_some_and(|node| node < node_count))
                .ok_or_else(|| Error::failure("the GPU returned an invalid order"))
        };
        gpu.download_with(&trajectories, starts.len() * stride, |records: &[u16]| {
            let instances = records.par_chunks(instance_rollouts * stride).with_min_len(MIN_PARALLEL_TASKS);
            instances.map(|records| records.chunks_exact(stride).map(parse_trail).collect()).collect()
        })?
    }
}
