//! Flags in, text out. Results go to stdout; progress and errors to stderr.

mod bench;
mod bench_results;
mod check;
mod devices;
mod fetch;
mod generate;
mod outputs;
mod plot;
mod run;
mod summary;
mod train;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::{CommandFactory, Parser};
use lsolve::cluster::Cluster;
use lsolve::device::{Device, KERNELS, Processor};
use lsolve::io::{Entry, Reading};
use lsolve::job::{self, Flags, Job, Notes, Reconstruct, SILENCE, Solve, positive};
use lsolve::problem::Instance;
use lsolve::stop::Stop;
use lsolve::{Error, Result};
use rayon::prelude::*;

/// A solver for travelling-salesman and vehicle-routing instances of up to a million stops
#[derive(Parser)]
#[command(name = "lsolve", version = version(), after_help = example("solve stops.csv --capacity 50 -o routes.csv"))]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Worker threads [default: one for each core]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Print the result as one JSON object
    #[arg(long, global = true)]
    json: bool,
    /// Print no progress
    #[arg(long, short, global = true)]
    quiet: bool,
    /// Under mpirun or srun, share no work with the other ranks
    #[arg(long, global = true)]
    alone: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Find the shortest routes that the time allows
    #[command(after_help = example("solve stops.csv --capacity 50 --time-limit 10 -o routes.csv --plot routes.png"))]
    Solve(run::Improve<Solve>),
    /// Improve a plain start with the network alone
    #[command(after_help = example("reconstruct big.tsp --iters 50 -o big.tour"))]
    Reconstruct(run::Improve<Reconstruct>),
    /// Solve many small instances at once with a fast model
    #[command(after_help = example("construct small/ --augment -o solutions/"))]
    Construct(run::Construct),
    /// Train a model for reconstruct on its own improved solutions, without labels
    #[command(after_help = example("train-sit --problem tsp --time-limit 300 -o mine.safetensors"))]
    TrainSit(train::sit::Args),
    /// Train a model for construct by REINFORCE
    #[command(after_help = example("train-rl --problem cvrp --size 20-50 --time-limit 600 -o small.safetensors"))]
    TrainRl(train::rl::Train),
    /// Train a small model for construct from one teacher for each distribution
    #[command(after_help = example("distill --teachers uniform.safetensors cluster.safetensors -o student.safetensors"))]
    Distill(train::rl::Distill),
    /// Add a pool of prompts to a frozen model for construct
    #[command(after_help = example("train-prompts --from small.safetensors --size 20-100 -o prompted.safetensors"))]
    TrainPrompts(train::rl::Prompts),
    /// Write random instances
    #[command(after_help = example("generate --problem cvrp --size 50 --count 100 -o small"))]
    Generate(generate::Args),
    /// Run a method on many instances, and tabulate costs, gaps, times and memory
    #[command(after_help = example("bench cvrplib-x --method solve --time-limit 10 -o x.csv"))]
    Bench(bench::Args),
    /// Check a solution and print its cost
    #[command(after_help = example("check big.tsp big.tour"))]
    Check(check::Args),
    /// Draw an instance and its solution
    #[command(after_help = example("plot big.tsp big.tour -o big.png"))]
    Plot(plot::Args),
    /// Download a public set of instances
    #[command(after_help = example("fetch cvrplib-x"))]
    Fetch(fetch::Args),
    /// List the processors that lsolve can use
    #[command(after_help = example("devices --check"))]
    Devices(devices::Args),
    /// Print a script that completes lsolve's commands in a shell
    #[command(after_help = example("completions bash > ~/.local/share/bash-completion/completions/lsolve"))]
    Completions { shell: clap_complete::Shell },
}

fn example(line: &str) -> String {
    format!("Example:\n  lsolve {line}")
}

fn version() -> &'static str {
    let kernels = if KERNELS.is_empty() { "no CUDA kernels" } else { "CUDA kernels built in" };
    format!(
        "{} ({kernels}, {} MPI)",
        env!("CARGO_PKG_VERSION"),
        if cfg!(feature = "mpi") { "with" } else { "no" }
    )
    .leak()
}

/// What every command shares. Of several ranks, only the leader prints.
struct Context {
    json: bool,
    quiet: bool,
    started: Instant,
    cluster: Cluster,
    notes: Notes,
}

