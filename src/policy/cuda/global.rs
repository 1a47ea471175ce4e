//! The host side of `kernels/global.cuh`.

use std::cmp::Reverse;

use bytemuck::{Pod, Zeroable};
use half::f16;
use rayon::prelude::*;

use super::weights::{AffineMap, NetworkParams};
use super::{GpuDecoder, Planes, Rollouts, get_feed_forward_bytes, get_matrix_bytes};
use crate::Result;
use crate::device::{DeviceBuffer, Gpu, Kernel, LaunchDimensions, TILE, WARP};
use crate::nn::HEAD;
use crate::policy::network::logits;
use crate::policy::view::global_features;
use crate::policy::{Config, Model, Walk};
use crate::problem::{Load, Problem};
use crate::region::{Region, Step};
use crate::stop::Stop;

/// These mirror the kernel's constants.
const BLOCK_THREADS: usize = 8 * WARP;
const BLOCKS_PER_MULTIPROCESSOR: usize = 2;
const MAX_FEATURES: usize = 3;
/// Rows in a tile of H. Large tiles load each weight less often; small ones keep the device busy when few nodes are left.
const MIN_TILE_ROWS: usize = 2 * TILE;
const MAX_TILE_ROWS: usize = 6 * TILE;
/// A launch takes up to this many steps, and about this many rows through the network, so that it lasts some
/// tens of milliseconds. Between launches, the host tests for cancellation and sizes the tiles anew.
const MAX_LAUNCH_STEPS: usize = 64;
const MAX_LAUNCH_ROWS: usize = 1 << 22;
/// It keeps every index within 32 bits.
const MAX_BATCH_NODES: usize = 1 << 22;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct NodeRecord {
    load: Load,
    features: [f32; MAX_FEATURES],
    /// Through the depot if the node is a stub.
    step: Step,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RolloutRecord {
    capacity: Load,
    remaining_capacity: Load,
    best: u64,
    features: [[f32; MAX_FEATURES]; 2],
    first_node: u32,
    node_count: u32,
    first_tile: u32,
    is_route_finished: u32,
    step: u32,
    phase: u32,
    finished_tiles: u32,
    padding: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SharedLayout {
    tile_rows: u32,
    scratch_offset: u32,
    context_offset: u32,
    message_offset: u32,
    total_bytes: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct GlobalParams {
    network: NetworkParams,
    embeddings: u64,
    rollouts: u64,
    nodes: u64,
    steps: u64,
    trace: u64,
    h: u64,
    z: u64,
    partial_values: u64,
    partial_log_sum_exp: u64,
    tile_rollouts: u64,
    queue: u64,
    rollout_count: u32,
    ticket_count: u32,
    step_limit: u32,
    layout: SharedLayout,
}

/// A region that has steps left.
struct Segment {
    region_index: usize,
    state: Walk,
}

/// The records of some segments, which are sorted by falling length.
#[derive(Default)]
struct Batch {
    rollouts: Vec<RolloutRecord>,
    nodes: Vec<NodeRecord>,
    /// The index of each tile's rollout, at the smallest tile size.
    tile_rollouts: Vec<u32>,
}

impl SharedLayout {
    fn new(config: &Config, tile_rows: usize) -> Self {
        let rows = tile_rows.max(config.representatives);
        let scratch_offset = get_matrix_bytes(rows, config.width);
        let context_offset = scratch_offset + get_feed_forward_bytes(config, rows);
        let message_offset = context_offset + get_matrix_bytes(config.representatives, 2 * config.width);
        Self {
            tile_rows: tile_rows as u32,
            scratch_offset: scratch_offset as u32,
            context_offset: context_offset as u32,
            message_offset: message_offset as u32,
            total_bytes: (message_offset + size_of::<u32>()) as u32,
        }
    }
}

/// A very wide network has tiles of 16 rows, so that they fit any GPU.
fn get_min_tile_rows(config: &Config) -> usize {
    if config.width > 256 { TILE } else { MIN_TILE_ROWS }
}

pub(super) fn get_min_shared_bytes(config: &Config) -> usize {
    SharedLayout::new(config, get_min_tile_rows(config)).total_bytes as usize
}

/// A node's embedding, and then the representatives', as maps of the features, the remaining capacity and 1.
pub(super) fn fold_embeddings(model: &Model) -> Vec<f32> {
    let embed = AffineMap::concatenate(model, &["embed"]).0;
    let feature_count = embed[0].len() - 1;
    let widen = |weights: &Vec<f32>| {
        let mut inputs = [0.0; MAX_FEATURES + 2];
        inputs[..feature_count].copy_from_slice(&weights[..feature_count]);
        inputs[MAX_FEATURES + 1] = weights[feature_count];
        inputs
    };
    let mut outputs: Vec<_> = embed.iter().map(widen).collect();
    let capacity_map = (model.config().problem == Problem::Cvrp)
        .then(|| AffineMap::concatenate(model, &["first.room", "last.room"]));
    for (index, weights) in AffineMap::concatenate(model, &["first", "last"]).0.iter().enumerate() {
        let mut inputs: [f32; MAX_FEATURES + 2] = std::array::from_fn(|input| {
            outputs[..embed.len()].iter().zip(weights).map(|(node, weight)| node[input] * weight).sum()
        });
        inputs[MAX_FEATURES] = capacity_map.as_ref().map_or(0.0, |map| map.0[index][0]);
        inputs[MAX_FEATURES + 1] += weights[embed.len()];
        outputs.push(inputs);
    }
    (0..MAX_FEATURES + 2).flat_map(|input| outputs.iter().map(move |inputs| inputs[input])).collect()
}

impl Batch {
    fn new(config: &Config, segments: &[Segment]) -> Self {
        let mut batch = Self::default();
        for (index, Segment { state, .. }) in (0..).zip(segments) {
            let vehicle = state.trip.as_ref();
            batch.rollouts.push(RolloutRecord {
                capacity: vehicle.map_or(0, |vehicle| vehicle.cargo.capacity),
                remaining_capacity: vehicle.map_or(0, |vehicle| vehicle.room),
                features: [Region::DESTINATION, state.last].map(|end| global_features(state, end)),
                first_node: batch.nodes.len() as u32,
                node_count: state.choices().len() as u32,
                first_tile: batch.tile_rollouts.len() as u32,
                is_route_finished: vehicle.is_some_and(|vehicle| vehicle.finished).into(),
                ..RolloutRecord::zeroed()
            });
            batch.nodes.extend(state.choices().iter().map(|&end| NodeRecord {
                load: vehicle.map_or(0, |vehicle| vehicle.cargo.loads[end as usize]),
                features: global_features(state, end),
                step: Step::new(end, state.is_stub(end)),
            }));
            let tile_count =
                (config.representatives + state.choices().len()).div_ceil(get_min_tile_rows(config));
            batch.tile_rollouts.extend(std::iter::repeat_n(index, tile_count));
        }
        batch
    }

    /// The unvisited nodes of each rollout that is unfinished before `step`.
    fn count_unvisited(&self, step: usize) -> impl Iterator<Item = usize> {
        self.rollouts.iter().map_while(move |rollout| {
            (rollout.node_count as usize).checked_sub(step).filter(|&count| count > 0)
        })
    }
}

impl GpuDecoder {
    /// Decodes in batches that take at most half of the free memory.
    pub(super) fn decode_global(
        &self,
        gpu: &Gpu,
        planes: &Planes,
        regions: &[Region],
        records_logits: bool,
        stop: &Stop,
    ) -> Result<Rollouts> {
        let start_segment = |(region_index, region): (usize, &Region)| {
            let mut state = Walk::default();
            state.start(self.config.view, planes.get_plane(region), region);
            assert_eq!(
                state.order().len() + state.choices().len(),
                region.steps(),
                "a segment has no fixed paths"
            );
            Segment { region_index, state }
        };
        let mut segments: Vec<_> = regions.par_iter().enumerate().map(start_segment).collect();
        let mut rollouts = Rollouts {
            orders: segments.iter().map(|segment| segment.state.order().to_vec()).collect(),
            logits: vec![Vec::new(); regions.len()],
        };
        segments.retain(|segment| !segment.state.choices().is_empty());
        segments.sort_by_key(|segment| Reverse(segment.state.choices().len()));

        let max_bytes = gpu.get_free_bytes()? / 2;
        let mut remaining = &segments[..];
        while !remaining.is_empty() && !stop.is_due() {
            let mut node_count = 0;
            let mut bytes = 0;
            let fits = |segment: &&Segment| {
                node_count += segment.state.choices().len();
                bytes += self.estimate_bytes(segment.state.choices().len());
                node_count <= MAX_BATCH_NODES && bytes <= max_bytes
            };
            let batch =
                remaining.split_off(..remaining.iter().take_while(fits).count().max(1)).expect("a prefix");
            self.decode_batch(gpu, batch, records_logits, stop, &mut rollouts)?;
        }
        Ok(rollouts)
    }

    /// An upper bound on the device memory for one segment: H, Z, the tiles' attention, the records and the queue.
    fn estimate_bytes(&self, node_count: usize) -> usize {
        let Config { width, layers, representatives, .. } = self.config;
        let tile_count = (representatives + node_count).div_ceil(get_min_tile_rows(&self.config));
        let rows = node_count + (5 + 2 * tile_count) * representatives;
        let task_count = node_count.min(MAX_LAUNCH_STEPS) * (layers + 1) * tile_count;
        rows * width * size_of::<f16>()
            + (node_count + 2) * 2 * size_of::<NodeRecord>()
            + task_count * size_of::<u32>()
    }

    fn decode_batch(
        &self,
        gpu: &Gpu,
        segments: &[Segment],
        records_logits: bool,
        stop: &Stop,
        results: &mut Rollouts,
    ) -> Result<()> {
        let Config { problem, width, representatives, .. } = self.config;
        let batch = Batch::new(&self.config, segments);
        let node_count = batch.nodes.len();
        let z_size = representatives * width;
        let partial_size = batch.tile_rollouts.len() * z_size;
        let logit_count = logits(problem);

        let rollouts = gpu.upload(&batch.rollouts)?;
        let nodes = gpu.upload(&batch.nodes)?;
        let tile_rollouts = gpu.upload(&batch.tile_rollouts)?;
        let steps = gpu.allocate(node_count * size_of::<Step>())?;
        let trace =
            records_logits.then(|| gpu.allocate(node_count * logit_count * size_of::<f32>())).transpose()?;
        let h = gpu.allocate((node_count * width + segments.len() * z_size) * size_of::<f16>())?;
        let z = gpu.allocate(segments.len() * 4 * z_size * size_of::<f16>())?;
        let partial_values = gpu.allocate(partial_size * size_of::<f16>())?;
        let partial_log_sum_exp = gpu.allocate(partial_size / HEAD * size_of::<f32>())?;
        let params = GlobalParams {
            network: self.network,
            embeddings: self.embeddings.as_ref().expect("the paper preset has embeddings").address(),
            rollouts: rollouts.address(),
            nodes: nodes.address(),
            steps: steps.address(),
            trace: trace.as_ref().map_or(0, DeviceBuffer::address),
            h: h.address(),
            z: z.address(),
            partial_values: partial_values.address(),
            partial_log_sum_exp: partial_log_sum_exp.address(),
            tile_rollouts: tile_rollouts.address(),
            ..GlobalParams::zeroed()
        };

        let mut step = 0;
        while step < batch.rollouts[0].node_count as usize && !stop.is_due() {
            let first_step = step;
            // SAFETY: the buffers were sized for `batch`, whose rollouts are all at `step`. The caller's stream is
            // synchronised before the weights are freed.
            step = unsafe {
                self.launch_steps(
                    gpu,
                    &batch,
                    params,
                    step,
                    if records_logits { 1 } else { MAX_LAUNCH_STEPS },
                )
            }?;
            gpu.synchronize()?;
            let Some(trace) = &trace else { continue };
            let logits = gpu.download::<f32>(trace, node_count * logit_count)?;
            for ((unvisited_count, rollout), segment) in
                batch.count_unvisited(first_step).zip(&batch.rollouts).zip(segments)
            {
                let step_logits =
                    &logits[rollout.first_node as usize * logit_count..][..unvisited_count * logit_count];
                results.logits[segment.region_index].push(step_logits.to_vec());
            }
        }
        gpu.download_with(&steps, node_count, |steps: &[Step]| {
            for (rollout, segment) in batch.rollouts.iter().zip(segments) {
                results.orders[segment.region_index]
                    .extend(&steps[rollout.first_node as usize..][..step.min(rollout.node_count as usize)]);
            }
        })
    }

    /// Queues up to `max_steps` steps, and returns the step that follows them.
    ///
    /// # Safety
    /// The addresses in `params` must be of buffers that were sized for `batch`, whose rollouts are at `first_step`.
    unsafe fn launch_steps(
        &self,
        gpu: &Gpu,
        batch: &Batch,
        params: GlobalParams,
        first_step: usize,
        max_steps: usize,
    ) -> Result<usize> {
        let Config { layers, representatives, .. } = self.config;
        let rollout_count = batch.count_unvisited(first_step).count();
        let row_count: usize = batch.count_unvisited(first_step).map(|count| representatives + count).sum();
        let step_limit = first_step + (MAX_LAUNCH_ROWS / row_count).clamp(1, max_steps);
        let block_count = BLOCKS_PER_MULTIPROCESSOR * gpu.multiprocessors;
        let min_tile_rows = get_min_tile_rows(&self.config);
        let layout = (min_tile_rows..=(row_count / block_count).clamp(min_tile_rows, MAX_TILE_ROWS))
            .step_by(TILE)
            .map(|tile_rows| SharedLayout::new(&self.config, tile_rows))
            .take_while(|layout| layout.total_bytes as usize <= gpu.shared_limit)
            .last()
            .expect("`GpuDecoder::new` checked that the smallest tile fits");
        let count_tiles =
            |unvisited_count: usize| (representatives + unvisited_count).div_ceil(layout.tile_rows as usize);
        let tile_count = (layers + 1)
            * (first_step..step_limit)
                .flat_map(|step| batch.count_unvisited(step))
                .map(count_tiles)
                .sum::<usize>();

        // Two counters, and a task for each tile.
        let queue = gpu.allocate_zeros((2 + tile_count) * size_of::<u32>())?;
        let params = GlobalParams {
            queue: queue.address(),
            rollout_count: rollout_count as u32,
            ticket_count: (rollout_count + tile_count) as u32,
            step_limit: step_limit as u32,
            layout,
            ..params
        };
        let dimensions = LaunchDimensions {
            blocks: block_count.min(batch.count_unvisited(first_step).map(count_tiles).sum()),
            block_threads: BLOCK_THREADS,
            shared_bytes: layout.total_bytes as usize,
        };
        // SAFETY: the records mirror the kernel's, and the caller vouches for the other buffers. The rollouts push
        // exactly `tile_count` tasks, so no block waits for ever.
        unsafe { gpu.launch(Kernel::DecodeGlobal, dimensions, params) }?;
        Ok(step_limit)
    }
}
