//! The Attention Model against a plain f64 version, and its gradients against finite differences.

use lsolve::device::Processor;
use lsolve::nn::{Architecture, Backend, Buffer, Cpu, Tape};
use lsolve::policy::pointer::{
    Baseline, Encoder, Lesson, Model, Pointer, Rollout, RolloutDecoder, Sight, Tables, Task, sample,
};
use lsolve::problem::{Distribution, Generator, Instance, Problem};
use lsolve::random::stream;
use lsolve::stop::Stop;
use rand::prelude::*;

use crate::common::*;

type Rows = Vec<Vec<f64>>;

const PROMPT: usize = 3;

/// The network on one instance whose depot is node 0.
struct Plain<'a> {
    model: &'a Model,
    weights: Vec<f64>,
    instance: &'a Instance,
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn softmax(logits: impl Iterator<Item = f64>) -> Vec<f64> {
    let powers: Vec<_> = logits.map(f64::exp).collect();
    powers.iter().map(|power| power / powers.iter().sum::<f64>()).collect()
}

fn attend(query: &[f64], keys: &Rows, values: &Rows, is_open: impl Fn(usize) -> bool) -> Vec<f64> {
    let head = |at: usize| {
        let score = |row: usize| {
            if is_open(row) { dot(&query[at..at + 16], &keys[row][at..]) / 4.0 } else { f64::NEG_INFINITY }
        };
        let weights = softmax((0..keys.len()).map(score));
        (at..at + 16).map(move |column| {
            weights.iter().zip(values).map(|(weight, row)| weight * row[column]).sum::<f64>()
        })
    };
    (0..query.len()).step_by(16).flat_map(head).collect()
}

impl<'a> Plain<'a> {
    fn new(model: &'a Model, instance: &'a Instance) -> Self {
        Self { model, weights: model.weights.iter().map(|&weight| weight.into()).collect(), instance }
    }

    fn parameter(&self, name: &str) -> Option<&[f64]> {
        let parameter =
            self.model.network.graph().parameters().iter().find(|parameter| parameter.name == name)?;
        Some(&self.weights[parameter.range.clone()])
    }

    fn linear(&self, name: &str, x: &Rows) -> Rows {
        let (weight, bias) =
            (self.parameter(&format!("{name}.weight")).unwrap(), self.parameter(&format!("{name}.bias")));
        let outputs = weight.len() / x[0].len();
        let entry = |row: &[f64], at: usize| {
            bias.map_or(0.0, |bias| bias[at])
                + (0..row.len()).map(|k| row[k] * weight[k * outputs + at]).sum::<f64>()
        };
        x.iter().map(|row| (0..outputs).map(|at| entry(row, at)).collect()).collect()
    }

    fn norm_of_sum(&self, name: &str, mut x: Rows, y: &Rows) -> Rows {
        let [gain, bias] = ["weight", "bias"].map(|part| self.parameter(&format!("{name}.{part}")).unwrap());
        for at in 0..gain.len() {
            let column: Vec<_> = x.iter().zip(y).map(|(x, y)| x[at] + y[at]).collect();
            let mean = column.iter().sum::<f64>() / x.len() as f64;
            let variance = column.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / x.len() as f64;
            x.iter_mut().zip(column).for_each(|(row, value)| {
                row[at] = (value - mean) / (variance + 1e-5).sqrt() * (1.0 + gain[at]) + bias[at]
            });
        }
        x
    }

    /// Centred, with a longer side of 1.
    fn points(&self) -> Vec<[f64; 2]> {
        let points = self.instance.unit_square();
        let corner = [0, 1].map(|axis| points.iter().map(|point| point[axis]).fold(0.0, f64::max));
        points.iter().map(|[x, y]| [x - corner[0] / 2.0, y - corner[1] / 2.0]).collect()
    }

    /// The five parts of the table.
    fn encode(&self) -> Vec<Rows> {
        let (config, nodes) = (self.model.config(), self.instance.nodes());
        let features = |(node, [x, y]): (usize, [f64; 2])| match self.instance.fleet() {
            None => vec![2.0 * x, 2.0 * y],
            Some(_) if node == 0 => vec![2.0 * x, 2.0 * y, 0.0, 1.0, 2.0 * x, 2.0 * y],
            Some(fleet) => vec![
                2.0 * x,
                2.0 * y,
                2.0 * fleet.demands[node] as f64 / fleet.capacity as f64,
                0.0,
                0.0,
                0.0,
            ],
        };
        let mut h = self.linear("embed", &self.points().into_iter().enumerate().map(features).collect());
        for layer in (0..config.layers).map(|layer| format!("layer{layer}")) {
            let prompts = self.parameter(&format!("prompts.{layer}.weight")).unwrap_or_default();
            h.splice(..0, prompts.chunks(config.width).skip(5 * PROMPT).take(5).map(Vec::from));
            let map = |part: &str, x: &Rows| self.linear(&format!("{layer}.{part}"), x);
            let [queries, keys, values] = ["query", "key", "value"].map(|part| map(part, &h));
            let mixed = queries.iter().map(|query| attend(query, &keys, &values, |_| true)).collect();
            h = self.norm_of_sum(&format!("{layer}.norm0"), map("output", &mixed), &h);
            let hidden =
                map("up", &h).iter().map(|row| row.iter().map(|value| value.max(0.0)).collect()).collect();
            h = self.norm_of_sum(&format!("{layer}.norm1"), map("down", &hidden), &h);
        }
        let table = self.linear("table", &h.split_off(h.len() - nodes));
        (0..5)
            .map(|part| table.iter().map(|row| row[part * config.width..][..config.width].to_vec()).collect())
            .collect()
    }

