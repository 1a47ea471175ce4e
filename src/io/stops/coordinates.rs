//! The coordinates of a table of stops, and the checks for degrees read as a plane and for failed geocodes.

use super::columns::Column;
use crate::Result;
use crate::io::headings::{Heading, Role};
use crate::io::number::DecimalMark;
use crate::io::table::Row;
use crate::problem::{Metric, Point, bounding_box};

/// A suspect geocode is at least this many metres from the other stops.
const MIN_OUTLIER_DISTANCE: i64 = 500_000;
/// An outlier is this many times as far from the stops' centre as the median stop.
const MIN_OUTLIER_RATIO: i64 = 20;
/// Degrees lie further from the origin than their extent. Few points, or points with under three decimals, do so by
/// chance, and must be further by this factor.
const WEAK_EVIDENCE_FACTOR: f64 = 5.0;
const MIN_STRONG_EVIDENCE_COUNT: usize = 5;

pub(super) struct CoordinateColumns<'a> {
    pub axes: [&'a Column<'a>; 2],
    pub is_geographic: bool,
}

/// A number of degrees without its degree sign or its hemisphere, and the sign that the hemisphere gives it.
fn strip_hemisphere(cell: &str, axis: usize) -> (&str, f64) {
    let [positive, negative] = [[['N', 'n'], ['S', 's']], [['E', 'e'], ['W', 'w']]][axis];
    let bare = cell.trim_matches(|c: char| {
        positive.contains(&c) || negative.contains(&c) || c == '°' || c.is_whitespace()
    });
    let bare = if bare.contains(|c: char| c.is_ascii_digit()) { bare } else { cell };
    (bare, if cell.contains(negative) && !bare.starts_with('-') { -1.0 } else { 1.0 })
}

impl<'a> CoordinateColumns<'a> {
    pub fn new(axes: [&'a Column<'a>; 2]) -> Self {
        Self { axes, is_geographic: axes[0].get_role() == Some(Role::Latitude) }
    }

    pub fn get_metric(&self) -> Metric {
        if self.is_geographic { Metric::GreatCircle } else { Metric::Rounded }
    }

    /// The number in the row's cell for `axis`, and its sign.
    pub fn get_cell<'r>(&self, row: Row<'r>, axis: usize) -> (&'r str, f64) {
        let cell = row.cell(self.axes[axis].index);
        if self.is_geographic { strip_hemisphere(cell, axis) } else { (cell, 1.0) }
    }

    pub fn parse_point(&self, row: Row, mark: DecimalMark) -> Result<Point> {
        let descriptions = if self.is_geographic { ["a latitude", "a longitude"] } else { ["an x", "a y"] };
        let parse_axis = |axis: usize| {
            let (cell, sign) = self.get_cell(row, axis);
            mark.number(row.line(), cell, descriptions[axis]).map(|value| sign * value)
        };
        match [parse_axis(0)?, parse_axis(1)?] {
            [latitude, _] if self.is_geographic && latitude.abs() > 90.0 => Err(row
                .line()
                .error(format!("the latitude {latitude} is beyond 90: are the columns swapped?"))),
            [_, longitude] if self.is_geographic && !(-180.0..=360.0).contains(&longitude) => {
                Err(row.line().error(format!("the longitude {longitude} is beyond 180")))
            }
            point => Ok(point),
        }
    }

    /// Whether plain x and y hold what look like the longitudes and latitudes of one region.
    pub fn may_be_degrees(&self, points: &[Point]) -> bool {
        let is_settled =
            |column: &&Column| column.is_assigned || Heading::new(column.heading).has_length_unit();
        if self.is_geographic || self.axes.iter().any(is_settled) {
            return false;
        }
        // A failed geocode would hide the offset from the origin.
        let located = || points.iter().filter(|&&point| point != [0.0; 2]);
        let count = located().count();
        let has_decimals = |decimals: i32| {
            let is_longer = |value: &&f64| {
                (*value * 10f64.powi(decimals) - (*value * 10f64.powi(decimals)).round()).abs() > 1e-6
            };
            located().flatten().filter(is_longer).count() > count
        };
        let (low, high) = bounding_box(located());
        let [x_bound, y_bound] = [0, 1].map(|axis| high[axis].max(-low[axis]));
        let extent = (high[0] - low[0]).max(high[1] - low[1]);
        let offset = [low[0], low[1], -high[0], -high[1]].into_iter().fold(0.0, f64::max);
        let factor =
            if count >= MIN_STRONG_EVIDENCE_COUNT && has_decimals(2) { 1.0 } else { WEAK_EVIDENCE_FACTOR };
        count > 2
            && x_bound.max(y_bound) <= 180.0
            && x_bound.min(y_bound) <= 90.0
            && offset > (factor * extent).max(1.0)
            && has_decimals(1)
    }
}

fn compute_median<T: Copy + PartialOrd>(values: impl Iterator<Item = T>) -> T {
    let mut values: Vec<_> = values.collect();
    let middle = (values.len() - 1) / 2;
    *values.select_nth_unstable_by(middle, |a, b| a.partial_cmp(b).expect("values are finite")).1
}

/// The first stop that is far from the rest and has the signs of a failed geocode, and a description of those.
pub(super) fn find_failed_geocode(points: &[Point]) -> Option<(usize, &'static str)> {
    // Whole degrees do not come from a geocoder.
    if points.as_flattened().iter().all(|value| value.fract() == 0.0) {
        return None;
    }
    let measure = |a: Point, b: Point| Metric::GreatCircle.distance(a, b, 0.0);
    let located = || points.iter().copied().filter(|&point| point != [0.0; 2]);
    if let Some(index) = points.iter().position(|&point| point == [0.0; 2])
        && located().all(|point| measure(point, [0.0; 2]) > MIN_OUTLIER_DISTANCE)
    {
        return Some((index, "lies at 0,0, where geocoders put an unknown address"));
    }
    let centre = [0, 1].map(|axis| compute_median(located().map(|point| point[axis])));
    let sample = located().step_by(points.len() / 1000 + 1);
    let radius = MIN_OUTLIER_RATIO * compute_median(sample.map(|point| measure(point, centre)));
    let radius = radius.max(MIN_OUTLIER_DISTANCE);
    let is_near_in_degrees = |a: Point| (a[0] - centre[0]).abs() < 1.0 && (a[1] - centre[1]).abs() < 1.0;
    let describe_outlier = |(index, &[latitude, longitude]): (usize, &Point)| {
        let cause = if latitude == 0.0 || longitude == 0.0 {
            "has a coordinate of 0 and lies far from the other stops"
        } else if is_near_in_degrees([longitude, latitude]) {
            "seems to have its latitude and longitude swapped"
        } else if is_near_in_degrees([-latitude, longitude]) || is_near_in_degrees([latitude, -longitude]) {
            "seems to have the wrong sign on a coordinate"
        } else {
            return None;
        };
        (measure([latitude, longitude], centre) > radius).then_some((index, cause))
    };
    points.iter().enumerate().filter(|_| points.len() > 3).find_map(describe_outlier)
}
