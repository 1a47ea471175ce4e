//! Reading an instance from any of its forms, with what the user adds to the file.

use std::path::{Path, PathBuf};

use super::file::{has_extension, instance_name, read_text, unzipped};
use super::headings::{ColumnAssignment, Role, is_same_heading};
use super::lines::parse_lines;
use super::matrix::{Directions, KeyColumn, LabelLayout, MatrixFile, NoRoad};
use super::npz::read_npz;
use super::number::DecimalMark;
use super::public::{CATALOGUE, checksum};
use super::stops::{DepotEvidence, read_stops};
use super::text::quoted;
use super::tsplib::parse_tsplib;
use crate::problem::{Fleet, Instance, Limits, Node, Point};
use crate::{Error, Result};

/// Above the 1,280,000 instances of an epoch in the papers.
pub(super) const MAX_SET_INSTANCE_COUNT: usize = 2_000_000;

/// How to price the edges of a Euclidean file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Distances {
    /// A TSPLIB file's rule, but exact for a CSV file and where rounding fractional coordinates would change the answer
    #[default]
    Auto,
    /// The file's rule; for a CSV file, rounded to whole numbers
    File,
    /// Euclidean, not rounded
    Exact,
}

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "The instance")]
pub struct Reading {
    /// What a vehicle carries, for a CSV file of stops
    #[arg(long, value_name = "Q")]
    pub capacity: Option<String>,
    /// Where routes start: a stop's name or number [default: found from the types, names and demands, or the first]
    #[arg(long, value_name = "STOP")]
    pub depot: Option<String>,
    /// The most routes
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub vehicles: Option<u32>,
    /// A table of distances (square or by pairs; CSV, OSRM JSON or .npy), in place of those between the coordinates
    #[arg(long, value_name = "FILE")]
    pub matrix: Option<PathBuf>,
    /// What a column means; repeatable. Roles: name, id, x, y, z, latitude, longitude, demand, type; from, to, distance
    #[arg(long = "column", value_name = "ROLE=HEADING")]
    pub columns: Vec<ColumnAssignment>,
    /// A column to leave out, although its heading suggests a constraint; repeatable
    #[arg(long = "ignore-column", value_name = "HEADING")]
    pub ignored_columns: Vec<String>,
    /// Accept coordinates that look like failed geocodes, such as 0,0
    #[arg(long)]
    pub keep_outliers: bool,
    /// A further entry of the matrix that means no road, such as 0 or 99999; or none, if its zeros are distances
    #[arg(long, value_name = "VALUE", requires = "matrix", allow_negative_numbers = true)]
    pub no_road: Option<NoRoad>,
    /// Whether an entry of the matrix also holds in reverse [default: only if the table is half-filled]
    #[arg(long, value_enum, requires = "matrix")]
    pub directions: Option<Directions>,
    /// Where a square matrix has its labels [default: found from the table]
    #[arg(long, value_enum, value_name = "LAYOUT", requires = "matrix")]
    pub matrix_labels: Option<LabelLayout>,
    /// How to price edges between coordinates
    #[arg(long, value_enum, default_value_t)]
    pub distances: Distances,
    /// The decimal mark in CSV files [default: found from the numbers]
    #[arg(long, value_enum, value_name = "MARK")]
    pub decimal: Option<DecimalMark>,
    /// Take only this instance of an .npz or .txt set, counted from 0
    #[arg(long, value_name = "K")]
    pub index: Option<usize>,
}

/// An instance, and the cost that its file gives as a reference.
#[derive(Clone, Debug)]
pub struct Entry {
    pub instance: Instance,
    pub reference: Option<f64>,
}

/// An instance of a set, before it is checked.
#[derive(Default)]
pub(super) struct Plain {
    /// Without the depot.
    pub points: Vec<Point>,
    pub cargo: Option<Cargo>,
    pub reference: Option<f64>,
}

pub(super) struct Cargo {
    pub depot: Point,
    pub demands: Vec<f64>,
    pub capacity: f64,
}

impl Plain {
    /// The depot becomes node 0, and distances are exact.
    fn instance(self, name: &str) -> Result<Instance> {
        let points = self.cargo.iter().map(|cargo| cargo.depot).chain(self.points).collect();
        let instance = Instance::exact(name, points)?;
        let Some(Cargo { demands, capacity, .. }) = self.cargo else { return Ok(instance) };
        instance.with_fleet(Fleet::of_amounts(0, capacity, &[&[0.0], &demands[..]].concat())?)
    }
}

/// Whether the instance is a public one, under any name. Its published costs assume its file's rule.
fn is_catalogued(instance: &Instance) -> bool {
    let checksum = checksum(instance);
    CATALOGUE.iter().any(|known| known.checksum == checksum)
}

