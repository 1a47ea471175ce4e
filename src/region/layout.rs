//! What carving and merging need of a solution, whichever problem it solves.

use std::cmp::Ordering;

use super::Region;
use super::junctions::Junctions;
use super::rope::Rope;
use super::route_list::RouteList;
use crate::problem::{Instance, Load, Node, Solution};
use crate::random::Random;

/// An edge, by its place. A tour is route 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cut {
    pub route: u32,
    /// In a tour, that of the node before the edge. In a route, the number of customers before it.
    pub position: u32,
}

/// By route and then by position, as one comparison, which sorts without branches.
impl Ord for Cut {
    fn cmp(&self, other: &Self) -> Ordering {
        let get_key = |cut: &Self| u64::from(cut.route) << 32 | u64::from(cut.position);
        get_key(self).cmp(&get_key(other))
    }
}

impl PartialOrd for Cut {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Where an edge `[a, b]` lies, and whether b comes first.
pub type Located = (Cut, bool);

/// A solution that can be cut and spliced. Only `locate`, `loads` and `splice` work between a splice and `settle`.
pub trait Layout: Send + Sync {
    fn solution(&self) -> Solution;

    /// All nodes but the depot, in the solution's order.
    fn visits(&self) -> &[Node];

    /// The depot and the capacity, if there are any.
    fn vehicle(&self) -> Option<(Node, Load)>;

    /// The route of a node that is not the depot.
    fn get_route(&self, node: Node) -> u32;

    /// How many visits share a route with `node`.
    fn route_size(&self, node: Node) -> usize;

    /// The two edges at a node that is not the depot, each with its other node.
    fn edges_at(&self, node: Node) -> [(Cut, Node); 2];

    /// About `count` consecutive edges, from near `node` on.
    fn segment(&self, node: Node, count: usize) -> Vec<Cut>;

    /// The region that ascending `cuts` leave, with a random start and direction.
    fn region(&self, cuts: &[Cut], random: &mut Random) -> Region;

    /// The places of an edge: none if it is gone, and two between the depot and a customer served alone.
    fn locate(&self, edge: [Node; 2]) -> [Option<Located>; 2];

    /// The route's load before the cut and after it.
    fn loads(&self, cut: Cut) -> [Load; 2];

    /// Applies all the pieces of `junctions`, which must leave a feasible solution.
    fn splice(&mut self, junctions: &Junctions);

    fn settle(&mut self);
}

pub fn lay_out(instance: &Instance, solution: Solution) -> Box<dyn Layout + '_> {
    match solution {
        Solution::Tour(tour) => Box::new(Rope::new(tour)),
        Solution::Routes(routes) => Box::new(RouteList::new(instance, &routes)),
    }
}
