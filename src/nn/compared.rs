//! A back end that runs each operation on a GPU, and checks it against the CPU.
//!
//! The CPU starts each operation from the GPU's own inputs, and rounds operands as the tensor cores do. So errors do
//! not add up over the network, and a result may differ only by its own rounding and by the order of a sum.

use std::sync::atomic::{AtomicU32, Ordering};

use half::{bf16, f16};

use super::attention::{self, HEAD};
use super::backend::{Backend, Heads, Map, Role, Stretch};
use super::optimiser::{Pace, Weights};
use super::{Buffer, Cpu, Cuda, Graph, Tensor};
use crate::device::Gpu;
use crate::{Error, Result};

/// The allowance for the order of f32 sums and for approximate exponentials, as a fraction of the largest value
/// of a result. One missing term among a few hundred exceeds it.
const SUM_TOLERANCE: f32 = 2e-4;
/// Newton-Schulz steps multiply in f16, so an optimiser step may differ by this fraction of its norm.
const OPTIMIZER_TOLERANCE: f32 = 0.02;

pub struct ComparedCuda {
    cuda: Cuda,
    cpu: Cpu,
    /// The bits of the largest error so far, as a fraction of its tolerance.
    max_error: AtomicU32,
}

fn round_to_f16(values: &[f32]) -> Buffer {
    values.iter().map(|&value| f16::from_f32(value).to_f32()).collect::<Vec<_>>()[..].into()
}

fn round_to_bf16(values: &[f32]) -> Buffer {
    values.iter().map(|&value| bf16::from_f32(value).to_f32()).collect::<Vec<_>>()[..].into()
}

fn get_max_magnitude(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |max, value| value.abs().max(max))
}

impl ComparedCuda {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        Ok(Self { cuda: Cuda::new(gpu)?, cpu: Cpu::default(), max_error: AtomicU32::new(0) })
    }

    /// The largest error of any operation, as a fraction of its tolerance.
    pub fn get_max_error(&self) -> f32 {
        f32::from_bits(self.max_error.load(Ordering::Relaxed))
    }

    fn download(&self, tensor: &Tensor) -> Result<Buffer> {
        Ok(self.cuda.read(tensor)?[..].into())
    }

    fn download_all<const N: usize>(&self, tensors: [&Tensor; N]) -> Result<[Buffer; N]> {
        let mut buffers = tensors.map(|_| Buffer::default());
        for (buffer, tensor) in buffers.iter_mut().zip(tensors) {
            *buffer = self.download(tensor)?;
        }
        Ok(buffers)
    }

    /// `term_scale` is the size of the terms in the result, where they may cancel to something much smaller.
    fn compare(&self, operation: &str, expected: &[f32], actual: &Tensor, term_scale: f32) -> Result<()> {
        // Half a unit in the last place, and the smallest step, of the type that the GPU stores.
        let (relative, absolute) = match actual.role {
            Role::Value => (f16::EPSILON.to_f32() / 2.0, f16::MIN_POSITIVE_SUBNORMAL.to_f32()),
            Role::Gradient => (bf16::EPSILON.to_f32() / 2.0, 1e-20),
            Role::Master => (0.0, 1e-20),
        };
        let sum_tolerance = SUM_TOLERANCE * get_max_magnitude(expected).max(term_scale) + absolute;
        let get_error = |(expected, actual): (&f32, f32)| {
            (expected - actual).abs() / (relative * expected.abs() + sum_tolerance)
        };
        self.record_error(operation, expected.iter().zip(self.cuda.read(actual)?).map(get_error))
    }

    fn record_error(&self, operation: &str, errors: impl Iterator<Item = f32>) -> Result<()> {
        let error = errors.map(f32::abs).max_by(f32::total_cmp).unwrap_or_default();
        self.max_error.fetch_max(error.to_bits(), Ordering::Relaxed);
        if error <= 1.0 {
            return Ok(());
        }
        Err(Error::Failure(format!(
            "the GPU disagrees with the CPU: {operation} differs by {error:.1} times its tolerance"
        )))
    }

    /// Runs `on_gpu` on a zero gradient, so that other parameters' do not widen the tolerance, and then on `gradient`.
    fn compare_parameter_gradient(
        &self,
        operation: &str,
        expected: &[f32],
        gradient: &mut Tensor,
        mut on_gpu: impl FnMut(&mut Tensor) -> Result<()>,
    ) -> Result<()> {
        let mut actual = Tensor::default();
        self.cuda.resize(&mut actual, Role::Master, gradient.len)?;
        self.cuda.clear(&mut actual)?;
        on_gpu(&mut actual)?;
        self.compare(operation, expected, &actual, 0.0)?;
        on_gpu(gradient)
    }
}

impl Backend for ComparedCuda {
    type Buffer = Tensor;

    const THREADED: bool = false;

