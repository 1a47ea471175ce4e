//! The compact preset's inputs, listed in `docs/method.md`. `kernels/view.cuh` is this module's CUDA version.
//!
//! The frame has its origin at the last node, its x axis toward the goal, and as its unit the distance to
//! the 8th nearest open end. Each candidate takes one vector lane. Every choice that is discrete (order, sector,
//! ring) uses only correctly rounded operations, so that all devices make it alike.

mod lanes;
mod loads;
mod shape;

use fearless_simd::{prelude::*, u32x16};
use fearless_simd_macros::simd;

use self::lanes::{Frame, Lanes, compress, octaves};
use self::loads::Outlook;
use super::Walk;
use crate::region::{End, Region};

pub const CANDIDATES: usize = 12;
/// Inputs in each row: the geometric ones, and in a CVRP those about loads after them.
pub const SHAPE_FEATURES: usize = 48;
pub const ALL_FEATURES: usize = 64;
/// How many of the representatives' inputs are geometric.
const SUMMARY_FEATURES: usize = 44;
/// A key keeps an end's index in the low bits of its squared distance, so that one comparison orders both.
pub const MAX_ENDS: usize = 512;
const INDEX: u32 = MAX_ENDS as u32 - 1;
const NO_KEY: u32 = u32::MAX;
/// The rank of the candidate whose distance is the unit.
const UNIT_RANK: usize = 8;

/// Writes the representatives' features and the candidates' rows. Rows without a candidate are zero.
#[simd]
pub fn observe<S: Simd>(
    simd: S,
    walk: &Walk,
    keys: &mut Vec<u32>,
    summary: &mut [f32],
    rows: &mut [f32],
    candidates: &mut Vec<End>,
) {
    assert!(walk.points.len() <= MAX_ENDS);
    let outlook = walk.trip.as_ref().map(|trip| Outlook::new(walk, trip));
    let goal = outlook.as_ref().map_or(Region::DESTINATION, |outlook| outlook.goal);
    let (origin, span) = (walk.point(walk.last), walk.reach(goal).sqrt());
    let axis = if span > 1e-15 {
        [0, 1].map(|axis| (walk.point(goal)[axis] - origin[axis]) / span)
    } else {
        [1.0, 0.0]
    };

    keys.clear();
    keys.extend(walk.choices().iter().map(|&end| key(walk, end)));
    if keys.len() > CANDIDATES {
        keys.select_nth_unstable(CANDIDATES);
    }
    let count = keys.len().min(CANDIDATES);
    keys[..count].sort_unstable();
    let squares = keys[count.min(UNIT_RANK) - 1..count].iter().map(|key| f32::from_bits(key & !INDEX));
    let scale =
        squares.into_iter().find(|&square| square > 1e-30).map_or(1.0, |square| square.sqrt().recip());
    let frame = Frame { origin, axis, scale };

    // The nearest end of each quadrant is always shown, so that no direction is unseen. So are two stubs.
    let mut musts = [NO_KEY; 6];
    musts[..4].copy_from_slice(&summarise(simd, walk, frame, keys, span * scale, summary));
    if let Some(outlook) = &outlook {
        musts[4..].copy_from_slice(&outlook.stub_keys());
    }
    keys.truncate(count);
    make_room(keys, &musts);
    candidates.extend(keys.iter().map(|key| key & INDEX));

    let entry = u32x16::from_fn(simd, |lane| candidates[lane.min(count - 1)]);
    let mut features = [Lanes::splat(simd, 0.0); ALL_FEATURES];
    let neighbours = shape::describe(simd, walk, frame, goal, entry, &mut features[..SHAPE_FEATURES]);
    if let Some(outlook) = &outlook {
        summary[SUMMARY_FEATURES..].copy_from_slice(&outlook.summarise(simd, frame));
        features[SHAPE_FEATURES..].copy_from_slice(&outlook.describe(frame, entry, neighbours));
    }
    rows[count * summary.len()..].fill(0.0);
    for (lane, row) in rows.chunks_exact_mut(summary.len()).take(count).enumerate() {
        row.iter_mut().zip(&features).for_each(|(value, feature)| *value = feature[lane]);
    }
}

#[inline(always)]
fn key(walk: &Walk, end: End) -> u32 {
    walk.reach(end).to_bits() & !INDEX | end
}

/// Puts each of `musts` that the ascending `keys` lack in the place of the farthest key that is not one.
fn make_room(keys: &mut [u32], musts: &[u32]) {
    let mut place = keys.len();
    for &must in musts {
        if must != NO_KEY && !keys.contains(&must) {
            place = keys[..place]
                .iter()
                .rposition(|key| !musts.contains(key))
                .expect("there are more keys than musts");
            keys[place] = must;
        }
    }
    keys.sort_unstable();
}

/// Counts the open ends by sector and ring, and returns the lowest key in each quadrant.
#[inline(always)]
fn summarise<S: Simd>(
    simd: S,
    walk: &Walk,
    frame: Frame,
    keys: &[u32],
    span: f32,
    summary: &mut [f32],
) -> [u32; 4] {
    const PATH_SECTORS: usize = 32;
    const TOTALS: usize = 40;
    let (mut counts, mut nearest) = ([0u32; SHAPE_FEATURES], [NO_KEY; 4]);
    for &key in keys {
        let (end, [cos, sin]) = (key & INDEX, frame.axis);
        let [dx, dy] = [0, 1].map(|axis| walk.point(end)[axis] - frame.origin[axis]);
        let (x, y) = (dx * cos + dy * sin, dy * cos - dx * sin);
        let quadrant = usize::from(x < 0.0) + 2 * usize::from(y < 0.0);
        let sector = 2 * quadrant + usize::from(x.abs() < y.abs());
        let square = f32::from_bits(key & !INDEX) * frame.scale * frame.scale;
        let ring = usize::from(square > 2.25) + usize::from(square > 9.0) + usize::from(square > 36.0);
        let is_path = u32::from(walk.partners[end as usize] != end);
        nearest[quadrant] = nearest[quadrant].min(key);
        counts[4 * sector + ring] += 1;
        counts[PATH_SECTORS + sector] += is_path;
    }
    counts[TOTALS] = keys.len() as u32;
    counts[TOTALS + 1] = counts[PATH_SECTORS..TOTALS].iter().sum();
    for (counts, out) in counts.as_chunks().0.iter().zip(summary.as_chunks_mut().0) {
        let counts: Lanes<S> = u32x16::load_array_ref(simd, counts).to_float();
        (octaves(counts + 1.0) * 0.5).store_array(out);
    }
    summary[TOTALS + 2] = compress(Lanes::splat(simd, span))[0];
    summary[TOTALS + 3] = 4.0 / (keys.len() as f32 + 1.0);
    nearest
}
