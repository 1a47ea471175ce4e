//! Finding, reading, locking and atomically writing files.

use std::ffi::OsString;
use std::fs::{File, TryLockError};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use flate2::read::MultiGzDecoder;
use same_file::Handle;

use crate::problem::Problem;
use crate::{Error, Result};

/// Room for the largest instance.
const MAX_TEXT_BYTES: u64 = 1 << 30;
/// A gzip file may unpack to this many times its size, or else to this many bytes.
const MAX_RATIO: u64 = 100;
const ANY_RATIO_BYTES: u64 = 64 << 20;
/// The lock file of the output `NAME` is `.NAME.lsolve-lock`.
const LOCK_SUFFIX: &str = "lsolve-lock";
/// `AtomicWriteFile` names the temporary file of `NAME` `.NAME.` plus this many random letters and digits.
const TEMPORARY_SUFFIX_LENGTH: usize = 6;

/// The most bytes that a packed file of this size may hold.
pub(super) fn unpacked_limit(size: u64) -> u64 {
    size.saturating_mul(MAX_RATIO).clamp(ANY_RATIO_BYTES, MAX_TEXT_BYTES)
}

/// Reads a text file, unpacking it if its name ends in `.gz`.
pub(super) fn read_text(path: &Path) -> Result<String> {
    let fail = |cause| Error::in_file(path, cause);
    let file = File::open(path).map_err(fail)?;
    let (size, mut bytes) = (file.metadata().map_err(fail)?.len(), Vec::new());
    let (reader, limit): (Box<dyn Read>, _) = if has_extension(path, "gz") {
        (Box::new(MultiGzDecoder::new(file)), unpacked_limit(size))
    } else {
        (Box::new(file), MAX_TEXT_BYTES)
    };
    if size > limit || reader.take(limit + 1).read_to_end(&mut bytes).map_err(fail)? as u64 > limit {
        let remedy =
            if limit < MAX_TEXT_BYTES { " for a gzip file of this size: unpack it first" } else { "" };
        return Err(Error::in_file(
            path,
            format!("the text is longer than the limit of {} MiB{remedy}", limit >> 20),
        ));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// The file's name without `.gz` and its format's extension.
pub fn instance_name(path: &Path) -> String {
    unzipped(path).file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

pub(super) fn unzipped(path: &Path) -> PathBuf {
    if has_extension(path, "gz") { path.with_extension("") } else { path.to_owned() }
}

/// The extension of a problem's instance files.
pub fn instance_extension(problem: Problem) -> &'static str {
    if problem == Problem::Tsp { "tsp" } else { "vrp" }
}

/// In any letter case.
pub fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

/// `path` itself, or if it is a folder the instance files in it, by name.
pub fn instance_files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.map_err(|cause| Error::in_file(path, cause))?;
    files.retain(|file| {
        ["tsp", "atsp", "vrp"].into_iter().any(|extension| has_extension(&unzipped(file), extension))
    });
    files.sort();
    if files.is_empty() {
        Err(Error::in_file(path, "the folder has no .tsp, .atsp or .vrp files"))
    } else {
        Ok(files)
    }
}

/// The file that a write to `path` replaces. Renaming over a link or a device would replace it, not write to it.
fn resolve_output(path: &Path) -> Result<PathBuf> {
    let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    if target.exists() && !target.is_file() {
        return Err(Error::in_file(path, "cannot write: this is not a regular file"));
    }
    Ok(target)
}

pub(super) fn open_atomic(path: &Path) -> Result<AtomicWriteFile> {
    AtomicWriteFile::open(resolve_output(path)?)
        .map_err(|cause| Error::in_file(path, format!("cannot write: {cause}")))
}

pub(super) fn write_failure(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::Failure(format!("{}: cannot write: {cause}", path.display()))
}

/// Fails now if writing to `path` would, and leaves it untouched.
pub fn check_writable(path: &Path) -> Result<()> {
    open_atomic(path).map(drop)
}

/// Replaces `path` with all that `write` writes, or leaves it as it was.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(open_atomic(path)?);
    write(&mut out).and_then(|()| out.into_inner()?.commit()).map_err(write_failure(path))
}

