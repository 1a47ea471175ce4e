//! Benchmark runs, and fetching sets from a server on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use lsolve::io::public::{CATALOGUE, list_sets};

use crate::common::*;

#[test]
fn bench_reports_gaps_and_their_mean() {
    let sandbox = Sandbox::new();
    sandbox.write("best.csv", "name,best_known\nthree-nodes,100\none-customer,30\n");
    let report = sandbox.json("bench @tests/cases/three-nodes.tsp @tests/cases/one-customer.vrp @tests/cases/att.tsp --best-known best.csv");
    assert!(
        (report["mean_gap"].as_f64().unwrap() - 10.0).abs() < 1e-9 && report["instances"][2]["gap"].is_null()
    );
    sandbox.json("generate --problem tsp --size 20 --count 3 --distribution lines -o set");
    assert_eq!(sandbox.json("bench set --iters 1")["instances"].as_array().unwrap().len(), 3);
    sandbox.write("best.csv", "name,cost\natt,1\n");
    sandbox.refuses("bench set --best-known best.csv", &["best.csv", "best_known"]);
}

#[test]
fn bench_survives_a_bad_file_and_resumes() {
    let sandbox = Sandbox::new();
    sandbox.json("generate --problem cvrp --size 20 --count 2 -o set");
    sandbox.write("set/=a|b.tsp", "nonsense");
    let line = "bench set --method solve --iters 3 --seeds 2 -o r.csv";
    sandbox.refuses(line, &["2 of 6 runs failed", "nonsense"]);
    let (first, tables) = (sandbox.read("r.csv"), sandbox.read("r.md"));
    assert!(
        first.contains(",'=a|b,")
            && tables.contains("| =a\\|b |")
            && tables.contains("| CVRP | up to 200 | 4 |"),
        "{tables}"
    );
    assert!(tables.contains("solve --iters 3` on "), "{tables}");

    std::fs::copy(in_repository("tests/cases/att.tsp"), sandbox.path("set/=a|b.tsp")).unwrap();
    assert_eq!(sandbox.json(line)["instances"][1]["cost"], 766.0);
    let second = sandbox.read("r.csv");
    assert!(
        second.lines().count() == 7 && first.lines().skip(3).all(|row| second.contains(row)),
        "the times are those of the first run"
    );

    sandbox.refuses("bench set --method solve --iters 4 -o r.csv", &["r.csv", "--iters 3"]);
    sandbox.write("mine.csv", "x,y\n1,2\n");
    sandbox.refuses("bench set -o mine.csv", &["left alone"]);
    sandbox.refuses("bench cvrplib-x", &["lsolve fetch cvrplib-x"]);
}

#[test]
fn bench_replaces_the_rows_of_a_changed_instance_or_reference() {
    let sandbox = Sandbox::new();
    let run = |line: &str| {
        sandbox.json(&format!("bench {line} --method solve --iters 1 -o r.csv"))["instances"][0].clone()
    };
    let count_rows = || sandbox.read("r.csv").lines().count() - 1;
    sandbox.write("a.csv", "x,y\n0,0\n0,3\n4,0\n");
    assert_eq!(run("a.csv --seeds 2")["cost"], 12.0);
    sandbox.write("a.csv", "x,y\n0,0\n0,6\n8,0\n");
    assert_eq!(run("a.csv")["cost"], 24.0);
    assert_eq!(count_rows(), 1);
    sandbox.write("best.csv", "name,best_known\na,12\n");
    assert_eq!(run("a.csv --best-known best.csv")["gap"], 100.0);
    assert!(run("a.csv")["gap"].is_null());

    std::fs::create_dir(sandbox.path("other")).unwrap();
    sandbox.write("other/a.csv", "x,y\n0,0\n0,3\n4,0\n");
    run("other/a.csv");
    assert_eq!(count_rows(), 2, "another file with the same name is another instance");

    let template = "DIMENSION: 2\nEDGE_WEIGHT_TYPE: EUC_3D\nNODE_COORD_SECTION\n1 0 0 0\n2 0 0 HEIGHT\n";
    for height in [5.0, 7.0] {
        sandbox.write("b.tsp", template.replace("HEIGHT", &height.to_string()));
        assert_eq!(run("b.tsp")["cost"], 2.0 * height);
    }
}

