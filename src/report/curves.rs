//! Drawing how a run or a training went.

use super::Picture;
use super::raster::Pen;
use crate::problem::{Point, bounding_box};

const PANEL: Point = [900.0, 380.0];
const GRID_PEN: Pen = Pen { color: [0xdd; 3], width: 1.0, opacity: 1.0 };
const CURVE_PEN: Pen = Pen { color: [0x1f, 0x6f, 0xb4], width: 2.0, opacity: 1.0 };

/// One panel for each (title, points), one above the other. The x axis is in seconds.
pub fn draw_curves(curves: &[(String, Vec<Point>)]) -> Picture {
    let mut picture = Picture::new([PANEL[0], PANEL[1] * curves.len() as f64]);
    for (index, (title, points)) in curves.iter().enumerate() {
        let top = PANEL[1] * index as f64;
        let (corner, size) = ([120.0, top + PANEL[1] - 60.0], [PANEL[0] - 160.0, 110.0 - PANEL[1]]);
        picture.add_text([PANEL[0] / 2.0, top + 30.0], 17.0, "middle", title);
        picture.add_text([corner[0] + size[0] / 2.0, corner[1] + 45.0], 13.0, "middle", "seconds");
        let (low, high) = if points.is_empty() { ([0.0; 2], [1.0; 2]) } else { bounding_box(points) };
        let ticks = [ticks(0.0, high[0]), ticks(low[1], high[1])];
        let along = |axis: usize, value: f64| {
            let (first, last) = (ticks[axis][0].0, ticks[axis][ticks[axis].len() - 1].0);
            corner[axis] + size[axis] * (value - first) / (last - first)
        };
        for (x, label) in ticks[0].iter().map(|(value, label)| (along(0, *value), label)) {
            picture.add_polyline(&[[x, corner[1]], [x, corner[1] + size[1]]], GRID_PEN);
            picture.add_text([x, corner[1] + 20.0], 12.0, "middle", label);
        }
        for (y, label) in ticks[1].iter().map(|(value, label)| (along(1, *value), label)) {
            picture.add_polyline(&[[corner[0], y], [corner[0] + size[0], y]], GRID_PEN);
            picture.add_text([corner[0] - 8.0, y + 4.0], 12.0, "end", label);
        }
        let line: Vec<_> = points.iter().map(|&[x, y]| [along(0, x), along(1, y)]).collect();
        picture.add_polyline(&line, CURVE_PEN);
        picture.add_dots(if line.len() <= 100 { &line } else { &[] }, Pen { width: 6.0, ..CURVE_PEN });
    }
    picture
}

/// At least two round values that span `low` to `high`, each with its label.
fn ticks(low: f64, high: f64) -> Vec<(f64, String)> {
    let span = (high - low).max(1e-6 * high.abs()).max(1e-9);
    let power = (span / 6.0).log10().floor();
    let step = [1.0, 2.0, 5.0]
        .map(|factor| factor * 10f64.powf(power))
        .into_iter()
        .find(|step| span / step <= 6.0)
        .unwrap_or(10f64.powf(power + 1.0));
    let (first, decimals) = ((low / step).floor(), (-step.log10()).ceil().max(0.0) as usize);
    let count = ((high / step).ceil() - first).max(1.0) as usize;
    (0..=count)
        .map(|index| (first + index as f64) * step)
        .map(|value| (value, format!("{value:.decimals$}")))
        .collect()
}
