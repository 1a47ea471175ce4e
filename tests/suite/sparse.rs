//! Matrices with missing roads or without the triangle inequality, against brute force and planted solutions.

use lsolve::problem::{Cost, Fleet, Instance, Limits, Matrix, Metric, Node};
use lsolve::random::{Random, stream};
use rand::prelude::*;

use crate::common::*;

const SENTINEL: Cost = 99_999;

struct PlantedMatrix {
    entries: Vec<Cost>,
    /// The customers of each planted route from node 0.
    routes: Vec<Vec<usize>>,
    cost: Cost,
}

/// Routes of `route_size` customers, among `extra_degree` random arcs for each node. Other entries are `missing`.
fn plant_routes(
    node_count: usize,
    route_size: usize,
    extra_degree: usize,
    missing: Cost,
    random: &mut Random,
) -> PlantedMatrix {
    let mut entries = vec![missing; node_count * node_count];
    for _ in 0..extra_degree * node_count {
        *entries.choose_mut(random).unwrap() = random.random_range(1..100);
    }
    let mut customers: Vec<_> = (1..node_count).collect();
    customers.shuffle(random);
    let routes: Vec<_> = customers.chunks(route_size).map(<[usize]>::to_vec).collect();
    let mut cost = 0;
    for route in &routes {
        for [from, to] in [&[0], &route[..], &[0]].concat().array_windows() {
            entries[from * node_count + to] = random.random_range(1..100);
            cost += entries[from * node_count + to];
        }
    }
    PlantedMatrix { entries, routes, cost }
}

fn create_instance(entries: Vec<Cost>) -> Instance {
    Instance::of_matrix("sparse", Matrix::new(entries, 0)).unwrap()
}

fn add_unit_demands(instance: Instance, capacity: i64, limits: Limits) -> Instance {
    let demands = (0..instance.nodes()).map(|node| i64::from(node > 0)).collect();
    instance.with_fleet(Fleet { limits, ..Fleet::new(0, capacity, demands) }).unwrap()
}

#[test]
fn sparse_one_way_tours_are_optimal() {
    for seed in 0..40 {
        let node_count = 8 + seed as usize % 10;
        let missing = if seed < 20 { SENTINEL } else { Matrix::FORBIDDEN };
        let planted =
            plant_routes(node_count, node_count, 1 + seed as usize % 4, missing, &mut stream(seed, &[]));
        let priced =
            planted.entries.iter().map(|&entry| if entry == missing { SENTINEL } else { entry }).collect();
        let instance = create_instance(planted.entries);
        let cost = audit(&instance, &solve(&instance, None, 1, 1).unwrap());
        assert_eq!(cost, optimum(&create_instance(priced)), "seed {seed}");
    }
}

#[test]
fn large_sparse_tours_are_no_longer_than_the_planted_ones() {
    for (seed, node_count) in (0..12).zip([40, 100, 300].into_iter().cycle()) {
        let missing = if seed % 2 == 0 { SENTINEL } else { Matrix::FORBIDDEN };
        let planted = plant_routes(node_count, node_count, 2, missing, &mut stream(seed, &[]));
        let instance = create_instance(planted.entries);
        assert!(audit(&instance, &solve(&instance, None, 2, 1).unwrap()) <= planted.cost, "seed {seed}");
    }
}

#[test]
fn sparse_routes_avoid_missing_roads() {
    for seed in 0..8 {
        let planted = plant_routes(25, 4, 5, Matrix::FORBIDDEN, &mut stream(seed, &[]));
        let instance = add_unit_demands(create_instance(planted.entries.clone()), 6, Limits::default());
        let solution = solve(&instance, None, 200, 1).unwrap();
        assert!(solution.edges().all(|(from, to)| planted.entries[from as usize * 25 + to as usize] > 0));
        assert!(audit(&instance, &solution) <= planted.cost, "seed {seed}");
    }
}

