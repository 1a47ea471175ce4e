//! Building a whole solution with the policy.

use crate::policy::{Decoder, Policy, Stepper, View, Walk};
use crate::problem::{Instance, Node, Routes, Solution, Tour};
use crate::region::{Cargo, Region};
use crate::spatial::Plane;
use crate::stop::Stop;
use crate::{Error, Result};

/// The local view is shown this many of the nearest unvisited nodes...
const SHOWN: usize = 96;
/// ...and takes this many steps among them before they are chosen anew.
const STEPS: usize = 4;

struct Builder<'a> {
    instance: &'a Instance,
    /// The depot, or the tour's first node.
    hub: Node,
    unvisited: Plane,
    /// The last is still being built. A tour has one.
    routes: Vec<Vec<Node>>,
}

/// Decodes greedily from the depot, or from node 0. Once `stop` is due, the nearest-node rule does the rest.
pub fn greedy_solution(instance: &Instance, plane: &Plane, policy: &Policy, stop: &Stop) -> Result<Solution> {
    let hub = instance.fleet().map_or(0, |fleet| fleet.depot);
    let mut builder = Builder { instance, hub, unvisited: plane.clone(), routes: vec![Vec::new()] };
    builder.unvisited.set_live(hub, false);
    builder.extend(policy, stop)?;
    builder.extend(&Policy::nearest(), &Stop::default())?;
    let solution = match instance.fleet() {
        Some(fleet) => Routes::new(builder.routes, fleet).map(Solution::Routes),
        None => {
            Tour::new([vec![hub], builder.routes.concat()].concat(), instance.nodes()).map(Solution::Tour)
        }
    };
    solution.map_err(|fault| Error::Failure(format!("the greedy solution is not feasible: {fault:?}")))
}

impl Builder<'_> {
    fn extend(&mut self, policy: &Policy, stop: &Stop) -> Result<()> {
        let (shown, steps) =
            if policy.view() == View::Local { (SHOWN, STEPS) } else { (usize::MAX / 4, usize::MAX) };
        let (mut stepper, mut walk, mut nearby) = (Stepper::new(policy), [Walk::default()], Vec::new());
        let fleet = self.instance.fleet().map(|fleet| (fleet, Cargo::new(fleet)));
        let mut load = fleet.as_ref().map_or(0, |(fleet, _)| fleet.load(&self.routes[self.routes.len() - 1]));
        while !stop.is_due() {
            let last = self.routes[self.routes.len() - 1].last().copied();
            self.unvisited.nearest(last.unwrap_or(self.hub), shown, &mut nearby);
            if nearby.is_empty() {
                break;
            }
            let free = nearby.iter().map(|near| near.1);
            let region = match &fleet {
                Some((fleet, cargo)) => {
                    Region::after(fleet, cargo.clone(), last.map(|last| (last, load)), free)
                }
                None => Region::between(last.unwrap_or(self.hub), self.hub, free),
            };
            walk[0].start(policy.view(), &self.unvisited, &region);
            let given = walk[0].order().len();
            let on_gpu =
                if steps > STEPS { policy.roll_out_on_gpu(&self.unvisited, &region, stop)? } else { None };
            if on_gpu.is_none() {
                (0..steps.min(nearby.len()))
                    .take_while(|_| !stop.is_due())
                    .for_each(|_| stepper.step(&mut walk));
            }
            for step in &on_gpu.as_deref().unwrap_or(walk[0].order())[given..] {
                let node = *region
                    .nodes
                    .get(step.end() as usize)
                    .ok_or_else(|| Error::failure("the GPU returned an invalid order"))?;
                if step.via_depot() {
                    self.routes.push(Vec::new());
                    load = 0;
                }
                load += fleet.as_ref().map_or(0, |(fleet, _)| fleet.demand(node));
                self.routes.last_mut().expect("a route is open").push(node);
                self.unvisited.set_live(node, false);
            }
        }
        Ok(())
    }
}
