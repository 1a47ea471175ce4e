//! The role of each column of a table of stops. A column that suggests a constraint is used or refused.

use crate::Result;
use crate::io::Reading;
use crate::io::headings::{Heading, Meaning, Role, is_same_heading};
use crate::io::number::is_number;
use crate::io::table::{Row, SAMPLE_ROW_COUNT};
use crate::io::text::{Line, quoted};

const COORDINATE_PAIRS: [[Role; 2]; 2] = [[Role::X, Role::Y], [Role::Latitude, Role::Longitude]];

pub(super) struct Column<'a> {
    pub index: usize,
    pub heading: &'a str,
    pub meaning: Meaning,
    /// Whether `--column` gave the meaning.
    pub is_assigned: bool,
}

/// The columns that `--ignore-column` leaves.
pub(super) struct Columns<'a> {
    pub header_line: Line<'a>,
    pub columns: Vec<Column<'a>>,
}

/// Whether the cell is a time of day or a range of them, such as `8:30` or `08:00-12:00`.
fn is_clock_time(cell: &str) -> bool {
    cell.split_once(':').is_some_and(|(hours, rest)| {
        hours.parse().is_ok_and(|hours: u8| hours <= 24)
            && rest.get(..2).is_some_and(|minutes| minutes.parse::<u8>().is_ok())
    })
}

impl<'a> Column<'a> {
    pub fn get_role(&self) -> Option<Role> {
        if let Meaning::Role { role, .. } = self.meaning { Some(role) } else { None }
    }

