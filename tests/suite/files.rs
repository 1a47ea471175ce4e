//! Reading and writing instances, solutions, models and stores.

use std::io::Write;

use lsolve::io::{Distances, Store, read_instance, read_solution, write_instance, write_solution};
use lsolve::policy::{Model, Policy, Preset};
use lsolve::problem::{Instance, Metric, Problem};
use lsolve::random::stream;
use lsolve::region::Regions;
use rand::prelude::*;

use crate::common::*;

const TSP: &str =
    "TYPE : TSP\nDIMENSION : 3\nEDGE_WEIGHT_TYPE : EUC_2D\nNODE_COORD_SECTION\n1 0 0\n2 30 0\n3 0 40\nEOF\n";
const VRP: &str = "TYPE : CVRP\nDIMENSION : 3\nCAPACITY : 10\nEDGE_WEIGHT_TYPE : EUC_2D\nNODE_COORD_SECTION\n1 0 0\n2 30 0\n3 0 40\n\
                   DEMAND_SECTION\n1 0\n2 4\n3 7\nDEPOT_SECTION\n1\n-1\nEOF\n";

fn read(contents: impl AsRef<[u8]>) -> Result<Instance, String> {
    read_instance(&Sandbox::new().write("case.tsp", contents), Distances::Auto)
        .map_err(|error| error.to_string())
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let utf16: Vec<u8> = format!("\u{feff}{VRP}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        format!("\u{feff}{VRP}"),
        VRP.replace('\n', "\r\n"),
        VRP.replace('\n', "\r"),
        VRP.replace('\n', " \n\n").replace(' ', "\t"),
        VRP.replace(' ', "\u{a0}"),
        VRP.to_lowercase(),
        VRP.replace("2 30 0\n3 0 40", "3 0 4e1\n2 +30.0 0").replace("2 4\n3 7", "3 7.0\n2 4"),
        VRP.replace("1 0\n2 4", "2 4").replace("-1\nEOF\n", ""),
    ];
    let (clean, latin1) = (read(VRP).unwrap(), [b"COMMENT : Gr\xf6tschel\n", VRP.as_bytes()].concat());
    for contents in texts.map(String::into_bytes).into_iter().chain([utf16, latin1]) {
        let instance = read(contents).unwrap();
        assert_eq!((instance.points(), instance.fleet()), (clean.points(), clean.fleet()));
    }
}

#[test]
fn bad_instances_are_refused_with_the_line_and_the_cause() {
    for (file, from, to, message) in [
        (TSP, "2 30 0", "2 30,5 0", "line 6: \"30,5\" is not a coordinate"),
        (TSP, "2 30 0", "2 inf 0", "line 6: the coordinate \"inf\""),
        (TSP, "2 30 0", "2 30", "line 6: expected a node number and two coordinates"),
        (TSP, "2 30 0", "3 30 0", "line 7: node 3 is listed twice"),
        (TSP, "2 30 0", "2 1e300 0", "too far apart"),
        (TSP, ": 3", ": 2", "line 7: more nodes than the DIMENSION"),
        (TSP, ": 3", ": 99999999999", "line 2: DIMENSION must be"),
        (TSP, "EUC_2D", "XRAY1", "line 3: EDGE_WEIGHT_TYPE \"XRAY1\" is not supported"),
        (TSP, "EUC_2D", "EXPLICIT", "EDGE_WEIGHT_FORMAT is missing"),
        (TSP, "EUC_2D", "EUC_3D", "line 5: expected a node number and 3 coordinates"),
        (TSP, "2 30 0", "2 30 0 5", "line 6: expected a node number and 2 coordinates"),
        (TSP, "EOF", "EDGE_WEIGHT_SECTION\n1 2 3", "not EXPLICIT"),
        (TSP, "EOF", "FIXED_EDGES_SECTION\n1 4\n-1", "line 9: the fixed edge names 4"),
        (TSP, "EOF", "FIXED_EDGES_SECTION\n2 2\n-1", "no tour can have the fixed edge"),
        (TSP, ": 3", ": 20000000", "the coordinates end after 3 nodes"),
        (
            TSP,
            "3\nEDGE_WEIGHT_TYPE : EUC_2D",
            "15001\nEDGE_WEIGHT_TYPE : EXPLICIT",
            "above the limit of 15000",
        ),
        (VRP, "EOF", "FIXED_EDGES_SECTION\n1 2\n-1", "FIXED_EDGES_SECTION is not supported in a CVRP"),
        (TSP, "EUC_2D\nNODE_COORD_SECTION\n1 0", "GEO\nNODE_COORD_SECTION\n1 120", "columns swapped"),
        (TSP, "TYPE : TSP", "TYPE : TSP\nCAPACITY : 5", "TYPE is TSP"),
        (TSP, TSP, "", "DIMENSION is missing"),
        (VRP, "3 7", "3 11", "node 3 has a demand of 11"),
        (VRP, "3 7", "3 -7", "line 12: \"-7\" is not a demand"),
        (VRP, "3 7\n", "", "no demand for node 3"),
        (VRP, "3 7", "2 7", "line 12: node 2 has a second demand"),
        (VRP, "1 0\n2 4", "1 2\n2 4", "the depot, node 1, has a demand"),
        (VRP, "1\n-1", "1\n2\n-1", "several depots"),
        (VRP, ": 10", ": 0", "CAPACITY must be above 0"),
        (VRP, ": 10", ": 10\nDISTANCE : 90\nSERVICE_TIME : 11", "the shortest trip to node 3 and back"),
        (VRP, ": 10", ": 10\nVEHICLES : 1", "cannot carry the total demand of 11"),
        (VRP, ": 10", ": 10\nPICKUP_SECTION", "line 4: the key \"PICKUP_SECTION\""),
        (VRP, "CVRP", "VRPTW", "time windows"),
        (VRP, "EOF", "TIME_WINDOW_SECTION", "TIME_WINDOW_SECTION"),
    ] {
        let error = read(file.replace(from, to)).unwrap_err();
        assert!(error.contains("case.tsp: ") && error.contains(message), "{error}");
    }
}

