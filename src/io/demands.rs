//! The parts of a CVRPLIB file that make it a CVRP: capacity, demands and depot.

use std::path::Path;

use super::text::{Line, quoted};
use crate::problem::{Fleet, Instance, Limits, Load};
use crate::{Error, Result};

/// Enough for a float printed in full.
const MAX_DECIMALS: u32 = 18;

/// `digits` × 10^-`decimals`, exactly as written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Decimal {
    digits: Load,
    decimals: u32,
}

impl Decimal {
    pub const ZERO: Self = Self { digits: 0, decimals: 0 };
    pub const ONE: Self = Self { digits: 1, decimals: 0 };

    pub fn parse(line: Line, word: &str, what: &str) -> Result<Self> {
        // Through f64, which takes every spelling and prints the shortest digits back; whole numbers skip it.
        let plain = word
            .parse::<Load>()
            .map(|whole| whole.to_string())
            .or_else(|_| line.parse::<f64>(word, what).map(|value| value.to_string()))?;
        let (whole, fraction) = plain.split_once('.').unwrap_or((&plain, ""));
        match format!("{whole}{fraction}").parse() {
            Ok(digits @ 0..) if fraction.len() as u32 <= MAX_DECIMALS => {
                Ok(Self { digits, decimals: fraction.len() as u32 })
            }
            _ => Err(line
                .error(format!("{} is not {what}: expected 0 or more, in at most 18 digits", quoted(word)))),
        }
    }

    fn scaled(self, decimals: u32) -> Option<Load> {
        self.digits.checked_mul(Load::pow(10, decimals - self.decimals))
    }
}

#[derive(Default)]
pub(super) struct FleetParts<'a> {
    pub capacity: Option<Decimal>,
    pub limits: Limits,
    pub demands: Vec<(u64, Decimal, Line<'a>)>,
    pub depot: Option<(u64, Line<'a>)>,
}

impl<'a> FleetParts<'a> {
    pub fn is_empty(&self) -> bool {
        self.capacity.is_none()
            && self.demands.is_empty()
            && self.depot.is_none()
            && self.limits == Limits::default()
    }

    pub fn read_demand(&mut self, line: Line<'a>) -> Result<()> {
        let [id, demand] = line.words("a node number and a demand")?;
        self.demands.push((
            line.parse(id, "a node number")?,
            Decimal::parse(line, demand, "a demand")?,
            line,
        ));
        Ok(())
    }

    pub fn read_depot(&mut self, line: Line<'a>) -> Result<()> {
        for word in line.text.split_whitespace().take_while(|&word| word != "-1") {
            if self.depot.replace((line.parse(word, "the node number of a depot")?, line)).is_some() {
                return Err(line.error("DEPOT_SECTION has several depots, which is not supported"));
            }
        }
        Ok(())
    }

    pub fn attach(self, path: &Path, instance: Instance) -> Result<Instance> {
        let capacity = self.capacity.ok_or_else(|| Error::in_file(path, "CAPACITY is missing"))?;
        let (id, line) =
            self.depot.ok_or_else(|| Error::in_file(path, "DEPOT_SECTION is missing, or names no depot"))?;
        let depot =
            instance.node_with_id(id).ok_or_else(|| line.error(format!("the depot {id} is not a node")))?;
        let decimals = self.demands.iter().map(|row| row.1.decimals).fold(capacity.decimals, u32::max);
        let too_long = || {
            Error::in_file(path, "the CAPACITY and the demands together need more than 18 digits: round them")
        };

        let mut rows = vec![None; instance.nodes()];
        for (id, demand, line) in self.demands {
            let node = instance
                .node_with_id(id)
                .ok_or_else(|| line.error(format!("a demand for {id}, which is not a node")))?;
            if rows[node as usize].replace(demand.scaled(decimals).ok_or_else(too_long)?).is_some() {
                return Err(line.error(format!("node {id} has a second demand")));
            }
        }
        rows[depot as usize].get_or_insert(0);
        let demand = |(node, row): (u32, Option<Load>)| {
            row.ok_or_else(|| {
                Error::in_file(path, format!("DEMAND_SECTION has no demand for node {}", instance.id(node)))
            })
        };
        let demands = (0..).zip(rows).map(demand).collect::<Result<_>>()?;
        let fleet = Fleet {
            depot,
            capacity: capacity.scaled(decimals).ok_or_else(too_long)?,
            demands,
            decimals,
            limits: self.limits,
        };
        instance.with_fleet(fleet).map_err(|cause| Error::in_file(path, cause))
    }
}
