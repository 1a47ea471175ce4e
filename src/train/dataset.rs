//! The training instances of self-improvement, and writing them to a store.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::cancellation::run_cancellable;
use super::context::{Place, STORE_EXTENSION};
use super::labelled::Labelled;
use crate::io::{Reading, Store, StoreWriter, compute_instance_checksum, instance_files};
use crate::problem::{Generator, Instance, Problem};
use crate::random::Random;
use crate::stop::Stop;
use crate::{Error, Result};

/// Fewer nodes than this leave nothing to learn.
const MIN_NODE_COUNT: usize = 8;

/// Where the training instances come from.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Data {
    Generated {
        generator: Generator,
        count: usize,
    },
    /// A file of one or more instances, or a directory of instance files.
    Files(PathBuf),
}

pub(super) struct Dataset {
    pub data: Data,
    pub problem: Problem,
    /// Of generated instances.
    pub seed: u64,
    /// Of files.
    pub reading: Reading,
    pub place: Place,
}

impl Dataset {
    /// Writes the store, in which each instance is labelled with a plain start that is drawn from `derive_rng(index)`.
    /// Returns `None`, and changes no file, if `stop` falls due first.
    pub fn create_store(
        self,
        derive_rng: impl Fn(usize) -> Random + Send + 'static,
        stop: &Stop,
    ) -> Result<Option<Store>> {
        let path = self.place.beside(STORE_EXTENSION);
        let mut writer = StoreWriter::new(&path)?;
        let task_stop = stop.clone();
        let writer = run_cancellable(stop, move || {
            let mut index = 0;
            self.visit_instances(&task_stop, |instance| {
                let labelled = Labelled::plain(instance, &mut derive_rng(index))?;
                index += 1;
                writer.append_record(&labelled.instance, &labelled.label)
            })?;
            if task_stop.is_due() { Ok(None) } else { writer.sync_records().map(|()| Some(writer)) }
        })?;
        writer.flatten().map(|writer| writer.commit().and_then(|()| Store::open(&path))).transpose()
    }

    /// Whether `store` holds exactly these instances, or `None` if `stop` falls due first.
    pub fn matches_store(self, store: &Store, stop: &Stop) -> Result<Option<bool>> {
        let task_stop = stop.clone();
        let checksums = run_cancellable(stop, move || {
            let mut checksums = Vec::new();
            self.visit_instances(&task_stop, |instance| {
                checksums.push(compute_instance_checksum(&instance));
                Ok(())
            })?;
            Ok(checksums)
        })?;
        let Some(checksums) = checksums.filter(|_| !stop.is_due()) else { return Ok(None) };
        let stored_checksums = (0..store.count())
            .take_while(|_| !stop.is_due())
            .map(|index| Ok(compute_instance_checksum(&store.get(index)?.0)))
            .collect::<Result<Vec<_>>>()?;
        Ok((!stop.is_due()).then(|| checksums == stored_checksums))
    }

    /// Calls `visit` with each instance in turn, until `stop` is due.
    fn visit_instances(&self, stop: &Stop, mut visit: impl FnMut(Instance) -> Result<()>) -> Result<()> {
        match &self.data {
            Data::Generated { generator, count } => {
                for index in (0..*count).take_while(|_| !stop.is_due()) {
                    let instance = generator.generate(self.seed, index)?;
                    self.check_instance(&instance)?;
                    visit(instance)?;
                }
            }
            Data::Files(path) => {
                for file in instance_files(path)?.iter().take_while(|_| !stop.is_due()) {
                    let entries = self.reading.read_all(Some(file), &*self.place.notes)?;
                    for entry in entries.into_iter().take_while(|_| !stop.is_due()) {
                        self.check_instance(&entry.instance).map_err(|cause| Error::in_file(file, cause))?;
                        visit(entry.instance)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Refuses an instance that the store cannot hold whole, or that the network cannot learn from.
    fn check_instance(&self, instance: &Instance) -> Result<()> {
        let Self { problem, .. } = *self;
        let name = &instance.name;
        if instance.problem() != problem || instance.nodes() < MIN_NODE_COUNT {
            return Err(Error::Input(format!(
                "training needs {problem} instances of at least {MIN_NODE_COUNT} nodes, but {name} is a {} of {}",
                instance.problem(),
                instance.nodes()
            )));
        }
        let unsupported_feature = instance
            .special_constraint()
            .or(instance.has_matrix().then_some("a distance matrix"))
            .or((!instance.is_planar()).then_some("a third coordinate"));
        unsupported_feature.map_or(Ok(()), |feature| {
            Err(Error::Input(format!(
                "training needs two coordinates and no constraint but the capacity, but {name} has {feature}"
            )))
        })
    }
}
