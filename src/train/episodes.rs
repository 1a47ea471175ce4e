//! Batches of fresh instances, whose loss is REINFORCE on the network's own rollouts.

use std::ops::Range;

use rand::prelude::*;
use rayon::prelude::*;

use super::learner::Course;
use super::rl::Recipe;
use crate::Result;
use crate::device::Processor;
use crate::nn::{DeviceOutput, Shard};
use crate::policy::pointer::{
    Config, DeviceTables, Encoder, GpuPointer, Lesson, MIN_PARALLEL_TASKS, Pointer, RolloutDecoder, Sight,
    Tables, Task, sample,
};
use crate::random::{Random, stream};
use crate::stop::Stop;

/// Instances that one CPU task takes. Fixed, so that the thread count changes no result.
const SHARD: usize = 8;
/// Each has a gradient of its own, so the largest batches get larger shards.
const MOST_SHARDS: usize = 256;

pub struct Episodes<'a> {
    pub recipe: &'a Recipe,
    pub config: &'a Config,
    /// Where the decoder runs.
    pub processor: &'a Processor,
    pub rank_count: usize,
    /// A batch has one of these, drawn by its odds, and that teacher's distributions.
    pub teachers: Vec<(&'a Encoder<'a>, f64)>,
    /// The model whose prompts are trained, which picks each instance's.
    pub frozen: Option<&'a Encoder<'a>>,
}

struct Episode<'a> {
    course: &'a Episodes<'a>,
    tasks: Vec<Task>,
    streams: Vec<Random>,
    inputs: [Vec<f32>; 2],
    teacher: Option<&'a Encoder<'a>>,
}

/// Sampled trails, with their weights in the batch's loss.
struct Samples {
    lessons: Vec<Vec<Lesson>>,
    /// The weight of the teacher's KL at each step.
    kl_weight: f32,
    /// Their part of the batch's mean length, which is what the gradient lowers.
    loss: f32,
}

impl Episodes<'_> {
    /// On a GPU, each rank has one shard, whose rollouts are one launch.
    fn shard_size(&self) -> usize {
        if self.processor.is_gpu() {
            self.recipe.batch.div_ceil(self.rank_count)
        } else {
            SHARD.max(self.recipe.batch / MOST_SHARDS)
        }
    }
}

impl Course for Episodes<'_> {
    fn shards(&self) -> usize {
        self.recipe.batch.div_ceil(self.shard_size())
    }

    fn shard(&self, step: u64, index: usize) -> Result<impl Shard + Send> {
        let (Self { recipe, config, .. }, random) = (self, &mut stream(self.recipe.seed, &[step]));
        let size = config.draw_size(random);
        let teacher =
            self.teachers.choose_weighted(random, |teacher| teacher.1).ok().map(|teacher| teacher.0);
        let layouts = &teacher.map_or(*config, |teacher| teacher.model.config()).distributions;
        let items = index * self.shard_size()..recipe.batch.min((index + 1) * self.shard_size());
        let mut streams: Vec<_> = items.map(|item| stream(recipe.seed, &[step, item as u64])).collect();
        let task = |random: &mut Random| {
            Ok(Task::new(&recipe.instance(size, layouts, random)?, config.split_deliveries))
        };
        let tasks: Vec<_> =
            streams.par_iter_mut().with_min_len(MIN_PARALLEL_TASKS).map(task).collect::<Result<_>>()?;

        let mut sights: Vec<_> = tasks.iter().map(Sight::plain).collect();
        if let Some(frozen) = self.frozen {
            for (sight, feature) in sights.iter_mut().zip(frozen.features(&tasks.iter().collect::<Vec<_>>())?)
            {
                sight.prompt = Some(frozen.model.nearest_prompts(&feature)[0]);
            }
        }
        Ok(Episode { course: self, inputs: Sight::inputs(&sights), tasks, streams, teacher })
    }
}

impl Shard for Episode<'_> {
    fn samples(&self) -> usize {
        self.tasks.len()
    }

    fn nodes(&self) -> usize {
        self.tasks[0].nodes()
    }

    fn input(&self, index: usize) -> &[f32] {
        &self.inputs[index]
    }

    fn loss(&self, samples: Range<usize>, values: &[f32], d_tables: &mut [f32]) -> Result<f32> {
        let tasks: Vec<_> = self.tasks[samples.clone()].iter().collect();
        let pointer = Pointer {
            tasks: &tasks,
            tables: Tables { config: self.course.config, values },
            stop: &Stop::default(),
        };
        let Samples { lessons, kl_weight, loss } = self.sample_trails(&pointer, samples)?;
        let teacher_values =
            self.teacher.map(|teacher| teacher.tables(&get_plain_sights(&tasks))).transpose()?;
        let teacher = self.teacher.zip(teacher_values.as_deref());
        let teacher =
            teacher.map(|(teacher, values)| (Tables { config: teacher.model.config(), values }, kl_weight));
        pointer.roll_back(&lessons, teacher, d_tables);
        Ok(loss)
    }

    fn compute_loss_on_device(&self, samples: Range<usize>, output: DeviceOutput) -> Result<Option<f32>> {
        let DeviceOutput { cuda, values, gradient, offset } = output;
        let tasks: Vec<_> = self.tasks[samples.clone()].iter().collect();
        let pointer =
            GpuPointer::new(cuda, &tasks, DeviceTables { config: self.course.config, values, offset })?;
        let Samples { lessons, kl_weight, loss } = self.sample_trails(&pointer, samples)?;
        let teacher_values = self
            .teacher
            .map(|teacher| teacher.compute_device_tables(cuda, &get_plain_sights(&tasks)))
            .transpose()?;
        let teacher = self.teacher.zip(teacher_values.as_ref());
        let teacher = teacher.map(|(teacher, values)| {
            (DeviceTables { config: teacher.model.config(), values, offset: 0 }, kl_weight)
        });
        cuda.narrow_gradient(&pointer.backpropagate_rollouts(&lessons, teacher)?, gradient, offset)?;
        Ok(Some(loss))
    }
}

impl Episode<'_> {
    fn sample_trails(&self, pointer: &dyn RolloutDecoder, samples: Range<usize>) -> Result<Samples> {
        let recipe = self.course.recipe;
        let mut lessons =
            sample(pointer, recipe.baseline, recipe.rollouts, self.streams[samples].iter().cloned())?;
        let trail_count = lessons[0].len() as f32;
        let task_weight = 1.0 / recipe.batch as f32;
        let reinforce_weight = if self.teacher.is_some() { 0.5 * task_weight } else { task_weight };
        lessons.iter_mut().flatten().for_each(|(_, weight)| *weight *= reinforce_weight);
        let sum_lengths = |(task, own): (&&Task, &Vec<Lesson>)| {
            own.iter().map(|(trail, _)| task.length(trail)).sum::<f32>()
        };
        let lengths: Vec<_> = pointer
            .get_tasks()
            .par_iter()
            .zip(&lessons)
            .with_min_len(MIN_PARALLEL_TASKS)
            .map(sum_lengths)
            .collect();
        Ok(Samples {
            lessons,
            // A mean over the steps. Their sum would drown REINFORCE, which lets a student pass its teachers.
            kl_weight: reinforce_weight / (trail_count * self.nodes() as f32),
            loss: lengths.iter().sum::<f32>() * task_weight / trail_count,
        })
    }
}

fn get_plain_sights<'a>(tasks: &[&'a Task]) -> Vec<Sight<'a>> {
    tasks.iter().map(|task| Sight::plain(task)).collect()
}
