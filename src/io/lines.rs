//! The text sets of LEHD and SIL: one instance on each line, with its reference solution.

use std::path::Path;

use super::reading::{Cargo, MAX_SET_INSTANCE_COUNT, Plain};
use super::text::{Line, lines};
use crate::Result;
use crate::problem::{Node, Point, Tour, euclidean};

const KEYWORDS: [&str; 7] = ["depot", "customer", "capacity", "demand", "cost", "node_flag", "output"];

fn words(line: Line<'_>) -> impl Iterator<Item = &str> {
    line.text
        .split([',', ' ', '\t'])
        .map(|word| word.trim_matches(['[', ']', '\'', '"']))
        .filter(|word| !word.is_empty())
}

/// `None` if the text is something else.
pub(super) fn parse_lines(path: &Path, text: &str) -> Result<Option<Vec<Plain>>> {
    let is_set = |line: Line| {
        !line.text.contains(':')
            && words(line).any(|word| ["output", "customer"].iter().any(|own| word.eq_ignore_ascii_case(own)))
            && words(line).filter(|word| word.parse::<f64>().is_ok()).count() > 2
    };
    if !lines(path, text).next().is_some_and(is_set) {
        return Ok(None);
    }
    if let Some(line) = lines(path, text).nth(MAX_SET_INSTANCE_COUNT) {
        return Err(
            line.error(format!("the set has more instances than the limit of {MAX_SET_INSTANCE_COUNT}"))
        );
    }
    lines(path, text).map(parse_line).collect::<Result<_>>().map(Some)
}

fn parse_line(line: Line) -> Result<Plain> {
    // The numbers after each keyword, and then those before the first.
    let (mut parts, mut open) = ([const { Vec::new() }; KEYWORDS.len() + 1], KEYWORDS.len());
    for word in words(line) {
        match KEYWORDS.iter().position(|keyword| word.eq_ignore_ascii_case(keyword)) {
            Some(keyword) => open = keyword,
            None => parts[open].push(line.parse::<f64>(word, "a number")?),
        }
    }
    let [depot, customers, capacity, mut demands, cost, _, tour, leading] = parts;
    let points = |values: &[f64]| match values.as_chunks() {
        (points @ [_, ..], []) => Ok(Vec::<Point>::from(points)),
        _ => Err(line.error(format!("expected pairs of coordinates, found {} numbers", values.len()))),
    };
    if depot.is_empty() && customers.is_empty() {
        let points = points(&leading)?;
        let order = tour.iter().take(points.len()).map(|&number| (number as Node).wrapping_sub(1)).collect();
        let tour = Tour::new(order, points.len()).map_err(|_| {
            line.error(format!(
                "expected \"output\" and a tour of the {} nodes, numbered from 1",
                points.len()
            ))
        })?;
        let length = (0..points.len())
            .map(|step| euclidean(points[tour.at(step) as usize], points[tour.at(step + 1) as usize]))
            .sum();
        return Ok(Plain { points, cargo: None, reference: Some(length) });
    }
    let points = points(&customers)?;
    if demands.len() == points.len() + 1 && demands[0] == 0.0 {
        demands.remove(0);
    }
    match (&depot[..], &capacity[..]) {
        _ if demands.len() != points.len() => {
            Err(line.error(format!("there are {} customers, but {} demands", points.len(), demands.len())))
        }
        (&[x, y], &[capacity]) => Ok(Plain {
            points,
            cargo: Some(Cargo { depot: [x, y], demands, capacity }),
            reference: cost.first().copied(),
        }),
        _ => Err(line.error("expected two numbers after \"depot\", and one after \"capacity\"")),
    }
}
