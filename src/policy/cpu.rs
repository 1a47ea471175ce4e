//! Greedy rollouts on the CPU: each thread steps a few regions together, and refills as they finish.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;

use super::{Decoder, Model, Observer, Planes, Policy, Walk};
use crate::nn::{Cpu, Tape};
use crate::region::{Order, Region, Step};
use crate::stop::Stop;

/// Regions that a thread steps together, so that each weight is fetched once for all of them.
const BATCH: usize = 6;

/// One thread's copy of the network's buffers. It allocates only until they have grown.
pub struct Scorer<'m> {
    model: &'m Model,
    tape: Tape<'m>,
    observer: Observer,
    steps: Vec<Vec<Option<Step>>>,
}

/// One walk's logits, and the step that each stands for if it is allowed.
#[derive(Clone, Copy)]
pub struct Scores<'a> {
    pub steps: &'a [Option<Step>],
    pub logits: &'a [f32],
}

impl<'m> Scorer<'m> {
    pub fn new(model: &'m Model, cpu: &'m Cpu) -> Self {
        let (tape, observer) =
            (Tape::for_inference(&model.network.graph, cpu), Observer::new(*model.config(), cpu.0));
        Self { model, tape, observer, steps: Vec::new() }
    }

    /// The size of its buffers.
    pub fn bytes(&self) -> usize {
        self.tape.bytes()
    }

    /// All walks must have a choice, and fit one batch of the view.
    pub fn score<'a>(&'a mut self, walks: &[Walk]) -> impl Iterator<Item = Scores<'a>> + use<'a> {
        let (network, rows) = (&self.model.network, self.model.config().view.rows(&walks[0]));
        self.steps.resize_with(walks.len().max(self.steps.len()), Vec::new);
        let mut inputs = self.tape.inputs(network.inputs, walks.len(), rows);
        for (sample, (walk, steps)) in walks.iter().zip(&mut self.steps).enumerate() {
            self.observer.observe(walk, &mut inputs, sample, steps);
        }
        let logits = self.tape.forward(&self.model.weights).expect("the CPU's operations cannot fail");
        let logits = logits.chunks_exact(logits.len() / walks.len());
        self.steps.iter().zip(logits).map(|(steps, logits)| Scores { steps, logits: &logits[..steps.len()] })
    }
}

impl<'a> Scores<'a> {
    pub fn with_logits(self, logits: &'a [f32]) -> Self {
        Self { logits, ..self }
    }

    /// The first of equals.
    pub fn best(self) -> Step {
        let allowed = self.steps.iter().zip(self.logits).filter_map(|(&step, logit)| Some((step?, logit)));
        allowed
            .reduce(|best, other| if other.1 > best.1 { other } else { best })
            .expect("some step is allowed")
            .0
    }
}

/// One thread's means to follow a policy on the CPU.
pub struct Stepper<'m>(Option<Scorer<'m>>);

impl<'m> Stepper<'m> {
    pub fn new(policy: &'m Policy) -> Self {
        Self(policy.model.as_ref().map(|model| Scorer::new(model, &policy.cpu)))
    }

    /// Extends each walk by the policy's best step.
    pub fn step(&mut self, walks: &mut [Walk]) {
        match &mut self.0 {
            Some(scorer) => {
                scorer.score(walks).zip(walks).for_each(|(scores, walk)| walk.take(scores.best()))
            }
            None => walks.iter_mut().for_each(|walk| walk.take(walk.nearest_step())),
        }
    }
}

pub(super) fn decode(policy: &Policy, planes: &Planes, regions: &[Region], stop: &Stop) -> Vec<Order> {
    // Longest first, so that the threads finish together.
    let mut queue: Vec<usize> = (0..regions.len()).collect();
    queue.sort_by_key(|&index| Reverse(regions[index].steps()));
    let (taken, threads) = (AtomicUsize::new(0), rayon::current_num_threads());
    let batch = policy.view().batch((regions.len() / threads / 2).clamp(1, BATCH));

    let work = |_| {
        let (mut stepper, mut finished) = (Stepper::new(policy), Vec::new());
        // The walks in progress lead `walks`, and `active` holds their regions.
        let (mut walks, mut active) = (vec![Walk::default(); batch], Vec::new());
        while !stop.is_due() {
            while active.len() < batch
                && let Some(&index) = queue.get(taken.fetch_add(1, Ordering::Relaxed))
            {
                walks[active.len()].start(policy.view(), planes.get_plane(&regions[index]), &regions[index]);
                active.push(index);
            }
            if let Some(slot) = walks[..active.len()].iter().position(|walk| walk.choices().is_empty()) {
                finished.push((active.swap_remove(slot), walks[slot].order().to_vec()));
                walks.swap(slot, active.len());
            } else if active.is_empty() {
                break;
            } else {
                stepper.step(&mut walks[..active.len()]);
            }
        }
        finished
    };
    let mut orders: Vec<_> = regions.iter().map(|region| region.current.clone()).collect();
    for (index, order) in
        (0..threads.min(regions.len())).into_par_iter().flat_map_iter(work).collect::<Vec<_>>()
    {
        orders[index] = order;
    }
    orders
}
