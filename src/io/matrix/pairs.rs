//! A matrix in long form: one row for each pair of stops.

use std::collections::{HashMap, HashSet};

use super::entries::parse_entry;
use super::layout::is_label;
use super::{RawMatrix, check_side};
use crate::Result;
use crate::io::Reading;
use crate::io::headings::{Heading, Meaning, Role, is_same_heading};
use crate::io::number::DecimalMark;
use crate::io::table::{Row, SAMPLE_ROW_COUNT, Table};
use crate::io::text::quoted;

const ORIGINS: &str = "from *origin orig source src start input inputid fromid von";
const DESTINATIONS: &str = "to *destination dest dst target end targetid toid nach";
/// In order of preference.
const DISTANCES: [&str; 3] = [
    "*distan dist length km kilometer kilometre meter metre mile entfernung strecke",
    "*totalcost",
    "cost duration *time minute second weight value",
];
const RESTRICTIONS: &str = "*oneway *twoway *direction directed closed blocked forbidden allowed";
/// A table of three columns with more rows than this cannot be a square with labels and totals.
const MAX_NARROW_GRID_ROW_COUNT: usize = 4;

struct PairColumns {
    from: usize,
    to: usize,
    distance: usize,
}

/// The columns of the origin and the destination, if `header` has both.
pub(super) fn find_endpoint_columns(header: Row, reading: &Reading) -> Option<[usize; 2]> {
    let find_column = |role, vocabulary| {
        header.cells().position(|cell| match reading.get_heading(role) {
            Some(requested) => is_same_heading(requested, cell),
            None => {
                let heading = Heading::new(cell);
                let is_coordinate = matches!(
                    heading.classify(),
                    Meaning::Role { role: Role::Latitude | Role::Longitude, .. }
                );
                heading.mentions(vocabulary) && !is_coordinate && !heading.mentions("x y")
            }
        })
    };
    // The first condition spares the classification of a whole row of distances.
    let is_header = header.cells().take(3).any(is_label) && header.width() >= 3;
    let columns = is_header
        .then(|| Some([find_column(Role::From, ORIGINS)?, find_column(Role::To, DESTINATIONS)?]))??;
    (columns[0] != columns[1]).then_some(columns)
}

fn find_distance_column(header: Row, endpoints: [usize; 2], reading: &Reading) -> Result<usize> {
    let is_available = |&column: &usize| {
        let cell = header.cell(column);
        !endpoints.contains(&column) && !cell.is_empty() && !reading.is_ignored(cell)
    };
    let columns: Vec<_> = (0..header.width()).filter(is_available).collect();
    let filter_columns = |matches: &dyn Fn(&str) -> bool| -> Vec<usize> {
        columns.iter().copied().filter(|&column| matches(header.cell(column))).collect()
    };
    if let Some(&column) = filter_columns(&|cell| Heading::new(cell).mentions(RESTRICTIONS)).first() {
        let heading = quoted(header.cell(column));
        return Err(header.line().error(format!(
            "the column {heading} suggests restrictions on the roads: list each allowed direction in a row of its own, and give --ignore-column {heading}"
        )));
    }
    let candidates = match reading.get_heading(Role::Distance) {
        Some(requested) => filter_columns(&|cell| is_same_heading(requested, cell)),
        None => (DISTANCES
            .iter()
            .map(|vocabulary| filter_columns(&|cell| Heading::new(cell).mentions(vocabulary))))
        .find(|candidates| !candidates.is_empty())
        .unwrap_or_else(|| columns.clone()),
    };
    match candidates[..] {
        [column] => Ok(column),
        _ => Err(header.line().error(format!(
            "{} columns could hold the distance: choose one with --column distance=HEADING",
            candidates.len()
        ))),
    }
}

