//! The decoder's fast paths against a plain f64 version, and its gradients against finite differences.

use fearless_simd::Level;
use lsolve::nn::{Architecture, Backend, Buffer, Cpu, Graph, Pace, Tape, Weights, cross_entropy};
use lsolve::policy::{Config, Model, Network, Preset, View};
use lsolve::problem::Problem;
use lsolve::random::stream;
use rand::prelude::*;

use crate::common::*;

type Rows = Vec<Vec<f64>>;

/// The network as the paper writes it, on one sample.
struct Plain<'a> {
    network: &'a Network,
    weights: Vec<f64>,
}

fn add(a: &Rows, b: &Rows) -> Rows {
    a.iter().zip(b).map(|(a, b)| a.iter().zip(b).map(|(a, b)| a + b).collect()).collect()
}

impl Plain<'_> {
    fn parameter(&self, name: &str) -> Option<&[f64]> {
        let parameter = self.network.graph.parameters().iter().find(|parameter| parameter.name == name)?;
        Some(&self.weights[parameter.range.clone()])
    }

    fn linear(&self, name: &str, x: &Rows) -> Rows {
        let (weight, bias) =
            (self.parameter(&format!("{name}.weight")).unwrap(), self.parameter(&format!("{name}.bias")));
        let outputs = weight.len() / x[0].len();
        let output = |row: &[f64], j: usize| {
            bias.map_or(0.0, |bias| bias[j])
                + (0..row.len()).map(|i| row[i] * weight[i * outputs + j]).sum::<f64>()
        };
        x.iter().map(|row| (0..outputs).map(|j| output(row, j)).collect()).collect()
    }

    fn half_layer(&self, name: &str, x: &Rows, context: &Rows) -> Rows {
        let linear = |part: &str, x: &Rows| self.linear(&format!("{name}.{part}"), x);
        let (queries, keys, values) = (linear("query", x), linear("key", context), linear("value", context));
        let attend = |query: &[f64], j: usize| {
            let power = |key: &Vec<f64>| {
                ((j / 16 * 16..j / 16 * 16 + 16).map(|i| query[i] * key[i]).sum::<f64>() / 4.0).exp()
            };
            keys.iter().zip(&values).map(|(key, value)| power(key) * value[j]).sum::<f64>()
                / keys.iter().map(power).sum::<f64>()
        };
        let mixed =
            queries.iter().map(|query| (0..query.len()).map(|j| attend(query, j)).collect()).collect();
        let x = add(x, &linear("output", &mixed));
        let hidden =
            linear("up", &x).iter().map(|row| row.iter().map(|value| value.max(0.0)).collect()).collect();
        add(&x, &linear("down", &hidden))
    }

    fn logits(&self, [first, last, nodes, room]: &[Rows; 4]) -> Vec<f64> {
        let Config { problem, view, width, layers, .. } = self.network.config;
        let represent = |name: &str, end: &Rows| {
            let row = match (view, problem) {
                (View::Local, _) => self.linear(name, end),
                (_, Problem::Tsp) => self.linear(name, &self.linear("embed", end)),
                (_, Problem::Cvrp) => add(
                    &self.linear(name, &self.linear("embed", end)),
                    &self.linear(&format!("{name}.room"), room),
                ),
            };
            row[0].chunks(width).map(<[f64]>::to_vec).collect::<Rows>()
        };
        let mut z = [represent("first", first), represent("last", last)].concat();
        let mut h = [z.clone(), self.linear("embed", nodes)].concat();
        for layer in 0..layers {
            z = self.half_layer(&format!("layer{layer}.representatives"), &z, &h);
            h = self.half_layer(&format!("layer{layer}.nodes"), &h, &z);
        }
        self.linear("logit", &h[z.len()..].to_vec()).concat()
    }
}

