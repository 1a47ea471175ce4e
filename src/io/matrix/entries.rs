//! What the entries of a matrix mean: missing roads, half-filled tables, and zeros.

use super::RawMatrix;
use crate::io::Reading;
use crate::io::number::DecimalMark;
use crate::io::table::Row;
use crate::io::text::quoted;
use crate::problem::{Cost, MAX_MATRIX_NODES, Matrix};
use crate::{Error, Result};

/// Distances with more decimals are rounded to this many.
const MAX_DECIMALS: i32 = 6;
const MAX_DISTANCE: f64 = 9e15;
const MISSING_MARKERS: [&str; 17] = [
    "", "null", "none", "na", "n/a", "#n/a", "<na>", "nan", "inf", "+inf", "infinity", "∞", "-", "--", "–",
    "—", "\\N",
];
/// Two stops at distance 0 share an address if their other distances agree to within this fraction of the mean entry.
const SAME_ADDRESS_TOLERANCE: f64 = 0.15;
/// Bounds on the zeros examined in each row, and on the third stops that each is checked against.
const MAX_ZEROS_PER_ROW: usize = 8;
const MAX_PROBE_COUNT: usize = 64;

/// The value of `--no-road`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NoRoad {
    /// Zeros are distances.
    None,
    Value(f64),
}

