//! No trainer loses a model or an input, whether it is repeated, diverges or meets a damaged file.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::process::Stdio;

use lsolve::io::{Store, lock_output};
use lsolve::problem::Problem;

use crate::common::*;

pub const SIT: &str =
    "train-sit --problem cvrp --width 16 --layers 1 --feed-forward 16 --size 12 --count 3 --batch 16";
pub const RL: &str =
    "train-rl --problem tsp --width 16 --layers 1 --feed-forward 16 --size 6 --batch 8 --steps 4";
pub const DISTILL: &str = "distill --teachers teacher @models/tsp-small.safetensors --width 16 --layers 1 --feed-forward 16 --size 6 --batch 8 --steps 4";
pub const PROMPTS: &str = "train-prompts --from teacher --size 6 --batch 8 --steps 4";

/// A directory with the model `teacher`, which `DISTILL` and `PROMPTS` read.
pub fn create_sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    copy_from_repository(&sandbox, "tests/cases/version1/rl", "teacher");
    sandbox
}

pub fn copy_from_repository(sandbox: &Sandbox, source: &str, name: &str) {
    fs::copy(in_repository(source), sandbox.path(name)).unwrap();
}

pub fn read_bytes(sandbox: &Sandbox, name: &str) -> Vec<u8> {
    fs::read(sandbox.path(name)).unwrap()
}

pub fn list_files(sandbox: &Sandbox) -> Vec<String> {
    let entries = fs::read_dir(sandbox.path("")).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// Asserts exit code 1 and a message that contains `expected`.
pub fn assert_failure(sandbox: &Sandbox, line: &str, expected: &str) {
    let output = sandbox.command(line).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && message.contains(expected), "{line}: {message}");
}

/// Replaces `old` with `new`, which has the same length.
fn replace_in_file(sandbox: &Sandbox, name: &str, old: &str, new: &str) {
    let mut bytes = read_bytes(sandbox, name);
    let offset = bytes.windows(old.len()).position(|window| window == old.as_bytes()).unwrap();
    bytes[offset..][..old.len()].copy_from_slice(new.as_bytes());
    sandbox.write(name, bytes);
}

fn copy_version1_files(sandbox: &Sandbox) {
    for name in ["sit", "sit.checkpoint", "sit.store", "rl", "rl.checkpoint"] {
        copy_from_repository(sandbox, &format!("tests/cases/version1/{name}"), name);
    }
}

#[test]
fn an_existing_output_needs_resume_or_overwrite() {
    for command in [SIT, RL, DISTILL, PROMPTS] {
        let sandbox = create_sandbox();
        let line = format!("{command} --rounds 1 -o m");
        sandbox.json(&line);
        let first_model = read_bytes(&sandbox, "m");
        sandbox.refuses(&format!("{line} --seed 2"), &["m, m.checkpoint", "--resume", "--overwrite"]);
        fs::remove_file(sandbox.path("m.checkpoint")).unwrap();
        sandbox.refuses(&format!("{line} --seed 2"), &["--overwrite"]);
        assert!(read_bytes(&sandbox, "m") == first_model);
        sandbox.json(&format!("{line} --seed 2 --overwrite"));
        assert!(read_bytes(&sandbox, "m") != first_model);
        assert!(list_files(&sandbox).iter().all(|name| !name.starts_with('.')));
    }
}

#[test]
fn no_output_replaces_an_input() {
    let sandbox = create_sandbox();
    sandbox.json("generate --problem tsp --size 20 -o a.tsp");
    fs::create_dir(sandbox.path("set")).unwrap();
    symlink("../a.tsp", sandbox.path("set/b.tsp")).unwrap();
    for (input, suffix) in [("a.tsp", "data"), ("teacher", "model")] {
        symlink(input, sandbox.path(format!("symbolic-{suffix}"))).unwrap();
        for name in [format!("hard-{suffix}"), format!("{suffix}.checkpoint"), format!("{suffix}.svg")] {
            fs::hard_link(sandbox.path(input), sandbox.path(name)).unwrap();
        }
    }
    symlink("a.tsp", sandbox.path("linked.store")).unwrap();
    let inputs = ["a.tsp", "teacher"].map(|name| read_bytes(&sandbox, name));
    let assert_refused =
        |line: String| sandbox.refuses(&format!("{line} --overwrite"), &["overwrite the input"]);
    for output in
        ["a.tsp", "set/../a.tsp", "symbolic-data", "hard-data", "data", "linked", "m --plot data.svg"]
    {
        assert_refused(format!("train-sit --problem tsp --data a.tsp -o {output}"));
        assert_refused(format!("train-sit --problem tsp --data set -o {output}"));
    }
    for output in ["teacher", "symbolic-model", "hard-model", "model"] {
        assert_refused(format!("{DISTILL} -o {output}"));
    }
    assert_refused(format!("{PROMPTS} -o model"));
    assert_refused("train-rl --from teacher -o m --plot model.svg".into());
    sandbox.refuses(&format!("{RL} -o m.svg --plot m.svg"), &["--plot", "different"]);
    assert!(["a.tsp", "teacher"].map(|name| read_bytes(&sandbox, name)) == inputs);
}

