//! A candidate's geometric features: where it lies, and what lies round it.

use fearless_simd::{prelude::*, u32x16};

use super::lanes::*;
use super::{INDEX, NO_KEY};
use crate::policy::Walk;
use crate::region::End;

/// What lies round each candidate and round its path's other end.
struct Surroundings<S: Simd> {
    /// The keys of the four nearest open ends, the destination among them.
    nearest: [u32x16<S>; 4],
    exit_nearest: [u32x16<S>; 2],
    /// Σ w, Σ w·dx and Σ w·dy with a narrow kernel, a wide one, and the wide one over path ends alone.
    masses: [[Lanes<S>; 3]; 3],
}

#[inline(always)]
fn survey<S: Simd>(simd: S, walk: &Walk, scale: f32, [entry, exit]: [u32x16<S>; 2]) -> Surroundings<S> {
    let (here, there) = (gather(walk, entry), gather(walk, exit));
    let (zero, none) = (Lanes::splat(simd, 0.0), u32x16::splat(simd, NO_KEY));
    let mut found = Surroundings { nearest: [none; 4], exit_nearest: [none; 2], masses: [[zero; 3]; 3] };
    for &end in &walk.open {
        let point = walk.point(end).map(
            #[inline(always)]
            |value| Lanes::splat(simd, value),
        );
        let own = entry.simd_eq(end) | exit.simd_eq(end);
        let offset = minus(point, here);
        let square = dot(offset, offset);
        insert(&mut found.nearest, own.select(none, square.to_bits() & !INDEX | end));
        let beyond = minus(point, there);
        insert(&mut found.exit_nearest, own.select(none, dot(beyond, beyond).to_bits() & !INDEX | end));

        let units = square * scale * scale;
        let wide = (own | units.simd_gt(1e4)).select(zero, (units * 0.25 + 1.0).recip());
        let wide = wide * wide;
        let narrow = (wide * wide).max(1e-9) * (wide * wide).max(1e-9);
        let is_path = f32::from(walk.partners[end as usize] != end);
        for (mass, weight) in found.masses.iter_mut().zip([narrow, wide, wide * is_path]) {
            *mass =
                [mass[0] + weight, weight.mul_add(offset[0], mass[1]), weight.mul_add(offset[1], mass[2])];
        }
    }
    found
}

/// Fills `features` for the candidates `entry`, and returns the two nearest others of each.
#[inline(always)]
pub fn describe<S: Simd>(
    simd: S,
    walk: &Walk,
    frame: Frame,
    goal_end: End,
    entry: u32x16<S>,
    features: &mut [Lanes<S>],
) -> [u32x16<S>; 2] {
    let exit = partners(walk, entry);
    let around = survey(simd, walk, frame.scale, [entry, exit]);
    let (zero, one) = (Lanes::splat(simd, 0.0), Lanes::splat(simd, 1.0));
    let goal = frame.locate(walk, u32x16::splat(simd, goal_end));
    let (here, there) = (frame.locate(walk, entry), frame.locate(walk, exit));

    let mut filled = 0;
    let mut push = |values: &[Lanes<S>]| {
        features[filled..filled + values.len()].copy_from_slice(values);
        filled += values.len();
    };
    let (distance, to_goal) = (length(here), length(minus(goal, here)));
    let per_distance = distance.max(1e-6).recip();
    let approach = ((to_goal - length(goal)) * per_distance).clamp(-1.0, 1.0);
    push(&compressed(here));
    push(&[here[0] * per_distance, here[1] * per_distance, octaves(compress(distance) + 0.03125) * 0.5]);
    push(&[approach, compress(to_goal), Lanes::from_fn(simd, |lane| lane as f32 / 8.0)]);
    push(&[entry.simd_eq(exit).select(zero, one), compress(length(minus(goal, there)))]);
    push(&compressed(minus(there, here)));

    let mut neighbours = [here; 4];
    for (neighbour, key) in neighbours.iter_mut().zip(around.nearest) {
        let (missing, end) = (key.simd_eq(NO_KEY), end_of(key));
        *neighbour = frame.locate(walk, end);
        let [x, y, distance] = compressed(minus(*neighbour, here));
        let is_path = (missing | partners(walk, end).simd_eq(end)).select(zero, one);
        push(&[
            missing.select(zero, x),
            missing.select(zero, y),
            missing.select(one * FAR, distance),
            is_path,
        ]);
    }
    for key in &around.nearest[..2] {
        push(&[(*key & INDEX).simd_eq(goal_end).select(one, zero)]);
    }
    // What the candidate would add between its two nearest others, and between the last node and the nearest.
    let [first, second, ..] = neighbours;
    let to_first = length(minus(first, here));
    let detours = [
        to_first + length(minus(second, here)) - length(minus(first, second)),
        distance + to_first - length(first),
    ];
    push(&[compress(detours[0]), compress(detours[1])]);

    for [weight, x, y] in around.masses {
        let [x, y] = frame.turn([x, y]);
        push(&[octaves(weight + 1.0), x / (weight + 0.25), y / (weight + 0.25)]);
    }
    push(&compressed(minus(frame.locate(walk, end_of(around.exit_nearest[0])), there)));
    let [x, y, _] = compressed(minus(frame.locate(walk, end_of(around.exit_nearest[1])), there));
    push(&[x, y]);
    debug_assert_eq!(filled, features.len());
    [end_of(around.nearest[0]), end_of(around.nearest[1])]
}
