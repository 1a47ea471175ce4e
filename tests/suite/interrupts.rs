//! Signals and stop requests during a set of instances.

use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use lsolve::construct::Settings;
use lsolve::job::{Answer, Flags, Job, Method, Reconstruct, SILENCE, Solve};
use lsolve::problem::{Instance, Problem};
use lsolve::{Device, Stop};
use serde_json::Value;

use crate::common::*;

/// Waits for the thread of the signal handler, which shows that it is installed.
pub fn send_signal(child: &Child, signal: &str) {
    let list_threads = || std::fs::read_dir(format!("/proc/{}/task", child.id())).unwrap().flatten();
    while !list_threads().any(|thread| {
        std::fs::read_to_string(thread.path().join("comm")).is_ok_and(|name| name.trim() == "ctrl-c")
    }) {
        std::thread::sleep(Duration::from_millis(50));
    }
    assert!(
        Command::new("sh").arg("-c").arg(format!("kill {signal} {}", child.id())).status().unwrap().success()
    );
}

fn run_set(
    method: &dyn Method,
    flags: &Flags,
    instances: &[Instance],
    stop: &Stop,
    progress: &(dyn Fn(f64, f64) + Sync),
) -> Vec<Option<Answer>> {
    let job = Job {
        flags,
        initial_solutions: &[],
        started: Instant::now(),
        reserve: Duration::ZERO,
        stop,
        cluster: Default::default(),
        notes: &SILENCE,
        progress,
    };
    method.run_all(&job, &instances.iter().collect::<Vec<_>>()).unwrap()
}

#[test]
fn only_the_instances_that_finished_have_an_answer() {
    let instances: Vec<_> = (0..4).map(|seed| uniform(Problem::Tsp, 40, seed)).collect();
    let flags = Flags { iters: Some(2), device: Device::Cpu, ..Flags::default() };
    for method in [&Solve::default() as &dyn Method, &Reconstruct::default()] {
        let stop = Stop::default();
        let finished_count = AtomicUsize::new(0);
        let stop_in_third_instance = |fraction: f64, _| {
            if finished_count.fetch_add(usize::from(fraction >= 1.0), Ordering::Relaxed) == 2 {
                stop.request();
            }
        };
        let answers = run_set(method, &flags, &instances, &stop, &stop_in_third_instance);
        assert_eq!(answers.iter().map(Option::is_some).collect::<Vec<_>>(), [true, true, false, false]);
    }
}

/// The run without split deliveries comes second, and a stop during it must not cost the answers of the first.
#[test]
fn construct_keeps_its_answers_wherever_the_stop_falls() {
    let instances: Vec<_> = (0..200).map(|seed| uniform(Problem::Cvrp, 12, seed)).collect();
    let flags = Flags { device: Device::Cpu, ..Flags::default() };
    let settings = Settings { split_deliveries: true, ..Settings::default() };
    let started = Instant::now();
    run_set(&settings, &flags, &instances, &Stop::default(), &|_, _| ());
    let full_duration = started.elapsed();
    for fraction in [0.0, 0.3, 0.8] {
        let stop = Stop::default();
        let answers = std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(full_duration.mul_f64(fraction));
                stop.request();
            });
            run_set(&settings, &flags, &instances, &stop, &|_, _| ())
        });
        let rollout_counts: Vec<_> = answers.iter().map(|answer| answer.as_ref()?.work.rollouts).collect();
        assert_eq!(rollout_counts.len(), instances.len());
        assert!(!rollout_counts.contains(&Some(24)) || !rollout_counts.contains(&None), "{rollout_counts:?}");
    }
}

#[test]
fn an_interrupted_set_exits_1_and_keeps_the_initial_solutions_in_its_output() {
    let sandbox = Sandbox::new();
    sandbox.write("set.txt", "0 0 0 3 4 3 4 0 2 5 output 1 2 5 3 4 1\n".repeat(3));
    sandbox.json("solve set.txt -o out.json");
    let expected = sandbox.read("out.json");
    let mut command =
        sandbox.command("reconstruct set.txt --iters 1000000000 --init out.json -o out.json --json");
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    send_signal(&child, "-TERM");
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    let result: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(result["interrupted"], true);
    assert_eq!(result["instance"], "0 of 3 instances");
    assert!(result["gap"].is_null() && result["cost"].is_null());
    assert_eq!(sandbox.read("out.json"), expected);
}
