//! Runs a graph on any back end, forward and backward, in buffers that it keeps between runs.

use std::mem::take;

use super::backend::{Backend, Heads, Role, Stretch};
use super::graph::{Graph, Operation, Value};
use super::{Buffer, Cpu, HEAD};
use crate::Result;

/// One buffer for each value of a graph, or fewer if `slots` repeats.
struct Slots<T> {
    slots: Vec<usize>,
    buffers: Vec<T>,
}

impl<T: Default> Slots<T> {
    fn new(slots: Vec<usize>) -> Self {
        Self { buffers: slots.iter().map(|_| T::default()).collect(), slots }
    }

    fn get(&self, value: Value) -> &T {
        &self.buffers[self.slots[value.0]]
    }

    fn buffer(&mut self, value: Value) -> &mut T {
        &mut self.buffers[self.slots[value.0]]
    }
}

pub struct Tape<'g, B: Backend = Cpu> {
    pub graph: &'g Graph,
    pub backend: &'g B,
    /// Whether every value is kept for a backward pass.
    recording: bool,
    batch: usize,
    nodes: usize,
    values: Slots<B::Buffer>,
    /// What each attention and each norm keeps.
    saved: Slots<B::Buffer>,
    gradients: Slots<B::Buffer>,
    /// Which values have had a gradient written in this backward pass.
    reached: Vec<bool>,
}

impl<'g, B: Backend> Tape<'g, B> {
    /// For forward passes only: values share a few buffers, which stay in cache.
    pub fn for_inference(graph: &'g Graph, backend: &'g B) -> Self {
        let own = |index: usize| {
            if matches!(graph.steps[index].operation, Operation::Norm { .. }) { index } else { 0 }
        };
        let (values, saved) =
            (Slots::new(graph.shared_slots()), Slots::new((0..graph.steps.len()).map(own).collect()));
        Self { recording: false, values, saved, ..Self::for_training(graph, backend) }
    }

    pub fn for_training(graph: &'g Graph, backend: &'g B) -> Self {
        let separate = || Slots::new((0..graph.steps.len()).collect());
        let (gradients, reached) = (Slots::new(graph.shared_slots()), vec![false; graph.steps.len()]);
        Self {
            graph,
            backend,
            recording: true,
            batch: 0,
            nodes: 0,
            values: separate(),
            saved: separate(),
            gradients,
            reached,
        }
    }

    /// Numbers in one sample of `value`.
    fn size(&self, value: Value) -> usize {
        self.graph.size(value, self.nodes)
    }

    /// Sets the shape of the next run, and one of its inputs, given in parts.
    pub fn load(&mut self, input: Value, batch: usize, nodes: usize, parts: &[&[f32]]) -> Result<()> {
        (self.batch, self.nodes) = (batch, nodes);
        self.backend.write(self.values.buffer(input), Role::Value, parts)
    }

    /// Returns the graph's output.
    pub fn forward(&mut self, weights: &B::Buffer) -> Result<&B::Buffer> {
        let backend = self.backend;
        for (value, step) in (0..).map(Value).zip(&self.graph.steps) {
            let (mut out, size) = (take(self.values.buffer(value)), self.size(value));
            backend.resize(&mut out, Role::Value, self.batch * size)?;
            let get = |value| self.values.get(value);
            match step.operation {
                Operation::Input => {}
                Operation::Linear { x, layer, relu, residual } => {
                    backend.linear(
                        (self.graph.map(layer), weights),
                        get(x),
                        relu,
                        residual.map(get),
                        &mut out,
                    )?;
                }
                Operation::Norm { x, layer } => {
                    backend.norm(
                        (self.graph.map(layer), weights),
                        self.batch,
                        get(x),
                        self.saved.buffer(value),
                        &mut out,
                    )?;
                }
                Operation::Attention(operands) => {
                    backend.attention(
                        self.heads(operands),
                        operands.map(get),
                        self.saved.buffer(value),
                        &mut out,
                    )?;
                }
                Operation::Stack([top, bottom]) => {
                    backend.copy_values(self.stretch(top, [0, 0]), get(top), &mut out)?;
                    backend.copy_values(self.stretch(bottom, [0, self.size(top)]), get(bottom), &mut out)?;
                }
                Operation::Tail(x) => {
                    backend.copy_values(self.stretch(value, [self.size(x) - size, 0]), get(x), &mut out)?
                }
            }
            *self.values.buffer(value) = out;
        }
        Ok(self.values.get(self.graph.output()))
    }

    /// Of a norm's input in the last forward pass: each sample's column means, then their inverse deviations.
    pub fn moments(&self, norm: Value) -> Result<Vec<f32>> {
        self.backend.read(self.saved.get(norm))
    }

    /// Lends `write` the last forward pass's output, and the buffer that it must fill with the output's gradient.
    pub fn set_output_gradient<T>(&mut self, write: impl FnOnce(&B::Buffer, &mut B::Buffer) -> T) -> T {
        write(self.values.get(self.graph.output()), self.gradients.buffer(self.graph.output()))
    }

