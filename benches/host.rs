//! What a reconstruction costs the host when decoding costs nothing: `cargo bench --bench host`.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Instant;

use lsolve::Result;
use lsolve::policy::{Decoder, MAX_GPU_BATCHES, Model, Pending, Planes, Policy, View};
use lsolve::problem::{Distribution, Generator, Problem};
use lsolve::random::stream;
use lsolve::reconstruct::{Reconstruction, Settings};
use lsolve::region::{Order, Region, Regions};
use lsolve::spatial::Plane;
use lsolve::start::Start;
use lsolve::stop::Stop;

/// Records the answers of a policy or, without one, plays them back in the batches that a GPU would get.
struct Replay<'a> {
    policy: Option<Policy<'a>>,
    orders: Mutex<VecDeque<Order>>,
}

impl Decoder for Replay<'_> {
    fn view(&self) -> View {
        View::Local
    }

    fn get_batch_count(&self, _: usize) -> usize {
        MAX_GPU_BATCHES
    }

    fn load_planes<'a>(&self, planes: Vec<&'a Plane>) -> Result<Planes<'a>> {
        Ok(Planes::on_host(planes))
    }

    fn begin<'a>(
        &'a self,
        planes: &'a Planes,
        regions: &[Region],
        _: usize,
        stop: &'a Stop,
    ) -> Result<Pending<'a>> {
        let mut kept = self.orders.lock().expect("nothing panicked");
        let orders = match &self.policy {
            Some(policy) => policy
                .decode(planes.planes[0], regions, stop)
                .inspect(|orders| kept.extend(orders.iter().cloned()))?,
            None => kept.drain(..regions.len()).collect(),
        };
        Ok(Box::new(|_| Ok(orders)))
    }
}

fn main() -> Result<()> {
    for problem in [Problem::Tsp, Problem::Cvrp] {
        let (instance, model) = (
            &Generator::new(problem, Distribution::Uniform, 100_000).generate(1, 0)?,
            Model::shipped(problem),
        );
        let (plane, settings) =
            (&Plane::new(instance), Settings { iterations: 50, regions: Regions::Mixed, seed: 1 });
        let start = Start::Auto.build(instance, plane, &mut stream(1, &[]))?;
        let run = |policy: &Replay| {
            let started = Instant::now();
            let outcome = Reconstruction {
                instance,
                plane,
                policy,
                settings,
                stop: &Stop::default(),
                cluster: Default::default(),
            }
            .run(start.clone(), |_| ());
            outcome.map(|outcome| (outcome.cost, started.elapsed().as_secs_f64()))
        };
        let recorder = Replay { policy: Some(Policy::on_cpu(&model)), orders: Mutex::default() };
        let (cost, whole) = run(&recorder)?;
        let (replayed, host) = run(&Replay { policy: None, orders: recorder.orders })?;
        assert_eq!(replayed, cost);
        println!(
            "{problem}, 100,000 nodes, 50 iterations: {whole:.1} s; with the answers replayed, {host:.2} s"
        );
    }
    Ok(())
}
