//! Solutions for people and their programs: CSV, JSON and GeoJSON, with the user's own names.

use std::borrow::Cow;
use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Number;

use super::file::read_text;
use super::plan::PlannedStop;
use crate::problem::{Instance, Load, Node, Point, Solution};
use crate::{Error, Result};

const GEOJSON_BUFFER_BYTES: usize = 1 << 16;

#[derive(Deserialize)]
struct Itinerary<R> {
    routes: Vec<R>,
}

#[derive(Serialize)]
struct Route<'a> {
    route: usize,
    distance: Number,
    #[serde(skip_serializing_if = "Option::is_none")]
    load: Option<Number>,
    /// From the origin and back to it.
    stops: Vec<Stop<'a>>,
}

#[derive(Serialize)]
struct Stop<'a> {
    #[serde(skip)]
    node: Node,
    stop: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    /// From the stop before.
    distance: Number,
    /// At this stop: its demand, unless deliveries are split.
    #[serde(skip_serializing_if = "Option::is_none")]
    delivery: Option<Number>,
    /// Delivered so far, at this stop too.
    #[serde(skip_serializing_if = "Option::is_none")]
    load: Option<Number>,
}

/// A load in the file's units, unless the instance is a TSP.
fn convert_load(instance: &Instance, load: Load) -> Option<Number> {
    let fleet = instance.fleet()?;
    if fleet.decimals == 0 { Some(load.into()) } else { Number::from_f64(fleet.float(load)) }
}

fn routes<'a>(instance: &'a Instance, solution: &'a Solution) -> impl Iterator<Item = Route<'a>> {
    let amount = |load: Load| convert_load(instance, load);
    let mut deliveries = instance.deliveries(solution).into_iter();
    (1..).zip(instance.circuits(solution)).map(move |(route, nodes)| {
        let mut amounts = [0].into_iter().chain(deliveries.next().unwrap_or_default());
        let (mut length, mut load, mut previous) = (0, 0, nodes[0]);
        let stop = |&node: &Node| {
            let leg = instance.distance(std::mem::replace(&mut previous, node), node);
            let delivery = amounts.next().unwrap_or(0);
            (length, load) = (length + leg, load + delivery);
            Stop {
                node,
                stop: instance.id(node),
                name: instance.label(node),
                distance: instance.length(leg),
                delivery: amount(delivery),
                load: amount(load),
            }
        };
        let stops = nodes.iter().map(stop).collect();
        Route { route, distance: instance.length(length), load: amount(load), stops }
    })
}

/// A spreadsheet would run a cell that starts like a formula.
pub fn inert(text: &str) -> Cow<'_, str> {
    if text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\r']) {
        format!("'{text}").into()
    } else {
        text.into()
    }
}

/// Latitude and longitude in degrees, the latter from -180 to 180.
fn degrees(instance: &Instance, node: Node) -> Option<Point> {
    let angles = instance.metric().angles(instance.points()[node as usize])?;
    let [latitude, longitude] = angles.map(|angle| (angle.to_degrees() * 1e9).round() / 1e9);
    Some([
        latitude,
        if longitude.abs() > 180.0 { (longitude + 180.0).rem_euclid(360.0) - 180.0 } else { longitude },
    ])
}

pub(super) fn write_csv(out: &mut dyn Write, instance: &Instance, solution: &Solution) -> io::Result<()> {
    #[derive(Serialize)]
    #[serde(untagged)]
    enum NameCell<'a> {
        Text(Cow<'a, str>),
        Number(u64),
    }
    let mut out = csv::Writer::from_writer(out);
    let axes = if degrees(instance, 0).is_some() { ["latitude", "longitude"] } else { ["x", "y"] };
    let has = |present: bool, count: usize| if present { count } else { 0 };
    let (places, loads) = (has(instance.has_coordinates(), 2), has(instance.fleet().is_some(), 2));
    out.write_record(
        [&["route", "order", "stop", "name"], &axes[..places], &["distance"], &["demand", "load"][..loads]]
            .concat(),
    )?;
    for route in routes(instance, solution) {
        for (order, Stop { node, stop, name, distance, delivery, load }) in
            route.stops.into_iter().enumerate()
        {
            let place = degrees(instance, node).unwrap_or(instance.points()[node as usize]);
            let cargo = delivery.zip(load).map(<[Number; 2]>::from);
            let name = name.map_or(NameCell::Number(stop), |name| NameCell::Text(inert(name)));
            out.serialize((route.route, order, stop, name, &place[..places], distance, cargo.as_slice()))?;
        }
    }
    out.flush()
}

