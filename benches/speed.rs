//! The CPU decoder against this processor's measured peak, and the paper preset's growth: `cargo bench`.

use std::hint::black_box;
use std::time::Instant;

use fearless_simd::{Level, dispatch, prelude::*};
use fearless_simd_macros::simd;
use lsolve::nn::{Buffer, Cpu, Matrix, Product, instruction_set};
use lsolve::policy::{Config, Decoder, Model, Policy, Preset, Scorer, Walk, sample_regions};
use lsolve::problem::Problem;
use lsolve::random::stream;
use lsolve::region::Region;
use lsolve::stop::Stop;
use rayon::prelude::*;

/// The shortest of a few timings.
fn seconds(runs: usize, mut work: impl FnMut()) -> f64 {
    let time = |_| {
        let started = Instant::now();
        work();
        started.elapsed().as_secs_f64()
    };
    (0..runs).map(time).fold(f64::INFINITY, f64::min)
}

/// Independent chains of multiply-adds that touch no memory. Returns the operations done.
#[simd]
fn saturate<S: Simd>(simd: S) -> usize {
    const ROUNDS: usize = 20_000_000;
    let factor = S::f32s::splat(simd, black_box(0.5));
    let mut sums = black_box([factor; 12]);
    for _ in 0..ROUNDS {
        for sum in &mut sums {
            *sum = sum.mul_add(factor, factor);
        }
    }
    2 * ROUNDS * black_box(sums).len() * S::f32s::LEN
}

fn peak_gflops() -> f64 {
    let (mut operations, threads) = (0, rayon::current_num_threads());
    let time = seconds(5, || {
        operations = (0..threads)
            .into_par_iter()
            .map(|_| dispatch!(Level::new(), simd => saturate(simd)))
            .sum::<usize>()
    });
    operations as f64 / time / 1e9
}

fn product([m, k, n]: [usize; 3]) {
    const REPEATS: usize = 2000;
    let (left, right, mut out) = (Buffer::zeros(m * k), Buffer::zeros(k * n), Buffer::zeros(m * n));
    let ours = seconds(5, || {
        (0..REPEATS).for_each(|_| {
            Product::new(Matrix::new(&left, k), &right).write_to(Level::new(), black_box(&mut out))
        })
    });
    let mut theirs = || {
        let (out, left, right, none) =
            (out.as_mut_ptr(), left.as_ptr(), right.as_ptr(), gemm::Parallelism::None);
        let (k_stride, n_stride) = (k as isize, n as isize);
        // SAFETY: the three buffers are row-major matrices of the shapes given.
        unsafe {
            gemm::gemm(
                m, n, k, out, 1, n_stride, false, left, 1, k_stride, right, 1, n_stride, 0.0, 1.0, false,
                false, false, none,
            )
        }
    };
    let theirs = seconds(5, || (0..REPEATS).for_each(|_| theirs()));
    let rate = |time: f64| (2 * m * k * n * REPEATS) as f64 / time / 1e9;
    println!(
        "product {m} x {k} x {n}, one thread: {:.0} GFLOP/s; the gemm crate: {:.0}",
        rate(ours),
        rate(theirs)
    );
}

fn decoder(problem: Problem, peak: f64) -> lsolve::Result<()> {
    let model = Model::shipped(problem);
    let (plane, regions) = sample_regions(model.config(), 50_000, 0)?;
    let time =
        seconds(3, || _ = black_box(Policy::on_cpu(&model).decode(&plane, &regions, &Stop::default())));
    let (steps, flops) =
        (regions.iter().map(Region::steps).sum::<usize>() as f64, model.network.flops_per_step(0) as f64);
    let gflops = steps * flops / time / 1e9;
    println!(
        "{problem} decoder, {:.2} MFLOP a step: {:.0} steps/s, {gflops:.0} GFLOP/s, {:.0}% of the peak",
        flops / 1e6,
        steps / time,
        100.0 * gflops / peak
    );
    Ok(())
}

fn paper_step(nodes: u32) -> lsolve::Result<()> {
    let model = Model::untrained(Config::new(Problem::Tsp, Preset::Paper), &mut stream(0, &[]))?;
    let (plane, _) = sample_regions(model.config(), nodes as usize + 2, 0)?;
    let (model, cpu) = (model.for_decoding(), Cpu::default());
    let (mut scorer, mut walk) = (Scorer::new(&model, &cpu), [Walk::default()]);
    walk[0].start(model.config().view, &plane, &Region::between(0, 1, 2..nodes + 2));
    let time = seconds(3, || _ = black_box(scorer.score(&walk).count()));
    let megabytes = scorer.bytes() as f64 / f64::from(1 << 20);
    println!(
        "paper preset, one thread, {nodes} unvisited nodes: {:.1} ms a step, {megabytes:.1} MiB",
        time * 1e3
    );
    Ok(())
}

fn main() -> lsolve::Result<()> {
    let peak = peak_gflops();
    println!(
        "{} threads, {}: multiply-add peak {peak:.0} GFLOP/s",
        rayon::current_num_threads(),
        instruction_set()
    );
    [[24, 64, 64], [96, 64, 64], [96, 64, 128], [96, 128, 64]].into_iter().for_each(product);
    [Problem::Tsp, Problem::Cvrp].into_iter().try_for_each(|problem| decoder(problem, peak))?;
    [1000, 10_000, 100_000].into_iter().try_for_each(paper_step)
}
