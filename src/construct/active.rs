//! Efficient active search (Hottung et al. 2022): an added layer is tuned on the one instance being solved.
//!
//! Departure from the paper: the layer is added to each node's row of the table, not to each step's glimpse.
//! It runs on the CPU's threads even beside a GPU, since a step of one instance is too small to fill one.

use std::ops::Range;
use std::sync::Mutex;

use rand::prelude::*;

use super::{Attempt, Construction};
use crate::Result;
use crate::cluster::Cluster;
use crate::nn::{Cpu, Descent, Graph, Pace, Rows, Shard, Weights};
use crate::policy::pointer::{Baseline, PARTS, Pointer, Tables, sample};
use crate::random::stream;

const HIDDEN: usize = 32;
const RATE: f32 = 0.01;
/// The weight of imitating the best trail so far, beside REINFORCE.
const IMITATION: f32 = 0.01;

struct Step<'a, 'b> {
    construction: &'a Construction<'a>,
    table: &'a [f32],
    starts: usize,
    attempt: Mutex<&'a mut Attempt<'b>>,
}

impl Construction<'_> {
    pub(super) fn search(&self, attempt: &mut Attempt, table: &[f32], starts: usize) -> Result<()> {
        let (columns, mut graph, cpu) =
            (PARTS * self.encoder.model.config().width, Graph::default(), Cpu::default());
        let (up, down) = (
            graph.layer("up", [columns, HIDDEN], true, false),
            graph.layer("down", [HIDDEN, columns], true, false),
        );
        let (rows, down) = (graph.input(Rows::NodesPlus(0), columns), graph.spread(down, 0.0));
        let hidden = graph.linear_relu(rows, up);
        graph.linear_onto(rows, hidden, down);

        let mut descent = Descent::new(&cpu, &graph, &Weights::new(graph.initialise(&mut attempt.random)))?;
        let shard = [Step { construction: self, table, starts, attempt: Mutex::new(attempt) }];
        for step in (1..=self.settings.active_search as u64).take_while(|_| !self.stop.is_due()) {
            descent.differentiate(&shard)?;
            descent.step(Pace::new(RATE, step), Cluster::default())?;
        }
        Ok(())
    }
}

impl Shard for Step<'_, '_> {
    fn samples(&self) -> usize {
        1
    }

    fn nodes(&self) -> usize {
        self.table.len() / (PARTS * self.construction.encoder.model.config().width)
    }

    fn input(&self, _: usize) -> &[f32] {
        self.table
    }

    fn loss(&self, _: Range<usize>, values: &[f32], d_table: &mut [f32]) -> Result<f32> {
        let (encoder, mut attempt) =
            (self.construction.encoder, self.attempt.lock().expect("no task panicked"));
        let pointer = Pointer {
            tasks: &[attempt.sight.task],
            tables: Tables { config: encoder.model.config(), values },
            stop: self.construction.stop,
        };
        let baseline = if self.starts > 1 { Baseline::Shared } else { Baseline::Greedy };
        let mut lessons =
            sample(&pointer, baseline, self.starts, [stream(attempt.random.random(), &[])].into_iter())?;
        lessons[0].iter().for_each(|(trail, _)| attempt.consider(trail));
        lessons[0].extend(attempt.best.iter().map(|(_, trail)| (trail.doubted(), -IMITATION)));
        pointer.roll_back(&lessons, None, d_table);
        Ok(0.0)
    }
}
