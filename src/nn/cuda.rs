//! The operations on a GPU: the host side of `kernels/operations.cuh` and `kernels/optimizer.cuh`.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use rayon::prelude::*;

use super::backend::{Backend, Heads, Map, Role, Stretch};
use super::optimiser::{Pace, Weights};
use super::shard::{Pass, Shard, compute_loss_on_host, count_samples};
use super::{Graph, HEAD};
use crate::Result;
use crate::device::{BLOCK, DeviceBuffer, Gpu, Kernel, LaunchDimensions, WARP};

/// These mirror the kernels' constants.
const TILE: [usize; 2] = [32, 64];
const PRODUCT_SHARED: usize = 9216 * BLOCK / WARP;
const SPLIT_K_ROWS: usize = 256;
const VECTOR_LENGTH: usize = 8;
/// The most numbers in all the values of a pass: it keeps every index within 32 bits.
const MOST_NUMBERS: usize = 1 << 31;

pub struct Cuda {
    pub gpu: Gpu,
    /// The bytes that were free at first.
    free: usize,
    /// The input of which a bias is the weight.
    one: Arc<DeviceBuffer>,
}

#[derive(Default)]
pub struct Tensor {
    memory: Option<DeviceBuffer>,
    pub(super) role: Role,
    pub(super) len: usize,
}

