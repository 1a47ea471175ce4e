//! Running the encoder forward, on either device.

use std::sync::Mutex;

use super::{
    DeviceTables, GpuPointer, Model, PARTS, PROMPTS, Pointer, RolloutDecoder, Tables, Task, compare,
    sample_tasks,
};
use crate::Result;
use crate::device::Processor;
use crate::nn::{Architecture, Backend, Buffer, Cpu, Cuda, Graph, Role, Tape, Tensor};
use crate::stop::Stop;

/// Node rows in one pass on the CPU, few enough to stay in its cache; and numbers in one pass on a GPU's tables.
const CPU_ROWS: usize = 160;
const GPU_NUMBERS: usize = 1 << 24;

/// One way to show a task to the encoder.
#[derive(Clone, Copy)]
pub struct Sight<'a> {
    pub task: &'a Task,
    pub symmetry: usize,
    pub prompt: Option<usize>,
}

pub struct Encoder<'a> {
    pub model: &'a Model,
    pub processor: Processor,
    /// With the weights on it.
    gpu: Option<(Cuda, Tensor)>,
    /// The CPU's buffers between passes. Fresh ones would spend a third of the time on page faults.
    spares: Mutex<Vec<Vec<Buffer>>>,
}

impl<'a> Sight<'a> {
    pub fn plain(task: &'a Task) -> Self {
        Self { task, symmetry: 0, prompt: None }
    }

    /// The graph's inputs: the nodes' features, and a one-hot choice of prompts.
    pub fn inputs(sights: &[Self]) -> [Vec<f32>; 2] {
        let mut features = Vec::new();
        sights.iter().for_each(|sight| sight.task.describe(sight.symmetry, &mut features));
        let choices = sights
            .iter()
            .filter_map(|sight| sight.prompt)
            .flat_map(|own| (0..PROMPTS).map(move |prompt| f32::from(prompt == own)));
        [features, choices.collect()]
    }
}

impl<'a> Encoder<'a> {
    pub fn new(model: &'a Model, processor: &Processor) -> Result<Self> {
        let gpu = processor.on_gpu(|gpu| {
            let (cuda, mut weights) = (Cuda::new(gpu)?, Tensor::default());
            cuda.write(&mut weights, Role::Master, &[&model.weights])?;
            // Other streams read the weights.
            gpu.synchronize()?;
            Ok((cuda, weights))
        })?;
        Ok(Self { model, processor: processor.clone(), gpu, spares: Mutex::default() })
    }

    /// Uses a GPU only if it agrees with the CPU on a small batch.
    pub fn checked(model: &'a Model, processor: &Processor) -> Result<Self> {
        processor.on_gpu(|gpu| compare(gpu, model, None, &sample_tasks(model, 10)?))?;
        Self::new(model, processor)
    }

    /// How many sights of this size are best taken at once.
    pub fn batch(&self, nodes: usize) -> usize {
        let rows = if self.processor.is_gpu() {
            GPU_NUMBERS / (PARTS * self.model.config().width)
        } else {
            CPU_ROWS
        };
        (rows / nodes).max(1)
    }

    /// The tables of sights of one size, which all have a prompt or all have none. They are computed on the CPU.
    pub fn tables(&self, sights: &[Sight]) -> Result<Vec<f32>> {
        self.run_on_cpu(sights, |tape| Ok(self.forward(tape, &self.model.weights, sights)?.to_vec()))
    }

    /// The same tables on the stream of `cuda`, which must be synchronised before the encoder is dropped.
    pub fn compute_device_tables(&self, cuda: &Cuda, sights: &[Sight]) -> Result<Tensor> {
        let (_, weights) = self.gpu.as_ref().expect("the encoder is on the GPU");
        let mut tape = Tape::for_inference(self.get_graph(sights), cuda);
        self.forward(&mut tape, weights, sights)?;
        Ok(tape.into_output())
    }

