//! The cross-attention decoder with weights.

use std::borrow::Cow;

use super::{Network, View};
use crate::nn::{Buffer, Level, Matrix, Parameter, Product, Weighted};
use crate::problem::Problem;

pub type Model = Weighted<Network>;

impl Model {
    /// The model inside the binary.
    pub fn shipped(problem: Problem) -> Self {
        let bytes: &[u8] = match problem {
            Problem::Tsp => include_bytes!("../../models/tsp.safetensors"),
            Problem::Cvrp => include_bytes!("../../models/cvrp.safetensors"),
        };
        Self::parse(bytes).expect("the shipped models are valid")
    }

    /// The same function at the least cost. Folding pays only where a node has few features and a step many nodes.
    pub fn for_decoding(&self) -> Cow<'_, Self> {
        if self.config().view == View::Local {
            return Cow::Borrowed(self);
        }
        let network = Network::build(*self.config(), true);
        let mut weights = Buffer::zeros(network.graph.buffer_len());
        weights[..self.weights.len()].copy_from_slice(&self.weights);
        let last = format!("layer{}.nodes.down", self.config().layers - 1);
        for (name, first, second) in [
            ("folded.key", "embed", "layer0.representatives.key"),
            ("folded.value", "embed", "layer0.representatives.value"),
            ("folded.query", "embed", "layer0.nodes.query"),
            ("folded.logit", &last, "logit"),
        ] {
            let [folded, first, second] = [name, first, second].map(|name| network.weight(name));
            let with_bias = |matrix: &Parameter| matrix.range.start..matrix.range.end + matrix.shape[1];
            Product::new(
                Matrix::new(&self.weights[with_bias(first)], first.shape[1]),
                &self.weights[second.range.clone()],
            )
            .write_to(Level::new(), &mut weights[with_bias(folded)]);
        }
        Cow::Owned(Self { network, weights })
    }
}
