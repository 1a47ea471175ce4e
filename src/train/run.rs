//! The loop that all trainers share: rounds under a budget, each validated, saved and reported.
//!
//! A checkpoint holds the finished part of an incomplete round too, so that an interruption changes no result.

use std::time::{Duration, Instant};

use super::cancellation::Cancellable;
use super::checkpoint::{self, Checkpoint, RoundProgress, State, TrainerState};
use super::context::{Budget, CHECKPOINT_EXTENSION, InitialModel, Overrides, Place, Round, Summary};
use super::learner::{Course, Learner};
use super::selection::{BestRound, Gaps, Selection, Verdict};
use crate::device::Processor;
use crate::nn::{Architecture, Buffer, Weighted, Weights};
use crate::problem::Problem;
use crate::stop::Stop;
use crate::{Error, Result};

/// Learning ends this multiple of the last validation's duration before the time limit.
const VALIDATION_TIME_MARGIN: f64 = 1.25;
/// The largest fraction of the time limit that is set aside for a validation which the run can do without.
const MAX_OPTIONAL_VALIDATION_FRACTION: f64 = 0.1;
/// The learning rate falls linearly with the budget, by this fraction.
const RATE_DECAY: f32 = 0.99;

/// The parts of a round that differ between the training methods.
pub(super) trait Trainer<N, S> {
    /// A round whose mean loss is higher has diverged.
    const MAX_LOSS: f32;

    /// Does what `run.state.current_round` lacks, until `stop` is due.
    fn train_round(&mut self, run: &mut Run<N, S>, stop: &Stop) -> Result<()>;

    /// Validates the averaged weights. Returns `None` if `stop` falls due first.
    fn validate_model(&self, run: &Run<N, S>, stop: &Stop) -> Result<Option<Gaps>>;

    /// Advances `state` to the next round.
    fn complete_round(&self, state: &mut S, gaps: &Gaps);
}

/// `S` is what the trainer keeps in the checkpoint.
pub(super) struct Run<N, S> {
    pub place: Place,
    pub learner: Learner<N>,
    pub state: State<S>,
    /// The weights of `state.selection.best`.
    best_weights: Buffer,
    /// The run's clock at `place.started`.
    initial_seconds: f64,
}

impl<N: Architecture, S: TrainerState> Run<N, S> {
    /// Writes the first checkpoint.
    pub fn start(place: Place, initial: InitialModel<N>, trainer_state: S, budget: Budget) -> Result<Self> {
        let state = State {
            own: trainer_state,
            budget,
            cold: initial.is_untrained,
            rounds: 0,
            seconds: 0.0,
            initial_model: initial.path,
            current_round: RoundProgress::default(),
            selection: Selection::default(),
            validation_seconds: 0.0,
        };
        let best_weights = initial.model.weights.clone();
        let mut run =
            Self { place, learner: Learner::new(initial.model), state, best_weights, initial_seconds: 0.0 };
        run.save_checkpoint().map(|()| run)
    }

    /// Loads the last checkpoint, and writes nothing.
    pub fn resume(place: Place, problem: Option<Problem>, overrides: Overrides) -> Result<Self> {
        let path = place.beside(CHECKPOINT_EXTENSION);
        let Checkpoint::<N, S> { learner, best_weights, state } = checkpoint::load(&path)?;
        let stored_problem = learner.network.problem();
        if let Some(problem) = problem.filter(|&problem| problem != stored_problem) {
            return Err(Error::in_file(
                &path,
                format!("this run is for {stored_problem}, not for {problem}"),
            ));
        }
        let mut run = Self { place, learner, best_weights, initial_seconds: state.seconds, state };
        run.state.budget = overrides.budget.unwrap_or(run.state.budget);
        if let Some(rate) = overrides.rate {
            let previous_rate = std::mem::replace(run.state.own.get_rate_mut(), rate);
            if rate < previous_rate && run.state.selection.has_regressed {
                run.restore_best_round();
                run.print_note(format!("continuing from round {}, which validated best", run.state.rounds));
            }
        }
        Ok(run)
    }