#[test]
fn mangled_instances_never_panic() {
    let (random, mut accepted) = (&mut stream(0, &[]), 0);
    for _ in 0..1500 {
        let mut words: Vec<_> = VRP.split_inclusive([' ', '\n']).collect();
        let place = random.random_range(0..words.len());
        words[place] =
            ["", "0 ", "1\n", "-1 ", "1e18 ", "9223372036854775807\n", "1e-30\n", "nan\n", "é ", ": ", "2 "]
                .choose(random)
                .unwrap();
        if let Ok(instance) = read(words.concat()) {
            audit(&instance, &reconstruct(&instance, &Policy::nearest(), 1, Regions::Mixed).solution);
            audit(&instance, &solve(&instance, None, 2, 1).unwrap());
            accepted += 1;
        }
    }
    assert!(accepted > 10);
}

#[test]
fn decimal_and_huge_demands_are_exact() {
    let fleet = |text: String| {
        read(text).unwrap().fleet().map(|fleet| (fleet.capacity, fleet.demands.clone())).unwrap()
    };
    assert_eq!(
        fleet(VRP.replace(": 10", ": 0.3").replace("2 4\n3 7", "2 0.1\n3 2.05e-1")),
        (300, vec![0, 100, 205])
    );
    assert_eq!(fleet(VRP.replace(": 10", ": 9007199254740993")).0, 9_007_199_254_740_993);
}

#[test]
fn a_unit_square_gets_exact_distances() {
    let instance = read(TSP.replace("30", "0.3").replace("40", "0.4")).unwrap();
    assert_eq!(instance.length(instance.cost(&start(&instance))).as_f64(), Some(1.2));
    assert_eq!(read(TSP.replace("30", "1").replace("40", "1")).unwrap().metric(), Metric::Rounded);
}

#[test]
fn manhattan_and_maximum_round_as_tsplib_says() {
    let distance =
        |rule| read(TSP.replace("EUC_2D", rule).replace("30 0", "30.25 -0.25")).unwrap().distance(1, 2);
    assert_eq!((distance("MAN_2D"), distance("MAX_2D")), (71, 40));
}

#[test]
fn a_third_coordinate_counts() {
    let distance = |rule| {
        read(TSP.replace("EUC_2D", rule).replace("0\n", "0 0\n").replace("30 0 0", "30 0 120"))
            .unwrap()
            .distance(1, 2)
    };
    assert_eq!(["EUC_3D", "MAN_3D", "MAX_3D"].map(distance), [130, 190, 120]);
}

#[test]
fn every_matrix_form_gives_the_same_distances() {
    for (form, entries) in [
        ("FULL_MATRIX", "9999 12 13 14 12 -1 23 24 13 23 0 34 14 24 34 0"),
        ("UPPER_ROW", "12 13 14 23 24 34"),
        ("LOWER_COL", "12 13 14 23 24 34"),
        ("LOWER_ROW", "12 13 23 14 24 34"),
        ("UPPER_COL", "12 13 23 14 24 34"),
        ("UPPER_DIAG_ROW", "0 12 13 14 0 23 24 0 34 0"),
        ("LOWER_DIAG_COL", "0 12 13 14 0 23 24 0 34 0"),
        ("LOWER_DIAG_ROW", "0 12 0 13 23 0 14 24 34 0"),
        ("UPPER_DIAG_COL", "0 12 0 13 23 0 14 24 34 0"),
    ] {
        let text = format!(
            "DIMENSION: 4\nEDGE_WEIGHT_TYPE: EXPLICIT\nEDGE_WEIGHT_FORMAT: {form}\nEDGE_WEIGHT_SECTION\n{}",
            entries.replacen(' ', "\n", 2)
        );
        let instance = read(text).unwrap();
        for (a, b) in (0..16).map(|pair| (pair / 4, pair % 4)) {
            assert_eq!(
                instance.distance(a, b),
                if a == b { 0 } else { i64::from(10 * a.min(b) + a.max(b) + 11) },
                "{form}"
            );
        }
    }
}