/// Fills the tape's inputs with random values, and returns them sample by sample.
fn feed(tape: &mut Tape, network: &Network, batch: usize, nodes: usize) -> Vec<[Rows; 4]> {
    let (features, random) =
        (network.config.view.features(network.config.problem), &mut stream(nodes as u64, &[]));
    let mut inputs = tape.inputs(network.inputs, batch, nodes);
    inputs.iter_mut().for_each(|input| input.fill_with(|| random.random_range(-2.0..2.0)));
    let rows = |input: usize, sample: usize| {
        let values = inputs[input].chunks(inputs[input].len() / batch).nth(sample).unwrap();
        values
            .chunks(if input == 3 { 1 } else { features })
            .map(|row| row.iter().copied().map(f64::from).collect())
            .collect()
    };
    (0..batch).map(|sample| std::array::from_fn(|input| rows(input, sample))).collect()
}

/// Every instruction set that this processor has, down to the portable one.
pub fn levels() -> Vec<Level> {
    let mut levels = vec![Level::new(), Level::baseline()];
    #[cfg(target_arch = "x86_64")]
    levels.extend(
        [Level::new().as_avx2().map(Level::Avx2), Level::new().as_sse4_2().map(Level::Sse4_2)]
            .into_iter()
            .flatten(),
    );
    levels
}

/// (model, batch, nodes), with sizes that leave every kind of remainder.
fn cases() -> Vec<(Model, usize, usize)> {
    let shapes =
        [([16, 1, 16, 2], 1, 1), ([48, 2, 80, 3], 3, 12), ([64, 2, 128, 4], 5, 12), ([32, 2, 32, 16], 2, 37)];
    let kinds =
        PROBLEMS.into_iter().flat_map(|problem| [(problem, Preset::Compact), (problem, Preset::Paper)]);
    let case = |(problem, preset), (sizes, batch, nodes)| {
        let mut model = untrained(problem, preset, sizes);
        // Fresh weights attend almost evenly, which would hide a fault in the softmax.
        model.weights.iter_mut().for_each(|weight| *weight *= 1.6);
        (model, batch, nodes)
    };
    kinds.flat_map(|kind| shapes.map(|shape| case(kind, shape))).collect()
}

fn plain(model: &Model) -> Plain<'_> {
    Plain { network: &model.network, weights: model.weights.iter().copied().map(f64::from).collect() }
}

#[test]
fn logits_match_the_plain_version_on_every_instruction_set() {
    for ((model, batch, nodes), level) in
        cases().iter().flat_map(|case| levels().into_iter().map(move |level| (case, level)))
    {
        let (cpu, folded) = (&Cpu(level), model.for_decoding());
        for (mut tape, weights) in [
            (Tape::for_inference(&model.network.graph, cpu), &model.weights),
            (Tape::for_training(&model.network.graph, cpu), &model.weights),
            (Tape::for_inference(&folded.network.graph, cpu), &folded.weights),
        ] {
            let samples = feed(&mut tape, &model.network, *batch, *nodes);
            let expected: Vec<_> = samples.iter().flat_map(|sample| plain(model).logits(sample)).collect();
            let logits = tape.forward(weights).unwrap();
            assert_eq!(logits.len(), expected.len());
            for (&logit, expected) in logits.iter().zip(expected) {
                assert!(
                    (f64::from(logit) - expected).abs() < 1e-4 * (1.0 + expected.abs()),
                    "{logit} for {expected}"
                );
            }
        }
    }
}

#[test]
fn gradients_match_finite_differences_in_every_parameter() {
    for ((model, batch, nodes), level) in
        cases().into_iter().zip(levels().into_iter().cycle().skip(1).step_by(3))
    {
        let (graph, random) = (&model.network.graph, &mut stream(3, &[]));
        let cpu = &Cpu(level);
        let mut tape = Tape::for_training(graph, cpu);
        let samples = feed(&mut tape, &model.network, batch, nodes);
        let d_logits: Vec<f32> =
            tape.forward(&model.weights).unwrap().iter().map(|_| random.random_range(-1.0..1.0)).collect();
        let mut gradient = Buffer::zeros(graph.buffer_len());
        tape.set_output_gradient(|_, d_output| *d_output = d_logits[..].into());
        tape.backward(&cpu.backward_weights(graph, &model.weights).unwrap(), &mut gradient).unwrap();

        for parameter in graph.parameters() {
            let direction: Vec<f64> =
                parameter.range.clone().map(|_| random.random_range(-1.0..1.0)).collect();
            let loss = |step: f64| {
                let mut moved = plain(&model);
                moved.weights[parameter.range.clone()]
                    .iter_mut()
                    .zip(&direction)
                    .for_each(|(weight, d)| *weight += step * d);
                samples
                    .iter()
                    .flat_map(|sample| moved.logits(sample))
                    .zip(&d_logits)
                    .map(|(logit, &d)| logit * f64::from(d))
                    .sum::<f64>()
            };
            let expected = (loss(1e-8) - loss(-1e-8)) / 2e-8;
            let terms =
                gradient[parameter.range.clone()].iter().zip(&direction).map(|(&g, d)| f64::from(g) * d);
            let (found, size) =
                (terms.clone().sum::<f64>(), terms.map(|term| term * term).sum::<f64>().sqrt());
            assert!(
                (found - expected).abs() < 1e-3 * size + 1e-5,
                "{}: {found} for {expected}",
                parameter.name
            );
        }
    }
}

