//! `construct`, with the shipped models.

use lsolve::construct::Settings;
use lsolve::device::Processor;
use lsolve::policy::pointer::Model;
use lsolve::problem::{Instance, Metric, Problem, Solution};
use lsolve::random::stream;

use crate::common::*;

fn costs(problem: Problem, instances: &[Instance], settings: Settings) -> Vec<i64> {
    construct(Model::built_in(problem, false), &Processor::default(), instances, settings)
        .iter()
        .map(|outcome| outcome.cost)
        .collect()
}

#[test]
fn awkward_instances_get_feasible_answers_in_every_mode() {
    let plain = Settings::default();
    let modes = [
        Settings { starts: Some(1), active_search: 2, ..plain },
        Settings { augment: true, samples: 2, ..plain },
        Settings { starts: Some(3), prompts: 2, active_search: 2, ..plain },
    ];
    for (problem, settings) in PROBLEMS.into_iter().flat_map(|problem| modes.map(|mode| (problem, mode))) {
        let instances: Vec<_> =
            (0..60).map(|seed| awkward(problem, 1 + seed as usize % 23, &mut stream(seed, &[]))).collect();
        let outcomes = construct(
            &small_model(problem, [16, 1], false, true),
            &Processor::default(),
            &instances,
            settings,
        );
        for (instance, outcome) in instances.iter().zip(outcomes) {
            assert!(
                audit(instance, &outcome.solution) == outcome.cost && outcome.cost <= outcome.initial_cost
            );
        }
    }
}

#[test]
fn small_tours_are_all_but_optimal() {
    let instances: Vec<_> = (0..40).map(|seed| uniform(Problem::Tsp, 13, seed)).collect();
    let found: i64 =
        costs(Problem::Tsp, &instances, Settings { augment: true, ..Settings::default() }).iter().sum();
    assert!((found as f64) < 1.001 * instances.iter().map(optimum).sum::<i64>() as f64);
}

#[test]
fn an_answer_depends_on_neither_its_company_nor_its_units() {
    for problem in PROBLEMS {
        let instances: Vec<_> = (0..12).map(|seed| uniform(problem, 18 + seed as usize % 3, seed)).collect();
        let settings = Settings { samples: 3, active_search: 2, ..Settings::default() };
        let alone: Vec<_> = instances.chunks(1).flat_map(|one| costs(problem, one, settings)).collect();
        assert_eq!(costs(problem, &instances, settings), alone);

        let mut moved = Instance::new(
            "moved",
            instances[0].points().iter().map(|[x, y]| [64.0 * x - 1e7, 64.0 * y]).collect(),
            Metric::Rounded,
        )
        .unwrap();
        if let Some(mut fleet) = instances[0].fleet().cloned() {
            fleet.demands.iter_mut().chain([&mut fleet.capacity]).for_each(|load| *load <<= 20);
            moved = moved.with_fleet(fleet).unwrap();
        }
        assert!((costs(problem, &[moved], settings)[0] / 64 - alone[0]).abs() < 20);
    }
}

#[test]
fn more_effort_gives_shorter_routes_and_active_search_beats_sampling() {
    let instances: Vec<_> = (0..12).map(|seed| uniform(Problem::Cvrp, 50, seed)).collect();
    let total = |settings| costs(Problem::Cvrp, &instances, settings).iter().sum::<i64>();
    let few = Settings { starts: Some(16), ..Settings::default() };
    let totals = [
        Settings { starts: Some(1), ..few },
        few,
        Settings { samples: 60, ..few },
        Settings { active_search: 60, ..few },
    ]
    .map(total);
    assert!(
        totals.is_sorted_by(|a, b| a > b) && total(Settings { augment: true, ..few }) < totals[1],
        "{totals:?}"
    );
}

#[test]
fn split_deliveries_meet_every_demand() {
    let instances: Vec<_> =
        (0..200).map(|seed| awkward(Problem::Cvrp, 2 + seed as usize % 20, &mut stream(seed, &[]))).collect();
    let (model, settings) = (
        small_model(Problem::Cvrp, [16, 1], true, false),
        Settings { split_deliveries: true, starts: Some(1), ..Settings::default() },
    );
    let mut shared = 0;
    for (instance, outcome) in
        instances.iter().zip(construct(&model, &Processor::default(), &instances, settings))
    {
        let (Solution::Routes(routes), Some(fleet)) = (&outcome.solution, instance.fleet()) else { panic!() };
        let mut received = vec![0; instance.nodes()];
        for (route, amounts) in routes.routes().iter().zip(routes.deliveries(fleet)) {
            assert!(
                amounts.iter().sum::<i64>() <= fleet.capacity && amounts.iter().all(|&amount| amount >= 0)
            );
            route.iter().zip(amounts).for_each(|(&node, amount)| received[node as usize] += amount);
        }
        assert_eq!(received, fleet.demands);
        shared += routes.routes().concat().len() + 1 - instance.nodes();
    }
    assert!(shared > 20);
}

