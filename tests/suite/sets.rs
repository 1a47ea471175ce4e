//! Files of many instances: rl4co's batches, and the text sets of LEHD and SIL.

use lsolve::io::Reading;
use rand::prelude::*;

use crate::common::*;

const TOURS: &str = "0 0 0.3 0.4 0.3 0 0 0.4 output 1 3 2 4 1 \n0 0 1 1 1 0 0 1 output 1 2 3 4 1\n";
const ROUTES: &str = "depot,0,0,customer,0.3,0,0.3,0.4,capacity,5,demand,0,2,3,cost,1.2,node_flag,1,2,1,0\n\
                      depot,0,0,customer,0.3,0,0.3,0.4,capacity,5,demand,3,3,cost,1.6,node_flag,1,2,1,1\n";

fn column(report: &serde_json::Value, key: &str) -> Vec<f64> {
    report["instances"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| (row[key].as_f64().unwrap() * 1e4).round() / 1e4)
        .collect()
}

/// batch.npz, from NumPy's `savez_compressed`, holds the instances of `ROUTES`.
#[test]
fn every_method_solves_a_set_with_exact_distances() {
    let sandbox = Sandbox::new();
    sandbox.write("tours.txt", format!("\u{feff}{}\r\n", TOURS.replace('\n', "\r\n")));
    sandbox.write("routes.txt", ROUTES);
    for method in ["construct", "reconstruct", "solve", "bench", "bench --method construct"] {
        let run = |file: &str| sandbox.json(&format!("{method} {file}"));
        assert_eq!(
            (column(&run("tours.txt"), "cost"), column(&run("tours.txt"), "gap")),
            (vec![1.4, 4.0], vec![0.0, -17.1573]),
            "{method}"
        );
        assert_eq!(
            (column(&run("routes.txt"), "cost"), column(&run("routes.txt"), "gap")),
            (vec![1.2, 1.6], vec![0.0, 0.0]),
            "{method}"
        );
        assert_eq!(column(&run("@tests/cases/batch.npz"), "cost"), [1.2, 1.6], "{method}");
    }
    sandbox.json("reconstruct routes.txt -o out");
    assert_eq!(sandbox.json("check routes.txt out/routes-1.sol --index 1")["cost"], 1.6);
    sandbox.refuses("check routes.txt out/routes-1.sol", &["2 instances", "--index"]);
    sandbox.refuses("construct routes.txt --index 2", &["0 to 1"]);
}

#[test]
fn check_and_init_read_the_output_of_a_set() {
    let sandbox = Sandbox::new();
    sandbox.write("tours.txt", TOURS);
    sandbox.write("routes.txt", ROUTES);
    for (file, expected) in [("tours.txt", [1.4, 4.0]), ("routes.txt", [1.2, 1.6])] {
        sandbox.json(&format!("construct {file} -o out -o out.json"));
        for output in ["out", "out.json"] {
            assert_eq!(column(&sandbox.json(&format!("check {file} {output}")), "cost"), expected);
            assert_eq!(sandbox.json(&format!("check {file} {output} --index 1"))["cost"], expected[1]);
            sandbox.json(&format!("plot {file} {output} --index 1 -o map.svg"));
            for method in ["solve", "reconstruct", "bench"] {
                let result = sandbox.json(&format!("{method} {file} --iters 0 --init {output}"));
                assert_eq!(column(&result, "initial_cost"), expected, "{method} {output}");
            }
        }
    }
    sandbox.refuses("check tours.txt out.json", &["no solution", "tours-0"]);
    sandbox.write("out/routes-1.sol", "Route #1: 1 2\n");
    sandbox.refuses("check routes.txt out", &["routes-1.sol", "capacity"]);
    std::fs::remove_file(sandbox.path("out/routes-1.sol")).unwrap();
    sandbox.refuses("check routes.txt out", &["1 of the 2", "routes-1"]);

    sandbox.json("generate --problem tsp --size 9 --count 3 -o set");
    let result = sandbox.json("construct set -o set.json");
    assert_eq!(sandbox.json("check set set.json")["cost"], result["cost"]);
}