/// Whether `path` leads to the regular file `handle`. Opening anything else, such as a named pipe, could block.
fn is_same_file(path: &Path, handle: &Handle) -> bool {
    path.is_file() && Handle::from_path(path).is_ok_and(|other| other == *handle)
}

/// Refuses an `output` that is the same file as one of `inputs`, by any path, symbolic link or hard link.
/// Directories are not compared: pass the files in them.
pub fn check_not_an_input(output: &Path, inputs: &[&Path]) -> Result<()> {
    let Some(Ok(handle)) = output.is_file().then(|| Handle::from_path(output)) else { return Ok(()) };
    match inputs.iter().find(|input| is_same_file(input, &handle)) {
        Some(input) => Err(Error::in_file(
            output,
            format!("this output would overwrite the input {}: choose another output path", input.display()),
        )),
        None => Ok(()),
    }
}

/// An exclusive lock on an output path, released on drop or when the process ends.
#[derive(Debug)]
#[must_use = "the lock is released when it is dropped"]
pub struct OutputLock {
    lock_path: PathBuf,
    _file: Handle,
}

impl Drop for OutputLock {
    fn drop(&mut self) {
        // The file is unlinked before it is unlocked. If that fails, the next run reuses it.
        _ = std::fs::remove_file(&self.lock_path);
    }
}

/// Locks the output `path`, which is a file that need not exist or a directory that does, and removes the temporary
/// files that a killed writer of it left. Refuses a path that is already locked, also by this process.
pub fn lock_output(path: &Path) -> Result<OutputLock> {
    let cannot_write = |cause| Error::in_file(path, format!("cannot write: {cause}"));
    // An atomic write replaces the output's inode, so the lock is on a separate file.
    let target = if path.is_dir() { path.join("directory") } else { resolve_output(path)? };
    let mut prefix = OsString::from(".");
    prefix.push(target.file_name().unwrap_or_default());
    prefix.push(".");
    let mut lock_name = prefix.clone();
    lock_name.push(LOCK_SUFFIX);
    let lock_path = target.with_file_name(lock_name);
    loop {
        let file =
            File::options().read(true).append(true).create(true).open(&lock_path).map_err(cannot_write)?;
        file.try_lock().map_err(|cause| match cause {
            TryLockError::WouldBlock => Error::in_file(
                path,
                "another run is writing this output: wait for it to end, or choose another output path",
            ),
            TryLockError::Error(cause) => cannot_write(cause),
        })?;
        // The previous holder may have unlinked the file between `open` and `try_lock`.
        let handle = Handle::from_file(file).map_err(cannot_write)?;
        if is_same_file(&lock_path, &handle) {
            remove_temporary_files(&target.with_file_name("."), prefix.as_encoded_bytes());
            return Ok(OutputLock { lock_path, _file: handle });
        }
    }
}

/// Removes the temporary files in `directory` whose names start with `prefix`. One that cannot be removed is harmless.
fn remove_temporary_files(directory: &Path, prefix: &[u8]) {
    // A word or a number, as in `.model.backup`, is far more likely to be the user's file than a random suffix.
    let is_random = |suffix: &[u8]| {
        suffix.len() == TEMPORARY_SUFFIX_LENGTH
            && suffix.iter().all(u8::is_ascii_alphanumeric)
            && !suffix.iter().all(u8::is_ascii_lowercase)
            && !suffix.iter().all(u8::is_ascii_digit)
    };
    for entry in directory.read_dir().into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().strip_prefix(prefix).is_some_and(is_random) {
            _ = std::fs::remove_file(entry.path());
        }
    }
}
