//! Matrix forms, column headings, depots, plans and size limits beyond the stored planner cases.

use std::io::Write;

use clap::Parser;
use lsolve::io::{Reading, read_solution};
use lsolve::problem::{Instance, Metric};
use lsolve::random::stream;
use rand::prelude::*;

use crate::common::*;

const SYMMETRIC: [[i64; 4]; 4] = [[0, 12, 13, 14], [12, 0, 23, 24], [13, 23, 0, 25], [14, 24, 25, 0]];
const ONE_WAY: [[i64; 4]; 4] = [[0, 12, 13, 14], [21, 0, 23, 24], [31, 32, 0, 34], [41, 42, 43, 0]];

/// Reads the stops and the matrix, of which an empty one is left out.
fn read_tables(stops: &str, matrix: &str, flags: &str) -> Result<Instance, String> {
    #[derive(Parser)]
    struct Arguments {
        #[command(flatten)]
        reading: Reading,
    }
    let sandbox = Sandbox::new();
    let matrix_flag =
        (!matrix.is_empty()).then(|| format!("--matrix={}", sandbox.write("m.csv", matrix).display()));
    let arguments = Arguments::parse_from(
        ["lsolve"].into_iter().chain(flags.split_whitespace()).chain(matrix_flag.as_deref()),
    );
    let stops_path = (!stops.is_empty()).then(|| sandbox.write("stops.csv", stops));
    arguments.reading.read(stops_path.as_deref(), drop).map_err(|error| error.to_string())
}

/// A forbidden arc is -1.
fn list_costs(instance: &Instance) -> Vec<Vec<i64>> {
    let nodes = 0..instance.nodes() as u32;
    nodes
        .clone()
        .map(|from| nodes.clone().map(|to| instance.get_arc_cost(from, to).unwrap_or(-1)).collect())
        .collect()
}

#[track_caller]
fn assert_error(result: Result<Instance, String>, words: &[&str]) {
    let error = result.expect_err("the input is refused");
    assert!(words.iter().all(|word| error.contains(word)), "{error}");
}

#[test]
fn half_filled_tables_are_mirrored() {
    for matrix in [
        "12\n13,23\n14,24,25",
        ",12,13,14\n,,23,24\n,,,25\n,,,",
        ",,,\n12,,,\n13,23,,\n14,24,25,",
        "0,12,13,14\n0,23,24\n0,25\n0",
        "0 \n12 0\n13 23 0\n14 24 25 0",
        ",a,b,c\nb,12\nc,13,23\nd,14,24,25",
        ",b,c,d\na,12,13,14\nb,,23,24\nc,,,25",
        ",a,b,c,d\na,,,,\nb,12,,,\nc,13,23,,\nd,14,24,25,",
        ",a,b,c,d\na,0,NA,NA,NA\nb,12,0,NA,NA\nc,13,23,0,NA\nd,14,24,25,0",
        ",1,2,3,4\n1,,12,13,14\n2,,,23,24\n3,,,,25\n4,,,,",
        ",a,b,c,d\na,0,,13,14\nb,12,0,23,24\nc,,,0,\nd,,,25,0",
        "a,b,c,d\n0\n12,0\n13,23,0\n14,24,25,0",
        "a,0\nb,12,0\nc,13,23,0\nd,14,24,25,0",
        "from,to,km\na,b,12\na,c,13\na,d,14\nb,c,23\nb,d,24\nc,d,25",
    ] {
        let instance = read_tables("", matrix, "").unwrap_or_else(|error| panic!("{matrix}: {error}"));
        assert_eq!(list_costs(&instance), SYMMETRIC, "{matrix}");
    }
}

