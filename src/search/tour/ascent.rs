//! Node penalties and alpha-nearness (Held and Karp 1971; Helsgaun 2000), on a sparse graph of a cell.
//!
//! Penalties change every tour's cost alike, but bring the shortest spanning tree close to a tour. An edge's
//! alpha is how much longer that tree must be to contain it.

use super::cell::{Cell, Id};
use crate::stop::Stop;

/// Fixed edges weigh less than any other.
const FIXED: f32 = f32::MIN;
const MOMENTUM: f32 = 0.75;

#[derive(Clone, Copy, Default)]
pub struct Edge {
    pub ends: [Id; 2],
    pub length: f32,
}

pub struct Ascent<'a> {
    cell: &'a Cell,
    /// All but one edge of the tour are among them. The tree is to become a path between that edge's ends.
    pub edges: Vec<Edge>,
    closing: [Id; 2],
    pub penalties: Vec<f32>,
    pub scales: Vec<f32>,
    /// Indices of edges.
    tree: Vec<u32>,
}

/// An edge between two of the components that Borůvka's algorithm has so far.
#[derive(Clone, Copy, Default)]
struct Bridge {
    rank: u32,
    components: [Id; 2],
    edge: u32,
}

impl<'a> Ascent<'a> {
    pub fn new(cell: &'a Cell, pairs: Vec<[Id; 2]>, penalties: Vec<f32>) -> Self {
        let edge = |[a, b]: [Id; 2]| Edge {
            ends: [a, b],
            length: if cell.is_fixed(a, b) { FIXED } else { cell.distance(a, b) as f32 },
        };
        let mut edges: Vec<_> = cell.edges().map(edge).collect();
        let shortest = (0..edges.len()).min_by(|&a, &b| edges[a].length.total_cmp(&edges[b].length));
        let closing = edges.swap_remove(shortest.expect("a cell has edges")).ends;
        edges.extend(pairs.into_iter().filter(|&[a, b]| cell.next(a) != b && cell.next(b) != a).map(edge));
        Self { scales: scales(cell, &edges), cell, edges, closing, penalties, tree: Vec::new() }
    }

    /// The length of a node's short edges.
    pub fn scale(&self, node: Id) -> f32 {
        self.scales[usize::from(node)]
    }

    fn weight(&self, Edge { ends: [a, b], length }: Edge) -> f32 {
        length + (self.penalties[usize::from(a)] + self.penalties[usize::from(b)])
    }

    /// Subgradient steps that shrink from `sizes[0]` to `sizes[1]` times the length of each node's short edges.
    pub fn climb(&mut self, steps: usize, sizes: [f32; 2], stop: &Stop) {
        let n = self.cell.len();
        let (mut directions, mut excess) = (vec![0.0; n], vec![0.0; n]);
        for step in (0..steps).take_while(|_| !stop.is_due()) {
            self.span();
            excess.fill(-2.0);
            let ends = self.tree.iter().map(|&edge| self.edges[edge as usize].ends).chain([self.closing]);
            ends.flatten().for_each(|end| excess[usize::from(end)] += 1.0);
            let size = sizes[0] * (sizes[1] / sizes[0]).powf(step as f32 / steps as f32);
            for (((penalty, direction), excess), scale) in
                self.penalties.iter_mut().zip(&mut directions).zip(&excess).zip(&self.scales)
            {
                *direction = MOMENTUM * *direction + (1.0 - MOMENTUM) * excess;
                *penalty += size * scale * *direction;
            }
        }
        self.span();
    }

