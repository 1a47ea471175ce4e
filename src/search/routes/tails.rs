//! 2-opt and 2-opt*: the moves that change two edges and may move many customers, which ruins cannot imitate.

use super::plan::Plan;
use crate::problem::{Cost, Load, Node};

/// Joins `a` to `b` in place of the edge on one side of each, if the plan then is feasible and costs at most `limit`.
pub fn attempt(plan: &mut Plan, [a, b]: [Node; 2], forward: [bool; 2], limit: Cost) {
    let [(own, a_far, a_cost), (other, b_far, b_cost)] =
        [(a, forward[0]), (b, forward[1])].map(|(node, forward)| {
            let visit = plan.visit(node);
            if forward {
                (visit.route, visit.next, visit.after)
            } else {
                (visit.route, visit.previous, visit.before)
            }
        });
    let reverses = forward[0] == forward[1];
    // Without reversal, one new edge leaves a, or the other leaves its far end.
    let added = if forward[0] { [(a, b), (b_far, a_far)] } else { [(b, a), (a_far, b_far)] };
    let change =
        added.iter().map(|&(from, to)| plan.instance.distance(from, to)).sum::<Cost>() - a_cost - b_cost;
    if plan.cost + change > limit
        || a_far == b
        || b_far == a
        || (reverses && !plan.instance.is_symmetric())
        || (own == other && !reverses)
    {
        return;
    }
    if own == other {
        let [start, end] = if plan.beyond(a, forward[0]).any(|node| node == b) { [a, b] } else { [b, a] };
        let between = plan.beyond(start, forward[0]).take_while(|&node| node != end).collect();
        move_beside(plan, [(between, end)], [forward[0]]);
    } else {
        // a loses what lies beyond it, and gets b and what lies on b's other side.
        let load =
            |node, forward| plan.beyond(node, forward).map(|node| plan.demands[node as usize]).sum::<Load>();
        let shifted = load(b, !forward[1]) + plan.demands[b as usize] - load(a, forward[0]);
        if shifted > plan.route(own).room || -shifted > plan.route(other).room {
            return;
        }
        let [lost, gained] = [
            plan.beyond(a, forward[0]).collect::<Vec<_>>(),
            [b].into_iter().chain(plan.beyond(b, !forward[1])).collect(),
        ];
        let far_first = |nodes: Vec<Node>| nodes.into_iter().rev().collect();
        move_beside(plan, [(far_first(gained), a), (far_first(lost), b_far)], [forward[0], !forward[1]]);
    }
    plan.settle(limit);
}

/// Takes out each list of nodes, and puts them back one by one directly after its anchor, or directly before it.
fn move_beside<const N: usize>(plan: &mut Plan, lists: [(Vec<Node>, Node); N], after: [bool; N]) {
    lists.iter().flat_map(|(nodes, _)| nodes).for_each(|&node| _ = plan.remove(node, 1, drop));
    for ((nodes, anchor), after) in lists.into_iter().zip(after) {
        nodes
            .into_iter()
            .for_each(|node| plan.insert(node, if after { anchor } else { plan.visit(anchor).previous }));
    }
}