pub fn read_instance(path: &Path, distances: Distances) -> Result<Instance> {
    Reading { distances, ..Reading::default() }.read(Some(path), drop)
}

impl Reading {
    /// All the instances of a file. `path` may be left out if there is a matrix.
    /// Calls `note` with what the user should know.
    pub fn read_all(&self, path: Option<&Path>, note: impl FnMut(String)) -> Result<Vec<Entry>> {
        match path.map(|path| self.read_set(path)).transpose()?.flatten() {
            Some(entries) => Ok(entries),
            None if self.index.is_some() => {
                Err(Error::input("--index is for .npz and .txt sets of instances"))
            }
            None => Ok(vec![Entry { instance: self.read_single(path, note)?, reference: None }]),
        }
    }

    /// The same, where one instance is needed.
    pub fn read(&self, path: Option<&Path>, note: impl FnMut(String)) -> Result<Instance> {
        match <[_; 1]>::try_from(self.read_all(path, note)?) {
            Ok([entry]) => Ok(entry.instance),
            Err(all) => Err(Error::in_file(
                path.unwrap_or(Path::new("")),
                format!("the file holds {} instances: pick one with --index", all.len()),
            )),
        }
    }

    /// `None` if the file is not a set. Its instances are named by the file and their index.
    pub fn read_set(&self, path: &Path) -> Result<Option<Vec<Entry>>> {
        let set = if has_extension(path, "npz") {
            Some(read_npz(path).map_err(|cause| Error::in_file(path, cause))?)
        } else if has_extension(&unzipped(path), "txt") {
            parse_lines(path, &read_text(path)?)?
        } else {
            None
        };
        let Some(set) = set else { return Ok(None) };
        if self.capacity.is_some() || self.depot.is_some() || self.matrix.is_some() {
            return Err(Error::in_file(
                path,
                "--capacity, --depot and --matrix are not for sets of instances",
            ));
        }
        self.check_headings(&[], None).map_err(|cause| Error::in_file(path, cause))?;
        if let Some(index) = self.index.filter(|&index| index >= set.len()) {
            return Err(Error::in_file(
                path,
                format!("--index is {index}, but the instances are 0 to {}", set.len() - 1),
            ));
        }
        let stem = instance_name(path);
        let entry = |(index, plain): (usize, Plain)| {
            let (reference, instance) = (
                plain.reference,
                plain.instance(&format!("{stem}-{index}")).and_then(|instance| self.limited(instance)),
            );
            Ok(Entry {
                reference,
                instance: instance
                    .map_err(|cause| Error::in_file(path, format!("instance {index}: {cause}")))?,
            })
        };
        let wanted =
            set.into_iter().enumerate().filter(|(index, _)| self.index.is_none_or(|own| own == *index));
        wanted.map(entry).collect::<Result<_>>().map(Some)
    }

    /// The heading that `--column` gives for `role`.
    pub(super) fn get_heading(&self, role: Role) -> Option<&str> {
        self.columns
            .iter()
            .find(|assignment| assignment.role == role)
            .map(|assignment| &assignment.heading[..])
    }

    pub(super) fn is_ignored(&self, heading: &str) -> bool {
        self.ignored_columns.iter().any(|ignored| is_same_heading(ignored, heading))
    }

    /// Refuses a `--column` or `--ignore-column` that would have no effect. The matrix checks its own roles.
    pub(super) fn check_headings(&self, stop_headings: &[&str], matrix: Option<&MatrixFile>) -> Result<()> {
        let is_matrix_role =
            |role| matrix.is_some() && matches!(role, Role::From | Role::To | Role::Distance);
        let has_stop_heading =
            |requested: &str| stop_headings.iter().any(|cell| is_same_heading(requested, cell));
        for (index, ColumnAssignment { role, heading }) in self.columns.iter().enumerate() {
            let is_repeated =
                |earlier: &ColumnAssignment| earlier.role == *role || earlier.heading == *heading;
            let cause = match role {
                _ if self.columns[..index].iter().any(is_repeated) => {
                    "repeats a role or a heading of another --column"
                }
                _ if self.is_ignored(heading) => "conflicts with --ignore-column",
                _ if is_matrix_role(*role) => continue,
                Role::From | Role::To | Role::Distance => "needs --matrix",
                Role::Id if matrix.is_none() => "needs --matrix",
                _ if has_stop_heading(heading) => continue,
                _ => "matches no column of the stops",
            };
            return Err(Error::Input(format!("--column with the heading {} {cause}", quoted(heading))));
        }
        let has_pair_heading = |requested: &str| {
            matrix.is_some_and(|matrix| {
                matrix.pair_headings.iter().any(|cell| is_same_heading(requested, cell))
            })
        };
        match self
            .ignored_columns
            .iter()
            .find(|heading| !has_stop_heading(heading) && !has_pair_heading(heading))
        {
            Some(heading) => {
                Err(Error::Input(format!("--ignore-column {} matches no column", quoted(heading))))
            }
            None => Ok(()),
        }
    }

