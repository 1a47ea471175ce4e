//! Whole runs through the library.

use clap::ValueEnum;
use lsolve::policy::{Decoder, Model, Policy, Preset};
use lsolve::problem::{Instance, Metric, Problem};
use lsolve::random::stream;
use lsolve::reconstruct::greedy_solution;
use lsolve::region::Regions;
use lsolve::spatial::Plane;
use lsolve::stop::Stop;

use crate::common::*;

#[test]
fn answers_are_feasible_and_never_worse_on_awkward_instances() {
    for problem in PROBLEMS {
        let models = [
            Model::shipped(problem),
            untrained(problem, Preset::Compact, [16, 1, 16, 2]),
            untrained(problem, Preset::Paper, [16, 1, 16, 2]),
        ];
        let policies: Vec<_> = models.iter().map(Policy::on_cpu).chain([Policy::nearest()]).collect();
        for seed in 0..240 {
            let (instance, policy) =
                (awkward(problem, 1 + seed / 4, &mut stream(seed as u64, &[])), &policies[seed % 4]);
            for &regions in Regions::value_variants()
                .iter()
                .filter(|&&regions| policy.view().sites(problem, regions).is_ok())
            {
                let outcome = reconstruct(&instance, policy, 3, regions);
                assert_eq!(audit(&instance, &outcome.solution), outcome.cost);
                assert!(outcome.cost <= instance.cost(&start(&instance)));
                assert!(outcome.decode_steps <= 3 * instance.nodes());
            }
            audit(
                &instance,
                &greedy_solution(&instance, &Plane::new(&instance), policy, &Stop::default()).unwrap(),
            );
        }
    }
}

#[test]
fn the_answer_is_the_same_at_any_thread_count() {
    for problem in PROBLEMS {
        let (instance, model) = (uniform(problem, 1500, 2), Model::shipped(problem));
        let run = |threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| reconstruct(&instance, &Policy::on_cpu(&model), 4, Regions::Mixed).solution)
        };
        let alone = run(1);
        assert!([2, 5].into_iter().all(|threads| run(threads) == alone));
    }
}

#[test]
fn the_shipped_models_beat_the_control_on_every_instruction_set() {
    for (problem, level) in PROBLEMS
        .into_iter()
        .flat_map(|problem| crate::network::levels().into_iter().map(move |level| (problem, level)))
    {
        let (instance, model) = (uniform(problem, 600, 99), Model::shipped(problem));
        let gain = |policy: &Policy| {
            instance.cost(&start(&instance)) - reconstruct(&instance, policy, 10, Regions::Mixed).cost
        };
        assert!(
            gain(&Policy::on_cpu(&model).with_level(level)) as f64 > 1.2 * gain(&Policy::nearest()) as f64,
            "{problem} at {level:?}"
        );
    }
}

#[test]
fn small_tours_reach_the_optimum() {
    let model = Model::shipped(Problem::Tsp);
    for seed in 0..10 {
        let instance = uniform(Problem::Tsp, 12, seed);
        assert_eq!(
            reconstruct(&instance, &Policy::on_cpu(&model), 50, Regions::Mixed).cost,
            optimum(&instance)
        );
    }
}

#[test]
fn a_far_outlier_and_a_far_origin_do_not_blind_the_network() {
    let (model, plain) = (Model::shipped(Problem::Tsp), uniform(Problem::Tsp, 1000, 4));
    let gain = |instance: &Instance| {
        instance.cost(&start(instance))
            - reconstruct(instance, &Policy::on_cpu(&model), 10, Regions::Mixed).cost
    };
    let moved =
        plain.points().iter().map(|point| point.map(|value| value + 1e13)).chain([[0.0, 0.0]]).collect();
    assert!(gain(&Instance::new("far", moved, Metric::Rounded).unwrap()) as f64 > 0.7 * gain(&plain) as f64);
}

#[test]
fn a_greedy_start_beats_the_nearest_neighbour_and_survives_a_stop() {
    for problem in PROBLEMS {
        let (instance, model, stopped) =
            (uniform(problem, 2000, 3), Model::shipped(problem), Stop::default());
        let cost = |policy: &Policy, stop: &Stop| {
            audit(&instance, &greedy_solution(&instance, &Plane::new(&instance), policy, stop).unwrap())
        };
        let control = cost(&Policy::nearest(), &Stop::default());
        assert!(cost(&Policy::on_cpu(&model), &Stop::default()) < control, "{problem}");
        stopped.request();
        assert_eq!(cost(&Policy::on_cpu(&model), &stopped), control);
    }
}