    /// Borůvka's shortest spanning tree: every component takes its lightest bridge, until one is left.
    fn span(&mut self) {
        let rank = |weight: f32| weight.to_bits() ^ ((weight.to_bits() as i32 >> 31) as u32 | 1 << 31);
        let mut bridges: Vec<_> = (0..)
            .zip(&self.edges)
            .map(|(edge, &own)| Bridge { rank: rank(self.weight(own)), components: own.ends, edge })
            .collect();
        let (mut count, mut lightest, mut parents, mut names) =
            (self.cell.len(), Vec::new(), Vec::new(), Vec::new());
        self.tree.clear();
        while count > 1 {
            lightest.clear();
            lightest.resize(count, u64::MAX);
            for (index, bridge) in (0..).zip(&bridges) {
                for component in bridge.components.map(usize::from) {
                    lightest[component] = lightest[component].min(u64::from(bridge.rank) << 32 | index);
                }
            }
            // Two components that take the same bridge point at each other, and the first becomes their root.
            parents.clear();
            let mut taken = self.tree.len();
            self.tree.resize(taken + count, 0);
            for (own, &key) in (0..).zip(&lightest) {
                let Bridge { components: [a, b], edge, .. } = bridges[key as u32 as usize];
                let other = a ^ b ^ own;
                let is_root = (lightest[usize::from(other)] == key) & (own < other);
                parents.push(if is_root { own } else { other });
                self.tree[taken] = edge;
                taken += usize::from(!is_root);
            }
            self.tree.truncate(taken);
            let mut changed = true;
            while std::mem::take(&mut changed) {
                for own in 0..count {
                    let grandparent = parents[usize::from(parents[own])];
                    changed |= grandparent != std::mem::replace(&mut parents[own], grandparent);
                }
            }
            count = 0;
            names.clear();
            names.extend((0..).zip(&parents).map(|(own, &parent)| {
                count += usize::from(own == parent);
                count.wrapping_sub(1) as Id
            }));
            parents.iter_mut().for_each(|parent| *parent = names[usize::from(*parent)]);
            let mut kept = 0;
            for index in 0..bridges.len() {
                let components = bridges[index].components.map(|component| parents[usize::from(component)]);
                bridges[kept] = Bridge { components, ..bridges[index] };
                kept += usize::from(components[0] != components[1]);
            }
            bridges.truncate(kept);
        }
    }

    /// A function that gives any edge's alpha.
    pub fn alphas(&self) -> impl Fn(Edge) -> f32 {
        let mut tree: Vec<_> = self
            .tree
            .iter()
            .map(|&edge| self.edges[edge as usize])
            .map(|edge| (self.weight(edge), edge.ends))
            .collect();
        tree.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        // Kruskal's unions, uncompressed: each node's parent, and the rank of the edge that joined them.
        let (mut links, mut sizes) =
            (self.cell.ids().map(|id| (id, Id::MAX)).collect::<Vec<_>>(), vec![1; self.cell.len()]);
        for (rank, &(_, ends)) in (0..).zip(&tree) {
            let mut roots = ends.map(|mut id| {
                while links[usize::from(id)].0 != id {
                    id = links[usize::from(id)].0;
                }
                id
            });
            roots.sort_by_key(|&root| sizes[usize::from(root)]);
            links[usize::from(roots[0])] = (roots[1], rank);
            sizes[usize::from(roots[1])] += sizes[usize::from(roots[0])];
        }
        move |edge| {
            let ([mut a, mut b], mut heaviest) = (edge.ends, 0);
            while a != b {
                let (above_a, above_b) = (links[usize::from(a)], links[usize::from(b)]);
                (a, b, heaviest) =
                    if above_a.1 < above_b.1 { (above_a.0, b, above_a.1) } else { (a, above_b.0, above_b.1) };
            }
            (self.weight(edge) - tree[usize::from(heaviest)].0).max(0.0)
        }
    }
}

/// The mean length of each node's three shortest free edges, but at least half the median of those.
fn scales(cell: &Cell, edges: &[Edge]) -> Vec<f32> {
    let mut shortest = vec![[f32::INFINITY; 3]; cell.len()];
    for edge in edges.iter().filter(|edge| edge.length > FIXED) {
        for end in edge.ends {
            shortest[usize::from(end)]
                .iter_mut()
                .fold(edge.length, |new, kept| std::mem::replace(kept, kept.min(new)).max(new));
        }
    }
    let own: Vec<f32> = shortest
        .iter()
        .map(|lengths| lengths.iter().filter(|length| length.is_finite()).sum::<f32>() / 3.0)
        .collect();
    let mut sorted = own.clone();
    let median = *sorted.select_nth_unstable_by(own.len() / 2, f32::total_cmp).1;
    own.into_iter().map(|own| own.max(0.5 * median)).collect()
}
