//! Holding a GPU's rollouts against the CPU's logits.

use super::cuda::{LaunchOptions, Rollouts};
use super::{Config, GpuDecoder, Model, Scorer, Walk};
use crate::nn::Cpu;
use crate::problem::{Distribution, Generator};
use crate::random::stream;
use crate::region::{Region, Regions, lay_out};
use crate::spatial::Plane;
use crate::start::Start;
use crate::stop::Stop;
use crate::{Error, Result};

/// Half-precision products give a mean error of about 0.001, and now and then twenty times that.
const MEAN_TOLERANCE: f32 = 0.005;
const STEP_TOLERANCE: f32 = 0.25;

#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct Agreement {
    pub steps: usize,
    /// The steps at which the CPU would have chosen the same.
    pub same_choices: usize,
    /// A step's error is the largest difference in a logit, as a share of its largest logit or of 1.
    pub mean_error: f32,
    pub worst_error: f32,
}

/// One iteration's regions on a generated instance of `size` nodes.
pub fn sample_regions(
    &Config { problem, view, .. }: &Config,
    size: usize,
    seed: u64,
) -> Result<(Plane, Vec<Region>)> {
    let generator =
        Generator { route_size: Some(9.0), ..Generator::new(problem, Distribution::Varied, size) };
    let (instance, random) = (generator.generate(seed, seed as usize)?, &mut stream(seed, &[]));
    let plane = Plane::new(&instance);
    let layout = lay_out(&instance, Start::Auto.build(&instance, &plane, random)?);
    let sites = view.sites(problem, Regions::Mixed)?;
    let regions = sites
        .sweep(layout.as_ref(), random)
        .iter()
        .filter_map(|site| site.carve(&plane, layout.as_ref(), random))
        .collect();
    Ok((plane, regions))
}

/// Replays the GPU's steps on the CPU. Fails if a logit differs, or a step is not the best by the GPU's own logits.
pub fn compare(decoder: &GpuDecoder, model: &Model, plane: &Plane, regions: &[Region]) -> Result<Agreement> {
    let planes = decoder.load_planes(vec![plane])?;
    let options = LaunchOptions { records_logits: true, ..LaunchOptions::default() };
    let Rollouts { orders, logits: trace } = decoder.launch(&planes, regions, options, &Stop::default())?()?;
    let cpu = Cpu::default();
    let (mut scorer, mut walk, mut agreement) =
        (Scorer::new(model, &cpu), [Walk::default()], Agreement::default());
    for ((region, order), trace) in regions.iter().zip(orders).zip(&trace) {
        walk[0].start(model.config().view, plane, region);
        let given = walk[0].order().len();
        for (&step, theirs) in order[given..].iter().zip(trace) {
            let ours = scorer.score(&walk).next().expect("one walk was scored");
            let size = ours.logits.iter().fold(1.0, |size, logit| logit.abs().max(size));
            let errors = ours.logits.iter().zip(theirs).map(|(ours, theirs)| (ours - theirs).abs() / size);
            let error = errors.max_by(f32::total_cmp).unwrap_or_default();
            if error.is_nan() || error > STEP_TOLERANCE || ours.with_logits(theirs).best() != step {
                return Err(Error::Failure(format!(
                    "the GPU disagrees with the CPU at step {}: logits differ by {error:.3}",
                    agreement.steps
                )));
            }
            agreement.steps += 1;
            agreement.mean_error += (error - agreement.mean_error) / agreement.steps as f32;
            agreement.same_choices += usize::from(ours.best() == step);
            agreement.worst_error = agreement.worst_error.max(error);
            walk[0].take(step);
        }
    }
    if agreement.mean_error > MEAN_TOLERANCE {
        let error = agreement.mean_error;
        return Err(Error::Failure(format!(
            "the GPU disagrees with the CPU: logits differ by {error:.3} on average"
        )));
    }
    Ok(agreement)
}
