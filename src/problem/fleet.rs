//! What a CVRP adds to a set of points.

use super::{Limits, Load, Node};
use crate::{Error, Result};

/// Amounts that are given as floats are rounded to this many decimals.
const MOST_DECIMALS: u32 = 9;
/// Amounts with at least this many decimals may be rounded fractions, such as 7/30.
const MIN_FRACTION_DECIMALS: u32 = 7;
const MAX_DENOMINATOR: u32 = 2000;

/// Whether `value` is an integer to within single precision.
pub fn is_near_integer(value: f64) -> bool {
    (value - value.round()).abs() <= value.abs() * f64::from(f32::EPSILON)
}

/// One depot, and vehicles of one capacity.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Fleet {
    pub depot: Node,
    pub capacity: Load,
    /// One for each node. The depot's is 0.
    pub demands: Vec<Load>,
    /// Loads are counted in units of 10^-`decimals`, so that decimal demands are exact.
    pub decimals: u32,
    pub limits: Limits,
}

impl Fleet {
    /// With whole-number loads and no limits.
    pub fn new(depot: Node, capacity: Load, demands: Vec<Load>) -> Self {
        Self { depot, capacity, demands, decimals: 0, limits: Limits::default() }
    }

    /// From amounts as floats, each of which stands for the shortest decimal that gives it in single or double precision.
    pub fn of_amounts(depot: Node, capacity: f64, demands: &[f64]) -> Result<Self> {
        let amounts = || demands.iter().chain([&capacity]);
        if let Some(amount) = amounts().find(|amount| !(0.0..1e18).contains(*amount)) {
            return Err(Error::Input(format!(
                "{amount} is not a demand or a capacity: expected 0 or more, in at most 18 digits"
            )));
        }
        let scaled = |amount: f64, decimals: u32| (amount * 10f64.powi(decimals as i32)).round();
        let fits = |&decimals: &u32| {
            amounts().all(|&amount| {
                let decimal = scaled(amount, decimals) / 10f64.powi(decimals as i32);
                decimal == amount || f64::from(decimal as f32) == amount
            })
        };
        let decimals = (0..MOST_DECIMALS).find(fits).unwrap_or(MOST_DECIMALS);
        if decimals >= MIN_FRACTION_DECIMALS
            && let Some(fleet) = Self::from_fractions(depot, capacity, demands)
        {
            return Ok(fleet);
        }
        let demands = demands.iter().map(|&demand| scaled(demand, decimals) as Load).collect();
        Ok(Self { decimals, ..Self::new(depot, scaled(capacity, decimals) as Load, demands) })
    }

    /// For demands that are multiples of 1/q under a capacity of 1. Each is rounded down, so that a route that is
    /// exactly full stays feasible.
    fn from_fractions(depot: Node, capacity: f64, demands: &[f64]) -> Option<Self> {
        if capacity != 1.0 || demands.iter().any(|&demand| demand > capacity) {
            return None;
        }
        let denominator = (1..=MAX_DENOMINATOR).find(|&denominator| {
            demands.iter().all(|demand| is_near_integer(demand * f64::from(denominator)))
        })?;
        let unit = Load::pow(10, MOST_DECIMALS);
        let scale_demand =
            |demand: &f64| (demand * f64::from(denominator)).round() as Load * unit / Load::from(denominator);
        Some(Self {
            decimals: MOST_DECIMALS,
            ..Self::new(depot, unit, demands.iter().map(scale_demand).collect())
        })
    }

    pub fn demand(&self, node: Node) -> Load {
        self.demands[node as usize]
    }

    pub fn load(&self, route: &[Node]) -> Load {
        route.iter().map(|&node| self.demand(node)).sum()
    }

    pub fn customers(&self) -> impl Iterator<Item = Node> + use<> {
        let depot = self.depot;
        (0..self.demands.len() as Node).filter(move |&node| node != depot)
    }

    /// How many customers of the mean demand fill a vehicle, or how many there are if all fit one.
    pub fn customers_per_route(&self) -> f64 {
        let vehicles = self.demands.iter().sum::<Load>() as f64 / self.capacity as f64;
        (self.demands.len() - 1).max(1) as f64 / vehicles.max(1.0)
    }

    /// A load in the file's own units.
    pub fn float(&self, load: Load) -> f64 {
        load as f64 / 10f64.powi(self.decimals as i32)
    }

    /// The same, with every digit.
    pub fn amount(&self, load: Load) -> String {
        let unit = Load::pow(10, self.decimals);
        match self.decimals as usize {
            0 => load.to_string(),
            places => format!("{}.{:0places$}", load / unit, load % unit),
        }
    }
}
