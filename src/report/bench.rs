//! The results of a benchmark: rows kept as CSV, and tables in Markdown.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::io::{inert, write_atomically};
use crate::problem::{Instance, Problem, Solution};
use crate::{Error, Result};

/// One run, or the reason why there was none. Gaps are in percent of the best known cost.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Row {
    pub set: String,
    pub instance: String,
    pub problem: Option<Problem>,
    pub nodes: usize,
    pub seed: u64,
    pub cost: Option<f64>,
    pub initial_cost: Option<f64>,
    pub best_known: Option<f64>,
    pub initial_gap: Option<f64>,
    pub gap: Option<f64>,
    pub seconds: Option<f64>,
    pub peak_mib: Option<f64>,
    pub iterations: usize,
    pub device: String,
    pub error: String,
    /// Of the instance and its initial solution, so that a resumed run notices a changed file.
    pub checksum: String,
    pub settings: String,
    pub hardware: String,
    /// The canonical path of the instance's file.
    #[serde(default)]
    pub file: String,
    /// Of the file of `--model`, or empty.
    #[serde(default)]
    pub model_checksum: String,
    /// Of the executable, which holds the built-in models.
    #[serde(default)]
    pub binary_checksum: String,
}

fn format_checksum(bytes: &[u8]) -> String {
    format!("{:08x}", crc32fast::hash(bytes))
}

pub fn compute_file_checksum(path: &Path) -> Result<String> {
    Ok(format_checksum(&std::fs::read(path).map_err(|cause| Error::in_file(path, cause))?))
}

/// Covers every field, unlike the catalogue's checksum, which ignores the rounding rule and the cap on vehicles.
pub fn compute_input_checksum(instance: &Instance, initial_solutions: &[Option<Solution>]) -> String {
    format_checksum(&postcard::to_vec(&(instance, initial_solutions)).expect("instances are plain data"))
}

pub fn read_rows(path: &Path) -> Result<Vec<Row>> {
    let rows = csv::Reader::from_path(path).and_then(|reader| reader.into_deserialize().collect());
    rows.map_err(|cause| {
        Error::in_file(
            path,
            format!("these are not the results of a benchmark, so they are left alone: {cause}"),
        )
    })
}

pub fn write_rows(path: &Path, rows: &[Row]) -> Result<()> {
    write_atomically(path, |out| {
        let mut out = csv::Writer::from_writer(out);
        for row in rows {
            out.serialize(Row {
                instance: inert(&row.instance).into(),
                error: inert(&row.error).into(),
                ..row.clone()
            })?;
        }
        out.flush()
    })
}

