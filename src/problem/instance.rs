//! A checked instance: points in the file's units, the rule that prices an edge, and perhaps a fleet.

use std::borrow::Borrow;

use super::metric::flatten_globe;
use super::{Cost, Fleet, Load, Matrix, Metric, Node, Point, Problem, Solution, euclidean};
use crate::{Error, Result};

/// The most nodes that an instance may have.
pub const MAX_NODES: usize = 20_000_000;
/// Rounding costs a tour more than about 0.2% once the median nearest-neighbour distance is below this.
const MIN_ROUNDED_SPACING: f64 = 5.0;
const SPACING_SAMPLE_COUNT: usize = 31;

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Instance {
    pub name: String,
    points: Vec<Point>,
    /// Third coordinates, or none.
    heights: Vec<f64>,
    /// Whether the points are only a sketch of the matrix.
    is_sketch: bool,
    metric: Metric,
    /// Overrides the metric.
    matrix: Option<Matrix>,
    /// Costs for each unit of the file.
    unit: f64,
    /// Whether distances are Euclidean in two dimensions: the common case, which is inlined.
    is_plain: bool,
    /// Each node's number in its file, ascending.
    ids: Vec<u64>,
    /// The user's name for each node, or none.
    labels: Vec<String>,
    fixed_edges: Vec<[Node; 2]>,
    /// Where a tour is written from.
    first: Node,
    fleet: Option<Fleet>,
}

impl Instance {
    /// Numbers the nodes from 1. Refuses points whose tours could overflow a [`Cost`].
    pub fn new(name: impl Into<String>, points: Vec<Point>, metric: Metric) -> Result<Self> {
        let count = points.len();
        if !(1..=MAX_NODES).contains(&count) {
            return Err(Error::Input(format!("{count} nodes: an instance has 1 to {MAX_NODES}")));
        }
        if let Some(node) = points.iter().position(|point| !point.iter().all(|value| value.is_finite())) {
            return Err(Error::Input(format!("a coordinate of node {} is not a finite number", node + 1)));
        }
        let instance = Self {
            name: name.into(),
            points,
            heights: Vec::new(),
            is_sketch: false,
            metric,
            matrix: None,
            unit: 1.0,
            is_plain: false,
            ids: (1..=count as u64).collect(),
            labels: Vec::new(),
            fixed_edges: Vec::new(),
            first: 0,
            fleet: None,
        };
        instance.priced()
    }

    /// With unrounded Euclidean distances.
    pub fn exact(name: impl Into<String>, points: Vec<Point>) -> Result<Self> {
        Self::new(name, points, Metric::Rounded)?.with_exact_distances()
    }

    /// An instance without coordinates.
    pub fn of_matrix(name: impl Into<String>, matrix: Matrix) -> Result<Self> {
        Ok(Self::new(name, vec![[0.0; 2]; matrix.nodes()], Metric::Rounded)?.with_matrix(matrix)?.sketched())
    }

    /// With points made up from the matrix, if there is one.
    pub fn sketched(self) -> Self {
        let Some(matrix) = &self.matrix else { return self };
        Self { points: matrix.sketch(), is_sketch: true, ..self }
    }

    /// The points are then only for drawing, and for the network's view.
    pub fn with_matrix(self, matrix: Matrix) -> Result<Self> {
        if matrix.nodes() != self.nodes() {
            return Err(Error::Input(format!(
                "the matrix has {} rows, but there are {} stops",
                matrix.nodes(),
                self.nodes()
            )));
        }
        if !matrix.is_symmetric && !self.fixed_edges.is_empty() {
            return Err(Error::input("the matrix is asymmetric, but the fixed edges have no direction"));
        }
        // The symmetric form of an asymmetric instance doubles both the node count and the largest cost.
        Self { matrix: Some(matrix.with_arc_penalty(self.get_max_edge_cost() / 4)), ..self }.priced()
    }

    /// One finite third coordinate for each node.
    pub fn with_heights(self, heights: Vec<f64>) -> Result<Self> {
        assert!(heights.len() == self.nodes() && heights.iter().all(|height| height.is_finite()));
        Self { heights, ..self }.priced()
    }

    /// Unrounded Euclidean distances, with as many decimals as a [`Cost`] holds.
    pub fn with_exact_distances(self) -> Result<Self> {
        let longest_tour = (extent(&self.points) * 2.0 + self.depth()) * self.nodes() as f64;
        let decimals = (17.0 - longest_tour.max(1e-100).log10()).floor() as i32;
        Self { metric: Metric::Exact { decimals }, ..self }.priced()
    }

    /// The largest edge cost at which no sum overflows.
    fn get_max_edge_cost(&self) -> Cost {
        Cost::MAX / 16 / self.nodes().max(16) as Cost
    }

