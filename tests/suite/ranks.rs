//! Several local ranks under Open MPI's `mpirun`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use lsolve::policy::{Model, pointer};
use serde_json::Value;

use crate::common::*;

const SIT: &str =
    "train-sit --problem tsp --width 16 --layers 1 --feed-forward 32 --size 100 --count 5 --batch 256";

fn launch(sandbox: &Sandbox, ranks: usize, line: &str) -> Command {
    let (own, mut command) = (sandbox.command(line), Command::new("mpirun"));
    command.args("--allow-run-as-root --oversubscribe --bind-to none --timeout 200 --mca btl self,vader --mca pml ob1 -n".split(' '));
    command.arg(ranks.to_string()).arg(own.get_program()).args(own.get_args()).args([
        "--threads",
        "1",
        "--json",
    ]);
    command.current_dir(sandbox.path("")).env("OMPI_MCA_mpi_yield_when_idle", "1").stdin(Stdio::null());
    command
}

fn run(sandbox: &Sandbox, ranks: usize, line: &str) -> Value {
    parse(&launch(sandbox, ranks, line).output().unwrap())
}

#[test]
fn reconstruct_gives_the_same_solution_at_any_rank_count() {
    let sandbox = Sandbox::new();
    for (file, output) in [("uniform2000.tsp", "a.tour"), ("mixed500.vrp", "a.sol")] {
        let [one, two, three] = [1, 2, 3].map(|ranks| {
            let report = run(&sandbox, ranks, &format!("reconstruct @datasets/{file} --iters 8 -o {output}"));
            assert!(report["cost"].as_i64() < report["initial_cost"].as_i64());
            (sandbox.read(output), report["decode_steps"].clone())
        });
        assert!(one == two && one == three);
    }
}

fn assert_close(ours: &[f32], theirs: &[f32], fresh: &[f32]) {
    let distance = |other: &[f32]| ours.iter().zip(other).map(|(a, b)| (a - b).powi(2)).sum::<f32>().sqrt();
    assert!(distance(theirs) < 1e-3 * distance(fresh), "{} of {}", distance(theirs), distance(fresh));
}

#[test]
fn the_first_steps_are_those_of_one_rank() {
    let sandbox = Sandbox::new();
    let sit = |ranks, rate: f32| {
        let line = "train-sit --problem tsp --from @models/tsp.safetensors --size 100 --count 5 --batch 256 --rounds 1 --keep-latest --overwrite -o s";
        (
            series(&run(&sandbox, ranks, &format!("{line} --rate {rate}")), "label_gain"),
            Model::open(&sandbox.path("s")).unwrap().weights,
        )
    };
    // Its batch has two shards, which leaves the third rank without one.
    let rl = |ranks, rate: f32| {
        run(
            &sandbox,
            ranks,
            &format!(
                "train-rl --problem tsp --size 8 --batch 16 --steps 3 --rounds 1 --rate {rate} --overwrite -o r"
            ),
        );
        (Vec::new(), pointer::Model::open(&sandbox.path("r")).unwrap().weights)
    };
    for train in [&sit as &dyn Fn(usize, f32) -> _, &rl] {
        let ((gains, one), (_, fresh)) = (train(1, 0.01), train(1, 1e-9));
        for (other_gains, other) in [2, 3].map(|ranks| train(ranks, 0.01)) {
            assert_eq!(gains, other_gains);
            assert_close(&one, &other, &fresh);
        }
    }
}

#[test]
fn after_a_rank_is_killed_another_count_resumes() {
    let sandbox = Sandbox::new();
    let mut job =
        launch(&sandbox, 2, &format!("{SIT} --rounds 100000 -o m")).stderr(Stdio::piped()).spawn().unwrap();
    let mut rounds = BufReader::new(job.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap)
        .filter(|line| line.starts_with("round"));
    assert!(rounds.nth(1).unwrap().starts_with("round 2"));
    assert!(
        Command::new("pkill")
            .args(["-KILL", "--newest", "-P", &job.id().to_string()])
            .status()
            .unwrap()
            .success()
    );
    let done = 2 + rounds.count();
    assert!(!job.wait().unwrap().success());

    for (ranks, last) in [(3, done + 3), (1, done + 4)] {
        let rounds = series(
            &run(&sandbox, ranks, &format!("train-sit --problem tsp --resume --rounds {last} -o m")),
            "round",
        );
        assert!(
            rounds[0] > done as f64 && rounds[rounds.len() - 1] == last as f64,
            "{rounds:?} after {done}"
        );
    }
}

/// The option keeps `mpirun` from ending the job when a rank exits with an error, which is how `srun` behaves.
#[test]
fn a_failing_rank_aborts_the_others() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("empty")).unwrap();
    sandbox.json("generate --problem tsp --size 20 -o a.tsp");
    let mut command = launch(&sandbox, 1, "reconstruct a.tsp");
    // The second rank has the same arguments, in a directory that lacks the instance.
    command.args([":", "-n", "1", "--wdir"]).arg(sandbox.path("empty")).arg(env!("CARGO_BIN_EXE_lsolve"));
    command.args("reconstruct a.tsp --threads 1 --json".split(' '));
    let output = command.env("OMPI_MCA_orte_abort_on_non_zero_status", "0").output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(message.contains("error: a.tsp"), "{message}");
    assert_eq!(output.status.code(), Some(2));
}

#[test]
fn bench_shares_out_its_runs_and_errors_end_the_job() {
    let sandbox = Sandbox::new();
    sandbox.json("generate --problem tsp --size 60 --count 5 -o set");
    let costs = |report: Value| {
        report["instances"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row["cost"].as_f64().unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        costs(run(&sandbox, 3, "bench set --iters 2 -o a.csv")),
        costs(sandbox.json("bench set --iters 2"))
    );
    assert_eq!(sandbox.read("a.csv").lines().count(), 6);
    let output = launch(&sandbox, 2, &format!("{SIT} -o nowhere/m")).output().unwrap();
    assert!(
        output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains("cannot write")
    );
}
