//! `lsolve solve`, `lsolve reconstruct` and `lsolve construct`

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use lsolve::construct::Settings;
use lsolve::device::Device;
use lsolve::io::{Entry, Reading, instance_files};
use lsolve::job::{Answer, Flags, Job, Method, seconds};
use lsolve::problem::{Instance, Point};
use lsolve::report::draw_curves;
use lsolve::{Error, Result};

use super::outputs::{Inputs, Outputs};
use super::summary::print_summary;
use super::{Context, list_inputs, list_instances, stop_on_signal};

/// For a method that improves one instance at a time.
#[derive(clap::Args)]
pub struct Improve<M: clap::Args> {
    /// A TSPLIB or CVRPLIB instance or a CSV file of stops, plain or gzipped; or an .npz or .txt set
    #[arg(required_unless_present = "matrix")]
    file: Option<PathBuf>,
    #[command(flatten)]
    outputs: Outputs,
    /// Draw the cost against the time: .png or .svg
    #[arg(long, value_name = "PATH")]
    curve: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    method: M,
    #[command(flatten)]
    reading: Reading,
}

#[derive(clap::Args)]
pub struct Construct {
    /// Instance files, folders of them, and .npz or .txt sets
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    outputs: Outputs,
    /// Weights from train-rl, distill or train-prompts [default: the built-in model]
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
    /// For the whole run. Every instance still gets one greedy rollout
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    time_limit: Option<Duration>,
    /// Where the network runs
    #[arg(long, value_enum, default_value_t)]
    device: Device,
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    #[command(flatten)]
    reading: Reading,
}

impl<M: clap::Args + Method> Improve<M> {
    pub fn run(self, context: &Context) -> Result<()> {
        let stop = &stop_on_signal()?;
        let entries = self.reading.read_all(self.file.as_deref(), |note| context.note(note))?;
        let instances = list_instances(&entries);
        let inputs = Inputs {
            files: list_inputs(self.file.iter().chain(&self.flags.model), &self.reading),
            initial_solutions: self.method.get_init_path(&self.flags),
        };
        let initial_solutions = &context.cluster.lead(|| {
            self.outputs.check(&instances, &inputs, self.curve.as_deref())?;
            self.method.read_initial_solutions(&self.flags, &instances)
        })?;
        let missing_count = initial_solutions.iter().filter(|solution| solution.is_none()).count();
        if missing_count > 0 {
            context.note(format!(
                "--init has no solution for {missing_count} of the {} instances: they get the default start",
                instances.len()
            ));
        }
        let style =
            ProgressStyle::with_template("{bar:30} {percent}%  {msg}").expect("the template is valid");
        let bar =
            if context.quiet { ProgressBar::hidden() } else { ProgressBar::new(1000) }.with_style(style);
        let curve = Mutex::new(Vec::new());
        let progress = &|share: f64, cost: f64| {
            extend_curve(
                &mut curve.lock().expect("no task panicked"),
                [context.started.elapsed().as_secs_f64(), cost],
            );
            bar.set_message(format!("cost {cost}"));
            bar.set_position((1000.0 * share) as u64);
        };
        let job = Job {
            initial_solutions,
            // Each instance of a set has a time limit of its own.
            reserve: self.outputs.estimate_write_time(&instances[..1]),
            progress,
            ..context.job(&self.flags, stop)
        };
        let answers = self.method.run_all(&job, &instances);
        bar.finish_and_clear();
        let answers = answers?;
        let is_interrupted = write_answers(&job, &instances, &answers, &self.outputs)?;
        if let Some(path) = self.curve.as_ref().filter(|_| context.cluster.is_leader()) {
            let curve = curve.into_inner().expect("no task panicked");
            draw_curves(&[(format!("{}: best cost", instances[0].name), curve)]).save(path)?;
        }
        finish_run(context, &entries, &answers, is_interrupted)
    }
}

impl Construct {
    pub fn run(self, context: &Context) -> Result<()> {
        let stop = &stop_on_signal()?;
        let files = self.files.iter().map(|path| instance_files(path)).collect::<Result<Vec<_>>>()?.concat();
        let entries = context.read_files(&files, &self.reading)?;
        let instances = list_instances(&entries);
        let flags = Flags {
            time_limit: self.time_limit,
            model: self.model,
            device: self.device,
            seed: self.seed,
            ..Flags::default()
        };
        let inputs = Inputs {
            files: list_inputs(files.iter().chain(&flags.model), &self.reading),
            initial_solutions: None,
        };
        self.outputs.check(&instances, &inputs, None)?;
        let job = Job { reserve: self.outputs.estimate_write_time(&instances), ..context.job(&flags, stop) };
        let answers = self.settings.run_all(&job, &instances)?;
        let is_interrupted = write_answers(&job, &instances, &answers, &self.outputs)?;
        finish_run(context, &entries, &answers, is_interrupted)
    }
}

/// A level stretch needs only its ends.
fn extend_curve(curve: &mut Vec<Point>, point: Point) {
    if matches!(curve[..], [.., before, last] if before[1] == last[1] && last[1] == point[1]) {
        curve.pop();
    }
    curve.push(point);
}

/// An instance without an answer keeps its initial solution, since the output may replace the file that holds it.
/// Returns whether the search was interrupted.
fn write_answers(
    job: &Job,
    instances: &[&Instance],
    answers: &[Option<Answer>],
    outputs: &Outputs,
) -> Result<bool> {
    let is_interrupted = job.is_interrupted();
    if is_interrupted && matches!(answers, [Some(_)]) {
        (job.notes)("interrupted: keeping the best solution so far".into());
    }
    let solutions: Vec<_> = answers
        .iter()
        .enumerate()
        .map(|(index, answer)| match answer {
            Some(answer) => Some(&answer.solution),
            None => job.initial_solutions.get(index)?.as_ref(),
        })
        .collect();
    job.cluster.lead(|| outputs.write(instances, &solutions))?;
    Ok(is_interrupted)
}

/// Prints the results. An interrupted set is a failure, but a single instance with its best solution so far is not.
fn finish_run(
    context: &Context,
    entries: &[Entry],
    answers: &[Option<Answer>],
    is_interrupted: bool,
) -> Result<()> {
    if !matches!(answers, [None]) {
        context.cluster.lead(|| print_summary(context, entries, answers, is_interrupted))?;
    }
    if is_interrupted && !matches!(answers, [Some(_)]) {
        let answer_count = answers.iter().flatten().count();
        return Err(Error::Failure(format!(
            "interrupted: {answer_count} of {} instances have a result",
            answers.len()
        )));
    }
    Ok(())
}
