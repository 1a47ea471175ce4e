//! The line structure that all TSPLIB files share: `KEY : value` headers and sections of numbers.

use std::fmt::Display;
use std::path::Path;

use crate::{Error, Result};

/// A trimmed line that is not empty.
#[derive(Clone, Copy)]
pub(super) struct Line<'a> {
    path: &'a Path,
    /// From 1. A flag stands in for a file, with 0.
    pub number: usize,
    pub text: &'a str,
}

/// The lines of `text` up to `EOF`.
pub(super) fn lines<'a>(path: &'a Path, text: &'a str) -> impl Iterator<Item = Line<'a>> {
    (1..)
        .zip(text.lines().flat_map(|line| line.split('\r').map(str::trim)))
        .map(move |(number, text)| Line { path, number, text })
        .filter(|line| !line.text.is_empty() && !line.text.starts_with('#'))
        .take_while(|line| !line.text.eq_ignore_ascii_case("EOF"))
}

impl<'a> Line<'a> {
    /// Only a place, for messages.
    pub fn at(path: &'a Path, number: usize) -> Self {
        Self { path, number, text: "" }
    }

    /// The key in capitals and the value, unless this is a line of numbers.
    pub fn header(&self) -> Option<(String, &'a str)> {
        let is_gap = |c: char| c == ':' || c.is_whitespace();
        let (key, value) = self.text.split_once(is_gap).unwrap_or((self.text, ""));
        key.starts_with(char::is_alphabetic).then(|| (key.to_uppercase(), value.trim_start_matches(is_gap)))
    }

    pub fn error(&self, cause: impl Display) -> Error {
        if self.number == 0 {
            Error::in_file(self.path, cause)
        } else {
            Error::in_file(self.path, format!("line {}: {cause}", self.number))
        }
    }

    /// The line's words, of which there must be `N`: `what` they should be.
    pub fn words<const N: usize>(&self, what: &str) -> Result<[&'a str; N]> {
        let mut words = self.text.split_whitespace();
        let found = std::array::from_fn(|_| words.next().unwrap_or_default());
        if found.contains(&"") || words.next().is_some() {
            return Err(self.error(format!("expected {what}, found {}", quoted(self.text))));
        }
        Ok(found)
    }

    /// Parses `word`, which should be `what`.
    pub fn parse<T: std::str::FromStr>(&self, word: &str, what: &str) -> Result<T> {
        word.parse().map_err(|_| self.error(format!("{} is not {what}", quoted(word))))
    }
}

/// A file's own text, made short and printable for a message.
pub(super) fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(40).collect::<String>())
}

pub(super) fn first_word(value: &str) -> &str {
    value.split_whitespace().next().unwrap_or_default()
}

/// A name as one header line, whatever it holds.
pub(super) fn one_line(name: &str) -> String {
    name.replace(char::is_control, " ")
}
