//! The binary, as a user runs it.

use std::process::Stdio;

use crate::common::*;

/// `expected.csv` has the optima, found by brute force.
#[test]
fn the_hard_cases_give_their_expected_results() {
    let sandbox = Sandbox::new();
    for row in csv::Reader::from_path(in_repository("tests/cases/expected.csv")).unwrap().into_records() {
        let row = row.unwrap();
        for line in [
            format!("solve @tests/cases/{} --iters 50", &row[0]),
            format!("reconstruct @tests/cases/{} --iters 200", &row[0]),
        ] {
            match &row[1] {
                "refuse" => sandbox.refuses(&line, &[&row[0], &row[3]]),
                _ if line.starts_with("reconstruct @tests/cases/matrix-upper") => {
                    sandbox.refuses(&line, &["without coordinates", "solve"])
                }
                // The network sees only the coordinates, which this matrix belies.
                _ if line.starts_with("reconstruct @tests/cases/matrix") => {
                    assert!(sandbox.json(&line)["cost"].as_i64() >= row[2].parse().ok())
                }
                _ => assert_eq!(sandbox.json(&line)["cost"].to_string(), row[2], "{line}"),
            }
        }
    }
}

#[test]
fn a_written_solution_checks_and_can_be_continued() {
    for (problem, file, answer) in [("tsp", "a.tsp", "a.tour"), ("cvrp", "a.vrp", "a.sol")] {
        let sandbox = Sandbox::new();
        sandbox.json(&format!("generate --problem {problem} --size 300 -o {file}"));
        let first = sandbox.json(&format!("reconstruct {file} --iters 10 --device cpu -o {answer}"));
        assert_eq!(
            (&first["instance"], &first["device"], &first["iterations"]),
            (&"a".into(), &"cpu".into(), &10.into())
        );
        assert!(
            first["cost"].as_i64() < first["initial_cost"].as_i64()
                && first["decode_steps"].as_u64() <= Some(3000)
        );
        assert_eq!(sandbox.json(&format!("check {file} {answer}"))["cost"], first["cost"]);

        let second =
            sandbox.json(&format!("reconstruct {file} --iters 3 --seed 2 --init {answer} -o {answer}"));
        assert!(second["initial_cost"] == first["cost"] && second["cost"].as_i64() <= first["cost"].as_i64());
    }
}

/// With so many iterations, any of these would hang if it were noticed only at the end.
#[test]
fn bad_requests_are_refused_before_the_work_starts() {
    let sandbox = Sandbox::new();
    sandbox.write("junk.safetensors", "not a model");
    sandbox.json("generate --problem tsp --size 50 -o a.tsp");
    for (flags, words) in [
        ("-o nowhere/a.tour", &["nowhere/a.tour", "cannot write"][..]),
        ("-o a.sol", &["a.sol", ".tour"]),
        ("-o a.tsp", &["a.tsp", "overwrite"]),
        ("--model junk.safetensors", &["junk.safetensors", "damaged"]),
        ("--model @models/cvrp.safetensors", &["cvrp.safetensors", "for CVRP, not for TSP"]),
        ("--init savings", &["depot"]),
        ("--init insertoin", &["insertoin"]),
    ] {
        sandbox.refuses(&format!("reconstruct a.tsp --iters 1000000000 {flags}"), words);
    }
    sandbox.refuses("reconstruct absent.tsp", &["absent.tsp"]);
    assert_eq!(std::fs::read_dir(sandbox.path("")).unwrap().count(), 2, "no stray file is left");
}

#[test]
fn a_time_limit_ends_an_endless_run() {
    let result =
        Sandbox::new().json("reconstruct @datasets/uniform2000.tsp --iters 1000000000 --time-limit 0.5");
    assert!(
        result["cost"].as_i64() <= result["initial_cost"].as_i64()
            && result["seconds"].as_f64() >= Some(0.49)
    );
}

