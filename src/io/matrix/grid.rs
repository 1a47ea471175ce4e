//! A matrix as a square table, from row to column, perhaps with labels, totals or only one half.

use super::entries::parse_entry;
use super::layout::{LabelLayout, has_numeric_labels, is_label, is_uniform};
use super::{RawMatrix, check_side};
use crate::io::Reading;
use crate::io::headings::is_total_label;
use crate::io::labels::{count_distinct, is_counting, match_labels};
use crate::io::number::{DecimalMark, is_number};
use crate::io::table::{Row, Table};
use crate::io::text::quoted;
use crate::{Error, Result};

/// A sum is recognised to within this fraction, since its terms may have been rounded for display.
const SUM_TOLERANCE: f64 = 1e-3;
/// With fewer lines, one may be the sum of the others by chance.
const MIN_SUMMED_LINE_COUNT: usize = 4;

/// The cells that hold distances, and their labels.
struct Grid<'a> {
    top: Row<'a>,
    rows: Vec<Row<'a>>,
    first_column: usize,
    column_count: usize,
    /// Each is empty if the table has none.
    row_labels: Vec<&'a str>,
    column_labels: Vec<&'a str>,
    mark: DecimalMark,
}

/// The node of each row and each column of a [`Grid`].
struct Axes<'a> {
    side: usize,
    first_row_node: usize,
    column_nodes: Vec<usize>,
    labels: Vec<&'a str>,
}

pub(super) fn parse_grid(table: &Table, reading: &Reading, stop_count: Option<usize>) -> Result<RawMatrix> {
    let width = table.rows().map(Row::width).max().unwrap_or(0);
    // A pivot table's title has two cells, such as "Sum of km" and "Column Labels".
    let is_title = |row: &Row| {
        let filled_count = row.cells().filter(|cell| !cell.is_empty()).count();
        is_label(row.cell(0))
            && !row.cells().any(is_number)
            && (row.width() == 1 || (filled_count <= 2 && width > 3))
    };
    let rows: Vec<_> = table.rows().skip_while(is_title).collect();
    if rows.is_empty() {
        return Err(Error::in_file(table.path, "the file has no distances"));
    }
    let parse_with = |layout| Grid::new(&rows, layout, table.delimiter, reading)?.into_matrix();
    let layout = reading.matrix_labels.unwrap_or_else(|| LabelLayout::detect(&rows));
    let raw = parse_with(layout)?;
    let is_undecided = layout == LabelLayout::None && reading.matrix_labels.is_none();
    if is_undecided
        && has_numeric_labels(&raw.entries, stop_count).map_err(|cause| rows[0].line().error(cause))?
    {
        drop(raw);
        return parse_with(LabelLayout::Both);
    }
    Ok(raw)
}

impl<'a> Grid<'a> {
    fn new(all_rows: &[Row<'a>], layout: LabelLayout, delimiter: u8, reading: &Reading) -> Result<Self> {
        let top = all_rows[0];
        let mut rows = all_rows[layout.get_header_row_count()..].to_vec();
        let first_column = layout.get_label_column_count();
        let width = rows.iter().map(|row| row.width()).max().unwrap_or(0);
        // Two more lines may be labels and totals.
        check_side(width.max(top.width()).max(rows.len()).saturating_sub(2))
            .map_err(|cause| top.line().error(cause))?;
        let has_corner = first_column == 1 && (top.cell(0).is_empty() || top.width() + 1 != width);
        let column_labels: Vec<_> = if layout.get_header_row_count() == 1 {
            top.cells().skip(has_corner.into()).collect()
        } else {
            Vec::new()
        };
        let column_count =
            if column_labels.is_empty() { width.saturating_sub(first_column) } else { column_labels.len() };
        if rows.len() > column_count {
            // Footnotes, and the name of a pandas index.
            rows.retain(|row| {
                row.width() > 1 || !is_label(row.cell(0)) || column_labels.contains(&row.cell(0))
            });
        }
        if rows.is_empty() || column_count == 0 {
            return Err(top.line().error("no distances follow the labels"));
        }
        if let Some(row) = rows.iter().find(|row| row.width() > first_column + column_count) {
            let count = row.width() - first_column;
            return Err(row.line().error(format!(
                "the row has {count} distances, but there are {column_count} column labels"
            )));
        }
        let cells =
            rows.iter().flat_map(|row| row.cells().skip(first_column).map(|cell| (row.line(), cell, false)));
        let mark = reading.decimal.map_or_else(|| DecimalMark::find(delimiter, cells), Ok)?;
        let row_labels = rows.iter().filter(|_| first_column == 1).map(|row| row.cell(0)).collect();
        let mut grid = Self { top, rows, first_column, column_count, row_labels, column_labels, mark };
        grid.remove_totals();
        Ok(grid)
    }

    fn get_cell(&self, row: usize, column: usize) -> &'a str {
        self.rows[row].cell(self.first_column + column)
    }

