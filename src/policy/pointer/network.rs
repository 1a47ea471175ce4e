//! The encoder's graph, with or without prompts (Liu et al. 2024).

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::{MOST_NODES, PARTS, Task};
use crate::io::Format;
use crate::nn::{Architecture, Graph, Layer, Rows, Value, Weighted};
use crate::policy::network::check_sizes;
use crate::problem::{Distribution, Problem};
use crate::random::{Random, log_uniform};
use crate::{Error, Result};

/// The prompts in a pool, and the tokens that each adds to a layer.
pub const PROMPTS: usize = 16;
const TOKENS: usize = 5;

pub type Model = Weighted<Network>;

/// A network's sizes, and what it was trained on. Every head is 16 wide.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Config {
    pub problem: Problem,
    pub width: usize,
    pub layers: usize,
    pub feed_forward: usize,
    /// The weight of −log₂ distance in a node's score. The papers have none.
    pub nearness: f32,
    /// Whether the decoder sees what split deliveries have left open.
    pub split_deliveries: bool,
    /// Whether there is a pool of prompts.
    pub prompts: bool,
    /// The fewest and the most nodes that it was trained on, not counting a depot.
    pub sizes: [usize; 2],
    pub distributions: Vec<Distribution>,
}

#[derive(Clone, Debug)]
pub struct Network {
    pub config: Config,
    /// From the nodes' features to the table.
    pub(super) plain: Graph,
    /// The norm that ends each layer of `plain`.
    pub(super) norms: Vec<Value>,
    pub(super) pool: Option<Pool>,
}

#[derive(Clone, Debug)]
pub(super) struct Pool {
    /// Its second input picks a prompt. It begins with the parameters of `plain`, frozen.
    pub graph: Graph,
    /// [PROMPTS, layers · width], standardised.
    pub keys: Layer,
    /// The features' means, then their inverse deviations.
    pub standard: Layer,
}

/// `h = Norm(h + Attn(h)); h = Norm(h + FF(h))`
struct Block {
    /// Query, key, value and output.
    attention: [Layer; 4],
    up: Layer,
    down: Layer,
    norms: [Layer; 2],
}

impl Config {
    /// A size to train on. Its logarithm is uniform, because large instances cost far more.
    pub fn draw_size(&self, random: &mut Random) -> usize {
        (log_uniform(random, self.sizes[0] as f64, self.sizes[1] as f64 + 1.0) as usize).min(self.sizes[1])
    }
}

impl Architecture for Network {
    type Config = Config;

    const MODEL: Format = Format {
        name: "construction model",
        version: 1,
        user: "construct, train-rl, distill and train-prompts",
    };
    const CHECKPOINT: Format =
        Format { name: "construction checkpoint", version: 1, user: "train-rl, distill and train-prompts" };

    fn new(config: Config) -> Result<Self> {
        check_sizes([config.width, config.feed_forward, config.layers])?;
        let [fewest, most] = config.sizes;
        if fewest < 4 || fewest > most || most >= MOST_NODES {
            return Err(Error::Input(format!(
                "the sizes are {fewest} to {most}, but must rise, from at least 4 to at most {}",
                MOST_NODES - 1
            )));
        }
        if !(0.0..=100.0).contains(&config.nearness) || config.distributions.is_empty() {
            return Err(Error::input("the nearness must be 0 to 100, and there must be a distribution"));
        }
        let (plain, norms, _) = build(&config, false);
        let pool = config
            .prompts
            .then(|| build(&config, true))
            .and_then(|(graph, _, layers)| layers.map(|[keys, standard]| Pool { graph, keys, standard }));
        Ok(Self { config, plain, norms, pool })
    }

    fn config(&self) -> &Config {
        &self.config
    }

    fn problem(&self) -> Problem {
        self.config.problem
    }

    fn graph(&self) -> &Graph {
        self.pool.as_ref().map_or(&self.plain, |pool| &pool.graph)
    }
}

