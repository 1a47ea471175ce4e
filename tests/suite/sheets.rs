//! CSV files of stops and of distances, as people save them.

use lsolve::io::{DecimalMark, Reading};
use lsolve::problem::Instance;
use lsolve::random::stream;
use rand::prelude::*;

use crate::common::*;

const STOPS: &str = "name,x,y,demand\nDepot,0,0,0\n\"Ann, Jr\",1500.5,0,4\nBö,0,-40.25,7.5\n";
const TABLE: &str = ",a,b,c\na,0,1.5,20\nb,300,0,4\nc,5,6,0\n";

fn read(stops: Option<&[u8]>, table: Option<&str>, reading: Reading) -> Result<Instance, String> {
    let sandbox = Sandbox::new();
    let reading = Reading { matrix: table.map(|table| sandbox.write("table.csv", table)), ..reading };
    reading
        .read(stops.map(|stops| sandbox.write("stops.CSV", stops)).as_deref(), drop)
        .map_err(|error| error.to_string())
}

fn with_capacity(stops: impl AsRef<[u8]>) -> Result<Instance, String> {
    read(Some(stops.as_ref()), None, Reading { capacity: Some("10".into()), ..Reading::default() })
}

fn distances(instance: &Instance) -> Vec<f64> {
    let n = instance.nodes() as u32;
    (0..n * n).map(|pair| instance.length(instance.distance(pair / n, pair % n)).as_f64().unwrap()).collect()
}

#[test]
fn stops_as_people_save_them_read_like_clean_ones() {
    let (clean, continental) = (
        with_capacity(STOPS).unwrap(),
        STOPS.replace(',', ";").replace("\"Ann; Jr\"", "Ann, Jr").replace('.', ","),
    );
    assert_eq!(
        (clean.points()[1], clean.label(1), clean.fleet().unwrap().demands[2]),
        ([1500.5, 0.0], Some("Ann, Jr"), 75)
    );
    let texts = [
        format!("\u{feff}{}", STOPS.replace('\n', "\r\n")),
        format!("Monday's round; x, and so on\n\n,,,\n{}\n,,,\n", STOPS.replace("\nB", "\n\nB")),
        STOPS.replace('\n', "\r"),
        format!("sep=;\n{continental}"),
        continental.replace("1500", "1.500"),
        continental.replace("1500", "1\u{a0}500").replace(';', "\t").replace('-', "\u{2212}"),
        STOPS.replace("name,x,y,demand", " NAME , X (m),Y [m],Demand (kg),Notes").replace(",0,0,0", ",0,0,"),
        STOPS.replace("1500.5", "\"1,500.5\""),
        STOPS.replace("1500.5", "\"1500,5\"").replace("-40.25,7.5", "\"-40,25\",\"7,5\""),
        "id,demand,y,x,name\n1,0,0,0,Depot\n2,4,0,1.5005e3,\"Ann, Jr\"\n3,7.50,-40.25,0,Bö".into(),
    ];
    let utf16 = format!("\u{feff}{STOPS}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for contents in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let instance = with_capacity(&contents).unwrap();
        assert_eq!(
            (instance.points(), instance.fleet(), instance.label(2)),
            (clean.points(), clean.fleet(), Some("Bö"))
        );
    }
}