#[test]
fn dumps_of_other_tools_give_the_same_matrix() {
    let pairs = |header: &str, format_row: &dyn Fn(usize, usize, i64) -> String| {
        let rows = (0..16).map(|pair| format_row(pair / 4, pair % 4, ONE_WAY[pair / 4][pair % 4]) + "\n");
        header.to_owned() + &rows.collect::<String>()
    };
    for matrix in [
        "\"V1\" \"V2\" \"V3\" \"V4\"\n\"1\" 0 12 13 14\n\"2\" 21 0 23 24\n\"3\" 31 32 0 34\n\"4\" 41 42 43 0".to_owned(),
        "   0  1  2  3\n0  0 12 13 14\n1 21  0 23 24\n2 31 32  0 34\n3 41 42 43  0".into(),
        "# road distances\n0 12 13 14\n21 0 23 24\n31 32 0 34\n41 42 43 0".into(),
        "to,a,b,c,d\nfrom,,,,\na,0,12,13,14\nb,21,0,23,24\nc,31,32,0,34\nd,41,42,43,0\nSource: a map".into(),
        ",Start,b,c,End\nStart,0,12,13,14\nb,21,0,23,24\nc,31,32,0,34\nEnd,41,42,43,0".into(),
        ",a,b,c,Total\na,0,12,13,14\nb,21,0,23,24\nc,31,32,0,34\nTotal,41,42,43,0".into(),
        "id,9,7,30,4\n7,12,0,13,14\n9,0,21,23,24\n30,32,31,0,34\n4,42,41,43,0".into(),
        "0,101,102,103,104\n101,0,12,13,14\n102,21,0,23,24\n103,31,32,0,34\n104,41,42,43,0".into(),
        ";a;b;c;d;Yhteensä\na;;12;13;14;39\nb;21;;23;24;68\nc;31;32;;34;97\nd;41;42;43;;126\nYhteensä;93;86;79;72;330".into(),
        ",a,b,c,d,Total\na,0,12,13,14,39\nb,21,0,23,24,68\nc,31,32,0,34,97\nd,41,42,43,0,126".into(),
        "[[0, 12, 13, 14], [21, NaN, 23, 24], [31, 32, Infinity, 34], [41, 42, 43, null]]".into(),
        format!("{{\"durations\": {SYMMETRIC:?}, \"distances\": {ONE_WAY:?}}}"),
        pairs("", &|from, to, cost| format!("{from},{to},{cost}")),
        pairs("Var1,Var2,Freq\n", &|from, to, cost| format!("s{from},s{to},{cost}")),
        pairs(",OriginID,DestinationID,Total_Time,Total_Length\n", &|from, to, cost| format!("9,{from},{to},5,{cost}")),
    ] {
        let flags = if matrix.starts_with("0,101") { "--matrix-labels both" } else { "" };
        let instance = read_tables("", &matrix, flags).unwrap_or_else(|error| panic!("{matrix}: {error}"));
        assert_eq!(list_costs(&instance), ONE_WAY, "{matrix}");
    }
}

