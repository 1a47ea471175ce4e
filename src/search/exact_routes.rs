//! The optimal routes of a tiny CVRP: the shortest route of each customer subset, then the best set partition.

use crate::problem::{Cost, Fleet, Instance, Node, Routes};

/// Partitioning takes 3ⁿ steps for each vehicle.
pub const MAX_CUSTOMER_COUNT: usize = 12;
const INFEASIBLE: Cost = Cost::MAX / 4;

/// Bit i of a subset stands for `customers[i]`.
struct PathTable<'a> {
    instance: &'a Instance,
    fleet: &'a Fleet,
    customers: Vec<Node>,
    /// For each subset and each member: the cost of the shortest path from the depot that ends at that member.
    costs: Vec<[Cost; MAX_CUSTOMER_COUNT]>,
}

fn iterate_members(subset: usize) -> impl Iterator<Item = usize> {
    (0..MAX_CUSTOMER_COUNT).filter(move |index| subset >> index & 1 == 1)
}

impl<'a> PathTable<'a> {
    fn new(instance: &'a Instance, fleet: &'a Fleet) -> Self {
        let customers: Vec<_> = fleet.customers().collect();
        let costs = vec![[INFEASIBLE; MAX_CUSTOMER_COUNT]; 1 << customers.len()];
        let mut table = Self { instance, fleet, customers, costs };
        for subset in 1..table.costs.len() {
            for last in iterate_members(subset) {
                table.costs[subset][last] = table.extend_path(subset ^ 1 << last, table.customers[last]).0;
            }
        }
        table
    }

    /// The cost of the shortest path from the depot through `subset` to `target`, and its last member.
    fn extend_path(&self, subset: usize, target: Node) -> (Cost, Option<usize>) {
        let get_cost = |from| self.instance.get_arc_cost(from, target).unwrap_or(INFEASIBLE);
        let paths = iterate_members(subset).map(|last| {
            ((self.costs[subset][last] + get_cost(self.customers[last])).min(INFEASIBLE), Some(last))
        });
        paths.min().unwrap_or_else(|| (get_cost(self.fleet.depot), None))
    }

    fn compute_route_cost(&self, subset: usize) -> Cost {
        let members: Vec<_> = iterate_members(subset).map(|index| self.customers[index]).collect();
        let cost = self.extend_path(subset, self.fleet.depot).0;
        let is_feasible = self.fleet.load(&members) <= self.fleet.capacity
            && self.instance.allows_route(cost, members.len());
        if is_feasible { cost } else { INFEASIBLE }
    }

    fn build_route(&self, mut subset: usize) -> Vec<Node> {
        let mut route = Vec::new();
        while let Some(last) = self.extend_path(subset, *route.first().unwrap_or(&self.fleet.depot)).1 {
            route.insert(0, self.customers[last]);
            subset ^= 1 << last;
        }
        route
    }
}

/// The best partition of `subset` into one route and a remainder priced by `remainder_costs`: its cost, and that route.
fn split_off_route(subset: usize, route_costs: &[Cost], remainder_costs: &[Cost]) -> (Cost, usize) {
    let lowest_bit = subset.isolate_lowest_one();
    let optional = subset ^ lowest_bit;
    let routes = std::iter::successors(Some(optional), |&bits| Some(bits.checked_sub(1)? & optional));
    routes
        .map(|bits| bits | lowest_bit)
        .map(|route| ((route_costs[route] + remainder_costs[subset ^ route]).min(INFEASIBLE), route))
        .min()
        .expect("the subset itself is a candidate")
}

/// `None` if no solution exists. The instance must have at most [`MAX_CUSTOMER_COUNT`] customers.
pub fn find_optimal_routes(instance: &Instance, fleet: &Fleet) -> Option<Routes> {
    let paths = PathTable::new(instance, fleet);
    let subset_count = paths.costs.len();
    let route_costs: Vec<_> = (0..subset_count).map(|subset| paths.compute_route_cost(subset)).collect();
    let max_route_count = fleet.limits.vehicles.unwrap_or(usize::MAX).min(paths.customers.len());
    // Layer k has the cost of serving each subset with at most k routes.
    let mut layers = vec![vec![INFEASIBLE; subset_count]];
    layers[0][0] = 0;
    for previous in 0..max_route_count {
        let get_cost = |subset| split_off_route(subset, &route_costs, &layers[previous]).0;
        layers.push([0].into_iter().chain((1..subset_count).map(get_cost)).collect());
    }
    let mut unserved = subset_count - 1;
    if layers.pop()?[unserved] == INFEASIBLE {
        return None;
    }
    let mut routes = Vec::new();
    while unserved != 0 {
        let route = split_off_route(unserved, &route_costs, &layers.pop()?).1;
        routes.push(paths.build_route(route));
        unserved ^= route;
    }
    Some(Routes::new(routes, fleet).expect("the routes partition the customers within the capacity"))
}
