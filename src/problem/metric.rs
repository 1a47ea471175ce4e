//! Distance rules: TSPLIB's (Reinelt, TSPLIB95) and two more. Each edge is rounded, never the total.

use super::{Cost, Point};

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Metric {
    /// `EUC_2D` and `EUC_3D`
    Rounded,
    /// `CEIL_2D`
    Ceiling,
    /// `MAN_2D` and `MAN_3D`
    Manhattan,
    /// `MAX_2D` and `MAX_3D`
    Maximum,
    /// `ATT`
    PseudoEuclidean,
    /// `GEO`: latitude and longitude as degrees.minutes; kilometres.
    Geographic,
    /// Latitude and longitude in degrees; metres on a sphere of the Earth's mean radius.
    GreatCircle,
    /// Unrounded Euclidean distance, counted in units of 10^-`decimals`.
    Exact { decimals: i32 },
    /// `FLOOR_2D`
    Floor,
}

impl Metric {
    /// Between two points whose third coordinates, if they have any, differ by `dz`.
    pub fn distance(self, a: Point, b: Point, dz: f64) -> Cost {
        let (dx, dy, dz) = ((a[0] - b[0]).abs(), (a[1] - b[1]).abs(), dz.abs());
        let squared = dx * dx + dy * dy + dz * dz;
        match self {
            Self::Rounded => nint(squared.sqrt()),
            Self::Ceiling => ceil(squared.sqrt()),
            Self::Floor => squared.sqrt() as Cost,
            Self::Manhattan => nint(dx + dy + dz),
            Self::Maximum => nint(dx.max(dy).max(dz)),
            Self::PseudoEuclidean => ceil((squared / 10.0).sqrt()),
            Self::Geographic => geographic(a.map(radians), b.map(radians)),
            Self::GreatCircle => great_circle(a.map(f64::to_radians), b.map(f64::to_radians)),
            Self::Exact { decimals } => nint(squared.sqrt() * 10f64.powi(decimals)),
        }
    }

    /// Latitude and longitude in radians, if that is what a point holds.
    pub fn angles(self, point: Point) -> Option<Point> {
        match self {
            Self::Geographic => Some(point.map(radians)),
            Self::GreatCircle => Some(point.map(f64::to_radians)),
            _ => None,
        }
    }
}

#[inline]
pub fn euclidean(a: Point, b: Point) -> f64 {
    ((a[0] - b[0]).powi(2) + (a[1] - b[1]).powi(2)).sqrt()
}

/// Halves round up, not to even.
fn nint(length: f64) -> Cost {
    (length + 0.5) as Cost
}

/// `f64::ceil` is a library call on the baseline instruction set.
fn ceil(length: f64) -> Cost {
    (length as Cost).saturating_add((length > length as Cost as f64).into())
}

/// From degrees.minutes. The published optima depend on the truncation and on the short pi.
#[expect(clippy::approx_constant)]
fn radians(value: f64) -> f64 {
    let degrees = value.trunc();
    3.141592 * (degrees + 5.0 * (value - degrees) / 3.0) / 180.0
}

fn geographic(a: Point, b: Point) -> Cost {
    const EARTH_RADIUS_KM: f64 = 6378.388;
    let (q1, q2, q3) = ((a[1] - b[1]).cos(), (a[0] - b[0]).cos(), (a[0] + b[0]).cos());
    let cosine = ((1.0 + q1) * q2 - (1.0 - q1) * q3) / 2.0;
    (EARTH_RADIUS_KM * cosine.clamp(-1.0, 1.0).acos() + 1.0) as Cost
}

fn great_circle(a: Point, b: Point) -> Cost {
    const EARTH_RADIUS_M: f64 = 6_371_008.8;
    let haversine = |angle: f64| (angle / 2.0).sin().powi(2);
    let share = haversine(a[0] - b[0]) + a[0].cos() * b[0].cos() * haversine(a[1] - b[1]);
    nint(2.0 * EARTH_RADIUS_M * share.clamp(0.0, 1.0).sqrt().asin())
}

/// The azimuthal equidistant projection about the points' mean, which has no seam at the date line.
pub(super) fn flatten_globe(angles: &[Point]) -> Vec<Point> {
    let [x, y, z] = angles.iter().fold([0.0; 3], |[x, y, z], [latitude, longitude]| {
        [x + latitude.cos() * longitude.cos(), y + latitude.cos() * longitude.sin(), z + latitude.sin()]
    });
    let ((sin, cos), meridian) = (z.atan2(x.hypot(y)).sin_cos(), y.atan2(x));
    let project = |&[latitude, longitude]: &Point| {
        let east = latitude.cos() * (longitude - meridian).sin();
        let ahead = latitude.cos() * (longitude - meridian).cos();
        let (north, up) = (cos * latitude.sin() - sin * ahead, sin * latitude.sin() + cos * ahead);
        let (arc, bearing) = (east.hypot(north).atan2(up), north.atan2(east));
        [arc * bearing.cos(), arc * bearing.sin()]
    };
    angles.iter().map(project).collect()
}
