//! Random points in the unit square. `docs/formats.md` defines each distribution.

use std::f64::consts::TAU;

use rand::prelude::*;
use rand_distr::{Exp1, StandardNormal};

use crate::problem::{Point, bounding_box, euclidean};
use crate::random::{Random, log_uniform};

/// Points are drawn in the unit square, then rounded to integers up to this.
pub(super) const SIDE: f64 = 1e6;
/// The size of the area that explosion, implosion, expansion and grid disturb (Bi et al. 2022).
const REACH: f64 = 0.3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Distribution {
    /// Uniform in a square
    Uniform,
    /// Three normal clusters
    Cluster,
    /// Half uniform, half one normal cluster
    Mixed,
    /// Uniform, with a disc emptied outwards
    Explosion,
    /// Uniform, with a disc drawn inwards
    Implosion,
    /// Uniform, with a strip emptied
    Expansion,
    /// Uniform, with a box snapped to a lattice
    Grid,
    /// One correlated normal
    Gaussian,
    /// 3, 5 or 7 normal modes
    Mixture,
    /// Many clusters of unequal size and spread
    Clustered,
    /// A lattice with holes
    Lattice,
    /// Points along rows, columns and slanted lines
    Lines,
    /// Dense blocks and rows among scattered points, as on a circuit board
    Board,
    /// Several points in each place
    Duplicates,
    /// Uniform, clustered, lattice, lines, board and others in turn: the training default
    Varied,
}

/// `index` picks the layout of a varied set.
pub(super) fn draw(distribution: Distribution, n: usize, index: usize, random: &mut Random) -> Vec<Point> {
    use self::Distribution::*;
    const VARIED: [Distribution; 12] = [
        Uniform, Board, Clustered, Lines, Uniform, Lattice, Board, Clustered, Uniform, Lines, Board,
        Explosion,
    ];
    match distribution {
        Uniform => uniform(n, random),
        Cluster => clusters(3, n, random),
        Mixed => [uniform(n - n / 2, random), clusters(1, n / 2, random)].concat(),
        Explosion => fit(disturb_disc(n, random, |_, random| REACH + overshoot(random))),
        Implosion => {
            disturb_disc(n, random, |radius, random| radius * (1.0 - normal(random).abs().min(REACH)))
        }
        Expansion => fit(expansion(n, random)),
        Grid => grid(n, random),
        Gaussian => fit(correlated(n, random)),
        Mixture => fit(mixture(n, random)),
        Clustered => fit(clustered(n, random)),
        Lattice => fit(lattice(n, random)),
        Lines => fit(lines(n, random)),
        Board => fit(board(n, random)),
        Duplicates => {
            let places = uniform(n.div_ceil(random.random_range(2..=8)), random);
            (0..n).map(|_| places[random.random_range(0..places.len())]).collect()
        }
        Varied => draw(VARIED[index % VARIED.len()], n, index, random),
    }
}

fn uniform(n: usize, random: &mut Random) -> Vec<Point> {
    (0..n).map(|_| random.random()).collect()
}

fn normal(random: &mut Random) -> f64 {
    random.sample(StandardNormal)
}

fn overshoot(random: &mut Random) -> f64 {
    random.sample::<f64, _>(Exp1) / 10.0
}

fn around(centre: Point, sigma: f64, random: &mut Random) -> Point {
    centre.map(|value| value + sigma * normal(random))
}

/// Scales into the unit square, both axes alike.
fn fit(points: Vec<Point>) -> Vec<Point> {
    let (low, high) = bounding_box(&points);
    let side = (high[0] - low[0]).max(high[1] - low[1]).max(f64::MIN_POSITIVE);
    // Whole multiples of the final rounding keep a lattice's ties exact.
    let scale = if (1.0..SIDE).contains(&side) { (SIDE / side).floor() / SIDE } else { 1.0 / side };
    points.into_iter().map(|[x, y]| [(x - low[0]) * scale, (y - low[1]) * scale]).collect()
}

fn clusters(count: usize, n: usize, random: &mut Random) -> Vec<Point> {
    let centres: Vec<Point> = uniform(count, random).iter().map(|c| c.map(|v| 0.2 + 0.6 * v)).collect();
    (0..n).map(|i| around(centres[i % count], 0.07, random).map(|value| value.clamp(0.0, 1.0))).collect()
}

/// Moves the points within `REACH` of a random centre to the radius that `moved` gives.
fn disturb_disc(n: usize, random: &mut Random, moved: impl Fn(f64, &mut Random) -> f64) -> Vec<Point> {
    let (centre, mut points): (Point, _) = (random.random(), uniform(n, random));
    for point in &mut points {
        let radius = euclidean(*point, centre);
        if radius > 0.0 && radius < REACH {
            let stretch = moved(radius, random) / radius;
            *point = [0, 1].map(|axis| centre[axis] + (point[axis] - centre[axis]) * stretch);
        }
    }
    points
}

fn expansion(n: usize, random: &mut Random) -> Vec<Point> {
    let (anchor, mut points): (Point, _) = (random.random(), uniform(n, random));
    let (sin, cos) = random.random_range(0.0..TAU).sin_cos();
    for [x, y] in &mut points {
        let offset = (*x - anchor[0]) * cos + (*y - anchor[1]) * sin;
        if offset.abs() < REACH {
            let shift = (REACH + overshoot(random)).copysign(offset) - offset;
            (*x, *y) = (*x + shift * cos, *y + shift * sin);
        }
    }
    points
}

