//! The quality of `reconstruct`'s start, against the first iteration of `solve`.

use clap::ValueEnum;
use lsolve::Stop;
use lsolve::problem::{Distribution, Fleet, Generator, Instance, Metric, Problem, Solution};
use lsolve::random::stream;
use lsolve::spatial::Plane;
use lsolve::start::Start;
use rand::prelude::*;

use crate::common::*;

const MAX_COST_RATIO: f64 = 1.15;

fn assert_start_is_near_descent(instance: &Instance) {
    let descent_cost = audit(instance, &solve(instance, None, 1, 1).unwrap());
    let ratio = audit(instance, &start(instance)) as f64 / descent_cost as f64;
    assert!(ratio <= MAX_COST_RATIO, "{}: {ratio}", instance.name);
}

/// 1,200 customers with demands of 1 to 9, each within `jitter` of one of the addresses.
fn generate_crowded_instance(address_count: usize, capacity: i64, jitter: u32) -> Instance {
    const NODE_COUNT: usize = 1201;
    let rng = &mut stream(1, &[]);
    let addresses: Vec<_> =
        (0..address_count).map(|_| [(); 2].map(|()| rng.random_range(0..1_000_000))).collect();
    let mut points: Vec<_> = (0..NODE_COUNT)
        .map(|node| {
            addresses[node % address_count]
                .map(|coordinate| f64::from(coordinate + rng.random_range(0..=jitter)))
        })
        .collect();
    let mut demands: Vec<_> = (0..NODE_COUNT).map(|_| rng.random_range(1..=9)).collect();
    points[0] = [5e5; 2];
    demands[0] = 0;
    let name = format!("{address_count} addresses, capacity {capacity}, jitter {jitter}");
    Instance::new(name, points, Metric::Rounded)
        .unwrap()
        .with_fleet(Fleet::new(0, capacity, demands))
        .unwrap()
}

#[test]
fn many_customers_at_each_address_get_a_good_start() {
    // With 70 addresses, each fills just over half of a vehicle of capacity 150.
    for (address_count, capacity) in [(1, 12), (3, 60), (30, 150), (70, 150)] {
        for jitter in [0, 30] {
            assert_start_is_near_descent(&generate_crowded_instance(address_count, capacity, jitter));
        }
    }
}

#[test]
fn savings_fills_its_vehicles_at_one_address() {
    let instance = generate_crowded_instance(1, 100, 0);
    let solution = Start::Savings.build(&instance, &Plane::new(&instance), &mut stream(1, &[])).unwrap();
    let Solution::Routes(routes) = solution else { panic!("a CVRP has routes") };
    let total_demand: i64 = instance.fleet().unwrap().demands.iter().sum();
    assert_eq!(routes.routes().len(), (total_demand as usize).div_ceil(100));
}

#[test]
fn every_generated_layout_gets_a_good_start() {
    for &distribution in Distribution::value_variants() {
        for problem in PROBLEMS {
            let generator =
                Generator { route_size: Some(12.0), ..Generator::new(problem, distribution, 500) };
            assert_start_is_near_descent(&generator.generate(1, 0).unwrap());
        }
    }
    // Insertion alone is 27% above the descent here.
    assert_start_is_near_descent(
        &Generator::new(Problem::Tsp, Distribution::Lines, 200).generate(7, 0).unwrap(),
    );
}

#[test]
fn uniform_instances_keep_insertion_and_savings() {
    for (problem, expected) in [(Problem::Tsp, Start::Insertion), (Problem::Cvrp, Start::Savings)] {
        let instance = uniform(problem, 1000, 1);
        assert_eq!(
            start(&instance),
            expected.build(&instance, &Plane::new(&instance), &mut stream(1, &[])).unwrap()
        );
    }
}

#[test]
fn starts_are_feasible_on_degenerate_instances_and_after_a_stop_request() {
    let requested = Stop::default();
    requested.request();
    for seed in 0..200 {
        let rng = &mut stream(seed, &[]);
        let node_count = if seed < 2 { 5000 } else { 1 + seed as usize / 2 };
        let instance = awkward(PROBLEMS[seed as usize % 2], node_count, rng);
        for stop in [&Stop::default(), &requested] {
            let solution = Start::Auto.build_until(&instance, &Plane::new(&instance), rng, stop).unwrap();
            assert_eq!(audit(&instance, &solution), instance.cost(&solution));
        }
    }
}