#[test]
fn a_length_limit_is_met_where_direct_trips_exceed_it() {
    for seed in 0..8 {
        let planted = plant_routes(22, 3, 1, 500, &mut stream(seed, &[]));
        let limits = Limits { length: Some(400.0), ..Limits::default() };
        let instance = add_unit_demands(create_instance(planted.entries), 100, limits);
        assert!(instance.find_remote_customer().is_some() && instance.check_limits().is_ok());
        let solution = solve(&instance, None, 200, 1).unwrap();
        for circuit in instance.circuits(&solution) {
            assert!(
                circuit.array_windows().map(|&[from, to]| instance.distance(from, to)).sum::<Cost>() <= 400
            );
        }
        assert!(audit(&instance, &solution) <= planted.cost, "seed {seed}: {:?}", planted.routes);
    }
}

#[test]
fn infeasible_roads_are_refused_with_the_stop() {
    let sandbox = Sandbox::new();
    for (rows, message) in [
        ("a,0,1,1,1\nb,1,0,1,1\nc,,,0,\nd,1,1,1,0", "\"c\" cannot be visited: no road leaves it"),
        ("a,0,1,,1\nb,1,0,,1\nc,1,1,0,1\nd,1,1,,0", "\"c\" cannot be visited: no road leads to it"),
        ("a,0,1,,1\nb,1,0,1,1\nc,,1,0,\nd,1,1,,0", "its only roads are to and from \"b\""),
    ] {
        sandbox.write("m.csv", format!(",a,b,c,d\n{rows}"));
        sandbox.refuses("solve --matrix m.csv", &[message]);
    }
    sandbox.write("m.csv", "from,to,km\na,b,1\nb,c,1\nc,a,1\nd,e,1\ne,f,1\nf,d,1\nb,a,1\nd,a,1");
    sandbox.refuses("solve --matrix m.csv", &["no sequence of roads leads from \"a\" to \"d\""]);
    sandbox.write("m.csv", "from,to,km\na,b,1\nb,c,1\nc,a,1\na,d,1\nd,e,1\ne,a,1\nb,a,1");
    sandbox.refuses("solve --matrix m.csv", &["no solution exists"]);
    sandbox.write("plan.csv", "route,name\n1,a\n1,b\n1,c\n1,d\n1,e");
    sandbox.refuses("check --matrix m.csv plan.csv", &["no road from \"c\" to \"d\""]);
}

#[test]
fn the_api_reads_missing_roads_and_half_matrices() {
    let solve_matrix = |rows: [[f64; 3]; 3]| {
        let instance = lsolve::Instance::builder().matrix(rows).build()?;
        lsolve::solve(&instance, &lsolve::Options::default().iterations(1)).map(|solution| solution.cost())
    };
    for missing in [f64::NAN, f64::INFINITY, -1.0, f64::from(i32::MAX), i64::MAX as f64] {
        assert_eq!(solve_matrix([[0.0, missing, 7.0], [8.0, 0.0, 1.0], [1.0, 9.0, 0.0]]).unwrap(), 24.0);
        let error = solve_matrix([[0.0, missing, 7.0], [8.0, 0.0, 1.0], [1.0, missing, 0.0]]).unwrap_err();
        assert!(error.to_string().contains("node 2 cannot be visited"), "{error}");
    }
    assert_eq!(solve_matrix([[0.0, 3.0, 4.0], [0.0, 0.0, 5.0], [0.0; 3]]).unwrap(), 12.0);
}

/// Breaking ties alike at all nodes made the first tour take cubic time.
#[test]
fn stops_whose_distances_round_to_zero_form_one_site() {
    let random = &mut stream(0, &[]);
    let sites = [[0.0, 0.0], [300.0, 0.0], [300.0, 400.0]];
    let points =
        (0..6000).map(|node| sites[node % 3].map(|value| value + random.random_range(0.0..1e-3))).collect();
    let instance = Instance::new("jitter", points, Metric::Rounded).unwrap();
    let solution = solve(&instance, None, 2, 1).unwrap();
    assert_eq!(audit(&instance, &solution), 1200);
    assert_eq!(solution.edges().filter(|&(a, b): &(Node, Node)| a % 3 != b % 3).count(), 3);
}
