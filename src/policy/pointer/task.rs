//! An instance as the Attention Model sees it, and the rules of a walk through it.

use crate::problem::{Instance, Load, Node, Problem, Routes, Solution, Tour, bounding_box};
use crate::{Error, Result};

/// Of the square.
pub const SYMMETRIES: usize = 8;
/// What a node lacks when it may not be visited.
const CLOSED: Load = -1;

/// The depot, or a tour's origin, trades places with node 0.
#[derive(Clone, Debug)]
pub struct Task {
    /// Each node's x and each node's y, centred on 0, with a longer side of 1.
    pub(super) axes: [Vec<f32>; 2],
    /// All 0 in a tour, as is the capacity.
    pub(super) demands: Vec<Load>,
    pub(super) capacity: Load,
    /// Whether a vehicle may deliver part of a demand.
    pub(super) split: bool,
    origin: Node,
}

/// A rollout's first node and each one that it chose, without the last return.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trail(pub(super) Vec<u16>);

/// The state of a rollout.
pub(super) struct Walker<'a> {
    pub task: &'a Task,
    pub first: usize,
    pub current: usize,
    pub load: Load,
    /// What each node still lacks, or `CLOSED`.
    pub lacking: Vec<Load>,
    /// Nodes that are not yet served.
    pub left: usize,
}

impl Task {
    pub fn new(instance: &Instance, split: bool) -> Self {
        let (mut points, origin) = (instance.unit_square(), instance.origin());
        let (mut demands, capacity) = instance
            .fleet()
            .map_or((vec![0; points.len()], 0), |fleet| (fleet.demands.clone(), fleet.capacity));
        points.swap(0, origin as usize);
        demands.swap(0, origin as usize);
        let corner = bounding_box(&points).1;
        let axes =
            [0, 1].map(|axis| points.iter().map(|point| (point[axis] - corner[axis] / 2.0) as f32).collect());
        Self { axes, demands, capacity, split: split && capacity > 0, origin }
    }

    pub fn nodes(&self) -> usize {
        self.demands.len()
    }

    /// Up to `most` first nodes, evenly spread over the customers or a tour's nodes.
    pub fn starts(&self, most: usize) -> impl Iterator<Item = u32> + Clone + use<> {
        let depots = usize::from(self.capacity > 0 && self.nodes() > 1);
        let (choices, count) = (self.nodes() - depots, most.min(self.nodes() - depots));
        (0..count).map(move |index| (depots + index * choices / count) as u32)
    }

    /// Numbers for each node.
    pub(super) fn features(problem: Problem) -> usize {
        if problem == Problem::Tsp { 2 } else { 6 }
    }

    /// Appends each node's features. The depot has inputs of its own, which gives it its own embedding.
    pub(super) fn describe(&self, symmetry: usize, features: &mut Vec<f32>) {
        let scale = |bit: usize| if symmetry >> bit & 1 == 0 { 2.0 } else { -2.0 };
        for node in 0..self.nodes() {
            let [x, y] = [0, 1].map(|axis| scale(axis) * self.axes[axis ^ (symmetry >> 2)][node]);
            match (self.capacity, node) {
                (0, _) => features.extend([x, y]),
                (_, 0) => features.extend([x, y, 0.0, 1.0, x, y]),
                _ => features.extend([x, y, 2.0 * self.share(self.demands[node]), 0.0, 0.0, 0.0]),
            }
        }
    }

    /// Of the capacity.
    pub(super) fn share(&self, load: Load) -> f32 {
        load as f32 / self.capacity as f32
    }

    /// In the task's own units.
    pub fn length(&self, trail: &Trail) -> f32 {
        let (home, [x, y]) = (if self.capacity > 0 { 0 } else { trail.first() }, &self.axes);
        let step = |(length, a): (f32, usize), b: usize| {
            (length + ((x[a] - x[b]).powi(2) + (y[a] - y[b]).powi(2)).sqrt(), b)
        };
        trail.nodes().chain([home]).fold((0.0, home), step).0
    }

    /// The instance's own node.
    pub fn node(&self, index: usize) -> Node {
        match index as Node {
            0 => self.origin,
            node if node == self.origin => 0,
            node => node,
        }
    }

    /// Checks the trail against the instance that the task was made from.
    pub fn solution(&self, instance: &Instance, trail: &Trail) -> Result<Solution> {
        let order: Vec<_> = trail.nodes().map(|index| self.node(index)).collect();
        let routes = || order.split(|&node| node == self.origin).map(Vec::from).collect();
        let solution = match instance.fleet() {
            None => Tour::new(order, instance.nodes()).map(Solution::Tour),
            Some(fleet) if self.split => Routes::split(routes(), fleet).map(Solution::Routes),
            Some(fleet) => Routes::new(routes(), fleet).map(Solution::Routes),
        };
        solution.map_err(|fault| {
            Error::Failure(format!("{}: the decoder's answer is not feasible: {fault:?}", instance.name))
        })
    }
}

impl Trail {
    /// Marks a choice that was all but certain, and so has next to no gradient.
    pub(super) const SURE: u16 = 1 << 15;

    pub fn nodes(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(|&step| usize::from(step & !Self::SURE))
    }

    pub(super) fn first(&self) -> usize {
        self.0[0].into()
    }

    /// For replaying under other weights than those that made it.
    pub fn doubted(&self) -> Self {
        Self(self.nodes().map(|node| node as u16).collect())
    }
}

impl<'a> Walker<'a> {
    pub fn new(task: &'a Task, first: usize) -> Self {
        let left = task.nodes() - usize::from(task.capacity > 0);
        let mut walker =
            Self { task, first, current: 0, load: task.capacity, lacking: task.demands.clone(), left };
        walker.take(first);
        walker
    }

    /// Whether each node may come next.
    pub fn open(&self) -> impl Iterator<Item = bool> {
        let most = if self.task.split && self.load > 0 { Load::MAX } else { self.load };
        self.lacking.iter().map(move |&lacking| lacking as u64 <= most as u64)
    }

    pub fn take(&mut self, node: usize) {
        self.current = node;
        if self.task.capacity > 0 {
            self.lacking[0] = if node == 0 { CLOSED } else { 0 };
            if node == 0 {
                return self.load = self.task.capacity;
            }
        }
        let amount = self.load.min(self.lacking[node]);
        self.load -= amount;
        self.lacking[node] -= amount;
        if self.lacking[node] == 0 {
            (self.lacking[node], self.left) = (CLOSED, self.left - 1);
        }
    }
}
