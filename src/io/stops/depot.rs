//! Choosing the depot from the evidence of a table: a type column, the names, and the demands.

use crate::io::headings::Heading;
use crate::io::text::quoted;
use crate::problem::Point;
use crate::{Error, Result};

const DEPOT_WORDS: &str = "depot deposito";
/// Words that name a depot less surely.
const BASE_WORDS: &str = "warehouse hub base hq headquarters dc yard lager zentrallager entrepot almacen";

/// The columns that bear on the depot. Each slice has a value for each stop, or is empty if there is no such column.
#[derive(Default)]
pub struct DepotEvidence<'a> {
    pub stop_count: usize,
    pub names: &'a [&'a str],
    pub points: &'a [Point],
    /// Whether each demand is 0 or empty.
    pub is_unloaded: &'a [bool],
    /// The stops that a type column marks as depots.
    pub marked_stops: &'a [usize],
    /// Whether routes, rather than one tour, are planned, so that the depot changes the cost.
    pub has_fleet: bool,
}

pub struct DepotChoice {
    pub stop: usize,
    /// Other rows that only repeat the depot, such as a last row for the return.
    pub repeats: Vec<usize>,
}

/// Whether a cell of a type column marks a depot.
pub(super) fn is_depot_type(cell: &str) -> bool {
    let value = Heading::new(cell);
    value.mentions(DEPOT_WORDS)
        || value.mentions(BASE_WORDS)
        || value.find_in("start origin end finish").is_some()
}

