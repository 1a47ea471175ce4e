//! A decoder's weights as `kernels/network.cuh` reads them.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use half::f16;

use crate::Result;
use crate::device::{DeviceBuffer, Gpu, TILE, WARP};
use crate::policy::network::logits;
use crate::policy::{Config, Model, View};

/// One lane's share of a tile: eight f16 weights, or four f32 biases.
type Fragment = [u32; 4];

/// The kernels' `Network`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct NetworkParams {
    weights: u64,
    pub width: u32,
    layers: u32,
    feed_forward: u32,
    representatives: u32,
    features: u32,
    logits: u32,
    pub chunk: u32,
    first_half_layer: u32,
    half_layer_size: u32,
    padding: u32,
}

/// A linear map, as each output's weights followed by its bias.
#[derive(Clone)]
pub struct AffineMap(pub Vec<Vec<f32>>);

impl AffineMap {
    /// The outputs of the model's maps with these `names`, one map after the other.
    pub fn concatenate(model: &Model, names: &[&str]) -> Self {
        let get_outputs = |name: &&str| {
            let weight = model.network.weight(name);
            let [input_count, output_count] = weight.shape;
            let bias_name = format!("{name}.bias");
            let bias = model.network.graph.parameters().iter().find(|parameter| parameter.name == bias_name);
            (0..output_count).map(move |output| {
                let weights = (0..input_count)
                    .map(|input| model.weights[weight.range.start + input * output_count + output]);
                weights.chain([bias.map_or(0.0, |bias| model.weights[bias.range.start + output])]).collect()
            })
        };
        Self(names.iter().flat_map(get_outputs).collect())
    }

    /// The part that reads `inputs`. Only the part that begins at input 0 has the biases.
    fn select_inputs(&self, inputs: Range<usize>) -> Self {
        let select = |output: &Vec<f32>| {
            let bias = if inputs.start == 0 { output[output.len() - 1] } else { 0.0 };
            [&output[inputs.clone()], &[bias]].concat()
        };
        Self(self.0.iter().map(select).collect())
    }

    /// Appends the map in the order in which a warp reads it, with zeros up to a whole tile of outputs.
    fn pack(&self, packed: &mut Vec<Fragment>) {
        let input_count = self.0[0].len() - 1;
        for outputs in self.0.chunks(TILE) {
            let get = |output: usize, input: usize| outputs.get(output).map_or(0.0, |weights| weights[input]);
            let get_biases =
                |lane: usize| [0, 1, 8, 9].map(|column| get(lane % 4 * 2 + column, input_count).to_bits());
            packed.extend((0..WARP).map(get_biases));
            for first_input in (0..input_count).step_by(TILE) {
                let get_weights = |lane: usize| {
                    let weights: [f16; 8] = std::array::from_fn(|element| {
                        let output = lane / 4 + element / 4 * 8;
                        let input = first_input + lane % 4 * 2 + element % 2 + element / 2 % 2 * 8;
                        f16::from_f32(get(output, input))
                    });
                    bytemuck::cast::<_, Fragment>(weights)
                };
                packed.extend((0..WARP).map(get_weights));
            }
        }
    }
}

/// The parameters are valid while the buffer lives.
pub fn upload_network(gpu: &Gpu, model: &Model) -> Result<(DeviceBuffer, NetworkParams)> {
    let Config { problem, view, width, layers, feed_forward, representatives } = *model.config();
    let chunk = get_chunk_size(model.config());
    let mut packed = Vec::new();
    if view == View::Local {
        AffineMap::concatenate(model, &["embed"]).pack(&mut packed);
        AffineMap::concatenate(model, &["first", "last"]).pack(&mut packed);
    }
    let first_half_layer = packed.len();
    for index in 0..2 * layers {
        let prefix = format!("layer{}.{}", index / 2, ["representatives", "nodes"][index % 2]);
        let get_map = |part: &str| AffineMap::concatenate(model, &[&format!("{prefix}.{part}")]);
        for part in ["query", "key", "value", "output"] {
            get_map(part).pack(&mut packed);
        }
        let [up, down] = ["up", "down"].map(get_map);
        for first in (0..feed_forward).step_by(chunk) {
            let hidden = first..feed_forward.min(first + chunk);
            AffineMap(up.0[hidden.clone()].to_vec()).pack(&mut packed);
            down.select_inputs(hidden).pack(&mut packed);
        }
    }
    let half_layer_size = (packed.len() - first_half_layer) / (2 * layers);
    AffineMap::concatenate(model, &["logit"]).pack(&mut packed);

    let buffer = gpu.upload(&packed)?;
    let params = NetworkParams {
        weights: buffer.address(),
        width: width as u32,
        layers: layers as u32,
        feed_forward: feed_forward as u32,
        representatives: representatives as u32,
        features: view.features(problem) as u32,
        logits: logits(problem) as u32,
        chunk: chunk as u32,
        first_half_layer: first_half_layer as u32,
        half_layer_size: half_layer_size as u32,
        padding: 0,
    };
    Ok((buffer, params))
}

/// The hidden values take no more shared memory than a row's key and value do, with a copy of the input if they
/// come in chunks.
fn get_chunk_size(config: &Config) -> usize {
    if config.feed_forward <= 2 * config.width { config.feed_forward } else { config.width }
}