#[test]
fn a_list_is_matched_by_instance_name_and_may_be_partial() {
    let sandbox = Sandbox::new();
    sandbox.write("tours.txt", TOURS);
    let crossing =
        r#"{"instance":"tours-1","routes":[{"stops":[{"stop":1},{"stop":2},{"stop":3},{"stop":4}]}]}"#;
    sandbox.write("partial.json", format!("[{crossing}]"));
    let result = sandbox.json("solve tours.txt --iters 1 --init partial.json");
    assert_eq!(column(&result, "initial_cost"), [1.4, 4.8284]);
    sandbox.write("twice.json", format!("[{crossing},{crossing}]"));
    sandbox.refuses("check tours.txt twice.json", &["tours-1", "ambiguous"]);
    sandbox.write("bad.json", format!("[{}]", crossing.replace(":4", ":2")));
    sandbox.refuses("check tours.txt bad.json", &["bad.json", "tours-1", "twice"]);
}

#[test]
fn the_stops_of_a_list_are_matched_by_name() {
    let sandbox = Sandbox::new();
    for file in ["a.csv", "b.csv"] {
        sandbox.write(file, "name,x,y\ndepot,0,0\nnorth,0,3\ncorner,4,3\neast,4,0\n");
    }
    sandbox.json("construct a.csv b.csv -o out.json");
    sandbox.write("b.csv", "name,x,y\ndepot,0,0\ncorner,4,3\nnorth,0,3\neast,4,0\n");
    assert_eq!(sandbox.json("check b.csv out.json")["cost"], 14.0);
}

#[test]
fn construct_past_its_deadline_gives_each_instance_one_rollout() {
    let sandbox = Sandbox::new();
    sandbox.json("generate --problem tsp --size 12 --count 2 -o set");
    sandbox.json("generate --problem cvrp --size 12 --count 2 -o set");
    let run = |flags: &str| sandbox.json(&format!("construct set --augment --samples 2 {flags}"));
    assert_eq!(column(&run("--time-limit 1e-9"), "rollouts"), [1.0; 4]);
    assert_eq!(run("--time-limit 1000")["instances"], run("")["instances"]);
}

#[test]
fn a_bad_set_is_refused_by_its_line_or_instance() {
    let sandbox = Sandbox::new();
    for (text, words) in [
        (TOURS.replace("0 0 1 1", "0 1 1"), ["line 2", "pairs"]),
        (TOURS.replace("output 1 2 3 4 1", "output 1 2"), ["line 2", "tour"]),
        (ROUTES.replace("demand,3,3", "demand,3"), ["line 2", "1 demands"]),
        (ROUTES.replace("demand,3,3", "demand,3,x"), ["line 2", "\"x\""]),
        (ROUTES.replace("demand,3,3", "demand,3,6"), ["instance 1", "capacity 5"]),
        (ROUTES.replace("0.4,capacity", "nan,capacity"), ["instance 0", "finite"]),
    ] {
        sandbox.write("bad.txt", text);
        sandbox.refuses("construct bad.txt", &words);
    }
    sandbox.write("bad.npz", TOURS);
    sandbox.refuses("construct bad.npz", &["bad.npz", "not an .npz"]);
}

#[test]
fn damaged_sets_never_panic() {
    let (sandbox, random) = (Sandbox::new(), &mut lsolve::random::stream(0, &[]));
    let batch = std::fs::read(in_repository("tests/cases/batch.npz")).unwrap();
    for (name, bytes) in [("a.npz", batch), ("a.txt", TOURS.into()), ("a.txt", ROUTES.into())] {
        let is_refused = |_: &usize| {
            let mut bytes = bytes.clone();
            (0..2).for_each(|_| {
                *bytes.choose_mut(random).unwrap() = *b"0189-.,e \n\xff".choose(random).unwrap()
            });
            Reading::default().read_all(Some(&sandbox.write(name, bytes)), drop).is_err()
        };
        assert!((0..400).filter(is_refused).count() > 100);
    }
}
