//! The table reader under every delimited file: stops, matrices and plans.

use std::path::Path;

use super::file::read_text;
use super::number::is_number;
use super::text::Line;
use crate::{Error, Result};

/// In order of precedence. Runs of spaces count as one delimiter.
const DELIMITERS: [u8; 5] = *b";\t,| ";
/// Number of rows searched for a header, and sampled to choose the delimiter.
pub(super) const SAMPLE_ROW_COUNT: usize = 50;
/// Above the 16,384 columns of a spreadsheet, and above the widest matrix with thousands separators.
const MAX_DELIMITERS_PER_LINE: usize = 100_000;
/// Delimiters, quotes and line breaks allowed in any file, and in addition for each byte of cell content.
const MAX_EMPTY_CELL_COUNT: usize = 25_000_000;
const MAX_EMPTY_CELLS_PER_BYTE: usize = 20;

/// The non-empty rows of a file, with their cells trimmed.
pub(super) struct Table<'a> {
    pub path: &'a Path,
    pub delimiter: u8,
    /// All cells, concatenated. Cell i spans `cell_offsets[i]..cell_offsets[i + 1]`.
    content: String,
    cell_offsets: Vec<u32>,
    records: Vec<Record>,
}

struct Record {
    line_number: u32,
    first_cell: u32,
    /// Up to the last non-empty cell.
    width: u32,
    /// With trailing empty cells.
    raw_width: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    table: &'a Table<'a>,
    record: &'a Record,
}

impl<'a> Row<'a> {
    pub fn line(self) -> Line<'a> {
        Line::at(self.table.path, self.record.line_number as usize)
    }

    /// Empty beyond the row's end.
    pub fn cell(self, column: usize) -> &'a str {
        if column >= self.width() {
            return "";
        }
        let offsets = &self.table.cell_offsets[self.record.first_cell as usize + column..];
        &self.table.content[offsets[0] as usize..offsets[1] as usize]
    }

    /// The number of cells up to the last non-empty one.
    pub fn width(self) -> usize {
        self.record.width as usize
    }

    /// The number of cells, with trailing empty ones.
    pub fn raw_width(self) -> usize {
        self.record.raw_width as usize
    }

    pub fn cells(self) -> impl ExactSizeIterator<Item = &'a str> + Clone {
        (0..self.width()).map(move |column| self.cell(column))
    }
}

impl<'a> Table<'a> {
    pub fn read(path: &'a Path, is_header: impl Fn(Row) -> bool) -> Result<Self> {
        Self::from_text(path, read_text(path)?, is_header)
    }

    /// Takes the first delimiter under which a row satisfies `is_header`, or else the one that splits most rows.
    pub fn from_text(path: &'a Path, mut text: String, is_header: impl Fn(Row) -> bool) -> Result<Self> {
        check_size(path, &text)?;
        if text.contains('\r') {
            // The CSV reader counts lines by their line feeds.
            text = text.replace("\r\n", "\n");
            text = text.replace('\r', "\n");
        }
        if let Some(offset) = text.find(char::REPLACEMENT_CHARACTER) {
            let line = Line::at(path, text[..offset].matches('\n').count() + 1);
            return Err(line.error("the text is not UTF-8: save the file as \"CSV UTF-8\""));
        }
        let samples = DELIMITERS.map(|delimiter| Self::parse_rows(path, &text, delimiter, SAMPLE_ROW_COUNT));
        let sample = (samples.iter().find(|sample| sample.rows().any(&is_header)))
            .or_else(|| samples.iter().find(|sample| 2 * sample.count_split_rows() >= sample.records.len()))
            .or_else(|| samples.iter().rev().max_by_key(|sample| sample.count_split_rows()))
            .expect("there are delimiters");
        let table = Self::parse_rows(path, &text, sample.delimiter, usize::MAX);
        if text.matches('"').count() % 2 == 1
            && let Some(row) = table.rows().find(|row| row.cells().any(|cell| cell.contains('\n')))
        {
            return Err(row.line().error("a quote opens here and is not closed"));
        }
        Ok(table)
    }

