//! A table of stops: coordinates or matrix labels, and perhaps names, demands and a depot.

mod columns;
mod coordinates;
mod depot;

use std::path::Path;

use self::columns::{Column, Columns};
use self::coordinates::{CoordinateColumns, find_failed_geocode};
pub(super) use self::depot::DepotEvidence;
use self::depot::is_depot_type;
use super::demands::{Decimal, FleetParts};
use super::file::instance_name;
use super::headings::{Heading, Role, is_total_label};
use super::labels::match_labels;
use super::matrix::{KeyColumn, KeyMatch, MatrixFile};
use super::number::{DecimalMark, is_number};
use super::table::{Row, SAMPLE_ROW_COUNT, Table};
use super::text::{Line, quoted};
use super::{Distances, Reading};
use crate::problem::{Instance, MAX_NODES, Metric, Point};
use crate::{Error, Result};

/// Bounds rows times columns, which a file of short rows under a wide header does not pay for in bytes.
const MAX_CELL_COUNT: usize = 200_000_000;
const TRUE_VALUES: &str = "1 10 true yes y x ja oui wahr";
const FALSE_VALUES: &str = "0 00 false no n nein non falsch";

struct StopTable<'a> {
    table: &'a Table<'a>,
    reading: &'a Reading,
    headings: Vec<&'a str>,
    columns: Columns<'a>,
    rows: Vec<Row<'a>>,
}

/// The values of the used columns, for each row.
struct Stops<'a> {
    metric: Metric,
    points: Vec<Point>,
    heights: Vec<f64>,
    names: Vec<&'a str>,
    demands: Vec<Decimal>,
}

/// Calls `note` with what the user should know.
pub(super) fn read_stops(
    path: &Path,
    text: String,
    reading: &Reading,
    note: &mut dyn FnMut(String),
) -> Result<Instance> {
    let is_header = |row: Row| Columns::new(row.line(), row.cells(), reading).has_coordinates();
    let table = Table::from_text(path, text, is_header)?;
    let header =
        table.find_header(is_header).or_else(|| reading.matrix.as_ref().and(find_plain_header(&table)));
    let (header_line, headings, rows) = match header {
        Some(header) => (header.line(), header.cells().collect(), table.list_rows_below(header)),
        None => {
            let rows = list_headerless_rows(&table);
            (Line::at(path, 0), infer_headings(path, &rows)?, rows)
        }
    };
    let columns = Columns::new(header_line, headings.iter().copied(), reading);
    let stop_table = StopTable { table: &table, reading, headings, columns, rows };
    stop_table.check_rows()?;
    stop_table.build_instance(&mut |text| note(format!("{}: {text}", path.display())))
}

/// The header of a table without coordinates: the first row that is as wide as most, if it has no numbers.
fn find_plain_header<'a>(table: &'a Table) -> Option<Row<'a>> {
    let mut widths: Vec<_> = table.rows().take(SAMPLE_ROW_COUNT).map(Row::width).collect();
    widths.sort_unstable();
    let median_width = *widths.get(widths.len() / 2)?;
    table.find_header(|row| row.width() >= median_width).filter(|row| !row.cells().any(is_number))
}

/// Without comments, and without a first line that counts the others.
fn list_headerless_rows<'a>(table: &'a Table) -> Vec<Row<'a>> {
    let mut rows: Vec<_> =
        table.rows().skip_while(|row| row.width() == 1 && !is_number(row.cell(0))).collect();
    if rows.first().is_some_and(|first| first.width() == 1 && first.cell(0).parse() == Ok(rows.len() - 1)) {
        rows.remove(0);
    }
    rows
}

/// The headings of a table that has none: x and y, perhaps after a name or a running number.
fn infer_headings(path: &Path, rows: &[Row]) -> Result<Vec<&'static str>> {
    let is_counted = (0..2).any(|first| {
        rows.iter().zip(first..).all(|(row, number)| row.cell(0).parse() == Ok::<usize, _>(number))
    });
    match rows.first().map(|row| row.cells().map(is_number).collect::<Vec<_>>()).as_deref() {
        Some([true, true]) => Ok(vec!["x", "y"]),
        Some([false, true, true]) => Ok(vec!["name", "x", "y"]),
        Some([true, true, true]) if is_counted && rows.len() > 3 => Ok(vec!["id", "x", "y"]),
        _ => Err(Error::in_file(
            path,
            "no header was found: name the columns x and y, or latitude and longitude, or give their headings with --column. For a table of distances, use --matrix",
        )),
    }
}

