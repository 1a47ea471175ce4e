//! TSPLIB and CVRPLIB instance files.

use std::path::Path;

use super::demands::{Decimal, FleetParts};
use super::file::{instance_name, write_atomically};
use super::matrix::is_missing_marker;
use super::text::{Line, first_word, lines, one_line, quoted};
use super::weights::Weights;
use crate::problem::{Instance, MAX_NODES, Metric, Node, Problem};
use crate::{Error, Result};

/// Stands for exact distances until the coordinates, which set their scale, are known.
const UNROUNDED: Metric = Metric::Exact { decimals: 0 };

/// Each `EDGE_WEIGHT_TYPE`, its metric and its number of coordinates. A matrix needs none.
const RULES: [(&str, Metric, usize); 12] = [
    ("EUC_2D", Metric::Rounded, 2),
    ("CEIL_2D", Metric::Ceiling, 2),
    ("FLOOR_2D", Metric::Floor, 2),
    ("EXACT_2D", UNROUNDED, 2),
    ("MAN_2D", Metric::Manhattan, 2),
    ("MAX_2D", Metric::Maximum, 2),
    ("ATT", Metric::PseudoEuclidean, 2),
    ("GEO", Metric::Geographic, 2),
    ("EUC_3D", Metric::Rounded, 3),
    ("MAN_3D", Metric::Manhattan, 3),
    ("MAX_3D", Metric::Maximum, 3),
    ("EXPLICIT", Metric::Rounded, 0),
];

/// Keys that change nothing about the problem. Any other unknown key is refused: it might be a constraint.
const REMARKS: [&str; 4] = ["NAME", "COMMENT", "DISPLAY_DATA_TYPE", "NODE_COORD_TYPE"];

/// A node's number, its coordinates and how many it has, and its line's number.
type Place = (u64, [f64; 3], u8, u32);

#[derive(Default)]
struct Contents<'a> {
    problem: Option<Problem>,
    fleet: FleetParts<'a>,
    service: Option<f64>,
    dimension: Option<usize>,
    rule: Option<(Metric, usize)>,
    coordinates: Vec<Place>,
    display: Vec<Place>,
    weights: Weights,
    fixed_edges: Vec<([u64; 2], Line<'a>)>,
}

#[derive(Clone, Copy)]
enum Section {
    None,
    Coordinates,
    Display,
    Weights,
    FixedEdges,
    Demands,
    Depots,
}

pub(super) fn parse_tsplib(path: &Path, text: &str) -> Result<Instance> {
    let (mut contents, mut section) = (Contents::default(), Section::None);
    let result = lines(path, text).try_for_each(|line| match (line.header(), section) {
        (Some((key, _)), Section::Weights) if is_missing_marker(&key) => contents.weights.read(line, contents.dimension),
        (Some((key, value)), _) => contents.read_header(line, &key, value).map(|next| section = next),
        (None, Section::Coordinates) => read_place(line, contents.dimension, &mut contents.coordinates),
        (None, Section::Display) => read_place(line, contents.dimension, &mut contents.display),
        (None, Section::Weights) => contents.weights.read(line, contents.dimension),
        (None, Section::FixedEdges) => contents.read_fixed_edge(line),
        (None, Section::Demands) => contents.fleet.read_demand(line),
        (None, Section::Depots) => contents.fleet.read_depot(line),
        (None, Section::None) => Err(line.error(format!(
            "{} stands outside any section: expected a TSPLIB header such as NODE_COORD_SECTION, or a file named .csv",
            quoted(line.text)
        ))),
    });
    match result {
        // Solomon's files have no TSPLIB header to name their kind.
        Err(_) if text.contains("READY TIME") || text.contains("TIME_WINDOW_SECTION") => Err(Error::in_file(
            path,
            "the file has time windows (TIME_WINDOW_SECTION or READY TIME), which are not supported",
        )),
        result => result.and_then(|()| contents.into_instance(path)),
    }
}

fn read_place(line: Line, dimension: Option<usize>, places: &mut Vec<Place>) -> Result<()> {
    if places.len() == dimension.unwrap_or(MAX_NODES) {
        return Err(line.error(format!("more nodes than the DIMENSION of {}", places.len())));
    }
    let ([id, x, y], z) = match line.words("a node number and two coordinates") {
        Ok(words) => (words, None),
        Err(error) => line.words("").map(|[id, x, y, z]| ([id, x, y], Some(z))).map_err(|_| error)?,
    };
    let coordinate = |word| match line.parse::<f64>(word, "a coordinate: expected a number such as 12.5")? {
        value if value.is_finite() => Ok(value),
        _ => Err(line.error(format!("the coordinate {} is not a finite number", quoted(word)))),
    };
    let point = [coordinate(x)?, coordinate(y)?, z.map_or(Ok(0.0), coordinate)?];
    places.push((line.parse(id, "a node number")?, point, 2 + u8::from(z.is_some()), line.number as u32));
    Ok(())
}

