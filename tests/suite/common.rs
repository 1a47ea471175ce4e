//! Instances, oracles and ways to run the binary.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use lsolve::construct::{self, Construction};
use lsolve::device::Processor;
use lsolve::nn::Architecture;
use lsolve::policy::{Config, Model, Policy, Preset, pointer};
use lsolve::problem::{Cost, Distribution, Fleet, Generator, Instance, Metric, Node, Problem, Solution};
use lsolve::random::{Random, stream};
use lsolve::reconstruct::{Outcome, Reconstruction, Settings};
use lsolve::region::Regions;
use lsolve::spatial::Plane;
use lsolve::start::Start;
use lsolve::stop::Stop;
use rand::prelude::*;

pub const PROBLEMS: [Problem; 2] = [Problem::Tsp, Problem::Cvrp];

pub fn uniform(problem: Problem, size: usize, seed: u64) -> Instance {
    let generator = Generator::new(problem, Distribution::Uniform, size);
    Generator { route_size: Some(10.0), ..generator }.generate(seed, 0).unwrap()
}

/// Points on a small grid, so that many are equal or collinear. A CVRP has any depot and little room to spare.
pub fn awkward(problem: Problem, nodes: usize, random: &mut Random) -> Instance {
    let sides = [(); 2].map(|()| *[1, 3, 10, 1000].choose(random).unwrap());
    let points = (0..nodes).map(|_| sides.map(|side| f64::from(10 * random.random_range(0..side)))).collect();
    let instance = Instance::new("awkward", points, Metric::Rounded).unwrap();
    if problem == Problem::Tsp {
        return instance;
    }
    let (depot, capacity) =
        (random.random_range(0..nodes as Node), *[1, 5, 30, 1 << 40].choose(random).unwrap());
    let most = 1.max(capacity / random.random_range(1..8));
    let demands = (0..nodes as Node)
        .map(|node| if node == depot { 0 } else { random.random_range(0..=most) })
        .collect();
    instance.with_fleet(Fleet::new(depot, capacity, demands)).unwrap()
}

pub fn untrained(
    problem: Problem,
    preset: Preset,
    [width, layers, feed_forward, representatives]: [usize; 4],
) -> Model {
    let config = Config { width, layers, feed_forward, representatives, ..Config::new(problem, preset) };
    Model::untrained(config, &mut stream(7, &[])).unwrap()
}

pub fn start(instance: &Instance) -> Solution {
    Start::Auto.build(instance, &Plane::new(instance), &mut stream(1, &[])).unwrap()
}

pub fn reconstruct(instance: &Instance, policy: &Policy, iterations: usize, regions: Regions) -> Outcome {
    let (plane, settings) = (&Plane::new(instance), Settings { iterations, regions, seed: 1 });
    Reconstruction { instance, plane, policy, settings, stop: &Stop::default(), cluster: Default::default() }
        .run(start(instance), |_| ())
        .unwrap()
}

pub fn solve(
    instance: &Instance,
    start: Option<Solution>,
    iterations: usize,
    workers: usize,
) -> lsolve::Result<Solution> {
    let settings = lsolve::solve::Settings { iterations: Some(iterations), workers, seed: 1 };
    Ok(lsolve::solve::Solver { instance, settings, guide: None, stop: &Stop::default() }
        .run(start, |_, _| ())?
        .solution)
}

/// Checks a solution without the crate's own checks, and returns its cost.
pub fn audit(instance: &Instance, solution: &Solution) -> Cost {
    let (cycles, mut seen): (Vec<Vec<Node>>, Vec<Node>) = match (solution, instance.fleet()) {
        (Solution::Tour(tour), None) => (vec![tour.order().to_vec()], tour.order().to_vec()),
        (Solution::Routes(routes), Some(fleet)) => {
            for route in routes.routes() {
                assert!(
                    route.iter().map(|&node| fleet.demands[node as usize]).sum::<i64>() <= fleet.capacity
                );
            }
            let cycles = routes.routes().iter().map(|route| [&[fleet.depot], &route[..]].concat()).collect();
            (cycles, [routes.routes().concat(), vec![fleet.depot]].concat())
        }
        _ => panic!("the solution is for another problem"),
    };
    seen.sort_unstable();
    assert!(seen.into_iter().eq(0..instance.nodes() as Node));
    let length = |cycle: &Vec<Node>| {
        (0..cycle.len()).map(|i| instance.distance(cycle[i], cycle[(i + 1) % cycle.len()])).sum::<Cost>()
    };
    cycles.iter().map(length).sum()
}

