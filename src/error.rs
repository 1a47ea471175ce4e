//! The crate's error type.

use std::fmt::Display;
use std::path::Path;

/// A one-line message, and whether the caller can mend its cause.
#[derive(Clone, Debug, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum Error {
    /// A bad file, flag or path.
    #[error("{0}")]
    Input(String),
    /// Anything else, such as a full disk or a faulty device.
    #[error("{0}")]
    Failure(String),
}

/// The result of anything in this crate that can fail.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    #[doc(hidden)]
    pub fn input(cause: impl Display) -> Self {
        Self::Input(cause.to_string())
    }

    #[doc(hidden)]
    pub fn failure(cause: impl Display) -> Self {
        Self::Failure(cause.to_string())
    }

    /// Bad input, named by its file.
    #[doc(hidden)]
    pub fn in_file(path: &Path, cause: impl Display) -> Self {
        Self::Input(format!("{}: {cause}", path.display()))
    }
}
