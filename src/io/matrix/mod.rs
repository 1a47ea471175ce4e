//! The file of `--matrix`: a square table, a row for each pair, JSON, or a NumPy array.

mod entries;
mod grid;
mod json;
mod layout;
mod pairs;

use std::path::Path;

pub use self::entries::{Directions, NoRoad, matrix_of, mirror_half_matrix};
pub(super) use self::entries::{check_side, is_missing_marker};
pub use self::layout::LabelLayout;
use super::Reading;
use super::file::{has_extension, read_text};
use super::headings::Role;
use super::labels::{count_distinct, is_counting, match_labels};
use super::npz::read_square_array;
use super::table::Table;
use super::text::quoted;
use crate::problem::{Matrix, Node};
use crate::{Error, Result};

/// A matrix as its file gives it.
#[derive(Default)]
struct RawMatrix {
    /// Square and row-major, with NaN for a missing entry.
    entries: Vec<f64>,
    /// One for each row, or none.
    labels: Vec<String>,
    /// The header of a table of pairs. Empty for any other form, whose order of rows has a meaning.
    pair_headings: Vec<String>,
}

pub(super) struct MatrixFile<'a> {
    pub path: &'a Path,
    pub matrix: Matrix,
    pub labels: Vec<String>,
    pub pair_headings: Vec<String>,
}

/// A column of the stops that may hold the matrix's labels.
pub(super) struct KeyColumn<'a> {
    pub heading: &'a str,
    pub cells: Vec<&'a str>,
    /// Whether the heading says that the column identifies the stops.
    pub is_identifier: bool,
}

pub(super) struct KeyMatch {
    /// An index into the candidate columns.
    pub column: usize,
    /// Each stop's row of the matrix.
    pub rows: Vec<usize>,
}

impl<'a> MatrixFile<'a> {
    /// `stop_count` settles whether a first row of integers is labels.
    pub fn read(path: &'a Path, reading: &Reading, stop_count: Option<usize>) -> Result<Self> {
        let in_file = |cause| Error::in_file(path, cause);
        let mut raw = if has_extension(path, "npy") {
            RawMatrix { entries: read_square_array(path).map_err(in_file)?, ..RawMatrix::default() }
        } else {
            Self::parse_text(path, read_text(path)?, reading, stop_count)?
        };
        entries::interpret_entries(&mut raw, reading).map_err(in_file)?;
        let matrix = matrix_of(raw.entries).map_err(in_file)?;
        Ok(Self { path, matrix, labels: raw.labels, pair_headings: raw.pair_headings })
    }

    fn parse_text(
        path: &Path,
        text: String,
        reading: &Reading,
        stop_count: Option<usize>,
    ) -> Result<RawMatrix> {
        if text.trim_start().starts_with(['{', '[']) && text.trim_end().ends_with(['}', ']']) {
            return json::parse_json(&text, reading).map_err(|cause| Error::in_file(path, cause));
        }
        let table = Table::from_text(path, text, |row| pairs::find_endpoint_columns(row, reading).is_some())?;
        if let Some(raw) = pairs::parse_pairs(&table, reading)? {
            return Ok(raw);
        }
        if [Role::From, Role::To, Role::Distance].iter().any(|&role| reading.get_heading(role).is_some()) {
            return Err(Error::in_file(
                path,
                "no header has the headings that --column gives for from, to and distance",
            ));
        }
        grid::parse_grid(&table, reading, stop_count)
    }

    /// Finds the column that holds the labels. `None` if the stops must be matched by position.
    pub fn match_stops(&self, columns: &[KeyColumn]) -> Result<Option<KeyMatch>> {
        let labels: Vec<_> = self.labels.iter().map(String::as_str).collect();
        if labels.is_empty() {
            return Ok(None);
        }
        let is_counting = is_counting(&labels);
        let matches: Vec<_> = columns.iter().map(|column| match_labels(&column.cells, &labels)).collect();
        let mut candidates = Vec::new();
        for (column, rows) in matches.iter().enumerate() {
            let Some(rows) = rows.iter().copied().collect::<Option<Vec<_>>>() else { continue };
            let distinct_count = count_distinct(&rows);
            // Any column of small integers matches counting labels by accident.
            let is_subset = columns[column].is_identifier && rows.len() != labels.len();
            if !is_counting || distinct_count == labels.len() || is_subset || columns.len() == 1 {
                let rank =
                    (distinct_count, columns[column].is_identifier, !columns[column].heading.is_empty());
                candidates.push((rank, KeyMatch { column, rows }));
            }
        }
        let best_rank = candidates.iter().map(|candidate| candidate.0).max();
        let mut best = candidates
            .into_iter()
            .filter(|candidate| Some(candidate.0) == best_rank)
            .map(|candidate| candidate.1);
        if let Some(first) = best.next() {
            return match best.find(|other| other.rows != first.rows) {
                None => Ok(Some(first)),
                Some(other) => Err(self.create_error(format!(
                    "the labels match both the columns {} and {} of the stops, in different orders: choose one with --column id=HEADING",
                    quoted(columns[first.column].heading),
                    quoted(columns[other.column].heading)
                ))),
            };
        }
        if is_counting {
            return Ok(None);
        }
        let count_matches = |column: usize| matches[column].iter().flatten().count();
        let closest = (0..columns.len())
            .rev()
            .max_by_key(|&column| (count_matches(column), columns[column].is_identifier));
        match closest.filter(|&column| count_matches(column) > 0 || columns[column].is_identifier) {
            Some(column) => {
                let stop =
                    matches[column].iter().position(Option::is_none).expect("the column is no candidate");
                let name = columns[column].cells[stop];
                let is_duplicate = labels.iter().any(|label| label.eq_ignore_ascii_case(name));
                let subject = if is_duplicate { "more than one row is" } else { "no row is" };
                Err(self.create_error(format!("{subject} called {}, as a stop is", quoted(name))))
            }
            None if self.pair_headings.is_empty() => Ok(None),
            None => Err(self.create_error("no column of the stops holds the labels of these pairs".into())),
        }
    }

    /// The matrix of these rows, which may repeat.
    pub fn select_rows(&self, rows: impl Iterator<Item = usize>) -> Matrix {
        self.matrix.part(&rows.map(|row| row as Node).collect::<Vec<_>>())
    }

    pub fn create_error(&self, cause: String) -> Error {
        Error::in_file(self.path, cause)
    }
}
