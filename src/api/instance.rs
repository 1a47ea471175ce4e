//! Building and reading instances.

use std::path::Path;
use std::sync::Arc;

use crate::io::{Reading, matrix_of, mirror_half_matrix};
use crate::problem::{self, Fleet, Metric, Node};
use crate::{Error, Result};

/// A checked TSP or CVRP. Its stops are numbered from 0, in the order given. Clones share their data.
#[derive(Clone, Debug)]
pub struct Instance(pub(super) Arc<problem::Instance>);

/// How to price an edge between two points.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Distances {
    /// Euclidean.
    #[default]
    Exact,
    /// Euclidean, with each edge rounded to a whole number, as in TSPLIB.
    Rounded,
    /// Whole metres on the Earth, between points of latitude and longitude in degrees.
    GreatCircle,
}

/// The parts of an [`Instance`], which needs points or a matrix. Demands make it a CVRP.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    points: Option<Vec<[f64; 2]>>,
    distances: Distances,
    /// The entries, and the length of each row.
    matrix: Option<(Vec<f64>, Vec<usize>)>,
    cargo: Option<(Vec<f64>, f64)>,
    depot: usize,
    vehicles: Option<u32>,
}

impl Builder {
    /// Each stop's coordinates, the depot's too.
    pub fn points(self, points: impl Into<Vec<[f64; 2]>>) -> Self {
        Self { points: Some(points.into()), ..self }
    }

    /// The default is [`Distances::Exact`].
    pub fn distances(self, distances: Distances) -> Self {
        Self { distances, ..self }
    }

    /// Distances from row to column, in place of those between the points. They need not be symmetric.
    /// NaN, infinity, -1 and the largest 32-bit or 64-bit integer mean that there is no road. If one half of the
    /// matrix has only those and zeros, it is mirrored from the other.
    pub fn matrix(self, rows: impl IntoIterator<Item = impl AsRef<[f64]>>) -> Self {
        let mut entries = Vec::new();
        let lengths = rows
            .into_iter()
            .inspect(|row| entries.extend(row.as_ref()))
            .map(|row| row.as_ref().len())
            .collect();
        Self { matrix: Some((entries, lengths)), ..self }
    }

    /// Each stop's demand, of which the depot's is 0, and what a vehicle carries. Nine decimals count.
    pub fn demands(self, demands: impl Into<Vec<f64>>, capacity: f64) -> Self {
        Self { cargo: Some((demands.into(), capacity)), ..self }
    }

    /// The stop at which routes start, or from which a tour is listed. The default is 0.
    pub fn depot(self, depot: usize) -> Self {
        Self { depot, ..self }
    }

    /// The most routes.
    pub fn vehicles(self, vehicles: u32) -> Self {
        Self { vehicles: Some(vehicles), ..self }
    }

    /// Refuses parts that do not fit together, or that plainly leave no solution.
    pub fn build(self) -> Result<Instance> {
        const NAME: &str = "instance";
        let Self { points, distances, matrix, cargo, depot, vehicles } = self;
        let matrix = matrix.map(|(mut entries, lengths)| {
            match lengths.iter().find(|&&length| length != lengths.len()) {
                Some(length) => Err(Error::Input(format!(
                    "the matrix has {} rows, but one of {length} entries",
                    lengths.len()
                ))),
                None => {
                    mirror_half_matrix(&mut entries);
                    matrix_of(entries)
                }
            }
        });
        let metric = if distances == Distances::GreatCircle { Metric::GreatCircle } else { Metric::Rounded };
        if let Some(point) = points
            .iter()
            .flatten()
            .find(|point| metric == Metric::GreatCircle && (point[0].abs() > 90.0 || point[1].abs() > 360.0))
        {
            return Err(Error::Input(format!("{point:?} is not a latitude and a longitude")));
        }
        let mut instance = match (points, matrix.transpose()?) {
            (Some(points), Some(matrix)) => problem::Instance::new(NAME, points, metric)?.with_matrix(matrix),
            (Some(points), None) if distances == Distances::Exact => problem::Instance::exact(NAME, points),
            (Some(points), None) => problem::Instance::new(NAME, points, metric),
            (None, Some(matrix)) => problem::Instance::of_matrix(NAME, matrix),
            (None, None) => Err(Error::input("an instance needs points or a matrix")),
        }?;
        let nodes = instance.nodes();
        if vehicles == Some(0) {
            return Err(Error::input("there must be at least 1 vehicle"));
        }
        if depot >= nodes {
            return Err(Error::Input(format!("the depot is {depot}, but the stops are 0 to {}", nodes - 1)));
        }
        if let Some((demands, capacity)) = cargo {
            if demands.len() != nodes {
                return Err(Error::Input(format!(
                    "there are {nodes} stops, but {} demands: give one for each, with 0 for the depot",
                    demands.len()
                )));
            }
            instance = instance.with_fleet(Fleet::of_amounts(depot as Node, capacity, &demands)?)?;
        }
        Ok(Instance(
            Reading { vehicles, ..Reading::default() }.limited(instance.starting_at(depot as Node))?.into(),
        ))
    }
}

impl Instance {
    /// Begins an instance from data in memory.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Reads a TSPLIB or CVRPLIB file, or a CSV file of stops without demands; plain or gzipped.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Self::read_with(path.as_ref(), &Reading::default())
    }

    /// Reads a CSV file of stops with their demands.
    pub fn read_stops(path: impl AsRef<Path>, capacity: f64) -> Result<Self> {
        Self::read_with(
            path.as_ref(),
            &Reading { capacity: Some(capacity.to_string()), ..Reading::default() },
        )
    }

    fn read_with(path: &Path, reading: &Reading) -> Result<Self> {
        Ok(Self(reading.read(Some(path), drop)?.into()))
    }

    /// Reads all the instances of a file, which may also be an rl4co `.npz` batch or an LEHD or SIL `.txt` set.
    pub fn read_all(path: impl AsRef<Path>) -> Result<Vec<Self>> {
        let entries = Reading::default().read_all(Some(path.as_ref()), drop)?;
        Ok(entries.into_iter().map(|entry| Self(entry.instance.into())).collect())
    }

    /// The name of its file, without extensions.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The number of stops, with the depot.
    pub fn stops(&self) -> usize {
        self.0.nodes()
    }

    /// The coordinates, unless there is only a matrix.
    pub fn points(&self) -> Option<&[[f64; 2]]> {
        self.0.has_coordinates().then(|| self.0.points())
    }

    /// The stop at which routes start, or from which a tour is listed.
    pub fn depot(&self) -> usize {
        self.0.origin() as usize
    }

    /// A CVRP's demands, one for each stop.
    pub fn demands(&self) -> Option<Vec<f64>> {
        self.0.fleet().map(|fleet| fleet.demands.iter().map(|&demand| fleet.float(demand)).collect())
    }

    /// What a CVRP's vehicles carry.
    pub fn capacity(&self) -> Option<f64> {
        self.0.fleet().map(|fleet| fleet.float(fleet.capacity))
    }
}
