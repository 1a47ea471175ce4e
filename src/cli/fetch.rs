//! `lsolve fetch`

use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use lsolve::io::public::{MIRROR, cache_folder, fetch, list_sets};
use lsolve::{Error, Result};
use serde_json::json;

use super::{Context, complain};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = PossibleValuesParser::new(list_sets()))]
    set: String,
    /// The folder for its files [default: one in LSOLVE_CACHE or the user's cache, where bench finds the set]
    #[arg(long, short, value_name = "FOLDER")]
    output: Option<PathBuf>,
    /// A server that has each file at URL/OWNER/REPOSITORY/COMMIT/PATH
    #[arg(long, value_name = "URL", default_value = MIRROR)]
    mirror: String,
}

impl Args {
    pub fn run(self, context: &Context) -> Result<()> {
        let folder = self.output.map_or_else(|| cache_folder(&self.set), Ok)?;
        // A stalled download cannot be cancelled. Files are written atomically, so exiting loses only that one.
        ctrlc::set_handler(|| {
            complain("error: interrupted: run this again to fetch the remaining files");
            std::process::exit(1);
        })
        .map_err(Error::failure)?;
        let [files, wanted] = fetch(&self.set, &folder, &self.mirror, |known, result| match result {
            Ok(()) => context.note(format!("fetched {}", known.name)),
            Err(cause) => complain(cause),
        })?;
        let folder = folder.display().to_string();
        if files < wanted {
            return Err(Error::Failure(format!(
                "{folder} has only {files} of the {wanted} files: run this again to fetch the rest"
            )));
        }
        context.finish(
            format!("{folder}: {files} files"),
            &json!({"set": self.set, "folder": folder, "files": files}),
        )
    }
}
