//! Reading a plan's stops, and matching them to an instance whose rows may have been sorted since.

use std::collections::HashMap;
use std::path::Path;

use serde::Deserialize;

use super::headings::Heading;
use super::number::DecimalMark;
use super::table::{Row, Table};
use super::text::quoted;
use crate::problem::{Instance, Node, Point};
use crate::{Error, Result};

/// Coordinates and demands are compared after multiplying by this and rounding.
const COMPARISON_SCALE: f64 = 1e6;

/// What a plan says about one visit.
#[derive(Clone, Deserialize)]
pub(super) struct PlannedStop {
    stop: Option<u64>,
    name: Option<String>,
    #[serde(skip)]
    point: Option<Point>,
    delivery: Option<f64>,
}

/// Which attributes of a stop are compared.
#[derive(Clone, Copy)]
struct Criteria {
    uses_name: bool,
    uses_point: bool,
    uses_demand: bool,
}

#[derive(PartialEq, Eq, Hash)]
struct StopKey {
    name: String,
    point: Option<[i64; 2]>,
    demand: Option<i64>,
}

impl StopKey {
    fn new(name: &str, point: Option<Point>, demand: Option<f64>, criteria: Criteria) -> Self {
        let quantize = |value: f64| (value * COMPARISON_SCALE).round() as i64;
        Self {
            // The CSV writer puts an apostrophe before a name that starts like a formula.
            name: if criteria.uses_name {
                name.trim_start_matches('\'').trim().to_lowercase()
            } else {
                String::new()
            },
            point: point.filter(|_| criteria.uses_point).map(|point| point.map(quantize)),
            demand: demand.filter(|_| criteria.uses_demand).map(quantize),
        }
    }

    fn from_node(instance: &Instance, node: Node, criteria: Criteria) -> Self {
        let point = instance.has_coordinates().then(|| instance.points()[node as usize]);
        let demand = instance.fleet().map(|fleet| fleet.float(fleet.demand(node)));
        Self::new(instance.label(node).unwrap_or_default(), point, demand, criteria)
    }

    fn from_visit(visit: &PlannedStop, criteria: Criteria) -> Self {
        Self::new(visit.name.as_deref().unwrap_or_default(), visit.point, visit.delivery, criteria)
    }
}

struct StopMatcher<'a> {
    instance: &'a Instance,
    visits: Vec<PlannedStop>,
    nodes: Vec<Option<Node>>,
    is_visited: Vec<bool>,
    allows_repeats: bool,
}

impl StopMatcher<'_> {
    /// Returns false if the node has its visit already.
    fn assign_node(&mut self, index: usize, node: Node) -> bool {
        let is_free = !self.is_visited[node as usize];
        if is_free {
            self.nodes[index] = Some(node);
            self.is_visited[node as usize] = !self.allows_repeats && node != self.instance.origin();
        }
        is_free
    }

    /// Matches the visits that agree with the stop of their number, and then those that agree with any other stop.
    fn match_visits(&mut self, criteria: Criteria) {
        let instance = self.instance;
        let mut unmatched = Vec::new();
        for index in 0..self.visits.len() {
            if self.nodes[index].is_none() {
                let key = StopKey::from_visit(&self.visits[index], criteria);
                let numbered = self.visits[index].stop.and_then(|id| instance.node_with_id(id));
                let agreeing = numbered.filter(|&node| StopKey::from_node(instance, node, criteria) == key);
                if !agreeing.is_some_and(|node| self.assign_node(index, node)) {
                    unmatched.push((index, key));
                }
            }
        }
        unmatched.retain(|(_, key)| !key.name.is_empty() || key.point.is_some());
        let mut candidates = HashMap::<_, Vec<Node>>::new();
        for node in (0..instance.nodes() as Node).rev().take_while(|_| !unmatched.is_empty()) {
            candidates.entry(StopKey::from_node(instance, node, criteria)).or_default().push(node);
        }
        for (index, key) in unmatched {
            if let Some(nodes) = candidates.get_mut(&key) {
                while nodes.pop_if(|&mut node| !self.assign_node(index, node)).is_some() {}
            }
        }
    }

    /// For a visit that has no free match: the stop of its name, which is then visited twice, or that of its number.
    fn resolve_unmatched(&self, visit: &PlannedStop, nodes_by_name: &HashMap<StopKey, Node>) -> Result<Node> {
        let instance = self.instance;
        let node = match &visit.name {
            Some(_) => nodes_by_name.get(&StopKey::from_visit(visit, NAME_ONLY)).copied(),
            None => visit.stop.and_then(|id| instance.node_with_id(id)),
        };
        node.ok_or_else(|| match (&visit.name, visit.stop) {
            (Some(name), _) => Error::Input(format!("{} has no stop called {}", instance.name, quoted(name))),
            (None, Some(id)) => Error::Input(format!("{} has no stop {id}", instance.name)),
            (None, None) => Error::Input(format!(
                "a visit has neither the name nor the number of a stop of {}",
                instance.name
            )),
        })
    }
}

const NAME_ONLY: Criteria = Criteria { uses_name: true, uses_point: false, uses_demand: false };

