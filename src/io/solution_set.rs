//! The solutions of several instances: a directory with a file for each, or one JSON list. Both go by instance name.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde::Deserialize;

use super::file::{has_extension, read_text, unzipped};
use super::plan::{PlannedStop, match_plan};
use super::solution::{check_routes, read_deliveries, routes_of, solution_extension};
use crate::problem::{Instance, Solution};
use crate::{Error, Result};

/// An element of the JSON list.
#[derive(Deserialize)]
struct ListedSolution {
    instance: String,
    routes: Vec<ListedRoute>,
}

#[derive(Deserialize)]
struct ListedRoute {
    stops: Vec<PlannedStop>,
}

/// The file that holds the solution of `instance`: `path` itself, or the instance's file in that directory.
pub fn locate_solution(path: &Path, instance: &Instance) -> PathBuf {
    if path.is_dir() {
        path.join(format!("{}.{}", instance.name, solution_extension(instance)))
    } else {
        path.to_owned()
    }
}

/// Reads the solution of each of `instances` that `path` has, which must be at least one, and refuses any that is
/// infeasible. `path` is a directory, a JSON list or, for a single instance, any solution file.
pub fn read_solutions(
    path: &Path,
    instances: &[&Instance],
    split_deliveries: bool,
) -> Result<Vec<Option<Solution>>> {
    let solutions = if path.is_dir() {
        read_directory(path, instances, split_deliveries)?
    } else if let Some(list) = parse_list(path)? {
        match_list(path, &list, instances, split_deliveries)?
    } else if let [instance] = instances {
        vec![Some(read_deliveries(path, instance, split_deliveries)?)]
    } else {
        let instance_count = instances.len();
        return Err(Error::in_file(
            path,
            format!(
                "this is a single solution, but there are {instance_count} instances: give a directory or a .json list, or pick one instance with --index"
            ),
        ));
    };
    if solutions.iter().all(Option::is_none) {
        return Err(Error::in_file(
            path,
            format!("there is no solution for the instance {}", instances[0].name),
        ));
    }
    Ok(solutions)
}

fn read_directory(
    directory: &Path,
    instances: &[&Instance],
    split_deliveries: bool,
) -> Result<Vec<Option<Solution>>> {
    let read_file = |instance: &&Instance| {
        let file = locate_solution(directory, instance);
        let exists = file.try_exists().map_err(|cause| Error::in_file(&file, cause))?;
        exists.then(|| read_deliveries(&file, instance, split_deliveries)).transpose()
    };
    // Collected in two steps, so that the first error is the one reported.
    let results: Vec<_> = instances.par_iter().map(read_file).collect();
    results.into_iter().collect()
}

/// `None` if the file is not a JSON list.
fn parse_list(path: &Path) -> Result<Option<Vec<ListedSolution>>> {
    if !has_extension(&unzipped(path), "json") {
        return Ok(None);
    }
    let text = read_text(path)?;
    let list = text.trim_start().starts_with('[').then(|| serde_json::from_str(&text));
    list.transpose().map_err(|cause| Error::in_file(path, cause))
}

/// Instances with equal names take that name's solutions in order, and then there must be one for each.
fn match_list(
    path: &Path,
    list: &[ListedSolution],
    instances: &[&Instance],
    split_deliveries: bool,
) -> Result<Vec<Option<Solution>>> {
    let mut indices_by_name = HashMap::<&str, Vec<usize>>::new();
    for (index, instance) in instances.iter().enumerate() {
        indices_by_name.entry(&instance.name).or_default().push(index);
    }
    let mut solutions_by_name = HashMap::<&str, Vec<&ListedSolution>>::new();
    for listed in list {
        solutions_by_name.entry(&listed.instance).or_default().push(listed);
    }
    let match_instance = |(index, instance): (usize, &&Instance)| {
        let name = instance.name.as_str();
        let Some(candidates) = solutions_by_name.get(name) else { return Ok(None) };
        let indices = &indices_by_name[name];
        if candidates.len() != indices.len() {
            return Err(Error::in_file(
                path,
                format!(
                    "the name {name} is ambiguous: {} solutions and {} instances have it",
                    candidates.len(),
                    indices.len()
                ),
            ));
        }
        let listed = candidates[indices.partition_point(|&other| other < index)];
        let location = PathBuf::from(format!("{}: {name}", path.display()));
        listed.check(&location, instance, split_deliveries).map(Some)
    };
    instances.iter().enumerate().map(match_instance).collect()
}

impl ListedSolution {
    /// Error messages start with `location`.
    fn check(&self, location: &Path, instance: &Instance, split_deliveries: bool) -> Result<Solution> {
        let plan = self.routes.iter().map(|route| route.stops.clone()).collect();
        let stops =
            match_plan(instance, plan, split_deliveries).map_err(|cause| Error::in_file(location, cause))?;
        check_routes(location, instance, routes_of(location, instance, stops)?, true, split_deliveries)
    }
}