/// The optimal tour's cost, by dynamic programming over subsets.
pub fn optimum(instance: &Instance) -> Cost {
    let others = instance.nodes() - 1;
    let distance = |a: usize, b: usize| instance.distance(a as Node, b as Node);
    let mut best = vec![vec![Cost::MAX / 2; others]; 1 << others];
    for set in 1..best.len() {
        for last in (0..others).filter(|last| set >> last & 1 == 1) {
            let rest = set ^ 1 << last;
            let ways = (0..others)
                .filter(|before| rest >> before & 1 == 1)
                .map(|before| best[rest][before] + distance(before, last));
            best[set][last] = ways.min().unwrap_or(distance(others, last));
        }
    }
    (0..others).map(|last| best[best.len() - 1][last] + distance(last, others)).min().unwrap_or(0)
}

pub fn in_repository(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// A folder to run the binary in.
pub struct Sandbox(tempfile::TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        std::fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// A word of `line` that starts with `@` is a path in the repository.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lsolve"));
        let words =
            line.split_whitespace().map(|word| word.strip_prefix('@').map_or(word.to_owned(), in_repository));
        command.args(words).current_dir(self.0.path()).env("LSOLVE_CACHE", self.path("cache"));
        command
    }

    pub fn json(&self, line: &str) -> serde_json::Value {
        parse(&self.command(line).arg("--json").output().unwrap())
    }

    /// Asserts exit code 2 and a one-line message that holds all of `words`, in any letter case.
    pub fn refuses(&self, line: &str, words: &[&str]) {
        let output = self.command(line).arg("--quiet").output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr).to_lowercase();
        assert_eq!((output.status.code(), message.lines().count()), (Some(2), 1), "{line}: {message}");
        assert!(words.iter().all(|word| message.contains(&word.to_lowercase())), "{line}: {message}");
    }
}

pub fn parse(output: &Output) -> serde_json::Value {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// The folder of the public instances, if it was given.
pub fn public_folder() -> Option<PathBuf> {
    std::env::var_os("LSOLVE_INSTANCES").map(PathBuf::from).or_else(|| {
        eprintln!("skipped: LSOLVE_INSTANCES is not set");
        None
    })
}

/// An Attention Model whose weights, the norms' too, are far from even.
pub fn small_model(
    problem: Problem,
    [width, layers]: [usize; 2],
    split_deliveries: bool,
    prompts: bool,
) -> pointer::Model {
    let (sizes, distributions) = ([20; 2], vec![Distribution::Uniform]);
    let config = pointer::Config {
        problem,
        width,
        layers,
        feed_forward: 32,
        nearness: 0.7,
        split_deliveries,
        prompts,
        sizes,
        distributions,
    };
    let random = &mut stream(width as u64, &[]);
    let mut model = pointer::Model::untrained(config, random).unwrap();
    for parameter in model.network.graph().parameters() {
        model.weights[parameter.range.clone()]
            .iter_mut()
            .for_each(|weight| *weight += random.random_range(-0.1..0.1));
    }
    model
}

pub fn construct(
    model: &pointer::Model,
    processor: &Processor,
    instances: &[Instance],
    settings: construct::Settings,
) -> Vec<construct::Outcome> {
    let encoder = &pointer::Encoder::checked(model, processor).unwrap();
    Construction { encoder, settings, seed: 1, stop: &Stop::default() }
        .run(&instances.iter().collect::<Vec<_>>())
        .unwrap()
}

pub fn series(report: &serde_json::Value, key: &str) -> Vec<f64> {
    report["rounds"].as_array().unwrap().iter().map(|round| round[key].as_f64().unwrap()).collect()
}
