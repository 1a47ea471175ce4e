//! Which weights a run writes to its model file, and when it has diverged.
//!
//! The validation gap is a noisy proxy, and the learning rate falls over a run, so the round with the lowest gap is
//! often not the best model. The latest weights are therefore preferred unless they are clearly worse.

use serde::{Deserialize, Serialize};

/// A regression must exceed this many standard errors of the paired differences. The best of many rounds is itself
/// about two standard errors too low.
const MIN_STANDARD_ERRORS: f64 = 4.0;
/// A regression must also exceed this fraction of the best gap. Healthy runs drift by 5% of it.
const MIN_RELATIVE_REGRESSION: f64 = 0.15;
/// It must also exceed this many percentage points, since fine-tuning moves a gap of 1% by a third of itself.
const MIN_ABSOLUTE_REGRESSION: f64 = 0.5;
/// A regression is a divergence if it exceeds both the best gap and this many percentage points.
const MIN_DIVERGENT_REGRESSION: f64 = 5.0;
/// Weights that could not be validated are accepted if their loss is at most this multiple of the last round's.
const MAX_UNVALIDATED_LOSS_RATIO: f32 = 1.1;

/// The gap of each validation case, in percent. Unlike an f64, an f32 is parsed back from JSON exactly.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Gaps(pub Vec<f32>);

/// The progress of a run at the round whose weights had the lowest validation gap.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct BestRound {
    pub round_count: usize,
    pub step_count: u64,
    pub seconds: f64,
    pub is_untrained: bool,
    /// `None` only for untrained weights that there was no time to validate.
    pub gaps: Option<Gaps>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Selection {
    /// `None` until the initial weights have been validated.
    pub best: Option<BestRound>,
    /// Whether the last complete round validated clearly worse than `best`.
    pub has_regressed: bool,
    /// The mean loss of the last complete round.
    pub last_loss: Option<f32>,
    /// The round whose weights this run last wrote to the model file.
    pub written_round: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    Improved,
    WithinNoise,
    Regressed,
    Diverged,
}

pub(super) fn compute_mean(values: &[f32]) -> f64 {
    values.iter().copied().map(f64::from).sum::<f64>() / values.len() as f64
}

impl Gaps {
    pub fn compute_mean(&self) -> f64 {
        compute_mean(&self.0)
    }

    /// Compares the cases that both have one by one, which cancels the cases' differences in difficulty.
    fn compare_with(&self, best: &Self) -> Verdict {
        let differences: Vec<f32> =
            self.0.iter().zip(&best.0).map(|(gap, best_gap)| gap - best_gap).collect();
        let case_count = differences.len() as f64;
        let regression = compute_mean(&differences);
        let squared_deviations = differences.iter().map(|&value| (f64::from(value) - regression).powi(2));
        let standard_error = squared_deviations.sum::<f64>().sqrt() / case_count;
        // A few cases give a large standard error, which must not excuse weights that are worse on all of them.
        let is_worse_on_all = differences.iter().all(|&difference| difference > 0.0);
        let noise = if is_worse_on_all { 0.0 } else { MIN_STANDARD_ERRORS * standard_error };
        let best_gap = best.compute_mean().abs();
        let tolerance = noise.max(MIN_RELATIVE_REGRESSION * best_gap).max(MIN_ABSOLUTE_REGRESSION);
        if regression <= 0.0 {
            Verdict::Improved
        } else if regression <= tolerance {
            Verdict::WithinNoise
        } else if regression <= best_gap.max(MIN_DIVERGENT_REGRESSION) {
            Verdict::Regressed
        } else {
            Verdict::Diverged
        }
    }
}

impl Selection {
    pub fn get_best_gap(&self) -> Option<f64> {
        self.best.as_ref()?.gaps.as_ref().map(Gaps::compute_mean)
    }

    /// Untrained weights are never written, so any round that has not diverged improves on them.
    pub fn judge_round(&self, gaps: &Gaps) -> Verdict {
        let Some(BestRound { gaps: Some(best_gaps), is_untrained, .. }) = &self.best else {
            return Verdict::Improved;
        };
        match gaps.compare_with(best_gaps) {
            verdict if *is_untrained && verdict != Verdict::Diverged => Verdict::Improved,
            verdict => verdict,
        }
    }

    /// Whether the weights of an incomplete round, whose mean loss is `loss`, may be written.
    pub fn accepts_unvalidated(&self, loss: f32) -> bool {
        !self.has_regressed
            && self.last_loss.is_some_and(|last_loss| loss <= MAX_UNVALIDATED_LOSS_RATIO * last_loss)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 100 gaps that alternate between `mean - deviation` and `mean + deviation`.
    fn create_gaps(mean: f32, deviation: f32) -> Gaps {
        Gaps([mean - deviation, mean + deviation].repeat(50))
    }

    #[test]
    fn a_collapse_is_detected_on_three_cases() {
        let best = Gaps(vec![-0.2, -1.0, -4.0, -2.0]);
        assert_eq!(Gaps(vec![0.0; 3]).compare_with(&best), Verdict::Regressed);
    }

    #[test]
    fn a_regression_must_be_both_significant_and_large() {
        for (best_mean, mean, deviation, expected) in [
            (10.0, 9.9, 3.0, Verdict::Improved),
            (10.0, 11.0, 0.0, Verdict::WithinNoise),
            (10.0, 13.0, 10.0, Verdict::WithinNoise),
            (10.0, 13.0, 3.0, Verdict::Regressed),
            (10.0, 21.0, 3.0, Verdict::Diverged),
            (1.0, 1.4, 0.0, Verdict::WithinNoise),
            (0.5, 2.0, 1.0, Verdict::Regressed),
            (-2.0, -1.9, 0.0, Verdict::WithinNoise),
            (-2.0, 0.0, 1.0, Verdict::Regressed),
        ] {
            let actual = create_gaps(mean, deviation).compare_with(&create_gaps(best_mean, 0.0));
            assert_eq!(actual, expected, "{best_mean} to {mean} ± {deviation}");
        }
    }
}