    fn iterate_values(&self, rows: &[Row<'a>]) -> impl Iterator<Item = &'a str> + Clone {
        rows.iter().map(|row| row.cell(self.index)).filter(|cell| !cell.is_empty())
    }

    /// Whether most of the first values satisfy `predicate`.
    fn has_mostly(&self, rows: &[Row<'a>], predicate: impl Fn(&str) -> bool) -> bool {
        let sample = self.iterate_values(rows).take(SAMPLE_ROW_COUNT);
        2 * sample.clone().filter(|cell| predicate(cell)).count() > sample.count()
    }

    /// What the column constrains, by its heading and its values.
    fn find_constraint(&self, rows: &[Row<'a>]) -> Option<&'static str> {
        let mut values = self.iterate_values(rows);
        match self.meaning {
            Meaning::Constraint(description) => values.next().map(|_| description),
            Meaning::Grouping(description) => {
                let first = values.next()?;
                // The depot's cell may be empty.
                (values.clone().count() + 2 < rows.len() || values.any(|value| value != first))
                    .then_some(description)
            }
            Meaning::Unknown => self.has_mostly(rows, is_clock_time).then_some("time windows"),
            Meaning::Role { .. } | Meaning::Informational => None,
        }
    }
}

impl<'a> Columns<'a> {
    pub fn new(header_line: Line<'a>, headings: impl Iterator<Item = &'a str>, reading: &Reading) -> Self {
        let create_column = |(index, heading): (usize, &'a str)| {
            let assigned =
                reading.columns.iter().find(|assignment| is_same_heading(&assignment.heading, heading));
            let meaning = assigned.map_or_else(
                || Heading::new(heading).classify(),
                |assignment| Meaning::Role { role: assignment.role, rank: 0 },
            );
            Column { index, heading, meaning, is_assigned: assigned.is_some() }
        };
        let columns =
            headings.enumerate().filter(|(_, heading)| !reading.is_ignored(heading)).map(create_column);
        Self { header_line, columns: columns.collect() }
    }

    pub fn iterate_role(&self, role: Role) -> impl Iterator<Item = &Column<'a>> + Clone {
        self.columns.iter().filter(move |column| column.get_role() == Some(role))
    }

    pub fn has_coordinates(&self) -> bool {
        COORDINATE_PAIRS.iter().any(|pair| pair.iter().all(|&role| self.iterate_role(role).next().is_some()))
    }

    /// The best column for `role`. Refuses a tie, except among names.
    pub fn find_role(&self, role: Role) -> Result<Option<&Column<'a>>> {
        let get_rank = |column: &Column| match column.meaning {
            Meaning::Role { rank, .. } if !column.is_assigned => Some(rank),
            _ => None,
        };
        let best_rank = self.iterate_role(role).map(get_rank).min();
        let mut best = self.iterate_role(role).filter(|column| Some(get_rank(column)) == best_rank);
        match (best.next(), best.next()) {
            (Some(first), Some(second)) if role != Role::Name => Err(self.header_line.error(format!(
                "the columns {} and {} are ambiguous: choose one with --column {}=HEADING, or rename the other",
                quoted(first.heading),
                quoted(second.heading),
                format!("{role:?}").to_lowercase()
            ))),
            (first, _) => Ok(first),
        }
    }

    /// The columns x and y, or latitude and longitude.
    pub fn find_coordinates(&self) -> Result<Option<[&Column<'a>; 2]>> {
        let mut pairs = Vec::new();
        for [first, second] in COORDINATE_PAIRS {
            pairs.extend(self.find_role(first)?.zip(self.find_role(second)?).map(<[_; 2]>::from));
        }
        let is_assigned = |pair: &[&Column; 2]| pair.iter().any(|column| column.is_assigned);
        if pairs.iter().any(is_assigned) {
            pairs.retain(is_assigned);
        }
        if pairs.len() > 1 {
            return Err(self.header_line.error(
                "it is ambiguous to have both x and y, and latitude and longitude: choose one pair with --column or --ignore-column",
            ));
        }
        Ok(pairs.pop())
    }

    /// Refuses the columns that suggest constraints which the solver cannot keep.
    pub fn check_constraints(&self, rows: &[Row<'a>]) -> Result<()> {
        let mut descriptions = Vec::new();
        let mut flags = Vec::new();
        for column in &self.columns {
            if let Some(description) = column.find_constraint(rows) {
                descriptions.push(format!("the column {} suggests {description}", quoted(column.heading)));
                flags.push(format!("--ignore-column {:?}", column.heading));
            }
        }
        if descriptions.is_empty() {
            return Ok(());
        }
        Err(self.header_line.error(format!(
            "{}, which lsolve does not support: to plan without that, give {}",
            descriptions.join("; "),
            flags.join(" ")
        )))
    }

    /// The one column of loads, if any. `key_column` holds the matrix's labels, and so is not a load.
    pub fn find_demand(
        &self,
        rows: &[Row<'a>],
        has_capacity: bool,
        key_column: Option<usize>,
    ) -> Result<Option<&Column<'a>>> {
        let is_filled = |column: &&Column<'a>| column.iterate_values(rows).next().is_some();
        let loads: Vec<_> =
            self.iterate_role(Role::Demand).filter(|column| has_capacity || is_filled(column)).collect();
        let filled: Vec<_> = loads.iter().copied().filter(is_filled).collect();
        let could_be_load = |column: &&Column<'a>| {
            let is_amount = |cell: &str| is_number(cell.trim_end_matches(char::is_alphabetic).trim_end());
            let is_row_index = column.heading.is_empty() && column.index == 0;
            column.meaning == Meaning::Unknown
                && Some(column.index) != key_column
                && !is_row_index
                && column.has_mostly(rows, is_amount)
        };
        let cause = match (&filled[..], has_capacity) {
            ([first, second, ..], _) => format!(
                "the columns {} and {} could both be the load, and lsolve limits only one: give --ignore-column for each of the others",
                quoted(first.heading),
                quoted(second.heading)
            ),
            ([column], false) => format!(
                "the column {0} holds loads: give the vehicles' --capacity, or --ignore-column {0} to get a single tour",
                quoted(column.heading)
            ),
            ([], true) if let Some(column) = self.columns.iter().find(could_be_load) => format!(
                "the column {0} could be the load that --capacity limits: give --column demand={0}, or --ignore-column {0} to count stops",
                quoted(column.heading)
            ),
            _ => return Ok(filled.first().or(loads.first()).copied()),
        };
        Err(self.header_line.error(cause))
    }
}
