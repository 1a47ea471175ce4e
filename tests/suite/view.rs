//! The local view against a plain f64 version.

use lsolve::policy::{Config, Observer, Preset, View, Walk, sample_regions};
use lsolve::problem::{Fleet, Instance, Metric, Problem};
use lsolve::region::{Cargo, End, Region, Step};
use lsolve::spatial::Plane;

use crate::network::levels;

type Vector = [f64; 2];

fn minus(a: Vector, b: Vector) -> Vector {
    [a[0] - b[0], a[1] - b[1]]
}

fn norm(a: Vector) -> f64 {
    a[0].hypot(a[1])
}

fn octaves(x: f64) -> f64 {
    x.log2().floor() + x / x.log2().floor().exp2() - 1.0
}

fn compress(length: f64) -> f64 {
    (if length <= 2.0 { length } else { 1.0 + octaves(length) }).clamp(0.0, 8.0)
}

fn compressed(a: Vector) -> [f64; 3] {
    let shrink = if norm(a) == 0.0 { 0.0 } else { compress(norm(a)) / norm(a) };
    [a[0] * shrink, a[1] * shrink, compress(norm(a))]
}

/// A TSP step with at least 8 open ends, none of them equal.
struct Plain<'a> {
    region: &'a Region,
    /// Nearest first.
    open: Vec<End>,
    /// Each end's place in the frame.
    places: Vec<Vector>,
}

impl<'a> Plain<'a> {
    fn new(plane: &Plane, region: &'a Region, walk: &Walk) -> Self {
        let last = walk.order().last().map_or(Region::START, |&step| region.exit(step));
        let offset = |end: End| {
            let [x, y] =
                minus(plane.point(region.nodes[end as usize]), plane.point(region.nodes[last as usize]));
            [x, if region.mirrored { -y } else { y }]
        };
        let mut open = walk.choices().to_vec();
        open.sort_by(|&a, &b| norm(offset(a)).total_cmp(&norm(offset(b))));
        let (goal, unit) = (offset(Region::DESTINATION), norm(offset(open[7])));
        let (sin, cos) = goal[1].atan2(goal[0]).sin_cos();
        let places = (0..region.nodes.len() as End)
            .map(offset)
            .map(|[x, y]| [(x * cos + y * sin) / unit, (y * cos - x * sin) / unit]);
        Self { region, open, places: places.collect() }
    }

    fn at(&self, end: End) -> Vector {
        self.places[end as usize]
    }

    fn is_path(&self, end: End) -> f64 {
        f64::from(self.region.partner(end) != end)
    }

    fn sector(&self, end: End) -> usize {
        let [x, y] = self.at(end);
        2 * usize::from(x < 0.0) + 4 * usize::from(y < 0.0) + usize::from(x.abs() < y.abs())
    }

    fn summary(&self) -> Vec<f64> {
        let mut counts = [0.0; 42];
        for &end in &self.open {
            let ring = [1.5, 3.0, 6.0].into_iter().filter(|&radius| norm(self.at(end)) > radius).count();
            for (index, amount) in [
                (4 * self.sector(end) + ring, 1.0),
                (32 + self.sector(end), self.is_path(end)),
                (40, 1.0),
                (41, self.is_path(end)),
            ] {
                counts[index] += amount;
            }
        }
        let tail =
            [compress(norm(self.at(Region::DESTINATION))), 4.0 / (counts[40] + 1.0), 0.0, 0.0, 0.0, 0.0];
        counts.iter().map(|count| octaves(count + 1.0) / 2.0).chain(tail).collect()
    }

    fn candidates(&self) -> Vec<End> {
        let leads = |end: End| {
            self.open.iter().find(|&&other| self.sector(other) / 2 == self.sector(end) / 2) == Some(&end)
        };
        let mut chosen = self.open.clone();
        chosen.sort_by_key(|&end| !leads(end));
        self.open.iter().copied().filter(|end| chosen.iter().take(12).any(|other| other == end)).collect()
    }