pub(super) fn write_json(out: &mut dyn Write, instance: &Instance, solution: &Solution) -> io::Result<()> {
    #[derive(Serialize)]
    struct Answer<'a> {
        instance: &'a str,
        cost: Number,
        routes: Vec<Route<'a>>,
    }
    let answer = Answer {
        instance: &instance.name,
        cost: instance.length(instance.cost(solution)),
        routes: routes(instance, solution).collect(),
    };
    let mut buffer = serde_json::to_vec(&answer)?;
    buffer.push(b'\n');
    out.write_all(&buffer)
}

#[derive(Serialize)]
#[serde(tag = "type")]
struct Feature<P> {
    geometry: Geometry,
    properties: P,
}

#[derive(Serialize)]
#[serde(tag = "type", content = "coordinates")]
enum Geometry {
    Point(Point),
    MultiLineString(Vec<Vec<Point>>),
}

#[derive(Serialize)]
struct RouteProperties {
    route: usize,
    distance: Number,
    load: Option<Number>,
}

#[derive(Serialize)]
struct StopProperties<'a> {
    route: usize,
    order: usize,
    stop: u64,
    name: Option<&'a str>,
    distance: Number,
    load: Option<Number>,
}

/// A line for each route and a point for each stop. The instance must have latitudes and longitudes.
pub(super) fn write_geojson(out: &mut dyn Write, instance: &Instance, solution: &Solution) -> io::Result<()> {
    // serde_json writes a few bytes at a time, which would each be a virtual call.
    let mut out = io::BufWriter::with_capacity(GEOJSON_BUFFER_BYTES, out);
    let get_position = |stop: &Stop| {
        degrees(instance, stop.node).map_or([0.0; 2], |[latitude, longitude]| [longitude, latitude])
    };
    write!(out, "{{\"type\":\"FeatureCollection\",\"features\":[")?;
    for Route { route, distance, load, mut stops } in routes(instance, solution) {
        let positions: Vec<_> = stops.iter().map(get_position).collect();
        let geometry = Geometry::MultiLineString(cut_at_date_line(positions.iter().copied()));
        out.write_all(if route == 1 { b"\n" } else { b",\n" })?;
        serde_json::to_writer(
            &mut out,
            &Feature { geometry, properties: RouteProperties { route, distance, load } },
        )?;
        // The origin is one point, that of the first route.
        stops.pop();
        for (order, Stop { stop, name, distance, load, .. }) in
            stops.into_iter().enumerate().skip((route > 1).into())
        {
            let properties = StopProperties { route, order, stop, name, distance, load };
            out.write_all(b",\n")?;
            serde_json::to_writer(
                &mut out,
                &Feature { geometry: Geometry::Point(positions[order]), properties },
            )?;
        }
    }
    writeln!(out, "\n]}}")?;
    out.flush()
}

/// A map would draw a leg across the date line the long way round (RFC 7946, 3.1.9).
fn cut_at_date_line(positions: impl Iterator<Item = Point>) -> Vec<Vec<Point>> {
    let mut lines = vec![Vec::<Point>::new()];
    for [x, y] in positions {
        let open = lines.len() - 1;
        if let Some(&[from_x, from_y]) = lines[open].last().filter(|from| (x - from[0]).abs() > 180.0) {
            let edge = 180f64.copysign(from_x);
            let crossing =
                from_y + (y - from_y) * (180.0 - from_x.abs()) / (360.0 - (x - from_x).abs()).max(1e-9);
            lines[open].push([edge, crossing]);
            lines.push(vec![[-edge, crossing]]);
        }
        lines.last_mut().expect("a line is open").push([x, y]);
    }
    lines
}

pub(super) fn read_json(path: &Path) -> Result<Vec<Vec<PlannedStop>>> {
    #[derive(Deserialize)]
    struct Route {
        stops: Vec<PlannedStop>,
    }
    let Itinerary::<Route> { routes } =
        serde_json::from_str(&read_text(path)?).map_err(|cause| Error::in_file(path, cause))?;
    Ok(routes.into_iter().map(|route| route.stops).collect())
}
