//! Times calls of the public API, with the building of their instances. `benches/api.py` makes the same calls.

use std::time::Instant;

use lsolve::{Instance, Options, Result, Rollouts};

fn time(name: &str, repeats: usize, call: impl Fn() -> Result<f64>) -> Result<()> {
    let (mut best, mut cost) = (f64::INFINITY, 0.0);
    for _ in 0..repeats {
        let started = Instant::now();
        cost = call()?;
        best = best.min(started.elapsed().as_secs_f64());
    }
    println!("| {name} | {cost:.0} | {:.3} ms |", 1e3 * best);
    Ok(())
}

fn main() -> Result<()> {
    let file = Instance::read("datasets/uniform2000.tsp")?;
    let (points, options) = (file.points().expect("the file has coordinates"), Options::default());
    let build = |points: &[[f64; 2]]| Instance::builder().points(points).build();
    let construct = |points: &[[f64; 2]]| {
        let batch: Vec<_> = points.chunks(50).map(build).collect::<Result<_>>()?;
        Ok(lsolve::construct(&batch, Rollouts::default().starts(1), &options)?[0].cost())
    };
    let many = points.repeat(25);
    time("solve, 3 stops", 1000, || Ok(lsolve::solve(&build(&points[..3])?, &options)?.cost()))?;
    time("solve, 2,000 stops", 10, || {
        Ok(lsolve::solve(&build(points)?, &options.clone().iterations(2))?.cost())
    })?;
    time("reconstruct, 2,000 stops", 10, || {
        Ok(lsolve::reconstruct(&build(points)?, &options.clone().iterations(5))?.cost())
    })?;
    time("construct, one of 50 stops", 1000, || construct(&points[..50]))?;
    time("construct, 1,000 of 50 stops", 10, || construct(&many))
}
