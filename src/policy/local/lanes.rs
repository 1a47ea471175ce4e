//! Plane geometry with one candidate in each vector lane.

use fearless_simd::{f32x16, i32x16, prelude::*, u32x16};

use super::{CANDIDATES, INDEX, NO_KEY};
use crate::policy::Walk;
use crate::region::Region;

/// The compressed length of all that is very far or missing.
pub const FAR: f32 = 8.0;

pub type Lanes<S> = f32x16<S>;
pub type Vector<S> = [Lanes<S>; 2];

#[derive(Clone, Copy)]
pub struct Frame {
    pub origin: [f32; 2],
    /// The x axis.
    pub axis: [f32; 2],
    /// One over the unit.
    pub scale: f32,
}

impl Frame {
    #[inline(always)]
    pub fn turn<S: Simd>(self, [x, y]: Vector<S>) -> Vector<S> {
        let [cos, sin] = self.axis;
        [(x * cos + y * sin) * self.scale, (y * cos - x * sin) * self.scale]
    }

    #[inline(always)]
    pub fn locate<S: Simd>(self, walk: &Walk, ends: u32x16<S>) -> Vector<S> {
        let [x, y] = gather(walk, ends);
        self.turn([x - self.origin[0], y - self.origin[1]])
    }
}

/// A missing neighbour stands at the destination.
#[inline(always)]
pub fn end_of<S: Simd>(keys: u32x16<S>) -> u32x16<S> {
    keys.simd_eq(NO_KEY).select(u32x16::splat(keys.simd, Region::DESTINATION), keys & INDEX)
}

#[inline(always)]
pub fn gather<S: Simd>(walk: &Walk, ends: u32x16<S>) -> Vector<S> {
    let mut axes = [[0.0; 16]; 2];
    for (lane, &end) in ends.as_array().iter().enumerate().take(CANDIDATES) {
        [axes[0][lane], axes[1][lane]] = walk.point(end);
    }
    [Lanes::load_array(ends.simd, axes[0]), Lanes::load_array(ends.simd, axes[1])]
}

#[inline(always)]
pub fn partners<S: Simd>(walk: &Walk, ends: u32x16<S>) -> u32x16<S> {
    u32x16::from_fn(ends.simd, |lane| walk.partners[ends[lane] as usize])
}

/// Keeps the lowest keys, ascending.
#[inline(always)]
pub fn insert<S: Simd, const N: usize>(lowest: &mut [u32x16<S>; N], mut key: u32x16<S>) {
    for kept in lowest {
        (*kept, key) = (key.min(*kept), key.max(*kept));
    }
}

#[inline(always)]
pub fn minus<S: Simd>(a: Vector<S>, b: Vector<S>) -> Vector<S> {
    [a[0] - b[0], a[1] - b[1]]
}

#[inline(always)]
pub fn dot<S: Simd>(a: Vector<S>, b: Vector<S>) -> Lanes<S> {
    a[0] * b[0] + a[1] * b[1]
}

#[inline(always)]
pub fn length<S: Simd>(vector: Vector<S>) -> Lanes<S> {
    dot(vector, vector).sqrt()
}

/// log₂, linear between powers of two: a float's bits, read as a number.
#[inline(always)]
pub fn octaves<S: Simd>(x: Lanes<S>) -> Lanes<S> {
    let bits: i32x16<S> = (x.to_bits() - 1f32.to_bits()).cast_signed();
    bits.to_float::<Lanes<S>>() * (1.0 / (1 << 23) as f32)
}

/// Lengths beyond 2 units grow logarithmically.
#[inline(always)]
pub fn compress<S: Simd>(length: Lanes<S>) -> Lanes<S> {
    length.min(octaves(length.max(2.0)) + 1.0).clamp(0.0, FAR)
}

/// A vector with its length compressed, and that length.
#[inline(always)]
pub fn compressed<S: Simd>(vector: Vector<S>) -> [Lanes<S>; 3] {
    let length = length(vector);
    let shrink = compress(length) / length.max(1e-6);
    [vector[0] * shrink, vector[1] * shrink, compress(length)]
}
