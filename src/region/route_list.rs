//! Vehicle routes that can be cut and spliced. A splice rewrites only the routes that it touches.

use rand::prelude::*;
use rayon::prelude::*;

use super::junctions::Junctions;
use super::layout::{Cut, Layout, Located};
use super::subproblem::Path;
use super::{Cargo, Region};
use crate::problem::{Fleet, Instance, Load, Node, Routes, Solution};
use crate::random::Random;
use crate::spatial::bearing;

pub struct RouteList<'a> {
    instance: &'a Instance,
    fleet: &'a Fleet,
    cargo: Cargo,
    /// Once settled, they are sorted by angle round the depot and none is empty.
    routes: Vec<Vec<Node>>,
    /// Each customer's cut before it, and its route's load up to and including it.
    places: Vec<(Cut, Load)>,
    visits: Vec<Node>,
}

impl<'a> RouteList<'a> {
    pub fn new(instance: &'a Instance, routes: &Routes) -> Self {
        let fleet = instance.fleet().expect("routes belong to a CVRP");
        let (routes, places) =
            (routes.routes().to_vec(), vec![(Cut { route: 0, position: 0 }, 0); instance.nodes()]);
        let mut list = Self { instance, fleet, cargo: Cargo::new(fleet), routes, places, visits: Vec::new() };
        list.settle();
        list
    }

    /// A number past the list's end names an empty route.
    fn route(&self, route: u32) -> &[Node] {
        self.routes.get(route as usize).map_or(&[], |route| route)
    }

    fn index(&mut self, route: usize) {
        let mut load = 0;
        for (position, &node) in (0..).zip(&self.routes[route]) {
            load += self.fleet.demand(node);
            self.places[node as usize] = (Cut { route: route as u32, position }, load);
        }
    }

    fn load(&self, customers: &[Node]) -> Load {
        let through = |node: Node| self.places[node as usize].1;
        customers
            .first()
            .zip(customers.last())
            .map_or(0, |(&a, &b)| through(b) - through(a) + self.fleet.demand(a))
    }

    /// The customers between cut `index` and the cut before it in its route, or the one after it.
    fn fragment(&self, cuts: &[Cut], index: usize, after: bool) -> &[Node] {
        let (cut, route) = (cuts[index], self.route(cuts[index].route));
        let other = cuts.get(if after { index + 1 } else { index.wrapping_sub(1) });
        let other = other.filter(|other| other.route == cut.route).map(|other| other.position as usize);
        if after {
            &route[cut.position as usize..other.unwrap_or(route.len())]
        } else {
            &route[other.unwrap_or(0)..cut.position as usize]
        }
    }

    /// The paths that the cuts of one route leave, in its order.
    fn chain(&self, cuts: &[Cut]) -> Vec<Path> {
        let path = |customers: &[Node], ends: [usize; 2], is_stub: bool| Path {
            ends: ends.map(|end| customers[end]),
            via_depot: false,
            is_stub,
            load: self.load(customers),
        };
        let (head, tail) = (self.fragment(cuts, 0, false), self.fragment(cuts, cuts.len() - 1, true));
        let inner = (1..cuts.len()).map(|index| self.fragment(cuts, index, false));
        (head.len().checked_sub(1).map(|last| path(head, [last; 2], true)).into_iter())
            .chain(inner.map(|customers| path(customers, [0, customers.len() - 1], false)))
            .chain((!tail.is_empty()).then(|| path(tail, [0; 2], true)))
            .collect()
    }
}

