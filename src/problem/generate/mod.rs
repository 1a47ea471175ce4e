//! Random instances. `docs/formats.md` defines each kind.

mod points;

pub use points::Distribution;

use clap::ValueEnum;
use rand::prelude::*;
use serde::{Deserialize, Serialize};

use super::{Fleet, Instance, Load, Metric, Point, Problem};
use crate::Result;
use crate::random::{Random, log_uniform, stream};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Depot {
    Random,
    Central,
    Corner,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Demands {
    /// All 1
    Unit,
    /// 1 to 3
    Tiny,
    /// 1 to 9
    Small,
    /// 1 to 100
    Wide,
    /// 50 to 100
    Large,
    /// Mostly 1 to 10, and a few of 50 to 100
    Skewed,
}

/// A kind of instance. What a CVRP leaves open is as in the paper or, in a varied set, drawn for each instance.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Generator {
    pub problem: Problem,
    pub distribution: Distribution,
    /// Nodes, not counting a depot.
    pub size: usize,
    pub depot: Option<Depot>,
    pub demands: Option<Demands>,
    pub capacity: Option<Load>,
    /// The mean number of customers in a full route, if no capacity is given.
    pub route_size: Option<f64>,
}

impl Generator {
    pub fn new(problem: Problem, distribution: Distribution, size: usize) -> Self {
        Self { problem, distribution, size, depot: None, demands: None, capacity: None, route_size: None }
    }

    /// Instance number `index` of the set that `seed` names.
    pub fn generate(&self, seed: u64, index: usize) -> Result<Instance> {
        let random = &mut stream(seed, &[index as u64]);
        let name = format!("{:?}{}-s{seed}-{index}", self.distribution, self.size).to_lowercase();
        let (mut points, fleet) = match self.problem {
            Problem::Tsp => (points::draw(self.distribution, self.size, index, random), None),
            Problem::Cvrp => (self.depot_and_customers(random), Some(self.fleet(random))),
        };
        points.as_flattened_mut().iter_mut().for_each(|value| *value = (*value * points::SIDE).round());
        let instance = Instance::new(name, points, Metric::Rounded)?;
        match fleet {
            Some(fleet) => instance.with_fleet(fleet),
            None => Ok(instance),
        }
    }

    /// The given value, or else a drawn one in a varied set and `usual` in others.
    fn pick<T: ValueEnum + Copy>(&self, given: Option<T>, usual: T, random: &mut Random) -> T {
        let drawn = T::value_variants().choose(random).copied();
        given.or(drawn.filter(|_| self.distribution == Distribution::Varied)).unwrap_or(usual)
    }

    fn depot_and_customers(&self, random: &mut Random) -> Vec<Point> {
        use Distribution::{Cluster, Clustered, Mixed, Mixture, Uniform, Varied};
        const LAYOUTS: [Distribution; 8] =
            [Uniform, Uniform, Uniform, Clustered, Clustered, Mixed, Cluster, Mixture];
        let layout = if self.distribution == Varied {
            LAYOUTS[random.random_range(0..LAYOUTS.len())]
        } else {
            self.distribution
        };
        let place = self.pick(self.depot, Depot::Random, random);
        let depot = match place {
            Depot::Random => random.random(),
            Depot::Central => [0.5, 0.5],
            Depot::Corner => [0.0, 0.0],
        };
        let mut points = [vec![depot], points::draw(layout, self.size, 0, random)].concat();
        // A narrow strip has the long, thin routes of a far larger instance.
        if self.distribution == Varied && layout == Uniform && place == Depot::Corner {
            let width = log_uniform(random, 0.03, 1.0);
            points.iter_mut().for_each(|point| point[1] *= width);
        }
        points
    }

    fn fleet(&self, random: &mut Random) -> Fleet {
        let (kind, few) = (self.pick(self.demands, Demands::Small, random), random.random_range(0.05..0.3));
        let mut demand = || {
            let range = match kind {
                Demands::Unit => 1..=1,
                Demands::Tiny => 1..=3,
                Demands::Small => 1..=9,
                Demands::Wide => 1..=100,
                Demands::Skewed if !random.random_bool(few) => 1..=10,
                Demands::Large | Demands::Skewed => 50..=100,
            };
            random.random_range(range)
        };
        let demands: Vec<Load> = (0..=self.size).map(|node| if node == 0 { 0 } else { demand() }).collect();
        let drawn = if random.random_bool(0.6) {
            log_uniform(random, 3.0, 30.0)
        } else {
            log_uniform(random, 30.0, 500.0)
        };
        let route_size = self.route_size.or((self.distribution == Distribution::Varied).then_some(drawn));
        let mean = demands.iter().sum::<Load>() as f64 / self.size as f64;
        let usual = (route_size.unwrap_or(paper_route_size(self.size))
            * if route_size.is_none() && kind == Demands::Small { 5.0 } else { mean })
        .ceil() as Load;
        let capacity = self.capacity.unwrap_or(demands.iter().copied().fold(usual, Load::max));
        Fleet::new(0, capacity, demands)
    }
}

/// The papers' capacities, over their mean demand of 5.
fn paper_route_size(customers: usize) -> f64 {
    match customers {
        ..=10 => 4.0,
        11..=20 => 6.0,
        21..=50 => 8.0,
        51..=100 => 10.0,
        101..=1000 => 50.0,
        1001..=5000 => 100.0,
        5001..=10_000 => 200.0,
        _ => 400.0,
    }
}
