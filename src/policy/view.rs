//! What the network sees at a step.

use fearless_simd::dispatch;
use serde::{Deserialize, Serialize};

use super::network::logits;
use super::{Config, Walk, local};
use crate::nn::Level;
use crate::problem::{Point, Problem, bounding_box};
use crate::region::{End, Region, Regions, Sites, Step};
use crate::spatial::Plane;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum View {
    /// A few candidates, described in the last node's own frame and scale.
    Local,
    /// All unvisited nodes by their coordinates, in segments of up to `longest` edges.
    Global { longest: usize },
}

impl View {
    /// How many features describe the first node, the last node or a node row.
    pub fn features(self, problem: Problem) -> usize {
        match (self, problem) {
            (Self::Local, Problem::Tsp) => local::SHAPE_FEATURES,
            (Self::Local, Problem::Cvrp) => local::ALL_FEATURES,
            (Self::Global { .. }, Problem::Tsp) => 2,
            (Self::Global { .. }, Problem::Cvrp) => 3,
        }
    }

    /// The node rows of a step.
    pub fn rows(self, walk: &Walk) -> usize {
        match self {
            Self::Local => local::CANDIDATES,
            Self::Global { .. } => walk.choices().len(),
        }
    }

    /// Floats in one sample of each of the network's inputs.
    pub fn input_sizes(self, problem: Problem, rows: usize) -> [usize; 4] {
        let features = self.features(problem);
        [features, features, features * rows, 1]
    }

    /// How many steps can share a batch, at most `wanted`. Those of the global view differ in their rows.
    pub fn batch(self, wanted: usize) -> usize {
        if self == Self::Local { wanted } else { 1 }
    }

    /// The regions of the wanted kind that suit this view.
    pub fn sites(self, problem: Problem, regions: Regions) -> Result<Sites> {
        let (regions, paths) = match (self, problem, regions) {
            (Self::Local, Problem::Tsp, _) => (regions, 30..=160),
            (Self::Local, Problem::Cvrp, _) => (regions, 10..=100),
            (Self::Global { longest }, _, Regions::Mixed | Regions::Segments) => {
                (Regions::Segments, 4..=longest)
            }
            _ => {
                return Err(Error::input(
                    "a paper-preset model cannot see fixed paths, so it rebuilds segments, not windows",
                ));
            }
        };
        Ok(Sites::new(regions, paths, problem == Problem::Cvrp))
    }

    /// The region's points in f32. The local view centres and scales them first, so that none loses precision.
    pub(super) fn points(self, plane: &Plane, region: &Region) -> impl Iterator<Item = [f32; 2]> {
        let points = region.nodes.iter().map(|&node| plane.point(node));
        let (origin, side, mirror_line): (Point, f64, f64) = match self {
            Self::Local => {
                let (low, high) = bounding_box(points.clone());
                let side = (high[0] - low[0]).max(high[1] - low[1]).max(f64::MIN_POSITIVE);
                (plane.point(region.nodes[Region::START as usize]), side, 0.0)
            }
            Self::Global { .. } => ([0.0; 2], 1.0, 0.5),
        };
        points.map(move |[x, y]| {
            let (x, y) = ((x - origin[0]) / side, (y - origin[1]) / side);
            [x as f32, if region.mirrored { 2.0 * mirror_line - y } else { y } as f32]
        })
    }
}

/// Coordinates, and the demand as a share of the capacity. A stub's load is not its end's own, so it is not shown.
pub(super) fn global_features(walk: &Walk, end: End) -> [f32; 3] {
    let ([x, y], trip) = (walk.point(end), walk.trip.as_ref().filter(|_| !walk.is_stub(end)));
    [x, y, trip.map_or(0.0, |trip| trip.share(trip.cargo.loads[end as usize]))]
}

/// Writes a network's inputs, with scratch space of its own.
pub struct Observer {
    config: Config,
    level: Level,
    keys: Vec<u32>,
    candidates: Vec<End>,
}

impl Observer {
    pub fn new(config: Config, level: Level) -> Self {
        Self { config, level, keys: Vec::new(), candidates: Vec::new() }
    }

    /// Fills sample `sample` of `inputs`, and lists the step that each leading logit stands for, if it is allowed.
    pub fn observe(
        &mut self,
        walk: &Walk,
        inputs: &mut [&mut [f32]; 4],
        sample: usize,
        steps: &mut Vec<Option<Step>>,
    ) {
        let Config { problem, view, .. } = self.config;
        let features = view.features(problem);
        let mut sizes = view.input_sizes(problem, view.rows(walk)).into_iter();
        let [first, last, rows, room] = inputs.each_mut().map(|input| {
            let size = sizes.next().expect("each input has a size");
            &mut input[sample * size..][..size]
        });
        room[0] = walk.trip.as_ref().map_or(1.0, |trip| trip.share(trip.room));
        self.candidates.clear();
        match view {
            View::Local => {
                dispatch!(self.level, simd => local::observe(simd, walk, &mut self.keys, last, rows, &mut self.candidates));
                first.copy_from_slice(last);
            }
            View::Global { .. } => {
                self.candidates.extend(walk.choices());
                let nodes = rows.chunks_exact_mut(features).zip(walk.choices().iter().copied());
                for (row, end) in [(first, Region::DESTINATION), (last, walk.last)].into_iter().chain(nodes) {
                    row.copy_from_slice(&global_features(walk, end)[..features]);
                }
            }
        }
        let ways = self
            .candidates
            .iter()
            .flat_map(|&end| (0..logits(problem)).map(move |way| Step::new(end, way == 1)));
        steps.clear();
        steps.extend(ways.map(|step| walk.allows(step).then_some(step)));
    }
}