    /// 0 unless the cell is a number.
    fn get_value(&self, row: usize, column: usize) -> f64 {
        self.mark.parse_number(self.get_cell(row, column)).unwrap_or(0.0)
    }

    /// Drops a last row or column that is labelled as a total, or that sums the others.
    fn remove_totals(&mut self) {
        let last_row = self.rows.len() - 1;
        let last_column = self.column_count - 1;
        let is_sum = |count: usize, get_value: &dyn Fn(usize) -> f64| {
            let sum: f64 = (0..count).map(get_value).sum();
            count + 1 >= MIN_SUMMED_LINE_COUNT && (get_value(count) - sum).abs() <= SUM_TOLERANCE * sum
        };
        let is_margin =
            |labels: &[&str]| labels.last().is_some_and(|&label| is_total_label(label) || label == "All");
        // A stop may be called "Total", but then its distance to itself is not positive.
        let has_grand_total = self.get_value(last_row, last_column) > 0.0;
        let is_total = |labels: &[&str], other_labels: &[&str]| {
            is_margin(labels) && (has_grand_total || !other_labels.contains(&labels[labels.len() - 1]))
        };
        let has_total_column = is_total(&self.column_labels, &self.row_labels)
            || (has_grand_total
                && (0..=last_row).all(|row| is_sum(last_column, &|column| self.get_value(row, column))));
        let has_total_row = is_total(&self.row_labels, &self.column_labels)
            || (has_grand_total
                && (0..=last_column).all(|column| is_sum(last_row, &|row| self.get_value(row, column))));
        if has_total_column && last_column > 0 {
            self.column_count -= 1;
            self.column_labels.pop();
        }
        if has_total_row && last_row > 0 {
            self.rows.pop();
            self.row_labels.pop();
        }
    }

    /// Whether the cells of the grid that satisfy `is_selected`, by row and column, are all empty or zero.
    fn is_empty_where(&self, is_selected: impl Fn(usize, usize) -> bool) -> bool {
        (0..self.rows.len()).all(|row| {
            (0..self.column_count)
                .all(|column| !is_selected(row, column) || self.get_value(row, column) == 0.0)
        })
    }

    /// Whether row i has only the cells from the diagonal on, moved to the left edge.
    fn is_left_aligned_upper_half(&self) -> bool {
        let is_aligned = |(index, row): (usize, &Row)| {
            row.width() + index == self.first_column + self.column_count
                && self.mark.parse_number(self.get_cell(index, 0)) == Some(0.0)
        };
        self.rows.len() > 2 && self.rows.iter().enumerate().all(is_aligned)
    }