    /// Derives what follows from the distances, after any change to them.
    fn priced(self) -> Result<Self> {
        if self.longest_edge() > self.get_max_edge_cost() {
            return Err(Error::input(
                "the stops lie too far apart for 64-bit costs: scale the coordinates or distances down",
            ));
        }
        let is_plain = self.is_planar()
            && matches!(self.metric, Metric::Rounded | Metric::Ceiling | Metric::Exact { .. });
        Ok(Self { unit: 10f64.powi(self.decimals().unwrap_or(0)), is_plain, ..self })
    }

    /// With asymmetric distances, each leads from its first node to its second.
    pub fn with_fixed_edges(self, mut edges: Vec<[Node; 2]>) -> Result<Self> {
        edges.iter_mut().filter(|_| self.is_symmetric()).for_each(|edge| edge.sort_unstable());
        edges.sort_unstable();
        edges.dedup();
        self.check_fixed_edges(&edges)?;
        Ok(Self { fixed_edges: edges, ..self })
    }

    /// The symmetric form of an asymmetric TSP: node i is entered at 2i and left at 2i + 1, along a fixed edge.
    pub fn split(&self) -> Self {
        let nodes = 0..self.nodes() as Node;
        let (inner, given) = (
            nodes.clone().map(|node| [2 * node, 2 * node + 1]),
            self.fixed_edges.iter().map(|[a, b]| [2 * a + 1, 2 * b]),
        );
        let twice = self.part(&nodes.flat_map(|node| [node; 2]).collect::<Vec<_>>());
        Self {
            matrix: self.matrix.as_ref().map(Matrix::split),
            fixed_edges: inner.chain(given).collect(),
            fleet: None,
            ..twice
        }
    }

    /// Makes this a CVRP, if it has a solution.
    pub fn with_fleet(self, fleet: Fleet) -> Result<Self> {
        assert!(fleet.demands.len() == self.nodes() && (fleet.depot as usize) < self.nodes());
        let refuse = |cause: String| Err(Error::Input(cause));
        let total = fleet.demands.iter().map(|&demand| i128::from(demand)).sum::<i128>();
        if fleet.capacity <= 0 {
            return refuse("the CAPACITY must be above 0".into());
        }
        if total.max(fleet.capacity.into()) > i128::from(Load::MAX / 4) {
            return refuse(
                "the CAPACITY or the demands are too large for 64-bit loads: scale them down".into(),
            );
        }
        if fleet.demand(fleet.depot) != 0 {
            return refuse(format!("the depot, {}, has a demand: it must be 0", self.describe(fleet.depot)));
        }
        if let Some(node) =
            fleet.customers().find(|&node| !(0..=fleet.capacity).contains(&fleet.demand(node)))
        {
            let (node, demand, capacity) =
                (self.describe(node), fleet.amount(fleet.demand(node)), fleet.amount(fleet.capacity));
            return refuse(format!(
                "{node} has a demand of {demand}, which a vehicle of capacity {capacity} cannot carry"
            ));
        }
        Ok(Self { fleet: Some(fleet), ..self })
    }

    /// The instance of only these nodes, in this order, without fixed edges. A CVRP's depot must be the first.
    pub fn part(&self, nodes: &[Node]) -> Self {
        fn pick<T: Copy>(values: &[T], nodes: &[Node]) -> Vec<T> {
            if values.is_empty() {
                Vec::new()
            } else {
                nodes.iter().map(|&node| values[node as usize]).collect()
            }
        }
        let fleet = self.fleet.as_ref().inspect(|fleet| assert_eq!(nodes[0], fleet.depot));
        Self {
            name: self.name.clone(),
            points: pick(&self.points, nodes),
            heights: pick(&self.heights, nodes),
            matrix: self.matrix.as_ref().map(|matrix| matrix.part(nodes)),
            ids: (1..=nodes.len() as u64).collect(),
            labels: Vec::new(),
            fixed_edges: Vec::new(),
            first: 0,
            fleet: fleet.map(|fleet| Fleet { depot: 0, demands: pick(&fleet.demands, nodes), ..*fleet }),
            ..*self
        }
    }

    /// The same nodes, to be visited in one tour.
    pub fn without_fleet(self) -> Self {
        Self { fleet: None, ..self }
    }

    pub fn fixed_edges(&self) -> &[[Node; 2]] {
        &self.fixed_edges
    }

    pub fn fleet(&self) -> Option<&Fleet> {
        self.fleet.as_ref()
    }

    pub fn problem(&self) -> Problem {
        if self.fleet.is_some() { Problem::Cvrp } else { Problem::Tsp }
    }