#[test]
fn the_paper_preset_has_the_published_size() {
    let network = Network::new(Config::new(Problem::Tsp, Preset::Paper)).unwrap();
    let parameters: usize = network.graph.parameters().iter().map(|parameter| parameter.range.len()).sum();
    assert_eq!(parameters / 10_000, 263);

    // Folding spares each node three square maps and one feed-forward map, and adds four thin ones.
    let model = Model::untrained(network.config, &mut stream(0, &[])).unwrap();
    let per_node = |network: &Network| (network.flops_per_step(1001) - network.flops_per_step(1000)) / 2;
    assert_eq!(
        per_node(&network) - per_node(&model.for_decoding().network),
        (3 * 128 + 512) * 128 - 3 * 2 * 128 - 512
    );
}

#[test]
fn the_loss_has_the_gradient_that_it_reports_at_any_level() {
    let loss = |logits: &[f32], d_logits: &mut [f32]| {
        cross_entropy(logits, |index| index == 0 || index == 3, 1.0, d_logits)
    };
    assert!((loss(&[0.0, 0.0, f32::NEG_INFINITY, 0.0], &mut [0.0; 4]) - 1.5f32.ln()).abs() < 1e-3);
    for level in [0.0, 300.0] {
        let (logits, mut gradient) =
            ([0.3, 1.2, f32::NEG_INFINITY, -0.7].map(|logit| logit + level), [0.0; 4]);
        loss(&logits, &mut gradient);
        for (index, found) in gradient.into_iter().enumerate() {
            let moved = |step: f32| {
                loss(
                    &std::array::from_fn::<_, 4, _>(|i| logits[i] + if i == index { step } else { 0.0 }),
                    &mut [0.0; 4],
                )
            };
            assert!(((moved(0.0625) - moved(-0.0625)) / 0.125 - found).abs() < 2e-3);
        }
    }
}

/// A diagonal gradient shows its singular values, which here span a factor of 16.
#[test]
fn muon_evens_out_singular_values_and_adam_steps_by_the_rate() {
    for shape in [[16, 48], [48, 16], [16, 16]] {
        let mut graph = Graph::default();
        graph.layer("layer", shape, true, true);
        let mut gradient = Buffer::zeros(graph.buffer_len());
        let mut weights = Weights::new(gradient.clone());
        let (diagonal, bias) = (|i: usize| i * shape[1] + i, shape[0] * shape[1]);
        (0..16).for_each(|i| gradient[diagonal(i)] = (i + 1) as f32);
        gradient[bias] = -3.0;
        // The first step takes a thirtieth of the rate.
        Cpu::default().optimise(&graph, &mut weights, &mut [gradient], Pace::new(0.3, 1)).unwrap();
        let weights = weights.current;
        let scale = 0.01 * 0.2 * (shape[0].max(shape[1]) as f32).sqrt();
        assert!((0..16).all(|i| (0.6..1.3).contains(&(-weights[diagonal(i)] / scale))));
        assert!((weights[bias] - 0.01).abs() < 1e-5);
        assert_eq!(weights.iter().filter(|&&weight| weight != 0.0).count(), 17);
    }
}