pub fn run() -> ExitCode {
    let (Cli { command, threads, json, quiet, alone }, started) = (Cli::parse(), Instant::now());
    let is_shared = !alone && command.is_shared();
    let work = |cluster: Cluster| {
        let own: Vec<_> = std::env::args_os().skip(1).collect();
        if cluster.agree(own.clone()) != own {
            return Err(Error::input(
                "the ranks were given different commands: add --alone if each has a job of its own",
            ));
        }
        let quiet = quiet || !cluster.is_leader();
        let notes: Notes = if quiet { SILENCE.clone() } else { Arc::new(complain) };
        command.run(&Context { json, quiet, started, cluster, notes })
    };
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads.unwrap_or(0).into()).use_current_thread();
    let result = pool
        .build_global()
        .map_err(Error::failure)
        .and_then(|()| if is_shared { Cluster::join(work) } else { work(Cluster::default()) });
    let Err(error) = result else { return ExitCode::SUCCESS };
    complain(format!("error: {error}"));
    let exit_code = if matches!(error, Error::Input(_)) { 2 } else { 1 };
    Cluster::abort(exit_code);
    ExitCode::from(exit_code)
}

impl Command {
    /// Whether ranks share its work.
    fn is_shared(&self) -> bool {
        use Command::*;
        matches!(self, Reconstruct(_) | TrainSit(_) | TrainRl(_) | Distill(_) | TrainPrompts(_) | Bench(_))
    }

    fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Solve(args) => args.run(context),
            Self::Reconstruct(args) => args.run(context),
            Self::Construct(args) => args.run(context),
            Self::TrainSit(args) => args.run(context),
            Self::TrainRl(args) => args.run(context),
            Self::Distill(args) => args.run(context),
            Self::TrainPrompts(args) => args.run(context),
            Self::Generate(args) => args.run(context),
            Self::Bench(args) => args.run(context),
            Self::Check(args) => args.run(context),
            Self::Plot(args) => args.run(context),
            Self::Fetch(args) => args.run(context),
            Self::Devices(args) => args.run(context),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "lsolve", &mut script);
                context.print(String::from_utf8_lossy(&script))
            }
        }
    }
}

/// A closed stderr must not end the work, so failures are ignored.
fn complain(message: impl std::fmt::Display) {
    _ = writeln!(std::io::stderr(), "{message}");
}

impl Context {
    fn note(&self, message: impl std::fmt::Display) {
        (self.notes)(message.to_string());
    }

    fn print(&self, line: impl std::fmt::Display) -> Result<()> {
        // Stdout is line-buffered, so the text is written at once, not as a system call for each of its lines.
        match self.cluster.is_leader().then(|| std::io::stdout().write_all(format!("{line}\n").as_bytes())) {
            Some(Err(cause)) if cause.kind() != std::io::ErrorKind::BrokenPipe => {
                Err(Error::Failure(format!("stdout: {cause}")))
            }
            _ => Ok(()),
        }
    }

    /// Prints a line of the result, unless JSON was asked for.
    fn text(&self, line: impl std::fmt::Display) -> Result<()> {
        if self.json { Ok(()) } else { self.print(line) }
    }

    /// Prints the result, if JSON was asked for.
    fn json(&self, json: &impl serde::Serialize) -> Result<()> {
        if self.json { self.print(serde_json::to_string(json).map_err(Error::failure)?) } else { Ok(()) }
    }

    fn finish(&self, text: impl std::fmt::Display, json: &impl serde::Serialize) -> Result<()> {
        self.text(text).and(self.json(json))
    }

    fn job<'a>(&'a self, flags: &'a Flags, stop: &'a Stop) -> Job<'a> {
        let Self { started, cluster, ref notes, .. } = *self;
        Job {
            flags,
            initial_solutions: &[],
            started,
            reserve: Duration::ZERO,
            stop,
            cluster,
            notes,
            progress: &|_, _| (),
        }
    }

    fn processor(&self, device: Device) -> Result<Processor> {
        job::processor(device, self.cluster, &self.notes)
    }

    fn read(&self, path: Option<&Path>, reading: &Reading) -> Result<Instance> {
        reading.read(path, |note| self.note(note))
    }

    /// The instances of all `files`, in order.
    fn read_files(&self, files: &[PathBuf], reading: &Reading) -> Result<Vec<Entry>> {
        let results: Vec<_> =
            files.par_iter().map(|file| reading.read_all(Some(file), |note| self.note(note))).collect();
        Ok(results.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }
}

/// From here on, Ctrl-C and SIGTERM end the work and let its result be written.
fn stop_on_signal() -> Result<Stop> {
    let stop = Stop::default();
    let handle = stop.clone();
    ctrlc::set_handler(move || handle.request()).map_err(Error::failure)?;
    Ok(stop)
}

/// The files that a command with these arguments reads, apart from solutions.
fn list_inputs<'a>(files: impl IntoIterator<Item = &'a PathBuf>, reading: &'a Reading) -> Vec<&'a Path> {
    files.into_iter().chain(&reading.matrix).map(PathBuf::as_path).collect()
}

fn list_instances(entries: &[Entry]) -> Vec<&Instance> {
    entries.iter().map(|entry| &entry.instance).collect()
}

fn count(most: usize) -> clap::builder::RangedU64ValueParser<usize> {
    (1..=most as u64).into()
}