    /// The axes of a triangle without a diagonal, which lacks one row and one column.
    fn find_strict_triangle_axes(&self) -> Option<Axes<'a>> {
        let row_count = self.rows.len();
        let side = row_count + 1;
        let has_distances_on_diagonal = row_count > 1
            && !is_uniform((0..row_count).map(|index| self.get_cell(index, index)))
            && !self.is_left_aligned_upper_half();
        let is_lower = has_distances_on_diagonal && self.is_empty_where(|row, column| column > row);
        let is_upper = has_distances_on_diagonal && self.is_empty_where(|row, column| column < row);
        let has_first_column = self.column_count == side
            && (0..row_count).all(|index| self.get_cell(index, index).is_empty())
            && self.is_empty_where(|row, column| column < row);
        let first_column_node = usize::from(is_upper && !is_lower);
        if !(is_lower || is_upper || has_first_column) || first_column_node + self.column_count > side {
            return None;
        }
        let mut labels = vec![None; side];
        for (first_node, axis) in
            [(usize::from(is_lower), &self.row_labels), (first_column_node, &self.column_labels)]
        {
            for (slot, label) in labels[first_node..].iter_mut().zip(axis) {
                if match_labels(&[slot.get_or_insert(*label)], &[label]) != [Some(0)] {
                    return None;
                }
            }
        }
        let is_unlabelled = labels.iter().all(Option::is_none);
        Some(Axes {
            side,
            first_row_node: is_lower.into(),
            column_nodes: (first_column_node..).take(self.column_count).collect(),
            labels: if is_unlabelled { Vec::new() } else { labels.into_iter().collect::<Option<_>>()? },
        })
    }

    fn resolve_axes(&self) -> Result<Axes<'a>> {
        let side = self.rows.len();
        let matches = match_labels(&self.column_labels, &self.row_labels);
        let matched_nodes: Vec<_> = matches.iter().flatten().copied().collect();
        if self.column_count == side && count_distinct(&matched_nodes) == side {
            return Ok(Axes {
                side,
                first_row_node: 0,
                column_nodes: matched_nodes,
                labels: self.row_labels.clone(),
            });
        }
        if let Some(axes) = self.find_strict_triangle_axes() {
            return Ok(axes);
        }
        let is_informative = |labels: &[&str]| !labels.is_empty() && !is_counting(labels);
        if is_informative(&self.row_labels) && is_informative(&self.column_labels) {
            let unmatched_column = matches.iter().position(Option::is_none);
            let unmatched_row = (0..side).find(|row| !matched_nodes.contains(row));
            return Err(self.top.line().error(match (unmatched_column, unmatched_row) {
                (Some(column), _) => {
                    format!("the column {} matches no single row", quoted(self.column_labels[column]))
                }
                (_, Some(row)) => format!("the row {} matches no column", quoted(self.row_labels[row])),
                _ => "two columns have the same label".to_owned(),
            }));
        }
        // A lower half with an empty diagonal has an empty last column.
        let is_lower_half = self.column_labels.is_empty()
            && self.column_count < side
            && self.is_empty_where(|row, column| column >= row);
        if self.column_count != side && !is_lower_half {
            let count = self.column_count;
            return Err(self
                .top
                .line()
                .error(format!("the row has {count} distances, but the table has {side} rows")));
        }
        let uses_columns = self.row_labels.is_empty() || is_informative(&self.column_labels);
        let labels = if uses_columns { &self.column_labels } else { &self.row_labels };
        Ok(Axes {
            side,
            first_row_node: 0,
            column_nodes: (0..self.column_count).collect(),
            labels: labels.clone(),
        })
    }

    fn into_matrix(self) -> Result<RawMatrix> {
        let Axes { side, first_row_node, column_nodes, labels } = self.resolve_axes()?;
        check_side(side).map_err(|cause| self.top.line().error(cause))?;
        let is_left_aligned = self.is_left_aligned_upper_half();
        let is_ragged = is_left_aligned || self.is_empty_where(|row, column| column > row);
        let mut entries = vec![f64::NAN; side * side];
        for (index, &row) in self.rows.iter().enumerate() {
            let from = first_row_node + index;
            let count = row.raw_width().saturating_sub(self.first_column);
            // The last row may end before its diagonal cell.
            if count + usize::from(from + 1 == side) < self.column_count && !is_ragged {
                return Err(row
                    .line()
                    .error(format!("the row has {count} distances, but the table has {side} rows")));
            }
            let skipped_count = if is_left_aligned { index } else { 0 };
            for (column, &to) in
                (self.first_column..).zip(&column_nodes[skipped_count..]).filter(|&(_, &to)| to != from)
            {
                entries[from * side + to] = parse_entry(row, column, self.mark)?;
            }
        }
        Ok(RawMatrix {
            entries,
            labels: labels.into_iter().map(str::to_owned).collect(),
            ..RawMatrix::default()
        })
    }
}
