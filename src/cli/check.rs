//! `lsolve check`

use std::path::PathBuf;

use lsolve::io::{Reading, instance_files, read_solutions};
use lsolve::{Error, Result};
use serde_json::{Number, json};

use super::{Context, list_instances};

#[derive(clap::Args)]
#[command(allow_missing_positional = true)]
pub struct Args {
    /// A TSPLIB or CVRPLIB instance, a CSV file of stops, an .npz or .txt set, or a directory of instances
    #[arg(required_unless_present = "matrix")]
    file: Option<PathBuf>,
    /// A .tour, .sol, .csv or .json, or a directory of solutions
    #[arg(required = true)]
    solution: PathBuf,
    /// Let several vehicles share a demand: in order, each visit delivers as much as it can
    #[arg(long)]
    split_deliveries: bool,
    #[command(flatten)]
    reading: Reading,
}

#[derive(serde::Serialize)]
struct Verdict<'a> {
    instance: &'a str,
    nodes: usize,
    cost: Number,
    feasible: bool,
}

impl Args {
    pub fn run(self, context: &Context) -> Result<()> {
        let entries = match &self.file {
            Some(path) => context.read_files(&instance_files(path)?, &self.reading)?,
            None => self.reading.read_all(None, |note| context.note(note))?,
        };
        let instances = list_instances(&entries);
        let solutions = read_solutions(&self.solution, &instances, self.split_deliveries)?;
        if let Some(index) = solutions.iter().position(Option::is_none) {
            let feasible_count = solutions.iter().flatten().count();
            return Err(Error::in_file(
                &self.solution,
                format!(
                    "{feasible_count} of the {} instances have a feasible solution, and the others have none, starting with {}",
                    instances.len(),
                    instances[index].name
                ),
            ));
        }
        let verdicts: Vec<_> = instances
            .iter()
            .zip(solutions.iter().flatten())
            .map(|(instance, solution)| Verdict {
                instance: &instance.name,
                nodes: instance.nodes(),
                cost: instance.length(instance.cost(solution)),
                feasible: true,
            })
            .collect();
        let text: Vec<_> = verdicts
            .iter()
            .map(|verdict| format!("{}: feasible, cost {}", verdict.instance, verdict.cost))
            .collect();
        context.text(text.join("\n"))?;
        if let [verdict] = &verdicts[..] {
            return context.json(verdict);
        }
        let name = format!("{} instances", verdicts.len());
        let mean_cost =
            verdicts.iter().filter_map(|verdict| verdict.cost.as_f64()).sum::<f64>() / verdicts.len() as f64;
        let max_node_count = verdicts.iter().map(|verdict| verdict.nodes).max();
        context.finish(
            format!("{name}: feasible, mean cost {mean_cost:.4}"),
            &json!({"instance": name, "nodes": max_node_count, "cost": mean_cost, "feasible": true, "instances": verdicts}),
        )
    }
}