    fn parse_rows(path: &'a Path, text: &str, delimiter: u8, max_row_count: usize) -> Self {
        let mut table =
            Self { path, delimiter, content: String::new(), cell_offsets: vec![0], records: Vec::new() };
        let mut reader = csv::ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .delimiter(delimiter)
            .from_reader(text.as_bytes());
        let mut record = csv::StringRecord::new();
        // Text in memory, split at an ASCII byte into rows of any length, gives no errors.
        while table.records.len() < max_row_count && reader.read_record(&mut record).unwrap_or(false) {
            // The position is the one before any empty lines.
            let position = record.position().expect("the reader tracks positions");
            let empty_line_count =
                text.as_bytes()[position.byte() as usize..].iter().take_while(|&&byte| byte == b'\n').count();
            table.push_row(&record, position.line() as usize + empty_line_count);
        }
        table
    }

    fn push_row(&mut self, record: &csv::StringRecord, line_number: usize) {
        let first_cell = self.cell_offsets.len() - 1;
        let mut width = 0;
        let mut raw_width = 0;
        // NumPy writes "# " before a header.
        let is_padding = |cell: &str| self.delimiter == b' ' && matches!(cell, "" | "#");
        for cell in record.iter().map(str::trim).filter(|cell| !is_padding(cell)) {
            self.content.push_str(cell);
            self.cell_offsets.push(self.content.len() as u32);
            raw_width += 1;
            width = if cell.is_empty() { width } else { raw_width };
        }
        self.cell_offsets.truncate(first_cell + width as usize + 1);
        if width > 0 {
            self.records.push(Record {
                line_number: line_number as u32,
                first_cell: first_cell as u32,
                width,
                raw_width,
            });
        }
    }

    /// Spaces also occur within names, so they count only in rows of numbers.
    fn count_split_rows(&self) -> usize {
        let is_split = |row: &Row| match self.delimiter {
            b' ' => row.cells().filter(|cell| is_number(cell)).nth(1).is_some(),
            _ => row.raw_width() > 1,
        };
        self.rows().filter(is_split).count()
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = Row<'_>> + Clone {
        self.records.iter().map(|record| Row { table: self, record })
    }

    pub fn find_header(&self, is_header: impl Fn(Row) -> bool) -> Option<Row<'_>> {
        self.rows().take(SAMPLE_ROW_COUNT).find(|&row| is_header(row))
    }

    /// The rows below `header`, without its repetitions.
    pub fn list_rows_below(&self, header: Row) -> Vec<Row<'_>> {
        let is_data =
            |row: &Row| row.record.line_number > header.record.line_number && !row.cells().eq(header.cells());
        self.rows().filter(is_data).collect()
    }
}

/// Applies the limits on line width and empty cells in one pass over the bytes, before anything is allocated.
fn check_size(path: &Path, text: &str) -> Result<()> {
    let mut content_byte_count = 0;
    let mut line_delimiter_count = 0;
    for byte in text.bytes() {
        match byte {
            b'\n' | b'\r' => line_delimiter_count = 0,
            b';' | b'\t' | b',' | b'|' => line_delimiter_count += 1,
            b' ' | b'"' => {}
            _ => content_byte_count += 1,
        }
        if line_delimiter_count > MAX_DELIMITERS_PER_LINE {
            return Err(Error::in_file(
                path,
                format!("a row has more cells than the limit of {MAX_DELIMITERS_PER_LINE}"),
            ));
        }
    }
    let max_empty_count = MAX_EMPTY_CELL_COUNT + MAX_EMPTY_CELLS_PER_BYTE * content_byte_count;
    if text.len() - content_byte_count > max_empty_count {
        return Err(Error::in_file(
            path,
            format!("the table has more empty cells than the limit of {max_empty_count}"),
        ));
    }
    Ok(())
}
