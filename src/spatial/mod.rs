//! Nearest neighbours: a 2-d tree whose points can be switched off and on.

mod near;

pub use near::{Near, curve_order};

use crate::problem::{Instance, Node, Point, bounding_box, euclidean};

const LEAF: usize = 16;

/// An instance's nodes laid out in the unit square, and a tree over them.
#[derive(Clone)]
pub struct Plane {
    points: Vec<Point>,
    /// The nodes in tree order: cell c holds a range of them, and cells 2c and 2c + 1 its halves.
    entries: Vec<Entry>,
    cells: Vec<Cell>,
    /// Each node's index in `entries`.
    slots: Vec<u32>,
}

#[derive(Clone, Copy)]
struct Entry {
    point: Point,
    node: Node,
    live: bool,
}

/// Boxes are tight, so that searches prune as well among duplicate and collinear points.
#[derive(Clone, Copy, Default)]
struct Cell {
    low: Point,
    high: Point,
    live: u32,
}

/// Scratch and result of a search: (squared distance, node).
pub type Neighbours = Vec<(f64, Node)>;

struct Search<'a> {
    centre: Point,
    count: usize,
    /// A squared distance within which `count` nodes are already known.
    bound: f64,
    found: &'a mut Neighbours,
}

impl Plane {
    /// All nodes start live.
    pub fn new(instance: &Instance) -> Self {
        let points = instance.unit_square();
        let mut entries: Vec<_> =
            (0..).zip(&points).map(|(node, &point)| Entry { point, node, live: true }).collect();
        let mut cells = vec![Cell::default(); 2 * points.len().div_ceil(LEAF).next_power_of_two()];
        build(&mut cells, 1, &mut entries);
        let mut slots = vec![0; points.len()];
        for (slot, entry) in (0..).zip(&entries) {
            slots[entry.node as usize] = slot;
        }
        Self { points, entries, cells, slots }
    }

    pub fn nodes(&self) -> usize {
        self.points.len()
    }

    pub fn points(&self) -> &[Point] {
        &self.points
    }

    pub fn point(&self, node: Node) -> Point {
        self.points[node as usize]
    }

    pub fn distance(&self, a: Node, b: Node) -> f64 {
        euclidean(self.point(a), self.point(b))
    }

    /// Searches find only live nodes.
    pub fn set_live(&mut self, node: Node, live: bool) {
        let slot = self.slots[node as usize] as usize;
        let change = i32::from(live) - i32::from(std::mem::replace(&mut self.entries[slot].live, live));
        let (mut cell, mut range) = (1, 0..self.entries.len());
        loop {
            self.cells[cell].live = self.cells[cell].live.wrapping_add_signed(change);
            if range.len() <= LEAF {
                return;
            }
            let middle = range.start + range.len() / 2;
            (cell, range) = if slot < middle {
                (2 * cell, range.start..middle)
            } else {
                (2 * cell + 1, middle..range.end)
            };
        }
    }

    /// Leaves in `found` the `count` live nodes nearest `node`, or all if there are fewer, in no order.
    pub fn nearest(&self, node: Node, count: usize, found: &mut Neighbours) {
        found.clear();
        if count > 0 {
            let mut search = Search { centre: self.point(node), count, bound: f64::INFINITY, found };
            self.descend(1, &self.entries, &mut search);
            search.trim();
        }
    }

    fn descend(&self, cell: usize, entries: &[Entry], search: &mut Search) {
        if entries.len() <= LEAF {
            return search.scan(entries);
        }
        let (left, right) = entries.split_at(entries.len() / 2);
        let mut halves = [(2 * cell, left), (2 * cell + 1, right)]
            .map(|(cell, entries)| (self.cells[cell].squared_distance(search.centre), cell, entries));
        if halves[1].0 < halves[0].0 {
            halves.swap(0, 1);
        }
        for (distance, cell, entries) in halves {
            if distance < search.bound && self.cells[cell].live > 0 {
                self.descend(cell, entries, search);
            }
        }
    }
}

fn build(cells: &mut [Cell], cell: usize, entries: &mut [Entry]) {
    let (low, high) = bounding_box(entries.iter().map(|entry| &entry.point));
    cells[cell] = Cell { low, high, live: entries.len() as u32 };
    if entries.len() > LEAF {
        let (axis, middle) = (usize::from(high[1] - low[1] > high[0] - low[0]), entries.len() / 2);
        entries.select_nth_unstable_by(middle, |a, b| a.point[axis].total_cmp(&b.point[axis]));
        let (left, right) = entries.split_at_mut(middle);
        build(cells, 2 * cell, left);
        build(cells, 2 * cell + 1, right);
    }
}

impl Cell {
    fn squared_distance(&self, point: Point) -> f64 {
        (0..2)
            .map(|axis| (self.low[axis] - point[axis]).max(point[axis] - self.high[axis]).max(0.0).powi(2))
            .sum()
    }
}

impl Search<'_> {
    fn scan(&mut self, entries: &[Entry]) {
        for entry in entries {
            let squared =
                (entry.point[0] - self.centre[0]).powi(2) + (entry.point[1] - self.centre[1]).powi(2);
            if entry.live && squared < self.bound {
                self.found.push((squared, entry.node));
            }
        }
        if self.bound.is_infinite() || 2 * self.found.len() >= 3 * self.count {
            self.trim();
        }
    }

    fn trim(&mut self) {
        if self.found.len() >= self.count {
            self.bound = self.found.select_nth_unstable_by_key(self.count - 1, |found| found.0.to_bits()).1.0;
            self.found.truncate(self.count);
        }
    }
}

/// A key that sorts routes by the angle of their centres round the depot.
pub fn bearing(points: &[Point], depot: Node, route: &[Node]) -> i64 {
    let offset = |node: Node, axis: usize| points[node as usize][axis] - points[depot as usize][axis];
    let [x, y] = [0, 1].map(|axis| route.iter().map(|&node| offset(node, axis)).sum::<f64>());
    (y.atan2(x) * 1e9) as i64
}