impl std::str::FromStr for NoRoad {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        if text == "none" {
            Ok(Self::None)
        } else {
            text.parse().map(Self::Value).map_err(|_| "expected a number, or none")
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Directions {
    /// An entry holds only from its row to its column
    OneWay,
    /// An entry also holds in reverse, unless the reverse is given
    TwoWay,
}

pub fn is_missing_marker(cell: &str) -> bool {
    MISSING_MARKERS.iter().any(|marker| cell.eq_ignore_ascii_case(marker))
}

/// NaN, infinity, -1, and the largest values of the 32-bit and 64-bit types.
fn is_missing(entry: f64) -> bool {
    entry.is_nan() || entry >= i64::MAX as f64 || [-1.0, i32::MAX.into(), u32::MAX.into()].contains(&entry)
}

/// NaN if the cell marks a missing road.
pub(super) fn parse_entry(row: Row, column: usize, mark: DecimalMark) -> Result<f64> {
    let cell = row.cell(column);
    match mark.parse_number(cell) {
        Some(entry) => Ok(entry),
        None if is_missing_marker(cell) => Ok(f64::NAN),
        None => Err(mark.refusal(row.line(), cell, "a distance")),
    }
}

pub fn check_side(side: usize) -> Result<()> {
    if side > MAX_MATRIX_NODES {
        return Err(Error::Input(format!(
            "a matrix of {side} nodes is above the limit of {MAX_MATRIX_NODES}"
        )));
    }
    Ok(())
}

/// The indices of each entry above the diagonal and of its mirror image.
fn iterate_mirror_pairs(side: usize) -> impl Iterator<Item = [usize; 2]> + Clone {
    (0..side)
        .flat_map(move |row| (row + 1..side).map(move |column| [row * side + column, column * side + row]))
}

fn fill_from_mirror(entries: &mut [f64], is_empty: impl Fn(f64) -> bool) {
    for [upper, lower] in iterate_mirror_pairs(entries.len().isqrt()) {
        if is_empty(entries[upper]) && !is_missing(entries[lower]) {
            entries[upper] = entries[lower];
        } else if is_empty(entries[lower]) && !is_missing(entries[upper]) {
            entries[lower] = entries[upper];
        }
    }
}

/// Whether some node has no outgoing or no incoming entry, so that no tour exists if the entries are one-way.
fn has_dead_end(entries: &[f64]) -> bool {
    let side = entries.len().isqrt();
    (0..side).any(|node| {
        let others = (0..side).filter(|&other| other != node);
        others.clone().all(|other| is_missing(entries[node * side + other]))
            || others.clone().all(|other| is_missing(entries[other * side + node]))
    })
}

/// Completes a square matrix of which only one half is filled in, and leaves any other as it is.
pub fn mirror_half_matrix(entries: &mut [f64]) {
    let side = entries.len().isqrt();
    // With two stops, a single zero is a free return rather than an empty half.
    let is_empty = |entry: f64| is_missing(entry) || (entry == 0.0 && side > 2);
    let mut pairs = iterate_mirror_pairs(side);
    if [0, 1].iter().any(|&half| pairs.clone().all(|pair| is_empty(entries[pair[half]]))) {
        fill_from_mirror(entries, is_empty);
    } else if pairs.all(|[upper, lower]| is_missing(entries[upper]) != is_missing(entries[lower]))
        && has_dead_end(entries)
    {
        // A half-filled table that was sorted afterwards.
        fill_from_mirror(entries, is_missing);
    }
}

/// The first zero that is neither between two stops at one address, nor part of a whole row or column of zeros.
fn find_unexplained_zero(entries: &[f64]) -> Option<[usize; 2]> {
    let side = entries.len().isqrt();
    let get_entry = |from: usize, to: usize| if from == to { 0.0 } else { entries[from * side + to] };
    let is_free_node = |node| {
        (0..side).all(|other| get_entry(other, node) == 0.0)
            || (0..side).all(|other| get_entry(node, other) == 0.0)
    };
    let nodes: Vec<_> = (0..side).filter(|&node| !is_free_node(node)).collect();
    let probes: Vec<_> = nodes.iter().copied().step_by(side.div_ceil(MAX_PROBE_COUNT).max(1)).collect();
    let sampled_entries = probes.iter().flat_map(|&from| probes.iter().map(move |&to| get_entry(from, to)));
    let distances: Vec<_> = sampled_entries.filter(|&entry| entry > 0.0 && !is_missing(entry)).collect();
    let rounding_error = if distances.iter().all(|entry| entry.fract() == 0.0) { 1.0 } else { 0.0 };
    let mean_distance = distances.iter().sum::<f64>() / distances.len().max(1) as f64;
    let tolerance = (SAME_ADDRESS_TOLERANCE * mean_distance).max(rounding_error);
    let exceeds =
        |direct: f64, detour: f64| !is_missing(direct) && !is_missing(detour) && direct > detour + tolerance;
    // A real zero from a to b obeys the triangle inequality.
    let is_unexplained = |&[a, b]: &[usize; 2]| {
        probes.iter().any(|&probe| {
            exceeds(get_entry(a, probe), get_entry(b, probe))
                || exceeds(get_entry(probe, b), get_entry(probe, a))
        })
    };
    let list_zeros = |&from: &usize| {
        let zeros = nodes.iter().filter(move |&&to| to != from && get_entry(from, to) == 0.0);
        zeros.take(MAX_ZEROS_PER_ROW).map(move |&to| [from, to])
    };
    nodes.iter().flat_map(list_zeros).find(is_unexplained)
}

/// Applies `--no-road` and `--directions`, and refuses entries that have two readings without them.
pub(super) fn interpret_entries(raw: &mut RawMatrix, reading: &Reading) -> Result<()> {
    let entries = &mut raw.entries[..];
    if let Some(NoRoad::Value(value)) = reading.no_road {
        entries.iter_mut().filter(|entry| **entry == value).for_each(|entry| *entry = f64::NAN);
    }
    if reading.directions != Some(Directions::OneWay) {
        mirror_half_matrix(entries);
    }
    let is_edge_list = !raw.pair_headings.is_empty()
        && entries.len() > 1
        && iterate_mirror_pairs(entries.len().isqrt())
            .all(|pair| pair.iter().any(|&index| is_missing(entries[index])));
    match reading.directions {
        Some(Directions::TwoWay) => fill_from_mirror(entries, is_missing),
        None if is_edge_list && has_dead_end(entries) => fill_from_mirror(entries, is_missing),
        None if is_edge_list => {
            return Err(Error::input(
                "no pair is listed in both directions, so the roads may be one-way or two-way: give --directions one-way or --directions two-way",
            ));
        }
        _ => {}
    }
    if reading.no_road.is_none()
        && let Some(pair) = find_unexplained_zero(entries)
    {
        let [from, to] = pair.map(|node| {
            raw.labels.get(node).map_or_else(|| format!("stop {}", node + 1), |label| quoted(label))
        });
        return Err(Error::Input(format!(
            "the distance from {from} to {to} is zero although their other distances differ: give --no-road 0 if a zero means no road, or --no-road none if it is a distance"
        )));
    }
    Ok(())
}

/// From a square of distances, whose diagonal may hold anything. Missing entries become forbidden arcs.
pub fn matrix_of(mut entries: Vec<f64>) -> Result<Matrix> {
    let side = entries.len().isqrt();
    check_side(side)?;
    entries.iter_mut().step_by(side + 1).for_each(|entry| *entry = 0.0);
    if let Some(index) =
        entries.iter().position(|&entry| !(0.0..=MAX_DISTANCE).contains(&entry) && !is_missing(entry))
    {
        return Err(Error::Input(format!(
            "the edge weight in row {}, column {} is {:?}, but must be from 0 to {MAX_DISTANCE:e}, or -1 for no road",
            index / side + 1,
            index % side + 1,
            entries[index]
        )));
    }
    let is_sufficient = |&decimals: &i32| {
        let scale = 10f64.powi(decimals);
        entries
            .iter()
            .all(|&entry| is_missing(entry) || (entry * scale - (entry * scale).round()).abs() <= 1e-9)
    };
    let decimals = (0..MAX_DECIMALS).find(is_sufficient).unwrap_or(MAX_DECIMALS);
    let scale = 10f64.powi(decimals);
    let convert_entry =
        |entry| if is_missing(entry) { Matrix::FORBIDDEN } else { (entry * scale).round() as Cost };
    Ok(Matrix::new(entries.into_iter().map(convert_entry).collect(), decimals))
}