impl Layout for RouteList<'_> {
    fn solution(&self) -> Solution {
        Solution::Routes(
            Routes::new(self.routes.clone(), self.fleet).expect("splices keep the routes feasible"),
        )
    }

    fn visits(&self) -> &[Node] {
        &self.visits
    }

    fn vehicle(&self) -> Option<(Node, Load)> {
        Some((self.fleet.depot, self.fleet.capacity))
    }

    fn get_route(&self, node: Node) -> u32 {
        self.places[node as usize].0.route
    }

    fn route_size(&self, node: Node) -> usize {
        self.route(self.get_route(node)).len()
    }

    fn edges_at(&self, node: Node) -> [(Cut, Node); 2] {
        let cut = self.places[node as usize].0;
        let at =
            |position: u32| self.route(cut.route).get(position as usize).copied().unwrap_or(self.fleet.depot);
        [
            (cut, at(cut.position.wrapping_sub(1))),
            (Cut { position: cut.position + 1, ..cut }, at(cut.position + 1)),
        ]
    }

    /// The paper's stretch: whole routes that are neighbours by angle, and one end of one more.
    fn segment(&self, node: Node, count: usize) -> Vec<Cut> {
        let (first, routes) = (self.places[node as usize].0, self.routes.len() as u32);
        let cuts_of =
            |route: u32| (0..=self.route(route).len() as u32).map(move |position| Cut { route, position });
        let size = self.route_size(node);
        if size >= count && first.position as usize > size / 2 {
            return cuts_of(first.route).rev().take(count).collect();
        }
        (0..routes).flat_map(|step| cuts_of((first.route + step) % routes)).take(count).collect()
    }

    fn region(&self, cuts: &[Cut], random: &mut Random) -> Region {
        let mut chains: Vec<_> =
            cuts.chunk_by(|a, b| a.route == b.route).map(|cuts| self.chain(cuts)).collect();
        // Routes have no order, so make one that a policy can follow: on to the nearest end, stubs first.
        let (mut paths, mut last) = (Vec::<Path>::new(), None);
        while !chains.is_empty() {
            let starts = chains
                .iter()
                .enumerate()
                .flat_map(|(i, chain)| [(i, chain[0], 0), (i, chain[chain.len() - 1], 1)]);
            let ranked = starts.map(|(index, path, side)| {
                let distance = last
                    .map_or_else(|| random.random(), |last| self.instance.distance(last, path.ends[side]));
                (!path.is_stub, distance, index, side)
            });
            let (.., index, side) = ranked.min().expect("a chain is left");
            let mut chain = chains.swap_remove(index);
            if side == 1 {
                chain.reverse();
                chain.iter_mut().for_each(|path| path.ends.reverse());
            }
            chain[0].via_depot = true;
            last = Some(chain[chain.len() - 1].ends[1]);
            paths.append(&mut chain);
        }
        Region::from_paths([self.fleet.depot; 2], &paths, Some(self.cargo.clone()), random)
    }

    fn locate(&self, [a, b]: [Node; 2]) -> [Option<Located>; 2] {
        let from_b = a == self.fleet.depot;
        let (customer, other) = if from_b { (b, a) } else { (a, b) };
        let [before, after] = self.edges_at(customer);
        [(before.1 == other).then_some((before.0, !from_b)), (after.1 == other).then_some((after.0, from_b))]
    }

    fn loads(&self, cut: Cut) -> [Load; 2] {
        let (before, after) = self.route(cut.route).split_at(cut.position as usize);
        [self.load(before), self.load(after)]
    }

    fn splice(&mut self, junctions: &Junctions) {
        // The fragment behind a port, away from the port if `inwards`.
        let behind = |port: usize, inwards: bool, route: &mut Vec<Node>| {
            let (after, start) = (port % 2 == 1, route.len());
            route.extend(self.fragment(&junctions.cuts, port / 2, after));
            if after != inwards {
                route[start..].reverse();
            }
        };
        let from_lower_end = |&stub: &usize| junctions.walk(stub, |_| true).last() > Some(stub);
        let rebuild = |stub: usize| {
            let mut route = Vec::new();
            behind(stub, false, &mut route);
            junctions.walk(stub, |_| true).for_each(|entry| behind(entry, true, &mut route));
            route
        };
        let rebuilt: Vec<_> = junctions.stubs().filter(from_lower_end).map(rebuild).collect();
        // There are as many routes as before, counting the empty ones that were cut open.
        for (cuts, route) in junctions.cuts.chunk_by(|a, b| a.route == b.route).zip(rebuilt) {
            let slot = self.routes.len().min(cuts[0].route as usize);
            self.routes.resize_with(self.routes.len().max(slot + 1), Vec::new);
            self.routes[slot] = route;
            self.index(slot);
        }
    }

    fn settle(&mut self) {
        self.routes.retain(|route| !route.is_empty());
        self.routes.par_sort_by_cached_key(|route| bearing(self.instance.points(), self.fleet.depot, route));
        (0..self.routes.len()).for_each(|route| self.index(route));
        self.visits = self.routes.concat();
    }
}
