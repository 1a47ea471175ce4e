//! The cross-attention decoder of Luo et al. (ICLR 2025), for both presets.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::View;
use super::local::CANDIDATES;
use crate::io::Format;
use crate::nn::{Architecture, Graph, HEAD, Layer, Parameter, Rows, Value};
use crate::problem::Problem;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Preset {
    /// A narrow network on a local view: a step costs the same at any size
    #[default]
    Compact,
    /// The published network, on raw coordinates and all unvisited nodes
    Paper,
}

/// A network's inputs and sizes. Every head is 16 wide, so there are `width / 16`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    pub problem: Problem,
    pub view: View,
    pub width: usize,
    pub layers: usize,
    pub feed_forward: usize,
    /// One row for the first node, and the rest for the last.
    pub representatives: usize,
}

impl Config {
    pub fn new(problem: Problem, preset: Preset) -> Self {
        let (view, width, layers, feed_forward, representatives) = match preset {
            Preset::Compact => (View::Local, 64, 3, 128, 4),
            Preset::Paper => (View::Global { longest: 1000 }, 128, 6, 512, 16),
        };
        Self { problem, view, width, layers, feed_forward, representatives }
    }

    fn check(&self) -> Result<()> {
        let longest = if let View::Global { longest } = self.view { longest } else { 4 };
        check_sizes([self.width, self.feed_forward, self.layers])?;
        check_size("number of representatives", self.representatives, 2..=64, 1)?;
        check_size("longest segment", longest, 4..=100_000, 1)
    }
}

pub(super) fn check_sizes([width, feed_forward, layers]: [usize; 3]) -> Result<()> {
    check_size("width", width, HEAD..=512, HEAD)?;
    check_size("feed-forward width", feed_forward, HEAD..=2048, HEAD)?;
    check_size("number of layers", layers, 1..=24, 1)
}

fn check_size(name: &str, value: usize, range: RangeInclusive<usize>, step: usize) -> Result<()> {
    if range.contains(&value) && value.is_multiple_of(step) {
        return Ok(());
    }
    let (low, high) = range.into_inner();
    Err(Error::Input(format!("the {name} is {value}, but must be {low} to {high} in steps of {step}")))
}

/// The graph of one decoding step. Its output has the logits of each node row.
#[derive(Clone, Debug)]
pub struct Network {
    pub config: Config,
    pub graph: Graph,
    /// The features of the first node, the last node and the node rows, and the share of the capacity left.
    pub inputs: [Value; 4],
}

/// The maps of `x += Attn(x, context); x += FF(x)`.
struct HalfLayer {
    /// Query, key and value.
    attention: [Layer; 3],
    output: Layer,
    up: Layer,
    down: Layer,
}

impl Architecture for Network {
    type Config = Config;

    const MODEL: Format = Format { name: "model", version: 1, user: "reconstruct, solve and train-sit" };
    const CHECKPOINT: Format = Format { name: "checkpoint", version: 1, user: "train-sit --resume" };

    fn new(config: Config) -> Result<Self> {
        config.check()?;
        Ok(Self::build(config, false))
    }

    fn config(&self) -> &Config {
        &self.config
    }

    fn problem(&self) -> Problem {
        self.config.problem
    }

    fn graph(&self) -> &Graph {
        &self.graph
    }
}

