//! The search, against brute force and planted optima.

use lsolve::problem::{Cost, Fleet, Instance, Limits, Matrix, Metric, Node, Problem, Solution, Tour};
use lsolve::random::{Random, stream};
use lsolve::region::{Layout, Piece, Rope, recombine};
use lsolve::spatial::curve_order;
use rand::prelude::*;

use crate::common::*;

fn random_matrix(nodes: usize, symmetric: bool, random: &mut Random) -> Vec<Cost> {
    let mut entries: Vec<Cost> = (0..nodes * nodes).map(|_| random.random_range(10..1000)).collect();
    for (a, b) in
        (0..nodes * nodes).map(|pair| (pair / nodes, pair % nodes)).filter(|&(a, b)| symmetric && a < b)
    {
        entries[a * nodes + b] = entries[b * nodes + a];
    }
    entries
}

fn of_matrix(entries: Vec<Cost>) -> Instance {
    Instance::of_matrix("matrix", Matrix::new(entries, 0)).unwrap()
}

fn shuffled(nodes: usize, random: &mut Random) -> Vec<Node> {
    (0..nodes as Node).collect::<Vec<_>>().sample(random, nodes).copied().collect()
}

#[test]
fn small_tours_are_optimal_under_every_kind_of_distance() {
    for seed in 0..60 {
        let (nodes, random) = (1 + seed as usize % 15, &mut stream(seed, &[]));
        let instance = match seed / 15 {
            0 => awkward(Problem::Tsp, nodes, random),
            1 => uniform(Problem::Tsp, nodes, seed)
                .with_heights((0..nodes).map(|_| random.random_range(0.0..1e6)).collect())
                .unwrap(),
            kind => of_matrix(random_matrix(nodes, kind == 2, random)),
        };
        assert_eq!(
            audit(&instance, &solve(&instance, None, 6, 2).unwrap()),
            optimum(&instance),
            "seed {seed}"
        );
    }
}

#[test]
fn a_planted_tour_is_found_in_a_matrix_and_kept_in_its_direction() {
    for symmetric in [true, false] {
        let (nodes, random) = (150, &mut stream(1, &[]));
        let (mut entries, order) = (random_matrix(nodes, symmetric, random), shuffled(nodes, random));
        for (&a, &b) in order.iter().zip(order.iter().cycle().skip(1)) {
            entries[a as usize * nodes + b as usize] = 10;
            entries[b as usize * nodes + a as usize] = if symmetric { 10 } else { 11 };
        }
        let instance = of_matrix(entries);
        assert_eq!(audit(&instance, &solve(&instance, None, 4, 2).unwrap()), 1500);
    }
}

/// The larger lattice is split into cells. Any tour of unit steps is optimal.
#[test]
fn lattices_are_solved_to_within_a_hair() {
    for (side, iterations, excess) in [(30, 8, 0.0), (170, 2, 3e-3)] {
        let points = (0..side * side)
            .map(|node| [node % side, node / side].map(|value| f64::from(100 * value)))
            .collect();
        let instance = Instance::new("lattice", points, Metric::Rounded).unwrap();
        let cost = audit(&instance, &solve(&instance, None, iterations, 3).unwrap()) as f64;
        assert!(cost <= f64::from(100 * side * side) * (1.0 + excess), "{side}: {cost}");
    }
}

#[test]
fn fixed_edges_are_kept_and_the_rest_is_optimal() {
    for seed in 0..48 {
        let (nodes, symmetric, random) =
            ([4, 7, 15, 80][seed as usize % 4], seed % 8 < 4, &mut stream(seed, &[]));
        let (mut entries, order, share) = (
            random_matrix(nodes, symmetric, random),
            shuffled(nodes, random),
            [0.2, 0.8, 1.0][seed as usize / 16],
        );
        let fixed: Vec<_> = (0..nodes)
            .map(|at| [order[at], order[(at + 1) % nodes]])
            .filter(|_| random.random_bool(share))
            .collect();
        let instance = of_matrix(entries.clone()).with_fixed_edges(fixed.clone()).unwrap();
        let solution = solve(&instance, None, 6, 2).unwrap();
        let edges: Vec<_> = solution.edges().collect();
        assert!(
            fixed.iter().all(|&[a, b]| edges.contains(&(a, b)) || (symmetric && edges.contains(&(b, a)))),
            "seed {seed}"
        );
        // With a toll on every other edge, the optimum has all the fixed ones.
        let is_fixed = |a: usize, b: usize| {
            fixed.contains(&[a as Node, b as Node]) || (symmetric && fixed.contains(&[b as Node, a as Node]))
        };
        (0..nodes * nodes)
            .filter(|pair| !is_fixed(pair / nodes, pair % nodes))
            .for_each(|pair| entries[pair] += 100_000);
        assert!(
            nodes > 15 || audit(&instance, &solution) == optimum(&of_matrix(entries)) % 100_000,
            "seed {seed}"
        );
    }
}