#[test]
fn ambiguous_matrices_name_the_flag_that_settles_them() {
    let ring = "from,to,km\na,b,1\nb,c,2\nc,a,3";
    assert_error(read_tables("", ring, ""), &["--directions"]);
    assert_eq!(list_costs(&read_tables("", ring, "--directions one-way").unwrap())[0], [0, 1, -1]);
    assert_eq!(list_costs(&read_tables("", ring, "--directions two-way").unwrap())[0], [0, 1, 3]);
    let two_measures = "from,to,car,van\na,b,1,2\nb,a,3,4";
    assert_error(read_tables("", two_measures, ""), &["--column distance="]);
    assert_eq!(
        list_costs(&read_tables("", two_measures, "--column distance=van").unwrap()),
        [[0, 2], [4, 0]]
    );
    assert_error(
        read_tables("", "from,to,km,oneway\na,b,1,no\nb,a,3,no", ""),
        &["--ignore-column \"oneway\""],
    );
    assert_error(
        read_tables("", "from,to,km\na,b,1\nb,a,1\na,b,2", ""),
        &["line 4", "an earlier row gives 1"],
    );
    assert_error(read_tables("", "0,101,102,103\n101,0,5,6\n102,5,0,7\n103,6,7,0", ""), &["--matrix-labels"]);
    assert_error(read_tables("", r#"{"code": "TooBig", "message": "Too many"}"#, ""), &["TooBig"]);
    assert_eq!(read_tables("", "0,1,2,3\n1,0,1,2\n2,1,0,1\n3,2,1,0", "").unwrap().nodes(), 4);
}

#[test]
fn the_matrix_is_matched_by_whichever_column_holds_its_labels() {
    let numbered = ",1,2,3\n1,0,12,13\n2,21,0,23\n3,31,32,0";
    let read_first_row =
        |stops, matrix, flags| list_costs(&read_tables(stops, matrix, flags).unwrap()).swap_remove(0);
    assert_eq!(read_first_row("name,Kundennr\na,3\nb,1\nc,2", numbered, ""), [0, 31, 32]);
    assert_eq!(read_first_row("name,floor\na,2\nb,1\nc,2", numbered, ""), [0, 12, 13]);
    assert_eq!(read_first_row(",id\n1,3.0\n2,01\n3,2", numbered, ""), [0, 31, 32]);
    assert_eq!(read_first_row("name,code\nb,Old Mill\na,7", "X7,Old.Mill\n0,5\n6,0", ""), [0, 6]);
    let twice = "a_no,b_no\n3,2\n1,3\n2,1";
    assert_error(read_tables(twice, numbered, ""), &["--column id="]);
    assert_eq!(read_first_row(twice, numbered, "--column id=b_no"), [0, 23, 21]);
    assert_error(read_tables("Mill\nBay", ",Mill,Bay\nMill,0,1\nBay,1,0", ""), &["no header"]);
}

#[test]
fn a_column_that_suggests_a_constraint_is_never_dropped() {
    let create_stops = |heading: &str| format!("name,x,y,{heading}\na,0,0,0\nb,1,0,3\nc,0,1,4\n");
    for heading in [
        "Service time (min)",
        "TW_start",
        "DueDate",
        "opens",
        "Deliver by time",
        "Zeitfenster",
        "pickup_qty",
        "Skills",
        "priority",
        "Vehicle",
        "loading time",
        "unload_min",
        "prize",
        "Delivery date",
    ] {
        let stops = create_stops(heading);
        assert_error(read_tables(&stops, "", ""), &[heading, "--ignore-column"]);
        assert_error(read_tables(&stops, "", "--capacity 9"), &[heading, "--ignore-column"]);
    }
    for heading in [
        "Boxes",
        "No. of pallets",
        "order_kg",
        "Volume [m³]",
        "Gewicht",
        "Order (kg)",
        "totalWeight",
        "Quantité",
    ] {
        let stops = create_stops(heading);
        assert_eq!(
            read_tables(&stops, "", "--capacity 9").unwrap().fleet().unwrap().demands,
            [0, 3, 4],
            "{heading}"
        );
        assert_error(read_tables(&stops, "", ""), &[heading, "--capacity"]);
    }
    for heading in ["Phone", "Order number", "Delivery notes", "zip", "pallet_id", "Customer No"] {
        let instance = read_tables(&create_stops(heading), "", "--capacity 9").unwrap();
        assert_eq!(instance.fleet().unwrap().demands, [0, 1, 1], "{heading}");
    }
    let unknown = create_stops("Lavat");
    assert_error(read_tables(&unknown, "", "--capacity 9"), &["--column demand=\"Lavat\""]);
    assert_eq!(
        read_tables(&unknown, "", "--capacity 9 --column demand=lavat").unwrap().fleet().unwrap().demands,
        [0, 3, 4]
    );
    assert_eq!(
        read_tables(&unknown, "", "--capacity 9 --ignore-column Lavat").unwrap().fleet().unwrap().demands,
        [0, 1, 1]
    );
    assert_error(read_tables(&unknown, "", "--ignore-column Lavta"), &["matches no column"]);
    assert_error(read_tables("x,y,Aukeaa\n0,0,08:00\n1,1,9:30", "", ""), &["Aukeaa", "time windows"]);
    assert_error(read_tables("x,y,type\n0,0,delivery\n1,1,pickup", "", ""), &["pickups"]);
    assert_eq!(read_tables("x,y,window,date\n0,0,,1 May\n1,1,,1 May", "", "").unwrap().nodes(), 2);
}

#[test]
fn the_depot_follows_clear_evidence_or_is_asked_for() {
    let read_depot = |header: &str, cells: [&str; 3]| {
        let rows: String = (0..3).map(|row| format!("{row},0,{}\n", cells[row])).collect();
        read_tables(&format!("x,y,{header}\n{rows}"), "", "--capacity 9")
    };
    for (header, cells, expected) in [
        ("name", ["a", "Main Depot", "c"], 1),
        ("name", ["a", "b", "Warehouse"], 2),
        ("name,demand", ["a,1", "b,2", "c,0"], 2),
        ("name,demand", ["a,0", "b,2", "Dépôt,"], 2),
        ("name,demand", ["Home Depot,1", "Depot,0", "c,0"], 1),
        ("name,demand", ["a,0", "b,0", "c,1"], 0),
        ("name,is_depot", ["a,FALSE", "Bus Depot,FALSE", "c,TRUE"], 2),
        ("name,depot", ["a,b", "b,b", "c,b"], 1),
    ] {
        assert_eq!(read_depot(header, cells).unwrap().origin(), expected, "{cells:?}");
    }
    for (header, cells) in [
        ("name", ["Depot", "b", "Depot 2"]),
        ("name", ["a", "Carphone Warehouse", "c"]),
        ("name,demand", ["a,1", "b,0", "c,0"]),
        ("name,demand", ["a,0", "Main Depot,2", "c,1"]),
        ("name,type", ["Depot,customer", "b,depot", "c,customer"]),
        ("name,type", ["a,depot", "b,customer", "c,Depot"]),
        ("name,demand", ["Warehouse N,0", "Warehouse S,0", "c,1"]),
    ] {
        assert_error(read_depot(header, cells), &["--depot"]);
    }
}

#[test]
fn suspect_coordinates_are_refused() {
    let town = "name,lat,lon\na,48.1123,11.5231\nb,48.2234,11.4342\nc,48.1345,11.6453\n";
    for row in ["d,0,0", "d,48.1,0", "d,11.5,48.1", "d,-48.1,11.5"] {
        assert_error(read_tables(&format!("{town}{row}"), "", ""), &["line 5: \"d\"", "--keep-outliers"]);
    }
    assert_eq!(read_tables(&format!("{town}d,40.7128,-74.006"), "", "").unwrap().nodes(), 4);
    assert_error(
        read_tables(&town.replace("lat,lon", "y,x"), "", ""),
        &["degrees", "--column longitude=\"x\""],
    );
    assert!(read_tables(&town.replace("lat,lon", "y (km),x (km)"), "", "").unwrap().is_euclidean());
    assert_eq!(
        read_tables(&town.replace("lat,lon", "y (deg),x (deg)"), "", "").unwrap().metric(),
        Metric::GreatCircle
    );
}

#[test]
fn a_third_coordinate_is_used_or_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "x,y,z\n0,0,0\n0,3,0\n0,3,4");
    assert_eq!(sandbox.json("solve a.csv")["cost"], 12.0);
    sandbox.refuses("reconstruct a.csv", &["3-D", "z"]);
    sandbox.refuses("construct a.csv", &["3-D", "z"]);
}

