//! Choosing which edges of a solution to cut.

use std::cmp::Reverse;

use rand::prelude::*;

use super::layout::Cut;
use super::{Layout, Region};
use crate::problem::Node;
use crate::random::Random;
use crate::spatial::{Neighbours, Plane};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// Consecutive edges.
    Segment,
    /// The longer edges among `reach` times as many near a node, in one route or in at least `routes`.
    Window { reach: f64, routes: usize },
}

/// Where and how to carve one region.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    /// A segment's first node, or a window's centre.
    pub node: Node,
    /// The most paths to leave, and so the most steps to decode.
    pub paths: usize,
    pub shape: Shape,
}

impl Site {
    /// `None` if the site has too few edges to offer a choice.
    pub fn carve(&self, plane: &Plane, layout: &dyn Layout, random: &mut Random) -> Option<Region> {
        let mut cuts = match self.shape {
            Shape::Segment => layout.segment(self.node, self.paths),
            Shape::Window { reach, routes } => {
                self.longer_edges(plane, layout, &self.nearby(plane, layout, reach, routes), random)
            }
        };
        cuts.sort_unstable();
        cuts.dedup();
        (cuts.len() >= 2).then(|| layout.region(&cuts, random))
    }

    /// The window's nodes: the nearest in the `routes` nearest routes, and unless that is 1, in more until it is full.
    fn nearby(&self, plane: &Plane, layout: &dyn Layout, reach: f64, routes: usize) -> Neighbours {
        /// How much farther a window looks for nodes of its own routes.
        const SEARCH: usize = 6;
        let (wanted, mut nearby) = ((self.paths as f64 * reach) as usize, Vec::new());
        let Some((depot, _)) = layout.vehicle() else {
            plane.nearest(self.node, wanted, &mut nearby);
            return nearby;
        };
        plane.nearest(self.node, SEARCH * wanted, &mut nearby);
        nearby.retain(|&(_, node)| node != depot);
        // The centre first, and then by distance, as one comparison.
        nearby.sort_unstable_by_key(|&(distance, node)| {
            u128::from(distance.to_bits() + u64::from(node != self.node)) << 32 | u128::from(node)
        });
        // (route, its nodes among these), nearest first.
        let mut ranked: Vec<(u32, usize)> = Vec::new();
        let mut rank_of = |&(_, node): &(f64, Node)| {
            let route = layout.get_route(node);
            let rank = ranked.iter().position(|other| other.0 == route).unwrap_or(ranked.len());
            ranked.resize(ranked.len().max(rank + 1), (route, 0));
            ranked[rank].1 += 1;
            rank
        };
        let ranks: Vec<_> = nearby.iter().map(&mut rank_of).collect();
        let held = ranked.iter().scan(0, |held, route| Some(std::mem::replace(held, *held + route.1)));
        let short = held.take_while(|&held| routes > 1 && held < wanted).count();
        nearby
            .into_iter()
            .zip(ranks)
            .filter(|&(_, rank)| rank < routes.max(short))
            .map(|(near, _)| near)
            .take(wanted)
            .collect()
    }

    /// Draws from the edges at `nodes`, with odds that grow as about the cube of the length.
    fn longer_edges(
        &self,
        plane: &Plane,
        layout: &dyn Layout,
        nodes: &Neighbours,
        random: &mut Random,
    ) -> Vec<Cut> {
        let mut edges = Vec::with_capacity(2 * nodes.len());
        for &(_, node) in nodes {
            edges.extend(layout.edges_at(node).map(|(cut, other)| (cut, [node, other])));
        }
        edges.sort_unstable_by_key(|edge| edge.0);
        edges.dedup_by_key(|edge| edge.0);
        // Weights are not negative, so their bits order as they do.
        let weigh = |(cut, [node, other]): (Cut, [Node; 2])| {
            (cut, other, Reverse((plane.distance(node, other) / random.random::<f64>().powf(0.35)).to_bits()))
        };
        let mut edges: Vec<_> = edges.into_iter().map(weigh).collect();
        // Each route brings at most two cuts at the depot for the one path that it adds.
        let max_cuts = if layout.vehicle().is_some() { 2 * self.paths } else { self.paths };
        if edges.len() > max_cuts {
            edges.select_nth_unstable_by_key(max_cuts, |edge| edge.2);
            edges.truncate(max_cuts);
        }
        edges.sort_unstable_by_key(|edge| edge.2);
        // A cut adds a path unless it is at the depot, and a route's first cut adds one more.
        let (depot, mut routes, mut paths) = (layout.vehicle().map(|vehicle| vehicle.0), Vec::new(), 0);
        let fits = |&(cut, other, _): &(Cut, Node, _)| {
            if depot.is_some() && !routes.contains(&cut.route) {
                routes.push(cut.route);
                paths += 1;
            }
            paths += usize::from(Some(other) != depot);
            paths <= self.paths
        };
        edges.into_iter().take_while(fits).map(|edge| edge.0).collect()
    }
}