pub fn mean<'a>(rows: impl IntoIterator<Item = &'a Row>, value: impl Fn(&Row) -> Option<f64>) -> Option<f64> {
    let values: Vec<f64> = rows.into_iter().filter_map(value).collect();
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

fn cell(value: Option<f64>, decimals: usize) -> String {
    value.map_or("-".into(), |value| format!("{value:.decimals$}"))
}

fn escaped(text: &str) -> String {
    text.chars()
        .flat_map(|c| {
            ["\\`*_[]<>|&!".contains(c).then_some('\\'), Some(if c.is_control() { ' ' } else { c })]
        })
        .flatten()
        .collect()
}

impl Row {
    pub const HEADER: &str = "| Instance | Nodes | Seed | Cost | Start gap % | Gap % | Seconds | Peak MiB |\n|---|---|---|---|---|---|---|---|";

    pub fn markdown(&self) -> String {
        let cost = self.cost.map_or_else(
            || escaped(&self.error),
            |cost| cell(Some(cost), if cost.fract() == 0.0 { 0 } else { 3 }),
        );
        format!(
            "| {} | {} | {} | {cost} | {} |",
            escaped(&self.instance),
            self.nodes,
            self.seed,
            figures(&[self])
        )
    }

    /// The size groups of the papers' tables: their rank and their name.
    fn group(&self) -> (usize, &'static str) {
        let (size, groups) = match self.problem {
            Some(Problem::Cvrp) => (
                self.nodes - 1,
                [
                    (200, "up to 200"),
                    (500, "201 to 500"),
                    (1000, "501 to 1K"),
                    (7000, "1K to 7K"),
                    (usize::MAX, "above 7K"),
                ],
            ),
            _ => (
                self.nodes,
                [
                    (200, "up to 200"),
                    (999, "201 to 999"),
                    (5000, "1K to 5K"),
                    (100_000, "5K to 100K"),
                    (usize::MAX, "above 100K"),
                ],
            ),
        };
        groups.into_iter().find(|&(most, _)| size <= most).expect("the last group has no end")
    }
}

/// The mean gaps and time, and the most memory.
fn figures(rows: &[&Row]) -> String {
    let average =
        |value: fn(&Row) -> Option<f64>, decimals| cell(mean(rows.iter().copied(), value), decimals);
    let memory = cell(rows.iter().filter_map(|row| row.peak_mib).reduce(f64::max), 0);
    let seconds =
        average(|row| row.seconds, if rows.iter().all(|row| row.seconds < Some(0.1)) { 4 } else { 2 });
    [average(|row| row.initial_gap, 2), average(|row| row.gap, 3), seconds, memory].join(" | ")
}

/// The means of each set and of its size groups, and how they were measured.
pub fn summary(rows: &[Row]) -> String {
    let mut groups = BTreeMap::<_, Vec<&Row>>::new();
    for row in rows.iter().filter(|row| row.cost.is_some()) {
        let set = if row.set.is_empty() {
            row.problem.map(|problem| problem.to_string()).unwrap_or_default()
        } else {
            row.set.clone()
        };
        groups.entry((set.clone(), false, row.group())).or_default().push(row);
        groups.entry((set, true, (0, "all"))).or_default().push(row);
    }
    let mut text = "| Set | Size | Runs | Mean cost | Start gap % | Gap % | Seconds | Peak MiB |\n|---|---|---|---|---|---|---|---|\n".to_owned();
    for ((set, _, (_, size)), rows) in groups {
        text += &format!(
            "| {set} | {size} | {} | {} | {} |\n",
            rows.len(),
            cell(mean(rows.iter().copied(), |row| row.cost), 2),
            figures(&rows)
        );
    }
    let mut conditions: Vec<_> = rows
        .iter()
        .map(|row| format!("\n`{}` on {}.", row.settings.replace('`', "'"), escaped(&row.hardware)))
        .collect();
    conditions.sort_unstable();
    conditions.dedup();
    text + &conditions.concat()
}

pub fn write_markdown(path: &Path, rows: &[Row]) -> Result<()> {
    write_atomically(path, |out| {
        writeln!(out, "{}\n\n{}", summary(rows), Row::HEADER)?;
        rows.iter().try_for_each(|row| writeln!(out, "{}", row.markdown()))
    })
}

/// A field of a file under /proc, which only Linux has.
fn proc_field(file: &str, key: &str) -> Option<String> {
    let text = std::fs::read_to_string(file).ok()?;
    Some(text.lines().find(|line| line.starts_with(key))?.split_once(':')?.1.trim().to_owned())
}

pub fn hardware() -> String {
    let name = proc_field("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into());
    format!("{name} ({}), {} threads", crate::nn::instruction_set(), rayon::current_num_threads())
}

/// Also returns the most MiB that the process held during `work`, where the system can tell.
pub fn with_peak_memory<T>(work: impl FnOnce() -> T) -> (T, Option<f64>) {
    let reset = std::fs::write("/proc/self/clear_refs", "5");
    let result = work();
    let kib = reset
        .ok()
        .and(proc_field("/proc/self/status", "VmHWM"))
        .and_then(|peak| peak.trim_end_matches(" kB").parse::<f64>().ok());
    (result, kib.map(|kib| (kib / 1024.0).ceil()))
}
