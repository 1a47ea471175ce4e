//! Solutions and pictures, as other programs would read them.

use serde_json::{Value, json};

use crate::common::*;

const STOPS: &str = "name,lat,lon,demand\ndepot,0,179,0\n=1+1,0,-179,2.5\n\"<b>&\"\"x\",1,179,2\n";

#[test]
fn every_format_has_the_routes_and_keeps_names_as_text() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", STOPS);
    let result = sandbox
        .json("solve a.csv --capacity 3 -o b.csv -o b.json -o b.geojson -o b.sol --plot b.svg --curve c.png");
    assert_eq!(result["cost"], 2 * (222_390 + 111_195));
    for answer in ["b.csv", "b.json", "b.sol"] {
        assert_eq!(sandbox.json(&format!("check a.csv {answer} --capacity 3"))["cost"], result["cost"]);
        sandbox.refuses(&format!("check a.csv {answer} --capacity 9 --vehicles 1"), &["2 routes"]);
    }
    let csv = sandbox.read("b.csv");
    assert!(
        csv.starts_with(
            "route,order,stop,name,latitude,longitude,distance,demand,load\n1,0,1,depot,0.0,179.0,0,0.0,0.0\n"
        ),
        "{csv}"
    );
    assert!(
        csv.contains(",1,2,'=1+1,0.0,-179.0,222390,2.5,2.5\n")
            && csv.contains(",2,1,depot,0.0,179.0,222390,0.0,2.5\n"),
        "{csv}"
    );

    let map: Value = serde_json::from_str(&sandbox.read("b.geojson")).unwrap();
    let features = map["features"].as_array().unwrap();
    let crossing = json!([
        [[179.0, 0.0], [180.0, 0.0]],
        [[-180.0, 0.0], [-179.0, 0.0], [-180.0, 0.0]],
        [[180.0, 0.0], [179.0, 0.0]]
    ]);
    assert!(
        features.len() == 5 && features.iter().any(|feature| feature["geometry"]["coordinates"] == crossing)
    );
    assert!(features.iter().any(|feature| feature["properties"]["name"] == "<b>&\"x"));
    assert!(
        sandbox.read("b.svg").contains(">&lt;b&gt;&amp;\"x</text>") && !sandbox.read("b.svg").contains("<b>")
    );

    sandbox.refuses("solve a.csv --capacity 3 -o a.csv", &["overwrite"]);
    sandbox.refuses("solve @tests/cases/att.tsp -o b.geojson", &["latitudes"]);
    sandbox.refuses("solve @tests/cases/att.tsp --plot b.jpg", &[".png"]);
}

#[test]
fn a_one_way_tour_is_written_in_its_direction_from_the_depot() {
    let sandbox = Sandbox::new();
    sandbox.write("m.csv", ",a,b,c\na,0,9,1\nb,1,0,9\nc,9,1,0\n");
    assert_eq!(sandbox.json("solve --matrix m.csv --depot b -o t.csv")["cost"], 3);
    assert_eq!(
        sandbox.read("t.csv"),
        "route,order,stop,name,distance\n1,0,2,b,0\n1,1,1,a,1\n1,2,3,c,1\n1,3,2,b,1\n"
    );
    assert_eq!(sandbox.json("check --matrix m.csv t.csv")["cost"], 3);
}

#[test]
fn a_picture_has_ink_where_the_tour_runs() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "x,y\n0,0\n0,1\n1,1\n1,0\n");
    sandbox.json("solve a.csv -o a.tour");
    sandbox.json("plot a.csv a.tour");
    let pixels = resvg::tiny_skia::Pixmap::load_png(sandbox.path("a.png")).unwrap();
    let is_inked = |x, y| pixels.pixel(x, y).unwrap().red() < 128;
    assert!(is_inked(70, 560) && is_inked(520, 110) && !is_inked(520, 560));
    assert!((0..pixels.width()).any(|x| is_inked(x, 25)), "the title is drawn");
    sandbox.refuses("plot a.csv", &["a.png", "exists"]);
}

#[test]
fn a_png_shows_the_number_of_a_stop_whose_name_its_font_lacks() {
    let sandbox = Sandbox::new();
    let draw = |names: [&str; 2], output: &str| {
        sandbox.write("a.csv", format!("name,x,y\ndepot,0,0\n{},0,1\n{},1,1\n", names[0], names[1]));
        sandbox.json(&format!("plot a.csv -o {output}"));
        std::fs::read(sandbox.path(output)).unwrap()
    };
    let numbered = draw(["2", "3"], "a.png");
    assert!(draw(["北京", "van 🚚"], "a.png") == numbered);
    assert!(draw(["Łódź", "3"], "a.png") != numbered);
    assert!(String::from_utf8(draw(["北京", "3"], "a.svg")).unwrap().contains(">北京<"));
}

#[test]
fn a_map_of_many_routes_has_every_customer_but_a_bounded_number_of_depot_edges() {
    let sandbox = Sandbox::new();
    sandbox.json("generate --problem cvrp --size 4000 --demands unit --capacity 1 -o a.vrp");
    sandbox.json("solve a.vrp --iters 0 --plot a.svg");
    let svg = sandbox.read("a.svg");
    assert_eq!(svg.matches("h.01").count(), 4000);
    assert_eq!(svg.matches("<polyline").count(), 1000);
}
