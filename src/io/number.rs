//! Numbers as spreadsheets write them: either decimal mark, and groups of thousands.

use super::text::{Line, quoted};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DecimalMark {
    /// 1,234.5
    Point,
    /// 1.234,5
    Comma,
}

/// Whether the cell is a finite number under either decimal mark.
pub(super) fn is_number(cell: &str) -> bool {
    [DecimalMark::Point, DecimalMark::Comma].iter().any(|mark| mark.parse_number(cell).is_some())
}

/// The parts of `digits` that `mark` would group by thousands, joined, if they are such groups.
fn ungrouped(digits: &str, is_mark: impl Fn(char) -> bool + Copy) -> Option<String> {
    let mut groups = digits.trim_start_matches(['-', '+']).split(is_mark);
    let leads = groups.next().is_some_and(|first| (1..=3).contains(&first.len()) && !first.starts_with('0'));
    (leads && groups.all(|group| group.len() == 3)).then(|| digits.replace(is_mark, ""))
}

impl DecimalMark {
    /// The number in the form that Rust parses, if it can be one with this mark.
    pub(super) fn plain(self, cell: &str) -> Option<String> {
        let (decimal, group) = if self == Self::Point { ('.', ',') } else { (',', '.') };
        let (cell, is_mark) = (cell.replace('\u{2212}', "-"), |c: char| {
            c == group || c.is_whitespace() || c == '\'' || c == '\u{2019}'
        });
        let (whole, fraction) = cell.split_at(cell.find(decimal).unwrap_or(cell.len()));
        let whole = if whole.contains(is_mark) { ungrouped(whole, is_mark)? } else { whole.to_owned() };
        Some(whole + &fraction.replace(decimal, ".")).filter(|plain| plain.parse().is_ok_and(f64::is_finite))
    }

    pub(super) fn parse_number(self, cell: &str) -> Option<f64> {
        if !cell.contains(|c: char| c.is_ascii_digit()) {
            return None;
        }
        // Most cells are plain already.
        let direct = cell
            .parse()
            .ok()
            .filter(|value: &f64| value.is_finite() && (self == Self::Point || !cell.contains('.')));
        direct.or_else(|| self.plain(cell)?.parse().ok())
    }

    pub(super) fn number(self, line: Line, cell: &str, what: &str) -> Result<f64> {
        self.parse_number(cell).ok_or_else(|| self.refusal(line, cell, what))
    }

    pub(super) fn refusal(self, line: Line, cell: &str, what: &str) -> Error {
        let example = if self == Self::Point { "12.5" } else { "12,5" };
        line.error(format!("{} is not {what}: expected a number such as {example}", quoted(cell)))
    }

    /// The mark that the first telling cell has. A cell is `small` if it cannot reach a thousand.
    pub(super) fn find<'a>(
        delimiter: u8,
        cells: impl Iterator<Item = (Line<'a>, &'a str, bool)>,
    ) -> Result<Self> {
        let mut doubtful = None;
        for (line, cell, small) in cells.filter(|(_, cell, _)| cell.contains(['.', ','])) {
            let last = if cell.rfind('.') > cell.rfind(',') { Self::Point } else { Self::Comma };
            match [Self::Point, Self::Comma].map(|mark| mark.plain(cell).is_some()) {
                [true, false] => return Ok(Self::Point),
                [false, true] => return Ok(Self::Comma),
                [true, true] if small => return Ok(last),
                // A comma between cells goes with a decimal point, and a semicolon with a decimal comma.
                [true, true]
                    if (delimiter == b';') != (last == Self::Comma)
                        || matches!(doubtful, Some((_, _, other)) if other != last) =>
                {
                    doubtful = Some((Some(line), cell, last));
                }
                [true, true] => _ = doubtful.get_or_insert((None, cell, last)),
                [false, false] => {}
            }
        }
        match doubtful {
            Some((Some(line), cell, _)) => Err(line.error(format!(
                "{} is ambiguous: its mark may set off thousands or decimals. Give --decimal point or --decimal comma",
                quoted(cell)
            ))),
            other => Ok(other.map_or(Self::Point, |(.., mark)| mark)),
        }
    }
}
