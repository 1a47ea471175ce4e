//! Carving and merging, against plain recomputation.

use clap::ValueEnum;
use lsolve::policy::{Decoder, Policy, View, Walk};
use lsolve::problem::{Cost, Fleet, Instance, Metric, Problem, Routes, Solution, Tour};
use lsolve::random::{Random, stream};
use lsolve::region::{Layout, Order, Proposal, Region, Regions, Shape, Site, Sites, Step, lay_out};
use lsolve::spatial::Plane;
use lsolve::stop::Stop;
use rand::prelude::*;

use crate::common::*;

fn random_order(plane: &Plane, region: &Region, random: &mut Random) -> Order {
    let mut walk = Walk::default();
    walk.start(View::Local, plane, region);
    while let Some(&end) = walk.choices().choose(random) {
        let wanted = Step::new(end, region.cargo.is_some() && random.random_bool(0.1));
        walk.take(if walk.allows(wanted) { wanted } else { Step::new(end, true) });
    }
    walk.order().to_vec()
}

fn length(instance: &Instance, region: &Region, order: &[Step]) -> Cost {
    let node = |end: u32| region.nodes[end as usize];
    region.edges(order).into_iter().map(|[a, b]| instance.distance(node(a), node(b))).sum()
}

fn sweep(plane: &Plane, layout: &dyn Layout, random: &mut Random) -> Vec<Region> {
    let sites =
        Sites::new(*Regions::value_variants().choose(random).unwrap(), 2..=40, layout.vehicle().is_some());
    // Two sweeps overlap, so that many proposals are stale when their turn comes.
    let sites = [sites.sweep(layout, random), sites.sweep(layout, random)].concat();
    let carve = |site: &Site| {
        site.carve(plane, layout, random).inspect(|region| assert!(region.steps() <= site.paths))
    };
    sites.iter().filter_map(carve).collect()
}

/// A high temperature lets bad pieces in, and so reaches splices that a good policy seldom makes.
#[test]
fn any_merge_leaves_a_feasible_solution_whose_cost_changed_by_the_gain() {
    let mut changes = 0;
    for (seed, problem) in (0..400).zip(PROBLEMS.into_iter().cycle()) {
        let random = &mut stream(seed, &[]);
        let instance = awkward(problem, random.random_range(4..150), random);
        let (plane, mut layout) = (Plane::new(&instance), lay_out(&instance, start(&instance)));
        for temperature in [1e5, 0.0, 100.0, 0.0] {
            let before = audit(&instance, &layout.solution());
            let regions = sweep(&plane, layout.as_ref(), random);
            let nearest = Policy::nearest().decode(&plane, &regions, &Stop::default()).unwrap();
            let propose = |(region, nearest): (&Region, Order)| {
                let order = if random.random() { nearest } else { random_order(&plane, region, random) };
                assert!(region.admits(&order) && region.admits(&region.current));
                Proposal::new(&instance, layout.as_ref(), region, &order, temperature, random)
            };
            let proposals: Vec<_> = regions.iter().zip(nearest).filter_map(propose).collect();
            let gains: Vec<_> =
                proposals.into_iter().map(|proposal| proposal.apply(layout.as_mut())).collect();
            layout.settle();
            assert_eq!(
                audit(&instance, &layout.solution()),
                before - gains.iter().sum::<Cost>(),
                "seed {seed}"
            );
            assert!(temperature > 0.0 || gains.iter().all(|&gain| gain >= 0));
            changes += gains.iter().filter(|&&gain| gain != 0).count();
        }
    }
    assert!(changes > 2000, "only {changes} merges changed a cost");
}