#[test]
fn split_deliveries_are_shorter_for_large_demands_and_are_checked() {
    let sandbox = Sandbox::new();
    sandbox.json("generate --problem cvrp --size 20 --demands large --capacity 120 --count 20 -o set");
    let cost = |flags: &str| sandbox.json(&format!("construct set {flags}"))["cost"].as_f64().unwrap();
    assert!(cost("--split-deliveries") < 0.9 * cost(""));

    let file = "set/uniform20-s1-0.vrp";
    let answer = sandbox.json(&format!("construct {file} --split-deliveries -o a.sol -o a.csv"));
    for solution in ["a.sol", "a.csv"] {
        assert_eq!(
            sandbox.json(&format!("check {file} {solution} --split-deliveries"))["cost"],
            answer["cost"]
        );
        sandbox.refuses(&format!("check {file} {solution}"), &["visited twice"]);
    }
    sandbox.write(
        "one.sol",
        format!("Route #1: {}", (1..=20).map(|node| format!("{node} ")).collect::<String>()),
    );
    sandbox.refuses(&format!("check {file} one.sol --split-deliveries"), &["all of its demand"]);
}

#[test]
fn many_files_go_into_a_folder_or_one_json_file() {
    let sandbox = Sandbox::new();
    sandbox.json("generate --problem cvrp --size 12 --count 3 -o set");
    let line = "construct set @tests/cases/att.tsp --augment -o out -o all.json";
    let (report, all) =
        (sandbox.json(line), serde_json::from_str::<serde_json::Value>(&sandbox.read("all.json")).unwrap());
    assert_eq!(report["instances"][1]["rollouts"], 12 * 8);
    for (index, check) in
        [(1, "set/uniform12-s1-1.vrp out/uniform12-s1-1.sol"), (3, "@tests/cases/att.tsp out/att.tour")]
    {
        let cost = &sandbox.json(&format!("check {check}"))["cost"];
        assert!(*cost == report["instances"][index]["cost"] && *cost == all[index]["cost"]);
    }
    assert_eq!(sandbox.json(&format!("{line} --threads 1"))["instances"], report["instances"]);
    assert_eq!(
        sandbox.json("bench set --method construct --augment")["instances"][2]["cost"].as_f64(),
        all[2]["cost"].as_f64()
    );
    sandbox.refuses("construct set -o a.sol", &["3 instances", "folder"]);
    sandbox.refuses("construct set set -o out", &["two instances are called"]);
}

#[test]
fn what_does_not_suit_the_model_is_named() {
    let sandbox = Sandbox::new();
    sandbox.json("generate --problem tsp --size 300 -o large.tsp");
    sandbox.json("generate --problem tsp --size 50000 -o huge.tsp");
    let output = sandbox.command("construct large.tsp --starts 1").output().unwrap();
    assert!(
        output.status.success() && String::from_utf8_lossy(&output.stderr).contains("lsolve reconstruct")
    );
    sandbox.refuses("construct huge.tsp", &["memory", "reconstruct"]);
    sandbox.refuses("construct large.tsp --model @models/cvrp-small.safetensors", &["TSP", "CVRP"]);
    sandbox.refuses("construct large.tsp --model @models/tsp.safetensors", &["not a construction model"]);
    sandbox.refuses("reconstruct large.tsp --model @models/tsp-small.safetensors", &["construction model"]);
    sandbox.refuses("construct large.tsp --split-deliveries", &["no deliveries"]);
    sandbox.refuses("construct large.tsp --prompts 1", &["train-prompts"]);
    sandbox.refuses("construct @datasets/stops.csv --capacity 50 --prompts 17", &["16"]);
    sandbox.refuses("construct @datasets/stops.csv --capacity 50 --vehicles 9", &["VEHICLES", "solve"]);
}