    /// Calls `work` with the decoder of some sights, whose tables stay on the encoder's device. If a GPU fails and
    /// the CPU takes over, `work` is called again. `stop` cuts the CPU's rollouts short.
    pub fn with_decoder<T>(
        &self,
        sights: &[Sight],
        stop: &Stop,
        mut work: impl FnMut(&dyn RolloutDecoder) -> Result<T>,
    ) -> Result<T> {
        let config = self.model.config();
        let tasks: Vec<_> = sights.iter().map(|sight| sight.task).collect();
        let gpu_result = self.run_on_gpu(|cuda, _| {
            let values = &self.compute_device_tables(cuda, sights)?;
            work(&GpuPointer::new(cuda, &tasks, DeviceTables { config, values, offset: 0 })?)
        })?;
        gpu_result.map_or_else(
            || {
                work(&Pointer {
                    tasks: &tasks,
                    tables: Tables { config, values: &self.tables(sights)? },
                    stop,
                })
            },
            Ok,
        )
    }

    /// For each of some tasks of one size: the mean over its nodes of what enters each layer's last norm.
    pub fn features(&self, tasks: &[&Task]) -> Result<Vec<Vec<f32>>> {
        let sights: Vec<_> = tasks.iter().map(|task| Sight::plain(task)).collect();
        let gpu_moments = self.run_on_gpu(|cuda, weights| {
            self.compute_moments(&mut Tape::for_inference(self.get_graph(&sights), cuda), weights, &sights)
        })?;
        let compute_on_cpu =
            || self.run_on_cpu(&sights, |tape| self.compute_moments(tape, &self.model.weights, &sights));
        let moments = gpu_moments.map_or_else(compute_on_cpu, Ok)?;
        let width = self.model.config().width;
        let feature = |task: usize| {
            moments
                .chunks_exact(2 * width)
                .skip(task)
                .step_by(tasks.len())
                .flat_map(|layer| &layer[..width])
                .copied()
                .collect()
        };
        Ok((0..tasks.len()).map(feature).collect())
    }

    fn get_graph(&self, sights: &[Sight]) -> &Graph {
        if sights[0].prompt.is_some() { self.model.network.graph() } else { &self.model.network.plain }
    }

    /// Gives `work` a stream of its own, and the weights. `None` means that the CPU must do the work.
    fn run_on_gpu<T>(&self, work: impl FnOnce(&Cuda, &Tensor) -> Result<T>) -> Result<Option<T>> {
        let Some((cuda, weights)) = &self.gpu else { return Ok(None) };
        self.processor.on_gpu(|_| work(&cuda.acquire_stream()?, weights))
    }

    fn run_on_cpu<T>(&self, sights: &[Sight], work: impl FnOnce(&mut Tape) -> T) -> T {
        let (cpu, spares) = (Cpu::default(), || self.spares.lock().expect("no task panicked"));
        let mut tape = Tape::for_inference(self.get_graph(sights), &cpu);
        let mut spare = spares().pop().unwrap_or_default();
        tape.trade(&mut spare);
        let result = work(&mut tape);
        tape.trade(&mut spare);
        spares().push(spare);
        result
    }

    fn forward<'t, B: Backend>(
        &self,
        tape: &'t mut Tape<B>,
        weights: &B::Buffer,
        sights: &[Sight],
    ) -> Result<&'t B::Buffer> {
        for (input, values) in tape.graph.inputs().zip(Sight::inputs(sights)) {
            tape.load(input, sights.len(), sights[0].task.nodes(), &[&values])?;
        }
        tape.forward(weights)
    }

    /// The norms' moments, as [layers, sights, 2, width].
    fn compute_moments<B: Backend>(
        &self,
        tape: &mut Tape<B>,
        weights: &B::Buffer,
        sights: &[Sight],
    ) -> Result<Vec<f32>> {
        self.forward(tape, weights, sights)?;
        Ok(self
            .model
            .network
            .norms
            .iter()
            .map(|&norm| tape.moments(norm))
            .collect::<Result<Vec<_>>>()?
            .concat())
    }
}
