//! A region part-way through its decoding.

use super::View;
use crate::problem::Load;
use crate::region::{Cargo, End, Order, Region, Step};
use crate::spatial::Plane;

/// Taking a step allocates nothing.
#[derive(Clone, Debug, Default)]
pub struct Walk {
    /// Each end's position, as the view wants it.
    pub(super) points: Vec<[f32; 2]>,
    pub(super) partners: Vec<End>,
    /// The destination, then the ends not yet visited.
    pub(super) open: Vec<End>,
    /// Each open end's index in `open`.
    slots: Vec<usize>,
    /// Where the walk stands. After a stub has finished a route, that is the stub's end, not the depot.
    pub(super) last: End,
    order: Order,
    pub(super) trip: Option<Trip>,
}

/// The route that a CVRP walk is building.
#[derive(Clone, Debug)]
pub(super) struct Trip {
    pub cargo: Cargo,
    /// The capacity left.
    pub room: Load,
    /// Whether the route has reached the depot, so that the next step must begin another.
    pub finished: bool,
}

impl Walk {
    /// If the region's current order begins with a stub, the walk does too.
    pub fn start(&mut self, view: View, plane: &Plane, region: &Region) {
        self.points.clear();
        self.points.extend(view.points(plane, region));
        self.partners.clone_from(&region.partners);
        self.open.clear();
        self.open.extend(Region::DESTINATION..region.nodes.len() as End);
        self.slots.clear();
        self.slots.extend((0..region.nodes.len()).map(|end| end.saturating_sub(1)));
        self.last = Region::START;
        self.order.clear();
        self.order.reserve(region.steps());
        self.trip = region.cargo.clone().map(|cargo| Trip { room: cargo.capacity, cargo, finished: true });
        region.given_step().into_iter().for_each(|step| self.take(step));
    }

    /// The ends that may come next.
    pub fn choices(&self) -> &[End] {
        &self.open[1..]
    }

    pub fn order(&self) -> &[Step] {
        &self.order
    }

    /// For an open end.
    pub fn allows(&self, step: Step) -> bool {
        match &self.trip {
            Some(trip) => {
                step.via_depot() || (!trip.finished && trip.cargo.loads[step.end() as usize] <= trip.room)
            }
            None => !step.via_depot(),
        }
    }

    pub fn is_stub(&self, end: End) -> bool {
        self.partners[end as usize] == Region::DESTINATION
    }

    pub fn take(&mut self, step: Step) {
        debug_assert!(self.allows(step));
        let (entry, is_stub) = (step.end(), self.is_stub(step.end()));
        self.order.push(step);
        self.last = if is_stub { entry } else { self.partners[entry as usize] };
        self.close(entry);
        if self.last != entry {
            self.close(self.last);
        }
        if let Some(trip) = &mut self.trip {
            if step.via_depot() {
                trip.room = trip.cargo.capacity;
            }
            trip.room -= trip.cargo.loads[entry as usize];
            trip.finished = is_stub && !step.via_depot();
        }
    }

    fn close(&mut self, end: End) {
        let slot = self.slots[end as usize];
        debug_assert_eq!(self.open[slot], end, "the end is open");
        self.open.swap_remove(slot);
        if let Some(&moved) = self.open.get(slot) {
            self.slots[moved as usize] = slot;
        }
    }

    /// The control's choice: the nearest end that fits, or else a new route from the nearest stub or end.
    pub(super) fn nearest_step(&self) -> Step {
        let rank = |&end: &End| {
            let direct = self.allows(Step::new(end, false));
            (!direct, !direct && !self.is_stub(end), self.reach(end).to_bits(), end)
        };
        let (via_depot, .., end) = self.choices().iter().map(rank).min().expect("the walk has a choice");
        Step::new(end, via_depot)
    }

    pub(super) fn point(&self, end: End) -> [f32; 2] {
        self.points[end as usize]
    }

    /// The squared distance from the last node.
    pub(super) fn reach(&self, end: End) -> f32 {
        let ([x, y], [from_x, from_y]) = (self.point(end), self.point(self.last));
        (x - from_x) * (x - from_x) + (y - from_y) * (y - from_y)
    }
}

impl Trip {
    /// A load as a share of the capacity.
    pub fn share(&self, load: Load) -> f32 {
        load as f32 / self.cargo.capacity as f32
    }
}
