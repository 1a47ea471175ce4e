//! `train-rl`, `distill` and `train-prompts`, through the binary.

use lsolve::nn::Architecture;
use lsolve::policy::pointer::Model;

use crate::common::*;

/// Without nearness, all that a network knows it has learned.
const TINY: &str = "--width 32 --layers 1 --feed-forward 32 --nearness 0";
const SHORT: &str = "--size 10 --batch 32 --steps 30";

#[test]
fn both_baselines_learn_both_problems() {
    for flags in ["tsp", "tsp --baseline greedy", "cvrp", "cvrp --baseline greedy", "cvrp --split-deliveries"]
    {
        let report = Sandbox::new()
            .json(&format!("train-rl {TINY} {SHORT} --rate 0.01 --rounds 5 -o m --problem {flags}"));
        let (loss, gap) = (series(&report, "loss"), series(&report, "validation_gap"));
        assert!(loss[4] < 0.87 * loss[0] && gap[4] < gap[0].min(15.0), "{flags}: {loss:?} {gap:?}");
    }
}

#[test]
fn a_student_learns_faster_from_teachers_than_alone() {
    let sandbox = Sandbox::new();
    for layout in ["uniform", "cluster"] {
        sandbox.json(&format!("train-rl --from @models/cvrp-small.safetensors --distribution {layout} --size 10 --steps 1 --rounds 1 -o {layout}"));
    }
    let train =
        |line: &str| sandbox.json(&format!("{line} {TINY} {SHORT} --rate 0.01 --rounds 3 --overwrite -o m"));
    let (student, alone) = (
        train("distill --teachers uniform cluster"),
        train("train-rl --problem cvrp --distribution uniform,cluster"),
    );
    assert_eq!(student["config"], alone["config"]);
    let [student, alone] = [student, alone].map(|report| series(&report, "validation_gap"));
    assert!(student[2] < student[0] && student[2] < alone[2], "{student:?} and {alone:?}");
    sandbox.refuses("distill --teachers uniform @models/tsp-small.safetensors -o n", &["tsp-small", "CVRP"]);
}

#[test]
fn prompts_learn_while_the_model_stays_frozen() {
    let sandbox = Sandbox::new();
    sandbox.json(&format!("train-rl --problem tsp {TINY} {SHORT} --rate 0.01 --rounds 5 -o frozen"));
    let train = |flags: &str| {
        sandbox
            .json(&format!("train-prompts --from frozen --size 20 --distribution mixture --batch 32 {flags}"))
    };
    let (random, trained) = (
        train("--rate 1e-9 --steps 50 --rounds 1 -o random"),
        train("--rate 0.1 --steps 50 --rounds 3 -o m"),
    );
    assert!(series(&trained, "loss")[2] < 0.97 * series(&random, "loss")[0], "{trained} and {random}");

    let [frozen, prompted] = ["frozen", "m"].map(|name| Model::open(&sandbox.path(name)).unwrap());
    assert!(frozen.weights[..] == prompted.weights[..frozen.network.graph().buffer_len()]);
    sandbox.json("generate --problem tsp --size 20 --distribution mixture --count 100 -o set");
    let cost = |flags: &str| sandbox.json(&format!("construct set --model {flags}"))["cost"].as_f64();
    assert!(cost("m") == cost("frozen") && cost("m --prompts 4") < cost("m --prompts 1"));
}

#[test]
fn a_run_repeats_at_any_thread_count_and_resumes() {
    let (sandbox, line) =
        (Sandbox::new(), format!("train-rl --problem cvrp {TINY} --size 8-12 --steps 5 --rounds 2"));
    let weights = |threads: usize| {
        sandbox.json(&format!("{line} --threads {threads} --overwrite -o m"));
        std::fs::read(sandbox.path("m")).unwrap()
    };
    assert!(weights(1) == weights(3));
    assert_eq!(
        series(&sandbox.json("train-rl --resume --rounds 4 -o m"), "samples"),
        [15.0 * 64.0, 20.0 * 64.0]
    );
    sandbox.refuses("train-sit --problem cvrp --resume -o m", &["m.checkpoint", "construction checkpoint"]);
    sandbox.refuses("train-rl -o n", &["--problem"]);
    sandbox.refuses("train-rl --problem tsp --size 50-20 -o n", &["50 to 20"]);
    sandbox.refuses("train-rl --problem tsp --split-deliveries -o n", &["--problem cvrp"]);
}
