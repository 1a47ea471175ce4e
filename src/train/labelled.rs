//! An instance with the best solution known for it.

use crate::Result;
use crate::cluster::Cluster;
use crate::policy::Policy;
use crate::problem::{Cost, Instance, Solution};
use crate::random::Random;
use crate::reconstruct::{Reconstruction, Settings};
use crate::region::Regions;
use crate::solve::{self, Solver};
use crate::spatial::Plane;
use crate::start::Start;
use crate::stop::Stop;

pub struct Labelled {
    pub instance: Instance,
    pub plane: Plane,
    pub label: Solution,
}

impl Labelled {
    pub fn new((instance, label): (Instance, Solution)) -> Self {
        Self { plane: Plane::new(&instance), instance, label }
    }

    /// Labelled with the start that `reconstruct` would pick.
    pub fn plain(instance: Instance, random: &mut Random) -> Result<Self> {
        let plane = Plane::new(&instance);
        Ok(Self { label: Start::Auto.build(&instance, &plane, random)?, instance, plane })
    }

    pub fn cost(&self) -> Cost {
        self.instance.cost(&self.label)
    }

    /// The label after a short search on one thread.
    pub fn polished(&self, seed: u64, stop: &Stop) -> Result<Solution> {
        if stop.is_due() {
            return Ok(self.label.clone());
        }
        let settings = solve::Settings {
            iterations: Some(if self.instance.fleet().is_some() { 30 } else { 3 }),
            workers: 1,
            seed,
        };
        let solver = Solver { instance: &self.instance, settings, guide: None, stop };
        Ok(solver.run(Some(self.label.clone()), |_, _| ())?.solution)
    }

    /// The label after `iterations` of reconstruction.
    pub fn improved(&self, policy: &Policy, iterations: usize, seed: u64, stop: &Stop) -> Result<Solution> {
        Ok(Self::improve_together(&[(self, seed)], policy, iterations, stop)?.remove(0))
    }

    /// The same for several instances, each with its seed. Their regions share batches, which then fill a GPU.
    pub fn improve_together(
        items: &[(&Self, u64)],
        policy: &Policy,
        iterations: usize,
        stop: &Stop,
    ) -> Result<Vec<Solution>> {
        let reconstructions: Vec<_> = items
            .iter()
            .map(|&(item, seed)| Reconstruction {
                instance: &item.instance,
                plane: &item.plane,
                policy,
                settings: Settings { iterations, regions: Regions::Mixed, seed },
                stop,
                cluster: Cluster::default(),
            })
            .collect();
        let starts = items.iter().map(|(item, _)| item.label.clone()).collect();
        Ok(Reconstruction::run_together(&reconstructions, starts, |_| ())?
            .into_iter()
            .map(|outcome| outcome.solution)
            .collect())
    }
}
