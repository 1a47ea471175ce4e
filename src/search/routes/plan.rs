//! Some routes of a solution as linked lists, in which every change is cheap and can be taken back.

use crate::problem::{Cost, Instance, Load, Node};
use crate::spatial::Near;

/// The route of a customer that has been removed.
pub const NOWHERE: u32 = u32::MAX;

#[derive(Clone, Copy, Default)]
pub struct Visit {
    pub previous: Node,
    pub next: Node,
    pub route: u32,
    /// The lengths of the edges that arrive and leave.
    pub before: Cost,
    pub after: Cost,
}

#[derive(Clone, Copy, Default)]
pub struct Route {
    pub room: Load,
    pub length: Cost,
    pub size: u32,
    /// Whether it is beyond the cap on vehicles, so that what it carries costs a toll.
    pub is_extra: bool,
}

#[derive(Clone, Copy)]
pub struct Neighbour {
    pub node: Node,
    /// 0 where distances need not obey the triangle inequality, so that it rules nothing out.
    pub distance: f32,
}

/// How a plan treats distances and limits.
#[derive(Clone, Copy, Default)]
pub struct Relaxation {
    /// Whether an insertion may shorten a route, so that a partial solution's cost bounds nothing.
    pub has_shortcuts: bool,
    /// If above 0, a route may exceed the length limit at this price for each unit of excess.
    pub excess_length_weight: f64,
}

/// Node r is route r's own copy of the depot. The customers follow, in the order of their numbers.
pub struct Plan {
    pub instance: Instance,
    /// Each node's number in the whole instance.
    nodes: Vec<Node>,
    pub demands: Vec<Load>,
    /// Each node's distance from the depot.
    pub reaches: Vec<Cost>,
    pub visits: Vec<Visit>,
    pub routes: Vec<Route>,
    /// The routes' lengths, tolls and penalties.
    pub cost: Cost,
    /// For each unit of load, and one more for each customer.
    toll: Cost,
    pub relaxation: Relaxation,
    neighbours: Vec<Neighbour>,
    starts: Vec<u32>,
    /// What the changes since the last commit overwrote.
    old_visits: Vec<(Node, Visit)>,
    old_routes: Vec<(u32, Route)>,
    old_cost: Cost,
}

impl Plan {
    /// The last `extra` of `routes` are beyond the cap. Empty ones are vehicles that may still be used.
    pub fn new(
        whole: &Instance,
        near: &Near,
        routes: &[&[Node]],
        extra: usize,
        toll: Cost,
        relaxation: Relaxation,
    ) -> Self {
        let fleet = whole.fleet().expect("routes need a fleet");
        let mut nodes = [vec![fleet.depot; routes.len()], routes.concat()].concat();
        nodes[routes.len()..].sort_unstable();
        let mut ids = vec![NOWHERE; whole.nodes()];
        (0..).zip(&nodes).skip(routes.len()).for_each(|(id, &node)| ids[node as usize] = id);
        let (instance, mut neighbours, mut starts) =
            (whole.part(&nodes), Vec::new(), vec![0; routes.len() + 1]);
        for (id, &node) in (0..).zip(&nodes).skip(routes.len()) {
            let inside =
                near.of(node).iter().map(|&other| ids[other as usize]).filter(|&other| other != NOWHERE);
            let distance = |other| if whole.has_matrix() { 0.0 } else { instance.distance(id, other) as f32 };
            neighbours.extend(inside.map(|node| Neighbour { node, distance: distance(node) }));
            starts.push(neighbours.len() as u32);
        }
        let empty = |index| Route {
            room: fleet.capacity,
            is_extra: index + extra >= routes.len(),
            ..Route::default()
        };
        let mut plan = Self {
            demands: nodes.iter().map(|&node| fleet.demand(node)).collect(),
            reaches: (0..nodes.len() as Node).map(|id| instance.distance(0, id)).collect(),
            visits: (0..nodes.len() as Node)
                .map(|id| Visit { previous: id, next: id, route: id, ..Visit::default() })
                .collect(),
            routes: (0..routes.len()).map(empty).collect(),
            instance,
            nodes,
            cost: 0,
            toll,
            relaxation,
            neighbours,
            starts,
            old_visits: Vec::new(),
            old_routes: Vec::new(),
            old_cost: 0,
        };
        for (route, customers) in (0..).zip(routes) {
            plan.append(route, customers.iter().map(|&node| ids[node as usize]));
            plan.commit();
        }
        plan
    }

    pub fn customers(&self) -> std::ops::Range<Node> {
        self.routes.len() as Node..self.nodes.len() as Node
    }

    /// Nearest first.
    pub fn neighbours(&self, node: Node) -> &[Neighbour] {
        &self.neighbours[self.starts[node as usize] as usize..self.starts[node as usize + 1] as usize]
    }

    pub fn visit(&self, node: Node) -> &Visit {
        &self.visits[node as usize]
    }

    pub fn route(&self, route: u32) -> &Route {
        &self.routes[route as usize]
    }