fn grid(n: usize, random: &mut Random) -> Vec<Point> {
    let corner = random.random::<Point>().map(|value| value * (1.0 - REACH));
    let mut points = uniform(n, random);
    let in_box = |point: &&mut Point| (0..2).all(|axis| (0.0..REACH).contains(&(point[axis] - corner[axis])));
    let inside: Vec<_> = points.iter_mut().filter(in_box).collect();
    let side = inside.len().isqrt();
    let pitch = REACH / (side.max(2) - 1) as f64;
    for (i, point) in inside.into_iter().take(side * side).enumerate() {
        *point = [corner[0] + (i % side) as f64 * pitch, corner[1] + (i / side) as f64 * pitch];
    }
    points
}

fn correlated(n: usize, random: &mut Random) -> Vec<Point> {
    let rho: f64 = random.random();
    let shear = |[x, y]: Point| [x, rho * x + (1.0 - rho * rho).sqrt() * y];
    (0..n).map(|_| shear(around([0.0; 2], 1.0, random))).collect()
}

fn mixture(n: usize, random: &mut Random) -> Vec<Point> {
    let modes = [3, 5, 7][random.random_range(0..3)];
    let side = [10.0, 30.0, 50.0][random.random_range(0..3)];
    let centres = uniform(modes, random);
    (0..n).map(|_| around(centres[random.random_range(0..modes)].map(|v| v * side), 1.0, random)).collect()
}

/// Collects groups of points until there are `n`.
fn groups(n: usize, mut group: impl FnMut() -> Vec<Point>) -> Vec<Point> {
    std::iter::repeat_with(&mut group).flatten().take(n).collect()
}

fn clustered(n: usize, random: &mut Random) -> Vec<Point> {
    let (largest, spread) = (log_uniform(random, 20.0, 400.0), log_uniform(random, 0.03, 0.3));
    groups(n, || {
        let (centre, size) = (random.random(), log_uniform(random, 1.0, largest));
        let sigma = spread * (size / n as f64).sqrt() * log_uniform(random, 0.5, 2.0);
        (0..size as usize).map(|_| around(centre, sigma, random)).collect()
    })
}

fn lattice(n: usize, random: &mut Random) -> Vec<Point> {
    let cells = (n as f64 * log_uniform(random, 1.02, 4.0)).ceil() as usize;
    let (columns, row_pitch) = (cells.isqrt().max(1), [2, 2, 3, 4][random.random_range(0..4)]);
    let place = |cell: usize| [(cell % columns * 2) as f64, (cell / columns * row_pitch) as f64];
    rand::seq::index::sample(random, cells, n).into_iter().map(place).collect()
}

/// `columns` by `rows` points from `corner`.
fn block(corner: Point, columns: usize, rows: usize, pitch: Point) -> impl Iterator<Item = Point> {
    (0..columns * rows).map(move |i| {
        [corner[0] + (i % columns) as f64 * pitch[0], corner[1] + (i / columns) as f64 * pitch[1]]
    })
}

fn lines(n: usize, random: &mut Random) -> Vec<Point> {
    let side = ((n as f64).sqrt() * log_uniform(random, 6.0, 40.0)).ceil();
    let (longest, row_pitch) = (log_uniform(random, 4.0, 60.0), log_uniform(random, 2.0, 24.0).round());
    let (upright, slanted) = (random.random::<f64>().powi(2) / 2.0, random.random::<f64>().powi(4) / 2.0);
    let most_gap = random.random_range(1..=5);
    groups(n, || {
        let [x, y] = random.random::<Point>().map(|value| value * side);
        let mut point = [x.round(), (y / row_pitch).round() * row_pitch];
        let heading = match random.random::<f64>() {
            kind if kind < upright => [0.0, 1.0],
            kind if kind < upright + slanted => around([0.0; 2], 1.0, random),
            _ => [1.0, 0.0],
        };
        let count = log_uniform(random, 1.0, longest) as usize;
        let step = |_| {
            let gap = f64::from(1 + random.random_range(1..=most_gap));
            point = [point[0] + gap * heading[0], point[1] + gap * heading[1]];
            point
        };
        (0..count).map(step).collect()
    })
}

fn board(n: usize, random: &mut Random) -> Vec<Point> {
    let side = ((n as f64).sqrt() * log_uniform(random, 4.0, 30.0)).ceil();
    let (scattered, longest) = (random.random_range(0.2..0.95), log_uniform(random, 8.0, 80.0));
    let snap = [1.0, 2.0, 4.0][random.random_range(0..3)];
    groups(n, || {
        let corner = random.random::<Point>().map(|value| (value * side / snap).round() * snap);
        if random.random_bool(scattered) {
            return vec![corner];
        }
        let (long, short) =
            (log_uniform(random, 3.0, longest) as usize, log_uniform(random, 1.0, 9.0) as usize);
        let along = f64::from(random.random_range(1..=2) * random.random_range(1..=2));
        let across = along
            * if short == 2 { log_uniform(random, 1.0, 12.0) } else { log_uniform(random, 1.0, 3.0) }.floor();
        let (turned, kept) = (random.random_bool(0.5), 1.0 - random.random::<f64>().powi(4) / 2.0);
        block(corner, long, short, [along, across])
            .filter(|_| random.random_bool(kept))
            .map(|[x, y]| if turned { [y, x] } else { [x, y] })
            .collect()
    })
}
