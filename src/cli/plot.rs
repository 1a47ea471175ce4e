//! `lsolve plot`

use std::path::PathBuf;

use lsolve::Result;
use lsolve::io::{Reading, check_not_an_input, instance_name, locate_solution, read_solutions};
use lsolve::report::{check_picture, draw_map};
use serde_json::json;

use super::{Context, list_inputs};

#[derive(clap::Args)]
pub struct Args {
    /// A TSPLIB or CVRPLIB instance, or a CSV file of stops
    file: PathBuf,
    /// Its solution [default: only the stops are drawn]
    solution: Option<PathBuf>,
    /// A .png or .svg [default: the instance's name with .png, if there is no such file yet]
    #[arg(long, short, value_name = "PATH", alias = "plot")]
    output: Option<PathBuf>,
    /// Let several vehicles share a demand: in order, each visit delivers as much as it can
    #[arg(long)]
    split_deliveries: bool,
    #[command(flatten)]
    reading: Reading,
}

impl Args {
    pub fn run(self, context: &Context) -> Result<()> {
        let output =
            self.output.clone().unwrap_or_else(|| format!("{}.png", instance_name(&self.file)).into());
        if self.output.is_none() && output.exists() {
            return Err(lsolve::Error::in_file(&output, "the file exists: name it with -o to replace it"));
        }
        let instance = context.read(Some(&self.file), &self.reading)?;
        let solution_file = self.solution.as_ref().map(|path| locate_solution(path, &instance));
        check_not_an_input(&output, &list_inputs(solution_file.iter().chain([&self.file]), &self.reading))?;
        check_picture(&output)?;
        let solution = match &self.solution {
            Some(path) => read_solutions(path, &[&instance], self.split_deliveries)?.remove(0),
            None => None,
        };
        draw_map(&instance, solution.as_ref()).save(&output)?;
        let output = output.display().to_string();
        context
            .finish(&output, &json!({"instance": instance.name, "nodes": instance.nodes(), "output": output}))
    }
}