#[test]
fn bench_refuses_rows_of_another_model_or_binary_and_a_locked_file() {
    let sandbox = Sandbox::new();
    let save_model = |width| {
        let model =
            untrained(lsolve::problem::Problem::Tsp, lsolve::policy::Preset::Compact, [width, 1, 32, 4]);
        model.save(&sandbox.path("model")).unwrap();
    };
    let line = "bench @tests/cases/att.tsp --iters 1 --model model -o r.csv";
    save_model(16);
    let result = sandbox.json(line);
    let expected = sandbox.read("r.csv");
    save_model(32);
    sandbox.refuses(line, &["r.csv", "a model with checksum"]);
    save_model(16);
    let lock = lsolve::io::lock_output(&sandbox.path("r.csv")).unwrap();
    sandbox.refuses(line, &["r.csv", "another run"]);
    drop(lock);
    sandbox.json(line);
    assert_eq!(sandbox.read("r.csv"), expected);

    let binary_checksum = result["instances"][0]["binary_checksum"].as_str().unwrap();
    assert_eq!(
        binary_checksum,
        format!("{:08x}", crc32fast::hash(&std::fs::read(env!("CARGO_BIN_EXE_lsolve")).unwrap()))
    );
    sandbox.write("r.csv", expected.replace(binary_checksum, "00000000"));
    sandbox.refuses(line, &["r.csv", "another build"]);
}

#[test]
fn bench_knows_each_sets_rounding_and_fleet_but_not_a_namesake() {
    let (Some(folder), sandbox) = (public_folder(), Sandbox::new()) else { return };
    std::fs::copy(in_repository("tests/cases/att.tsp"), sandbox.path("berlin52.tsp")).unwrap();
    let files = ["cvrplib/CMT/CMT6.vrp", "cvrplib/E/E-n30-k3.vrp", "tsplib/linhp318.tsp"]
        .map(|file| folder.join(file));
    let output = sandbox
        .command("bench --method solve --time-limit 60 --iters 300 --json berlin52.tsp")
        .args(&files[..2])
        .output()
        .unwrap();
    let rows = &parse(&output)["instances"];
    assert!(
        rows[0]["gap"].is_null()
            && [1, 2].iter().all(|&row| (-1e-3..1.0).contains(&rows[row]["gap"].as_f64().unwrap())),
        "{rows}"
    );
    let output = sandbox.command("bench --method solve --iters 4 --json").arg(&files[2]).output().unwrap();
    assert!((0.0..0.5).contains(&parse(&output)["mean_gap"].as_f64().unwrap()));
}

/// Answers each request with what `respond` makes of the file's name, and lists the paths.
fn serve(
    respond: impl Fn(&str, usize) -> Option<Vec<u8>> + Send + 'static,
) -> (String, Arc<Mutex<Vec<String>>>) {
    let (listener, requests) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(Vec::<String>::new())));
    let (address, seen) = (format!("http://{}", listener.local_addr().unwrap()), requests.clone());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let (path, mut seen) = (head[0].split(' ').nth(1).unwrap(), seen.lock().unwrap());
            let body = respond(path.rsplit('/').next().unwrap(), seen.len());
            seen.push(path.to_owned());
            let (status, body) =
                (if body.is_some() { "200 OK" } else { "404 Not Found" }, body.unwrap_or_default());
            _ = write!(
                stream,
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                body.len()
            )
            .and_then(|()| stream.write_all(&body));
        }
    });
    (address, requests)
}

fn fetch(sandbox: &Sandbox, set: &str, mirror: &str) -> (Option<i32>, String) {
    let output = sandbox
        .command(&format!("fetch {set} --mirror {mirror}"))
        .env("NO_PROXY", "127.0.0.1")
        .output()
        .unwrap();
    (output.status.code(), String::from_utf8_lossy(&output.stderr).into_owned())
}

