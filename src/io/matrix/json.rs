//! A matrix as JSON: the response of OSRM's table service, or a list of rows.

use serde::Deserialize;

use super::{RawMatrix, check_side};
use crate::io::Reading;
use crate::io::headings::Role;
use crate::io::text::quoted;
use crate::problem::Point;
use crate::{Error, Result};

type Rows = Vec<Vec<Option<f64>>>;

#[derive(Deserialize)]
struct TableResponse {
    code: Option<String>,
    #[serde(default)]
    message: String,
    #[serde(alias = "matrix", alias = "distance_matrix")]
    distances: Option<Rows>,
    durations: Option<Rows>,
    #[serde(default)]
    sources: Vec<Waypoint>,
    #[serde(default)]
    destinations: Vec<Waypoint>,
}

#[derive(Deserialize, PartialEq)]
struct Waypoint {
    location: Option<Point>,
}

impl TableResponse {
    fn into_rows(self, requested_key: Option<&str>) -> Result<Rows> {
        if let Some(code) = self.code.filter(|code| code != "Ok") {
            return Err(Error::Input(format!(
                "the response is the error {}: {}",
                quoted(&code),
                quoted(&self.message)
            )));
        }
        if self.sources != self.destinations && !self.sources.is_empty() && !self.destinations.is_empty() {
            return Err(Error::input(
                "the sources and the destinations differ: request the table between all stops",
            ));
        }
        let rows = match requested_key {
            None => self.distances.or(self.durations),
            Some("distances") => self.distances,
            Some("durations") => self.durations,
            Some(_) => None,
        };
        rows.ok_or_else(|| {
            Error::Input(format!(
                "the JSON has no table of {}",
                requested_key.unwrap_or("distances or durations")
            ))
        })
    }
}

pub(super) fn parse_json(text: &str, reading: &Reading) -> Result<RawMatrix> {
    // Python's json module writes these two tokens, which are not JSON.
    let text = text.replace("Infinity", "null").replace("NaN", "null");
    let rows: Rows = if text.trim_start().starts_with('[') {
        serde_json::from_str(&text).map_err(Error::input)?
    } else {
        serde_json::from_str::<TableResponse>(&text)
            .map_err(Error::input)?
            .into_rows(reading.get_heading(Role::Distance))?
    };
    check_side(rows.len())?;
    if let Some(row) = rows.iter().find(|row| row.len() != rows.len()) {
        return Err(Error::Input(format!(
            "a row has {} distances, but the table has {} rows",
            row.len(),
            rows.len()
        )));
    }
    let entries = rows.into_iter().flatten().map(|entry| entry.unwrap_or(f64::NAN)).collect();
    Ok(RawMatrix { entries, ..RawMatrix::default() })
}
