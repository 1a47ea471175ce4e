//! Merge by pieces where there are too many for `merge` to rank their subsets: a local search over subsets.

use super::Layout;
use super::junctions::Junctions;
use super::pieces::Piece;
use crate::problem::Cost;

/// About the most ports that one search walks through.
const EFFORT: usize = 2_000_000;
const DENSE: usize = 8000;

/// A subset of the pieces, and a bound on the work that is left.
struct Choice<'a> {
    junctions: &'a Junctions,
    pieces: &'a [Piece],
    applied: Vec<bool>,
    effort: usize,
}

/// Applies a subset of `pieces` that leaves one tour and is not longer, and returns its gain.
/// If all together leave one tour, it gains at least as much as they do.
pub fn recombine(layout: &mut dyn Layout, pieces: &[Piece]) -> Cost {
    let junctions = Junctions::new(layout, pieces.iter().enumerate());
    if junctions.present.is_empty() {
        return 0;
    }
    let search = |all: bool| {
        let mut choice =
            Choice { junctions: &junctions, pieces, applied: vec![false; pieces.len()], effort: 8 * EFFORT };
        junctions.present.iter().for_each(|&piece| choice.applied[piece] = all);
        choice.mend(&mut Vec::new(), Cost::MAX / 2).then(|| choice.improve())
    };
    let best = [false, true].into_iter().filter_map(search).max_by_key(|(gain, _)| *gain);
    let (gain, applied) = best.expect("no pieces at all leave one tour");
    if applied.contains(&true) {
        layout
            .splice(&Junctions::new(layout, pieces.iter().enumerate().filter(|&(piece, _)| applied[piece])));
    }
    gain
}

impl Choice<'_> {
    /// What changing one's mind about `piece` would gain.
    fn worth(&self, piece: usize) -> Cost {
        if self.applied[piece] { -self.pieces[piece].gain } else { self.pieces[piece].gain }
    }

    fn cycles(&mut self) -> (usize, Vec<usize>) {
        self.effort = self.effort.saturating_sub(2 * self.junctions.cuts.len());
        self.junctions.cycles(|piece| self.applied[piece])
    }

    /// Toggles the cheapest pieces that join cycles until there is one, at a loss below `budget`. Lists them in `toggled`.
    fn mend(&mut self, toggled: &mut Vec<usize>, mut budget: Cost) -> bool {
        let (mut count, mut bridges) = self.cycles();
        while count > 1 {
            bridges.retain(|piece| !toggled.contains(piece) && -self.worth(*piece) < budget);
            bridges.sort_by_key(|&piece| -self.worth(piece));
            let helpful = bridges.into_iter().find_map(|piece| {
                self.applied[piece] ^= true;
                let after = (self.effort > 0).then(|| self.cycles()).filter(|after| after.0 < count);
                self.applied[piece] ^= after.is_none();
                Some((piece, after?))
            });
            let Some((piece, after)) = helpful else { return false };
            toggled.push(piece);
            (budget, (count, bridges)) = (budget - self.worth(piece), after);
        }
        true
    }

    /// Toggles each piece that is worth it, if what that breaks can be mended for less. Returns the subset's gain, and it.
    fn improve(mut self) -> (Cost, Vec<bool>) {
        let mut order = self.junctions.present.clone();
        order.sort_by_key(|&piece| -self.worth(piece));
        // Where nearly every edge differs, as from a first tour, little is worth toggling.
        self.effort = if self.junctions.cuts.len() > DENSE { 0 } else { EFFORT };
        for piece in order {
            let (worth, mut toggled) = (self.worth(piece), vec![piece]);
            if worth > 0 && self.effort > 0 {
                self.applied[piece] ^= true;
                if !self.mend(&mut toggled, worth) {
                    toggled.into_iter().for_each(|piece| self.applied[piece] ^= true);
                }
            }
        }
        (
            self.pieces
                .iter()
                .zip(&self.applied)
                .filter(|(_, applied)| **applied)
                .map(|(piece, _)| piece.gain)
                .sum(),
            self.applied,
        )
    }
}