#[test]
fn auto_rounds_only_where_points_lie_far_apart() {
    for (side, is_rounded) in [(12.0, false), (50.0, false), (1000.0, true)] {
        let random = &mut stream(0, &[]);
        let rows = (1..=100).map(|id| {
            format!("{id} {:.3} {:.3}\n", random.random_range(0.0..side), random.random_range(0.0..side))
        });
        let text = format!(
            "DIMENSION: 100\nEDGE_WEIGHT_TYPE: EUC_2D\nNODE_COORD_SECTION\n{}",
            rows.collect::<String>()
        );
        let instance = Reading::default().read(Some(&Sandbox::new().write("a.tsp", text)), drop).unwrap();
        assert_eq!(instance.metric() == Metric::Rounded, is_rounded, "side {side}");
    }
}

#[test]
fn a_plan_survives_sorting_the_stops() {
    let rows = ["Depot,0,0,0", "=Mill,9,0,6", "Bay,0,9,4", "Bay,0,9,6", "Bay,7,7,4", ",3,8,1"];
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", format!("name,x,y,demand\n{}", rows.join("\n")));
    let cost = sandbox.json("solve a.csv --capacity 11 -o plan.csv")["cost"].as_f64().unwrap();
    for seed in 0..20 {
        let mut shuffled = rows;
        shuffled.shuffle(&mut stream(seed, &[]));
        let instance =
            read_tables(&format!("name,x,y,demand\n{}", shuffled.join("\n")), "", "--capacity 11").unwrap();
        let solution = read_solution(&sandbox.path("plan.csv"), &instance).unwrap();
        assert_eq!(instance.length(audit(&instance, &solution)).as_f64(), Some(cost), "{shuffled:?}");
    }
    sandbox.write("b.csv", "name,x,y\na,0,0\nb,0,3\nc,4,3\nd,4,0");
    sandbox.json("solve b.csv -o plan.json");
    sandbox.write("b.csv", "name,x,y\na,0,0\nc,4,3\nb,0,3\nd,4,0");
    assert_eq!(sandbox.json("check b.csv plan.json")["cost"], 14.0);
    sandbox.write("b.csv", "name,x,y\na,0,0\nc,4,3\ne,0,3\nd,4,0");
    sandbox.refuses("check b.csv plan.json", &["no stop called \"b\""]);
}