    /// Trains until the budget is spent or a signal arrives, and calls `report` after each round.
    /// `create_trainer` returns `None` if the deadline that it is given comes first.
    pub fn train<T: Trainer<N, S>>(
        &mut self,
        create_trainer: impl FnOnce(&Self, &Stop) -> Result<Option<T>>,
        mut report: impl FnMut(&Round),
    ) -> Result<Summary> {
        if self.spent() >= 1.0 {
            self.print_note("the run is at its limit: a higher --rounds or --time-limit continues it".into());
        } else if let Some(mut trainer) = create_trainer(self, &self.create_deadline(0.0))?
            && self.validate_initial_weights(&trainer)?
        {
            while self.spent() < 1.0 && self.run_round(&mut trainer, &mut report)? {}
        }
        self.finish_run()
    }

    /// Sets the baseline that the first round is compared with. Returns whether training can begin.
    fn validate_initial_weights(&mut self, trainer: &impl Trainer<N, S>) -> Result<bool> {
        if self.state.selection.best.is_some() {
            return Ok(true);
        }
        let time_limit = self.state.budget.seconds.filter(|_| self.state.cold);
        let timeout =
            time_limit.map(|seconds| Duration::from_secs_f64(MAX_OPTIONAL_VALIDATION_FRACTION * seconds));
        let gaps = self.validate_model(trainer, &self.create_deadline(0.0).within(timeout))?;
        match &gaps {
            Some(gaps) => self.print_note(format!("initial validation gap {:.2}%", gaps.compute_mean())),
            None if self.state.cold && !self.place.is_interrupted() => {}
            None => return Ok(false),
        }
        self.record_best_round(gaps);
        Ok(true)
    }

    /// Returns whether the round was completed.
    fn run_round<T: Trainer<N, S>>(
        &mut self,
        trainer: &mut T,
        report: &mut impl FnMut(&Round),
    ) -> Result<bool> {
        let deadline = self.create_deadline(self.estimate_validation_reserve());
        if self.place.is_due(&deadline) {
            return Ok(false);
        }
        trainer.train_round(self, &deadline)?;
        let Some(loss) = self.state.current_round.get_mean_loss() else { return Ok(false) };
        if !loss.is_finite() || loss > T::MAX_LOSS || !self.has_finite_weights() {
            report(&self.describe_round(loss, None));
            return self.abort_diverged_run(&format!("the loss is {loss:.3e}"));
        }
        let Some(gaps) = self.validate_model(trainer, &self.create_deadline(0.0))? else {
            if !self.place.is_interrupted() {
                report(&self.describe_round(loss, None));
            }
            return Ok(false);
        };
        let round = self.describe_round(loss, Some(&gaps));
        let verdict = self.state.selection.judge_round(&gaps);
        if verdict == Verdict::Diverged && !self.place.keep_latest {
            report(&round);
            let best_gap = self.state.selection.get_best_gap().unwrap_or_default();
            let gap = gaps.compute_mean();
            return self
                .abort_diverged_run(&format!("the validation gap rose from {best_gap:.2}% to {gap:.2}%"));
        }
        trainer.complete_round(&mut self.state.own, &gaps);
        self.record_round(loss, gaps, verdict);
        self.save_files()?;
        report(&round);
        Ok(true)
    }

    /// Takes those of the round's `step_count` optimiser steps that are not yet taken, while `stop` leaves time.
    pub fn learn(
        &mut self,
        processor: &Processor,
        course: &impl Course,
        step_count: usize,
        initial_rate: f32,
        stop: &Stop,
    ) -> Result<()> {
        let State { budget, rounds, current_round, .. } = self.state;
        let Place { cluster, started, .. } = self.place;
        let initial_seconds = self.initial_seconds;
        let mut step_started = Instant::now();
        let rates = (current_round.step_count..step_count).map_while(|step| {
            // A step that would end after the deadline is not begun.
            let step_duration = std::mem::replace(&mut step_started, Instant::now()).elapsed();
            let has_time =
                !stop.is_due() && stop.time_left().is_none_or(|time_left| time_left > step_duration);
            let seconds = initial_seconds + started.elapsed().as_secs_f64();
            let progress = budget.compute_progress(seconds, rounds as f64 + step as f64 / step_count as f64);
            let rates =
                cluster.gather(has_time.then_some(initial_rate * (1.0 - RATE_DECAY * progress as f32)));
            rates[0].filter(|_| !rates.contains(&None))
        });
        // A failed step would leave the other ranks waiting for its gradient, or make a GPU fall back to the CPU.
        let losses = if cluster.size() > 1 || processor.is_gpu() {
            self.learner.fit(processor, cluster, course, rates)?
        } else {
            match self.learner.fit(processor, cluster, &Cancellable { inner: course, stop }, rates) {
                // Cancelled while the first batch was drawn.
                Err(_) if stop.is_due() => Vec::new(),
                losses => losses?,
            }
        };
        for loss in losses {
            self.state.current_round.step_count += 1;
            self.state.current_round.loss_sum += loss;
        }
        Ok(())
    }

