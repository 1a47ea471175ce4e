//! Feeds libFuzzer's bytes to the loaders that `FUZZ_TARGET` names. `fuzz/run.sh` builds and runs it.

#![no_main]

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use lsolve::io::{Distances, Reading, Store, read_instance, read_solution};
use lsolve::policy::{Model, pointer};
use lsolve::problem::Instance;
use lsolve::solve::{Settings, Solver};
use lsolve::stop::Stop;

static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());
static INSTANCES: LazyLock<[Instance; 2]> = LazyLock::new(|| {
    ["att.tsp", "tabs-crlf.vrp"]
        .map(|name| read_instance(&Path::new("tests/cases").join(name), Distances::Auto).unwrap())
});

fn file(name: &str, bytes: &[u8]) -> PathBuf {
    let path = FOLDER.path().join(name);
    std::fs::write(&path, bytes).unwrap();
    path
}

/// Whatever is read must also be solved, or refused, without a panic.
fn parsers(kind: u8, bytes: &[u8]) {
    let instance = match kind % 8 {
        _ if kind == b'8' => read_instance(&file("a.txt", bytes), Distances::Auto),
        _ if kind == b'9' => read_instance(&file("a.npz", bytes), Distances::Auto),
        0 | 1 => read_instance(&file("a.tsp", bytes), Distances::Auto),
        2 | 3 => Reading { capacity: (kind % 8 == 3).then(|| "10".into()), ..Reading::default() }
            .read(Some(&file("a.csv", bytes)), drop),
        4 => Reading { matrix: Some(file("a.csv", bytes)), ..Reading::default() }.read(None, drop),
        kind => {
            let path = file(["a.tour", "a.csv", "a.json"][usize::from(kind - 5)], bytes);
            return INSTANCES.iter().for_each(|instance| _ = read_solution(&path, instance));
        }
    };
    if let Ok(instance) = &instance {
        let settings = Settings { iterations: Some(1), workers: 1, seed: 0 };
        _ = Solver { instance, settings, guide: None, stop: &Stop::default() }.run(None, |_, _| ());
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match (&std::env::var("FUZZ_TARGET").unwrap()[..], bytes) {
        ("parsers", [kind, rest @ ..]) => parsers(*kind, rest),
        ("store", _) => Store::open(&file("store", bytes))
            .iter()
            .for_each(|store| (0..store.count()).for_each(|index| _ = store.get(index))),
        ("weights", _) => {
            let path = file("model", bytes);
            _ = (Model::open(&path), pointer::Model::open(&path));
        }
        _ => {}
    }
});
