//! A tour with cheap splices: a frozen array, and a short list of where its runs have moved.

use rand::prelude::*;

use super::Region;
use super::junctions::Junctions;
use super::layout::{Cut, Layout, Located};
use super::subproblem::Path;
use crate::problem::{Load, Node, Solution, Tour};
use crate::random::Random;

/// Finding a node's position takes O(log n), and a splice O(√n) amortised.
pub struct Rope {
    base: Tour,
    /// Stretches of `base` that have stayed whole, by ascending `start`.
    runs: Vec<Run>,
}

/// A stretch of positions from `start` on, which has moved so that its first node stands `at`.
#[derive(Clone, Copy, Default)]
struct Run {
    start: usize,
    at: usize,
    backward: bool,
}

impl Run {
    fn place(self, position: usize) -> usize {
        let offset = position - self.start;
        if self.backward { self.at - offset } else { self.at + offset }
    }
}

/// The index of the run that holds `position`.
fn find(runs: &[Run], position: usize) -> usize {
    runs.partition_point(|run| run.start <= position) - 1
}

fn cut_after(position: usize) -> Cut {
    Cut { route: 0, position: position as u32 }
}

impl Rope {
    pub fn new(base: Tour) -> Self {
        Self { base, runs: vec![Run::default()] }
    }

    fn position(&self, node: Node) -> usize {
        let position = self.base.position(node);
        self.runs[find(&self.runs, position)].place(position)
    }

    /// The rope must be settled.
    pub fn tour(&self) -> &Tour {
        debug_assert_eq!(self.runs.len(), 1, "the rope has pending splices");
        &self.base
    }

    /// Where a splice moves the fragment after each cut. The last one wraps round the end of the array.
    fn moves(&self, junctions: &Junctions) -> Vec<Run> {
        let (n, count) = (self.base.nodes(), junctions.cuts.len());
        let start = |index: usize| junctions.cuts[index % count].position as usize + 1;
        let (mut moves, mut filled) = (vec![Run::default(); count], 0);
        for entry in junctions.walk(0, |_| true) {
            let (index, backward) = ((entry + 2 * count - 1) / 2 % count, entry % 2 == 0);
            let length = (start(index + 1) + n - start(index)) % n;
            moves[index] = Run {
                start: start(index),
                at: if backward { filled + length - 1 } else { filled },
                backward,
            };
            filled += length;
        }
        moves
    }
}

impl Layout for Rope {
    fn solution(&self) -> Solution {
        Solution::Tour(self.tour().clone())
    }

    fn visits(&self) -> &[Node] {
        self.tour().order()
    }

    fn vehicle(&self) -> Option<(Node, Load)> {
        None
    }

    fn get_route(&self, _: Node) -> u32 {
        0
    }

    fn route_size(&self, _: Node) -> usize {
        self.base.nodes()
    }

    fn edges_at(&self, node: Node) -> [(Cut, Node); 2] {
        let (tour, position) = (self.tour(), self.base.position(node));
        let before = position.checked_sub(1).unwrap_or(tour.nodes() - 1);
        [(cut_after(before), tour.at(before)), (cut_after(position), tour.at(position + 1))]
    }

    fn segment(&self, node: Node, count: usize) -> Vec<Cut> {
        (0..count).map(|step| cut_after((self.tour().position(node) + step) % self.base.nodes())).collect()
    }

    fn region(&self, cuts: &[Cut], random: &mut Random) -> Region {
        let at =
            |index: usize, offset: usize| self.tour().at(cuts[index % cuts.len()].position as usize + offset);
        let mut paths: Vec<_> =
            (0..cuts.len()).map(|i| Path { ends: [at(i, 1), at(i + 1, 0)], ..Path::default() }).collect();
        if random.random() {
            paths.reverse();
            paths.iter_mut().for_each(|path| path.ends.reverse());
        }
        // The order runs from one end of a fixed path to its other end.
        let fixed = (0..paths.len()).filter(|&i| paths[i].ends[0] != paths[i].ends[1]);
        let first = fixed.choose(random).unwrap_or_else(|| random.random_range(0..paths.len()));
        paths.rotate_left(first);
        Region::from_paths([paths[0].ends[1], paths[0].ends[0]], &paths[1..], None, random)
    }

    fn locate(&self, edge: [Node; 2]) -> [Option<Located>; 2] {
        let [a, b] = edge.map(|node| self.position(node));
        let follows = |first: usize, second: usize| {
            second == first + 1 || (second == 0 && first + 1 == self.base.nodes())
        };
        [follows(a, b).then_some((cut_after(a), false)), follows(b, a).then_some((cut_after(b), true))]
    }

    fn loads(&self, _: Cut) -> [Load; 2] {
        [0, 0]
    }

    fn splice(&mut self, junctions: &Junctions) {
        let new_run = |edge: &[Node; 2]| {
            // An edge that the base lacks already lies between two runs.
            let [a, b] = edge.map(|node| self.base.position(node));
            let (start, run) = (a.max(b), self.runs[find(&self.runs, a.max(b))]);
            (a.abs_diff(b) == 1 && run.start != start).then(|| Run { start, at: run.place(start), ..run })
        };
        let mut added: Vec<_> = junctions.edges.iter().filter_map(new_run).collect();
        added.sort_unstable_by_key(|run| run.start);
        // From the back, so that each old run moves once.
        let mut end = self.runs.len();
        self.runs.extend(&added);
        for (before, &run) in added.iter().enumerate().rev() {
            let place = find(&self.runs[..end], run.start) + 1;
            self.runs.copy_within(place..end, place + before + 1);
            (self.runs[place + before], end) = (run, place);
        }
        let (n, moves) = (self.base.nodes(), self.moves(junctions));
        for run in &mut self.runs {
            let at = if run.at < moves[0].start { run.at + n } else { run.at };
            let moved = moves[find(&moves, at)];
            (run.at, run.backward) = (moved.place(at), run.backward ^ moved.backward);
        }
        if self.runs.len() > 4 * n.isqrt() {
            self.settle();
        }
    }

    fn settle(&mut self) {
        if self.runs.len() > 1 {
            let n = self.base.nodes();
            let mut order = vec![0; n];
            let stops = self.runs[1..].iter().map(|run| run.start).chain([n]);
            for (run, stop) in self.runs.iter().zip(stops) {
                (run.start..stop)
                    .for_each(|position| order[run.place(position)] = self.base.order()[position]);
            }
            *self = Self::new(Tour::new(order, n).expect("splices permute the nodes"));
        }
    }
}