impl Network {
    /// A `folded` network is the same function with fewer products, and has four more maps. The first layer's keys,
    /// values and queries of a node never change, and are maps of its features. The last map is part of the logit's.
    pub(super) fn build(config: Config, folded: bool) -> Self {
        let Config { problem, view, width, layers, feed_forward, .. } = config;
        let graph = &mut Graph::default();
        let features = view.features(problem);
        let [first, last] = [(); 2].map(|()| graph.input(Rows::Fixed(1), features));
        let inputs = [first, last, graph.input(Rows::NodesPlus(0), features), graph.input(Rows::Fixed(1), 1)];
        let [mut z, mut h] = embed(graph, &config, inputs);
        let mut declare = |layer| {
            ["representatives", "nodes"]
                .map(|half| HalfLayer::new(graph, &config, &format!("layer{layer}.{half}")))
        };
        let halves: Vec<_> = (0..layers).map(&mut declare).collect();
        let logit = graph.layer("logit", [width, logits(problem)], true, false);
        let mut fold =
            |name: &str, shape| folded.then(|| graph.layer(&format!("folded.{name}"), shape, true, false));
        let mut folds = ["key", "value", "query"].map(|name| fold(name, [features, width]));
        let folded_logit = fold("logit", [feed_forward, logits(problem)]);

        for (index, [own, nodes]) in halves.iter().enumerate() {
            let ([key, value, query], is_last, embedded) =
                (std::mem::take(&mut folds), index + 1 == layers, z);
            let map_rows = |graph: &mut Graph, h, map, fold: Option<Layer>, only_nodes: bool| {
                let Some(fold) = fold else { return graph.linear(h, map) };
                let above = (!only_nodes).then(|| graph.linear(embedded, map));
                let below = graph.linear(inputs[2], fold);
                above.map_or(below, |above| graph.stack(above, below))
            };
            let queries = graph.linear(z, own.attention[0]);
            let [keys, values] =
                [(1, key), (2, value)].map(|(map, fold)| map_rows(graph, h, own.attention[map], fold, false));
            let (x, hidden) = own.attend_and_expand(graph, z, [queries, keys, values]);
            z = graph.linear_onto(x, hidden, own.down);

            if is_last {
                // Nothing reads the representatives' rows of H after this.
                h = graph.node_rows(h);
            }
            let queries = map_rows(graph, h, nodes.attention[0], query, is_last);
            let [keys, values] = [1, 2].map(|map| graph.linear(z, nodes.attention[map]));
            let (x, hidden) = nodes.attend_and_expand(graph, h, [queries, keys, values]);
            h = match folded_logit {
                Some(folded_logit) if is_last => {
                    let direct = graph.linear(x, logit);
                    graph.linear_onto(direct, hidden, folded_logit)
                }
                _ => graph.linear_onto(x, hidden, nodes.down),
            };
        }
        if !folded {
            graph.linear(h, logit);
        }
        Self { config, graph: std::mem::take(graph), inputs }
    }

    /// The matrix of a linear map. Its bias, if it has one, follows it as one more row.
    pub(super) fn weight(&self, map: &str) -> &Parameter {
        let name = format!("{map}.weight");
        self.graph
            .parameters()
            .iter()
            .find(|parameter| parameter.name == name)
            .expect("the network has this map")
    }

    /// Floating-point operations in the products of a step with `unvisited` nodes left.
    pub fn flops_per_step(&self, unvisited: usize) -> usize {
        self.graph.flops(if self.config.view == View::Local { CANDIDATES } else { unvisited })
    }
}

/// The logits of a node: one, and in a CVRP a second for reaching it through the depot.
pub(super) fn logits(problem: Problem) -> usize {
    1 + usize::from(problem == Problem::Cvrp)
}

/// The representatives Z, and the rows H: Z followed by the nodes.
fn embed(graph: &mut Graph, config: &Config, [first, last, nodes, room]: [Value; 4]) -> [Value; 2] {
    let Config { problem, view, width, representatives, .. } = *config;
    let features = view.features(problem);
    let embed = graph.layer("embed", [features, width], true, false);
    let mut represent = |name: &str, end: Value, rows: usize| {
        // The paper embeds the two nodes like any other, and appends the capacity left.
        let is_paper = view != View::Local;
        let end = if is_paper { graph.linear(end, embed) } else { end };
        let maps = graph.layer(name, [if is_paper { width } else { features }, rows * width], true, false);
        let mut row = graph.linear(end, maps);
        if is_paper && problem == Problem::Cvrp {
            let maps = graph.layer(&format!("{name}.room"), [1, rows * width], false, false);
            row = graph.linear_onto(row, room, maps);
        }
        graph.split_row(row, rows)
    };
    let (first, last) = (represent("first", first, 1), represent("last", last, representatives - 1));
    let (z, nodes) = (graph.stack(first, last), graph.linear(nodes, embed));
    [z, graph.stack(z, nodes)]
}

impl HalfLayer {
    fn new(graph: &mut Graph, &Config { width, feed_forward, .. }: &Config, name: &str) -> Self {
        let mut layer = |part: &str, shape, bias| graph.layer(&format!("{name}.{part}"), shape, bias, true);
        Self {
            attention: ["query", "key", "value"].map(|part| layer(part, [width, width], false)),
            output: layer("output", [width, width], true),
            up: layer("up", [width, feed_forward], true),
            down: layer("down", [feed_forward, width], true),
        }
    }

    /// `x` plus its attention, and the feed-forward map's hidden values.
    fn attend_and_expand(
        &self,
        graph: &mut Graph,
        x: Value,
        [queries, keys, values]: [Value; 3],
    ) -> (Value, Value) {
        let mixed = graph.attention(queries, keys, values);
        let x = graph.linear_onto(x, mixed, self.output);
        (x, graph.linear_relu(x, self.up))
    }
}
