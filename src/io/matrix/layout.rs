//! Where a square table has its labels.

use super::entries::is_missing_marker;
use crate::io::number::is_number;
use crate::io::table::Row;
use crate::{Error, Result};

/// Number of leading stops on which the triangle inequality is tested.
const TRIANGLE_SAMPLE_COUNT: usize = 30;
/// Road distances exceed no detour by more than this factor.
const MAX_ROAD_STRETCH: f64 = 1.5;
/// With fewer stops, a first row of distances may look like labels by chance.
const MIN_COUNTED_STOP_COUNT: usize = 3;
const MIN_UNCOUNTED_STOP_COUNT: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum LabelLayout {
    /// Every cell is a distance
    None,
    /// In the first row and the first column
    Both,
    /// In the first row
    Top,
    /// In the first column
    Side,
}

/// Whether the cell cannot be a distance.
pub(super) fn is_label(cell: &str) -> bool {
    !is_number(cell) && !is_missing_marker(cell)
}

/// Whether the cells are all one value, as on a diagonal.
pub(super) fn is_uniform<'a>(mut cells: impl Iterator<Item = &'a str>) -> bool {
    let is_zero = |cell: &str| cell.replace(',', ".").parse() == Ok(0.0);
    cells.next().is_none_or(|first| cells.all(|cell| cell == first || (is_zero(cell) && is_zero(first))))
}

impl LabelLayout {
    pub(super) fn get_header_row_count(self) -> usize {
        usize::from(matches!(self, Self::Top | Self::Both))
    }

    pub(super) fn get_label_column_count(self) -> usize {
        usize::from(matches!(self, Self::Side | Self::Both))
    }

    /// Among the layouts that leave no text among the distances, prefers a uniform diagonal, and then a square.
    pub(super) fn detect(rows: &[Row]) -> Self {
        let top = rows[0];
        let width = rows.iter().map(|row| row.width()).max().unwrap_or(0);
        let has_top_text = top.cells().skip(1).any(is_label);
        let has_side_text = rows[1..].iter().any(|row| row.width() > 1 && is_label(row.cell(0)));
        let rank_layout = |layout: &Self| {
            let body = &rows[layout.get_header_row_count()..];
            let first_column = layout.get_label_column_count();
            let column_count = width - first_column;
            let diagonal = body.iter().zip(first_column..width).map(|(row, column)| row.cell(column));
            let has_uniform_diagonal = is_uniform(diagonal);
            let has_numeric_corner = is_number(top.cell(0));
            let has_other_evidence = match layout {
                Self::None => has_numeric_corner || has_uniform_diagonal,
                // R writes no corner cell.
                Self::Both => !has_numeric_corner || has_top_text || has_side_text || top.width() < width,
                Self::Top | Self::Side => !top.cell(0).is_empty(),
            };
            let is_possible = (layout.get_header_row_count() == 1 || !has_top_text)
                && (first_column == 1 || !has_side_text)
                && !body.is_empty()
                && column_count > 0;
            let is_square = body.len() == column_count;
            (is_possible, has_other_evidence, has_uniform_diagonal, is_square)
        };
        // `max_by_key` returns the last of equals.
        [Self::Side, Self::Top, Self::Both, Self::None]
            .into_iter()
            .max_by_key(rank_layout)
            .expect("there are layouts")
    }
}

/// The largest ratio of an entry to a detour, over the triples of sampled stops that `includes` accepts.
fn compute_max_stretch(entries: &[f64], includes: impl Fn([usize; 3]) -> bool) -> f64 {
    let side = entries.len().isqrt();
    let count = side.min(TRIANGLE_SAMPLE_COUNT);
    let triples =
        (0..count.pow(3)).map(|index| [index % count, index / count % count, index / count / count]);
    let compute_stretch = |[from, via, to]: [usize; 3]| {
        let legs = [entries[from * side + via], entries[via * side + to]];
        (legs.iter().all(|&leg| leg > 0.0) && from != to)
            .then(|| entries[from * side + to] / (legs[0] + legs[1]))
    };
    triples.filter(|&triple| includes(triple)).filter_map(compute_stretch).fold(0.0, f64::max)
}

/// Whether the first row and column of a table of numbers are labels, under a corner that equals the diagonal.
pub(super) fn has_numeric_labels(entries: &[f64], stop_count: Option<usize>) -> Result<bool> {
    let side = entries.len().isqrt();
    if side <= MIN_COUNTED_STOP_COUNT {
        return Ok(false);
    }
    let mut top = entries[1..side].to_vec();
    let mut left: Vec<_> = entries.iter().copied().step_by(side).skip(1).collect();
    let is_consecutive = left.array_windows().all(|[a, b]| a + 1.0 == *b);
    top.sort_by(f64::total_cmp);
    left.sort_by(f64::total_cmp);
    if top != left || !top.is_sorted_by(|a, b| a < b) || top.iter().any(|label| label.fract() != 0.0) {
        return Ok(false);
    }
    let outer_stretch = compute_max_stretch(entries, |triple| triple.contains(&0));
    let inner_stretch = compute_max_stretch(entries, |triple| !triple.contains(&0));
    // Stops at unit steps along a line have the first row 0, 1, 2, and so on.
    let is_suspect = if is_consecutive {
        outer_stretch > 1.0 || top[0] != 1.0
    } else {
        side > MIN_UNCOUNTED_STOP_COUNT
            && outer_stretch > MAX_ROAD_STRETCH
            && inner_stretch <= MAX_ROAD_STRETCH
    };
    match stop_count {
        _ if !is_suspect => Ok(false),
        _ if is_consecutive && outer_stretch > MAX_ROAD_STRETCH => Ok(true),
        Some(count) if count == side || count + 1 == side => Ok(count < side),
        _ => Err(Error::input(
            "the first row and column may be labels or distances: give --matrix-labels both or --matrix-labels none",
        )),
    }
}
