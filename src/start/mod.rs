//! Plain first solutions, each in O(n log n).

mod chains;
mod insertion;
mod packing;
mod savings;
mod sweep;
mod tour_savings;

pub use chains::Chains;

use crate::problem::{Fleet, Instance, Load, Node, Routes, Solution, Tour};
use crate::random::Random;
use crate::spatial::{Plane, curve_order};
use crate::stop::Stop;
use crate::{Error, Result};

/// Below this many customers a route, savings ends better even where a sweep starts close to it.
const SHORT_ROUTE: f64 = 35.0;
/// Reconstruction takes about this much more off a sweep, whose routes are only roughly ordered.
const SWEEP_ALLOWANCE: f64 = 1.04;
/// Packing is tried if a start has more than this many times the routes that the total demand needs.
const MAX_ROUTE_EXCESS: f64 = 1.02;
/// Full vehicles are hard to improve, so packing replaces only a start that costs this many times as much.
const PACKING_MARGIN: f64 = 1.05;
/// On uniform points, the edge lengths of an insertion tour have a coefficient of variation of 0.55 to 0.66.
const MAX_UNIFORM_VARIATION: f64 = 0.8;
/// Savings replaces only an insertion tour that costs this many times as much.
const TOUR_SAVINGS_MARGIN: f64 = 1.01;
/// Tried in this order, until they have covered `TOUR_SAVINGS_NODE_BUDGET` nodes. They differ most on small instances.
const HUB_WEIGHTS: [f64; 4] = [0.5, 0.3, 0.7, 0.9];
const TOUR_SAVINGS_NODE_BUDGET: usize = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Start {
    /// Insertion for a TSP, or savings if the layout is uneven and that is shorter.
    /// For a CVRP, savings, unless routes are long and a sweep costs about as little.
    /// Packing, if those leave vehicles far from full.
    Auto,
    Insertion,
    Savings,
    Sweep,
}

/// The shortest start that part of the time left allows. It keeps to a route-length limit, but not to a cap on vehicles.
pub fn quick_routes(instance: &Instance, random: &mut Random, stop: &Stop) -> Routes {
    let fleet = instance.fleet().expect("routes need a fleet");
    let mut starts = vec![vec![order_customers_on_curve(instance, fleet)]];
    let (plane, share) = ((!stop.is_due()).then(|| Plane::new(instance)), || {
        stop.within(stop.time_left().map(|left| left / 4))
    });
    if let Some(plane) = &plane {
        starts.push(savings::routes(instance, fleet, plane, &share()));
        if fleet.customers_per_route() >= SHORT_ROUTE && !stop.is_due() {
            starts.push(sweep::routes(instance, fleet, plane, random, &share()));
        }
    }
    let feasible = starts
        .into_iter()
        .map(|routes| routes.iter().flat_map(|route| split(instance, route)).collect::<Vec<_>>());
    let best =
        feasible.min_by_key(|routes| routes.iter().map(|route| instance.route_length(route)).sum::<i64>());
    Routes::new(best.expect("there is a start"), fleet).expect("a start serves all within the capacity")
}

fn order_customers_on_curve(instance: &Instance, fleet: &Fleet) -> Vec<Node> {
    curve_order(instance).into_iter().filter(|&node| node != fleet.depot).collect()
}

/// Begins a new route wherever the next customer would break the capacity or the length limit.
fn split(instance: &Instance, customers: &[Node]) -> Vec<Vec<Node>> {
    let fleet = instance.fleet().expect("routes need a fleet");
    let (mut routes, mut load, mut length) = (vec![Vec::new()], 0, 0);
    for &node in customers {
        let route = routes.last_mut().expect("a route is open");
        (load, length) = (
            load + fleet.demand(node),
            length + instance.distance(*route.last().unwrap_or(&fleet.depot), node),
        );
        if load <= fleet.capacity
            && instance.allows_route(length + instance.distance(node, fleet.depot), route.len() + 1)
        {
            route.push(node);
        } else {
            routes.push(vec![node]);
            (load, length) = (fleet.demand(node), instance.distance(fleet.depot, node));
        }
    }
    routes
}

