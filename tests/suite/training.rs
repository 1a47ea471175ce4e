//! Self-improved training, through the binary.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use lsolve::io::{Entry, Reading, Store};

use crate::common::*;

const TINY: &str = "--width 16 --layers 1 --feed-forward 32 --batch 64 --rate 0.01 --distribution uniform";

#[test]
fn training_from_nothing_improves_its_labels_and_beats_the_control() {
    for (problem, file, fleet) in [("tsp", "a.tsp", ""), ("cvrp", "a.vrp", "--route-size 40")] {
        let sandbox = Sandbox::new();
        let report = sandbox.json(&format!(
            "train-sit --problem {problem} {fleet} {TINY} --size 300 --count 16 --rounds 8 -o m"
        ));
        assert_eq!(report["model_round"], 8, "validation noise must not select an earlier round");
        let (loss, gap) = (series(&report, "loss"), series(&report, "validation_gap"));
        assert!(loss[7] < 0.6 * loss[0], "{report}");
        // So small a TSP network improves at windows, but not yet at the whole tours that validation builds.
        assert!(problem == "tsp" || gap[7] < gap[0], "{report}");
        assert!(series(&report, "label_gain").iter().sum::<f64>() > 2.0, "{report}");

        sandbox.json(&format!("generate --problem {problem} {fleet} --size 2000 --seed 77 -o {file}"));
        let cost =
            |flags: &str| sandbox.json(&format!("reconstruct {file} --iters 10 {flags}"))["cost"].as_i64();
        assert!(cost("--model m") < cost("--policy nearest"), "{problem}");
    }
}

#[test]
fn polished_labels_are_far_better_after_one_round() {
    for problem in ["tsp", "cvrp"] {
        let sandbox = Sandbox::new();
        let line = format!(
            "train-sit --problem {problem} {TINY} --size 200 --count 4 --rounds 2 --plot m.svg --overwrite -o m"
        );
        let gains = |flag| series(&sandbox.json(&format!("{line} {flag}")), "label_gain");
        let (polished, pure) = (gains("--polish"), gains(""));
        assert!(polished[0] > 3.0 && polished[0] > pure[0] + pure[1], "{polished:?} and {pure:?}");
        assert_eq!(sandbox.read("m.svg").matches("#1f6fb4").count(), 4, "two curves with their dots");
    }
}

#[test]
fn the_paper_preset_learns_too() {
    for problem in ["tsp", "cvrp"] {
        let flags =
            "--preset paper --representatives 3 --longest-segment 10 --size 30 --count 100 --rounds 5";
        let loss = series(
            &Sandbox::new().json(&format!("train-sit --problem {problem} {TINY} {flags} -o m")),
            "loss",
        );
        assert!(loss[4] < 0.8 * loss[0], "{problem}: {loss:?}");
    }
}

#[test]
fn a_seed_and_a_round_count_repeat_at_any_thread_count() {
    let sandbox = Sandbox::new();
    let weights = |threads: usize| {
        let flags = "--width 16 --layers 1 --size 60 --count 6 --rounds 3 --batch 200";
        sandbox.json(&format!("train-sit --problem cvrp {flags} --threads {threads} -o m{threads}"));
        std::fs::read(sandbox.path(format!("m{threads}"))).unwrap()
    };
    assert!(weights(1) == weights(3));
}

#[test]
fn a_killed_run_resumes_and_is_not_overwritten_by_mistake() {
    let (sandbox, line) =
        (Sandbox::new(), format!("train-sit --problem tsp {TINY} --size 100 --count 8 --rounds 100000 -o m"));
    let mut child = sandbox.command(&line).stderr(Stdio::piped()).spawn().unwrap();
    let mut progress = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(progress.any(|line| line.unwrap().starts_with("round 2")));
    child.kill().unwrap();
    child.wait().unwrap();
    let done = 2 + progress.count();

    sandbox.refuses(&line, &["m.checkpoint", "--resume"]);
    sandbox.refuses("train-sit --problem cvrp --resume -o m", &["m.checkpoint", "TSP"]);
    let report = sandbox.json(&format!("train-sit --problem tsp --resume --rounds {} -o m", done + 3));
    let (rounds, samples) = (series(&report, "round"), series(&report, "samples"));
    assert!(
        rounds[0] > done as f64 && rounds[rounds.len() - 1] == (done + 3) as f64,
        "{rounds:?} after {done}"
    );
    assert_eq!(samples[0], rounds[0] * (samples[1] - samples[0]), "the optimiser's count goes on");
}