    /// Adds to `gradient`, after `set_output_gradient`, given the back end's `backward_weights`.
    pub fn backward(&mut self, weights: &B::Buffer, gradient: &mut B::Buffer) -> Result<()> {
        assert!(self.recording, "this tape keeps no values");
        let (backend, graph) = (self.backend, self.graph);
        self.reached.fill(false);
        for (index, step) in graph.steps.iter().enumerate().rev() {
            let value = Value(index);
            let mut d_out = take(self.gradients.buffer(value));
            match step.operation {
                Operation::Input => {}
                Operation::Linear { x, layer, relu, residual } => {
                    if relu {
                        backend.pass_where_positive(self.values.get(value), &mut d_out)?;
                    }
                    if let Some(residual) = residual {
                        backend.add_gradients(
                            self.stretch(value, [0, 0]),
                            &d_out,
                            self.gradient(residual)?,
                        )?;
                    }
                    if !graph.is_frozen(layer) {
                        backend.parameter_gradient(graph.map(layer), self.values.get(x), &d_out, gradient)?;
                    }
                    if !matches!(graph.steps[x.0].operation, Operation::Input) {
                        backend.input_gradient((graph.map(layer), weights), &d_out, self.gradient(x)?)?;
                    }
                }
                Operation::Norm { x, layer } => {
                    self.gradient(x)?;
                    let (known, gradient) = (
                        [self.values.get(x), self.saved.get(value), &d_out],
                        (!graph.is_frozen(layer)).then_some(&mut *gradient),
                    );
                    backend.norm_backward(
                        (graph.map(layer), weights),
                        self.batch,
                        known,
                        self.gradients.buffer(x),
                        gradient,
                    )?;
                }
                Operation::Attention(operands) => self.attention_backward(value, operands, &d_out)?,
                Operation::Stack([top, bottom]) => {
                    backend.add_gradients(self.stretch(top, [0, 0]), &d_out, self.gradient(top)?)?;
                    backend.add_gradients(
                        self.stretch(bottom, [self.size(top), 0]),
                        &d_out,
                        self.gradient(bottom)?,
                    )?;
                }
                Operation::Tail(x) => {
                    backend.add_gradients(
                        self.stretch(value, [0, self.size(x) - self.size(value)]),
                        &d_out,
                        self.gradient(x)?,
                    )?;
                }
            }
            *self.gradients.buffer(value) = d_out;
        }
        Ok(())
    }

    fn attention_backward(&mut self, value: Value, operands: [Value; 3], d_out: &B::Buffer) -> Result<()> {
        operands.into_iter().try_for_each(|operand| self.gradient(operand).map(drop))?;
        let (heads, slots) = (self.heads(operands), operands.map(|operand| self.gradients.slots[operand.0]));
        let gradients =
            self.gradients.buffers.get_disjoint_mut(slots).expect("live values have their own slots");
        let (inputs, results) =
            (operands.map(|operand| self.values.get(operand)), [self.values.get(value), d_out]);
        self.backend.attention_backward(heads, inputs, self.saved.buffer(value), results, gradients)
    }

    /// The gradient of `value` so far: zeros if nothing has reached it yet.
    fn gradient(&mut self, value: Value) -> Result<&mut B::Buffer> {
        let len = self.batch * self.size(value);
        let gradient = self.gradients.buffer(value);
        if !std::mem::replace(&mut self.reached[value.0], true) {
            self.backend.resize(gradient, Role::Gradient, len)?;
            self.backend.clear(gradient)?;
        }
        Ok(gradient)
    }

    /// As long as a sample of `value`.
    fn stretch(&self, value: Value, starts: [usize; 2]) -> Stretch {
        Stretch { samples: self.batch, length: self.size(value), starts }
    }

    fn heads(&self, [queries, keys, _]: [Value; 3]) -> Heads {
        let [query_rows, key_rows] =
            [queries, keys].map(|value| self.graph.steps[value.0].rows.count(self.nodes));
        Heads { samples: self.batch, query_rows, key_rows, heads: self.graph.steps[keys.0].columns / HEAD }
    }
}

impl<B: Backend> Tape<'_, B> {
    /// The last forward pass's output.
    pub fn into_output(mut self) -> B::Buffer {
        take(self.values.buffer(self.graph.output()))
    }
}

impl Tape<'_> {
    /// The memory that the last run's values took.
    pub fn bytes(&self) -> usize {
        self.values.buffers.iter().chain(&self.saved.buffers).map(Buffer::bytes).sum()
    }

    /// Trades its values' memory for `spare`, which another tape may have used.
    pub fn trade(&mut self, spare: &mut Vec<Buffer>) {
        let own = self.values.buffers.iter_mut().chain(&mut self.saved.buffers);
        spare.resize_with(spare.len().max(2 * self.graph.steps.len()), Buffer::default);
        own.zip(spare).for_each(|(own, spare)| std::mem::swap(own, spare));
    }

    /// Sets the shape of the next run, and lends its inputs to be filled in place, sample after sample.
    pub fn inputs<const N: usize>(
        &mut self,
        inputs: [Value; N],
        batch: usize,
        nodes: usize,
    ) -> [&mut [f32]; N] {
        (self.batch, self.nodes) = (batch, nodes);
        for input in inputs {
            let len = batch * self.size(input);
            self.values.buffer(input).resize(len);
        }
        let buffers = self.values.buffers.get_disjoint_mut(inputs.map(|input| input.0));
        buffers.expect("inputs are distinct and have their own slots").map(|buffer| &mut buffer[..])
    }
}