impl Start {
    pub fn build(self, instance: &Instance, plane: &Plane, random: &mut Random) -> Result<Solution> {
        self.build_until(instance, plane, random, &Stop::default())
    }

    /// If `stop` falls due before the start is complete, the result follows a space-filling curve instead.
    pub fn build_until(
        self,
        instance: &Instance,
        plane: &Plane,
        random: &mut Random,
        stop: &Stop,
    ) -> Result<Solution> {
        let Some(fleet) = instance.fleet() else {
            if matches!(self, Self::Savings | Self::Sweep) {
                return Err(Error::Input(format!(
                    "{} is a TSP, and savings and sweep need a depot",
                    instance.name
                )));
            }
            let solution = match insertion::tour(instance, plane, random, stop) {
                Some(tour) if self == Self::Auto => choose_tour(instance, plane, Solution::Tour(tour), stop),
                Some(tour) => Solution::Tour(tour),
                None => Solution::Tour(
                    Tour::new(curve_order(instance), instance.nodes()).expect("the curve has every node"),
                ),
            };
            return Ok(solution);
        };
        let routes = match self {
            Self::Auto => Some(choose_routes(instance, fleet, plane, random, stop)),
            Self::Savings => Some(savings::routes(instance, fleet, plane, stop)),
            Self::Insertion => insertion::routes(instance, plane, random, stop),
            Self::Sweep => Some(sweep::routes(instance, fleet, plane, random, stop)),
        };
        let routes = routes
            .filter(|_| !stop.is_due())
            .unwrap_or_else(|| split(instance, &order_customers_on_curve(instance, fleet)));
        Ok(Solution::Routes(Routes::new(routes, fleet).expect("a start serves all within the capacity")))
    }
}

/// The tour of [`Start::Auto`], given that of insertion, which does badly on some layouts of rows and blocks.
fn choose_tour(instance: &Instance, plane: &Plane, inserted: Solution, stop: &Stop) -> Solution {
    let node_count = instance.nodes();
    let inserted_cost = instance.cost(&inserted) as f64;
    let mean_length = inserted_cost / node_count as f64;
    let squared_deviations =
        inserted.edges().map(|(a, b)| (instance.distance(a, b) as f64 - mean_length).powi(2));
    if (squared_deviations.sum::<f64>() / node_count as f64).sqrt() <= MAX_UNIFORM_VARIATION * mean_length {
        return inserted;
    }
    HUB_WEIGHTS
        .into_iter()
        .take(TOUR_SAVINGS_NODE_BUDGET.div_ceil(node_count))
        .map_while(|hub_weight| {
            tour_savings::build_tour(instance, plane, hub_weight, stop).map(Solution::Tour)
        })
        .min_by_key(|solution| instance.cost(solution))
        .filter(|solution| TOUR_SAVINGS_MARGIN * (instance.cost(solution) as f64) < inserted_cost)
        .unwrap_or(inserted)
}

/// The routes of [`Start::Auto`].
fn choose_routes(
    instance: &Instance,
    fleet: &Fleet,
    plane: &Plane,
    random: &mut Random,
    stop: &Stop,
) -> Vec<Vec<Node>> {
    let compute_cost =
        |routes: &[Vec<Node>]| routes.iter().map(|route| instance.route_length(route)).sum::<i64>() as f64;
    let mut routes = savings::routes(instance, fleet, plane, stop);
    if fleet.customers_per_route() >= SHORT_ROUTE && !stop.is_due() {
        let swept = sweep::routes(instance, fleet, plane, random, stop);
        if compute_cost(&swept) < SWEEP_ALLOWANCE * compute_cost(&routes) {
            routes = swept;
        }
    }
    let min_route_count = (fleet.demands.iter().sum::<Load>() as f64 / fleet.capacity as f64).ceil();
    if routes.len() as f64 > MAX_ROUTE_EXCESS * min_route_count
        && !stop.is_due()
        && let Some(packed) = packing::build_routes(instance, fleet, plane, stop)
        && PACKING_MARGIN * compute_cost(&packed) < compute_cost(&routes)
    {
        routes = packed;
    }
    routes
}
