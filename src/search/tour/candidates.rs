//! The few edges at each node that moves may add, and a greedy tour from them.

use super::ascent::{Ascent, Edge};
use super::cell::{Cell, Id};
use crate::start::Chains;

pub const CANDIDATES: usize = 6;
pub const NONE: Id = Id::MAX;

/// (rank, alpha, the other end), best first. Unused places have the end `NONE`.
pub type Ranked = [(f32, f32, Id); CANDIDATES];

/// The edges of the cell's Delaunay triangulation. It skips repeated points, and has none if all lie on a line.
pub fn delaunay(cell: &Cell) -> Vec<[Id; 2]> {
    let points: Vec<_> =
        cell.instance.unit_square().into_iter().map(|[x, y]| delaunator::Point { x, y }).collect();
    let mesh = delaunator::triangulate(&points);
    let once = (0..mesh.triangles.len()).filter(|&half| half < mesh.halfedges[half]);
    once.map(|half| [half, delaunator::next_halfedge(half)].map(|half| mesh.triangles[half] as Id)).collect()
}

/// Each node's neighbours along some edges.
pub struct Graph {
    starts: Vec<u32>,
    others: Vec<Id>,
}

impl Graph {
    pub fn new(nodes: usize, edges: impl Iterator<Item = [Id; 2]>) -> Self {
        let mut arcs: Vec<_> = edges
            .flat_map(|[a, b]| [[a, b], [b, a]])
            .map(|[a, b]| u32::from(a) << 16 | u32::from(b))
            .collect();
        arcs.sort_unstable();
        arcs.dedup();
        let mut starts = vec![0; nodes + 1];
        arcs.iter().for_each(|arc| starts[(arc >> 16) as usize + 1] += 1);
        (0..nodes).for_each(|node| starts[node + 1] += starts[node]);
        Self { starts, others: arcs.into_iter().map(|arc| arc as Id).collect() }
    }

    pub fn of(&self, node: Id) -> &[Id] {
        &self.others[self.starts[usize::from(node)] as usize..self.starts[usize::from(node) + 1] as usize]
    }
}

/// The most alpha-near of each node's neighbours in `graph` and, if `widely`, of their neighbours.
pub fn rank(cell: &Cell, graph: &Graph, ascent: &Ascent, widely: bool) -> Vec<Ranked> {
    let alpha = ascent.alphas();
    let (mut ranked, mut seen_from) =
        (vec![[(f32::INFINITY, 0.0, NONE); CANDIDATES]; cell.len()], vec![NONE; cell.len()]);
    for node in cell.ids() {
        let near = graph.of(node);
        // A hub, such as a far outlier, would make every node its neighbours' neighbour.
        let far =
            near.iter().map(|&other| graph.of(other)).filter(|others| widely && others.len() <= 32).flatten();
        for &other in near.iter().chain(far) {
            if other > node
                && std::mem::replace(&mut seen_from[usize::from(other)], node) != node
                && !cell.is_fixed(node, other)
            {
                let edge = Edge { ends: [node, other], length: cell.distance(node, other) as f32 };
                // A long edge of the graph may be all that links two clusters, so its alpha counts for less.
                let stretch = if near.contains(&other) {
                    edge.length / (ascent.scale(node) + ascent.scale(other))
                } else {
                    1.0
                };
                let alpha = alpha(edge);
                offer(&mut ranked, edge.ends, alpha / stretch.max(1.0).powi(2), alpha);
            }
        }
    }
    ranked
}

/// Gives the edge a place at each end where it ranks among the best.
pub fn offer(ranked: &mut [Ranked], [a, b]: [Id; 2], rank: f32, alpha: f32) {
    for (node, other) in [(a, b), (b, a)] {
        let (own, new) = (&mut ranked[usize::from(node)], (rank, alpha, other));
        if new < own[CANDIDATES - 1] {
            let mut place = own.iter().position(|kept| kept.2 == other).unwrap_or(CANDIDATES - 1);
            while place > 0 && new < own[place - 1] {
                (own[place], place) = (own[place - 1], place - 1);
            }
            own[place] = new;
        }
    }
}

/// Takes the fixed edges, then the candidates by alpha plus `noise`, and then joins each path to the nearest end of another.
pub fn greedy_order(cell: &Cell, ranked: &[Ranked], mut noise: impl FnMut(Id) -> f32) -> Vec<Id> {
    let mut paths = Chains::new(cell.ids().collect(), NONE);
    cell.edges().filter(|&[a, b]| cell.is_fixed(a, b)).for_each(|edge| _ = paths.join(edge));
    let offers = cell
        .ids()
        .zip(ranked)
        .flat_map(|(node, own)| own.iter().filter(|kept| kept.2 != NONE).map(move |&kept| (kept, node)));
    let mut edges: Vec<_> =
        offers.map(|((_, alpha, other), node)| (alpha + noise(node), [node, other])).collect();
    edges.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    edges.into_iter().for_each(|(_, edge)| _ = paths.join(edge));

    let mut ends: Vec<_> = cell.ids().filter(|&node| paths.is_end(node)).collect();
    while ends.len() > 2 {
        let nearest = |&end: &Id| {
            let others = ends.iter().filter(|&&other| other != end && other != paths.other_end(end));
            // If all ends broke ties alike, they would all choose the same few, and a pass would make one join.
            others.map(|&other| ((cell.distance(end, other), other ^ end), [end, other])).min()
        };
        let mut edges: Vec<_> = ends.iter().filter_map(nearest).collect();
        edges.sort_unstable();
        edges.into_iter().for_each(|(_, edge)| _ = paths.join(edge));
        ends.retain(|&end| paths.is_end(end));
    }
    paths.follow(ends[0])
}
