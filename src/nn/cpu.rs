//! The operations on the CPU, in f32.

use fearless_simd::{Level, Simd, dispatch};
use fearless_simd_macros::simd;
use rayon::prelude::*;

use super::attention::{self, Attention, HEAD};
use super::backend::{Backend, Heads, Map, Role, Stretch};
use super::matmul::{Matrix, Product};
use super::optimiser::{self, Pace, Weights};
use super::vector::{MASKED, padded};
use super::{Buffer, Graph, Lookup, norm};
use crate::Result;

/// With these vector instructions. The default is the best that the processor has.
#[derive(Clone, Copy)]
pub struct Cpu(pub Level);

impl Default for Cpu {
    fn default() -> Self {
        Self(Level::new())
    }
}

impl Map {
    pub(super) fn weights(self) -> std::ops::Range<usize> {
        self.weight..self.weight + self.inputs * self.outputs
    }
}

fn sample_of(all: &[f32], sample: usize, samples: usize) -> &[f32] {
    let size = all.len() / samples;
    &all[sample * size..][..size]
}

impl Heads {
    /// Whether queries and keys are both many enough for matrix products to pay.
    fn is_large(self) -> bool {
        self.query_rows.min(self.key_rows) > HEAD
    }

    /// Floats in one sample's queries, and in its attention weights.
    fn sizes(self, level: Level) -> (usize, usize) {
        let width = self.heads * HEAD;
        let weights = if self.is_large() {
            self.heads * self.query_rows * padded(level, self.key_rows)
        } else {
            attention::weights_len(self.query_rows * width, self.key_rows * width, self.heads)
        };
        (self.query_rows * width, weights)
    }

    pub(super) fn sample(self, inputs: [&Buffer; 3], sample: usize) -> Attention<'_> {
        let [queries, keys, values] = inputs.map(|input| sample_of(input, sample, self.samples));
        Attention { queries, keys, values, heads: self.heads }
    }
}

impl<'a> Attention<'a> {
    fn lookup(self, level: Level) -> Lookup<'a> {
        Lookup::new(
            level,
            Matrix::new(self.keys, self.heads * HEAD),
            Matrix::new(self.values, self.heads * HEAD),
        )
    }
}

impl Stretch {
    fn pairs<'a>(
        self,
        from: &'a [f32],
        to: &'a mut [f32],
    ) -> impl Iterator<Item = (&'a [f32], &'a mut [f32])> {
        let samples =
            from.chunks_exact(from.len() / self.samples).zip(to.chunks_exact_mut(to.len() / self.samples));
        samples.map(move |(from, to)| {
            (&from[self.starts[0]..][..self.length], &mut to[self.starts[1]..][..self.length])
        })
    }
}

impl Backend for Cpu {
    type Buffer = Buffer;

    const THREADED: bool = true;

    /// Few enough for their values to stay near the processor.
    fn samples_per_pass(&self, _: &Graph, nodes: usize) -> usize {
        (256 / (nodes + 4)).max(1)
    }

    fn resize(&self, buffer: &mut Buffer, _: Role, len: usize) -> Result<()> {
        buffer.resize(len);
        Ok(())
    }

    fn clear(&self, buffer: &mut Buffer) -> Result<()> {
        buffer.fill(0.0);
        Ok(())
    }

    fn write(&self, buffer: &mut Buffer, _: Role, parts: &[&[f32]]) -> Result<()> {
        buffer.resize(parts.iter().map(|part| part.len()).sum());
        let mut rest = &mut buffer[..];
        for part in parts {
            rest.split_off_mut(..part.len()).expect("the parts were counted").copy_from_slice(part);
        }
        Ok(())
    }

    fn read(&self, buffer: &Buffer) -> Result<Vec<f32>> {
        Ok(buffer.to_vec())
    }

    fn linear(
        &self,
        (map, weights): (Map, &Buffer),
        x: &Buffer,
        relu: bool,
        residual: Option<&Buffer>,
        out: &mut Buffer,
    ) -> Result<()> {
        let (bias, residual) =
            (map.bias.map(|bias| &weights[bias..][..map.outputs]), residual.map(|values| &values[..]));
        Product { bias, residual, relu, ..Product::new(Matrix::new(x, map.inputs), &weights[map.weights()]) }
            .write_to(self.0, out);
        Ok(())
    }

    fn parameter_gradient(&self, map: Map, x: &Buffer, d_out: &Buffer, gradient: &mut Buffer) -> Result<()> {
        Product::new(Matrix::new(x, map.inputs).transposed(), d_out)
            .add_to(self.0, &mut gradient[map.weights()]);
        if let Some(bias) = map.bias {
            dispatch!(self.0, simd => add_rows(simd, d_out, &mut gradient[bias..][..map.outputs]));
        }
        Ok(())
    }

    /// Each matrix transposed, because a product reads its right factor by rows.
    fn backward_weights(&self, graph: &Graph, weights: &Buffer) -> Option<Buffer> {
        let mut transposed = Buffer::zeros(weights.len());
        for parameter in graph.parameters() {
            let matrix = Matrix::new(&weights[parameter.range.clone()], parameter.shape[1]);
            matrix.transposed().copy_to(&mut transposed[parameter.range.clone()]);
        }
        Some(transposed)
    }

