//! Distances given as a table, which need not be symmetric.

use std::sync::Arc;

use super::{Cost, Node, Point};

/// A full matrix of this side takes 1.8 GB.
pub const MAX_MATRIX_NODES: usize = 15_000;

/// Parts of an instance share the entries.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Matrix {
    /// [side, side], from row to column, in units of 10^-`decimals`. The diagonal is 0.
    #[serde(with = "shared")]
    entries: Arc<Vec<Cost>>,
    side: usize,
    pub(super) decimals: i32,
    /// Each node's row. If the matrix is split, twice that for arriving, and one more for leaving.
    rows: Vec<u32>,
    /// In a split matrix, the cost of an edge between two arrivals or two departures.
    split_penalty: Option<Cost>,
    /// What a search pays for a forbidden arc, if there is one. Feasibility never depends on this value.
    arc_penalty: Option<Cost>,
    pub(super) is_symmetric: bool,
    pub(super) longest: Cost,
}

impl Matrix {
    /// The entry of an arc that no solution may use.
    pub const FORBIDDEN: Cost = -1;

    /// `entries` is square. Off its diagonal, each is at least 0 or [`Self::FORBIDDEN`].
    pub fn new(mut entries: Vec<Cost>, decimals: i32) -> Self {
        let side = entries.len().isqrt();
        entries.iter_mut().step_by(side + 1).for_each(|entry| *entry = 0);
        assert!(side * side == entries.len() && entries.iter().all(|&entry| entry >= Self::FORBIDDEN));
        let is_symmetric = (0..side).all(|a| (0..a).all(|b| entries[a * side + b] == entries[b * side + a]));
        let longest = entries.iter().copied().max().unwrap_or(0);
        Self {
            arc_penalty: entries.contains(&Self::FORBIDDEN).then_some(longest),
            entries: Arc::new(entries),
            side,
            decimals,
            rows: (0..side as u32).collect(),
            split_penalty: None,
            is_symmetric,
            longest,
        }
    }

    pub fn nodes(&self) -> usize {
        self.rows.len()
    }

    /// Sets the penalty of a forbidden arc above the cost of any feasible solution, or as near as `max_cost` allows.
    pub(super) fn with_arc_penalty(self, max_cost: Cost) -> Self {
        let max_arc_count = 2 * self.nodes() as Cost;
        let penalty = (self.longest + 1).saturating_mul(max_arc_count).min(max_cost).max(self.longest + 1);
        let arc_penalty = self.arc_penalty.and(Some(penalty));
        Self { arc_penalty, longest: arc_penalty.unwrap_or(self.longest), ..self }
    }

    pub(super) fn has_forbidden_arcs(&self) -> bool {
        self.arc_penalty.is_some()
    }

    pub(super) fn get(&self, a: Node, b: Node) -> Cost {
        match self.get_entry(a, b) {
            Self::FORBIDDEN => self.arc_penalty.unwrap_or_default(),
            cost => cost,
        }
    }

    #[inline]
    pub(super) fn get_entry(&self, a: Node, b: Node) -> Cost {
        let (a, b) = (self.rows[a as usize] as usize, self.rows[b as usize] as usize);
        let (from, to) = match self.split_penalty {
            None => (a, b),
            Some(penalty) if a % 2 == b % 2 => return penalty,
            Some(_) if a % 2 == 1 => (a / 2, b / 2),
            Some(_) => (b / 2, a / 2),
        };
        self.entries[from * self.side + to]
    }

    pub fn part(&self, nodes: &[Node]) -> Self {
        Self {
            entries: self.entries.clone(),
            rows: nodes.iter().map(|&node| self.rows[node as usize]).collect(),
            ..*self
        }
    }

    pub(super) fn is_split(&self) -> bool {
        self.split_penalty.is_some()
    }

    /// Jonker and Volgenant's symmetric form, with two nodes for each.
    pub(super) fn split(&self) -> Self {
        let (rows, forbidden) =
            (self.rows.iter().flat_map(|row| [2 * row, 2 * row + 1]).collect(), 2 * self.longest + 1);
        Self {
            entries: self.entries.clone(),
            rows,
            split_penalty: Some(forbidden),
            is_symmetric: true,
            longest: forbidden,
            ..*self
        }
    }

    /// Points that lie roughly as far apart as the table says (FastMap, Faloutsos and Lin 1995).
    pub(super) fn sketch(&self) -> Vec<Point> {
        let (nodes, mut points) = (0..self.nodes(), vec![[0f64; 2]; self.nodes()]);
        let max_entry = self.arc_penalty.and_then(|_| self.entries.iter().copied().max()).unwrap_or(0);
        for axis in 0..2 {
            // What the first axis leaves of the squared distance.
            let squared = |a: usize, b: usize| {
                let mean = match [(a, b), (b, a)].map(|(from, to)| self.get_entry(from as Node, to as Node)) {
                    [Self::FORBIDDEN, Self::FORBIDDEN] => max_entry as f64,
                    [Self::FORBIDDEN, entry] | [entry, Self::FORBIDDEN] => entry as f64,
                    [forward, backward] => (forward as f64 + backward as f64) / 2.0,
                };
                (mean * mean - (points[a][0] - points[b][0]).powi(2)).max(0.0)
            };
            let farthest = |from| {
                nodes.clone().max_by(|&a, &b| squared(from, a).total_cmp(&squared(from, b))).unwrap_or(0)
            };
            let (first, second) = (farthest(0), farthest(farthest(0)));
            let span = squared(first, second).max(1.0);
            let along: Vec<_> = nodes
                .clone()
                .map(|node| (squared(first, node) + span - squared(second, node)) / (2.0 * span.sqrt()))
                .collect();
            points.iter_mut().zip(along).for_each(|(point, along)| point[axis] = along);
        }
        points
    }
}

/// Serializes an `Arc` as its contents.
mod shared {
    use std::sync::Arc;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<T: Serialize, S: Serializer>(value: &Arc<T>, serializer: S) -> Result<S::Ok, S::Error> {
        T::serialize(value, serializer)
    }

    pub fn deserialize<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Arc<T>, D::Error> {
        T::deserialize(deserializer).map(Arc::new)
    }
}
