//! Holding a GPU's encoder and decoder against the CPU's.

use super::{Baseline, DeviceTables, Encoder, GpuPointer, Model, Pointer, Sight, Tables, Task, sample};
use crate::device::{Gpu, Processor};
use crate::nn::{Backend, Cuda};
use crate::problem::{Distribution, Generator};
use crate::random::stream;
use crate::stop::Stop;
use crate::{Error, Result};

/// Tables, and the operands of the decoder's products, have 11 bits of precision on a GPU.
const TABLE_TOLERANCE: f32 = 0.03;
const GRADIENT_TOLERANCE: f32 = 0.01;
/// More than one warp takes.
const ROLLOUTS: usize = 18;
const KL_WEIGHT: f32 = 0.1;

/// Errors are shares of the CPU's norm.
#[derive(Debug)]
pub struct Agreement {
    pub tables: f32,
    pub gradients: f32,
    pub same_trails: usize,
    pub trails: usize,
}

/// Two generated tasks for the model.
pub fn sample_tasks(model: &Model, size: usize) -> Result<Vec<Task>> {
    let generator = Generator {
        route_size: Some(3.0),
        ..Generator::new(model.config().problem, Distribution::Uniform, size)
    };
    (0..2)
        .map(|index| Ok(Task::new(&generator.generate(0, index)?, model.config().split_deliveries)))
        .collect()
}

fn error(ours: &[f32], theirs: &[f32]) -> f32 {
    let (difference, norm) = ours
        .iter()
        .zip(theirs)
        .fold((0.0, 1e-12), |(difference, norm), (a, b)| (difference + (a - b) * (a - b), norm + a * a));
    f32::sqrt(difference / norm)
}

/// Encodes the tasks, samples trails and replays them, alone and under `teacher`. Both decoders read the GPU's
/// tables. Fails if the devices disagree.
pub fn compare(gpu: &Gpu, model: &Model, teacher: Option<&Model>, tasks: &[Task]) -> Result<Agreement> {
    let processor = Processor::only(gpu.clone());
    let cuda = Cuda::new(gpu)?;
    let config = model.config();
    let (plain, tasks): (Vec<_>, Vec<_>) = tasks.iter().map(|task| (Sight::plain(task), task)).unzip();
    let sights: Vec<_> =
        plain.iter().map(|&sight| Sight { prompt: config.prompts.then_some(1), ..sight }).collect();
    let encoder = Encoder::new(model, &processor)?;
    let device_values = encoder.compute_device_tables(&cuda, &sights)?;
    let values = cuda.read(&device_values)?;

    let cpu_decoder =
        Pointer { tasks: &tasks, tables: Tables { config, values: &values }, stop: &Stop::default() };
    let gpu_decoder =
        GpuPointer::new(&cuda, &tasks, DeviceTables { config, values: &device_values, offset: 0 })?;
    let create_rngs = || (0..).map(|task| stream(task, &[]));
    let lessons = sample(&cpu_decoder, Baseline::Greedy, ROLLOUTS, create_rngs())?;
    let gpu_lessons = sample(&gpu_decoder, Baseline::Greedy, ROLLOUTS, create_rngs())?;
    let pairs = lessons.iter().flatten().zip(gpu_lessons.iter().flatten());
    let same_trails = pairs.filter(|(expected, actual)| expected.0.nodes().eq(actual.0.nodes())).count();

    let mut gradient = vec![0.0; values.len()];
    let gpu_gradient = if let Some(teacher) = teacher {
        let config = teacher.config();
        let device_values = &Encoder::new(teacher, &processor)?.compute_device_tables(&cuda, &plain)?;
        cpu_decoder.roll_back(
            &lessons,
            Some((Tables { config, values: &cuda.read(device_values)? }, KL_WEIGHT)),
            &mut gradient,
        );
        gpu_decoder.backpropagate_rollouts(
            &lessons,
            Some((DeviceTables { config, values: device_values, offset: 0 }, KL_WEIGHT)),
        )?
    } else {
        cpu_decoder.roll_back(&lessons, None, &mut gradient);
        gpu_decoder.backpropagate_rollouts(&lessons, None)?
    };

    let found = Agreement {
        tables: error(&encoder.tables(&sights)?, &values),
        gradients: error(&gradient, &cuda.read(&gpu_gradient)?),
        same_trails,
        trails: ROLLOUTS * tasks.len(),
    };
    if found.tables <= TABLE_TOLERANCE
        && found.gradients <= GRADIENT_TOLERANCE
        && 2 * same_trails >= found.trails
    {
        Ok(found)
    } else {
        Err(Error::Failure(format!("the GPU disagrees with the CPU: {found:?}")))
    }
}
