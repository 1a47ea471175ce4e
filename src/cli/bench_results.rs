//! The CSV file in which `lsolve bench` keeps its rows, and the Markdown tables beside it.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use lsolve::io::{OutputLock, check_not_an_input, check_writable, has_extension, inert, lock_output};
use lsolve::report::bench::{Row, read_rows, write_markdown, write_rows};
use lsolve::{Error, Result};

/// What identifies a run.
#[derive(PartialEq, Eq, Hash)]
pub struct RunKey {
    /// As the CSV file spells it.
    instance: String,
    checksum: String,
    seed: u64,
}

impl RunKey {
    pub fn new(row: &Row) -> Self {
        Self { instance: inert(&row.instance).into(), checksum: row.checksum.clone(), seed: row.seed }
    }
}

/// Locked until it is dropped.
pub struct ResultsFile {
    csv_path: PathBuf,
    markdown_path: PathBuf,
    /// Those that the file had when it was opened.
    pub previous_rows: Vec<Row>,
    _lock: OutputLock,
}

impl ResultsFile {
    /// Refuses a file that is one of `inputs`, is in use, or has rows that were not measured as `template` describes.
    pub fn open(csv_path: &Path, inputs: &[&Path], template: &Row) -> Result<Self> {
        if !has_extension(csv_path, "csv") {
            return Err(Error::in_file(
                csv_path,
                "the name of the results must end in .csv; the Markdown goes beside it",
            ));
        }
        let markdown_path = csv_path.with_extension("md");
        for path in [csv_path, &markdown_path] {
            check_not_an_input(path, inputs)?;
            check_writable(path)?;
        }
        let lock = lock_output(csv_path)?;
        let previous_rows = if csv_path.exists() { read_rows(csv_path)? } else { Vec::new() };
        if previous_rows.is_empty()
            && let Some(path) = [csv_path, &markdown_path].into_iter().find(|path| path.exists())
        {
            return Err(Error::in_file(path, "this file would be overwritten: give -o another name"));
        }
        if let Some(mismatch) = previous_rows.iter().find_map(|row| describe_mismatch(row, template)) {
            return Err(Error::in_file(
                csv_path,
                format!("these results are of {mismatch}: give -o another name"),
            ));
        }
        Ok(Self { csv_path: csv_path.to_owned(), markdown_path, previous_rows, _lock: lock })
    }

    /// Writes `rows`, after the previous rows that they do not make obsolete.
    pub fn save(&self, rows: &[Row]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let keys: HashSet<_> = rows.iter().map(RunKey::new).collect();
        let mut rows_by_name = HashMap::<_, Vec<&Row>>::new();
        for row in rows {
            rows_by_name.entry(inert(&row.instance)).or_default().push(row);
        }
        let is_kept = |previous: &&Row| {
            !keys.contains(&RunKey::new(previous))
                && !rows_by_name
                    .get(&inert(&previous.instance))
                    .into_iter()
                    .flatten()
                    .any(|row| is_obsolete(previous, row))
        };
        let all_rows: Vec<_> = self.previous_rows.iter().filter(is_kept).chain(rows).cloned().collect();
        write_rows(&self.csv_path, &all_rows)?;
        write_markdown(&self.markdown_path, &all_rows)
    }
}

fn describe_mismatch(row: &Row, template: &Row) -> Option<String> {
    if row.settings != template.settings || row.hardware != template.hardware {
        Some(format!("`{}` on {}", row.settings, row.hardware))
    } else if row.binary_checksum != template.binary_checksum {
        Some("another build of the lsolve binary".into())
    } else if row.model_checksum != template.model_checksum {
        Some(format!(
            "a model with checksum {}, but that of --model is now {}",
            row.model_checksum, template.model_checksum
        ))
    } else {
        None
    }
}

/// For two rows with one instance name: whether `current` repeats a failed run, or is of a changed instance.
/// If the previous file still exists at another path, it is another instance with that name.
fn is_obsolete(previous: &Row, current: &Row) -> bool {
    let is_retried = previous.cost.is_none() && previous.seed == current.seed;
    let has_changed = !current.checksum.is_empty() && previous.checksum != current.checksum;
    is_retried || (has_changed && (previous.file == current.file || !Path::new(&previous.file).exists()))
}
