//! `lsolve bench`

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use lsolve::construct::Settings;
use lsolve::io::public::{CATALOGUE, cache_folder, list_sets, recognise};
use lsolve::io::{Distances, Entry, Reading, instance_files, instance_name};
use lsolve::job::{Flags, Job, Method, Reconstruct, Solve};
use lsolve::problem::Instance;
use lsolve::report::bench::{
    Row, compute_file_checksum, compute_input_checksum, hardware, mean, summary, with_peak_memory,
};
use lsolve::stop::Stop;
use lsolve::{Error, Result};
use serde_json::json;

use super::bench_results::{ResultsFile, RunKey};
use super::{Context, count, list_inputs, stop_on_signal};

#[derive(clap::Args)]
pub struct Args {
    /// Instance files, folders of them, .npz or .txt sets, or the names of fetched sets, such as cvrplib-x
    #[arg(required = true, value_name = "PATH|SET")]
    paths: Vec<PathBuf>,
    /// What to run
    #[arg(long, default_value = "reconstruct", value_parser = ["reconstruct", "solve", "construct"])]
    method: String,
    /// Runs of each instance, with the seeds from --seed on
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count(10_000))]
    seeds: usize,
    /// Keep the rows in this .csv, and tables in the .md beside it. Runs that it already has are skipped
    #[arg(long, short, value_name = "CSV")]
    output: Option<PathBuf>,
    /// Reference costs besides the built-in ones, in the columns `name` and `best_known`
    #[arg(long, value_name = "CSV")]
    best_known: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten, next_help_heading = "For reconstruct")]
    reconstruct: Reconstruct,
    #[command(flatten, next_help_heading = "For solve")]
    solve: Solve,
    #[command(flatten, next_help_heading = "For construct")]
    construct: Settings,
    #[command(flatten)]
    reading: Reading,
}

/// The results are written this often, so that thousands of short runs do not each rewrite them.
const SAVE_EVERY: Duration = Duration::from_secs(1);

struct Source<'a> {
    file: &'a Path,
    /// An instance of a set. Any other file is read when its turn comes.
    entry: Option<Box<Entry>>,
}

impl Args {
    /// Each rank takes one run of every wave.
    pub fn run(self, context: &Context) -> Result<()> {
        let best_known = self.best_known.as_deref().map(read_best_known).transpose()?.unwrap_or_default();
        let files = self.paths.iter().map(|path| files(path)).collect::<Result<Vec<_>>>()?.concat();
        let sources = self.read_sources(&files);
        let cluster = context.cluster;
        let blank = cluster.lead(|| self.create_row_template())?;
        let named_files = [&self.best_known, &self.flags.model, &self.flags.init].into_iter().flatten();
        let inputs = list_inputs(files.iter().chain(named_files), &self.reading);
        // Only the leader has the file.
        let mut results = None;
        let previous_rows = cluster.lead(|| {
            results =
                self.output.as_ref().map(|path| ResultsFile::open(path, &inputs, &blank)).transpose()?;
            Ok(results.as_ref().map_or(Vec::new(), |results| results.previous_rows.clone()))
        })?;
        let save_rows =
            |rows: &[Row]| cluster.lead(|| results.iter().try_for_each(|results| results.save(rows)));
        let stop = stop_on_signal()?;
        let done: HashMap<_, _> = previous_rows
            .iter()
            .filter(|row| row.cost.is_some())
            .map(|row| (RunKey::new(row), row))
            .collect();
        let seeds = || (0..self.seeds as u64).map(|step| self.flags.seed.wrapping_add(step));
        let runs: Vec<_> =
            sources.iter().flat_map(|source| seeds().map(move |seed| (source, seed))).collect();
        let (mut rows, mut saved) = (Vec::new(), Instant::now());
        context.text(Row::HEADER)?;
        for wave in runs.chunks(cluster.size()) {
            let own = wave.get(cluster.rank()).map(|&(source, seed)| {
                self.row(context, source, Row { seed, ..blank.clone() }, &done, &stop)
            });
            let (wave, interrupted): (Vec<_>, Vec<_>) =
                cluster.gather((own, stop.is_requested())).into_iter().unzip();
            if interrupted.contains(&true) {
                save_rows(&rows)?;
                return Err(Error::Failure(format!(
                    "interrupted after {} of {} runs",
                    rows.len(),
                    runs.len()
                )));
            }
            for mut row in wave.into_iter().flatten() {
                row.best_known = best_known.get(&row.instance).copied().or(row.best_known);
                let gap = |cost: Option<f64>| Some(100.0 * (cost? / row.best_known? - 1.0));
                (row.initial_gap, row.gap) = (gap(row.initial_cost), gap(row.cost));
                context.text(row.markdown())?;
                rows.push(row);
            }
            if cluster.agree(saved.elapsed() >= SAVE_EVERY) || rows.len() == runs.len() {
                save_rows(&rows)?;
                saved = Instant::now();
            }
        }
        let json = json!({
            "method": self.method, "instances": rows,
            "mean_cost": mean(&rows, |row| row.cost), "mean_seconds": mean(&rows, |row| row.seconds),
            "mean_initial_gap": mean(&rows, |row| row.initial_gap), "mean_gap": mean(&rows, |row| row.gap),
        });
        context.finish(format!("\n{}", summary(&rows)), &json)?;
        let failures: Vec<_> = rows.iter().filter(|row| row.cost.is_none()).collect();
        failures.first().map_or(Ok(()), |first| {
            Err(Error::Input(format!(
                "{} of {} runs failed. The first: {}",
                failures.len(),
                rows.len(),
                first.error
            )))
        })
    }

