//! What `solve`, `reconstruct` and `construct` print.

use std::fmt::{self, Display};

use lsolve::Result;
use lsolve::io::Entry;
use lsolve::job::{Answer, Work};
use lsolve::problem::Solution;
use serde::Serialize;
use serde_json::Number;

use super::Context;

/// Costs are in the file's units, and the gap is to the file's own reference, in percent.
#[derive(Serialize)]
struct InstanceSummary<'a> {
    instance: &'a str,
    nodes: usize,
    cost: Number,
    initial_cost: Number,
    routes: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    gap: Option<f64>,
    #[serde(flatten)]
    work: Work,
    #[serde(skip)]
    has_fleet: bool,
}

/// The means are over `instances`, which are those with an answer.
#[derive(Serialize)]
struct SetSummary<'a> {
    instance: String,
    /// With those that have no answer.
    instance_count: usize,
    nodes: Option<usize>,
    cost: Option<f64>,
    gap: Option<f64>,
    initial_cost: Option<f64>,
    iterations: Option<usize>,
    decode_steps: Option<usize>,
    instances: Vec<InstanceSummary<'a>>,
}

#[derive(Serialize)]
struct RunSummary<S> {
    #[serde(flatten)]
    result: S,
    interrupted: bool,
    seconds: f64,
    device: Option<&'static str>,
}

/// `answers` has an element for each of `entries`. A single entry must have an answer.
pub fn print_summary(
    context: &Context,
    entries: &[Entry],
    answers: &[Option<Answer>],
    interrupted: bool,
) -> Result<()> {
    let rows: Vec<_> = entries
        .iter()
        .zip(answers)
        .filter_map(|(entry, answer)| Some(InstanceSummary::new(entry, answer.as_ref()?)))
        .collect();
    let seconds = context.started.elapsed().as_secs_f64();
    let device = answers.iter().flatten().next_back().map(|answer| answer.device);
    if entries.len() == 1 {
        RunSummary { result: &rows[0], interrupted, seconds, device }.print(context)
    } else {
        RunSummary { result: SetSummary::new(rows, entries.len()), interrupted, seconds, device }
            .print(context)
    }
}

impl<S: Serialize + Display> RunSummary<S> {
    fn print(&self, context: &Context) -> Result<()> {
        let device = self.device.map_or(String::new(), |device| format!(" on {device}"));
        context.finish(format_args!("{} in {:.2} s{device}", self.result, self.seconds), self)
    }
}

impl<'a> InstanceSummary<'a> {
    fn new(entry: &'a Entry, answer: &Answer) -> Self {
        let instance = &entry.instance;
        let cost = instance.length(instance.cost(&answer.solution));
        let reference = entry.reference.filter(|&reference| reference > 0.0);
        Self {
            instance: &instance.name,
            nodes: instance.nodes(),
            gap: cost.as_f64().zip(reference).map(|(cost, reference)| 100.0 * (cost / reference - 1.0)),
            cost,
            initial_cost: instance.length(answer.initial_cost),
            routes: if let Solution::Routes(routes) = &answer.solution { routes.routes().len() } else { 1 },
            work: answer.work,
            has_fleet: instance.fleet().is_some(),
        }
    }
}

impl Display for InstanceSummary<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {} nodes, ", self.instance, self.nodes)?;
        if self.has_fleet {
            write!(out, "{} routes, ", self.routes)?;
        }
        write!(out, "cost {} from {}, ", self.cost, self.initial_cost)?;
        match self.work.rollouts {
            Some(rollouts) => write!(out, "{rollouts} rollouts"),
            None => write!(out, "{} iterations", self.work.iterations),
        }
    }
}

impl<'a> SetSummary<'a> {
    fn new(rows: Vec<InstanceSummary<'a>>, instance_count: usize) -> Self {
        let compute_mean = |get_value: fn(&InstanceSummary) -> Option<f64>| {
            let total = rows.iter().map(get_value).sum::<Option<f64>>()?;
            (!rows.is_empty()).then(|| total / rows.len() as f64)
        };
        Self {
            instance: if rows.len() == instance_count {
                format!("{instance_count} instances")
            } else {
                format!("{} of {instance_count} instances", rows.len())
            },
            instance_count,
            nodes: rows.iter().map(|row| row.nodes).max(),
            cost: compute_mean(|row| row.cost.as_f64()),
            gap: compute_mean(|row| row.gap),
            initial_cost: compute_mean(|row| row.initial_cost.as_f64()),
            iterations: rows.iter().map(|row| row.work.iterations).min(),
            decode_steps: rows.iter().map(|row| row.work.decode_steps).sum(),
            instances: rows,
        }
    }
}

impl Display for SetSummary<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.instances.iter().try_for_each(|row| writeln!(out, "{row}"))?;
        write!(out, "{}", self.instance)?;
        self.cost.iter().try_for_each(|cost| write!(out, ": mean cost {cost:.4},"))?;
        self.gap.iter().try_for_each(|gap| write!(out, " mean gap {gap:.3}%,"))
    }
}
