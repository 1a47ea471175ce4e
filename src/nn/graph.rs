//! A network as data: its operations in order, and the layout of its flat parameter buffer.

use std::ops::Range;

use rand::prelude::*;

use super::backend::Map;
use super::buffer::{Buffer, LINE};
use crate::random::Random;

/// The result of an operation: one row-major matrix for each sample of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value(pub(super) usize);

/// A matrix's row count, which may follow the number of nodes that a run is given.
#[derive(Clone, Copy, Debug)]
pub enum Rows {
    Fixed(usize),
    NodesPlus(usize),
}

/// One named [inputs, outputs] matrix or [1, outputs] bias in the parameter buffer.
#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: String,
    pub shape: [usize; 2],
    pub range: Range<usize>,
    /// Whether it is a matrix between two hidden values, which the optimiser treats apart.
    pub hidden: bool,
    /// A frozen parameter gets no gradient, and the optimiser leaves it alone.
    pub frozen: bool,
    /// Fresh values are uniform within plus and minus this.
    spread: f32,
}

/// A linear map, as indices of its parameters.
#[derive(Clone, Copy, Debug)]
pub struct Layer {
    pub(super) weight: usize,
    pub(super) bias: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Operation {
    Input,
    Linear {
        x: Value,
        layer: Layer,
        relu: bool,
        residual: Option<Value>,
    },
    /// The layer holds a gain and a bias for each column.
    Norm {
        x: Value,
        layer: Layer,
    },
    /// Queries, keys, values.
    Attention([Value; 3]),
    /// The rows of one value, then those of another.
    Stack([Value; 2]),
    /// A value without its first rows.
    Tail(Value),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Step {
    pub operation: Operation,
    pub rows: Rows,
    pub columns: usize,
}

/// The last operation added is the output.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub(super) steps: Vec<Step>,
    parameters: Vec<Parameter>,
}

impl Rows {
    pub(super) fn count(self, nodes: usize) -> usize {
        match self {
            Self::Fixed(rows) => rows,
            Self::NodesPlus(rows) => nodes + rows,
        }
    }
}

impl Operation {
    pub(super) fn operands(self) -> impl Iterator<Item = Value> {
        let operands = match self {
            Self::Input => [None; 3],
            Self::Linear { x, residual, .. } => [Some(x), residual, None],
            Self::Attention(values) => values.map(Some),
            Self::Stack([top, bottom]) => [Some(top), Some(bottom), None],
            Self::Tail(x) | Self::Norm { x, .. } => [Some(x), None, None],
        };
        operands.into_iter().flatten()
    }
}

impl Graph {
    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    /// The length of the parameter buffer, in which each parameter starts on a cache line.
    pub fn buffer_len(&self) -> usize {
        self.parameters.last().map_or(0, |last| last.range.end.next_multiple_of(LINE))
    }

    /// Fresh parameters.
    pub fn initialise(&self, random: &mut Random) -> Buffer {
        let mut weights = Buffer::zeros(self.buffer_len());
        for parameter in &self.parameters {
            if parameter.spread > 0.0 {
                weights[parameter.range.clone()]
                    .fill_with(|| random.random_range(-parameter.spread..parameter.spread));
            }
        }
        weights
    }

    /// In the order in which they were added.
    pub fn inputs(&self) -> impl Iterator<Item = Value> {
        (0..self.steps.len())
            .filter(|&index| matches!(self.steps[index].operation, Operation::Input))
            .map(Value)
    }

    pub(super) fn output(&self) -> Value {
        Value(self.steps.len() - 1)
    }

    /// Numbers in one sample of `value`.
    pub fn size(&self, value: Value, nodes: usize) -> usize {
        self.steps[value.0].rows.count(nodes) * self.steps[value.0].columns
    }

    /// Numbers in one sample of all values.
    pub(super) fn numbers(&self, nodes: usize) -> usize {
        (0..self.steps.len()).map(|index| self.size(Value(index), nodes)).sum()
    }

    pub(super) fn map(&self, layer: Layer) -> Map {
        let (weight, start) =
            (&self.parameters[layer.weight], |bias: usize| self.parameters[bias].range.start);
        Map {
            weight: weight.range.start,
            bias: layer.bias.map(start),
            inputs: weight.shape[0],
            outputs: weight.shape[1],
        }
    }

    /// Floating-point operations in one sample's products.
    pub fn flops(&self, nodes: usize) -> usize {
        let size = |step: &Step| step.rows.count(nodes) * step.columns;
        let terms = |step: &Step| match step.operation {
            Operation::Linear { x, .. } => self.steps[x.0].columns,
            Operation::Attention([_, keys, _]) => 2 * self.steps[keys.0].rows.count(nodes),
            _ => 0,
        };
        self.steps.iter().map(|step| 2 * size(step) * terms(step)).sum()
    }

    /// Declares `name.weight`, and `name.bias` if asked, which start within ±1/√inputs.
    pub fn layer(&mut self, name: &str, [inputs, outputs]: [usize; 2], bias: bool, hidden: bool) -> Layer {
        let mut declare = |part: &str, rows: usize, hidden: bool| {
            let start = self.buffer_len();
            let (name, range) = (format!("{name}.{part}"), start..start + rows * outputs);
            self.parameters.push(Parameter {
                name,
                shape: [rows, outputs],
                range,
                hidden,
                frozen: false,
                spread: (inputs as f32).sqrt().recip(),
            });
            self.parameters.len() - 1
        };
        Layer { weight: declare("weight", inputs, hidden), bias: bias.then(|| declare("bias", 1, false)) }
    }