    fn samples_per_pass(&self, graph: &Graph, nodes: usize) -> usize {
        self.cuda.samples_per_pass(graph, nodes)
    }

    fn resize(&self, tensor: &mut Tensor, role: Role, len: usize) -> Result<()> {
        self.cuda.resize(tensor, role, len)
    }

    fn clear(&self, tensor: &mut Tensor) -> Result<()> {
        self.cuda.clear(tensor)
    }

    fn write(&self, tensor: &mut Tensor, role: Role, parts: &[&[f32]]) -> Result<()> {
        self.cuda.write(tensor, role, parts)
    }

    fn read(&self, tensor: &Tensor) -> Result<Vec<f32>> {
        self.cuda.read(tensor)
    }

    fn linear(
        &self,
        (map, weights): (Map, &Tensor),
        x: &Tensor,
        relu: bool,
        residual: Option<&Tensor>,
        out: &mut Tensor,
    ) -> Result<()> {
        let mut rounded = self.download(weights)?;
        let matrix = round_to_f16(&rounded[map.weights()]);
        rounded[map.weights()].copy_from_slice(&matrix);
        let host_residual = residual.map(|residual| self.download(residual)).transpose()?;
        let mut expected = Buffer::zeros(out.len);
        self.cpu.linear((map, &rounded), &self.download(x)?, relu, host_residual.as_ref(), &mut expected)?;
        self.cuda.linear((map, weights), x, relu, residual, out)?;
        self.compare("linear_forward", &expected, out, 0.0)
    }

    fn parameter_gradient(&self, map: Map, x: &Tensor, d_out: &Tensor, gradient: &mut Tensor) -> Result<()> {
        let mut expected = Buffer::zeros(gradient.len);
        self.cpu.parameter_gradient(
            map,
            &round_to_bf16(&self.download(x)?),
            &self.download(d_out)?,
            &mut expected,
        )?;
        self.compare_parameter_gradient("weight_gradient", &expected, gradient, |gradient| {
            self.cuda.parameter_gradient(map, x, d_out, gradient)
        })
    }

    fn backward_weights(&self, _: &Graph, _: &Tensor) -> Option<Tensor> {
        None
    }

    fn input_gradient(&self, (map, weights): (Map, &Tensor), d_out: &Tensor, d_x: &mut Tensor) -> Result<()> {
        let matrix = round_to_bf16(&self.download(weights)?[map.weights()]);
        let mut transposed = Buffer::zeros(matrix.len());
        super::Matrix::new(&matrix, map.outputs).transposed().copy_to(&mut transposed);
        let mut expected = self.download(d_x)?;
        self.cpu.input_gradient(
            (Map { weight: 0, ..map }, &transposed),
            &self.download(d_out)?,
            &mut expected,
        )?;
        self.cuda.input_gradient((map, weights), d_out, d_x)?;
        self.compare("input_gradient", &expected, d_x, 0.0)
    }

    fn pass_where_positive(&self, out: &Tensor, d_out: &mut Tensor) -> Result<()> {
        let mut expected = self.download(d_out)?;
        self.cpu.pass_where_positive(&self.download(out)?, &mut expected)?;
        self.cuda.pass_where_positive(out, d_out)?;
        self.compare("backpropagate_relu", &expected, d_out, 0.0)
    }

    fn norm(
        &self,
        (map, weights): (Map, &Tensor),
        samples: usize,
        x: &Tensor,
        moments: &mut Tensor,
        out: &mut Tensor,
    ) -> Result<()> {
        let mut expected = Buffer::zeros(out.len);
        self.cpu.norm(
            (map, &self.download(weights)?),
            samples,
            &self.download(x)?,
            &mut Buffer::default(),
            &mut expected,
        )?;
        self.cuda.norm((map, weights), samples, x, moments, out)?;
        self.compare("norm_forward", &expected, out, 0.0)
    }

    fn norm_backward(
        &self,
        (map, weights): (Map, &Tensor),
        samples: usize,
        known: [&Tensor; 3],
        d_x: &mut Tensor,
        gradient: Option<&mut Tensor>,
    ) -> Result<()> {
        let host_known = self.download_all(known)?;
        let mut expected_d_x = self.download(d_x)?;
        let mut expected_gradient = gradient.as_ref().map(|gradient| Buffer::zeros(gradient.len));
        self.cpu.norm_backward(
            (map, &self.download(weights)?),
            samples,
            host_known.each_ref(),
            &mut expected_d_x,
            expected_gradient.as_mut(),
        )?;
        self.cuda.norm_backward((map, weights), samples, known, d_x, None)?;
        self.compare("norm_backward", &expected_d_x, d_x, 0.0)?;
        let Some((gradient, expected)) = gradient.zip(expected_gradient) else { return Ok(()) };
        let mut unused_d_x = Tensor::default();
        self.cuda.write(&mut unused_d_x, Role::Gradient, &[&expected_d_x])?;
        self.compare_parameter_gradient("norm_backward", &expected, gradient, |gradient| {
            self.cuda.norm_backward((map, weights), samples, known, &mut unused_d_x, Some(gradient))
        })
    }