    /// Gives the nodes their file's own numbers, which must be ascending.
    pub fn with_ids(self, ids: Vec<u64>) -> Self {
        assert!(ids.len() == self.nodes() && ids.is_sorted_by(|a, b| a < b));
        Self { ids, ..self }
    }

    pub fn starting_at(self, first: Node) -> Self {
        Self { first, ..self }
    }

    /// The depot, or where a tour starts.
    pub fn origin(&self) -> Node {
        self.fleet.as_ref().map_or(self.first, |fleet| fleet.depot)
    }

    /// The tour or each route, from the origin and back to it.
    pub fn circuits(&self, solution: &Solution) -> Vec<Vec<Node>> {
        let origin = self.origin();
        match solution {
            Solution::Tour(tour) => {
                vec![(0..=tour.nodes()).map(|step| tour.at(tour.position(origin) + step)).collect()]
            }
            Solution::Routes(routes) => {
                routes.routes().iter().map(|route| [&[origin], &route[..], &[origin]].concat()).collect()
            }
        }
    }

    /// What each visit of each route delivers. A tour has none.
    pub fn deliveries(&self, solution: &Solution) -> Vec<Vec<Load>> {
        match (solution, &self.fleet) {
            (Solution::Routes(routes), Some(fleet)) => routes.deliveries(fleet),
            _ => Vec::new(),
        }
    }

    pub fn with_labels(self, labels: Vec<String>) -> Self {
        assert_eq!(labels.len(), self.nodes());
        Self { labels, ..self }
    }

    pub fn label(&self, node: Node) -> Option<&str> {
        self.labels.get(node as usize).map(String::as_str).filter(|label| !label.is_empty())
    }

    /// For a message.
    pub fn describe(&self, node: Node) -> String {
        self.label(node).map_or_else(|| format!("node {}", self.id(node)), |label| format!("{label:?}"))
    }

    pub fn has_matrix(&self) -> bool {
        self.matrix.is_some()
    }

    /// Whether a solution may go directly from one node to the other.
    pub fn has_arc(&self, from: Node, to: Node) -> bool {
        self.matrix.as_ref().is_none_or(|matrix| matrix.get_entry(from, to) != Matrix::FORBIDDEN)
    }

    pub fn has_forbidden_arcs(&self) -> bool {
        self.matrix.as_ref().is_some_and(Matrix::has_forbidden_arcs)
    }

    /// Whether distances depend on a third coordinate.
    pub fn is_three_dimensional(&self) -> bool {
        self.matrix.is_none() && self.depth() > 0.0
    }

    pub fn has_coordinates(&self) -> bool {
        !self.is_sketch
    }

    /// Whether distances follow from two coordinates.
    pub fn is_planar(&self) -> bool {
        self.matrix.is_none() && self.heights.is_empty()
    }

    pub fn is_symmetric(&self) -> bool {
        self.matrix.as_ref().is_none_or(|matrix| matrix.is_symmetric)
    }

    /// Whether this is, or is part of, the result of [`Self::split`].
    pub fn is_split(&self) -> bool {
        self.matrix.as_ref().is_some_and(Matrix::is_split)
    }

    /// Whether the two nodes are equally far from all others, by their coordinates.
    pub fn coincide(&self, a: Node, b: Node) -> bool {
        let (a, b) = (a as usize, b as usize);
        self.matrix.is_none()
            && self.points[a] == self.points[b]
            && self.heights.get(a) == self.heights.get(b)
    }

    fn depth(&self) -> f64 {
        let (low, high) = bounding_box(self.heights.iter().map(|&height| [height, 0.0]));
        (high[0] - low[0]).max(0.0)
    }

    /// No edge is longer.
    pub fn longest_edge(&self) -> Cost {
        let (low, high) = if self.metric.angles([0.0; 2]).is_some() {
            ([0.0; 2], [0.0, 180.0])
        } else {
            bounding_box(&self.points)
        };
        self.matrix
            .as_ref()
            .map_or_else(|| self.metric.distance(low, high, self.depth()), |matrix| matrix.longest)
    }

    /// Of costs, unless the file's distances are whole numbers.
    fn decimals(&self) -> Option<i32> {
        match (&self.matrix, self.metric) {
            (Some(matrix), _) => Some(matrix.decimals).filter(|&decimals| decimals != 0),
            (None, Metric::Exact { decimals }) => Some(decimals),
            _ => None,
        }
    }

    pub fn unit(&self) -> f64 {
        self.unit
    }

    /// A cost in the file's own units.
    pub fn length(&self, cost: Cost) -> serde_json::Number {
        let fraction = self.decimals().and_then(|_| serde_json::Number::from_f64(cost as f64 / self.unit));
        fraction.unwrap_or(cost.into())
    }

