//! Drawing an instance and its routes.

use std::path::Path;
use std::time::Duration;

use super::Picture;
use super::raster::{Color, Pen};
use crate::io::has_extension;
use crate::problem::{Instance, Node, Point, Solution, bounding_box};

const COLORS: [Color; 10] = [
    [0x1f, 0x6f, 0xb4],
    [0xe8, 0x71, 0x0a],
    [0x2a, 0x9d, 0x3f],
    [0xd6, 0x27, 0x38],
    [0x88, 0x56, 0xc2],
    [0x8c, 0x56, 0x4b],
    [0xd9, 0x57, 0xb1],
    [0x0f, 0xa5, 0xb5],
    [0x9a, 0x9a, 0x12],
    [0x44, 0x50, 0x6b],
];
/// At most this many routes get their depot edges, which cross the whole picture. More would only cover it.
const MAX_ROUTES_WITH_DEPOT_EDGES: usize = 500;
/// The most stops that get a name, and a dot on top of their lines.
const NAMED: usize = 100;
const DOTTED: usize = 3000;

/// In pixels. Larger instances get more, up to what a viewer still opens at once.
fn compute_side(node_count: usize) -> f64 {
    (8.0 * (node_count as f64).sqrt()).clamp(900.0, 3000.0)
}

/// The time to draw a solution and save it at `path`, with a margin for slower machines.
pub fn estimate_map_time(path: &Path, node_count: usize, route_count: usize) -> Duration {
    const NANOSECONDS_PER_NODE: usize = 700;
    const NANOSECONDS_PER_ROUTE: usize = 600;
    const NANOSECONDS_PER_PIXEL: usize = 30;
    let pixel_count = if has_extension(path, "png") { compute_side(node_count).powi(2) as usize } else { 0 };
    let nanoseconds = NANOSECONDS_PER_NODE * node_count
        + NANOSECONDS_PER_ROUTE * route_count
        + NANOSECONDS_PER_PIXEL * pixel_count;
    Duration::from_nanos(nanoseconds as u64)
}

pub fn draw_map(instance: &Instance, solution: Option<&Solution>) -> Picture {
    let (n, points) = (instance.nodes(), instance.unit_square());
    let side = compute_side(n);
    let (scale, extent) = (side / 900.0, bounding_box(&points).1.map(|extent| extent * side));
    let (margin, top) = (scale * if n <= NAMED { 70.0 } else { 20.0 }, 40.0 * scale);
    let size = [extent[0].max(0.7 * side) + 2.0 * margin, extent[1] + 2.0 * margin + top];
    let place = |node: &Node| -> Point {
        let [x, y] = points[*node as usize];
        [(size[0] - extent[0]) / 2.0 + x * side, size[1] - margin - y * side]
    };
    let (mut picture, spacing) = (Picture::new(size), side / (n as f64).sqrt());
    let (width, diameter) = ((spacing / 12.0).clamp(1.0, 2.2), (spacing / 5.0).clamp(1.5, 8.0));

    let origin = place(&instance.origin());
    let circuits = solution.map(|solution| instance.circuits(solution)).unwrap_or_default();
    let routes = circuits.len();
    let mut lines: Vec<Vec<Point>> =
        circuits.into_iter().map(|nodes| nodes.iter().map(place).collect()).collect();
    // Neighbours by angle get different colours.
    lines.sort_by_cached_key(|line| {
        let [x, y] = line[line.len() / 2];
        ((y - origin[1]).atan2(x - origin[0]) * 1e6) as i64
    });
    // Many edges to the depot would hide all else, so they fade with their number.
    let opacity = (8.0 / routes as f64).clamp(0.04, 1.0);
    let stride = routes.div_ceil(MAX_ROUTES_WITH_DEPOT_EDGES).max(1);
    for (index, line) in lines.iter().enumerate().step_by(stride) {
        let pen = Pen {
            color: COLORS[index % COLORS.len()],
            width: if opacity < 1.0 { 1.0 } else { width },
            opacity,
        };
        picture.add_polyline(&line[..2], pen);
        picture.add_polyline(&line[line.len() - 2..], pen);
    }
    for (line, &color) in lines.iter().zip(COLORS.iter().cycle()) {
        let customers = &line[1..line.len() - 1];
        picture.add_polyline(customers, Pen { color, width, opacity: 1.0 });
        if n <= DOTTED || customers.len() == 1 {
            picture.add_dots(customers, Pen { color, width: diameter, opacity: 1.0 });
        }
    }
    if solution.is_none() {
        let dots: Vec<_> = (0..n as Node).map(|node| place(&node)).collect();
        picture.add_dots(&dots, Pen { color: COLORS[0], width: diameter, opacity: 1.0 });
    }
    picture.add_marker(origin, 12.0 * scale);
    for node in (0..n as Node).take_while(|_| n <= NAMED) {
        let number = instance.id(node).to_string();
        let name = shortened(instance.label(node).unwrap_or(&number), 22);
        let [x, y] = place(&node);
        picture.add_label([x, y - 9.0], 11.5, &name, number);
    }

    let mut title = format!("{}: {n} stops", shortened(&instance.name, 30));
    if let Some(solution) = solution {
        let length = instance.length(instance.cost(solution));
        title += &instance.fleet().map(|_| format!(", {routes} routes")).unwrap_or_default();
        title += &format!(
            ", length {}",
            length
                .as_f64()
                .filter(|_| length.is_f64())
                .map_or(length.to_string(), |length| format!("{length:.2}"))
        );
    }
    if !instance.has_coordinates() {
        title += " (a sketch)";
    }
    picture.add_text([size[0] / 2.0, 0.75 * top], 17.0 * scale, "middle", &title);
    picture
}

fn shortened(text: &str, most: usize) -> String {
    if text.chars().count() > most {
        text.chars().take(most - 1).chain(['…']).collect()
    } else {
        text.into()
    }
}