/// Some samples of a graph's output on the device, and where their gradient goes.
pub struct DeviceOutput<'a> {
    pub cuda: &'a Cuda,
    pub values: &'a Tensor,
    pub gradient: &'a mut Tensor,
    /// Of the first sample, in both tensors.
    pub offset: usize,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct LinearParams {
    /// x, weights, y, bias and residual.
    addresses: [u64; 5],
    /// Rows, inputs, outputs, the stride of x, whether there is a ReLU, and padding.
    sizes: [u32; 6],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct AttentionParams {
    /// Queries, keys, values, output and levels; then the gradients of the output, queries, keys and values.
    addresses: [u64; 9],
    sizes: [u32; 4],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct NormParams {
    /// x, parameters, moments and output; then the gradients of the output, x and the parameters.
    addresses: [u64; 7],
    /// Samples, rows, columns and padding.
    sizes: [u32; 4],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct StridedSliceParams {
    addresses: [u64; 2],
    /// Samples, length and both strides.
    sizes: [u32; 4],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct OptimizerParams {
    /// The parameters' records, gradient, weights, mean, square, average and scratch.
    addresses: [u64; 7],
    count: u32,
    length: u32,
    pace: Pace,
}

impl Role {
    fn bytes(self) -> usize {
        if self == Self::Master { 4 } else { 2 }
    }
}

impl Tensor {
    fn memory(&self) -> &DeviceBuffer {
        self.memory.as_ref().expect("the tensor was sized")
    }

    /// The address of `len` numbers from `offset` on. Panics unless they are there, and have this role.
    pub fn at(&self, role: Role, offset: usize, len: usize) -> u64 {
        assert!(self.role == role && offset + len <= self.len);
        self.memory().address() + (offset * role.bytes()) as u64
    }
}

impl Cuda {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        Ok(Self { gpu: gpu.clone(), free: gpu.get_free_bytes()?, one: Arc::new(gpu.upload(&[f16::ONE])?) })
    }

    /// The same back end on a stream of its own. This one's stream must have been synchronised.
    pub fn acquire_stream(&self) -> Result<Self> {
        Ok(Self { gpu: self.gpu.acquire_stream()?, free: self.free, one: self.one.clone() })
    }

    /// Rounds all of the f32 `gradient` into `target`, from `offset` on.
    pub fn narrow_gradient(&self, gradient: &Tensor, target: &mut Tensor, offset: usize) -> Result<()> {
        let slice = Stretch { samples: 1, length: gradient.len, starts: [0, offset] };
        self.stretch(Kernel::NarrowGradients, slice, [(gradient, Role::Master), (target, Role::Gradient)])
    }

    /// # Safety
    /// The addresses must cover the sizes, and `result` be the shape of what the kernel writes.
    unsafe fn product(
        &self,
        kernel: Kernel,
        result: [usize; 2],
        slabs: usize,
        addresses: [u64; 5],
        sizes: [usize; 5],
    ) -> Result<()> {
        let warps = result[0].div_ceil(TILE[0]) * result[1].div_ceil(TILE[1]) * slabs;
        let grid = LaunchDimensions {
            block_threads: BLOCK,
            blocks: warps.div_ceil(BLOCK / WARP),
            shared_bytes: PRODUCT_SHARED,
        };
        let sizes = std::array::from_fn(|index| sizes.get(index).map_or(0, |&size| size as u32));
        // SAFETY: the record mirrors the kernels', and the caller vouches for its contents.
        unsafe { self.gpu.launch(kernel, grid, LinearParams { addresses, sizes }) }
    }

    /// `rest` are the addresses after the moments', of the size of `x` or of the parameters, or null.
    fn launch_norm(
        &self,
        kernel: Kernel,
        (map, weights): (Map, &Tensor),
        samples: usize,
        [x, moments]: [&Tensor; 2],
        rest: [u64; 4],
    ) -> Result<()> {
        let columns = map.outputs;
        let first = [
            x.at(Role::Value, 0, x.len),
            weights.at(Role::Master, map.weight, 2 * columns),
            moments.at(Role::Master, 0, 2 * samples * columns),
        ];
        let addresses = std::array::from_fn(|index| if index < 3 { first[index] } else { rest[index - 3] });
        let sizes = [samples, x.len / samples / columns, columns, 0].map(|size| size as u32);
        // SAFETY: `at` checked every range, here and in the two callers.
        unsafe {
            self.gpu.launch(
                kernel,
                LaunchDimensions::for_threads(samples * columns),
                NormParams { addresses, sizes },
            )
        }
    }

    fn stretch(&self, kernel: Kernel, stretch: Stretch, tensors: [(&Tensor, Role); 2]) -> Result<()> {
        let Stretch { samples, length, starts } = stretch;
        let strides = tensors.map(|(tensor, _)| tensor.len / samples);
        let address = |side: usize| {
            tensors[side].0.at(tensors[side].1, starts[side], (samples - 1) * strides[side] + length)
        };
        let sizes = [samples, length, strides[0], strides[1]].map(|size| size as u32);
        // SAFETY: `at` checked both ranges.
        unsafe {
            self.gpu.launch(
                kernel,
                LaunchDimensions::for_threads(samples * length.div_ceil(VECTOR_LENGTH)),
                StridedSliceParams { addresses: [address(0), address(1)], sizes },
            )
        }
    }
}

impl Heads {
    /// The heads in all queries, and in all keys.
    fn counts(self) -> [usize; 2] {
        [self.query_rows, self.key_rows].map(|rows| self.samples * rows * self.heads)
    }

    /// The addresses of queries, keys and values, or of their gradients.
    fn addresses(self, role: Role, tensors: [&Tensor; 3]) -> [u64; 3] {
        std::array::from_fn(|index| tensors[index].at(role, 0, self.counts()[index.min(1)] * HEAD))
    }

    fn params(self, inputs: [&Tensor; 3], saved: &Tensor, out: &Tensor) -> AttentionParams {
        let (mut addresses, count) = ([0; 9], self.counts()[0]);
        addresses[..3].copy_from_slice(&self.addresses(Role::Value, inputs));
        (addresses[3], addresses[4]) =
            (out.at(Role::Value, 0, count * HEAD), saved.at(Role::Master, 0, count));
        AttentionParams {
            addresses,
            sizes: [self.samples, self.query_rows, self.key_rows, self.heads].map(|size| size as u32),
        }
    }
}

/// Rounds `parts` into `target`, one after the other, on all threads.
fn narrow_parts<T: Pod + Send>(parts: &[&[f32]], mut target: &mut [T])
where
    [T]: HalfFloatSliceExt,
{
    const CHUNK_LEN: usize = 1 << 15;
    let chunks: Vec<_> = parts
        .iter()
        .flat_map(|part| part.chunks(CHUNK_LEN))
        .map(|chunk| (chunk, target.split_off_mut(..chunk.len()).expect("the parts were counted")))
        .collect();
    let min_task_len = (CHUNK_LEN / parts[0].len().max(1)).max(1);
    chunks
        .into_par_iter()
        .with_min_len(min_task_len)
        .for_each(|(chunk, target)| target.convert_from_f32_slice(chunk));
}

impl Backend for Cuda {
    type Buffer = Tensor;

    const THREADED: bool = false;

    /// Half of what the weights, their gradient and the optimiser leave. Gradients take no more room than values.
    fn samples_per_pass(&self, graph: &Graph, nodes: usize) -> usize {
        let budget = self.free.saturating_sub(9 * size_of::<f32>() * graph.buffer_len()) / 2;
        ((budget / (2 * Role::Value.bytes())).min(MOST_NUMBERS) / graph.numbers(nodes)).max(1)
    }

    fn resize(&self, tensor: &mut Tensor, role: Role, len: usize) -> Result<()> {
        if tensor.memory.take_if(|memory| memory.bytes() < len * role.bytes()).is_some()
            || tensor.memory.is_none()
        {
            tensor.len = 0;
            tensor.memory = Some(self.gpu.allocate(len * role.bytes())?);
        }
        (tensor.role, tensor.len) = (role, len);
        Ok(())
    }

    fn clear(&self, tensor: &mut Tensor) -> Result<()> {
        tensor
            .memory
            .as_mut()
            .map_or(Ok(()), |memory| self.gpu.clear(memory, tensor.len * tensor.role.bytes()))
    }

    fn write(&self, tensor: &mut Tensor, role: Role, parts: &[&[f32]]) -> Result<()> {
        let len = parts.iter().map(|part| part.len()).sum();
        self.resize(tensor, role, len)?;
        let memory = tensor.memory.as_mut().expect("the tensor was sized");
        match role {
            Role::Value => self.gpu.write_with(memory, len, |staged| narrow_parts::<f16>(parts, staged)),
            Role::Gradient => self.gpu.write_with(memory, len, |staged| narrow_parts::<bf16>(parts, staged)),
            Role::Master => {
                self.gpu.write_with(memory, len, |staged| staged.copy_from_slice(&parts.concat()))
            }
        }
    }

    fn read(&self, tensor: &Tensor) -> Result<Vec<f32>> {
        match tensor.role {
            Role::Value => self.gpu.download_with(tensor.memory(), tensor.len, <[f16]>::to_f32_vec),
            Role::Gradient => self.gpu.download_with(tensor.memory(), tensor.len, <[bf16]>::to_f32_vec),
            Role::Master => self.gpu.download(tensor.memory(), tensor.len),
        }
    }

    fn compute_loss<S: Shard>(&self, pass: &Pass<S>, output: &Tensor, d_output: &mut Tensor) -> Result<f32> {
        self.resize(d_output, Role::Gradient, output.len)?;
        let sample_len = output.len / count_samples(pass);
        let mut loss = 0.0;
        let mut offset = 0;
        for (shard, samples) in pass {
            let device_output = DeviceOutput { cuda: self, values: output, gradient: d_output, offset };
            let Some(shard_loss) = shard.compute_loss_on_device(samples.clone(), device_output)? else {
                return compute_loss_on_host(self, pass, output, d_output);
            };
            loss += shard_loss;
            offset += samples.len() * sample_len;
        }
        Ok(loss)
    }

    fn linear(
        &self,
        (map, weights): (Map, &Tensor),
        x: &Tensor,
        relu: bool,
        residual: Option<&Tensor>,
        out: &mut Tensor,
    ) -> Result<()> {
        let (Map { inputs, outputs, .. }, rows) = (map, x.len / map.inputs);
        let addresses = [
            x.at(Role::Value, 0, rows * inputs),
            weights.at(Role::Master, map.weight, inputs * outputs),
            out.at(Role::Value, 0, rows * outputs),
            map.bias.map_or(0, |bias| weights.at(Role::Master, bias, outputs)),
            residual.map_or(0, |residual| residual.at(Role::Value, 0, rows * outputs)),
        ];
        // SAFETY: `at` checked every range.
        unsafe {
            self.product(
                Kernel::LinearForward,
                [rows, outputs],
                1,
                addresses,
                [rows, inputs, outputs, inputs, relu.into()],
            )
        }
    }

    fn parameter_gradient(&self, map: Map, x: &Tensor, d_out: &Tensor, gradient: &mut Tensor) -> Result<()> {
        let (outputs, rows) = (map.outputs, x.len / map.inputs);
        let weight = (x.at(Role::Value, 0, rows * map.inputs), map.inputs, map.inputs, map.weight);
        let bias = map.bias.map(|bias| (self.one.address(), 1, 0, bias));
        [weight].into_iter().chain(bias).try_for_each(|(x, inputs, stride, offset)| {
            let addresses = [
                x,
                gradient.at(Role::Master, offset, inputs * outputs),
                d_out.at(Role::Gradient, 0, rows * outputs),
                0,
                0,
            ];
            // SAFETY: `at` checked every range, and with a stride of 0 every row is the single `one`.
            unsafe {
                self.product(
                    Kernel::WeightGradient,
                    [inputs, outputs],
                    rows.div_ceil(SPLIT_K_ROWS),
                    addresses,
                    [rows, inputs, outputs, stride, 0],
                )
            }
        })
    }

    fn backward_weights(&self, _: &Graph, _: &Tensor) -> Option<Tensor> {
        None
    }

    fn input_gradient(&self, (map, weights): (Map, &Tensor), d_out: &Tensor, d_x: &mut Tensor) -> Result<()> {
        let (Map { inputs, outputs, .. }, rows) = (map, d_out.len / map.outputs);
        let (d_x, d_out) =
            (d_x.at(Role::Gradient, 0, rows * inputs), d_out.at(Role::Gradient, 0, rows * outputs));
        let addresses = [d_x, weights.at(Role::Master, map.weight, inputs * outputs), d_out, 0, 0];
        // SAFETY: `at` checked every range.
        unsafe {
            self.product(
                Kernel::InputGradient,
                [rows, inputs],
                1,
                addresses,
                [rows, inputs, outputs, inputs, 0],
            )
        }
    }

    fn pass_where_positive(&self, out: &Tensor, d_out: &mut Tensor) -> Result<()> {
        let whole = Stretch { samples: 1, length: out.len, starts: [0, 0] };
        self.stretch(Kernel::BackpropagateRelu, whole, [(out, Role::Value), (d_out, Role::Gradient)])
    }

    fn norm(
        &self,
        map: (Map, &Tensor),
        samples: usize,
        x: &Tensor,
        moments: &mut Tensor,
        out: &mut Tensor,
    ) -> Result<()> {
        self.resize(moments, Role::Master, 2 * samples * map.0.outputs)?;
        self.launch_norm(
            Kernel::NormForward,
            map,
            samples,
            [x, moments],
            [out.at(Role::Value, 0, x.len), 0, 0, 0],
        )
    }

    fn norm_backward(
        &self,
        map: (Map, &Tensor),
        samples: usize,
        [x, moments, d_out]: [&Tensor; 3],
        d_x: &mut Tensor,
        gradient: Option<&mut Tensor>,
    ) -> Result<()> {
        let gradient =
            gradient.map_or(0, |gradient| gradient.at(Role::Master, map.0.weight, 2 * map.0.outputs));
        let rest = [0, d_out.at(Role::Gradient, 0, x.len), d_x.at(Role::Gradient, 0, x.len), gradient];
        self.launch_norm(Kernel::NormBackward, map, samples, [x, moments], rest)
    }

    fn attention(
        &self,
        heads: Heads,
        inputs: [&Tensor; 3],
        saved: &mut Tensor,
        out: &mut Tensor,
    ) -> Result<()> {
        self.resize(saved, Role::Master, heads.counts()[0])?;
        // SAFETY: `params` checked every range that the forward kernel uses.
        unsafe {
            self.gpu.launch(
                Kernel::AttentionForward,
                LaunchDimensions::for_threads(heads.counts()[0]),
                heads.params(inputs, saved, out),
            )
        }
    }

    fn attention_backward(
        &self,
        heads: Heads,
        inputs: [&Tensor; 3],
        saved: &mut Tensor,
        [out, d_out]: [&Tensor; 2],
        gradients: [&mut Tensor; 3],
    ) -> Result<()> {
        let mut params = heads.params(inputs, saved, out);
        params.addresses[5] = d_out.at(Role::Gradient, 0, heads.counts()[0] * HEAD);
        params.addresses[6..]
            .copy_from_slice(&heads.addresses(Role::Gradient, gradients.map(|gradient| &*gradient)));
        // SAFETY: `at` checked every range.
        unsafe {
            self.gpu.launch(
                Kernel::AttentionBackward,
                LaunchDimensions::for_threads(heads.counts().iter().sum()),
                params,
            )
        }
    }

    fn copy_values(&self, stretch: Stretch, from: &Tensor, to: &mut Tensor) -> Result<()> {
        self.stretch(Kernel::CopyValues, stretch, [(from, Role::Value), (to, Role::Value)])
    }

    fn add_gradients(&self, stretch: Stretch, from: &Tensor, to: &mut Tensor) -> Result<()> {
        self.stretch(Kernel::AddGradients, stretch, [(from, Role::Gradient), (to, Role::Gradient)])
    }

    fn optimise(
        &self,
        graph: &Graph,
        weights: &mut Weights<Tensor>,
        gradients: &mut [Tensor],
        pace: Pace,
    ) -> Result<()> {
        let [gradient] = gradients else { panic!("a GPU sums into one gradient") };
        let record = |own: &super::Parameter| {
            [own.range.start, own.shape[0], own.shape[1], own.hidden.into()].map(|size| size as u32)
        };
        let (records, length) = (
            graph.parameters().iter().filter(|own| !own.frozen).map(record).collect::<Vec<_>>(),
            graph.buffer_len(),
        );
        let (table, scratch) =
            (self.gpu.upload(&records)?, self.gpu.allocate(size_of::<f32>() * (4 * length + records.len()))?);
        let at = |tensor: &Tensor| tensor.at(Role::Master, 0, length);
        let Weights { current, mean, square, average } = weights;
        let addresses = [
            table.address(),
            at(gradient),
            at(current),
            at(mean),
            at(square),
            at(average),
            scratch.address(),
        ];
        let params = OptimizerParams { addresses, count: records.len() as u32, length: length as u32, pace };
        let grid =
            LaunchDimensions { block_threads: BLOCK, blocks: records.len(), shared_bytes: PRODUCT_SHARED };
        // SAFETY: every parameter lies within `length`, for which `at` checked the buffers and the scratch was sized.
        [Kernel::GradientNorms, Kernel::Optimize]
            .into_iter()
            .try_for_each(|kernel| unsafe { self.gpu.launch(kernel, grid, params) })
    }
}
