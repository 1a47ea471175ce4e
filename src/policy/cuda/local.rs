//! The host side of `kernels/local.cuh`.

use std::cmp::Reverse;

use bytemuck::{Pod, Zeroable};

use super::weights::NetworkParams;
use super::{
    GpuDecoder, LaunchOptions, Launched, Planes, Rollouts, get_feed_forward_bytes, get_matrix_bytes,
};
use crate::Result;
use crate::device::{DeviceBuffer, Gpu, Kernel, LaunchDimensions, TILE, WARP};
use crate::policy::Config;
use crate::policy::local::{CANDIDATES, MAX_ENDS};
use crate::problem::{Load, Problem};
use crate::region::{Order, Region, Step};

/// These mirror the kernel's constants.
const NO_STEP: u32 = u32::MAX;
const BLOCK_WARPS: usize = 12;
const VIEW_SCRATCH_BYTES: usize = 240;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct EndRecord {
    node: u32,
    partner: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SubproblemRecord {
    capacity: Load,
    customers_per_route: f32,
    first_end: u32,
    end_count: u32,
    first_step: u32,
    step_count: u32,
    given_step: u32,
    is_mirrored: u32,
    padding: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SharedLayout {
    block_subproblems: u32,
    max_ends: u32,
    state_bytes: u32,
    z_offset: u32,
    h_offset: u32,
    scratch_offset: u32,
    total_bytes: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct LocalParams {
    network: NetworkParams,
    coordinates: u64,
    subproblems: u64,
    ends: u64,
    loads: u64,
    steps: u64,
    trace: u64,
    subproblem_count: u32,
    layout: SharedLayout,
}

impl SharedLayout {
    fn new(config: &Config, block_subproblems: usize, end_count: usize) -> Self {
        let Config { problem, view, width, representatives, .. } = *config;
        let max_ends = end_count.next_multiple_of(4);
        // A key, a point, a partner and an open end, and in a CVRP a load.
        let end_bytes = 16 + if problem == Problem::Cvrp { size_of::<Load>() } else { 0 };
        let state_bytes = VIEW_SCRATCH_BYTES + max_ends * end_bytes;
        let z_rows = block_subproblems * representatives;
        let h_rows = z_rows + block_subproblems * CANDIDATES;

        let z_offset = block_subproblems * state_bytes;
        let h_offset = z_offset + get_matrix_bytes(z_rows, width).max(get_matrix_bytes(h_rows, TILE));
        let scratch_offset = h_offset + get_matrix_bytes(h_rows, width);
        let embedding_bytes = get_matrix_bytes(h_rows, view.features(problem))
            + get_matrix_bytes(block_subproblems, representatives * width);
        let attention_bytes = get_matrix_bytes(z_rows, width) + get_matrix_bytes(h_rows, 2 * width);
        let scratch_bytes = embedding_bytes.max(attention_bytes).max(get_feed_forward_bytes(config, h_rows));
        Self {
            block_subproblems: block_subproblems as u32,
            max_ends: max_ends as u32,
            state_bytes: state_bytes as u32,
            z_offset: z_offset as u32,
            h_offset: h_offset as u32,
            scratch_offset: scratch_offset as u32,
            total_bytes: (scratch_offset + scratch_bytes) as u32,
        }
    }
}

pub(super) fn get_min_shared_bytes(config: &Config) -> usize {
    SharedLayout::new(config, 1, MAX_ENDS).total_bytes as usize
}

impl SubproblemRecord {
    fn get_step_range(&self) -> std::ops::Range<usize> {
        self.first_step as usize..(self.first_step + self.step_count) as usize
    }
}

impl GpuDecoder {
    pub(super) fn launch_local<'a>(
        &'a self,
        gpu: Gpu,
        planes: &'a Planes,
        regions: &[Region],
        options: LaunchOptions,
    ) -> Result<Launched<'a>> {
        let (points, first_points) = planes.device_points.as_ref().expect("this decoder loaded the planes");
        let records = build_records(regions);
        let mut sorted_records = records.clone();
        sorted_records.sort_by_key(|record| Reverse(record.step_count));
        let step_count = records.last().map_or(0, |record| record.get_step_range().end);
        let end_count = regions.iter().map(|region| region.nodes.len()).sum();

        let subproblems = gpu.upload(&sorted_records)?;
        let ends = gpu.upload_with(end_count, |ends| write_ends(planes, first_points, regions, ends))?;
        let loads: Vec<&[Load]> =
            regions.iter().filter_map(|region| Some(&region.cargo.as_ref()?.loads[..])).collect();
        let loads = (!loads.is_empty()).then(|| gpu.upload(&loads.concat())).transpose()?;
        let steps = gpu.allocate(step_count * size_of::<Step>())?;
        let trace = options
            .records_logits
            .then(|| gpu.allocate(step_count * size_of::<[f32; WARP]>()))
            .transpose()?;
        let layout = self.choose_layout(regions, options.concurrent_batches);
        let params = LocalParams {
            network: self.network,
            coordinates: points.address(),
            subproblems: subproblems.address(),
            ends: ends.address(),
            loads: loads.as_ref().map_or(0, DeviceBuffer::address),
            steps: steps.address(),
            trace: trace.as_ref().map_or(0, DeviceBuffer::address),
            subproblem_count: regions.len() as u32,
            layout,
        };
        let dimensions = LaunchDimensions {
            blocks: regions.len().div_ceil(layout.block_subproblems as usize),
            block_threads: BLOCK_WARPS * WARP,
            shared_bytes: layout.total_bytes as usize,
        };
        if step_count > 0 {
            // SAFETY: the records mirror the kernel's, and the buffers and the layout were sized for these regions,
            // whose nodes `write_ends` checked. The stream is synchronised when the closure drops it, which the
            // closure's lifetime puts before the weights and the points are freed.
            unsafe { gpu.launch(Kernel::DecodeLocal, dimensions, params) }?;
        }

        Ok(Box::new(move || {
            // Without a memory pool, freeing waits for the kernel, so the inputs are kept until now.
            let _inputs = (subproblems, ends, loads);
            let orders = gpu.download_with(&steps, step_count, |steps| collect_orders(&records, steps))?;
            let split_logits = |logits: &[[f32; WARP]]| {
                records
                    .iter()
                    .map(|record| logits[record.get_step_range()].iter().map(Vec::from).collect())
                    .collect()
            };
            let logits =
                trace.map(|trace| gpu.download_with(&trace, step_count, split_logits)).transpose()?;
            Ok(Rollouts { orders, logits: logits.unwrap_or_default() })
        }))
    }

    /// The fewest subproblems in a block that leave each block a multiprocessor, because a fuller block steps slower.
    fn choose_layout(&self, regions: &[Region], concurrent_batches: usize) -> SharedLayout {
        let end_count = regions.iter().map(|region| region.nodes.len()).max().unwrap_or(0);
        assert!(end_count <= MAX_ENDS);
        let block_count = (self.gpu.multiprocessors / concurrent_batches).max(1);
        (1..=regions.len().div_ceil(block_count).clamp(1, BLOCK_WARPS))
            .map(|block_subproblems| SharedLayout::new(&self.config, block_subproblems, end_count))
            .rfind(|layout| layout.total_bytes as usize <= self.gpu.shared_limit)
            .expect("`GpuDecoder::new` checked that one subproblem fits")
    }
}

fn build_records(regions: &[Region]) -> Vec<SubproblemRecord> {
    let mut first_end = 0;
    let mut first_step = 0;
    let build_record = |region: &Region| {
        let given_step = region.given_step();
        let record = SubproblemRecord {
            capacity: region.cargo.as_ref().map_or(0, |cargo| cargo.capacity),
            customers_per_route: region.cargo.as_ref().map_or(0.0, |cargo| cargo.customers_per_route),
            first_end,
            end_count: region.nodes.len() as u32,
            first_step,
            step_count: region.steps() as u32 - u32::from(given_step.is_some()),
            given_step: given_step.map_or(NO_STEP, bytemuck::cast),
            is_mirrored: region.mirrored.into(),
            padding: 0,
        };
        first_end += record.end_count;
        first_step += record.step_count;
        record
    };
    regions.iter().map(build_record).collect()
}

fn write_ends(planes: &Planes, first_points: &[u32], regions: &[Region], mut ends: &mut [EndRecord]) {
    for region in regions {
        let node_count = planes.get_plane(region).nodes() as u32;
        let first_point = first_points[region.plane_index];
        let records = ends.split_off_mut(..region.nodes.len()).expect("the ends were counted");
        for ((record, &node), &partner) in records.iter_mut().zip(&region.nodes).zip(&region.partners) {
            assert!(node < node_count);
            *record = EndRecord { node: first_point + node, partner };
        }
    }
}

fn collect_orders(records: &[SubproblemRecord], steps: &[Step]) -> Vec<Order> {
    let collect_order = |record: &SubproblemRecord| {
        let given_step = (record.given_step != NO_STEP).then(|| bytemuck::cast(record.given_step));
        [given_step.as_slice(), &steps[record.get_step_range()]].concat()
    };
    records.iter().map(collect_order).collect()
}