/// `None` if the table is not in long form.
pub(super) fn parse_pairs(table: &Table, reading: &Reading) -> Result<Option<RawMatrix>> {
    // A square table may have stops called "Start" and "End", but then they label its rows too.
    let find_endpoints = |header: Row| {
        find_endpoint_columns(header, reading).filter(|&[_, to]| {
            to == 0 || table.rows().all(|row| !row.cell(0).eq_ignore_ascii_case(header.cell(to)))
        })
    };
    if let Some(header) = table.find_header(|row| find_endpoints(row).is_some()) {
        let rows = table.list_rows_below(header);
        let [from, to] = find_endpoints(header).expect("the header has endpoints");
        // With labels along its top only, a square table has as many rows as columns, and zeros on its diagonal.
        let is_square = rows.len() == header.width()
            && rows.iter().enumerate().all(|(index, row)| row.cell(index) == "0");
        if !is_square {
            let columns =
                PairColumns { from, to, distance: find_distance_column(header, [from, to], reading)? };
            return collect_pairs(table, header, &rows, &columns, reading).map(Some);
        }
    }
    let rows: Vec<_> = table.rows().skip_while(|row| row.width() < 3).collect();
    let is_narrow = rows.iter().all(|row| row.width() <= 3)
        && (rows.len() > MAX_NARROW_GRID_ROW_COUNT
            || rows.iter().skip(1).any(|row| is_label(row.cell(0)) && is_label(row.cell(1))));
    let origins: HashSet<_> = rows.iter().take(SAMPLE_ROW_COUNT).map(|row| row.cell(0)).collect();
    if !is_narrow || !rows.iter().any(|row| origins.contains(row.cell(1))) {
        return Ok(None);
    }
    let data_rows = &rows[usize::from(is_label(rows[0].cell(2)))..];
    collect_pairs(table, rows[0], data_rows, &PairColumns { from: 0, to: 1, distance: 2 }, reading).map(Some)
}

/// Labels in order of first appearance, or in numeric order if all are integers.
fn list_labels<'a>(rows: &[Row<'a>], columns: &PairColumns) -> Vec<&'a str> {
    let mut seen = HashSet::new();
    let cells = rows.iter().flat_map(|row| [row.cell(columns.from), row.cell(columns.to)]);
    let mut labels: Vec<_> = cells.filter(|cell| seen.insert(cell.to_lowercase())).collect();
    if labels.iter().all(|label| label.parse::<u64>().is_ok()) {
        labels.sort_by_key(|label| label.parse::<u64>().ok());
    }
    labels
}

fn collect_pairs(
    table: &Table,
    header: Row,
    rows: &[Row],
    columns: &PairColumns,
    reading: &Reading,
) -> Result<RawMatrix> {
    let labels = list_labels(rows, columns);
    let side = labels.len();
    check_side(side).map_err(|cause| header.line().error(cause))?;
    let indices: HashMap<_, usize> = labels.iter().map(|label| label.to_lowercase()).zip(0..).collect();
    let cells = rows.iter().map(|row| (row.line(), row.cell(columns.distance), false));
    let mark = reading.decimal.map_or_else(|| DecimalMark::find(table.delimiter, cells), Ok)?;
    let mut entries = vec![f64::NAN; side * side];
    for &row in rows {
        let [from, to] = [columns.from, columns.to].map(|column| row.cell(column));
        if from.is_empty() || to.is_empty() || row.width() > header.width() {
            return Err(row
                .line()
                .error("expected an origin, a destination and a distance, under the header's columns"));
        }
        let entry = parse_entry(row, columns.distance, mark)?;
        let index = indices[&from.to_lowercase()] * side + indices[&to.to_lowercase()];
        let earlier = std::mem::replace(&mut entries[index], entry);
        if !earlier.is_nan() && earlier != entry {
            return Err(row.line().error(format!(
                "the distance from {} to {} is {entry}, but an earlier row gives {earlier}",
                quoted(from),
                quoted(to)
            )));
        }
    }
    Ok(RawMatrix {
        entries,
        labels: labels.into_iter().map(str::to_owned).collect(),
        pair_headings: header.cells().map(str::to_owned).collect(),
    })
}
