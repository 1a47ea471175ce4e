//! Batches of instances as rl4co keeps them: NumPy arrays in a zip file.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use npyz::{NpyFile, Order};
use zip::ZipArchive;

use super::file::unpacked_limit;
use super::reading::{Cargo, MAX_SET_INSTANCE_COUNT, Plain};
use super::text::quoted;
use crate::problem::{MAX_MATRIX_NODES, is_near_integer};
use crate::{Error, Result};

/// Any other array might be a constraint.
const ARRAY_NAMES: [&str; 4] = ["locs", "depot", "demand", "capacity"];
/// Narrower types count as this many bytes a value against the size limit, since all are widened.
const MIN_BYTES_PER_VALUE: u64 = 4;

/// Row-major.
struct Array {
    shape: Vec<usize>,
    values: Vec<f64>,
}

/// The errors do not name the file.
pub(super) fn read_npz(path: &Path) -> Result<Vec<Plain>> {
    let file = File::open(path).map_err(Error::input)?;
    let limit = unpacked_limit(file.metadata().map_err(Error::input)?.len());
    let mut archive = ZipArchive::new(BufReader::new(file))
        .map_err(|cause| Error::Input(format!("this is not an .npz file: {cause}")))?;
    for name in archive.file_names() {
        let name = name.map_err(Error::input)?;
        let name = name.trim_end_matches(".npy");
        if !ARRAY_NAMES.contains(&name) {
            return Err(Error::Input(format!(
                "the array {} is not supported: a TSP or CVRP batch has only {}",
                quoted(name),
                ARRAY_NAMES.join(", ")
            )));
        }
    }
    let mut array = |name: &str| {
        let Some(index) = archive.index_for_name(&format!("{name}.npy")) else { return Ok(None) };
        let array = archive
            .by_index(index)
            .map_err(std::io::Error::from)
            .and_then(|entry| read_array(entry, MAX_SET_INSTANCE_COUNT, limit / MIN_BYTES_PER_VALUE));
        array.map(Some).map_err(|cause| Error::Input(format!("the array {name}: {cause}")))
    };
    let locs = array("locs")?.ok_or_else(|| Error::input("there is no array called locs"))?;
    let [count @ (1..), size @ (1..), 2] = locs.shape[..] else {
        return Err(Error::Input(format!("locs has the shape {:?}, not [instances, nodes, 2]", locs.shape)));
    };
    let mut part = |name: &str, each: usize| match array(name)? {
        Some(Array { values, .. }) if name == "capacity" && values.len() == 1 => {
            Ok(Some(vec![values[0]; count]))
        }
        Some(Array { shape, values })
            if values.len() != count * each || shape.first().is_some_and(|&first| first != count) =>
        {
            Err(Error::Input(format!(
                "{name} has the shape {shape:?}, but locs has {count} instances of {size} nodes"
            )))
        }
        found => Ok(found.map(|array| array.values)),
    };
    let fleets = match (part("depot", 2)?, part("demand", size)?, part("capacity", 1)?) {
        (None, None, None) => None,
        (Some(depots), Some(demands), Some(capacities)) => {
            Some((depots, restore_demands(demands, &capacities), capacities))
        }
        (Some(depots), Some(demands), None) if is_normalized(&demands) => {
            Some((depots, demands, vec![1.0; count]))
        }
        _ => return Err(Error::input("a CVRP batch needs all of the arrays depot, demand and capacity")),
    };
    let instance = |(index, points): (usize, &[[f64; 2]])| {
        let cargo = fleets.as_ref().map(|(depots, demands, capacities)| Cargo {
            depot: depots.as_chunks().0[index],
            demands: demands[index * size..][..size].to_vec(),
            capacity: capacities[index],
        });
        Plain { points: points.to_vec(), cargo, ..Plain::default() }
    };
    Ok(locs.values.as_chunks().0.chunks_exact(size).enumerate().map(instance).collect())
}

/// Whether the demands look like fractions of a capacity of 1.
fn is_normalized(demands: &[f64]) -> bool {
    demands.iter().all(|&demand| demand <= 1.0) && demands.iter().any(|demand| demand.fract() != 0.0)
}

/// rl4co's generator stores integer demands divided by the capacity, beside the undivided capacity.
fn restore_demands(demands: Vec<f64>, capacities: &[f64]) -> Vec<f64> {
    let customer_count = demands.len() / capacities.len();
    let amounts =
        demands.iter().enumerate().map(|(index, demand)| demand * capacities[index / customer_count]);
    if is_normalized(&demands) && amounts.clone().all(is_near_integer) {
        amounts.map(f64::round).collect()
    } else {
        demands
    }
}

/// The entries of a square matrix in an .npy file. The errors do not name the file.
pub(super) fn read_square_array(path: &Path) -> Result<Vec<f64>> {
    let file = BufReader::new(File::open(path).map_err(Error::input)?);
    let array = read_array(file, MAX_MATRIX_NODES, MAX_MATRIX_NODES.pow(2) as u64).map_err(Error::input)?;
    match array.shape[..] {
        [row_count, column_count] if row_count == column_count => Ok(array.values),
        _ => Err(Error::Input(format!("the array has the shape {:?}, not [stops, stops]", array.shape))),
    }
}

/// Checks the shape in the header against both limits before reading any value. `max_length` bounds the first axis.
fn read_array(reader: impl Read, max_length: usize, max_value_count: u64) -> std::io::Result<Array> {
    let file = NpyFile::new(Box::new(BufReader::new(reader)))?;
    let shape: Vec<_> = file.shape().iter().map(|&side| side as usize).collect();
    let order = file.order();
    if shape.first().is_some_and(|&length| length > max_length) {
        return Err(std::io::Error::other(format!(
            "its first axis has the length {}, above the limit of {max_length}",
            shape[0]
        )));
    }
    let value_count = file.shape().iter().try_fold(1_u64, |count, &side| count.checked_mul(side));
    if value_count.is_none_or(|count| count > max_value_count) {
        return Err(std::io::Error::other(format!(
            "its shape {shape:?} has more values than the limit of {max_value_count} for this file"
        )));
    }
    macro_rules! widened {
        ($($number:ty),*) => {
            Err(file)$(.or_else(|file: NpyFile<_>| {
                file.try_data::<$number>().map(|data| data.map(|value| value.map(|value| value as f64)).collect::<std::io::Result<Vec<_>>>())
            }))*
        };
    }
    let values = widened!(f32, f64, i64, i32, i16, i8, u64, u32, u16, u8).map_err(|file| {
        std::io::Error::other(format!(
            "its type is {}, not an integer, float32 or float64",
            file.dtype().descr()
        ))
    })??;
    // In Fortran's order the first index runs fastest.
    let place = |index: usize| {
        shape.iter().rev().fold((0, index), |(place, rest), side| (place * side + rest % side, rest / side)).0
    };
    let values = if order == Order::C {
        values
    } else {
        (0..values.len()).map(|index| values[place(index)]).collect()
    };
    Ok(Array { shape, values })
}
