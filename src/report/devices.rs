//! The device check: every kernel against the CPU, and the speed of both.

use std::time::Instant;

use rayon::prelude::*;
use serde::Serialize;

use crate::cluster::Cluster;
use crate::construct::{self, Construction};
use crate::device::{Gpu, Processor};
use crate::nn::Shard;
use crate::policy::pointer::{self, Encoder};
use crate::policy::{Config, Decoder, GpuDecoder, Model, Policy, Preset, View, compare, sample_regions};
use crate::problem::{Distribution, Generator, Problem};
use crate::random::stream;
use crate::stop::Stop;
use crate::train::{Batches, Course, Learner, Probe, compare_gradients, compare_steps, sample_labels};
use crate::{Error, Result};

/// A timed job doubles until it takes this long, or has this many nodes, samples or instances.
const TIMED_SECONDS: f64 = 0.3;
const TIMED_NODES: usize = 100_000;
const TIMED_SAMPLES: usize = 16_384;
const TIMED_STEPS: usize = 4;
const TIMED_INSTANCES: usize = 10_000;
const TIMED_INSTANCE_SIZE: usize = 100;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Speed {
    /// Decoding steps, training samples, or constructed instances.
    pub per_second: f64,
    pub gflops: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub problem: Problem,
    pub preset: &'static str,
    pub work: &'static str,
    pub cpu: Speed,
    pub gpu: Option<Speed>,
    /// How closely the GPU agrees with the CPU.
    pub agreement: Option<String>,
}

/// The shipped models, and the paper preset with random weights.
pub fn models_to_check() -> Result<Vec<Model>> {
    let paper = |problem| Model::untrained(Config::new(problem, Preset::Paper), &mut stream(0, &[]));
    let problems = [Problem::Tsp, Problem::Cvrp];
    problems.map(Model::shipped).map(Ok).into_iter().chain(problems.map(paper)).collect()
}

/// Decodes and trains on the CPU, and on `gpu` if there is one. Fails if the two disagree.
pub fn check_model(model: &Model, gpu: Option<&Gpu>) -> Result<[Check; 2]> {
    let Config { problem, view, .. } = *model.config();
    let check =
        |work, time: fn(&Model, &Processor) -> Result<Speed>, agree: fn(&Model, &Gpu) -> Result<String>| {
            Ok(Check {
                problem,
                preset: if view == View::Local { "compact" } else { "paper" },
                work,
                agreement: gpu.map(|gpu| agree(model, gpu)).transpose()?,
                cpu: time(model, &Processor::default())?,
                gpu: gpu.map(|gpu| time(model, &Processor::only(gpu.clone()))).transpose()?,
            })
        };
    let [decoding, training]: [Result<_>; 2] = [
        check("decoding", time_decoding, compare_decoding),
        check("training", time_training, compare_training),
    ];
    Ok([decoding?, training?])
}

fn compare_decoding(model: &Model, gpu: &Gpu) -> Result<String> {
    let (plane, regions) = sample_regions(model.config(), 300, 2)?;
    let found = compare(&GpuDecoder::new(gpu, model)?, model, &plane, &regions)?;
    Ok(format!(
        "logits within {:.4}; the same choice at {} of {} steps",
        found.worst_error, found.same_choices, found.steps
    ))
}

fn compare_training(model: &Model, gpu: &Gpu) -> Result<String> {
    let labels = sample_labels(model.config().problem, 60)?;
    let batches = Batches::new(&labels, *model.config(), 70, 0)?;
    let (gradients, steps) = (compare_gradients(gpu, model, &batches)?, compare_steps(gpu, model, &batches)?);
    Ok(format!(
        "operations within {gradients:.2} of their tolerance; the losses of ten steps within {steps:.4}"
    ))
}

/// The same for a model of `construct`, timed from all starts.
pub fn check_small_model(model: &pointer::Model, gpu: Option<&Gpu>) -> Result<Check> {
    let problem = model.config().problem;
    let agree = |gpu: &Gpu| {
        let found = pointer::compare(gpu, model, Some(model), &pointer::sample_tasks(model, 50)?)?;
        let gradients = compare_gradients(gpu, model, &Probe::new(model, 50)?)?;
        let pointer::Agreement { tables, gradients: replays, same_trails, trails } = found;
        Ok::<_, Error>(format!(
            "tables within {tables:.4}; {same_trails} of {trails} trails the same; gradients within {replays:.4}; operations within {gradients:.2} of their tolerance"
        ))
    };
    let speed = |processor: Processor| {
        let (encoder, generator) = (
            &Encoder::new(model, &processor)?,
            Generator::new(problem, Distribution::Uniform, TIMED_INSTANCE_SIZE),
        );
        time(1, TIMED_INSTANCES, |count| {
            let instances: Vec<_> = (0..count)
                .into_par_iter()
                .map(|index| generator.generate(0, index))
                .collect::<Result<_>>()?;
            let (settings, started) = (construct::Settings::default(), Instant::now());
            Construction { encoder, settings, seed: 0, stop: &Stop::default() }
                .run(&instances.iter().collect::<Vec<_>>())?;
            let flops = count * settings.estimate_flops(model, instances[0].nodes()) as usize;
            Ok((started.elapsed().as_secs_f64(), count, flops))
        })
    };
    Ok(Check {
        problem,
        preset: "small",
        work: "constructing",
        agreement: gpu.map(agree).transpose()?,
        cpu: speed(Processor::default())?,
        gpu: gpu.map(|gpu| speed(Processor::only(gpu.clone()))).transpose()?,
    })
}

/// `job` returns its seconds, its items and their floating-point operations.
fn time(mut size: usize, most: usize, job: impl Fn(usize) -> Result<(f64, usize, usize)>) -> Result<Speed> {
    loop {
        let (seconds, items, flops) = job(size)?;
        if seconds >= TIMED_SECONDS || size >= most {
            return Ok(Speed { per_second: items as f64 / seconds, gflops: flops as f64 / seconds / 1e9 });
        }
        size = (2 * size).min(most);
    }
}

fn time_decoding(model: &Model, processor: &Processor) -> Result<Speed> {
    let policy = Policy::new(model, processor)?;
    time(100, TIMED_NODES, |size| {
        let ((plane, regions), started) = (sample_regions(model.config(), size, 1)?, Instant::now());
        policy.decode(&plane, &regions, &Stop::default())?;
        let (seconds, unvisited) =
            (started.elapsed().as_secs_f64(), regions.iter().flat_map(|region| 1..=region.steps()));
        Ok((
            seconds,
            unvisited.clone().count(),
            unvisited.map(|left| model.network.flops_per_step(left)).sum(),
        ))
    })
}

/// Drawing the batches is timed too. A backward pass counts as two forward ones.
fn time_training(model: &Model, processor: &Processor) -> Result<Speed> {
    let labels = sample_labels(model.config().problem, 1000)?;
    time(16, TIMED_SAMPLES, |size| {
        let (batches, started) = (Batches::new(&labels, *model.config(), size, 0)?, Instant::now());
        Learner::new(model.clone()).fit(
            processor,
            Cluster::default(),
            &batches,
            [1e-3; TIMED_STEPS].into_iter(),
        )?;
        let (seconds, shards) = (
            started.elapsed().as_secs_f64(),
            (0..TIMED_STEPS as u64).flat_map(|step| batches.draw(step, Cluster::default())).flatten(),
        );
        Ok((
            seconds,
            TIMED_STEPS * size,
            shards.map(|shard| 3 * shard.samples() * model.network.flops_per_step(shard.nodes())).sum(),
        ))
    })
}