/// An .npy file of float32, whose header may promise more values than it has.
fn encode_array(shape: &str, values: &[f32]) -> Vec<u8> {
    let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({shape}), }}\n");
    let data: Vec<_> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), &data].concat()
}

fn encode_archive(arrays: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in arrays {
        archive.start_file(format!("{name}.npy"), zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn numpy_arrays_are_used_or_refused() {
    let sandbox = Sandbox::new();
    let locs = ("locs", encode_array("1, 3, 2", &[1.0, 0.0, 1.0, 0.0, 1.0, 0.0]));
    // As float32, the three demands add up to more than 1.
    for capacity in [Some(30.0), Some(1.0), None] {
        let mut arrays = vec![
            locs.clone(),
            ("depot", encode_array("1, 2", &[0.0; 2])),
            ("demand", encode_array("1, 3", &[10.0 / 30.0; 3])),
        ];
        arrays.extend(capacity.map(|capacity| ("capacity", encode_array("1, 1", &[capacity]))));
        sandbox.write("a.npz", encode_archive(&arrays));
        assert_eq!(sandbox.json("solve a.npz --index 0")["cost"], 2.0, "capacity {capacity:?}");
    }
    sandbox.write("a.npz", encode_archive(&[locs, ("num_agents", encode_array("1,", &[2.0]))]));
    sandbox.refuses("solve a.npz", &["num_agents"]);
    sandbox.write("m.npy", encode_array("3, 3", &[0.0, f32::INFINITY, 7.0, 8.0, 0.0, 1.0, 1.0, 9.0, 0.0]));
    assert_eq!(sandbox.json("solve --matrix m.npy")["cost"], 24);
}

#[test]
fn oversized_files_are_refused_before_they_are_parsed() {
    let sandbox = Sandbox::new();
    for (shape, limit) in [("30000000, 1, 2", "limit of 2000000"), ("1000000, 20, 2", "limit of 16777216")] {
        sandbox.write("a.npz", encode_archive(&[("locs", encode_array(shape, &[]))]));
        sandbox.refuses("solve a.npz", &[limit]);
    }
    for (chunk, words) in
        [(",,,\n", "more empty cells than the limit"), (",,,,", "more cells than the limit")]
    {
        let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        zipped.write_all(chunk.repeat(1 << 18).as_bytes()).unwrap();
        sandbox.write("a.csv.gz", zipped.finish().unwrap().repeat(30));
        sandbox.refuses("solve a.csv.gz", &[words]);
        sandbox.refuses("solve --matrix a.csv.gz", &[words]);
    }
}