impl<'a> Contents<'a> {
    /// Returns the section that follows the line.
    fn read_header(&mut self, line: Line, key: &str, value: &str) -> Result<Section> {
        let word = first_word(value).to_uppercase();
        let unsupported = |known: &str| {
            line.error(format!("{key} {} is not supported: lsolve reads {known}", quoted(&word)))
        };
        let amount = || match line.parse::<f64>(&word, &format!("a {key}"))? {
            value if value.is_finite() && value >= 0.0 => Ok(value),
            _ => Err(line.error(format!("{key} must be 0 or more"))),
        };
        match key {
            "EDGE_WEIGHT_SECTION" => return Ok(Section::Weights),
            "FIXED_EDGES_SECTION" | "FIXED_EDGES" => return Ok(Section::FixedEdges),
            "NODE_COORD_SECTION" => return Ok(Section::Coordinates),
            "DISPLAY_DATA_SECTION" => return Ok(Section::Display),
            "DEMAND_SECTION" => return Ok(Section::Demands),
            "DEPOT_SECTION" => return Ok(Section::Depots),
            "TYPE" if word == "TSP" || word == "ATSP" => set(&mut self.problem, Problem::Tsp, line, key)?,
            "TYPE" if ["CVRP", "ACVRP", "DCVRP"].contains(&&word[..]) => {
                set(&mut self.problem, Problem::Cvrp, line, key)?
            }
            "TYPE" if word.contains("TW") => {
                return Err(
                    line.error(format!("TYPE {} has time windows, which are not supported", quoted(&word)))
                );
            }
            "TYPE" => return Err(unsupported("TSP, ATSP, CVRP, ACVRP and DCVRP")),
            "CAPACITY" => {
                set(&mut self.fleet.capacity, Decimal::parse(line, &word, "a CAPACITY")?, line, key)?
            }
            "DIMENSION" => match line.parse(&word, "a DIMENSION: expected a whole number")? {
                dimension @ 1..=MAX_NODES => set(&mut self.dimension, dimension, line, key)?,
                _ => return Err(line.error(format!("DIMENSION must be from 1 to {MAX_NODES}"))),
            },
            "EDGE_WEIGHT_TYPE" => match RULES.iter().find(|rule| rule.0 == word) {
                Some(rule) => set(&mut self.rule, (rule.1, rule.2), line, key)?,
                None => return Err(unsupported(&RULES.map(|rule| rule.0).join(", "))),
            },
            "EDGE_WEIGHT_FORMAT" => set(&mut self.weights.form, word.clone(), line, key)?,
            "DISTANCE" => set(&mut self.fleet.limits.length, amount()?, line, key)?,
            "SERVICE_TIME" => set(&mut self.service, amount()?, line, key)?,
            "VEHICLES" => {
                set(&mut self.fleet.limits.vehicles, line.parse(&word, "a number of VEHICLES")?, line, key)?
            }
            _ if REMARKS.contains(&key) => {}
            _ => return Err(line.error(format!("the key {} is not supported", quoted(key)))),
        }
        Ok(Section::None)
    }

    fn read_fixed_edge(&mut self, line: Line<'a>) -> Result<()> {
        if line.text != "-1" {
            let [a, b] = line.words("the two nodes of a fixed edge")?;
            self.fixed_edges.push(([line.parse(a, "a node number")?, line.parse(b, "a node number")?], line));
        }
        Ok(())
    }

    fn into_instance(mut self, path: &Path) -> Result<Instance> {
        let (instance, in_file) = (self.nodes(path)?, |cause| Error::in_file(path, cause));
        let node = |id, line: &Line| {
            instance
                .node_with_id(id)
                .ok_or_else(|| line.error(format!("the fixed edge names {id}, which is not a node")))
        };
        let fixed_edges = self
            .fixed_edges
            .iter()
            .map(|([a, b], line)| Ok([node(*a, line)?, node(*b, line)?]))
            .collect::<Result<Vec<[Node; 2]>>>()?;
        self.fleet.limits.service = self.service.unwrap_or(0.0);
        // Some files give a DISTANCE of 0 for no limit.
        self.fleet.limits.length.take_if(|length| *length == 0.0);
        match (self.problem, self.fleet.is_empty()) {
            (None | Some(Problem::Tsp), true) => instance.with_fixed_edges(fixed_edges).map_err(in_file),
            (Some(Problem::Tsp), false) => Err(Error::in_file(
                path,
                "TYPE is TSP, but the file has a CAPACITY, demands, a depot, DISTANCE, SERVICE_TIME or VEHICLES",
            )),
            _ if !fixed_edges.is_empty() => {
                Err(Error::in_file(path, "FIXED_EDGES_SECTION is not supported in a CVRP"))
            }
            _ => self.fleet.attach(path, instance),
        }
    }