    fn validate_model(&mut self, trainer: &impl Trainer<N, S>, deadline: &Stop) -> Result<Option<Gaps>> {
        let started = Instant::now();
        let gaps = if self.place.is_due(deadline) { None } else { trainer.validate_model(self, deadline)? };
        // A validation that was cut short gives only a lower bound.
        let lower_bound = if gaps.is_some() { 0.0 } else { self.state.validation_seconds };
        self.state.validation_seconds = started.elapsed().as_secs_f64().max(lower_bound);
        Ok(gaps)
    }

    /// The seconds to leave for the last validation. Only the first round from a trained model cannot do without it.
    fn estimate_validation_reserve(&self) -> f64 {
        let seconds = VALIDATION_TIME_MARGIN * self.state.validation_seconds;
        let is_optional = self.state.cold || self.state.selection.last_loss.is_some();
        let time_limit = self.state.budget.seconds.filter(|_| is_optional);
        time_limit.map_or(seconds, |limit| seconds.min(MAX_OPTIONAL_VALIDATION_FRACTION * limit))
    }

    fn has_finite_weights(&self) -> bool {
        let Weights { current, mean, square, average } = &self.learner.weights;
        [current, mean, square, average].iter().all(|buffer| buffer.iter().all(|value| value.is_finite()))
    }

    fn describe_round(&self, loss: f32, gaps: Option<&Gaps>) -> Round {
        let round = self.state.rounds + 1;
        let seconds = self.get_seconds();
        let progress = self.state.budget.compute_progress(seconds, round as f64);
        Round {
            round,
            seconds,
            seconds_left: seconds * (progress.recip() - 1.0),
            samples: self.learner.steps * self.state.own.get_batch_size() as u64,
            loss,
            label_gain: self.state.current_round.label_gain,
            validation_gap: gaps.map(Gaps::compute_mean),
        }
    }

    fn record_round(&mut self, loss: f32, gaps: Gaps, verdict: Verdict) {
        self.state.rounds += 1;
        self.state.cold = false;
        self.state.current_round = RoundProgress::default();
        self.state.selection.last_loss = Some(loss);
        self.state.selection.has_regressed = matches!(verdict, Verdict::Regressed | Verdict::Diverged);
        if verdict == Verdict::Improved {
            self.record_best_round(Some(gaps));
        }
    }

    fn record_best_round(&mut self, gaps: Option<Gaps>) {
        self.best_weights = self.learner.weights.average.clone();
        self.state.selection.best = Some(BestRound {
            round_count: self.state.rounds,
            step_count: self.learner.steps,
            seconds: self.get_seconds(),
            is_untrained: self.state.cold,
            gaps,
        });
    }

    /// Returns to the best weights, without optimiser moments, and to the budget that was left at their round.
    fn restore_best_round(&mut self) {
        let Some(best) = &self.state.selection.best else { return };
        self.learner.weights = Weights::new(self.best_weights.clone());
        self.learner.steps = best.step_count;
        self.initial_seconds += best.seconds - self.get_seconds();
        self.state.rounds = best.round_count;
        self.state.cold = best.is_untrained;
        self.state.current_round = RoundProgress::default();
        self.state.selection.has_regressed = false;
        self.state.selection.last_loss = None;
    }

    fn abort_diverged_run(&mut self, symptom: &str) -> Result<bool> {
        let round = self.state.rounds + 1;
        self.restore_best_round();
        self.save_files()?;
        let rate = *self.state.own.get_rate_mut();
        Err(Error::Failure(format!(
            "training diverged in round {round}: {symptom}. {}. To continue from the best weights, give --resume and a --rate below {rate}",
            self.describe_model_file()
        )))
    }