    fn row(&self, rank: usize, end: End) -> Vec<f64> {
        let (here, there, goal) =
            (self.at(end), self.at(self.region.partner(end)), self.at(Region::DESTINATION));
        let others_near = |place: Vector| {
            let mut others = [&self.open[..], &[Region::DESTINATION]].concat();
            others.retain(|&other| other != end && other != self.region.partner(end));
            others
                .sort_by(|&a, &b| norm(minus(self.at(a), place)).total_cmp(&norm(minus(self.at(b), place))));
            others
        };
        let (near, beyond, apart) =
            (others_near(here), others_near(there), |a: Vector, b: Vector| norm(minus(a, b)));
        let mut row = compressed(here).to_vec();
        row.extend([
            here[0] / norm(here),
            here[1] / norm(here),
            octaves(compress(norm(here)) + 1.0 / 32.0) / 2.0,
        ]);
        row.extend([
            (apart(goal, here) - norm(goal)) / norm(here),
            compress(apart(goal, here)),
            rank as f64 / 8.0,
        ]);
        row.extend([self.is_path(end), compress(apart(goal, there))]);
        row.extend(compressed(minus(there, here)));
        for &other in &near[..4] {
            row.extend(compressed(minus(self.at(other), here)).into_iter().chain([self.is_path(other)]));
        }
        row.extend(near[..2].iter().map(|&other| f64::from(other == Region::DESTINATION)));
        let (first, second) = (self.at(near[0]), self.at(near[1]));
        row.push(compress(apart(first, here) + apart(second, here) - apart(first, second)));
        row.push(compress(norm(here) + apart(first, here) - norm(first)));
        for (power, paths_only) in [(8, false), (2, false), (2, true)] {
            let weight = |other: End| {
                (1.0 + apart(self.at(other), here).powi(2) / 4.0).powi(-power)
                    * if paths_only { self.is_path(other) } else { 1.0 }
            };
            let total: f64 = near.iter().map(|&other| weight(other)).sum();
            let moment = |axis: usize| {
                near.iter().map(|&other| weight(other) * minus(self.at(other), here)[axis]).sum::<f64>()
            };
            row.extend([octaves(total + 1.0), moment(0) / (total + 0.25), moment(1) / (total + 0.25)]);
        }
        row.extend(compressed(minus(self.at(beyond[0]), there)));
        row.extend(&compressed(minus(self.at(beyond[1]), there))[..2]);
        row
    }
}

/// The summary, the rows and the steps.
fn observe(observer: &mut Observer, walk: &Walk, features: usize) -> (Vec<f32>, Vec<f32>, Vec<Option<Step>>) {
    let (mut inputs, mut steps) =
        ([features, features, 12 * features, 1].map(|size| vec![f32::NAN; size]), Vec::new());
    observer.observe(walk, &mut inputs.each_mut().map(|input| &mut input[..]), 0, &mut steps);
    let [_, summary, rows, _] = inputs;
    (summary, rows, steps)
}

#[test]
fn features_match_the_plain_version_on_every_instruction_set() {
    let (plane, regions) = sample_regions(&Config::new(Problem::Tsp, Preset::Compact), 600, 0).unwrap();
    for level in levels() {
        let (mut observer, mut walk) =
            (Observer::new(Config::new(Problem::Tsp, Preset::Compact), level), Walk::default());
        let (mut steps, mut differing) = (0, 0);
        for region in &regions {
            walk.start(View::Local, &plane, region);
            for &step in &region.current[..region.steps().saturating_sub(8)] {
                let (plain, (summary, rows, _)) =
                    (Plain::new(&plane, region, &walk), observe(&mut observer, &walk, 48));
                let mut expected = plain.summary();
                expected.extend(
                    plain.candidates().into_iter().enumerate().flat_map(|(rank, end)| plain.row(rank, end)),
                );
                expected.resize(13 * 48, 0.0);
                let agrees = summary
                    .iter()
                    .chain(&rows)
                    .zip(expected)
                    .all(|(&found, expected)| (f64::from(found) - expected).abs() < 2e-3);
                (steps, differing) = (steps + 1, differing + usize::from(!agrees));
                walk.take(step);
            }
        }
        // Keys keep 14 bits of a distance, so near ties may fall either way.
        assert!(steps > 400 && differing * 30 < steps, "{differing} of {steps} steps differ");
    }
}

#[test]
fn a_customer_that_does_not_fit_can_be_reached_only_through_the_depot() {
    let fleet = Fleet::new(0, 10, vec![0, 6, 4, 5]);
    let instance =
        Instance::new("line", vec![[0.0, 0.0], [10.0, 0.0], [11.0, 0.0], [13.0, 0.0]], Metric::Rounded)
            .unwrap();
    let region = Region::after(&fleet, Cargo::new(&fleet), Some((1, 6)), [2, 3]);
    let mut walk = Walk::default();
    walk.start(View::Local, &Plane::new(&instance), &region);
    for level in levels() {
        let (summary, rows, steps) =
            observe(&mut Observer::new(Config::new(Problem::Cvrp, Preset::Compact), level), &walk, 64);
        assert_eq!(
            steps,
            [Some(Step::new(3, false)), Some(Step::new(3, true)), None, Some(Step::new(4, true))]
        );
        // The share of the capacity left; then for each candidate whether it fits, its share, and what it leaves.
        assert_eq!(summary[47], 0.4);
        assert_eq!(
            [0, 64].map(|row| [51, 57, 58].map(|feature| rows[row + feature])),
            [[1.0, 0.4, 0.0], [0.0, 0.5, -0.1]]
        );
    }
}