    /// Makes the layer start within ±`spread`.
    pub fn spread(&mut self, layer: Layer, spread: f32) -> Layer {
        [layer.weight].into_iter().chain(layer.bias).for_each(|index| self.parameters[index].spread = spread);
        layer
    }

    /// Freezes all the parameters so far.
    pub fn freeze(&mut self) {
        self.parameters.iter_mut().for_each(|parameter| parameter.frozen = true);
    }

    pub(super) fn is_frozen(&self, layer: Layer) -> bool {
        self.parameters[layer.weight].frozen
    }

    /// Where the layer's matrix lies in the parameter buffer.
    pub fn matrix(&self, layer: Layer) -> Range<usize> {
        self.parameters[layer.weight].range.clone()
    }

    /// Declares the parameters of a [`Self::norm`], which start as the identity.
    pub fn norm_layer(&mut self, name: &str, columns: usize) -> Layer {
        assert_eq!(columns % LINE, 0);
        let layer = self.layer(name, [1, columns], true, false);
        self.spread(layer, 0.0)
    }

    /// Instance normalisation: standardises each column over a sample's rows.
    pub fn norm(&mut self, x: Value, layer: Layer) -> Value {
        let Step { rows, columns, .. } = self.steps[x.0];
        assert_eq!(self.parameters[layer.weight].shape, [1, columns]);
        self.push(Operation::Norm { x, layer }, rows, columns)
    }

    fn push(&mut self, operation: Operation, rows: Rows, columns: usize) -> Value {
        self.steps.push(Step { operation, rows, columns });
        Value(self.steps.len() - 1)
    }

    pub fn input(&mut self, rows: Rows, columns: usize) -> Value {
        self.push(Operation::Input, rows, columns)
    }

    fn fused(&mut self, x: Value, layer: Layer, relu: bool, residual: Option<Value>) -> Value {
        let [inputs, outputs] = self.parameters[layer.weight].shape;
        assert_eq!(self.steps[x.0].columns, inputs);
        self.push(Operation::Linear { x, layer, relu, residual }, self.steps[x.0].rows, outputs)
    }

    pub fn linear(&mut self, x: Value, layer: Layer) -> Value {
        self.fused(x, layer, false, None)
    }

    pub fn linear_relu(&mut self, x: Value, layer: Layer) -> Value {
        self.fused(x, layer, true, None)
    }

    /// `residual + layer(x)`
    pub fn linear_onto(&mut self, residual: Value, x: Value, layer: Layer) -> Value {
        self.fused(x, layer, false, Some(residual))
    }

    /// Reads a single row, which nothing has used yet, as `rows` shorter ones.
    pub fn split_row(&mut self, value: Value, rows: usize) -> Value {
        let step = &mut self.steps[value.0];
        (step.rows, step.columns) = (Rows::Fixed(rows), step.columns / rows);
        value
    }

    pub fn attention(&mut self, queries: Value, keys: Value, values: Value) -> Value {
        let Step { rows, columns, .. } = self.steps[queries.0];
        self.push(Operation::Attention([queries, keys, values]), rows, columns)
    }

    pub fn stack(&mut self, top: Value, bottom: Value) -> Value {
        let Step { rows: Rows::Fixed(above), columns, .. } = self.steps[top.0] else {
            panic!("the top of a stack has a fixed height");
        };
        let rows = match self.steps[bottom.0].rows {
            Rows::Fixed(rows) => Rows::Fixed(above + rows),
            Rows::NodesPlus(rows) => Rows::NodesPlus(above + rows),
        };
        self.push(Operation::Stack([top, bottom]), rows, columns)
    }

    /// The last rows of `x`, one for each node.
    pub fn node_rows(&mut self, x: Value) -> Value {
        self.push(Operation::Tail(x), Rows::NodesPlus(0), self.steps[x.0].columns)
    }

    /// A buffer number for each value, reused once nothing reads the value any more.
    /// Gradients live over the same spans backwards, so the same numbers serve them.
    pub(super) fn shared_slots(&self) -> Vec<usize> {
        let mut last_reads = vec![usize::MAX; self.steps.len()];
        for (index, step) in self.steps.iter().enumerate() {
            step.operation.operands().for_each(|operand| last_reads[operand.0] = index);
        }
        // Inputs are all written before the first operation runs, so they share with nothing.
        let (mut slots, mut free) = (Vec::new(), Vec::new());
        for (index, step) in self.steps.iter().enumerate() {
            let is_input = matches!(step.operation, Operation::Input);
            slots.push(if is_input { index } else { free.pop().unwrap_or(index) });
            let dying = (0..index).filter(|&value| last_reads[value] == index);
            free.extend(
                dying
                    .filter(|&value| !matches!(self.steps[value].operation, Operation::Input))
                    .map(|value| slots[value]),
            );
        }
        slots
    }
}