impl DepotEvidence<'_> {
    fn get_name(&self, stop: usize) -> &str {
        self.names.get(stop).copied().unwrap_or_default()
    }

    pub fn describe_stop(&self, stop: usize) -> String {
        match self.get_name(stop) {
            "" => format!("stop {}", stop + 1),
            name => quoted(name),
        }
    }

    fn has_load(&self, stop: usize) -> bool {
        self.is_unloaded.get(stop) == Some(&false)
    }

    fn is_same_site(&self, a: usize, b: usize) -> bool {
        if self.points.is_empty() { self.has_same_name(a, b) } else { self.points[a] == self.points[b] }
    }

    fn has_same_name(&self, a: usize, b: usize) -> bool {
        !self.get_name(a).is_empty() && self.get_name(a).eq_ignore_ascii_case(self.get_name(b))
    }

    fn list_named(&self, vocabulary: &str) -> Vec<usize> {
        // The substring test spares tokenizing each of a million names.
        let words: Vec<_> = vocabulary.split_whitespace().collect();
        let is_named = |&stop: &usize| {
            let name = self.names[stop];
            let lowercase = name.to_ascii_lowercase();
            (!name.is_ascii() || words.iter().any(|word| lowercase.contains(word)))
                && Heading::new(name).mentions(vocabulary)
        };
        (0..self.names.len()).filter(is_named).collect()
    }

    fn is_named_exactly(&self, stop: usize, vocabulary: &str) -> bool {
        Heading::new(self.get_name(stop)).find_in(vocabulary).is_some()
    }

    fn create_conflict(&self, cause: &str, a: usize, b: usize) -> Error {
        Error::Input(format!(
            "{} and {} {cause}: choose the depot with --depot",
            self.describe_stop(a),
            self.describe_stop(b)
        ))
    }

    /// The stop with this name, or else this number.
    fn find_requested(&self, requested: &str) -> Result<usize> {
        let name = requested.trim().to_lowercase();
        let mut named = (0..self.names.len()).filter(|&stop| self.names[stop].to_lowercase() == name);
        let Some(first) = named.clone().min_by_key(|&stop| self.has_load(stop)) else {
            let number = name.parse().ok().filter(|number| (1..=self.stop_count).contains(number));
            return number.map(|number: usize| number - 1).ok_or_else(|| {
                Error::Input(format!(
                    "--depot {} is neither the name nor the number of a stop",
                    quoted(requested)
                ))
            });
        };
        match named.find(|&other| !self.is_same_site(first, other)) {
            None => Ok(first),
            Some(other) => Err(Error::Input(format!(
                "stops {} and {} are both called {}: give --depot a number",
                first + 1,
                other + 1,
                quoted(requested)
            ))),
        }
    }

    /// The stops that the type column or the names present as depots.
    fn list_candidates(&self) -> Vec<usize> {
        let mut named = self.list_named(DEPOT_WORDS);
        let is_exact = |&stop: &usize| self.is_named_exactly(stop, DEPOT_WORDS);
        if !self.marked_stops.is_empty() {
            // The type column outranks a name such as "Bus Depot", but not the name "Depot".
            named.retain(|stop| is_exact(stop) && !self.has_load(*stop));
            return [self.marked_stops, &named].concat();
        }
        if !self.has_fleet && named.iter().any(is_exact) {
            named.retain(is_exact);
        }
        if named.iter().all(|&stop| self.has_load(stop)) {
            let is_base = |&stop: &usize| match self.is_unloaded.get(stop) {
                Some(&is_unloaded) => is_unloaded,
                None => self.has_fleet || self.is_named_exactly(stop, BASE_WORDS),
            };
            named.extend(self.list_named(BASE_WORDS).into_iter().filter(is_base));
        }
        // A customer may be called "Home Depot".
        if named.iter().any(|&stop| !self.has_load(stop)) {
            named.retain(|&stop| !self.has_load(stop));
        }
        named
    }

    fn infer_depot(&self, candidates: &[usize]) -> Result<usize> {
        let unloaded: Vec<_> = (0..self.is_unloaded.len()).filter(|&stop| self.is_unloaded[stop]).collect();
        let Some(&candidate) = candidates.first() else {
            return match unloaded[..] {
                [] | [0, ..] => Ok(0),
                [first, ..] => {
                    match unloaded.iter().find(|&&other| !self.is_same_site(first, other) && other != first) {
                        Some(&other) => Err(self.create_conflict("both have no demand", first, other)),
                        None => Ok(first),
                    }
                }
            };
        };
        if self.has_load(candidate)
            && let Some(&other) = unloaded.first()
        {
            return Err(self.create_conflict(
                "conflict: the first seems to be a depot, but the second has no demand",
                candidate,
                other,
            ));
        }
        if let Some(&other) =
            candidates.iter().find(|&&other| other != candidate && !self.is_same_site(candidate, other))
        {
            return Err(self.create_conflict(
                "both seem to be depots, and several depots are not supported",
                candidate,
                other,
            ));
        }
        let is_vague = self.is_unloaded.is_empty()
            && self.marked_stops.is_empty()
            && !self.is_named_exactly(candidate, BASE_WORDS)
            && !Heading::new(self.get_name(candidate)).mentions(DEPOT_WORDS);
        if is_vague && candidate != 0 {
            return Err(self.create_conflict(
                "could each be the depot, by position and by name",
                0,
                candidate,
            ));
        }
        Ok(candidate)
    }

    /// `requested` is the value of `--depot`.
    pub fn choose_depot(&self, requested: Option<&str>) -> Result<DepotChoice> {
        if let [first, others @ ..] = self.marked_stops
            && let Some(&other) = others.iter().find(|&&other| !self.is_same_site(*first, other))
        {
            return Err(Error::Input(format!(
                "the type column marks {} and {} as depots, and several depots are not supported: to use one and visit the other, give --depot, and --ignore-column for that column",
                self.describe_stop(*first),
                self.describe_stop(other)
            )));
        }
        let candidates = self.list_candidates();
        let stop = requested
            .map_or_else(|| self.infer_depot(&candidates), |requested| self.find_requested(requested))?;
        if self.has_load(stop) {
            return Err(Error::Input(format!(
                "the depot, {}, has a demand: it must be 0, or --depot must name another stop",
                self.describe_stop(stop)
            )));
        }
        let is_repeat = |&other: &usize| {
            other != stop
                && self.has_fleet
                && !self.has_load(other)
                && self.is_same_site(stop, other)
                && (self.has_same_name(stop, other) || candidates.contains(&other))
        };
        Ok(DepotChoice { stop, repeats: (0..self.stop_count).filter(is_repeat).collect() })
    }
}