    /// The chances before each choice of a trail.
    fn chances(&self, table: &[Rows], trail: &[usize]) -> Rows {
        let (config, points, fleet) = (self.model.config(), self.points(), self.instance.fleet());
        let (demands, capacity) =
            fleet.map_or((vec![1; points.len()], i64::MAX), |fleet| (fleet.demands.clone(), fleet.capacity));
        let (mut lacking, mut load) = (demands.clone(), capacity);
        let step = |&current: &usize| {
            let amount = load.min(lacking[current]);
            lacking[current] -= amount;
            load = if fleet.is_some() && current == 0 { capacity } else { load - amount };
            let is_open = |node: usize| match node {
                0 if fleet.is_some() => current != 0,
                _ => lacking[node] > 0 && load >= if config.split_deliveries { 1 } else { lacking[node] },
            };
            let (context, factor) =
                if fleet.is_some() { (current, load as f64 / capacity as f64) } else { (trail[0], 1.0) };
            let query: Vec<_> = table[0][current]
                .iter()
                .zip(&table[1][context])
                .map(|(own, other)| own + factor * other)
                .collect();
            let glimpse: Vec<_> = attend(&query, &table[2], &table[3], is_open)
                .iter()
                .zip(&query)
                .map(|(a, b)| a + b)
                .collect();
            let logit = |node: usize| {
                let split = [
                    (demands[node] - lacking[node]) as f64 / capacity as f64,
                    f64::from(lacking[node] > load),
                ];
                let score = dot(&glimpse, &table[4][node]) / (config.width as f64).sqrt()
                    + if config.split_deliveries { dot(&glimpse, &split) } else { 0.0 };
                let square =
                    (0..2).map(|axis| (points[node][axis] - points[current][axis]).powi(2)).sum::<f64>()
                        + 1e-6;
                let rough_log = square.log2().floor() + square / square.log2().floor().exp2() - 1.0;
                if is_open(node) {
                    10.0 * score.tanh() - f64::from(config.nearness) * rough_log / 2.0
                } else {
                    f64::NEG_INFINITY
                }
            };
            softmax((0..points.len()).map(logit))
        };
        trail[..trail.len() - 1].iter().map(step).collect()
    }

    /// Without the teacher's entropy, which is constant.
    fn loss(&self, lessons: &[Lesson], taught: &[Rows], pull: f64) -> f64 {
        let (table, mut loss) = (self.encode(), 0.0);
        for ((trail, weight), taught) in lessons.iter().zip(taught) {
            let trail: Vec<_> = trail.nodes().collect();
            for ((chances, taught), &node) in self.chances(&table, &trail).iter().zip(taught).zip(&trail[1..])
            {
                loss += f64::from(*weight) * chances[node].ln();
                loss -= pull
                    * taught
                        .iter()
                        .zip(chances)
                        .filter(|pair| *pair.0 > 0.0)
                        .map(|(taught, own)| taught * own.ln())
                        .sum::<f64>();
            }
        }
        loss
    }
}

/// Sizes on both sides of the one at which attention becomes matrix products.
fn cases() -> Vec<(Model, Instance)> {
    let cases = [
        (Problem::Tsp, 7, false, false),
        (Problem::Tsp, 19, false, true),
        (Problem::Cvrp, 17, false, false),
        (Problem::Cvrp, 9, true, true),
        (Problem::Cvrp, 8, true, false),
    ];
    let case = |(problem, size, split, prompts)| {
        let generator =
            Generator { route_size: Some(2.5), ..Generator::new(problem, Distribution::Uniform, size) };
        (small_model(problem, [32, 2], split, prompts), generator.generate(5, 0).unwrap())
    };
    cases.map(case).into()
}

fn tables(model: &Model, task: &Task) -> Vec<f32> {
    let sight = Sight { prompt: model.config().prompts.then_some(PROMPT), ..Sight::plain(task) };
    Encoder::new(model, &Processor::default()).unwrap().tables(&[sight]).unwrap()
}

