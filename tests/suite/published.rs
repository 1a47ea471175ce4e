//! Public instances against their published values. They are read from the folder `LSOLVE_INSTANCES`.

use std::path::PathBuf;

use lsolve::io::public::recognise;
use lsolve::io::{Distances, instance_name, read_instance, read_solution};
use lsolve::problem::{Solution, Tour};

use crate::common::*;

/// The check values of the TSPLIB95 document.
#[test]
fn the_tours_in_file_order_have_the_documented_costs() {
    let Some(folder) = public_folder() else { return };
    for (name, cost) in [("pcb442", 221_440), ("gr666", 423_710), ("att532", 309_636)] {
        let instance = read_instance(&folder.join(format!("tsplib/{name}.tsp")), Distances::Auto).unwrap();
        let tour = Tour::new((0..instance.nodes() as u32).collect(), instance.nodes()).unwrap();
        assert_eq!(instance.cost(&Solution::Tour(tour)), cost);
    }
}

#[test]
fn every_file_solves_or_is_refused_by_name_and_published_solutions_have_their_costs() {
    #[derive(serde::Deserialize)]
    struct Entry {
        path: PathBuf,
        nodes: usize,
        best_known: f64,
        rounding: String,
        notes: String,
    }
    let Some(folder) = public_folder() else { return };
    let mut verified = 0;
    for entry in csv::Reader::from_path(folder.join("best-known.csv")).unwrap().into_deserialize::<Entry>() {
        let Entry { path, nodes, best_known, rounding, notes } = entry.unwrap();
        let (path, distances) =
            (folder.join(path), if rounding == "exact" { Distances::Exact } else { Distances::Auto });
        let instance = match read_instance(&path, distances) {
            Ok(instance) => instance,
            Err(error) => {
                assert!(
                    error.to_string().contains("time windows") && path.parent().unwrap().ends_with("vrptw"),
                    "{error}"
                );
                continue;
            }
        };
        assert_eq!(instance.nodes(), nodes, "{path:?}");
        // The catalogue has the closed tour's cost for linhp318, not the path's.
        let known = recognise(&instance).unwrap_or_else(|| panic!("{path:?} is not in the catalogue"));
        assert!(known.best_known == best_known || !instance.fixed_edges().is_empty(), "{path:?}");
        let solution =
            solve(&instance, None, if nodes < 300 { 6 } else { usize::from(nodes < 5000) }, 2).unwrap();
        let length = instance.length(audit(&instance, &solution)).as_f64().unwrap();
        assert!(
            length > 0.9 * best_known && (nodes >= 5000 || length < 1.35 * best_known),
            "{path:?}: {length} for {best_known}"
        );
        let places = ["opt.tour", "opt.tour.gz", "sol", "sol.gz"]
            .map(|end| path.with_file_name(format!("{}.{end}", instance_name(&path))));
        if let Some(solution) = places.iter().find(|place| place.exists() && notes.contains("verified")) {
            let cost = instance.length(instance.cost(&read_solution(solution, &instance).unwrap()));
            assert!((cost.as_f64().unwrap() - best_known).abs() < 0.051, "{path:?}: {cost} for {best_known}");
            verified += 1;
        }
    }
    assert!(verified > 150, "only {verified} solutions were found");
}
