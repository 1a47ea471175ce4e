//! The public instances that lsolve knows: their best known costs, and downloading whole sets.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use super::tsplib::parse_tsplib;
use super::{Distances, read_instance, write_atomically};
use crate::problem::{Instance, Metric, Node};
use crate::{Error, Result};

/// A file is at `MIRROR/OWNER/REPOSITORY/COMMIT/PATH`.
pub const MIRROR: &str = "https://raw.githubusercontent.com";
/// The largest file of any set has 4 MB.
const MOST_BYTES: u64 = 32 << 20;

#[derive(Clone, Debug, serde::Deserialize)]
pub struct Known {
    pub set: String,
    pub name: String,
    pub best_known: f64,
    /// Whether that cost is for unrounded distances, whatever the file says.
    pub exact: bool,
    /// The cap that it assumes, which only the file's name states.
    pub vehicles: Option<u32>,
    pub checksum: String,
    /// `OWNER/REPOSITORY:PATH`
    pub source: String,
    /// The full hash of a commit of that repository that has the file.
    pub commit: String,
}

pub static CATALOGUE: LazyLock<Vec<Known>> = LazyLock::new(|| {
    let rows = csv::Reader::from_reader(&include_bytes!("../../datasets/public.csv")[..]).into_deserialize();
    rows.collect::<csv::Result<_>>().expect("the catalogue is valid")
});

/// The names of the catalogue's sets, sorted.
pub fn list_sets() -> BTreeSet<&'static str> {
    CATALOGUE.iter().map(|known| known.set.as_str()).collect()
}

/// The CRC-32 of what a file means: its spacing, its comments and exact distances make no difference.
pub fn checksum(instance: &Instance) -> String {
    let (mut hasher, n) = (crc32fast::Hasher::new(), instance.nodes() as Node);
    let mut add = |value: i64| hasher.update(&value.to_le_bytes());
    for node in 0..n {
        instance.points()[node as usize]
            .iter()
            .filter(|_| !instance.has_matrix())
            .for_each(|value| add(value.to_bits() as i64));
        (0..n).take_while(|_| instance.has_matrix()).for_each(|other| add(instance.distance(node, other)));
    }
    let rule = if let Metric::Exact { .. } = instance.metric() { Metric::Rounded } else { instance.metric() };
    format!("{rule:?}").bytes().for_each(|byte| add(byte.into()));
    instance.fixed_edges().as_flattened().iter().for_each(|&node| add(node.into()));
    if let Some(fleet) = instance.fleet() {
        let limits =
            [fleet.limits.length.unwrap_or(0.0), fleet.limits.service].map(|limit| limit.to_bits() as i64);
        fleet.demands.iter().copied().chain([fleet.capacity, fleet.depot.into()]).chain(limits).for_each(add);
    }
    format!("{:08x}", hasher.finalize())
}

/// The catalogue's entry, if the instance has both its name and its contents.
pub fn recognise(instance: &Instance) -> Option<&'static Known> {
    CATALOGUE
        .iter()
        .find(|known| known.name.eq_ignore_ascii_case(&instance.name) && known.checksum == checksum(instance))
}

pub fn cache_folder(set: &str) -> Result<PathBuf> {
    let root = std::env::var_os("LSOLVE_CACHE")
        .map(PathBuf::from)
        .or_else(|| Some(dirs::cache_dir()?.join("lsolve")));
    Ok(root.ok_or_else(|| Error::failure("there is no cache folder: set LSOLVE_CACHE"))?.join(set))
}

impl Known {
    pub fn path_in(&self, folder: &Path) -> PathBuf {
        folder.join(self.source.rsplit([':', '/']).next().unwrap_or_default())
    }

    fn is_at(&self, path: &Path) -> bool {
        read_instance(path, Distances::File).is_ok_and(|instance| checksum(&instance) == self.checksum)
    }

    fn download(&self, agent: &ureq::Agent, mirror: &str, path: &Path) -> Result<()> {
        let pinned_path = self.source.replace(':', &format!("/{}/", self.commit));
        let address = format!("{}/{pinned_path}", mirror.trim_end_matches('/'));
        let fail = |cause: &dyn std::fmt::Display| Error::Failure(format!("{address}: {cause}"));
        let (response, mut bytes) = (agent.get(&address).call().map_err(|cause| fail(&cause))?, Vec::new());
        response
            .into_body()
            .into_reader()
            .take(MOST_BYTES)
            .read_to_end(&mut bytes)
            .map_err(|cause| fail(&cause))?;
        match parse_tsplib(path, &String::from_utf8_lossy(&bytes)) {
            Ok(instance) if checksum(&instance) == self.checksum => {
                write_atomically(path, |out| out.write_all(&bytes))
            }
            _ => Err(fail(&format!("the download fails its checksum: it is not {}", self.name))),
        }
    }
}

/// Downloads the files of `set` that `folder` lacks or has damaged, and calls `report` for each.
/// Goes on past a few failures. Returns how many files the folder then has, and how many it should.
pub fn fetch(
    set: &str,
    folder: &Path,
    mirror: &str,
    mut report: impl FnMut(&Known, Result<()>),
) -> Result<[usize; 2]> {
    /// After so many failures in a row, the server is taken to be out of reach.
    const PATIENCE: usize = 3;
    std::fs::create_dir_all(folder).map_err(|cause| Error::in_file(folder, cause))?;
    let limit = |seconds| Some(Duration::from_secs(seconds));
    let agent =
        ureq::Agent::config_builder().timeout_connect(limit(15)).timeout_global(limit(300)).build().into();
    let (mut present, mut wanted, mut failures) = (0, 0, 0);
    for known in CATALOGUE.iter().filter(|known| known.set == set) {
        let path = known.path_in(folder);
        wanted += 1;
        if known.is_at(&path) {
            present += 1;
        } else if failures < PATIENCE {
            let result = known.download(&agent, mirror, &path);
            (present, failures) = if result.is_ok() { (present + 1, 0) } else { (present, failures + 1) };
            report(known, result);
        }
    }
    Ok([present, wanted])
}
