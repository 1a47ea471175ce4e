//! Where the solutions and pictures of a run go.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use lsolve::io::{
    check_not_an_input, check_solution_path, check_writable, has_extension, locate_solution, write_solution,
    write_solutions,
};
use lsolve::problem::{Instance, Solution};
use lsolve::report::{check_picture, draw_map, estimate_map_time};
use lsolve::{Error, Result};
use rayon::prelude::*;

/// To create and synchronize one file of a directory, with a margin for slower disks.
const NANOSECONDS_PER_FILE: usize = 500_000;
/// To check, summarize and free one instance of a set.
const NANOSECONDS_PER_INSTANCE: usize = 3000;
/// Joining the search's partitions and checking its solution, as measured on a CVRP of a million customers.
const SHUTDOWN_TIME_PER_NODE: Duration = Duration::from_nanos(800);
/// So much of that may pass the time limit, so that smaller instances search for all of it.
const ALLOWED_SHUTDOWN_TIME: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Outputs {
    /// Write the solution: .csv, .json, .geojson, .tour (TSP) or .sol (CVRP). Several go into a folder or one .json. May be repeated
    #[arg(long, short, value_name = "PATH")]
    output: Vec<PathBuf>,
    /// Draw the routes: .png or .svg
    #[arg(long, value_name = "PATH")]
    plot: Option<PathBuf>,
}

/// The files that a run reads.
pub struct Inputs<'a> {
    /// Instances, matrices and models. No output may replace them.
    pub files: Vec<&'a Path>,
    /// The file or directory of `--init`, which only solutions may replace.
    pub initial_solutions: Option<&'a Path>,
}

fn is_directory(path: &Path) -> bool {
    path.is_dir() || path.as_os_str().to_string_lossy().ends_with(std::path::is_separator)
}

impl Outputs {
    /// Fails now if writing the solutions, the plot or `curve` would, or if one would replace an input.
    /// Creates the directories.
    pub fn check(&self, instances: &[&Instance], inputs: &Inputs, curve: Option<&Path>) -> Result<()> {
        for output in &self.output {
            check_not_an_input(output, &inputs.files)?;
            match instances {
                [instance] if !is_directory(output) => check_solution_path(output, instance),
                _ if has_extension(output, "json") && !is_directory(output) => check_writable(output),
                _ if output.extension().is_none() || is_directory(output) => {
                    check_directory(output, instances, &inputs.files)
                }
                _ => Err(Error::in_file(
                    output,
                    format!("there are {} instances: give a folder or a .json file", instances.len()),
                )),
            }?;
        }
        let initial_solution = inputs.initial_solutions.map(|path| locate_solution(path, instances[0]));
        for picture in self.plot.as_deref().into_iter().chain(curve) {
            if instances.len() > 1 {
                return Err(Error::in_file(picture, "a picture shows one instance: pick one with --index"));
            }
            check_not_an_input(picture, &inputs.files)?;
            check_not_an_input(picture, initial_solution.as_deref().as_slice())?;
            check_picture(picture)?;
        }
        match self.plot.as_deref().zip(curve) {
            Some((plot, curve)) if resolve_path(plot) == resolve_path(curve) => {
                Err(Error::in_file(curve, "--plot and --curve would write the same file"))
            }
            _ => Ok(()),
        }
    }

    /// Writes each instance's solution, if it has one, and nothing if none has.
    /// One failure does not cost the other files.
    pub fn write(&self, instances: &[&Instance], solutions: &[Option<&Solution>]) -> Result<()> {
        let solved: Vec<_> = instances
            .iter()
            .zip(solutions)
            .filter_map(|(&instance, &solution)| Some((instance, solution?)))
            .collect();
        let Some(&(first_instance, first_solution)) = solved.first() else { return Ok(()) };
        let write_output = |output: &PathBuf| {
            if is_directory(output) {
                solved
                    .par_iter()
                    .map(|(instance, solution)| {
                        write_solution(&locate_solution(output, instance), instance, solution)
                    })
                    .reduce(|| Ok(()), Result::and)
            } else if instances.len() == 1 {
                write_solution(output, first_instance, first_solution)
            } else {
                write_solutions(output, solved.iter().copied())
            }
        };
        let write_plot = |path: &PathBuf| draw_map(first_instance, Some(first_solution)).save(path);
        let results = self.output.par_iter().map(write_output).chain(self.plot.par_iter().map(write_plot));
        results.reduce(|| Ok(()), Result::and)
    }

    /// The time from the end of the search to the end of the process, with a margin for slower machines.
    pub fn estimate_write_time(&self, instances: &[&Instance]) -> Duration {
        let node_count = instances.iter().map(|instance| instance.nodes()).sum();
        let route_count = instances.iter().map(|instance| estimate_route_count(instance)).sum();
        // A table lists the origin at both ends of each route.
        let visit_count: usize = node_count + 2 * route_count;
        let estimate_nanoseconds = |output: &PathBuf| {
            let nanoseconds_per_visit = match output {
                _ if has_extension(output, "geojson") => 1500,
                _ if has_extension(output, "csv") || has_extension(output, "json") => 1000,
                _ => 100,
            };
            let is_split_into_files = output.extension().is_none() || is_directory(output);
            let file_count = if is_split_into_files { instances.len() } else { 1 };
            nanoseconds_per_visit * visit_count + NANOSECONDS_PER_FILE * file_count
        };
        let nanoseconds = self.output.iter().map(estimate_nanoseconds).sum::<usize>()
            + NANOSECONDS_PER_INSTANCE * instances.len();
        let plot_time = self.plot.as_ref().map(|path| estimate_map_time(path, node_count, route_count));
        let shutdown_time =
            (SHUTDOWN_TIME_PER_NODE * node_count as u32).saturating_sub(ALLOWED_SHUTDOWN_TIME);
        shutdown_time + Duration::from_nanos(nanoseconds as u64) + plot_time.unwrap_or_default()
    }
}

/// At least the total demand over the capacity, and one route for each demand that fills over half a vehicle.
fn estimate_route_count(instance: &Instance) -> usize {
    instance.fleet().map_or(1, |fleet| {
        let large_demand_count = fleet.demands.iter().filter(|&&demand| 2 * demand > fleet.capacity).count();
        large_demand_count.max((instance.nodes() as f64 / fleet.customers_per_route()) as usize)
    })
}

/// The canonical path of a file that need not exist, in a directory that does.
fn resolve_path(path: &Path) -> Option<PathBuf> {
    let resolve_parent = || Some(path.with_file_name(".").canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(resolve_parent)
}

fn check_directory(directory: &Path, instances: &[&Instance], inputs: &[&Path]) -> Result<()> {
    let mut names = HashSet::new();
    if let Some(duplicate) =
        instances.iter().find(|instance| !names.insert((&instance.name, instance.fleet().is_some())))
    {
        return Err(Error::in_file(
            directory,
            format!("two instances are called {}, so their solutions would be one file", duplicate.name),
        ));
    }
    std::fs::create_dir_all(directory).map_err(|cause| Error::in_file(directory, cause))?;
    // Comparing every file with every input would take quadratic time.
    let canonical_inputs: HashSet<_> = inputs.iter().filter_map(|input| input.canonicalize().ok()).collect();
    for file in instances.iter().map(|instance| locate_solution(directory, instance)) {
        if file.exists() && file.canonicalize().is_ok_and(|file| canonical_inputs.contains(&file)) {
            check_not_an_input(&file, inputs)?;
        }
    }
    check_writable(&locate_solution(directory, instances[0]))
}
