//! Solutions that are feasible by construction.

use serde::{Deserialize, Serialize};

use super::{Fleet, Load, Node};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Solution {
    Tour(Tour),
    Routes(Routes),
}

/// A cyclic order of the nodes `0..n`, each exactly once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tour {
    order: Vec<Node>,
    positions: Vec<u32>,
}

/// Routes from the depot and back that serve every customer, within the capacity. None is empty.
/// A customer is visited once, unless they come from [`Routes::split`]; no solver takes those as a start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Routes {
    depot: Node,
    routes: Vec<Vec<Node>>,
}

/// Why a list of nodes is not a solution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Unknown(Node),
    Repeated(Node),
    Missing(Node),
    /// A customer whose split deliveries do not add up to its demand.
    Short(Node),
    Overloaded {
        route: usize,
        load: Load,
    },
}

impl Solution {
    /// Panics if these are routes.
    pub fn tour(&self) -> &Tour {
        let Self::Tour(tour) = self else { panic!("routes are not a tour") };
        tour
    }

    /// Each cycle's edges, those at the depot too.
    pub fn edges(&self) -> impl Iterator<Item = (Node, Node)> {
        let cycles: Vec<(Node, &[Node])> = match self {
            Self::Tour(tour) => vec![(tour.order[0], &tour.order[1..])],
            Self::Routes(Routes { depot, routes }) => {
                routes.iter().map(|route| (*depot, &route[..])).collect()
            }
        };
        cycles.into_iter().filter(|(_, rest)| !rest.is_empty()).flat_map(|(first, rest)| {
            [first].into_iter().chain(rest.iter().copied()).zip(rest.iter().copied().chain([first]))
        })
    }
}

impl Tour {
    pub fn new(order: Vec<Node>, nodes: usize) -> Result<Self, Fault> {
        Ok(Self { positions: positions(order.iter().copied(), nodes)?, order })
    }

    pub fn nodes(&self) -> usize {
        self.order.len()
    }

    pub fn order(&self) -> &[Node] {
        &self.order
    }

    pub fn position(&self, node: Node) -> usize {
        self.positions[node as usize] as usize
    }

    /// The node at `position`, which may run past the end.
    pub fn at(&self, position: usize) -> Node {
        self.order[position % self.order.len()]
    }
}

impl Routes {
    /// The routes leave the depot out. Empty ones are dropped.
    pub fn new(mut routes: Vec<Vec<Node>>, fleet: &Fleet) -> Result<Self, Fault> {
        positions([fleet.depot].into_iter().chain(routes.iter().flatten().copied()), fleet.demands.len())?;
        let mut loads = routes.iter().map(|route| fleet.load(route)).enumerate();
        if let Some((route, load)) = loads.find(|&(_, load)| load > fleet.capacity) {
            return Err(Fault::Overloaded { route, load });
        }
        routes.retain(|route| !route.is_empty());
        Ok(Self { depot: fleet.depot, routes })
    }

    /// With split deliveries: route after route, each visit delivers as much as the vehicle has and the customer lacks.
    pub fn split(mut routes: Vec<Vec<Node>>, fleet: &Fleet) -> Result<Self, Fault> {
        let mut visited: Vec<_> = routes.concat();
        visited.sort_unstable();
        visited.dedup();
        positions([fleet.depot].into_iter().chain(visited), fleet.demands.len())?;
        routes.retain(|route| !route.is_empty());
        let (routes, mut lacking) = (Self { depot: fleet.depot, routes }, fleet.demands.clone());
        for (&node, amount) in routes.routes.iter().flatten().zip(routes.deliveries(fleet).concat()) {
            lacking[node as usize] -= amount;
        }
        lacking
            .iter()
            .position(|&amount| amount > 0)
            .map_or(Ok(routes), |node| Err(Fault::Short(node as Node)))
    }

    /// What each visit of each route delivers.
    pub fn deliveries(&self, fleet: &Fleet) -> Vec<Vec<Load>> {
        let mut lacking = fleet.demands.clone();
        let deliver = |route: &Vec<Node>| {
            let mut load = fleet.capacity;
            let visit = |&node: &Node| {
                let amount = load.min(lacking[node as usize]);
                (load, lacking[node as usize]) = (load - amount, lacking[node as usize] - amount);
                amount
            };
            route.iter().map(visit).collect()
        };
        self.routes.iter().map(deliver).collect()
    }

    pub fn depot(&self) -> Node {
        self.depot
    }

    pub fn routes(&self) -> &[Vec<Node>] {
        &self.routes
    }
}

/// Where each of the nodes `0..nodes` stands in `order`, if each stands there once.
fn positions(order: impl Iterator<Item = Node>, nodes: usize) -> Result<Vec<u32>, Fault> {
    const UNSEEN: u32 = u32::MAX;
    let mut positions = vec![UNSEEN; nodes];
    for (position, node) in (0..).zip(order) {
        match positions.get_mut(node as usize) {
            None => return Err(Fault::Unknown(node)),
            Some(slot @ &mut UNSEEN) => *slot = position,
            Some(_) => return Err(Fault::Repeated(node)),
        }
    }
    match positions.iter().position(|&position| position == UNSEEN) {
        Some(node) => Err(Fault::Missing(node as Node)),
        None => Ok(positions),
    }
}
