//! The `EDGE_WEIGHT_SECTION` of a TSPLIB file: one stream of numbers, in which line breaks mean nothing.

use super::matrix::{check_side, is_missing_marker, matrix_of};
use super::text::{Line, quoted};
use crate::problem::{MAX_MATRIX_NODES, Matrix};
use crate::{Error, Result};

/// Which entries each row lists: those before the diagonal, on it and after it.
/// A form by columns reads like the opposite triangle's form by rows.
const FORMS: [(&str, [bool; 3]); 9] = [
    ("FULL_MATRIX", [true, true, true]),
    ("UPPER_ROW", [false, false, true]),
    ("LOWER_COL", [false, false, true]),
    ("LOWER_ROW", [true, false, false]),
    ("UPPER_COL", [true, false, false]),
    ("UPPER_DIAG_ROW", [false, true, true]),
    ("LOWER_DIAG_COL", [false, true, true]),
    ("LOWER_DIAG_ROW", [true, true, false]),
    ("UPPER_DIAG_COL", [true, true, false]),
];

#[derive(Default)]
pub(super) struct Weights {
    pub form: Option<String>,
    pub entries: Vec<f64>,
}

impl Weights {
    pub fn read(&mut self, line: Line, dimension: Option<usize>) -> Result<()> {
        let side = dimension.unwrap_or(MAX_MATRIX_NODES);
        check_side(side).map_err(|cause| line.error(cause))?;
        for word in line.text.split_whitespace() {
            if self.entries.len() == side * side {
                return Err(line.error(format!("more edge weights than a DIMENSION of {side} can have")));
            }
            let entry = word.parse().or_else(|_| {
                if is_missing_marker(word) { Ok(f64::NAN) } else { line.parse(word, "an edge weight") }
            });
            self.entries.push(entry?);
        }
        Ok(())
    }

    pub fn into_matrix(self, side: usize) -> Result<Matrix> {
        check_side(side)?;
        let name = self.form.ok_or_else(|| Error::input("EDGE_WEIGHT_FORMAT is missing"))?;
        let &(_, [before, on, after]) = FORMS.iter().find(|form| form.0 == name).ok_or_else(|| {
            Error::Input(format!(
                "EDGE_WEIGHT_FORMAT {} is none of {}",
                quoted(&name),
                FORMS.map(|form| form.0).join(", ")
            ))
        })?;
        let (found, wanted) = (
            self.entries.len(),
            (usize::from(before) + usize::from(after)) * side * (side - 1) / 2 + usize::from(on) * side,
        );
        if found != wanted {
            return Err(Error::Input(format!(
                "there are {found} edge weights, but a {name} of DIMENSION {side} has {wanted}"
            )));
        }
        if before && after {
            return matrix_of(self.entries);
        }
        let columns =
            |row: usize| if before { 0..row + usize::from(on) } else { row + usize::from(!on)..side };
        let mut full = vec![0.0; side * side];
        for ((row, column), entry) in
            (0..side).flat_map(|row| columns(row).map(move |column| (row, column))).zip(self.entries)
        {
            (full[row * side + column], full[column * side + row]) = (entry, entry);
        }
        matrix_of(full)
    }
}
