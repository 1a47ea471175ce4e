//! Tables as planners and their tools save them, against brute-forced optima.

use crate::common::*;

#[derive(serde::Deserialize)]
struct Case {
    case: String,
    needs: String,
    arguments: String,
    expect: String,
    value: String,
}

fn load_cases(needs: &str) -> Vec<Case> {
    let reader = csv::Reader::from_path(in_repository("tests/planner-cases/expected.csv")).unwrap();
    reader.into_deserialize::<Case>().map(Result::unwrap).filter(|case| case.needs == needs).collect()
}

fn run_case(sandbox: &Sandbox, arguments: &str) -> std::process::Output {
    let mut command = sandbox.command(arguments);
    command.current_dir(in_repository("tests/planner-cases")).args(["--json", "--quiet"]).output().unwrap()
}

fn assert_cost(sandbox: &Sandbox, arguments: &str, expected: f64) {
    let actual = parse(&run_case(sandbox, arguments))["cost"].as_f64().unwrap();
    assert!((actual - expected).abs() <= 1e-4, "{arguments}: cost {actual}, expected {expected}");
}

#[test]
fn reading_cases_have_their_expected_results() {
    let sandbox = Sandbox::new();
    let cases = load_cases("reading");
    assert_eq!(cases.len(), 62);
    for Case { case, arguments, expect, value, .. } in cases {
        if expect == "cost" {
            assert_cost(&sandbox, &arguments, value.parse().unwrap());
            continue;
        }
        let output = run_case(&sandbox, &arguments);
        let message = String::from_utf8_lossy(&output.stderr).to_lowercase();
        assert_eq!(output.status.code(), Some(2), "{case}: {message}");
        assert!(
            message.contains(if expect == "refuse" { &value } else { "capacity of" }),
            "{case}: {message}"
        );
    }
}

#[test]
fn unsupported_constraints_are_refused_by_name() {
    let sandbox = Sandbox::new();
    let cases = load_cases("constraints");
    assert_eq!(cases.len(), 9);
    for Case { case, arguments, .. } in cases {
        let output = run_case(&sandbox, &arguments);
        let message = String::from_utf8_lossy(&output.stderr);
        let is_named =
            ["time windows", "several depots", "VRP\""].iter().any(|words| message.contains(words));
        assert!(output.status.code() == Some(2) && is_named, "{case}: {message}");
    }
}

/// The costs are those that expected.csv gives for the other readings.
#[test]
fn flags_settle_the_refused_cases() {
    let sandbox = Sandbox::new();
    assert_cost(&sandbox, "solve --matrix no-road-plain.csv --no-road 0", 273.0);
    assert_cost(&sandbox, "solve --matrix no-road-plain.csv --no-road none", 0.0);
    assert_cost(&sandbox, "solve gis-xy.csv --column longitude=X --column latitude=y", 45520.0);
    assert_cost(&sandbox, "solve windows-tour.csv --ignore-column earliest --ignore-column latest", 146.743);
    let without_roads = "solve service-matrix.csv --capacity 25 --ignore-column open --ignore-column close --ignore-column service";
    assert_cost(&sandbox, &format!("{without_roads} --matrix service-matrix-roads.csv"), 522.0);
    for arguments in [
        "solve gis-xy.csv --distances exact",
        "solve gis-xy.csv --column x=X --column y=Y",
        "solve lost-geocode.csv --keep-outliers",
        "solve two-measures.csv --capacity 50 --ignore-column volume",
    ] {
        assert!(parse(&run_case(&sandbox, arguments))["cost"].as_f64().unwrap() > 0.0);
    }
}
