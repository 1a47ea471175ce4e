//! Interrupting and resuming the trainers.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::common::*;
use crate::training_safety::*;

/// Sends `signal` to the run once it has printed a line that starts with `prefix`, and waits for it to end.
/// On a busy machine the earlier invocations may have left no round to print.
fn signal_after_line(sandbox: &Sandbox, line: &str, prefix: &str, signal: &str) {
    let mut child = sandbox.command(line).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut progress = BufReader::new(child.stderr.take().unwrap()).lines();
    _ = progress.any(|text| text.unwrap().starts_with(prefix));
    assert!(Command::new("kill").args([signal, &child.id().to_string()]).status().unwrap().success());
    child.wait().unwrap();
}

#[test]
fn an_interrupted_or_killed_run_gives_the_same_model() {
    let sit = "train-sit --width 16 --layers 1 --feed-forward 16 --size 60 --count 4 --batch 16 --samples-per-step 2";
    let lengthen = |command: &str| command.replace("--steps 4", "--steps 60");
    for command in [
        format!("{sit} --problem tsp"),
        format!("{sit} --problem cvrp --polish"),
        lengthen(RL),
        lengthen(DISTILL),
        lengthen(PROMPTS),
    ] {
        let sandbox = create_sandbox();
        let line = format!("{command} --rounds 6 --seed 5");
        sandbox.json(&format!("{line} -o expected"));
        signal_after_line(&sandbox, &format!("{line} -o m"), "initial", "-TERM");
        for signal in ["-TERM", "-KILL", "-TERM"] {
            signal_after_line(&sandbox, &format!("{line} --resume -o m"), "round", signal);
        }
        sandbox.json(&format!("{line} --resume -o m"));
        assert!(read_bytes(&sandbox, "m") == read_bytes(&sandbox, "expected"), "{command}");
    }
}

/// The state that a kill leaves after a round has stored its labels and before it has written its checkpoint.
#[test]
fn labels_that_are_newer_than_the_checkpoint_are_discarded() {
    let sandbox = Sandbox::new();
    let line =
        "train-sit --problem tsp --width 16 --layers 1 --size 100 --count 4 --batch 16 --rate 0.01 -o m";
    sandbox.json(&format!("{line} --rounds 2"));
    let checkpoint = read_bytes(&sandbox, "m.checkpoint");
    let [first, second] = [(); 2].map(|()| {
        sandbox.write("m.checkpoint", &checkpoint);
        let report = sandbox.json(&format!("{line} --resume --rounds 3"));
        assert!(series(&report, "label_gain")[0] > 0.0);
        read_bytes(&sandbox, "m")
    });
    assert!(first == second);
}

#[test]
fn resume_refuses_each_changed_setting() {
    let sandbox = create_sandbox();
    sandbox.json("generate --problem cvrp --size 12 -o a.vrp");
    let fleet_changes = "--capacity 9,--route-size 3,--depot corner,--demands unit";
    let sit_changes = "--size 13,--count 4,--distribution uniform,--data a.vrp,--preset paper,--width 32,--layers 2,\
        --feed-forward 32,--representatives 2,--longest-segment 9,--iters 3,--samples-per-step 1,--polish";
    let rl_changes = "--size 7,--distribution cluster,--baseline greedy,--rollouts 3,--steps 5,--width 32,\
        --layers 2,--feed-forward 32,--nearness 1,--split-deliveries";
    for (command, resume_command, changes) in
        [(SIT, "train-sit --problem cvrp", sit_changes), (RL, "train-rl", rl_changes)]
    {
        sandbox.json(&format!("{command} --rounds 1 --overwrite -o m"));
        let checkpoint = read_bytes(&sandbox, "m.checkpoint");
        for change in format!("{changes},{fleet_changes},--seed 2,--batch 9,--from teacher").split(',') {
            let flag = change.split(' ').next().unwrap();
            let line = format!("{resume_command} --resume --rounds 2 -o m {change}");
            sandbox.refuses(&line, &[&format!("cannot change {flag}:")]);
        }
        assert!(read_bytes(&sandbox, "m.checkpoint") == checkpoint);
    }
    sandbox.refuses("train-prompts --resume -o m", &["resumed by train-rl"]);

    sandbox.json(&format!("{DISTILL} --rounds 1 -o student"));
    sandbox.refuses("distill --resume --teachers teacher -o student", &["cannot change --teachers"]);
    sandbox.json(&format!("{RL} --rounds 1 --seed 2 --overwrite -o teacher"));
    sandbox.refuses("distill --resume --rounds 2 -o student", &["teacher has changed"]);
}

#[test]
fn resume_applies_a_new_rate() {
    for command in [SIT, RL] {
        let sandbox = Sandbox::new();
        let [default, same, lower] = ["", "--rate 0.003", "--rate 0.001"].map(|flag| {
            sandbox.json(&format!("{command} --rounds 1 --overwrite -o m"));
            sandbox.json(&format!("{command} --rounds 2 --resume -o m {flag}"));
            read_bytes(&sandbox, "m")
        });
        assert!(default == same && default != lower);
    }
}

/// Labelling these instances would take hours.
#[test]
fn the_time_limit_ends_filling_the_store() {
    let sandbox = Sandbox::new();
    let line = "train-sit --problem cvrp --size 2000 --count 10000000 --time-limit 0.3 -o m";
    assert_failure(&sandbox, line, "--time-limit ended the run while it was filling the store");
    assert_eq!(list_files(&sandbox), [""; 0]);
}

#[test]
fn a_run_with_a_reduced_validation_set_resumes_with_the_full_one() {
    for command in [&SIT.replace("cvrp", "tsp"), DISTILL] {
        let sandbox = create_sandbox();
        let reduced = sandbox.json(&format!("{command} --rate 1e-9 --rounds 1 --time-limit 30 -o m"));
        let full = sandbox.json(&format!("{command} --resume --rounds 2 -o m"));
        assert_ne!(series(&reduced, "validation_gap"), series(&full, "validation_gap"));
        assert_eq!(full["model_round"], 2);
    }
}

/// One such step takes many minutes.
#[test]
fn the_time_limit_cancels_an_optimiser_step() {
    let line =
        "train-rl --problem tsp --width 16 --layers 1 --size 300 --rollouts 300 --batch 16384 --device cpu";
    assert_failure(&Sandbox::new(), &format!("{line} --time-limit 3 -o m"), "before its first training step");
}