/// Over all orders of the customers, and all ways to cut each into routes.
fn best_routes(
    instance: &Instance,
    route: &mut Vec<Node>,
    left: &mut Vec<Node>,
    vehicles: usize,
) -> Option<Cost> {
    let fleet = instance.fleet().unwrap();
    let stops = [&[fleet.depot], &route[..], &[fleet.depot]].concat();
    let length: Cost = stops.windows(2).map(|edge| instance.distance(edge[0], edge[1])).sum();
    let fits = fleet.load(route) <= fleet.capacity
        && fleet
            .limits
            .length
            .is_none_or(|limit| length as f64 + fleet.limits.service * route.len() as f64 <= limit);
    if left.is_empty() {
        return fits.then_some(length);
    }
    let closed = (fits && !route.is_empty() && vehicles > 1)
        .then(|| best_routes(instance, &mut Vec::new(), left, vehicles - 1));
    let extended = (0..left.len()).filter_map(|index| {
        route.push(left.remove(index));
        let cost = best_routes(instance, route, left, vehicles);
        left.insert(index, route.pop().unwrap());
        cost
    });
    extended.chain(closed.flatten().map(|rest| rest + length)).min()
}

#[test]
fn small_routes_are_optimal_under_every_constraint() {
    let mut binding = 0;
    for seed in 0..60 {
        let random = &mut stream(seed, &[]);
        let plain = if seed % 3 == 0 {
            uniform(Problem::Tsp, 7, seed)
        } else {
            of_matrix(random_matrix(7, seed % 3 == 1, random))
        };
        let fleet = Fleet::new(
            2,
            12,
            (0..7).map(|node| if node == 2 { 0 } else { random.random_range(0..9) }).collect(),
        );
        let farthest =
            (0..7).map(|node| plain.distance(2, node) + plain.distance(node, 2)).max().unwrap() as f64;
        let fewest = (fleet.demands.iter().sum::<i64>() as usize).div_ceil(12);
        let limits = match seed / 15 {
            0 => Limits::default(),
            1 | 2 => Limits { vehicles: Some(fewest), ..Limits::default() },
            _ => Limits { length: Some(1.2 * farthest), service: 0.15 * farthest, vehicles: None },
        };
        let best = |instance: &Instance| {
            best_routes(
                instance,
                &mut Vec::new(),
                &mut fleet.customers().collect(),
                instance.limits().vehicles.unwrap_or(7),
            )
        };
        let instance = plain.clone().with_fleet(Fleet { limits, ..fleet.clone() }).unwrap();
        assert_eq!(
            solve(&instance, None, 100, 2).ok().map(|solution| audit(&instance, &solution)),
            best(&instance),
            "seed {seed}"
        );
        binding += usize::from(best(&instance) != best(&plain.with_fleet(fleet.clone()).unwrap()));
    }
    assert!(binding >= 10, "only {binding} cases had a limit that mattered");
}

#[test]
fn a_cap_that_leaves_no_room_to_spare_is_met() {
    let (random, plain) = (&mut stream(3, &[]), uniform(Problem::Tsp, 61, 3));
    let thirds = |_| {
        let [a, b] = [(); 2].map(|()| random.random_range(20..45));
        [a, b, 100 - a - b]
    };
    let fleet = Fleet::new(0, 101, [0].into_iter().chain((0..20).flat_map(thirds)).collect());
    let instance = plain
        .with_fleet(Fleet { limits: Limits { vehicles: Some(20), ..Limits::default() }, ..fleet })
        .unwrap();
    let Solution::Routes(routes) = solve(&instance, None, 300, 2).unwrap() else {
        panic!("routes were asked for")
    };
    assert_eq!(routes.routes().len(), 20);
}