#[test]
fn pieces_gain_at_least_what_the_whole_order_would() {
    let mut better = 0;
    for (seed, problem) in (0..600).zip(PROBLEMS.into_iter().cycle()) {
        let (random, instance) = (&mut stream(seed, &[]), uniform(problem, 40, seed));
        let poor = match instance.fleet() {
            Some(fleet) => Solution::Routes(
                Routes::new((1..=40).collect::<Vec<_>>().chunks(4).map(<[_]>::to_vec).collect(), fleet)
                    .unwrap(),
            ),
            None => Solution::Tour(Tour::new((0..40).collect(), 40).unwrap()),
        };
        let (plane, mut layout) = (Plane::new(&instance), lay_out(&instance, poor));
        let site = Site { node: 1, paths: 8, shape: Shape::Window { reach: 1.5, routes: 3 } };
        let region = site.carve(&plane, layout.as_ref(), random).unwrap();
        let order = random_order(&plane, &region, random);
        let whole = length(&instance, &region, &region.current) - length(&instance, &region, &order);
        let proposal = Proposal::new(&instance, layout.as_ref(), &region, &order, 0.0, random);
        let gain = proposal.map_or(0, |proposal| proposal.apply(layout.as_mut()));
        assert!(gain >= whole.max(0), "seed {seed}: {gain} against {whole}");
        better += usize::from(gain > whole.max(0));
    }
    assert!(better > 100, "pieces beat all-or-nothing only {better} times");
}

#[test]
fn a_merge_can_close_a_route_and_open_one() {
    let merged = |points: Vec<[f64; 2]>, metric, routes: Vec<Vec<u32>>, via_depot| {
        let fleet = Fleet::new(0, 2, vec![0, 1, 1]);
        let instance = Instance::new("pair", points, metric).unwrap().with_fleet(fleet.clone()).unwrap();
        let mut layout = lay_out(&instance, Solution::Routes(Routes::new(routes, &fleet).unwrap()));
        let (site, random) = (Site { node: 1, paths: 4, shape: Shape::Segment }, &mut stream(0, &[]));
        let region = site.carve(&Plane::new(&instance), layout.as_ref(), random).unwrap();
        let order = [Step::new(2, true), Step::new(3, via_depot)];
        let gain = Proposal::new(&instance, layout.as_ref(), &region, &order, 0.0, random)
            .unwrap()
            .apply(layout.as_mut());
        layout.settle();
        let Solution::Routes(routes) = layout.solution() else { panic!() };
        (gain, routes.routes().len())
    };
    assert_eq!(
        merged(vec![[0.0, 0.0], [10.0, 0.0], [11.0, 0.0]], Metric::Rounded, vec![vec![1], vec![2]], false),
        (20, 1)
    );
    // Rounding makes the way through the depot the shorter one.
    assert_eq!(
        merged(vec![[0.0, 0.0], [1.4, 0.0], [-1.4, 0.0]], Metric::Rounded, vec![vec![1, 2]], true),
        (1, 2)
    );
}

#[test]
fn a_region_refuses_orders_that_skip_or_repeat_a_path() {
    let region = Region::between(0, 1, [2, 3]);
    let admits =
        |ends: &[u32]| region.admits(&ends.iter().map(|&end| Step::new(end, false)).collect::<Vec<_>>());
    assert!(admits(&[3, 2]));
    assert!([&[2][..], &[2, 2], &[1, 2], &[2, 4], &[2, 3, 3]].into_iter().all(|ends| !admits(ends)));
    assert!(!region.admits(&[Step::new(2, true), Step::new(3, false)]));
}

#[test]
fn inside_windows_move_no_customer_to_another_route() {
    let instance = uniform(Problem::Cvrp, 300, 1);
    let route_of = |solution: &Solution, node| {
        let Solution::Routes(routes) = solution else { panic!() };
        routes.routes().iter().position(|route| route.contains(&node))
    };
    let (before, after) =
        (start(&instance), reconstruct(&instance, &Policy::nearest(), 10, Regions::Inside).solution);
    assert!(instance.cost(&after) < instance.cost(&before));
    assert!(
        after
            .edges()
            .filter(|&(a, b)| a != 0 && b != 0)
            .all(|(a, b)| route_of(&before, a) == route_of(&before, b))
    );
}