/// Each visit's stop number in `instance`, found by its name; by its coordinates and demand among equal names; and else by its number.
pub(super) fn match_plan(
    instance: &Instance,
    routes: Vec<Vec<PlannedStop>>,
    allows_repeats: bool,
) -> Result<Vec<Vec<u64>>> {
    let route_lengths: Vec<_> = routes.iter().map(Vec::len).collect();
    let mut visits: Vec<_> = routes.into_iter().flatten().collect();
    let all_nodes = 0..instance.nodes() as Node;
    let has_labels = all_nodes.clone().any(|node| instance.label(node).is_some());
    let has_numeric_labels =
        all_nodes.clone().any(|node| instance.label(node).is_some_and(|label| label.parse::<u64>().is_ok()));
    for visit in &mut visits {
        // The CSV writer gives a stop without a name its number.
        let is_placeholder =
            |name: &str| !has_numeric_labels && name.parse().ok() == visit.stop && visit.stop.is_some();
        visit.name.take_if(|name| !has_labels || name.is_empty() || is_placeholder(name));
    }
    let uses_name = visits.iter().any(|visit| visit.name.is_some());
    let has_points = instance.has_coordinates() && visits.iter().all(|visit| visit.point.is_some());
    let has_demands =
        !allows_repeats && instance.fleet().is_some() && visits.iter().all(|visit| visit.delivery.is_some());
    let nodes = vec![None; visits.len()];
    let mut matcher =
        StopMatcher { instance, visits, nodes, is_visited: vec![false; instance.nodes()], allows_repeats };
    for (uses_point, uses_demand) in [(true, true), (true, false), (false, true), (false, false)] {
        if (has_points || !uses_point) && (has_demands || !uses_demand) {
            matcher.match_visits(Criteria { uses_name, uses_point, uses_demand });
        }
    }
    let is_complete = !matcher.nodes.contains(&None);
    let nodes_by_name = all_nodes
        .take_while(|_| !is_complete)
        .map(|node| (StopKey::from_node(instance, node, NAME_ONLY), node))
        .collect();
    let resolve_visit = |(node, visit): (&Option<Node>, _)| {
        node.map_or_else(|| matcher.resolve_unmatched(visit, &nodes_by_name), Ok)
    };
    let mut ids = matcher.nodes.iter().zip(&matcher.visits).map(|pair| Ok(instance.id(resolve_visit(pair)?)));
    route_lengths.into_iter().map(|length| ids.by_ref().take(length).collect()).collect()
}

/// pandas writes the integers of a column that has gaps as "1.0".
fn strip_zero_decimal(cell: &str) -> &str {
    cell.strip_suffix(".0").unwrap_or(cell)
}

/// Each route's visits, from the columns `route` and `stop` or `name`, sorted by the column `order` if there is one.
pub(super) fn read_plan_table(path: &Path) -> Result<Vec<Vec<PlannedStop>>> {
    let find_column = |row: Row, headings: &str| {
        row.cells().position(|cell| Heading::new(cell).find_in(headings).is_some())
    };
    let is_header = |row: Row| find_column(row, "route").and(find_column(row, "stop name")).is_some();
    let table = Table::read(path, is_header)?;
    let header = table
        .find_header(is_header)
        .ok_or_else(|| Error::in_file(path, "expected the columns route and stop, or route and name"))?;
    let [route_column, order_column, stop_column, name_column, x_column, y_column, demand_column] =
        ["route", "order", "stop", "name", "x latitude", "y longitude", "demand"]
            .map(|headings| find_column(header, headings));

    let mut route_indices = HashMap::new();
    let mut visits = Vec::new();
    for row in table.list_rows_below(header) {
        let get_cell =
            |column: Option<usize>| column.map(|column| row.cell(column)).filter(|cell| !cell.is_empty());
        // These values only break ties between names, so one that is misread matches nothing and does no harm.
        let parse_hint = |column| {
            [DecimalMark::Point, DecimalMark::Comma]
                .into_iter()
                .find_map(|mark| mark.parse_number(get_cell(column)?))
        };
        let route = get_cell(route_column).ok_or_else(|| row.line().error("the row has no route"))?;
        let route_count = route_indices.len();
        let route_key = (route.parse::<u64>().ok(), *route_indices.entry(route).or_insert(route_count));
        let order = order_column
            .map(|column| row.line().parse::<u64>(strip_zero_decimal(row.cell(column)), "an order"))
            .transpose()?;
        let stop = get_cell(stop_column).and_then(|cell| strip_zero_decimal(cell).parse().ok());
        let visit = PlannedStop {
            stop,
            name: get_cell(name_column)
                .or(get_cell(stop_column).filter(|_| stop.is_none()))
                .map(str::to_owned),
            point: parse_hint(x_column).zip(parse_hint(y_column)).map(Point::from),
            delivery: parse_hint(demand_column),
        };
        visits.push((route_key, order, visit));
    }
    visits.sort_by_key(|&(route_key, order, _)| (route_key, order));
    let route_lengths: Vec<_> = visits.chunk_by(|a, b| a.0 == b.0).map(<[_]>::len).collect();
    let mut visits = visits.into_iter().map(|(.., visit)| visit);
    Ok(route_lengths.into_iter().map(|length| visits.by_ref().take(length).collect()).collect())
}