    fn finish_run(&mut self) -> Result<Summary> {
        self.save_files()?;
        let is_interrupted = self.place.is_interrupted();
        let Selection { written_round, has_regressed, .. } = self.state.selection;
        let cause = match written_round {
            Some(model_round) if model_round > 0 || is_interrupted => {
                if model_round < self.state.rounds {
                    let model_file = self.describe_model_file();
                    self.print_note(format!("{model_file}, which validated clearly better than the latest; --resume --keep-latest writes those"));
                }
                return Ok(Summary { model_round, is_interrupted });
            }
            _ if has_regressed => {
                "the trained weights validate worse than the initial ones: --resume with a lower --rate trains again, and --resume --keep-latest writes them anyway"
            }
            _ if self.learner.steps == 0 => {
                "the run ended before its first training step: continue it with --resume and enough --time-limit"
            }
            _ => {
                "the run ended before its first round was validated: continue it with --resume and enough --time-limit"
            }
        };
        Err(Error::Failure(format!("{cause}. {}", self.describe_model_file())))
    }

    fn describe_model_file(&self) -> String {
        let path = self.place.model.display();
        match self.state.selection.written_round {
            None => format!("{path} was not written"),
            Some(0) => format!("{path} holds the initial weights"),
            Some(round) => format!("{path} holds the weights of round {round}"),
        }
    }

    /// The weights that belong in the model file and their round, or `None` to leave the file as it is.
    fn select_weights(&self) -> Option<(&Buffer, usize)> {
        let State { selection, rounds, cold, current_round, .. } = &self.state;
        let partial_loss = current_round.get_mean_loss();
        let is_latest_accepted = self.place.keep_latest
            || partial_loss
                .map_or(!selection.has_regressed, |loss| *cold || selection.accepts_unvalidated(loss));
        let file_exists = self.place.model.exists();
        let is_file_from_this_run = file_exists && selection.written_round.is_some();
        let (weights, round) = if is_latest_accepted {
            (&self.learner.weights.average, rounds + usize::from(partial_loss.is_some()))
        } else if partial_loss.is_some() && is_file_from_this_run {
            return None;
        } else {
            (&self.best_weights, selection.best.as_ref()?.round_count)
        };
        // Random weights are never written, and the initial weights replace only this run's own output.
        let is_initial = round == 0 && (self.learner.steps == 0 || !is_latest_accepted);
        (!is_initial || (!cold && (is_file_from_this_run || !file_exists))).then_some((weights, round))
    }

    /// The model comes first, so that it is never older than the checkpoint.
    fn save_files(&mut self) -> Result<()> {
        self.state.selection.written_round = self.place.cluster.lead(|| {
            let Some((weights, round)) = self.select_weights() else {
                return Ok(self.state.selection.written_round);
            };
            let model = Weighted { network: self.learner.network.clone(), weights: weights.clone() };
            model.save(&self.place.model).map(|()| Some(round))
        })?;
        self.save_checkpoint()
    }

    fn save_checkpoint(&mut self) -> Result<()> {
        self.state.seconds = self.get_seconds();
        let path = self.place.beside(CHECKPOINT_EXTENSION);
        self.place.cluster.lead(|| checkpoint::save(&path, &self.learner, &self.best_weights, &self.state))
    }

    fn print_note(&self, note: String) {
        (self.place.notes)(note);
    }

    fn get_seconds(&self) -> f64 {
        self.initial_seconds + self.place.started.elapsed().as_secs_f64()
    }

    /// Due at a signal, or `reserve_seconds` before the time limit.
    pub fn create_deadline(&self, reserve_seconds: f64) -> Stop {
        self.place.create_deadline(
            self.state.budget.seconds.map(|limit| limit - self.initial_seconds - reserve_seconds),
        )
    }

    /// The fraction of the budget that is used, by the leader's clock.
    pub fn spent(&self) -> f64 {
        self.place
            .cluster
            .agree(self.state.budget.compute_progress(self.get_seconds(), self.state.rounds as f64))
    }
}