    /// Whether distances are Euclidean lengths between the coordinates, rounded or not.
    pub fn is_euclidean(&self) -> bool {
        self.matrix.is_none()
            && matches!(self.metric, Metric::Rounded | Metric::Ceiling | Metric::Floor | Metric::Exact { .. })
    }

    /// Whether fractional points lie so close that rounding each edge to an integer would change the best solution.
    pub fn is_finer_than_rounding(&self) -> bool {
        let is_fractional =
            self.points.as_flattened().iter().chain(&self.heights).any(|value| value.fract() != 0.0);
        if !self.is_euclidean() || self.decimals().is_some() || !is_fractional {
            return false;
        }
        let nodes = 0..self.nodes() as Node;
        let compute_squared_spacing = |a: Node| {
            let [x, y] = self.points[a as usize];
            let squared_distances = nodes.clone().zip(&self.points).map(|(b, point)| {
                (x - point[0]).powi(2)
                    + (y - point[1]).powi(2)
                    + (self.get_height(a) - self.get_height(b)).powi(2)
            });
            squared_distances.filter(|&squared| squared > 0.0).fold(f64::INFINITY, f64::min)
        };
        let samples = nodes.clone().step_by(self.nodes().div_ceil(SPACING_SAMPLE_COUNT));
        let sample_count = samples.len();
        let close_count =
            samples.filter(|&node| compute_squared_spacing(node) < MIN_ROUNDED_SPACING.powi(2)).count();
        2 * close_count >= sample_count
    }

    pub fn nodes(&self) -> usize {
        self.points.len()
    }

    pub fn points(&self) -> &[Point] {
        &self.points
    }

    /// The third coordinate, or 0.
    fn get_height(&self, node: Node) -> f64 {
        self.heights.get(node as usize).copied().unwrap_or(0.0)
    }

    pub fn metric(&self) -> Metric {
        self.metric
    }

    pub fn id(&self, node: Node) -> u64 {
        self.ids[node as usize]
    }

    pub fn node_with_id(&self, id: u64) -> Option<Node> {
        self.ids.binary_search(&id).ok().map(|node| node as Node)
    }

    /// From a to b. For a forbidden arc, a penalty that steers a search away from it: see [`Self::has_arc`].
    #[inline(always)]
    pub fn distance(&self, a: Node, b: Node) -> Cost {
        if !self.is_plain {
            return self.other_distance(a, b);
        }
        // SAFETY: `priced` checked that the longest edge fits a `Cost`, and a part has no longer one.
        let floor = |length: f64| unsafe { length.to_int_unchecked::<Cost>() };
        let length = euclidean(self.points[a as usize], self.points[b as usize]);
        match self.metric {
            Metric::Ceiling => floor(length) + Cost::from(length > floor(length) as f64),
            _ => floor(length * self.unit + 0.5),
        }
    }

    #[inline(never)]
    fn other_distance(&self, a: Node, b: Node) -> Cost {
        match &self.matrix {
            // The GEO rule gives 1 for equal points, but staying at a node is free.
            _ if a == b => 0,
            Some(matrix) => matrix.get(a, b),
            None => {
                let height_difference = self.get_height(a) - self.get_height(b);
                self.metric.distance(self.points[a as usize], self.points[b as usize], height_difference)
            }
        }
    }

    pub fn cost(&self, solution: &Solution) -> Cost {
        solution.edges().map(|(a, b)| self.distance(a, b)).sum()
    }

    /// The points as a flat map in the unit square, with proportions kept: what searches and networks see.
    pub fn unit_square(&self) -> Vec<Point> {
        let angles: Option<Vec<_>> = self.points.iter().map(|&point| self.metric.angles(point)).collect();
        let mut points = angles.map_or_else(|| self.points.clone(), |angles| flatten_globe(&angles));
        let (low, side) = (bounding_box(&points).0, extent(&points).max(f64::MIN_POSITIVE));
        for point in &mut points {
            *point = [(point[0] - low[0]) / side, (point[1] - low[1]) / side];
        }
        points
    }
}

/// The lowest and the highest corner.
pub fn bounding_box(points: impl IntoIterator<Item = impl Borrow<Point>>) -> (Point, Point) {
    points.into_iter().fold(([f64::INFINITY; 2], [f64::NEG_INFINITY; 2]), |(low, high), point| {
        let [x, y] = *point.borrow();
        ([low[0].min(x), low[1].min(y)], [high[0].max(x), high[1].max(y)])
    })
}

fn extent(points: &[Point]) -> f64 {
    let (low, high) = bounding_box(points);
    (high[0] - low[0]).max(high[1] - low[1])
}