#[test]
fn a_second_run_is_refused_and_a_killed_run_is_cleaned_up() {
    for command in [SIT, RL] {
        let sandbox = Sandbox::new();
        let mut child = sandbox
            .command(&format!("{command} --rounds 100000 -o m"))
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut progress = BufReader::new(child.stderr.take().unwrap()).lines();
        assert!(progress.any(|line| line.unwrap().starts_with("round 1")));
        symlink("m", sandbox.path("link")).unwrap();
        let second_runs = ["-o m", "-o ./m --overwrite", "-o m --resume", "-o link --overwrite"]
            .map(|flags| sandbox.command(&format!("{command} --rounds 1 {flags}")).output().unwrap());
        child.kill().unwrap();
        child.wait().unwrap();
        for output in second_runs {
            let message = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.code() == Some(2) && message.contains("another run"), "{message}");
        }

        for name in [".m.x7KpQ2", ".m.checkpoint.Zz09ab", ".m.backup"] {
            sandbox.write(name, "");
        }
        sandbox.json(&format!("{command} --resume --rounds 1 -o m"));
        let hidden_files: Vec<_> =
            list_files(&sandbox).into_iter().filter(|name| name.starts_with('.')).collect();
        assert_eq!(hidden_files, [".m.backup"]);
    }
}

#[test]
fn a_lock_ends_when_it_is_dropped() {
    let sandbox = Sandbox::new();
    for path in [sandbox.path("file"), sandbox.path("")] {
        let lock = lock_output(&path).unwrap();
        assert!(lock_output(&path).unwrap_err().to_string().contains("another run"));
        drop(lock);
        drop(lock_output(&path).unwrap());
        assert_eq!(list_files(&sandbox), [""; 0]);
    }
}

#[test]
fn divergence_keeps_the_model_and_resumes_at_a_lower_rate() {
    let sit = "train-sit --problem tsp --size 100 --count 4 --batch 64";
    let rl = "train-rl --size 15 --steps 15 --batch 16";
    for (source, command, rate) in [("tsp", sit, 0.3), ("tsp-small", rl, 0.3), ("tsp-small", rl, 1e9)] {
        let sandbox = Sandbox::new();
        copy_from_repository(&sandbox, &format!("models/{source}.safetensors"), "m");
        let original = read_bytes(&sandbox, "m");
        let line = format!("{command} --from m -o m --rounds 2");
        assert_failure(&sandbox, &format!("{line} --overwrite --rate {rate}"), "diverged");
        assert!(read_bytes(&sandbox, "m") == original);

        let resumed = sandbox.json(&format!("{line} --resume --rate 0.0001"));
        assert_eq!(series(&resumed, "round"), [1.0, 2.0]);
        assert!(resumed["model_round"] == 2 && series(&resumed, "validation_gap")[1] < 11.0, "{resumed}");
    }
}

#[test]
fn divergence_in_a_later_round_restores_the_best_round() {
    for command in [SIT, RL, DISTILL] {
        let sandbox = create_sandbox();
        assert_failure(&sandbox, &format!("{command} --rounds 4 --rate 1e9 -o m"), "diverged in round 1");
        assert!(!sandbox.path("m").exists(), "untrained weights are not written");
        sandbox.json(&format!("{command} --resume --rounds 1 --rate 0.003 -o m"));
        let trained = read_bytes(&sandbox, "m");
        assert_failure(
            &sandbox,
            &format!("{command} --resume --rounds 4 --rate 1e9 -o m"),
            "weights of round 1",
        );
        assert!(read_bytes(&sandbox, "m") == trained);
        let resumed = sandbox.json(&format!("{command} --resume --rate 0.003 -o m"));
        assert_eq!(series(&resumed, "round"), [2.0, 3.0, 4.0]);
    }
}