#[test]
fn a_run_too_short_to_learn_leaves_the_old_model_alone() {
    let sandbox = Sandbox::new();
    sandbox.write("m", "an earlier model");
    let output = sandbox
        .command("train-sit --problem tsp --size 50 --time-limit 1e-9 --overwrite -o m")
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_eq!(std::fs::read_to_string(sandbox.path("m")).unwrap(), "an earlier model");
}

#[test]
fn a_model_can_be_tuned_on_the_users_own_instances() {
    let sandbox = Sandbox::new();
    sandbox.json("generate --problem tsp --size 100 --count 3 --distribution lattice -o own");
    let report =
        sandbox.json("train-sit --problem tsp --from @models/tsp.safetensors --data own --rounds 1 -o m");
    assert!(series(&report, "label_gain")[0] > 1.0, "a trained model needs no warm-up");
    assert!(
        std::fs::read(sandbox.path("m")).unwrap()
            != std::fs::read(in_repository("models/tsp.safetensors")).unwrap()
    );

    sandbox.refuses("train-sit --problem cvrp --data own -o n", &["lattice100", "CVRP instances"]);
    sandbox.refuses("train-sit --problem tsp --width 20 -o n", &["width is 20"]);
    sandbox.refuses("train-sit --problem tsp -o nowhere/n", &["nowhere/n", "cannot write"]);
    sandbox.refuses("train-sit --problem tsp --resume -o n", &["n.checkpoint", "cannot resume"]);
}

#[test]
fn data_may_be_any_file_that_solve_reads() {
    let sandbox = Sandbox::new();
    let rows: String = (0..12).map(|row| format!("{},{}\n", row * row % 17, row * 5 % 13)).collect();
    sandbox.write("plane.csv", format!("x,y\n{rows}"));
    let tour = "0 0 1 0 2 0 3 0 3 1 2 1 1 1 0 1 output 1 2 3 4 5 6 7 8 1\n";
    sandbox.write("set.txt", tour.repeat(3));
    let stops: Vec<_> = include_str!("../../datasets/stops.csv").lines().take(16).collect();
    sandbox.write("stops.csv", stops.join("\n"));
    let line = "train-sit --width 16 --layers 1 --feed-forward 16 --batch 16 --rounds 1";
    for (problem, path, capacity, instance_count) in [
        ("tsp", sandbox.path("plane.csv"), None, 1),
        ("tsp", sandbox.path("set.txt"), None, 3),
        ("cvrp", in_repository("tests/cases/training.npz").into(), None, 2),
        ("cvrp", sandbox.path("stops.csv"), Some("20"), 1),
    ] {
        let capacity_flag = capacity.map_or(String::new(), |capacity| format!("--capacity {capacity}"));
        let flags = format!("--problem {problem} --data {} {capacity_flag} -o m", path.display());
        sandbox.json(&format!("{line} {flags} --overwrite"));
        sandbox.json(&format!("{line} {flags} --resume"));
        let reading = Reading { capacity: capacity.map(Into::into), ..Reading::default() };
        let entries = reading.read_all(Some(&path), drop).unwrap();
        let store = Store::open(&sandbox.write(
            &format!("copy-{}", path.file_name().unwrap().display()),
            std::fs::read(sandbox.path("m.store")).unwrap(),
        ))
        .unwrap();
        assert_eq!(store.count(), instance_count);
        for (index, Entry { instance: expected, .. }) in entries.iter().enumerate() {
            let (actual, _) = store.get(index).unwrap();
            assert_eq!(
                (actual.points(), actual.metric(), actual.fleet()),
                (expected.points(), expected.metric(), expected.fleet())
            );
        }
    }
    let line = format!("{line} --problem cvrp");
    sandbox
        .refuses(&format!("{line} --data stops.csv --capacity 21 --resume -o m"), &["cannot change --data"]);
    sandbox.refuses(&format!("{line} --data stops.csv --capacity 20 --vehicles 9 -o n"), &["vehicles"]);
    sandbox.refuses(&format!("{line} --depot north -o n"), &["--depot", "corner"]);
    for flags in ["--index 0", "--distances exact --size 20"] {
        let output = sandbox.command(&format!("{line} {flags} -o n")).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{flags} needs --data");
    }
}
