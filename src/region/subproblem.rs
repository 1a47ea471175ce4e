//! A region, and the orders that answer it.

use rand::prelude::*;

use crate::problem::{Fleet, Load, Node};
use crate::random::Random;

/// An index into a region's `nodes`.
pub type End = u32;

/// Entering a path at one of its ends: directly or, in a CVRP, through the depot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Step(u32);

/// One step for each path.
pub type Order = Vec<Step>;

impl Step {
    pub fn new(end: End, via_depot: bool) -> Self {
        Self(2 * end + u32::from(via_depot))
    }

    pub fn end(self) -> End {
        self.0 / 2
    }

    pub fn via_depot(self) -> bool {
        self.0 % 2 == 1
    }
}

/// An order leaves [`Region::START`], passes along every path, and finishes at [`Region::DESTINATION`].
///
/// In a CVRP both are the depot. A *stub* is a path that is still joined to the depot, and so has one end.
/// A direct step into a stub finishes a route; a step through the depot begins a route with it.
#[derive(Clone, Debug)]
pub struct Region {
    /// The node at each end. Past the first two they are shuffled, so that ties betray nothing of the solution.
    pub nodes: Vec<Node>,
    /// The other end of each end's path: itself for a free node, the destination for a stub.
    pub partners: Vec<End>,
    /// The order that the solution has now.
    pub current: Order,
    /// Whether the policy sees the mirror image.
    pub mirrored: bool,
    pub cargo: Option<Cargo>,
    /// Which instance it is from, where several are reconstructed together.
    pub plane_index: usize,
}

/// A CVRP region's loads.
#[derive(Clone, Debug)]
pub struct Cargo {
    pub capacity: Load,
    /// How many typical customers fill a vehicle.
    pub customers_per_route: f32,
    /// The load of each end's whole path.
    pub loads: Vec<Load>,
}

impl Cargo {
    /// With no ends yet.
    pub fn new(fleet: &Fleet) -> Self {
        let customers_per_route = fleet.customers_per_route() as f32;
        Self { capacity: fleet.capacity, customers_per_route, loads: Vec::new() }
    }
}

/// A path as the solution has it now.
#[derive(Clone, Copy, Default)]
pub(super) struct Path {
    /// In the order of travel; a stub has its one end twice.
    pub ends: [Node; 2],
    pub via_depot: bool,
    pub is_stub: bool,
    pub load: Load,
}

impl Region {
    pub const START: End = 0;
    pub const DESTINATION: End = 1;

    /// A TSP region of free nodes between two given ones.
    pub fn between(start: Node, destination: Node, free: impl IntoIterator<Item = Node>) -> Self {
        let nodes: Vec<Node> = [start, destination].into_iter().chain(free).collect();
        let free = 2..nodes.len() as End;
        let partners = [Self::DESTINATION, Self::START].into_iter().chain(free.clone()).collect();
        let current = free.map(|end| Step::new(end, false)).collect();
        Self { nodes, partners, current, mirrored: false, cargo: None, plane_index: 0 }
    }

    /// Free customers, to be served after the unfinished route, if any, that has this last customer and load.
    pub fn after(
        fleet: &Fleet,
        cargo: Cargo,
        route: Option<(Node, Load)>,
        free: impl IntoIterator<Item = Node>,
    ) -> Self {
        let mut region =
            Self::between(fleet.depot, fleet.depot, route.map(|route| route.0).into_iter().chain(free));
        region.current.iter_mut().for_each(|step| *step = Step::new(step.end(), true));
        let mut loads: Vec<_> = region.nodes.iter().map(|&node| fleet.demand(node)).collect();
        if let Some((_, load)) = route {
            (region.partners[2], loads[2]) = (Self::DESTINATION, load);
        }
        Self { cargo: Some(Cargo { loads, ..cargo }), ..region }
    }

    /// From the paths between `start` and `destination` in their current order. Fills the loads of `cargo`.
    pub(super) fn from_paths(
        [start, destination]: [Node; 2],
        paths: &[Path],
        cargo: Option<Cargo>,
        random: &mut Random,
    ) -> Self {
        let count = 2 + paths.iter().map(|path| 1 + usize::from(path.ends[0] != path.ends[1])).sum::<usize>();
        let mut region = Self { mirrored: random.random(), ..Self::between(start, destination, []) };
        region.nodes.resize(count, 0);
        region.partners.resize(count, 0);
        region.cargo = cargo.map(|cargo| Cargo { loads: vec![0; count], ..cargo });
        let mut unused: Vec<End> = (2..count as End).collect();
        unused.shuffle(random);
        let mut take = || unused.pop().expect("the ends were counted");
        for path in paths {
            let entry = take();
            let exit = if path.ends[0] == path.ends[1] { entry } else { take() };
            for (end, node, partner) in
                [(entry as usize, path.ends[0], exit), (exit as usize, path.ends[1], entry)]
            {
                region.nodes[end] = node;
                region.partners[end] = if path.is_stub { Self::DESTINATION } else { partner };
                if let Some(cargo) = &mut region.cargo {
                    cargo.loads[end] = path.load;
                }
            }
            region.current.push(Step::new(entry, path.via_depot));
        }
        region
    }

    /// The steps that a whole order takes.
    pub fn steps(&self) -> usize {
        self.current.len()
    }

    pub fn partner(&self, end: End) -> End {
        self.partners[end as usize]
    }

    pub fn is_stub(&self, end: End) -> bool {
        end > Self::DESTINATION && self.partner(end) == Self::DESTINATION
    }

    /// The first step, where it is not the policy's to choose: a region with a stub begins from one.
    pub fn given_step(&self) -> Option<Step> {
        self.current.first().copied().filter(|step| self.is_stub(step.end()))
    }

    /// Where `step` leaves its path.
    pub fn exit(&self, step: Step) -> End {
        if step.via_depot() && self.is_stub(step.end()) { step.end() } else { self.partner(step.end()) }
    }

    /// Whether `order` enters every path exactly once. Loads are checked when it is merged.
    pub fn admits(&self, order: &[Step]) -> bool {
        let mut open = vec![true; self.nodes.len()];
        let mut enter = |step: &Step| {
            let end = step.end();
            let is_open = end > Self::DESTINATION && open.get(end as usize) == Some(&true);
            if is_open {
                (open[end as usize], open[self.partner(end) as usize]) = (false, false);
            }
            is_open && (self.cargo.is_some() || !step.via_depot())
        };
        order.len() == self.steps() && order.iter().all(&mut enter)
    }

    /// The edges with which `order` joins the paths. In a CVRP, the destination stands for the depot.
    pub fn edges(&self, order: &[Step]) -> Vec<[End; 2]> {
        let mut last = if self.cargo.is_some() { Self::DESTINATION } else { Self::START };
        let mut edges = Vec::with_capacity(order.len() + 1);
        for &step in order {
            if step.via_depot() {
                edges.push([std::mem::replace(&mut last, Self::DESTINATION), Self::DESTINATION]);
            }
            if !(step.via_depot() && self.is_stub(step.end())) {
                edges.push([last, step.end()]);
            }
            last = self.exit(step);
        }
        edges.push([last, Self::DESTINATION]);
        edges.retain(|[a, b]| a != b);
        edges
    }
}
