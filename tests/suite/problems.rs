//! Generators, the lower bound, neighbour searches and starts.

use clap::ValueEnum;
use lsolve::policy::Policy;
use lsolve::problem::{
    Demands, Depot, Distribution, Fleet, Generator, Instance, Metric, Node, Problem, lower_bound,
};
use lsolve::random::stream;
use lsolve::region::Regions;
use lsolve::spatial::Plane;
use lsolve::start::Start;
use rand::prelude::*;

use crate::common::*;

#[test]
fn every_distribution_gives_its_size_inside_the_square_and_repeats() {
    for (&distribution, size) in
        Distribution::value_variants().iter().flat_map(|d| [1, 2, 17, 500].map(|size| (d, size)))
    {
        for (problem, index) in
            PROBLEMS.into_iter().flat_map(|problem| (0..12).map(move |index| (problem, index)))
        {
            let generate = || Generator::new(problem, distribution, size).generate(3, index).unwrap();
            assert_eq!(generate().nodes(), size + usize::from(problem == Problem::Cvrp));
            assert!(
                generate().points().as_flattened().iter().all(|value| (0.0..=1e6).contains(value)),
                "{distribution:?}"
            );
            assert_eq!(generate().points(), generate().points());
        }
    }
}

/// The means are those of Bi et al. (2022).
#[test]
fn generators_have_the_published_mean_tour_lengths() {
    for (distribution, published) in
        [(Distribution::Uniform, 3.845), (Distribution::Cluster, 1.825), (Distribution::Mixed, 3.271)]
    {
        let length = |index| {
            let instance = Generator::new(Problem::Tsp, distribution, 20).generate(1, index).unwrap();
            reconstruct(&instance, &Policy::nearest(), 40, Regions::Mixed).cost as f64 / 1e6
        };
        let mean = (0..400).map(length).sum::<f64>() / 400.0;
        assert!((mean / published - 1.0).abs() < 0.03, "{distribution:?}: {mean}");
    }
}

#[test]
fn a_fleet_follows_its_flags() {
    let plain = Generator::new(Problem::Cvrp, Distribution::Uniform, 1000);
    assert_eq!(plain.generate(1, 0).unwrap().fleet().unwrap().capacity, 250);
    let generator = Generator {
        depot: Some(Depot::Corner),
        demands: Some(Demands::Unit),
        route_size: Some(7.0),
        ..plain
    };
    let instance = generator.generate(1, 0).unwrap();
    assert_eq!((instance.points()[0], instance.fleet().unwrap().capacity), ([0.0, 0.0], 7));
    assert!(Generator { capacity: Some(5), ..plain }.generate(1, 0).is_err(), "a demand of 9 cannot fit");
}

#[test]
fn the_lower_bound_is_below_the_optimum_and_close_to_it() {
    for seed in 0..20 {
        let instance = uniform(Problem::Tsp, 11, seed);
        let ratio = lower_bound(&instance, instance.cost(&start(&instance))) / optimum(&instance) as f64;
        assert!((0.97..1.0 + 1e-9).contains(&ratio), "{ratio}");
    }
}

#[test]
fn searches_match_brute_force_as_nodes_come_and_go() {
    for seed in 0..60 {
        let random = &mut stream(seed, &[]);
        let nodes = random.random_range(1..300);
        let mut plane = Plane::new(&awkward(Problem::Tsp, nodes, random));
        let (mut live, mut found) = (vec![true; nodes], Vec::new());
        for _ in 0..200 {
            let (node, count) = (random.random_range(0..nodes), random.random_range(0..40));
            live[node] = random.random_bool(0.3);
            plane.set_live(node as Node, live[node]);
            plane.nearest(node as Node, count, &mut found);
            let sorted = |nodes: Vec<Node>| {
                let mut distances: Vec<_> =
                    nodes.into_iter().map(|other| plane.distance(node as Node, other)).collect();
                distances.sort_by(f64::total_cmp);
                distances
            };
            let all = sorted((0..nodes as Node).filter(|&other| live[other as usize]).collect());
            assert!(found.iter().all(|near| live[near.1 as usize]));
            assert_eq!(sorted(found.iter().map(|near| near.1).collect()), all[..count.min(all.len())]);
        }
    }
}

#[test]
fn the_map_of_a_globe_has_no_seam_at_the_date_line() {
    let points = vec![[10.0, 179.3], [10.0, -179.3], [10.0, 170.0]];
    let plane = Plane::new(&Instance::new("pacific", points, Metric::Geographic).unwrap());
    assert!((plane.distance(0, 2) / plane.distance(0, 1) - 9.5).abs() < 0.1);
}

#[test]
fn every_start_is_feasible_on_awkward_instances() {
    for seed in 0..300 {
        let random = &mut stream(seed, &[]);
        let instance = awkward(Problem::Cvrp, 1 + seed as usize % 90, random);
        for start in Start::value_variants() {
            let solution = start.build(&instance, &Plane::new(&instance), random).unwrap();
            assert_eq!(audit(&instance, &solution), instance.cost(&solution));
        }
    }
}

#[test]
fn random_insertion_has_its_known_excess() {
    let instance = uniform(Problem::Tsp, 10_000, 5);
    // Optimal tours of this size average 71.8 sides, and random insertion lies 13.9% above them.
    let excess = instance.cost(&start(&instance)) as f64 / 71.8e6 - 1.0;
    assert!((0.125..0.155).contains(&excess), "{excess}");
}

#[test]
fn savings_joins_the_pairs_that_save_most() {
    let points = vec![[0.0, 0.0], [100.0, 0.0], [0.0, 100.0], [110.0, 0.0], [0.0, 110.0]];
    let fleet = Fleet::new(0, 2, vec![0, 1, 1, 1, 1]);
    let instance = Instance::new("arms", points, Metric::Rounded).unwrap().with_fleet(fleet).unwrap();
    let solution = Start::Savings.build(&instance, &Plane::new(&instance), &mut stream(0, &[])).unwrap();
    assert_eq!(instance.cost(&solution), 440);
}
