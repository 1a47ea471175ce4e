//! Refuses a flag that contradicts the run that `--resume` continues.

use std::path::Path;

use lsolve::problem::Generator;
use lsolve::train::identify_model_file;
use lsolve::{Error, Result};
use serde::Serialize;

use crate::cli::generate::FleetFlags;

/// Accepts a flag that was not given, or whose value is the checkpoint's.
pub(super) fn check_unchanged<T: PartialEq + Serialize>(
    flag: &str,
    given: Option<T>,
    stored: impl Into<Option<T>>,
) -> Result<()> {
    let stored = stored.into();
    let Some(given) = given.filter(|given| Some(given) != stored.as_ref()) else { return Ok(()) };
    let format_value = |value: &T| serde_json::to_string(value).unwrap_or_default();
    let stored = stored.as_ref().map_or("no such setting".into(), format_value);
    Err(create_conflict_error(
        flag,
        &format!("it is {}, and the checkpoint has {stored}", format_value(&given)),
    ))
}

pub(super) fn create_conflict_error(flag: &str, difference: &str) -> Error {
    Error::Input(format!(
        "--resume cannot change {flag}: {difference}. Leave {flag} out, or start a new run with another --output"
    ))
}

pub(super) fn check_initial_model_unchanged(given: Option<&Path>, stored: Option<&str>) -> Result<()> {
    check_unchanged("--from", given.map(identify_model_file).as_deref(), stored)
}

/// `stored` is `None` for a run that generates no instances.
pub(super) fn check_fleet_unchanged(given: &FleetFlags, stored: Option<Generator>) -> Result<()> {
    check_unchanged("--capacity", given.capacity, stored.and_then(|stored| stored.capacity))?;
    check_unchanged("--route-size", given.route_size, stored.and_then(|stored| stored.route_size))?;
    check_unchanged("--depot", given.depot, stored.and_then(|stored| stored.depot))?;
    check_unchanged("--demands", given.demands, stored.and_then(|stored| stored.demands))
}
