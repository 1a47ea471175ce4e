//! `lsolve devices`

use std::path::PathBuf;

use lsolve::device::{Gpu, KERNELS, is_gpu_present};
use lsolve::nn::instruction_set;
use lsolve::policy::{Model, pointer};
use lsolve::problem::Problem;
use lsolve::report::{Check, Speed, check_model, check_small_model, models_to_check};
use lsolve::{Error, Result};
use serde_json::json;

use super::Context;

#[derive(clap::Args)]
pub struct Args {
    /// Compare every GPU kernel with the CPU, and time decoding and training on each device
    #[arg(long)]
    check: bool,
    /// Check with these weights [default: the built-in models, and the paper preset]
    #[arg(long, value_name = "FILE", requires = "check")]
    model: Option<PathBuf>,
}

impl Args {
    pub fn run(self, context: &Context) -> Result<()> {
        let (gpu, threads) = (Gpu::open(0), rayon::current_num_threads());
        context.text(format!("cpu: {threads} threads, {}", instruction_set()))?;
        let name = gpu.as_ref().map_or_else(|why| format!("none, because {why}"), |gpu| gpu.name.clone());
        context.text(format!("cuda: {name}"))?;
        let mut checks = Vec::new();
        if self.check {
            if let (Err(why), true) = (&gpu, is_gpu_present()) {
                return Err(Error::Failure(format!("the GPU cannot be checked: {why}")));
            }
            let (models, small) = match &self.model {
                Some(path) if let Ok(small) = pointer::Model::open(path) => (Vec::new(), vec![small]),
                Some(path) => (vec![Model::open(path)?], Vec::new()),
                None => (
                    models_to_check()?,
                    [(Problem::Tsp, false), (Problem::Cvrp, false), (Problem::Cvrp, true)]
                        .map(|(problem, split)| pointer::Model::built_in(problem, split).clone())
                        .into(),
                ),
            };
            context.text("\n| Model | Work | CPU, a second | GFLOP/s | GPU, a second | GFLOP/s | Agreement |\n|---|---|---|---|---|---|---|")?;
            let large = models.iter().map(|model| check_model(model, gpu.as_ref().ok()).map(Vec::from));
            for found in large.chain(
                small
                    .iter()
                    .map(|model| check_small_model(model, gpu.as_ref().ok()).map(|check| vec![check])),
            ) {
                for check in found? {
                    context.text(row(&check))?;
                    checks.push(check);
                }
            }
        }
        context.json(&json!({
            "cpu": {"threads": threads, "instructions": instruction_set()},
            "cuda": {
                "kernels_built": !KERNELS.is_empty(),
                "name": gpu.as_ref().ok().map(|gpu| &gpu.name),
                "unavailable": gpu.as_ref().err().map(ToString::to_string),
            },
            "checks": checks,
        }))
    }
}

fn row(Check { problem, preset, work, cpu, gpu, agreement }: &Check) -> String {
    let unit = match *work {
        "decoding" => "steps",
        "training" => "samples",
        _ => "instances",
    };
    let cells = |speed: &Speed| format!("{:.0} {unit} | {:.0}", speed.per_second, speed.gflops);
    let (gpu, agreement) = (gpu.as_ref().map_or("- | -".into(), cells), agreement.as_deref().unwrap_or("-"));
    format!("| {problem}, {preset} | {work} | {} | {gpu} | {agreement} |", cells(cpu))
}