#[test]
fn a_gzip_bomb_is_refused() {
    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    zipped.write_all(&[b' '; 1 << 20]).unwrap();
    let bomb = Sandbox::new();
    let error = read_instance(&bomb.write("a.tsp.gz", zipped.finish().unwrap().repeat(100)), Distances::Auto)
        .unwrap_err();
    assert!(error.to_string().contains("limit of 64 MiB"), "{error}");
}

#[test]
fn instances_and_solutions_survive_writing_and_gzip() {
    for (seed, problem) in (0..20).zip(PROBLEMS.into_iter().cycle()) {
        let (sandbox, nodes) = (Sandbox::new(), 1 + seed as usize);
        let instance = awkward(problem, nodes, &mut stream(seed, &[]))
            .with_ids((0..nodes as u64).map(|node| 3 * node).collect());
        write_instance(&sandbox.path("a"), &instance).unwrap();
        let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        zipped.write_all(&std::fs::read(sandbox.path("a")).unwrap()).unwrap();
        let zipped = zipped.finish().unwrap();
        let again = read_instance(&sandbox.write("a.gz", &zipped), Distances::Auto).unwrap();
        assert_eq!((again.points(), again.fleet()), (instance.points(), instance.fleet()));
        assert!(
            read_instance(&sandbox.write("cut.gz", &zipped[..zipped.len() - 3]), Distances::Auto).is_err()
        );

        let answer = sandbox.path(if problem == Problem::Tsp { "b.tour" } else { "b.sol" });
        write_solution(&answer, &instance, &start(&instance)).unwrap();
        assert_eq!(audit(&again, &read_solution(&answer, &again).unwrap()), instance.cost(&start(&instance)));
    }
}

#[test]
fn bad_solutions_are_refused_with_the_cause() {
    for (file, solution, message) in [
        (TSP, "TOUR_SECTION\n1 2 2\n-1", "node 2 is visited twice"),
        (TSP, "TOUR_SECTION\n1 2\n-1", "node 3 is never visited"),
        (TSP, "TOUR_SECTION\n1 2 4\n-1", "line 2: case has no node 4"),
        (TSP, "DIMENSION : 4\nTOUR_SECTION\n1 2 3\n-1", "line 1: DIMENSION"),
        (VRP, "Route #1: 1 2\nCost 120", "route 1 carries 11, above the capacity of 10"),
        (VRP, "Route #1: 1", "customer 2 is never visited"),
        (VRP, "Route #1: 0 1\nRoute #2: 2", "line 1: 0 is the depot"),
        (VRP, "Route #1: 1\nRoute #2: 3", "line 2: there is no customer 3"),
    ] {
        let error = read_solution(&Sandbox::new().write("answer", solution), &read(file).unwrap())
            .unwrap_err()
            .to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_model_survives_saving_and_any_damage_is_noticed() {
    let (sandbox, model) = (Sandbox::new(), untrained(Problem::Cvrp, Preset::Paper, [16, 1, 16, 2]));
    model.save(&sandbox.path("model")).unwrap();
    let loaded = Model::load(&sandbox.path("model"), Problem::Cvrp).unwrap();
    assert_eq!((loaded.config(), &loaded.weights), (model.config(), &model.weights));

    let bytes = std::fs::read(sandbox.path("model")).unwrap();
    for place in (0..bytes.len()).step_by(97) {
        let mut flipped = bytes.clone();
        flipped[place] ^= 0x40;
        assert!(
            [&flipped, &bytes[..place]].iter().all(|bytes| Model::load(
                &sandbox.write("bad", bytes),
                Problem::Cvrp
            )
            .is_err()),
            "byte {place}"
        );
    }
}

#[test]
fn a_store_keeps_its_instances_and_latest_labels() {
    let sandbox = Sandbox::new();
    let instances = [
        uniform(Problem::Tsp, 31, 1).with_exact_distances().unwrap(),
        uniform(Problem::Cvrp, 50, 2),
        uniform(Problem::Tsp, 9, 3),
    ];
    let mut store = Store::create(
        &sandbox.path("store"),
        instances.iter().map(|instance| Ok((instance.clone(), start(instance)))),
    )
    .unwrap();
    assert!(Store::open(&sandbox.path("store")).is_err(), "the store is locked");
    let labels = instances
        .each_ref()
        .map(|instance| reconstruct(instance, &Policy::nearest(), 9, Regions::Mixed).solution);
    labels.iter().enumerate().for_each(|(index, label)| store.set_label(index, label).unwrap());
    drop(store);

    // A copy, because a child that another test is starting may hold the lock for a moment longer.
    let bytes = std::fs::read(sandbox.path("store")).unwrap();
    let store = Store::open(&sandbox.write("copy", &bytes)).unwrap();
    for (index, (instance, label)) in instances.iter().zip(labels).enumerate() {
        let (found, found_label) = store.get(index).unwrap();
        assert_eq!(
            (found.points(), found.metric(), found.fleet(), found_label),
            (instance.points(), instance.metric(), instance.fleet(), label)
        );
    }
    assert!(
        (0..bytes.len())
            .step_by(61)
            .all(|len| Store::open(&sandbox.write(&format!("cut{len}"), &bytes[..len])).is_err())
    );
}
