//! Solution files of every kind, and the forms of TSPLIB tours and CVRPLIB routes.

use std::io::{self, Write};
use std::path::Path;

use super::file::{check_writable, has_extension, read_text, unzipped, write_atomically};
use super::itinerary;
use super::plan::{match_plan, read_plan_table};
use super::text::{Line, first_word, lines, one_line, quoted};
use crate::problem::{Fault, Fleet, Instance, Node, Routes, Solution, Tour};
use crate::{Error, Result};

type Writer = fn(&mut dyn Write, &Instance, &Solution) -> io::Result<()>;

/// The extension picks the format, which also keeps a slip from overwriting a TSPLIB instance.
fn writer(path: &Path, instance: &Instance) -> Result<Writer> {
    let (own, is_on_globe) = (solution_extension(instance), instance.metric().angles([0.0; 2]).is_some());
    let formats: [(_, Writer); 4] = [
        (own, write_plain),
        ("csv", itinerary::write_csv),
        ("json", itinerary::write_json),
        ("geojson", itinerary::write_geojson),
    ];
    match formats.into_iter().find(|format| has_extension(path, format.0)) {
        Some(("geojson", _)) if !is_on_globe => {
            Err(Error::in_file(path, "GeoJSON needs latitudes and longitudes, which this instance lacks"))
        }
        Some((_, writer)) => Ok(writer),
        None => Err(Error::in_file(
            path,
            format!(
                "the name of a {} solution must end in .{own}, .csv, .json or .geojson",
                instance.problem()
            ),
        )),
    }
}

/// Fails now if writing a solution to `path` would.
pub fn check_solution_path(path: &Path, instance: &Instance) -> Result<()> {
    writer(path, instance).and_then(|_| check_writable(path))
}

/// Refuses a solution that breaks a constraint.
pub fn write_solution(path: &Path, instance: &Instance, solution: &Solution) -> Result<()> {
    if let Some(violation) = instance.violation(solution) {
        return Err(Error::Failure(format!("{}: not written, because {violation}", path.display())));
    }
    let write = writer(path, instance)?;
    write_atomically(path, |out| write(out, instance, solution))
}

/// One JSON file: a list with each instance's solution.
pub fn write_solutions<'a>(
    path: &Path,
    solved: impl Iterator<Item = (&'a Instance, &'a Solution)>,
) -> Result<()> {
    write_atomically(path, |out| {
        write!(out, "[")?;
        for (index, (instance, solution)) in solved.enumerate() {
            write!(out, "{}", if index == 0 { "" } else { "," })?;
            itinerary::write_json(out, instance, solution)?;
        }
        writeln!(out, "]")
    })
}

/// The extension of the field's own format.
pub fn solution_extension(instance: &Instance) -> &'static str {
    if instance.fleet().is_some() { "sol" } else { "tour" }
}

/// The routes of a file that lists stop numbers, without the stop at which each begins and ends if that is a depot.
pub(super) fn routes_of(path: &Path, instance: &Instance, stops: Vec<Vec<u64>>) -> Result<Vec<Vec<Node>>> {
    let node = |id| {
        instance
            .node_with_id(id)
            .ok_or_else(|| Error::in_file(path, format!("{} has no stop {id}", instance.name)))
    };
    let route = |stops: Vec<u64>| {
        let mut nodes = stops.into_iter().map(node).collect::<Result<Vec<_>>>()?;
        if nodes.len() > 1 && nodes.first() == nodes.last() {
            nodes.pop();
        }
        Ok(nodes.split_off(usize::from(
            instance.fleet().is_some_and(|fleet| nodes.first() == Some(&fleet.depot)),
        )))
    };
    stops.into_iter().map(route).collect()
}

/// Reads a solution of `instance`, and refuses it unless it is feasible.
pub fn read_solution(path: &Path, instance: &Instance) -> Result<Solution> {
    read_deliveries(path, instance, false)
}

/// The same, where several vehicles may share a demand if `split`.
pub fn read_deliveries(path: &Path, instance: &Instance, split: bool) -> Result<Solution> {
    let is = |extension| has_extension(&unzipped(path), extension);
    let has_stops = is("csv") || is("json");
    let routes = match instance.fleet() {
        _ if has_stops => {
            let plan = if is("csv") { read_plan_table(path) } else { itinerary::read_json(path) }?;
            let stops = match_plan(instance, plan, split).map_err(|cause| Error::in_file(path, cause))?;
            routes_of(path, instance, stops)?
        }
        Some(fleet) => read_routes(lines(path, &read_text(path)?), fleet)?,
        None => vec![read_order(lines(path, &read_text(path)?), instance)?],
    };
    check_routes(path, instance, routes, has_stops, split)
}

