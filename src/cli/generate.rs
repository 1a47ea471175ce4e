//! `lsolve generate`

use std::path::PathBuf;

use lsolve::io::{has_extension, instance_extension, write_instance};
use lsolve::problem::{Demands, Depot, Distribution, Generator, Load, MAX_NODES, Problem};
use lsolve::{Error, Result};
use serde_json::json;

use super::{Context, count, positive};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_enum)]
    problem: Problem,
    /// Nodes in each instance, not counting a depot
    #[arg(long, value_name = "N", value_parser = count(MAX_NODES - 1))]
    size: usize,
    /// Write this many instances, into a folder
    #[arg(long, value_name = "K", value_parser = count(1_000_000))]
    count: Option<usize>,
    #[arg(long, value_enum, value_name = "NAME", default_value_t = Distribution::Uniform)]
    distribution: Distribution,
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// A .tsp or .vrp file, or a folder
    #[arg(long, short, value_name = "PATH")]
    output: PathBuf,
    #[command(
        flatten,
        next_help_heading = "CVRP (the defaults are the paper's; a varied set draws its own)"
    )]
    fleet: FleetFlags,
}

#[derive(clap::Args)]
pub struct FleetFlags {
    /// [default: 250 at 1,000 customers, rising to 2,000]
    #[arg(long, value_name = "Q", value_parser = clap::value_parser!(Load).range(1..))]
    pub capacity: Option<Load>,
    /// Set the capacity so that a route has about this many customers
    #[arg(long, value_name = "N", value_parser = positive, conflicts_with = "capacity")]
    pub route_size: Option<f64>,
    /// [default: random]
    #[arg(long, value_enum)]
    pub depot: Option<Depot>,
    /// [default: small]
    #[arg(long, value_enum)]
    pub demands: Option<Demands>,
}

impl FleetFlags {
    pub fn generator(&self, problem: Problem, distribution: Distribution, size: usize) -> Result<Generator> {
        let Self { capacity, route_size, depot, demands } = *self;
        if problem == Problem::Tsp
            && (capacity.is_some() || route_size.is_some() || depot.is_some() || demands.is_some())
        {
            return Err(Error::input("--capacity, --route-size, --depot and --demands need --problem cvrp"));
        }
        Ok(Generator { problem, distribution, size, depot, demands, capacity, route_size })
    }
}

impl Args {
    pub fn run(self, context: &Context) -> Result<()> {
        let count = self.count.unwrap_or(1);
        let (generator, extension) = (
            self.fleet.generator(self.problem, self.distribution, self.size)?,
            instance_extension(self.problem),
        );
        let names_a_file = has_extension(&self.output, extension);
        if names_a_file && count > 1 {
            return Err(Error::in_file(&self.output, "a file holds one instance: give a folder"));
        }
        if has_extension(&self.output, "gz") {
            return Err(Error::in_file(&self.output, "instances are written as plain text: leave out .gz"));
        }
        let into_folder = self.output.is_dir() || (self.count.is_some() && !names_a_file);
        if into_folder {
            std::fs::create_dir_all(&self.output).map_err(|cause| Error::in_file(&self.output, cause))?;
        }
        for index in 0..count {
            let instance = generator.generate(self.seed, index)?;
            let path = if into_folder {
                self.output.join(format!("{}.{extension}", instance.name))
            } else {
                self.output.clone()
            };
            write_instance(&path, &instance)?;
        }
        let output = self.output.display().to_string();
        let json = json!({"problem": self.problem, "nodes": self.size, "count": count, "output": output});
        context.finish(format!("{output}: {count} x {} nodes", self.size), &json)
    }
}