#[test]
fn reconstruct_has_an_iteration_limit_only_by_default_or_on_request() {
    let sandbox = Sandbox::new();
    let run =
        |flags: &str| sandbox.json(&format!("reconstruct @tests/cases/att.tsp --policy nearest {flags}"));
    assert_eq!(run("")["iterations"], 50);
    assert_eq!(run("--iters 70 --time-limit 1000")["iterations"], 70);
    let result = run("--time-limit 1");
    assert!(result["seconds"].as_f64() > Some(0.99) && result["iterations"] != 50, "{result}");
}

#[test]
#[cfg(unix)]
fn no_output_replaces_an_input_by_any_path() {
    let sandbox = Sandbox::new();
    sandbox.write("stops.csv", "name,x,y\na,0,0\nb,0,3\nc,4,0\n");
    sandbox.write("matrix.csv", ",a,b,c\na,0,3,4\nb,3,0,5\nc,4,5,0\n");
    sandbox.write("best.csv", "name,best_known\nstops,12\n");
    sandbox.json("solve stops.csv -o plan.csv");
    std::fs::copy(in_repository("models/tsp.safetensors"), sandbox.path("model.json")).unwrap();
    std::fs::create_dir(sandbox.path("out")).unwrap();
    for (target, link) in [
        ("stops.csv", "stops.svg"),
        ("plan.csv", "plan.png"),
        ("matrix.csv", "results.md"),
        ("stops.csv", "out/stops.tour"),
    ] {
        std::os::unix::fs::symlink(sandbox.path(target), sandbox.path(link)).unwrap();
    }
    let read_inputs = || {
        ["stops.csv", "matrix.csv", "best.csv", "plan.csv", "model.json"]
            .map(|name| std::fs::read(sandbox.path(name)).unwrap())
    };
    let expected = read_inputs();
    for line in [
        "solve stops.csv -o out/../stops.csv",
        "solve stops.csv -o out",
        "solve stops.csv --matrix matrix.csv -o ./matrix.csv",
        "solve stops.csv --plot stops.svg",
        "solve stops.csv --curve stops.svg",
        "solve stops.csv --init plan.csv --plot plan.png",
        "reconstruct stops.csv --model model.json -o model.json",
        "construct stops.csv --model model.json -o model.json",
        "construct stops.csv --plot stops.svg",
        "plot stops.csv -o stops.svg",
        "plot stops.csv plan.csv -o plan.png",
        "bench stops.csv -o stops.csv",
        "bench stops.csv --best-known best.csv -o best.csv",
        "bench stops.csv --init plan.csv -o plan.csv",
        "bench stops.csv --matrix matrix.csv -o results.csv",
    ] {
        sandbox.refuses(line, &["overwrite the input"]);
    }
    sandbox.refuses("solve stops.csv --plot a.png --curve out/../a.png", &["same file"]);
    assert!(read_inputs() == expected);
    assert_eq!(sandbox.json("solve stops.csv --init plan.csv -o plan.csv")["cost"], 12.0);
}

#[test]
#[cfg(target_os = "linux")]
fn a_signal_writes_the_best_solution_so_far() {
    for (method, signal) in
        [("reconstruct", "-INT"), ("reconstruct", "-TERM"), ("solve", "-INT"), ("solve", "-TERM")]
    {
        let sandbox = Sandbox::new();
        let mut command = sandbox
            .command(&format!("{method} @datasets/uniform2000.tsp --iters 1000000000 --json -o a.tour"));
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        crate::interrupts::send_signal(&child, signal);
        let result = parse(&child.wait_with_output().unwrap());
        assert_eq!(sandbox.json("check @datasets/uniform2000.tsp a.tour")["cost"], result["cost"]);
    }
}

#[test]
fn without_a_gpu_cuda_fails_and_says_why() {
    let sandbox = Sandbox::new();
    let run = |line: &str| sandbox.command(line).env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
    let reason = parse(&run("devices --json"))["cuda"]["unavailable"].as_str().unwrap().to_owned();
    let output = run("reconstruct @tests/cases/att.tsp --device cuda");
    assert!(output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains(&reason));
}
