//! Teacher-forced steps from regions of the labels.

use std::ops::Range;

use rand::prelude::*;

use super::labelled::Labelled;
use super::learner::Course;
use crate::Result;
use crate::nn::{Level, Shard, cross_entropy};
use crate::policy::{Config, Observer, View, Walk};
use crate::random::{Random, stream};
use crate::region::{Layout, Region, Regions, Site, Sites, Step, lay_out};
use crate::spatial::Plane;

/// Steps taken from one region, to spread the cost of carving it.
const STEPS_PER_REGION: usize = 8;
/// Samples that one task draws. Fixed, so that the thread count changes no result.
const SHARD: usize = 64;

/// A label, ready to be carved.
type Source<'a> = (&'a Plane, Box<dyn Layout + 'a>);

/// The batches that some labels give. Their loss is the cross-entropy of the label's next node.
pub struct Batches<'a> {
    sources: Vec<Source<'a>>,
    config: Config,
    sites: Sites,
    size: usize,
    seed: u64,
}

impl<'a> Batches<'a> {
    pub fn new(labelled: &'a [Labelled], config: Config, size: usize, seed: u64) -> Result<Self> {
        let sources =
            labelled.iter().map(|item| (&item.plane, lay_out(&item.instance, item.label.clone()))).collect();
        Ok(Self { sources, config, sites: config.view.sites(config.problem, Regions::Mixed)?, size, seed })
    }
}

impl Course for Batches<'_> {
    fn shards(&self) -> usize {
        self.size.div_ceil(SHARD)
    }

    fn shard(&self, step: u64, index: usize) -> Result<impl Shard + Send> {
        let sampler =
            Sampler::new(&self.sources, self.config, &self.sites, stream(self.seed, &[step, index as u64]));
        Ok(sampler.draw(SHARD.min(self.size - index * SHARD), 1.0 / self.size as f32))
    }
}

struct Sampler<'a> {
    sources: &'a [Source<'a>],
    config: Config,
    sites: &'a Sites,
    random: Random,
    region: Region,
    walk: Walk,
    /// The indices of this region's steps that are still to be used, last first.
    pending: Vec<usize>,
    observer: Observer,
}

/// What the leading logits of a sample mean.
#[derive(Clone, Default)]
struct Lesson {
    /// The step that each stands for, if it is allowed.
    steps: Vec<Option<Step>>,
    /// Those that follow the label. There are none if its next node is out of view.
    targets: Vec<usize>,
}

/// Samples with equal numbers of node rows.
struct Lessons {
    nodes: usize,
    inputs: [Vec<f32>; 4],
    lessons: Vec<Lesson>,
    /// One sample's share of the batch.
    share: f32,
}

impl Shard for Lessons {
    fn samples(&self) -> usize {
        self.lessons.len()
    }

    fn nodes(&self) -> usize {
        self.nodes
    }

    fn input(&self, index: usize) -> &[f32] {
        &self.inputs[index]
    }

    fn loss(&self, samples: Range<usize>, output: &[f32], d_output: &mut [f32]) -> Result<f32> {
        let size = output.len() / samples.len();
        let all = samples.zip(output.chunks_exact(size).zip(d_output.chunks_exact_mut(size)));
        Ok(all.map(|(sample, (output, d_output))| self.sample_loss(sample, output, d_output)).sum())
    }
}

impl Lessons {
    fn sample_loss(&self, sample: usize, output: &[f32], d_output: &mut [f32]) -> f32 {
        let Lesson { steps, targets } = &self.lessons[sample];
        if targets.is_empty() {
            return 0.0;
        }
        let logits: Vec<_> = output
            .iter()
            .zip(steps)
            .map(|(&logit, step)| step.map_or(f32::NEG_INFINITY, |_| logit))
            .collect();
        self.share * cross_entropy(&logits, |index| targets.contains(&index), self.share, d_output)
    }
}

impl<'a> Sampler<'a> {
    fn new(sources: &'a [Source<'a>], config: Config, sites: &'a Sites, random: Random) -> Self {
        let (region, observer) = (Region::between(0, 0, []), Observer::new(config, Level::new()));
        Self { sources, config, sites, random, region, walk: Walk::default(), pending: Vec::new(), observer }
    }

    /// In the global view, the first sample decides how many steps all the others have left.
    fn draw(mut self, count: usize, share: f32) -> Lessons {
        self.advance(None);
        let Config { problem, view, .. } = self.config;
        let nodes = view.rows(&self.walk);
        let mut inputs = view.input_sizes(problem, nodes).map(|size| vec![0.0; count * size]);
        let mut lessons = vec![Lesson::default(); count];
        for (sample, lesson) in lessons.iter_mut().enumerate() {
            if sample > 0 {
                self.advance((view != View::Local).then_some(nodes));
            }
            self.observe(&mut inputs.each_mut().map(Vec::as_mut_slice), sample, lesson);
        }
        Lessons { nodes, inputs, lessons, share }
    }

    /// Moves to the next sample: any, or one with so many steps `left`.
    fn advance(&mut self, left: Option<usize>) {
        if left.is_some() {
            self.pending.clear();
        }
        while self.pending.is_empty() {
            self.carve(left);
        }
        let index = self.pending.pop().expect("a region has steps");
        self.region.current[self.walk.order().len()..index].iter().for_each(|&step| self.walk.take(step));
    }

    fn carve(&mut self, left: Option<usize>) {
        let random = &mut self.random;
        let (plane, layout) = self.sources.choose(random).expect("there are instances");
        let site = self.sites.draw(layout.as_ref(), random.random_range(0..layout.visits().len()), random);
        // A step takes at most two cuts.
        let site =
            Site { paths: left.map_or(site.paths, |left| layout.visits().len().min(2 * left + 2)), ..site };
        if let Some(region) = site.carve(plane, layout.as_ref(), random) {
            self.walk.start(self.config.view, plane, &region);
            let open = self.walk.order().len()..region.steps();
            self.pending = match left {
                Some(left) => open.rev().nth(left - 1).into_iter().collect(),
                None => open.sample(random, STEPS_PER_REGION),
            };
            self.pending.sort_unstable_by(|a, b| b.cmp(a));
            self.region = region;
        }
    }

    /// Fills one sample of `inputs`, and its lesson.
    fn observe(&mut self, inputs: &mut [&mut [f32]; 4], sample: usize, lesson: &mut Lesson) {
        self.observer.observe(&self.walk, inputs, sample, &mut lesson.steps);
        let rest = &self.region.current[self.walk.order().len()..];
        if !rest[0].via_depot() {
            return lesson.aim(|step| step == rest[0]);
        }
        // Routes have no order and no direction, so either end of any that is left may come next. Stubs go first.
        let is_last = |index: usize| rest.get(index + 1).is_none_or(|next| next.via_depot());
        let far_end =
            |step: Step| if self.region.is_stub(step.end()) { step.end() } else { self.region.exit(step) };
        let ends_a_route = |end| {
            (rest.iter().enumerate()).any(|(index, &step)| {
                (step.via_depot() && step.end() == end) || (is_last(index) && far_end(step) == end)
            })
        };
        let stub = self.region.is_stub(rest[0].end());
        lesson.aim(|step| {
            step.via_depot() && self.region.is_stub(step.end()) == stub && ends_a_route(step.end())
        });
        if lesson.targets.is_empty() {
            lesson.aim(Step::via_depot);
        }
    }
}

impl Lesson {
    fn aim(&mut self, is_target: impl Fn(Step) -> bool) {
        self.targets.clear();
        self.targets.extend((0..self.steps.len()).filter(|&index| self.steps[index].is_some_and(&is_target)));
    }
}
