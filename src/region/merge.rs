//! Merge by pieces: applying the best part of a decoded order that leaves a feasible solution.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rand::prelude::*;
use rand_distr::Exp1;

use super::junctions::Junctions;
use super::pieces::{Difference, Piece};
use super::{Layout, Region, Step};
use crate::problem::{Cost, Instance};
use crate::random::Random;

/// The most ways in which one difference is split, and the most subsets of a split that are tested.
const SPLITS: usize = 32;
const SUBSETS: usize = 1024;

/// A set of pieces, one bit each.
type Subset = u64;

/// The pieces of one decoded order. Found in parallel, applied one proposal at a time.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct Proposal {
    pieces: Vec<Piece>,
    /// How much longer each piece may make the solution.
    allowance: Cost,
}

impl Proposal {
    /// Splits the difference in several ways, and keeps the split that would gain most on `layout`, if any would.
    pub fn new(
        instance: &Instance,
        layout: &dyn Layout,
        region: &Region,
        order: &[Step],
        temperature: f64,
        random: &mut Random,
    ) -> Option<Self> {
        let difference = Difference::new(region, order);
        let splits = SPLITS.min(1 << difference.forks().min(16));
        let scale = if temperature > 0.0 { temperature * typical_edge(instance, region) as f64 } else { 0.0 };
        let allowance = (scale * random.sample::<f64, _>(Exp1)) as Cost;
        let mut best = None;
        let mut min_worth = 0;
        let mut fingerprints = Vec::new();
        // Of equal splits, the last one drawn is kept.
        for split in difference.draw_splits(splits, random).iter().rev() {
            if fingerprints.contains(&split.fingerprint) {
                continue;
            }
            fingerprints.push(split.fingerprint);
            let worths = split.compute_gains(instance, &region.nodes).map(|gain| gain + allowance);
            if worths.filter(|&worth| worth >= 0).reduce(|sum, worth| sum + worth) < Some(min_worth) {
                continue;
            }
            let mut pieces = split.build_pieces(instance, &region.nodes);
            pieces.sort_by_key(|piece| Reverse(piece.gain));
            pieces.truncate(Subset::BITS as usize);
            let proposal = Self { pieces, allowance };
            if let Some((_, worth)) = proposal.best_subset(layout, min_worth) {
                min_worth = worth + 1;
                best = Some(proposal);
            }
        }
        best
    }

    /// Applies the best subset that the solution, as it is by now, still allows. Returns the gain.
    pub fn apply(self, layout: &mut dyn Layout) -> Cost {
        let Some((subset, _)) = self.best_subset(layout, 0) else { return 0 };
        layout.splice(&Junctions::new(layout, self.members(subset)));
        self.members(subset).map(|(_, piece)| piece.gain).sum()
    }

    fn members(&self, subset: Subset) -> impl Iterator<Item = (usize, &Piece)> {
        self.pieces.iter().enumerate().filter(move |(index, _)| subset >> index & 1 == 1)
    }

    /// Tries subsets by falling worth until one is feasible, down to `min_worth`. A worth of 0 counts, so that plateaus are crossed.
    fn best_subset(&self, layout: &dyn Layout, min_worth: Cost) -> Option<(Subset, Cost)> {
        let junctions = Junctions::new(layout, self.members(Subset::MAX));
        let worths =
            || junctions.present.iter().map(|&index| (self.pieces[index].gain + self.allowance, 1 << index));
        // Every subset is the worthy pieces with some toggled, and each toggle loses its piece's |worth|.
        let mut toggles: Vec<(Cost, Subset)> = worths().map(|(worth, bit)| (worth.abs(), bit)).collect();
        toggles.sort_unstable();
        let (worth, subset) =
            worths().filter(|&(worth, _)| worth >= 0).fold((0, 0), |all, one| (all.0 + one.0, all.1 | one.1));
        let mut queue = BinaryHeap::from([(worth, subset, 0)]);
        for _ in 0..SUBSETS {
            let (worth, subset, next): (Cost, Subset, usize) =
                queue.pop().filter(|&(worth, ..)| worth >= min_worth)?;
            if subset != 0 && junctions.is_feasible(|index| subset >> index & 1 == 1) {
                return Some((subset, worth));
            }
            // Adding the next toggle, or swapping the latest for it, reaches each subset once.
            if let Some(&(loss, bit)) = toggles.get(next) {
                let added = (worth - loss, subset ^ bit, next + 1);
                let swapped = toggles[..next]
                    .last()
                    .map(|&(regained, latest)| (added.0 + regained, added.1 ^ latest, next + 1));
                for entry in [added].into_iter().chain(swapped).filter(|entry| entry.0 >= min_worth) {
                    queue.push(entry);
                }
            }
        }
        None
    }
}

/// The median length of the region's edges that are not at a depot: the scale of its temperature.
fn typical_edge(instance: &Instance, region: &Region) -> Cost {
    let edges = region.edges(&region.current).into_iter().filter(|edge| !edge.contains(&Region::DESTINATION));
    let mut lengths: Vec<_> =
        edges.map(|[a, b]| instance.distance(region.nodes[a as usize], region.nodes[b as usize])).collect();
    let middle = lengths.len() / 2;
    if lengths.is_empty() { 0 } else { *lengths.select_nth_unstable(middle).1 }
}