    fn read_single(&self, path: Option<&Path>, mut note: impl FnMut(String)) -> Result<Instance> {
        let Some(path) = path else { return self.read_matrix_alone() };
        let text = read_text(path)?;
        let has_any_extension = |extensions: &[&str]| {
            extensions.iter().any(|extension| has_extension(&unzipped(path), extension))
        };
        let is_tsplib_text = || {
            let capitals = text.to_ascii_uppercase();
            ["_SECTION", "EDGE_WEIGHT_TYPE", "CUST NO."].iter().any(|keyword| capitals.contains(keyword))
        };
        let is_table =
            has_any_extension(&["csv", "tsv"]) || (has_any_extension(&["txt", "dat"]) && !is_tsplib_text());
        let instance =
            if is_table { read_stops(path, text, self, &mut note)? } else { self.read_tsplib(path, &text)? };
        let is_exact = match self.distances {
            Distances::Exact if !instance.is_euclidean() => {
                return Err(Error::in_file(
                    path,
                    "exact distances need Euclidean coordinates: EUC_2D, EUC_3D or CEIL_2D",
                ));
            }
            Distances::Auto
                if !is_table && instance.is_finer_than_rounding() && !is_catalogued(&instance) =>
            {
                note(format!(
                    "{}: the points lie so close that rounding would change the answer, so distances are exact; --distances file rounds them",
                    path.display()
                ));
                true
            }
            Distances::Auto => is_table && instance.is_euclidean(),
            given => given == Distances::Exact,
        };
        if is_exact { instance.with_exact_distances() } else { Ok(instance) }
            .and_then(|instance| self.limited(instance))
            .map_err(|cause| Error::in_file(path, cause))
    }

    fn read_tsplib(&self, path: &Path, text: &str) -> Result<Instance> {
        if self.capacity.is_some() || self.depot.is_some() {
            return Err(Error::in_file(
                path,
                "--capacity and --depot are for CSV files: a TSPLIB file states its own",
            ));
        }
        let instance = parse_tsplib(path, text)?;
        let file = self
            .matrix
            .as_deref()
            .map(|path| MatrixFile::read(path, self, Some(instance.nodes())))
            .transpose()?;
        self.check_headings(&[], file.as_ref()).map_err(|cause| Error::in_file(path, cause))?;
        let Some(file) = file else { return Ok(instance) };
        let ids: Vec<_> = (0..instance.nodes() as Node).map(|node| instance.id(node).to_string()).collect();
        let key = KeyColumn {
            heading: "node",
            cells: ids.iter().map(String::as_str).collect(),
            is_identifier: false,
        };
        let matrix = match file.match_stops(&[key])? {
            Some(key_match) => file.select_rows(key_match.rows.into_iter()),
            None => file.matrix,
        };
        instance.with_matrix(matrix).map_err(|cause| Error::in_file(file.path, cause))
    }

    fn read_matrix_alone(&self) -> Result<Instance> {
        let path = self.matrix.as_ref().ok_or_else(|| Error::input("give an instance file, or --matrix"))?;
        if self.capacity.is_some() {
            return Err(Error::input(
                "--capacity needs a CSV file of the stops and their demands, beside --matrix",
            ));
        }
        let file = MatrixFile::read(path, self, None)?;
        let build_instance = || {
            self.check_headings(&[], Some(&file))?;
            let mut instance = Instance::of_matrix(instance_name(path), file.matrix)?;
            let names: Vec<_> = file.labels.iter().map(String::as_str).collect();
            let evidence =
                DepotEvidence { stop_count: instance.nodes(), names: &names, ..DepotEvidence::default() };
            let depot = evidence.choose_depot(self.depot.as_deref())?;
            if !file.labels.is_empty() {
                instance = instance.with_labels(file.labels);
            }
            self.limited(instance.starting_at(depot.stop as Node))
        };
        build_instance().map_err(|cause| Error::in_file(path, cause))
    }

    /// Adds the cap on vehicles, and refuses limits that leave no solution.
    pub fn limited(&self, instance: Instance) -> Result<Instance> {
        let instance = match (self.vehicles, instance.fleet().cloned()) {
            (None, _) => instance,
            (Some(_), None) => return Err(Error::input("--vehicles needs demands and a capacity")),
            (Some(cap), Some(fleet)) => instance.with_fleet(Fleet {
                limits: Limits { vehicles: Some(cap as usize), ..fleet.limits },
                ..fleet
            })?,
        };
        instance.check_limits().map(|()| instance)
    }
}