#[test]
fn awkward_instances_end_feasible_and_no_worse_than_their_start() {
    for (seed, problem) in (0..120).zip(PROBLEMS.into_iter().cycle()) {
        let instance = awkward(problem, 1 + (seed * seed / 20) as usize, &mut stream(seed, &[]));
        for given in [None, Some(start(&instance))] {
            let bound = given.as_ref().map_or(Cost::MAX, |given| instance.cost(given));
            assert!(
                audit(&instance, &solve(&instance, given, 3, 1 + seed as usize % 3).unwrap()) <= bound,
                "seed {seed}"
            );
        }
    }
}

#[test]
fn recombining_two_tours_beats_the_better_one() {
    let (mut gained, instance) = (0, uniform(Problem::Tsp, 1500, 1));
    let tour = |seed: u64| {
        let settings = lsolve::solve::Settings { iterations: Some(1), workers: 1, seed };
        lsolve::solve::Solver { instance: &instance, settings, guide: None, stop: &Default::default() }
            .run(None, |_, _| ())
            .unwrap()
            .solution
    };
    for seed in 0..5 {
        let (old, new) = (tour(seed), tour(seed + 10));
        let mut rope = Rope::new(old.tour().clone());
        let gain = recombine(
            &mut rope,
            &Piece::between_tours(&instance, old.tour(), new.tour(), &mut stream(seed, &[])),
        );
        rope.settle();
        let (cost, better) =
            (audit(&instance, &rope.solution()), instance.cost(&old).min(instance.cost(&new)));
        assert!(cost == instance.cost(&old) - gain && cost <= better);
        gained += usize::from(cost < better);
    }
    assert!(gained >= 3);
}

#[test]
fn the_curve_is_closed_and_takes_unit_steps() {
    let points = (0..256).map(|node| [node % 16, node / 16].map(f64::from)).collect();
    let instance = Instance::new("lattice", points, Metric::Manhattan).unwrap();
    assert_eq!(instance.cost(&Solution::Tour(Tour::new(curve_order(&instance), 256).unwrap())), 256);
}

#[test]
fn iterations_and_a_seed_repeat_and_every_guide_works() {
    let sandbox = Sandbox::new();
    for (file, answer, guides) in
        [("uniform2000.tsp", "a.tour", &["edges", "kicks"][..]), ("mixed500.vrp", "a.sol", &["kicks"])]
    {
        let run = |flags: &str| {
            let result = sandbox.json(&format!("solve @datasets/{file} --threads 3 -o {answer} {flags}"));
            (sandbox.read(answer), result["initial_cost"].as_i64().unwrap(), result["cost"].as_i64().unwrap())
        };
        let (_, start, unchanged) = run("--iters 0");
        assert_eq!(unchanged, start);
        let first = run("--iters 2");
        assert!(first == run("--iters 2 --no-model") && first != run("--iters 2 --seed 2"));
        for guide in guides {
            let guided = run(&format!("--iters 2 --guide {guide} --device cpu"));
            assert!(guided != first && guided.2 < first.2 + first.2 / 50, "{guide}");
        }
        let (_, _, cost) = run("--iters 2");
        let (_, before, after) = run(&format!("--time-limit 0.05 --init {answer}"));
        assert!(before == cost && after <= cost);
    }
    sandbox.refuses("solve @datasets/mixed500.vrp --guide edges --device cpu", &["for tours"]);
    sandbox.refuses("solve @datasets/mixed500.vrp --model m", &["--guide"]);
}

#[test]
fn the_default_limit_is_printed_and_any_limit_gives_an_answer() {
    let sandbox = Sandbox::new();
    let output = sandbox.command("solve @tests/cases/att.tsp").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("searching for up to 0.1 s"));
    for file in ["uniform2000.tsp", "mixed500.vrp"] {
        let result = sandbox.json(&format!("solve @datasets/{file} --time-limit 1e-9 -o a.json"));
        assert_eq!(sandbox.json(&format!("check @datasets/{file} a.json"))["cost"], result["cost"]);
    }
}
