//! The supervised loss.

/// The weight of log² Σ exp(logit). Nothing else holds the logits' common level, which would drift without bound.
const ANCHOR: f32 = 1e-4;

/// −log of the softmax's mass on the targets, plus the anchor. Logits of −∞ are masked.
/// Writes the gradient times `weight`.
pub fn cross_entropy(
    logits: &[f32],
    is_target: impl Fn(usize) -> bool,
    weight: f32,
    d_logits: &mut [f32],
) -> f32 {
    let all = Softmax::new(logits.iter().copied());
    let targets =
        Softmax::new((0..logits.len()).filter(|&index| is_target(index)).map(|index| logits[index]));
    let level = all.log_total();
    for (index, (&logit, d_logit)) in logits.iter().zip(d_logits).enumerate() {
        let wanted = if is_target(index) { targets.share(logit) } else { 0.0 };
        *d_logit = weight * (all.share(logit) * (1.0 + 2.0 * ANCHOR * level) - wanted);
    }
    level - targets.log_total() + ANCHOR * level * level
}

struct Softmax {
    highest: f32,
    total: f32,
}

impl Softmax {
    fn new(logits: impl Iterator<Item = f32> + Clone) -> Self {
        let highest = logits.clone().fold(f32::NEG_INFINITY, f32::max);
        Self { highest, total: logits.map(|logit| (logit - highest).exp()).sum() }
    }

    /// Cut to zero when tiny, which keeps slow subnormals out of the backward pass.
    fn share(&self, logit: f32) -> f32 {
        if logit - self.highest < -25.0 { 0.0 } else { (logit - self.highest).exp() / self.total }
    }

    fn log_total(&self) -> f32 {
        self.highest + self.total.ln()
    }
}