#[test]
fn greedy_rollouts_take_the_likeliest_node_and_samples_follow_the_chances() {
    for (model, instance) in cases() {
        let (task, plain) =
            (Task::new(&instance, model.config().split_deliveries), Plain::new(&model, &instance));
        let (values, table, random) = (&tables(&model, &task), plain.encode(), &mut stream(0, &[]));
        let pointer = Pointer {
            tasks: &[&task],
            tables: Tables { config: model.config(), values },
            stop: &Stop::default(),
        };
        let trails = |rollouts| {
            pointer.roll_out(&[rollouts]).unwrap()[0]
                .iter()
                .map(|trail| trail.nodes().collect())
                .collect::<Vec<Vec<_>>>()
        };
        for trail in trails(task.starts(99).chain([0]).map(Rollout::greedy).collect()) {
            for (chances, &node) in plain.chances(&table, &trail).iter().zip(&trail[1..]) {
                assert!(chances.iter().all(|&other| other < chances[node] + 1e-4), "{node} in {chances:?}");
            }
        }
        let sampled = trails((0..4000).map(|_| Rollout::sampled(1, random)).collect());
        for (node, chance) in plain.chances(&table, &sampled[0])[0].iter().enumerate() {
            let share = sampled.iter().filter(|trail| trail[1] == node).count() as f64 / 4000.0;
            assert!((share - chance).abs() <= 0.07 * chance.sqrt(), "{share} for {chance}");
        }
    }
}

#[test]
fn gradients_match_finite_differences_and_frozen_weights_get_none() {
    for (index, (model, instance)) in cases().into_iter().enumerate() {
        let (config, graph, cpu, random) =
            (model.config(), model.network.graph(), &Cpu::default(), &mut stream(1, &[]));
        let (task, teacher) = (
            Task::new(&instance, config.split_deliveries),
            small_model(config.problem, [16, 1], config.split_deliveries, false),
        );
        let mut tape = Tape::for_training(graph, cpu);
        for (input, values) in
            graph.inputs().zip(Sight::inputs(&[Sight { prompt: Some(PROMPT), ..Sight::plain(&task) }]))
        {
            tape.load(input, 1, task.nodes(), &[&values]).unwrap();
        }
        let values = &tape.forward(&model.weights).unwrap().to_vec();
        let pointer = Pointer { tasks: &[&task], tables: Tables { config, values }, stop: &Stop::default() };
        let mut lessons = sample(
            &pointer,
            [Baseline::Shared, Baseline::Greedy][index % 2],
            5,
            [stream(2, &[])].into_iter(),
        )
        .unwrap();
        lessons[0].iter_mut().for_each(|(trail, _)| *trail = trail.doubted());

        let (pull, taught) = (if index % 3 == 2 { 0.0 } else { 0.05 }, &tables(&teacher, &task));
        let (mut d_table, mut gradient) = (vec![0.0; values.len()], Buffer::zeros(graph.buffer_len()));
        pointer.roll_back(
            &lessons,
            (pull > 0.0).then_some((Tables { config: teacher.config(), values: taught }, pull as f32)),
            &mut d_table,
        );
        tape.set_output_gradient(|_, d_output| *d_output = d_table[..].into());
        tape.backward(&cpu.backward_weights(graph, &model.weights).unwrap(), &mut gradient).unwrap();

        let teacher = Plain::new(&teacher, &instance);
        let taught: Vec<_> = lessons[0]
            .iter()
            .map(|(trail, _)| teacher.chances(&teacher.encode(), &trail.nodes().collect::<Vec<_>>()))
            .collect();
        for parameter in graph.parameters() {
            let (range, name) = (parameter.range.clone(), &parameter.name);
            assert_eq!(parameter.frozen, config.prompts && !name.starts_with("prompts.layer"), "{name}");
            if parameter.frozen {
                assert!(gradient[range].iter().all(|&term| term == 0.0), "{name}");
                continue;
            }
            let direction: Vec<f64> = range.clone().map(|_| random.random_range(-1.0..1.0)).collect();
            let loss = |step: f64| {
                let mut moved = Plain::new(&model, &instance);
                moved.weights[range.clone()]
                    .iter_mut()
                    .zip(&direction)
                    .for_each(|(weight, d)| *weight += step * d);
                moved.loss(&lessons[0], &taught, pull)
            };
            let terms = gradient[range.clone()].iter().zip(&direction).map(|(&g, d)| f64::from(g) * d);
            let (found, size) =
                (terms.clone().sum::<f64>(), terms.map(|term| term * term).sum::<f64>().sqrt());
            let expected = (loss(1e-7) - loss(-1e-7)) / 2e-7;
            assert!(
                (found - expected).abs() < 2e-3 * size + 1e-4,
                "case {index}, {name}: {found} for {expected}"
            );
        }
    }
}

#[test]
fn a_cancelled_decoder_finishes_only_the_first_rollout() {
    for (model, instance) in cases() {
        let task = Task::new(&instance, model.config().split_deliveries);
        let tables = Tables { config: model.config(), values: &tables(&model, &task) };
        let rollouts = [task.starts(99).cycle().take(70).map(Rollout::greedy).collect()];
        let roll_out =
            |stop: &Stop| Pointer { tasks: &[&task], tables, stop }.roll_out(&rollouts).unwrap().remove(0);
        let stop = Stop::default();
        let all = roll_out(&stop);
        stop.request();
        assert_eq!((all.len(), &roll_out(&stop)[..]), (70, &all[..1]));
    }
}