    /// The customers after `node` in its route, or those before it, going backwards.
    pub fn beyond(&self, node: Node, forward: bool) -> impl Iterator<Item = Node> {
        let step =
            move |&node: &Node| Some(if forward { self.visit(node).next } else { self.visit(node).previous });
        std::iter::successors(step(&node), step).take_while(|&node| node >= self.customers().start)
    }

    /// Every route, in the whole instance's numbers.
    pub fn export(&self) -> Vec<Vec<Node>> {
        (0..self.customers().start)
            .map(|route| self.beyond(route, true).map(|id| self.nodes[id as usize]).collect())
            .collect()
    }

    /// For `count` customers whose demands add up to `load`.
    #[inline]
    pub fn toll(&self, route: &Route, load: Load, count: i32) -> Cost {
        if route.is_extra { self.toll * (load + Cost::from(count)) } else { 0 }
    }

    /// The change in the route's penalty for excess length, with `count` more customers and `detour` more length.
    #[inline]
    pub fn compute_length_penalty(&self, route: &Route, count: i32, detour: Cost) -> Cost {
        let weight = self.relaxation.excess_length_weight;
        if weight == 0.0 {
            return 0;
        }
        let get_penalty = |length: Cost, size: u32| {
            (weight * self.instance.compute_excess_length(length, size as usize)).ceil() as Cost
        };
        get_penalty(route.length + detour, route.size.wrapping_add_signed(count))
            - get_penalty(route.length, route.size)
    }

    #[inline]
    fn edit(&mut self, node: Node) -> &mut Visit {
        self.old_visits.push((node, self.visits[node as usize]));
        &mut self.visits[node as usize]
    }

    /// Adds to a route's load, number of customers and length.
    #[inline]
    fn account(&mut self, route: u32, load: Load, count: i32, length: Cost) {
        let old = self.routes[route as usize];
        self.old_routes.push((route, old));
        self.cost += length + self.toll(&old, load, count) + self.compute_length_penalty(&old, count, length);
        self.routes[route as usize] = Route {
            room: old.room - load,
            length: old.length + length,
            size: old.size.wrapping_add_signed(count),
            ..old
        };
    }

    /// Removes `count` customers from `first` on, or fewer if the route ends. Returns the node after them.
    pub fn remove(&mut self, first: Node, count: u32, mut each: impl FnMut(Node)) -> Node {
        let Visit { previous, route, before, .. } = *self.visit(first);
        let (mut next, mut load, mut length, mut taken) = (first, 0, before, 0);
        while taken < count && next != route {
            each(next);
            load += self.demands[next as usize];
            let visit = self.edit(next);
            (visit.route, next, length, taken) = (NOWHERE, visit.next, length + visit.after, taken + 1);
        }
        let bridge = self.instance.distance(previous, next);
        let start = self.edit(previous);
        (start.next, start.after) = (next, bridge);
        let end = self.edit(next);
        (end.previous, end.before) = (previous, bridge);
        self.account(route, -load, -(taken as i32), bridge - length);
        next
    }

    #[inline]
    pub fn insert(&mut self, node: Node, previous: Node) {
        let Visit { next, route, after: bridge, .. } = *self.visit(previous);
        let (before, after) = (self.instance.distance(previous, node), self.instance.distance(node, next));
        // Its removal has already saved what it was.
        self.visits[node as usize] = Visit { previous, next, route, before, after };
        let start = self.edit(previous);
        (start.next, start.after) = (node, before);
        let end = self.edit(next);
        (end.previous, end.before) = (node, after);
        self.account(route, self.demands[node as usize], 1, before + after - bridge);
    }

    pub fn append(&mut self, route: u32, nodes: impl IntoIterator<Item = Node>) {
        nodes.into_iter().for_each(|node| self.insert(node, self.visit(route).previous));
    }

    /// Whether the length limit is relaxed, or the route would be within it with `stops` more customers and `detour` more length.
    #[inline]
    pub fn is_short_enough(&self, route: &Route, stops: u32, detour: Cost) -> bool {
        self.instance.allows_route(route.length + detour, (route.size + stops) as usize)
            || self.relaxation.excess_length_weight > 0.0
    }

    /// Commits the changes if they leave every route feasible and the cost at most `limit`, and else takes them back.
    pub fn settle(&mut self, limit: Cost) {
        let is_feasible = |route: &Route| route.room >= 0 && self.is_short_enough(route, 0, 0);
        let accepts =
            self.cost <= limit && self.old_routes.iter().all(|&(route, _)| is_feasible(self.route(route)));
        if !accepts {
            self.old_visits.iter().rev().for_each(|&(node, visit)| self.visits[node as usize] = visit);
            self.old_routes.iter().rev().for_each(|&(index, route)| self.routes[index as usize] = route);
            self.cost = self.old_cost;
        }
        self.commit();
    }

    fn commit(&mut self) {
        self.old_visits.clear();
        self.old_routes.clear();
        self.old_cost = self.cost;
    }
}