#[test]
fn bad_or_ambiguous_stops_are_refused_with_the_line_and_the_cause() {
    for (stops, message) in [
        (&b"x;y\n1.250;2\n3;4.500"[..], "line 3: \"4.500\" is ambiguous"),
        (b"x,y\n\"1,250\",2\n3,4", "line 2: \"1,250\" is ambiguous"),
        (b"x,y\n1,5,2,5", "line 2: the row has more cells"),
        (b"x;y\n1,5;2\n\n\n3.5;4", "line 5: \"3.5\" is not an x"),
        (b"name,x,y\na,1,2\nb,,", "line 3: \"\" is not an x"),
        (b"name,x,y\na,1,2\nTotal,1,2", "line 3: it is ambiguous whether this is a stop"),
        (b"x,y,X\n1,2,3", "\"x\" and \"X\" are ambiguous"),
        (b"x,y,lat,lon\n1,2,3,4", "ambiguous to have both"),
        (b"lat,lon\n120,2", "are the columns swapped"),
        (b"7,2,9\n3,4,5", "no header was found"),
        (b"x,y,name\n1,2,\"a\n3,4,b\n", "line 2: a quote opens here"),
        (b"x,y\n", "no stops follow"),
        (b"name,x,y\nB\xf6,1,2", "line 2: the text is not UTF-8"),
        (b"name,x,y,demand\na,0,0,0\nb,1,1,11", "\"b\" has a demand of 11"),
        (b"name,x,y,demand\na,0,0,3\nb,1,1,1", "the depot, \"a\", has a demand"),
        (b"name,x,y,demand\na,0,0,0\nb,1,1,", "line 3: \"\" is not a demand"),
    ] {
        let error = with_capacity(stops).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
    assert!(read(Some(STOPS.as_bytes()), None, Reading::default()).unwrap_err().contains("--capacity"));
    let decided = read(
        Some(b"x;y\n1.250;2"),
        None,
        Reading { decimal: Some(DecimalMark::Comma), ..Reading::default() },
    );
    assert_eq!(decided.unwrap().points(), [[1250.0, 2.0]]);
}

/// A degree of a great circle is 111,195 m.
#[test]
fn latitudes_and_longitudes_give_metres_across_the_date_line() {
    let instance =
        read(Some("lon;lat\n179,500;0\n179,500° W;0\n179,500;1 S".as_bytes()), None, Reading::default())
            .unwrap();
    assert_eq!([instance.distance(0, 1), instance.distance(0, 2)], [111_195; 2]);
    assert!(instance.unit_square()[1][0] > instance.unit_square()[0][0] + 0.9, "the map has no seam there");
}

#[test]
fn tables_as_people_save_them_read_like_clean_ones() {
    for table in [
        TABLE,
        "0,1.5,20\n300,0,4\n5,6,0",
        ",1.5,20\n300,,4\n5,6,",
        "-,1.5,20\n300,-,4\n5,6,-",
        "a,b,c\n0,1.5,20\n300,0,4\n5,6,0",
        "1,2,3\n0,1.5,20\n300,0,4\n5,6,0",
        "a,0,1.5,20\nb,300,0,4\nc,5,6,0",
        ",0,1,2\n0,0,1.5,20\n1,300,0,4\n2,5,6,0",
        "Road distances\n\nkm;A;B;C\na;-;1,5;20\nb;300;-;4\nc;5;6;-\n;;;\n",
    ] {
        let instance =
            read(None, Some(table), Reading::default()).unwrap_or_else(|error| panic!("{table}: {error}"));
        assert_eq!(distances(&instance), [0.0, 1.5, 20.0, 300.0, 0.0, 4.0, 5.0, 6.0, 0.0], "{table}");
    }
    let by_name = read(Some(b"name\nC\nA"), Some(TABLE), Reading::default()).unwrap();
    assert_eq!(distances(&by_name), [0.0, 5.0, 20.0, 0.0]);
    for (stops, table, message) in [
        (None, "0,1,2\n3,0\n5,6,0", "line 2: the row has 2 distances"),
        (None, "0,1,2\n3,0,4", "line 1: the row has 3 distances, but the table has 2 rows"),
        (None, "0,1\n3,0\n5,6", "line 1: the row has 2 distances, but the table has 3 rows"),
        (None, "0,1\n-3,0", "row 2, column 1"),
        (None, ",a,b\na,0,1\nc,1,0", "the column \"b\" matches no single row"),
        (Some(&b"name\na\nd"[..]), TABLE, "no row is called \"d\""),
        (Some(b"x,y\n1,2\n3,4"), "0,1,2\n3,0,4\n5,6,0", "3 rows, but there are 2 stops"),
    ] {
        let error = read(stops, Some(table), Reading::default()).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn mangled_sheets_never_panic_and_what_is_read_solves() {
    let (random, mut accepted) = (&mut stream(0, &[]), 0);
    for case in 0..2000 {
        let mut cells: Vec<_> = [STOPS, TABLE][case % 2].split_inclusive([',', '\n']).collect();
        for _ in 0..random.random_range(1..3) {
            *cells.choose_mut(random).unwrap() =
                ["", ",", "\n", "\"", "1,", "-1\n", "1e308,", "1e-30,", "nan,", "é;", "1.000,", "lat,"]
                    .choose(random)
                    .unwrap();
        }
        let text = cells.concat();
        if let Ok(instance) =
            if case % 2 == 0 { with_capacity(text) } else { read(None, Some(&text), Reading::default()) }
        {
            audit(&instance, &solve(&instance, None, 1, 1).unwrap());
            accepted += 1;
        }
    }
    assert!(accepted > 30);
}

#[test]
fn the_depot_and_the_cap_are_honoured_or_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "name,x,y,demand\na,9,0,6\nb,0,9,6\nYard,0,0,\nc,9,9,6\n");
    assert_eq!(sandbox.json("solve a.csv --capacity 12 --depot yard --vehicles 2")["routes"], 2);
    sandbox.refuses(
        "solve a.csv --capacity 12 --depot 3 --vehicles 1",
        &["cannot carry the total demand of 18"],
    );
    sandbox.refuses("solve a.csv --capacity 12 --depot garage", &["garage"]);
    sandbox.refuses("reconstruct a.csv --capacity 12 --depot 3 --vehicles 2", &["VEHICLES", "solve"]);
    let output =
        sandbox.command("solve a.csv --capacity 10 --depot 3 --vehicles 2 -o out.csv").output().unwrap();
    assert!(
        output.status.code() == Some(1)
            && String::from_utf8_lossy(&output.stderr).contains("only 2 vehicles")
    );
    assert!(!sandbox.path("out.csv").exists());
}