#[test]
fn a_run_that_ends_worse_than_it_began_keeps_the_initial_weights() {
    let sandbox = Sandbox::new();
    copy_from_repository(&sandbox, "models/tsp-small.safetensors", "m");
    let original = read_bytes(&sandbox, "m");
    let line = "train-rl --from m -o m --size 15 --steps 15 --batch 16 --rounds 1";
    assert_failure(&sandbox, &format!("{line} --overwrite --rate 0.08"), "validate worse");
    assert!(read_bytes(&sandbox, "m") == original);
    assert_eq!(sandbox.json(&format!("{line} --resume --keep-latest"))["model_round"], 1);
    assert!(read_bytes(&sandbox, "m") != original);
    assert_eq!(series(&sandbox.json(&format!("{line} --resume --rate 0.0001")), "round"), [1.0]);
}

#[test]
fn files_of_version_1_resume() {
    let sandbox = Sandbox::new();
    copy_version1_files(&sandbox);
    // The fixtures are two rounds of these commands.
    for (command, name, samples_per_round) in [(SIT, "sit", 64.0), (RL, "rl", 32.0)] {
        let original = read_bytes(&sandbox, name);
        fs::remove_file(sandbox.path(name)).unwrap();
        sandbox.json(&format!("{command} --resume -o {name}"));
        assert!(read_bytes(&sandbox, name) == original);
        for rounds in [3, 4] {
            let report = sandbox.json(&format!("{command} --resume --rounds {rounds} -o {name}"));
            assert_eq!(series(&report, "samples"), [f64::from(rounds) * samples_per_round]);
        }
    }
}

#[test]
fn a_damaged_checkpoint_description_is_detected() {
    let sandbox = Sandbox::new();
    copy_version1_files(&sandbox);
    for (command, name, batch, zero_batch) in [(SIT, "sit", ":16,", ": 0,"), (RL, "rl", ":8,", ":0,")] {
        let [batch, zero_batch] = [batch, zero_batch].map(|value| format!(r#"batch\"{value}"#));
        replace_in_file(&sandbox, &format!("{name}.checkpoint"), &batch, &zero_batch);
        sandbox.refuses(&format!("{command} --resume --rounds 3 -o {name}"), &["damaged", "`batch` is 0"]);

        sandbox.json(&format!("{command} --rounds 1 --overwrite -o m"));
        replace_in_file(&sandbox, "m.checkpoint", r#"seed\":1"#, r#"seed\":2"#);
        sandbox.refuses(&format!("{command} --resume --rounds 3 -o m"), &["m.checkpoint", "checksum"]);
    }
}

#[test]
fn a_damaged_or_foreign_store_is_detected() {
    /// After the file's header and the record's.
    const FIRST_COORDINATE_OFFSET: usize = 24 + 32;
    let sandbox = Sandbox::new();
    sandbox.json(&format!("{SIT} --rounds 1 -o m"));
    sandbox.json(&format!("{SIT} --rounds 1 --seed 2 -o other"));
    let mut store = read_bytes(&sandbox, "m.store");
    store[FIRST_COORDINATE_OFFSET + 5] ^= 1;
    for (bytes, cause) in [(store, "checksum"), (read_bytes(&sandbox, "other.store"), "another checkpoint")] {
        sandbox.write("m.store", bytes);
        sandbox.refuses(&format!("{SIT} --resume --rounds 2 -o m"), &["m.store", cause]);
    }
}

#[test]
fn a_store_rolls_back_to_the_committed_labels() {
    let sandbox = Sandbox::new();
    let instance = uniform(Problem::Tsp, 30, 1);
    let labels = [2, 3, 4, 5].map(|seed| start(&uniform(Problem::Tsp, 30, seed)));
    let mut store =
        Store::create(&sandbox.path("store"), [Ok((instance, labels[0].clone()))].into_iter()).unwrap();
    store.set_label(0, &labels[1]).unwrap();
    let generation = store.commit_labels().unwrap();
    store.set_label(0, &labels[2]).unwrap();
    store.set_label(0, &labels[3]).unwrap();
    assert_eq!(store.get(0).unwrap().1, labels[3]);

    let mut reopened = Store::open(&sandbox.write("copy", read_bytes(&sandbox, "store"))).unwrap();
    reopened.roll_back(generation).unwrap();
    assert_eq!(reopened.get(0).unwrap().1, labels[1]);
}