    /// The nodes and their distances.
    fn nodes(&mut self, path: &Path) -> Result<Instance> {
        let (missing, in_file) =
            (|key| Error::in_file(path, format!("{key} is missing")), |cause| Error::in_file(path, cause));
        let dimension = self.dimension.ok_or_else(|| missing("DIMENSION"))?;
        let (metric, axes) = self.rule.ok_or_else(|| missing("EDGE_WEIGHT_TYPE"))?;
        if axes > 0 && !self.weights.entries.is_empty() {
            return Err(Error::in_file(
                path,
                "there is an EDGE_WEIGHT_SECTION, but EDGE_WEIGHT_TYPE is not EXPLICIT",
            ));
        }
        let matrix = (axes == 0)
            .then(|| std::mem::take(&mut self.weights).into_matrix(dimension))
            .transpose()
            .map_err(in_file)?;
        let places =
            if axes == 0 && self.coordinates.is_empty() { &mut self.display } else { &mut self.coordinates };
        let fail = |place: &Place, cause: String| Err(Line::at(path, place.3 as usize).error(cause));
        let Some(last) = places.last() else {
            let instance = Instance::of_matrix(
                instance_name(path),
                matrix.ok_or_else(|| missing("NODE_COORD_SECTION"))?,
            )
            .map_err(in_file)?;
            let first = u64::from(self.fleet.demands.iter().all(|row| row.0 != 0));
            return Ok(instance.with_ids((first..).take(dimension).collect()));
        };
        if places.len() != dimension {
            return fail(
                last,
                format!("the coordinates end after {} nodes, but DIMENSION is {dimension}", places.len()),
            );
        }
        if let Some(place) = places.iter().find(|place| axes > 0 && usize::from(place.2) != axes) {
            return fail(
                place,
                format!("expected a node number and {axes} coordinates, by the EDGE_WEIGHT_TYPE"),
            );
        }
        places.sort_by_key(|place| place.0);
        if let Some([_, place]) = places.array_windows().find(|[a, b]| a.0 == b.0) {
            return fail(place, format!("node {} is listed twice", place.0));
        }
        if let Some(place) =
            places.iter().find(|place| metric == Metric::Geographic && place.1[0].abs() > 90.0)
        {
            return fail(
                place,
                format!("the latitude {} is beyond 90: are the columns swapped?", place.1[0]),
            );
        }
        let (ids, points) = places.iter().map(|&(id, [x, y, _], ..)| (id, [x, y])).unzip();
        let instance = Instance::new(instance_name(path), points, metric).and_then(|instance| match matrix {
            Some(matrix) => instance.with_matrix(matrix),
            None if axes == 3 => instance.with_heights(places.iter().map(|place| place.1[2]).collect()),
            None if metric == UNROUNDED => instance.with_exact_distances(),
            None => Ok(instance),
        });
        Ok(instance.map_err(in_file)?.with_ids(ids))
    }
}

fn set<T: PartialEq>(slot: &mut Option<T>, value: T, line: Line, key: &str) -> Result<()> {
    match slot.replace(value) {
        Some(earlier) if Some(&earlier) != slot.as_ref() => {
            Err(line.error(format!("{key} is given twice, differently")))
        }
        _ => Ok(()),
    }
}

/// For instances of plain coordinates, as generated.
pub fn write_instance(path: &Path, instance: &Instance) -> Result<()> {
    let rule = RULES.iter().find(|rule| rule.1 == instance.metric()).map_or("EUC_2D", |rule| rule.0);
    write_atomically(path, |out| {
        writeln!(
            out,
            "NAME : {}\nTYPE : {}\nDIMENSION : {}",
            one_line(&instance.name),
            instance.problem(),
            instance.nodes()
        )?;
        if let Some(fleet) = instance.fleet() {
            writeln!(out, "CAPACITY : {}", fleet.amount(fleet.capacity))?;
        }
        writeln!(out, "EDGE_WEIGHT_TYPE : {rule}\nNODE_COORD_SECTION")?;
        for (node, [x, y]) in (0..).zip(instance.points()) {
            writeln!(out, "{} {x} {y}", instance.id(node))?;
        }
        if let Some(fleet) = instance.fleet() {
            writeln!(out, "DEMAND_SECTION")?;
            for (node, &demand) in (0..).zip(&fleet.demands) {
                writeln!(out, "{} {}", instance.id(node), fleet.amount(demand))?;
            }
            writeln!(out, "DEPOT_SECTION\n{}\n-1", instance.id(fleet.depot))?;
        }
        writeln!(out, "EOF")
    })
}