    fn read_sources<'a>(&self, files: &'a [PathBuf]) -> Vec<Source<'a>> {
        // A bad set fails again in its turn, and so gets its row.
        let read_file = |file: &'a PathBuf| match self.reading.read_set(file) {
            Ok(Some(entries)) => {
                entries.into_iter().map(|entry| Source { file, entry: Some(entry.into()) }).collect()
            }
            _ => vec![Source { file, entry: None }],
        };
        files.iter().flat_map(read_file).collect()
    }

    /// The columns that all rows share.
    fn create_row_template(&self) -> Result<Row> {
        Ok(Row {
            settings: self.settings()?,
            hardware: hardware(),
            model_checksum: self.compute_model_checksum()?,
            binary_checksum: compute_file_checksum(&std::env::current_exe().map_err(Error::failure)?)?,
            ..Row::default()
        })
    }

    fn compute_model_checksum(&self) -> Result<String> {
        self.flags.model.as_deref().map_or(Ok(String::new()), compute_file_checksum)
    }

    /// The flags that a result depends on.
    fn settings(&self) -> Result<String> {
        let Self { flags, reading, method, reconstruct, solve, construct, .. } = self;
        let given = [
            ("reconstruct", *reconstruct != Reconstruct::default()),
            ("solve", *solve != Solve::default()),
            ("construct", *construct != Settings::default()),
        ];
        if given.iter().any(|(own, is_given)| *is_given && own != method) {
            return Err(Error::Input(format!("one of the flags is not for --method {method}")));
        }
        let some = |count: usize| Some(count).filter(|&count| count > 0);
        let show = |value: &dyn std::fmt::Debug| {
            format!("{value:?}").trim_start_matches("Some(").trim_matches(['(', ')']).to_owned()
        };
        let all = [
            ("time-limit", show(&flags.time_limit.map(|limit| limit.as_secs_f64()))),
            ("iters", show(&flags.iters)),
            ("init", show(&flags.init)),
            ("model", show(&flags.model)),
            ("device", show(&flags.device).to_lowercase()),
            ("regions", show(&reconstruct.regions).to_lowercase()),
            ("policy", show(&reconstruct.policy).to_lowercase()),
            ("guide", show(&solve.guide).to_lowercase()),
            ("starts", show(&construct.starts)),
            ("augment", show(&construct.augment.then_some(()))),
            ("samples", show(&some(construct.samples))),
            ("prompts", show(&some(construct.prompts))),
            ("active-search", show(&some(construct.active_search))),
            ("split-deliveries", show(&construct.split_deliveries.then_some(()))),
            ("capacity", show(&reading.capacity)),
            ("depot", show(&reading.depot)),
            ("matrix", show(&reading.matrix)),
            ("vehicles", show(&reading.vehicles)),
            ("distances", show(&reading.distances).to_lowercase()),
            ("column", show(&Some(&reading.columns).filter(|columns| !columns.is_empty()))),
            ("ignore-column", show(&Some(&reading.ignored_columns).filter(|columns| !columns.is_empty()))),
            ("keep-outliers", show(&reading.keep_outliers.then_some(()))),
            ("no-road", show(&reading.no_road)),
            ("directions", show(&reading.directions)),
            ("matrix-labels", show(&reading.matrix_labels)),
            ("decimal", show(&reading.decimal)),
        ];
        let given = all
            .into_iter()
            .filter(|(_, value)| !["None", "none", "auto", "mixed", "model"].contains(&&value[..]));
        Ok(given.fold(format!("lsolve {} {method}", env!("CARGO_PKG_VERSION")), |line, (flag, value)| {
            format!("{line} --{flag} {value}").trim_end().into()
        }))
    }

    /// From a run, or from those that are `done`.
    fn row(
        &self,
        context: &Context,
        source: &Source,
        mut row: Row,
        done: &HashMap<RunKey, &Row>,
        stop: &Stop,
    ) -> Row {
        match with_peak_memory(|| self.measure(context, source, done, stop, &mut row)) {
            (Ok(false), _) => {}
            (Ok(true), peak_mib) => row.peak_mib = peak_mib,
            (Err(cause), _) => row.error = cause.to_string(),
        }
        row
    }

    /// Reads a file as its best known cost assumes.
    fn read(&self, context: &Context, file: &Path, row: &mut Row) -> Result<Instance> {
        row.instance = instance_name(file);
        let mut instance = context.read(Some(file), &self.reading)?;
        if let Some(known) = recognise(&instance) {
            let distances = if known.exact && self.reading.distances == Distances::Auto {
                Distances::Exact
            } else {
                self.reading.distances
            };
            let vehicles = self.reading.vehicles.or(known.vehicles.filter(|_| self.method == "solve"));
            if (distances, vehicles) != (self.reading.distances, self.reading.vehicles) {
                instance =
                    context.read(Some(file), &Reading { distances, vehicles, ..self.reading.clone() })?;
            }
            let is_comparable = known.exact == (distances == Distances::Exact)
                && (vehicles == known.vehicles || self.reading.vehicles.is_none());
            (row.set, row.best_known) = (known.set.clone(), is_comparable.then_some(known.best_known));
        }
        Ok(instance)
    }

    /// Fills `row` by a run, and returns true; or from those that are `done`.
    fn measure(
        &self,
        context: &Context,
        source: &Source,
        done: &HashMap<RunKey, &Row>,
        stop: &Stop,
        row: &mut Row,
    ) -> Result<bool> {
        let started = Instant::now();
        row.file = source.file.canonicalize().unwrap_or_default().display().to_string();
        let instance = match &source.entry {
            None => &self.read(context, source.file, row)?,
            Some(entry) => {
                (row.instance, row.best_known) = (entry.instance.name.clone(), entry.reference);
                &entry.instance
            }
        };
        let method: &dyn Method = match &self.method[..] {
            "solve" => &self.solve,
            "construct" => &self.construct,
            _ => &self.reconstruct,
        };
        row.problem = Some(instance.problem());
        row.nodes = instance.nodes();
        let initial_solutions = &method.read_initial_solutions(&self.flags, &[instance])?;
        row.checksum = compute_input_checksum(instance, initial_solutions);
        if let Some(&done) = done.get(&RunKey::new(row)) {
            let Row { instance, file, best_known, .. } = std::mem::take(row);
            *row = Row { instance, file, best_known, ..done.clone() };
            return Ok(false);
        }
        let flags = &Flags { seed: row.seed, ..self.flags.clone() };
        let job =
            Job { initial_solutions, started, cluster: context.cluster.apart(), ..context.job(flags, stop) };
        let answer = method.run(&job, instance)?;
        // Each run loads the model anew, and a trainer may be writing it.
        if self.compute_model_checksum()? != row.model_checksum {
            return Err(Error::input("the file of --model changed during the benchmark"));
        }
        if let Some(violation) = instance.violation(&answer.solution) {
            return Err(Error::Failure(violation));
        }
        [row.cost, row.initial_cost] =
            [instance.cost(&answer.solution), answer.initial_cost].map(|cost| instance.length(cost).as_f64());
        (row.iterations, row.device) = (answer.work.iterations, answer.device.into());
        row.seconds = Some(started.elapsed().as_secs_f64());
        Ok(true)
    }
}

fn files(path: &Path) -> Result<Vec<PathBuf>> {
    let Some(set) = path.to_str().filter(|name| !path.exists() && list_sets().contains(name)) else {
        return instance_files(path);
    };
    let folder = cache_folder(set)?;
    let files: Vec<_> =
        CATALOGUE.iter().filter(|known| known.set == set).map(|known| known.path_in(&folder)).collect();
    if files.iter().all(|file| file.exists()) {
        Ok(files)
    } else {
        Err(Error::Input(format!("the set {set} is not complete here: run `lsolve fetch {set}`")))
    }
}

fn read_best_known(path: &Path) -> Result<HashMap<String, f64>> {
    #[derive(serde::Deserialize)]
    struct Reference {
        name: String,
        #[serde(deserialize_with = "Option::deserialize")]
        best_known: Option<f64>,
    }
    let reader = csv::ReaderBuilder::new().trim(csv::Trim::All).from_path(path);
    let entries =
        reader.and_then(|reader| reader.into_deserialize().collect::<csv::Result<Vec<Reference>>>());
    let entries = entries.map_err(|cause| Error::in_file(path, cause))?;
    Ok(entries.into_iter().filter_map(|entry| Some((entry.name, entry.best_known?))).collect())
}