impl<'a> StopTable<'a> {
    fn list_cells(&self, column: &Column) -> Vec<&'a str> {
        self.rows.iter().map(|row| row.cell(column.index)).collect()
    }

    fn check_rows(&self) -> Result<()> {
        let header_line = self.columns.header_line;
        if self.rows.is_empty() {
            return Err(header_line.error("no stops follow the header"));
        }
        if self.rows.len() > MAX_NODES || self.rows.len() * self.headings.len() > MAX_CELL_COUNT {
            return Err(header_line.error(format!(
                "the table is above the limit of {MAX_NODES} stops or {MAX_CELL_COUNT} cells"
            )));
        }
        let name_column = self.columns.find_role(Role::Name)?.map_or(0, |column| column.index);
        for row in &self.rows {
            if row.width() > self.headings.len() {
                return Err(row.line().error(
                    "the row has more cells than the header: is there a decimal comma, or a name with a comma, outside quotes?",
                ));
            }
            if is_total_label(row.cell(0)) || is_total_label(row.cell(name_column)) {
                return Err(row.line().error(
                    "it is ambiguous whether this is a stop or a row of totals: delete or rename it",
                ));
            }
        }
        Ok(())
    }

    /// Matches the matrix's labels to a column. The result's `column` is an index into the table.
    fn match_matrix(&self, matrix: &MatrixFile) -> Result<Option<KeyMatch>> {
        let assigned = self.columns.find_role(Role::Id)?;
        let is_candidate = |column: &&Column| match assigned {
            Some(assigned) => assigned.index == column.index,
            None => matches!(column.get_role(), None | Some(Role::Name)),
        };
        let candidates: Vec<_> = self.columns.columns.iter().filter(is_candidate).collect();
        let create_key = |column: &&Column<'a>| KeyColumn {
            heading: column.heading,
            cells: self.list_cells(column),
            is_identifier: column.get_role().is_some() || Heading::new(column.heading).mentions("id"),
        };
        let keys: Vec<_> = candidates.iter().map(create_key).collect();
        let Some(key_match) = matrix.match_stops(&keys)? else {
            return match assigned {
                Some(column) => Err(matrix
                    .create_error(format!("the labels do not match the column {}", quoted(column.heading)))),
                None => Ok(None),
            };
        };
        let column = candidates[key_match.column];
        let labels: Vec<_> = matrix.labels.iter().map(String::as_str).collect();
        if column.get_role().is_none()
            && !column.heading.is_empty()
            && match_labels(&[column.heading], &labels) != [None]
        {
            return Err(self
                .columns
                .header_line
                .error("no header was found: add a first row, with the heading \"name\" above the stops"));
        }
        Ok(Some(KeyMatch { column: column.index, ..key_match }))
    }

    /// The rows that the type columns mark as depots. Refuses types and depot assignments that are constraints.
    fn list_marked_depots(&self, names: &[&str]) -> Result<Vec<usize>> {
        let mut marked = Vec::new();
        for column in self.columns.iterate_role(Role::Type) {
            let is_flag = Heading::new(column.heading).mentions("*depot");
            let cells = self.list_cells(column);
            let mut values: Vec<_> = cells.iter().copied().filter(|cell| !cell.is_empty()).collect();
            values.sort_unstable();
            values.dedup();
            let is_boolean = |value: &&str| {
                [TRUE_VALUES, FALSE_VALUES].iter().any(|words| Heading::new(value).find_in(words).is_some())
            };
            let is_assignment = is_flag && !values.iter().all(is_boolean);
            let constraint = if is_assignment {
                (values.len() > 1).then_some("several depots")
            } else {
                values
                    .iter()
                    .any(|value| Heading::new(value).mentions("*pickup collection backhaul"))
                    .then_some("pickups")
            };
            if let Some(description) = constraint {
                return Err(self.columns.header_line.error(format!(
                    "the column {0} suggests {description}, which lsolve does not support: to plan without that, give --ignore-column {0}",
                    quoted(column.heading)
                )));
            }
            if is_assignment && let [Some(depot)] = match_labels(&values, names)[..] {
                marked.push(depot);
                continue;
            }
            values.retain(|value| {
                is_depot_type(value) || (is_flag && Heading::new(value).find_in(TRUE_VALUES).is_some())
            });
            let rows: Vec<_> =
                (0..cells.len()).filter(|&row| values.binary_search(&cells[row]).is_ok()).collect();
            // A column that assigns every stop to a depot outside the table marks none of them.
            marked.extend(rows.iter().filter(|_| !is_assignment || rows.len() == 1));
        }
        marked.sort_unstable();
        marked.dedup();
        Ok(marked)
    }

    fn parse_stops(&self, key_column: Option<usize>, note: &mut dyn FnMut(String)) -> Result<Stops<'a>> {
        let coordinates = self.columns.find_coordinates()?.map(CoordinateColumns::new);
        let is_planar = coordinates.as_ref().is_some_and(|columns| !columns.is_geographic);
        let height_column = self.columns.find_role(Role::Z)?.filter(|_| is_planar).map(|column| column.index);
        let demand_column = self
            .columns
            .find_demand(&self.rows, self.reading.capacity.is_some(), key_column)?
            .map(|column| column.index);
        let name_column = self.columns.find_role(Role::Name)?.map(|column| column.index).or(key_column);

        let numeric_cells = self.rows.iter().flat_map(|&row| {
            let axes = coordinates.iter().flat_map(move |columns| {
                [0, 1].map(|axis| (columns.get_cell(row, axis).0, columns.is_geographic))
            });
            let others = [height_column, demand_column]
                .into_iter()
                .flatten()
                .map(move |column| (row.cell(column), false));
            axes.chain(others).map(move |(cell, is_small)| (row.line(), cell, is_small))
        });
        let mark = self
            .reading
            .decimal
            .map_or_else(|| DecimalMark::find(self.table.delimiter, numeric_cells), Ok)?;
        let mut stops = Stops {
            metric: coordinates.as_ref().map_or(Metric::Rounded, CoordinateColumns::get_metric),
            points: Vec::new(),
            heights: Vec::new(),
            names: Vec::new(),
            demands: Vec::new(),
        };
        for &row in &self.rows {
            stops
                .points
                .extend(coordinates.as_ref().map(|columns| columns.parse_point(row, mark)).transpose()?);
            stops.heights.extend(
                height_column.map(|column| mark.number(row.line(), row.cell(column), "a z")).transpose()?,
            );
            stops.names.extend(name_column.map(|column| row.cell(column)));
            stops.demands.extend(demand_column.map(|column| parse_demand(row, column, mark)).transpose()?);
        }
        if let Some(columns) = coordinates.as_ref().filter(|_| self.reading.matrix.is_none()) {
            self.check_coordinates(columns, &stops)?;
        }

        let axes = coordinates.iter().flat_map(|columns| columns.axes.map(|column| column.index));
        let used: Vec<_> = axes
            .chain([height_column, demand_column, name_column, key_column].into_iter().flatten())
            .collect();
        let is_unused = |column: &&Column| {
            !used.contains(&column.index)
                && !column.heading.is_empty()
                && column.get_role() != Some(Role::Type)
        };
        let unused: Vec<_> =
            self.columns.columns.iter().filter(is_unused).map(|column| quoted(column.heading)).collect();
        if !unused.is_empty() {
            note(format!("these columns are not used: {}", unused.join(", ")));
        }
        Ok(stops)
    }

    /// Refuses coordinates that have two readings.
    fn check_coordinates(&self, columns: &CoordinateColumns, stops: &Stops) -> Result<()> {
        if self.reading.distances == Distances::Auto && columns.may_be_degrees(&stops.points) {
            let [x, y] = columns.axes.map(|column| quoted(column.heading));
            return Err(self.columns.header_line.error(format!(
                "the columns {x} and {y} seem to hold degrees: give --column longitude={x} --column latitude={y} (or the reverse) for the globe, or --distances exact for a plane"
            )));
        }
        if columns.is_geographic
            && !self.reading.keep_outliers
            && let Some((stop, cause)) = find_failed_geocode(&stops.points)
        {
            let name = DepotEvidence { names: &stops.names, ..DepotEvidence::default() }.describe_stop(stop);
            return Err(self.rows[stop]
                .line()
                .error(format!("{name} {cause}: correct it, or give --keep-outliers if it is right")));
        }
        Ok(())
    }

    fn build_instance(&self, note: &mut dyn FnMut(String)) -> Result<Instance> {
        let path = self.table.path;
        let reading = self.reading;
        let in_file = |cause| Error::in_file(path, cause);
        let matrix = reading
            .matrix
            .as_deref()
            .map(|path| MatrixFile::read(path, reading, Some(self.rows.len())))
            .transpose()?;
        reading.check_headings(&self.headings, matrix.as_ref()).map_err(in_file)?;
        self.columns.check_constraints(&self.rows)?;
        let key_match = matrix.as_ref().map(|matrix| self.match_matrix(matrix)).transpose()?.flatten();
        let stops = self.parse_stops(key_match.as_ref().map(|key_match| key_match.column), note)?;

        let evidence = DepotEvidence {
            stop_count: self.rows.len(),
            names: &stops.names,
            points: &stops.points,
            is_unloaded: &stops.demands.iter().map(|&demand| demand == Decimal::ZERO).collect::<Vec<_>>(),
            marked_stops: &self.list_marked_depots(&stops.names)?,
            has_fleet: reading.capacity.is_some(),
        };
        let depot = evidence.choose_depot(reading.depot.as_deref()).map_err(in_file)?;
        let kept_rows: Vec<_> =
            (0..self.rows.len()).filter(|row| depot.repeats.binary_search(row).is_err()).collect();
        let mut instance = stops.create_instance(instance_name(path), &kept_rows).map_err(in_file)?;
        if let Some(file) = &matrix {
            let matrix = match key_match {
                Some(key_match) => file.select_rows(kept_rows.iter().map(|&row| key_match.rows[row])),
                None if file.matrix.nodes() == self.rows.len() => file.select_rows(kept_rows.iter().copied()),
                None => file.matrix.clone(),
            };
            instance = instance.with_matrix(matrix).map_err(|cause| Error::in_file(file.path, cause))?;
            instance = if stops.points.is_empty() { instance.sketched() } else { instance };
        }
        let depot_id = depot.stop as u64 + 1;
        let Some(capacity) = &reading.capacity else {
            return Ok(instance.starting_at(depot.stop as u32));
        };
        if reading.depot.is_none() {
            note(format!("the depot is {}; --depot picks another", evidence.describe_stop(depot.stop)));
        }
        if stops.demands.is_empty() {
            note("there is no column of demands, so each stop counts as 1".into());
        }
        let flag = Line::at(Path::new("--capacity"), 0);
        let mut fleet = FleetParts {
            capacity: Some(Decimal::parse(flag, capacity, "a capacity")?),
            depot: Some((depot_id, flag)),
            ..FleetParts::default()
        };
        let demand_column = self.columns.iterate_role(Role::Demand).filter(|_| !stops.demands.is_empty());
        for &row in kept_rows.iter().filter(|&&row| row != depot.stop) {
            let line = self.rows[row].line();
            if !stops.demands.is_empty()
                && demand_column.clone().all(|column| self.rows[row].cell(column.index).is_empty())
            {
                return Err(line.error("\"\" is not a demand: only the depot's may be empty"));
            }
            fleet.demands.push((
                row as u64 + 1,
                stops.demands.get(row).copied().unwrap_or(Decimal::ONE),
                line,
            ));
        }
        fleet.attach(path, instance)
    }
}

/// An empty cell gives 0.
fn parse_demand(row: Row, column: usize, mark: DecimalMark) -> Result<Decimal> {
    match row.cell(column) {
        "" => Ok(Decimal::ZERO),
        cell => {
            let plain = mark.plain(cell).ok_or_else(|| mark.refusal(row.line(), cell, "a demand"))?;
            Decimal::parse(row.line(), &plain, "a demand")
        }
    }
}

impl Stops<'_> {
    /// The stops of `rows`, which keep their row numbers. Without coordinates, all points are the origin.
    fn create_instance(&self, name: String, rows: &[usize]) -> Result<Instance> {
        let points = rows.iter().map(|&row| self.points.get(row).copied().unwrap_or_default()).collect();
        let mut instance = Instance::new(name, points, self.metric)?
            .with_ids(rows.iter().map(|&row| row as u64 + 1).collect());
        if !self.names.is_empty() {
            instance = instance.with_labels(rows.iter().map(|&row| self.names[row].to_owned()).collect());
        }
        if self.heights.is_empty() {
            Ok(instance)
        } else {
            instance.with_heights(rows.iter().map(|&row| self.heights[row]).collect())
        }
    }
}