/// Refuses `routes` unless they are feasible. `has_stops` says whether their file has stop numbers, not node indices.
pub(super) fn check_routes(
    path: &Path,
    instance: &Instance,
    routes: Vec<Vec<Node>>,
    has_stops: bool,
    split: bool,
) -> Result<Solution> {
    let solution = match instance.fleet() {
        Some(fleet) if split => Routes::split(routes, fleet).map(Solution::Routes),
        Some(fleet) => Routes::new(routes, fleet).map(Solution::Routes),
        None if routes.len() > 1 => {
            return Err(Error::in_file(path, "there are several routes, but the instance asks for one tour"));
        }
        None => Tour::new(routes.concat(), instance.nodes()).map(Solution::Tour),
    };
    let name = |node| {
        if has_stops || instance.fleet().is_none() {
            instance.describe(node)
        } else {
            format!("customer {node}")
        }
    };
    let describe = |fault| match (fault, instance.fleet()) {
        (Fault::Repeated(node), _) => format!("{} is visited twice", name(node)),
        (Fault::Short(node), _) => format!("{} does not get all of its demand", name(node)),
        (Fault::Missing(node), _) => format!("{} is never visited", name(node)),
        (Fault::Overloaded { route, load }, Some(fleet)) => {
            format!(
                "route {} carries {}, above the capacity of {}",
                route + 1,
                fleet.amount(load),
                fleet.amount(fleet.capacity)
            )
        }
        _ => unreachable!("nodes were looked up in the instance, and a tour has no load"),
    };
    let solution = solution.map_err(|fault| Error::in_file(path, describe(fault)))?;
    instance.violation(&solution).map_or(Ok(solution), |violation| Err(Error::in_file(path, violation)))
}

/// A tour has the instance's own node numbers.
fn read_order<'a>(lines: impl Iterator<Item = Line<'a>>, instance: &Instance) -> Result<Vec<Node>> {
    let (mut order, mut ended) = (Vec::new(), false);
    for line in lines {
        match line.header() {
            Some((key, value)) if key == "DIMENSION" && first_word(value).parse() != Ok(instance.nodes()) => {
                let (name, nodes) = (&instance.name, instance.nodes());
                return Err(
                    line.error(format!("DIMENSION is {}, but {name} has {nodes} nodes", quoted(value)))
                );
            }
            Some((key, _)) if key == "NODE_COORD_SECTION" || key == "ROUTE" => {
                return Err(line.error("this file is not a TSPLIB tour"));
            }
            Some(_) => continue,
            None => {}
        }
        for word in line.text.split_whitespace() {
            match word {
                "-1" => ended = true,
                _ if ended => return Err(line.error("a second tour follows the -1: give one tour")),
                _ => match instance.node_with_id(line.parse(word, "a node number")?) {
                    Some(node) => order.push(node),
                    None => return Err(line.error(format!("{} has no node {word}", instance.name))),
                },
            }
        }
    }
    Ok(order)
}

/// Routes number the instance's nodes from 0, and leave the depot out.
fn read_routes<'a>(lines: impl Iterator<Item = Line<'a>>, fleet: &Fleet) -> Result<Vec<Vec<Node>>> {
    let mut routes = Vec::new();
    for line in lines {
        let customers = match line.text.split_once(':') {
            Some((label, customers)) if label.to_uppercase().starts_with("ROUTE") => customers,
            // The cost, and whatever else a solver notes.
            _ if line.header().is_some_and(|(key, _)| !key.starts_with("ROUTE")) => continue,
            _ => return Err(line.error("expected a route such as \"Route #1: 4 2 7\"")),
        };
        let customer = |word| match line.parse(word, "a customer number")? {
            node if node == fleet.depot => {
                Err(line.error(format!("{node} is the depot, which routes leave out")))
            }
            node if node as usize >= fleet.demands.len() => {
                Err(line.error(format!("there is no customer {node}")))
            }
            node => Ok(node),
        };
        routes.push(customers.split_whitespace().map(customer).collect::<Result<_>>()?);
    }
    Ok(routes)
}

fn write_plain(out: &mut dyn Write, instance: &Instance, solution: &Solution) -> io::Result<()> {
    let length = instance.length(instance.cost(solution));
    match solution {
        Solution::Tour(tour) => {
            writeln!(
                out,
                "NAME : {}.tour\nCOMMENT : Length {length}\nTYPE : TOUR",
                one_line(&instance.name)
            )?;
            writeln!(out, "DIMENSION : {}\nTOUR_SECTION", tour.nodes())?;
            (0..tour.nodes()).try_for_each(|step| {
                writeln!(out, "{}", instance.id(tour.at(tour.position(instance.origin()) + step)))
            })?;
            writeln!(out, "-1\nEOF")
        }
        Solution::Routes(routes) => {
            for (number, route) in (1..).zip(routes.routes()) {
                write!(out, "Route #{number}:")?;
                route.iter().try_for_each(|customer| write!(out, " {customer}"))?;
                writeln!(out)?;
            }
            writeln!(out, "Cost {length}")
        }
    }
}