    fn attention(
        &self,
        heads: Heads,
        inputs: [&Tensor; 3],
        saved: &mut Tensor,
        out: &mut Tensor,
    ) -> Result<()> {
        let mut expected = Buffer::zeros(out.len);
        self.cpu.attention(
            heads,
            self.download_all(inputs)?.each_ref(),
            &mut Buffer::default(),
            &mut expected,
        )?;
        self.cuda.attention(heads, inputs, saved, out)?;
        self.compare("attention_forward", &expected, out, 0.0)
    }

    /// Like the kernel, and unlike the CPU's products for large sizes, `attention::backward` reads the rounded output.
    fn attention_backward(
        &self,
        heads: Heads,
        inputs: [&Tensor; 3],
        saved: &mut Tensor,
        results: [&Tensor; 2],
        mut gradients: [&mut Tensor; 3],
    ) -> Result<()> {
        let host_inputs = self.download_all(inputs)?;
        let [out, d_out] = self.download_all(results)?;
        let mut expected = self.download_all(gradients.each_ref().map(|gradient| &**gradient))?;
        let [query_len, key_len] = [heads.query_rows, heads.key_rows].map(|rows| rows * heads.heads * HEAD);
        let mut weights = vec![0.0; attention::weights_len(query_len, key_len, heads.heads)];
        for sample in 0..heads.samples {
            let input = heads.sample(host_inputs.each_ref(), sample);
            let [out, d_out] = [&out, &d_out].map(|all| &all[sample * query_len..][..query_len]);
            let sample_gradients = expected.each_mut().map(|all| {
                let len = all.len() / heads.samples;
                &mut all[sample * len..][..len]
            });
            fearless_simd::dispatch!(self.cpu.0, simd => attention::forward(simd, input, &mut weights, &mut vec![0.0; query_len]));
            fearless_simd::dispatch!(self.cpu.0, simd => attention::backward(simd, input, &mut weights, out, d_out, sample_gradients));
        }
        self.cuda.attention_backward(
            heads,
            inputs,
            saved,
            results,
            gradients.each_mut().map(|gradient| &mut **gradient),
        )?;
        // A score's gradient is a difference of products of `d_out` with values, which a certain softmax cancels.
        let [queries, keys, values] = host_inputs.each_ref().map(|input| get_max_magnitude(input));
        let score_scale = 0.01 * get_max_magnitude(&d_out) * values;
        for ((expected, actual), term_scale) in
            expected.iter().zip(gradients).zip([score_scale * keys, score_scale * queries, 0.0])
        {
            self.compare("attention_backward", expected, actual, term_scale)?;
        }
        Ok(())
    }

    /// Compares bits, because the target's other values may be undefined.
    fn copy_values(&self, stretch: Stretch, from: &Tensor, to: &mut Tensor) -> Result<()> {
        let mut expected = self.download(to)?;
        self.cpu.copy_values(stretch, &self.download(from)?, &mut expected)?;
        self.cuda.copy_values(stretch, from, to)?;
        let get_error = |(expected, actual): (&f32, f32)| {
            if expected.to_bits() == actual.to_bits() { 0.0 } else { f32::INFINITY }
        };
        self.record_error("copy_values", expected.iter().zip(self.cuda.read(to)?).map(get_error))
    }

    fn add_gradients(&self, stretch: Stretch, from: &Tensor, to: &mut Tensor) -> Result<()> {
        let mut expected = self.download(to)?;
        self.cpu.add_gradients(stretch, &self.download(from)?, &mut expected)?;
        self.cuda.add_gradients(stretch, from, to)?;
        self.compare("add_gradients", &expected, to, 0.0)
    }

    fn optimise(
        &self,
        graph: &Graph,
        weights: &mut Weights<Tensor>,
        gradients: &mut [Tensor],
        pace: Pace,
    ) -> Result<()> {
        let before = weights.try_map(|tensor| self.download(tensor))?;
        let mut expected = before.clone();
        self.cpu.optimise(graph, &mut expected, &mut [self.download(&gradients[0])?], pace)?;
        self.cuda.optimise(graph, weights, gradients, pace)?;
        let actual = weights.try_map(|tensor| self.download(tensor))?;
        let get_distance =
            |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| (a - b) * (a - b)).sum::<f32>().sqrt();
        let [before, expected, actual] =
            [before, expected, actual].map(|all| [all.current, all.mean, all.square, all.average]);
        let get_error = |index: usize| {
            let change = get_distance(&expected[index], &before[index]).max(f32::MIN_POSITIVE);
            get_distance(&expected[index], &actual[index]) / change / OPTIMIZER_TOLERANCE
        };
        self.record_error("optimize", (0..before.len()).map(get_error))
    }
}