    fn input_gradient(
        &self,
        (map, transposed): (Map, &Buffer),
        d_out: &Buffer,
        d_x: &mut Buffer,
    ) -> Result<()> {
        Product::new(Matrix::new(d_out, map.outputs), &transposed[map.weights()]).add_to(self.0, d_x);
        Ok(())
    }

    fn pass_where_positive(&self, out: &Buffer, d_out: &mut Buffer) -> Result<()> {
        dispatch!(self.0, simd => pass_where_positive(simd, out, d_out));
        Ok(())
    }

    fn norm(
        &self,
        (map, weights): (Map, &Buffer),
        samples: usize,
        x: &Buffer,
        moments: &mut Buffer,
        out: &mut Buffer,
    ) -> Result<()> {
        let (size, (gain, bias)) =
            (x.len() / samples, weights[map.weight..][..2 * map.outputs].split_at(map.outputs));
        moments.resize(samples * 2 * map.outputs);
        for ((x, out), moments) in x
            .chunks_exact(size)
            .zip(out.chunks_exact_mut(size))
            .zip(moments.chunks_exact_mut(2 * map.outputs))
        {
            dispatch!(self.0, simd => norm::forward(simd, [gain, bias], x, moments, out));
        }
        Ok(())
    }

    fn norm_backward(
        &self,
        (map, weights): (Map, &Buffer),
        samples: usize,
        known: [&Buffer; 3],
        d_x: &mut Buffer,
        gradient: Option<&mut Buffer>,
    ) -> Result<()> {
        let d_parameters =
            gradient.map_or(&mut [][..], |gradient| &mut gradient[map.weight..][..2 * map.outputs]);
        for (sample, d_x) in d_x.chunks_exact_mut(known[0].len() / samples).enumerate() {
            let known = known.map(|all| sample_of(all, sample, samples));
            dispatch!(self.0, simd => norm::backward(simd, &weights[map.weights()], known, d_x, d_parameters));
        }
        Ok(())
    }

    fn attention(
        &self,
        heads: Heads,
        inputs: [&Buffer; 3],
        saved: &mut Buffer,
        out: &mut Buffer,
    ) -> Result<()> {
        let (size, len) = heads.sizes(self.0);
        saved.resize(heads.samples * len);
        let columns = if heads.is_large() { padded(self.0, heads.key_rows) } else { 0 };
        let mask: Vec<_> = (0..columns).map(|key| if key < heads.key_rows { 0.0 } else { MASKED }).collect();
        for (sample, (saved, out)) in saved.chunks_exact_mut(len).zip(out.chunks_exact_mut(size)).enumerate()
        {
            let input = heads.sample(inputs, sample);
            if heads.is_large() {
                input.lookup(self.0).attend(input.queries, &mask, saved, out);
            } else {
                dispatch!(self.0, simd => attention::forward(simd, input, saved, out));
            }
        }
        Ok(())
    }

    fn attention_backward(
        &self,
        heads: Heads,
        inputs: [&Buffer; 3],
        saved: &mut Buffer,
        results: [&Buffer; 2],
        mut gradients: [&mut Buffer; 3],
    ) -> Result<()> {
        let (size, len) = heads.sizes(self.0);
        for (sample, saved) in saved.chunks_exact_mut(len).enumerate() {
            let [out, d_out] = results.map(|result| &result[sample * size..][..size]);
            let gradients = gradients.each_mut().map(|gradient| {
                let size = gradient.len() / heads.samples;
                &mut gradient[sample * size..][..size]
            });
            let input = heads.sample(inputs, sample);
            if heads.is_large() {
                input.lookup(self.0).attend_backward(input.queries, saved, d_out, gradients);
            } else {
                dispatch!(self.0, simd => attention::backward(simd, input, saved, out, d_out, gradients));
            }
        }
        Ok(())
    }

    fn copy_values(&self, stretch: Stretch, from: &Buffer, to: &mut Buffer) -> Result<()> {
        stretch.pairs(from, to).for_each(|(from, to)| to.copy_from_slice(from));
        Ok(())
    }

    fn add_gradients(&self, stretch: Stretch, from: &Buffer, to: &mut Buffer) -> Result<()> {
        stretch.pairs(from, to).for_each(|(from, to)| dispatch!(self.0, simd => add_rows(simd, from, to)));
        Ok(())
    }

    fn optimise(
        &self,
        graph: &Graph,
        weights: &mut Weights<Buffer>,
        gradients: &mut [Buffer],
        pace: Pace,
    ) -> Result<()> {
        const CHUNK: usize = 4096;
        let (total, rest) = gradients.split_first_mut().expect("a batch has a gradient");
        total.par_chunks_mut(CHUNK).enumerate().for_each(|(chunk, total)| {
            for gradient in rest.iter() {
                total.iter_mut().zip(&gradient[chunk * CHUNK..]).for_each(|(total, term)| *total += term);
            }
        });
        optimiser::step(graph, weights, total, pace);
        Ok(())
    }
}

#[simd]
fn add_rows<S: Simd>(_: S, rows: &[f32], sum: &mut [f32]) {
    for row in rows.chunks_exact(sum.len()) {
        sum.iter_mut().zip(row).for_each(|(sum, term)| *sum += term);
    }
}

#[simd]
fn pass_where_positive<S: Simd>(_: S, out: &[f32], d_out: &mut [f32]) {
    d_out.iter_mut().zip(out).for_each(|(d, &out)| *d = if out > 0.0 { *d } else { 0.0 });
}