/// The graph, each layer's last norm, and a pool's keys and standard.
fn build(config: &Config, is_prompted: bool) -> (Graph, Vec<Value>, Option<[Layer; 2]>) {
    let (&Config { problem, width, layers, .. }, mut graph) = (config, Graph::default());
    let features = graph.input(Rows::NodesPlus(0), Task::features(problem));
    let embed = graph.layer("embed", [Task::features(problem), width], true, false);
    let blocks: Vec<_> =
        (0..layers).map(|layer| Block::new(&mut graph, config, &format!("layer{layer}"))).collect();
    let table = graph.layer("table", [width, PARTS * width], true, true);
    let pool = is_prompted.then(|| {
        [("keys", PROMPTS), ("standard", 2)]
            .map(|(name, rows)| graph.layer(&format!("prompts.{name}"), [rows, layers * width], false, false))
    });
    let choice = is_prompted.then(|| {
        graph.freeze();
        graph.input(Rows::Fixed(1), PROMPTS)
    });

    let (mut h, mut norms) = (graph.linear(features, embed), Vec::new());
    for (layer, block) in blocks.iter().enumerate() {
        if let Some(choice) = choice {
            let prompts =
                graph.layer(&format!("prompts.layer{layer}"), [PROMPTS, TOKENS * width], false, false);
            let prompts = graph.spread(prompts, 1.0);
            let tokens = graph.linear(choice, prompts);
            let tokens = graph.split_row(tokens, TOKENS);
            h = graph.stack(tokens, h);
        }
        h = block.apply(&mut graph, h);
        norms.push(h);
    }
    let nodes = if is_prompted { graph.node_rows(h) } else { h };
    graph.linear(nodes, table);
    (graph, norms, pool)
}

impl Block {
    fn new(graph: &mut Graph, &Config { width, feed_forward, .. }: &Config, name: &str) -> Self {
        let mut layer = |part: &str, shape, bias| graph.layer(&format!("{name}.{part}"), shape, bias, true);
        Self {
            attention: ["query", "key", "value", "output"].map(|part| layer(part, [width, width], false)),
            up: layer("up", [width, feed_forward], true),
            // A norm follows, which would take a bias out again.
            down: layer("down", [feed_forward, width], false),
            norms: [0, 1].map(|index| graph.norm_layer(&format!("{name}.norm{index}"), width)),
        }
    }

    fn apply(&self, graph: &mut Graph, h: Value) -> Value {
        let [queries, keys, values] = [0, 1, 2].map(|index| graph.linear(h, self.attention[index]));
        let mixed = graph.attention(queries, keys, values);
        let h = graph.linear_onto(h, mixed, self.attention[3]);
        let h = graph.norm(h, self.norms[0]);
        let hidden = graph.linear_relu(h, self.up);
        let h = graph.linear_onto(h, hidden, self.down);
        graph.norm(h, self.norms[1])
    }
}

impl Model {
    /// A model inside the binary.
    pub fn built_in(problem: Problem, split_deliveries: bool) -> &'static Self {
        fn parse(bytes: &[u8]) -> Model {
            Model::parse(bytes).expect("the shipped models are valid")
        }
        static TSP: LazyLock<Model> =
            LazyLock::new(|| parse(include_bytes!("../../../models/tsp-small.safetensors")));
        static CVRP: LazyLock<Model> =
            LazyLock::new(|| parse(include_bytes!("../../../models/cvrp-small.safetensors")));
        static SPLIT: LazyLock<Model> =
            LazyLock::new(|| parse(include_bytes!("../../../models/cvrp-split.safetensors")));
        match problem {
            Problem::Tsp => &TSP,
            Problem::Cvrp if split_deliveries => &SPLIT,
            Problem::Cvrp => &CVRP,
        }
    }

    /// The same encoder under another description, which must have its sizes. A pool is dropped, or made afresh.
    pub fn redescribed(&self, config: Config, random: &mut Random) -> Result<Self> {
        let (mut model, len) = (Self::untrained(config, random)?, self.network.plain.buffer_len());
        model.weights[..len].copy_from_slice(&self.weights[..len]);
        Ok(model)
    }

    /// Sets the pool's keys, and the means and inverse deviations that standardise a feature.
    pub fn set_keys(&mut self, keys: &[f32], standard: &[f32]) {
        let pool = self.network.pool.as_ref().expect("the model has a pool");
        self.weights[pool.graph.matrix(pool.keys)].copy_from_slice(keys);
        self.weights[pool.graph.matrix(pool.standard)].copy_from_slice(standard);
    }

    /// All the prompts, from the one whose key is nearest to an instance's `feature`.
    pub fn nearest_prompts(&self, feature: &[f32]) -> Vec<usize> {
        let pool = self.network.pool.as_ref().expect("the model has a pool");
        let (means, scales) = self.weights[pool.graph.matrix(pool.standard)].split_at(feature.len());
        let distance = |key: &[f32]| {
            (0..key.len()).map(|at| ((feature[at] - means[at]) * scales[at] - key[at]).powi(2)).sum()
        };
        let distances: Vec<f32> =
            self.weights[pool.graph.matrix(pool.keys)].chunks_exact(feature.len()).map(distance).collect();
        let mut prompts: Vec<_> = (0..PROMPTS).collect();
        prompts.sort_by(|&a, &b| distances[a].total_cmp(&distances[b]));
        prompts
    }
}
