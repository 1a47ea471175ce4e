//! How much work a run, and one thread's part of a sweep, may still do.

use std::time::{Duration, Instant};

use crate::random::{Random, stream};
use crate::stop::Stop;

/// A run, as its next sweep sees it.
#[derive(Clone, Debug)]
pub struct Schedule {
    pub seed: u64,
    /// How many parts a sweep works on at once.
    pub workers: usize,
    pub iteration: usize,
    /// `None` if only the clock ends the run, so that it need not repeat exactly.
    pub iterations: Option<usize>,
    pub started: Instant,
    pub stop: Stop,
}

impl Schedule {
    /// The share of the run that is over, by whichever limit is nearest.
    pub fn spent(&self, exhaustion: f64) -> f64 {
        let elapsed = self.started.elapsed().as_secs_f64();
        let shares = [
            self.stop.time_left().map(|left| elapsed / (elapsed + left.as_secs_f64())),
            self.iterations.map(|limit| self.iteration as f64 / limit as f64),
            (self.stop.is_due() || self.iterations == Some(0)).then_some(1.0),
        ];
        shares.into_iter().flatten().fold(exhaustion, f64::max).min(1.0)
    }

    pub fn random(&self, path: &[usize]) -> Random {
        stream(self.seed, &[self.iteration].iter().chain(path).map(|&part| part as u64).collect::<Vec<_>>())
    }

    /// For parts that run at the same time, each for at most `share` of the time left.
    pub(super) fn shift(&self, share: f64) -> Shift {
        let length = self.stop.time_left().map(|left| left.mul_f64(share.min(1.0)));
        Shift {
            started: Instant::now(),
            length,
            run: self.stop.clone(),
            over: self.iterations.is_none().then(Stop::default),
        }
    }
}

pub(super) struct Shift {
    started: Instant,
    length: Option<Duration>,
    run: Stop,
    /// Requested by the first part to finish, so that no thread idles.
    over: Option<Stop>,
}

impl Shift {
    /// Due when `share` of the parts' time is over.
    pub fn until(&self, share: f64) -> Stop {
        self.run
            .within(self.length.map(|length| length.mul_f64(share).saturating_sub(self.started.elapsed())))
    }

    /// The share of the parts' time that is over: 1 or more at its end.
    pub fn time_spent(&self) -> f64 {
        if self.run.is_requested() {
            1.0
        } else {
            self.length.map_or(0.0, |length| self.started.elapsed().div_duration_f64(length).min(1.0))
        }
    }

    /// The same for a part that also has a quota of moves.
    pub fn spent(&self, done: usize, quota: usize) -> f64 {
        if done >= quota {
            self.over.iter().filter(|_| quota > 0).for_each(Stop::request);
        }
        if done >= quota || self.over.as_ref().is_some_and(Stop::is_requested) {
            1.0
        } else {
            self.time_spent().max(done as f64 / quota as f64)
        }
    }
}