#[test]
fn fetch_keeps_nothing_that_fails_its_checksum() {
    let (sandbox, (mirror, requests)) =
        (Sandbox::new(), serve(|_, _| std::fs::read(in_repository("tests/cases/att.tsp")).ok()));
    let (code, message) = fetch(&sandbox, "tsplib", &mirror);
    assert!(code == Some(1) && message.contains("checksum") && message.contains("0 of the 111"), "{message}");
    let requests = requests.lock().unwrap();
    assert_eq!(
        (requests.len(), &requests[0][..]),
        (3, "/mastqe/tsplib/775541365dc3f7f3cd6faa8d0e206036d2c45e0e/a280.tsp")
    );
    assert_eq!(std::fs::read_dir(sandbox.path("cache/tsplib")).unwrap().count(), 0);
}

#[test]
fn fetch_resumes_and_bench_finds_the_set() {
    let (Some(folder), sandbox) = (public_folder(), Sandbox::new()) else { return };
    let (mirror, requests) = serve(move |name, count| {
        let (path, mut bytes) = (folder.join("cvrplib/AGS").join(name), Vec::new());
        match std::fs::File::open(path.with_added_extension("gz")) {
            Ok(file) => _ = flate2::read::GzDecoder::new(file).read_to_end(&mut bytes).unwrap(),
            Err(_) => bytes = std::fs::read(path).unwrap(),
        }
        // Line ends do not count. One file is missing at first, and one cut short.
        bytes.retain(|&byte| byte != b'\r');
        bytes.truncate(if count == 4 { 999 } else { bytes.len() });
        (count != 2).then_some(bytes)
    });
    let (code, message) = fetch(&sandbox, "cvrplib-ags", &mirror);
    assert!(code == Some(1) && message.contains("404") && message.contains("8 of the 10"), "{message}");
    sandbox.write("cache/cvrplib-ags/Leuven1.vrp", "damaged");
    assert_eq!((fetch(&sandbox, "cvrplib-ags", &mirror).0, requests.lock().unwrap().len()), (Some(0), 13));
    assert!(
        (1.0..20.0).contains(
            &sandbox.json("bench cvrplib-ags --method solve --iters 0")["mean_gap"].as_f64().unwrap()
        )
    );
}

#[test]
fn fetch_gets_every_row_of_the_catalog_from_its_pinned_commit() {
    #[derive(serde::Deserialize)]
    struct LocalFile {
        path: std::path::PathBuf,
        source: String,
    }
    assert!(CATALOGUE.iter().all(|known| known.commit.len() == 40));
    let Some(directory) = public_folder() else { return };
    let sandbox = Sandbox::new();
    let reader = csv::Reader::from_path(directory.join("best-known.csv")).unwrap();
    let files: Vec<LocalFile> = reader.into_deserialize().map(Result::unwrap).collect();
    let (mirror, requests) = serve(move |name, _| {
        let file = files.iter().find(|file| file.source.rsplit([':', '/']).next() == Some(name))?;
        let stored = std::fs::read(directory.join(&file.path)).unwrap();
        let mut unpacked = Vec::new();
        let is_gzipped = flate2::read::GzDecoder::new(&stored[..]).read_to_end(&mut unpacked).is_ok();
        Some(if is_gzipped { unpacked } else { stored })
    });
    for set in list_sets() {
        let (exit_code, message) = fetch(&sandbox, set, &mirror);
        assert_eq!(exit_code, Some(0), "{message}");
    }
    let requests = requests.lock().unwrap();
    assert_eq!(requests.len(), 295);
    assert!(
        requests
            .iter()
            .all(|path| CATALOGUE.iter().any(|known| path.split('/').nth(3) == Some(&known.commit)))
    );
    let result = sandbox.json("bench cvrplib-f --method solve --iters 3");
    assert!(result["instances"].as_array().unwrap().len() == 3 && result["mean_gap"].is_number());
}
