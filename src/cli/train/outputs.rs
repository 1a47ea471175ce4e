//! Protects a trainer's inputs, earlier results and concurrent runs from its outputs.

use std::path::{Path, PathBuf};

use lsolve::io::{OutputLock, check_not_an_input, check_writable, lock_output};
use lsolve::report::check_picture;
use lsolve::train::{CHECKPOINT_EXTENSION, STORE_EXTENSION};
use lsolve::{Error, Result};

use super::Session;

/// The files of a run that depend on its command.
pub(super) struct RunFiles<'a> {
    /// The only input that the model may replace.
    pub initial_model: Option<&'a Path>,
    /// Instances or teachers.
    pub other_inputs: &'a [PathBuf],
    pub has_store: bool,
}

impl Session {
    /// The model, then the files beside it.
    fn list_run_outputs(&self, files: &RunFiles) -> Vec<PathBuf> {
        let extensions = [CHECKPOINT_EXTENSION].into_iter().chain(files.has_store.then_some(STORE_EXTENSION));
        let sidecars = extensions.map(|extension| self.output.with_added_extension(extension));
        [self.output.clone()].into_iter().chain(sidecars).collect()
    }

    pub(super) fn check_inputs_are_safe(&self, files: &RunFiles) -> Result<()> {
        let mut protected: Vec<&Path> = files.other_inputs.iter().map(PathBuf::as_path).collect();
        check_not_an_input(&self.output, &protected)?;
        protected.extend(files.initial_model);
        let outputs = self.list_run_outputs(files);
        outputs[1..].iter().chain(&self.plot).try_for_each(|output| check_not_an_input(output, &protected))
    }

    /// Refuses an output that is an input, that another run writes, or that exists and was not asked to be replaced.
    pub(super) fn lock_outputs(&self, files: &RunFiles) -> Result<Vec<OutputLock>> {
        self.check_inputs_are_safe(files)?;
        let outputs = self.list_run_outputs(files);
        outputs.iter().try_for_each(|output| check_writable(output))?;
        if let Some(plot) = &self.plot {
            check_picture(plot)?;
            check_not_an_input(plot, &outputs.iter().map(PathBuf::as_path).collect::<Vec<_>>())?;
            if outputs.contains(plot) {
                return Err(Error::in_file(plot, "--plot and --output must be different files"));
            }
        }
        let locks =
            outputs.iter().chain(&self.plot).map(|output| lock_output(output)).collect::<Result<_>>()?;
        let existing: Vec<_> =
            outputs.iter().filter(|output| output.exists()).map(|output| output.to_string_lossy()).collect();
        if existing.is_empty() || self.resume || self.overwrite {
            return Ok(locks);
        }
        Err(Error::Input(format!(
            "{}: the output already exists: add --resume to continue its run, or --overwrite to replace it",
            existing.join(", ")
        )))
    }
}
