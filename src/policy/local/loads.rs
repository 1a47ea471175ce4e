//! The local view's features about loads, stubs and the depot.

use fearless_simd::{prelude::*, u32x16};

use super::lanes::*;
use super::{ALL_FEATURES, INDEX, NO_KEY, SHAPE_FEATURES, SUMMARY_FEATURES, key};
use crate::policy::Walk;
use crate::policy::walk::Trip;
use crate::problem::Load;
use crate::region::{End, Region, Step};

/// What the open paths mean for the route being built.
pub struct Outlook<'a> {
    walk: &'a Walk,
    trip: &'a Trip,
    /// The heaviest stub that fits, which is the likeliest end of this route, or else the depot.
    pub goal: End,
    nearest_stub: u32,
    stubs: u32,
    fitting_stubs: u32,
    /// The load of all open paths, and of those that are not stubs.
    total: Load,
    loose: Load,
}

impl<'a> Outlook<'a> {
    pub fn new(walk: &'a Walk, trip: &'a Trip) -> Self {
        let mut outlook = Self {
            walk,
            trip,
            goal: Region::DESTINATION,
            nearest_stub: NO_KEY,
            stubs: 0,
            fitting_stubs: 0,
            total: 0,
            loose: 0,
        };
        // A path with two ends is counted at the higher one.
        for &end in walk.choices().iter().filter(|&&end| walk.partners[end as usize] <= end) {
            let load = outlook.load(end);
            outlook.total += load;
            if !walk.is_stub(end) {
                outlook.loose += load;
                continue;
            }
            outlook.stubs += 1;
            outlook.nearest_stub = outlook.nearest_stub.min(key(walk, end));
            if walk.allows(Step::new(end, false)) {
                outlook.fitting_stubs += 1;
                outlook.goal = (outlook.load(outlook.goal), outlook.goal).max((load, end)).1;
            }
        }
        outlook
    }

    pub fn stub_keys(&self) -> [u32; 2] {
        [self.nearest_stub, if self.goal == Region::DESTINATION { NO_KEY } else { key(self.walk, self.goal) }]
    }

    fn load(&self, end: End) -> Load {
        self.trip.cargo.loads[end as usize]
    }

    /// A load in typical customers.
    fn customers(&self, load: Load) -> f32 {
        self.trip.share(load) * self.trip.cargo.customers_per_route
    }

    #[inline(always)]
    pub fn summarise<S: Simd>(&self, simd: S, frame: Frame) -> [f32; ALL_FEATURES - SUMMARY_FEATURES] {
        let Trip { room, finished, ref cargo } = *self.trip;
        let total = self.total + if finished { 0 } else { cargo.capacity - room };
        // The fewest vehicles that the load and the stubs need, and the room that they would have to spare.
        let vehicles = ((total + cargo.capacity - 1) / cargo.capacity)
            .max(Load::from((self.stubs + u32::from(!finished)).div_ceil(2)));
        let slack = (vehicles as f32 - self.trip.share(total)) * cargo.customers_per_route;

        let nearest_stub =
            if self.nearest_stub == NO_KEY { Region::DESTINATION } else { self.nearest_stub & INDEX };
        let ends = u32x16::from_fn(simd, |lane| if lane == 0 { Region::DESTINATION } else { nearest_stub });
        let places = frame.locate(self.walk, ends);
        let [x, y, distance] = compressed(places);
        let amounts = [
            self.customers(room),
            self.customers(room - self.load(self.goal)),
            self.customers(room - self.load(nearest_stub)),
            self.customers(self.loose),
            slack,
            cargo.customers_per_route,
            self.trip.share(total),
            self.stubs as f32,
            self.fitting_stubs as f32,
            length(places)[0].min(1e4),
        ];
        let amounts = squash(Lanes::from_fn(simd, |lane| amounts.get(lane).copied().unwrap_or_default()));
        let flags = [finished, self.loose <= room - self.load(self.goal), self.goal != Region::DESTINATION]
            .map(f32::from);
        let plain = [
            flags[0],
            flags[1],
            flags[2],
            self.trip.share(room),
            x[0],
            y[0],
            distance[0],
            x[1],
            y[1],
            distance[1],
        ];
        std::array::from_fn(
            |index| if index < plain.len() { plain[index] } else { amounts[index - plain.len()] },
        )
    }

    #[inline(always)]
    pub fn describe<S: Simd>(
        &self,
        frame: Frame,
        entry: u32x16<S>,
        neighbours: [u32x16<S>; 2],
    ) -> [Lanes<S>; ALL_FEATURES - SHAPE_FEATURES] {
        let (simd, walk, trip) = (entry.simd, self.walk, self.trip);
        let mut plain = [[0.0; 16]; 8];
        let mut amounts = [[0.0; 16]; 5];
        for lane in 0..super::CANDIDATES {
            let (end, near) = (entry[lane], [neighbours[0][lane], neighbours[1][lane]]);
            let load = self.load(end);
            // What would be left after ending at the goal.
            let spare = trip.room - load - if end == self.goal { 0 } else { self.load(self.goal) };
            let flags = [
                walk.allows(Step::new(end, false)),
                end == self.goal,
                spare >= 0,
                walk.is_stub(end),
                walk.is_stub(near[0]),
                walk.is_stub(near[1]),
            ];
            let values =
                flags.map(f32::from).into_iter().chain([trip.share(load), trip.share(trip.room - load)]);
            plain.iter_mut().zip(values).for_each(|(feature, value)| feature[lane] = value);
            let loads =
                [load, trip.room - load, spare, self.load(near[0]), trip.room - load - self.load(near[0])];
            amounts.iter_mut().zip(loads).for_each(|(feature, load)| feature[lane] = self.customers(load));
        }
        let here = frame.locate(walk, entry);
        let depot = frame.locate(walk, u32x16::splat(simd, Region::DESTINATION));
        let (distance, radius, own_radius) = (length(here), length(minus(depot, here)), length(depot));

        let mut features = [compress(radius + own_radius - distance); ALL_FEATURES - SHAPE_FEATURES];
        features[1] = ((radius - own_radius) / distance.max(1e-6)).clamp(-1.0, 1.0);
        features[2] = radius / (radius + own_radius + 1e-6) * 4.0 - 2.0;
        for (feature, values) in features[3..].iter_mut().zip(plain) {
            *feature = Lanes::load_array(simd, values);
        }
        for (feature, values) in features[3 + plain.len()..].iter_mut().zip(amounts) {
            *feature = squash(Lanes::load_array(simd, values));
        }
        features
    }
}

/// A signed logarithm that is linear near 0.
#[inline(always)]
fn squash<S: Simd>(x: Lanes<S>) -> Lanes<S> {
    (octaves(x.abs() + 1.0) * 0.5).copysign(x)
}
