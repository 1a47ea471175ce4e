//! The memory-mapped store of training instances and their current labels. `docs/formats.md` has the layout.

use std::fs::File;
use std::io::{BufWriter, Read, Seek, SeekFrom, Write};
use std::mem::{discriminant, offset_of};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut, cast_slice, cast_slice_mut};
use memmap2::{Mmap, MmapOptions};

use super::file::{open_atomic, write_failure};
use crate::problem::{Fleet, Instance, Load, MAX_NODES, Metric, Node, Point, Routes, Solution, Tour};
use crate::{Error, Result};

const MAGIC: [u8; 8] = *b"lsolve\0S";
/// Version 1, which is still read, has no checksum after each record.
const VERSION: u64 = 2;
/// Marks the first customer of each route in a label.
const NEW_ROUTE: Node = 1 << 31;
/// A record's `rule` indexes this list, so a new metric is appended.
const RULES: &[Metric] = &[
    Metric::Rounded,
    Metric::Ceiling,
    Metric::Manhattan,
    Metric::Maximum,
    Metric::PseudoEuclidean,
    Metric::Geographic,
    Metric::Exact { decimals: 0 },
    Metric::GreatCircle,
    Metric::Floor,
];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    magic: [u8; 8],
    version: u64,
    count: u64,
}

/// Followed by the points, the demands if there is a capacity, two labels and the checksum (u64).
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Record {
    nodes: u32,
    rule: u32,
    decimals: i32,
    /// Bit 0 is the index of the current label, and the other bits are its generation. The other label is the
    /// previous one, to which [`Store::roll_back`] returns.
    current: u32,
    /// 0 for a TSP.
    capacity: Load,
    depot: Node,
    load_decimals: u32,
}

impl Record {
    fn new(instance: &Instance) -> Self {
        let is_same_rule = |rule: &Metric| discriminant(rule) == discriminant(&instance.metric());
        let rule = RULES.iter().position(is_same_rule).unwrap_or(RULES.len()) as u32;
        let decimals = if let Metric::Exact { decimals } = instance.metric() { decimals } else { 0 };
        let (capacity, depot, load_decimals) =
            instance.fleet().map_or((0, 0, 0), |fleet| (fleet.capacity, fleet.depot, fleet.decimals));
        Self { nodes: instance.nodes() as u32, rule, decimals, current: 0, capacity, depot, load_decimals }
    }

    fn is_valid(&self) -> bool {
        (1..=MAX_NODES).contains(&(self.nodes as usize))
            && (self.rule as usize) < RULES.len()
            && self.depot < self.nodes
            && self.load_decimals <= 18
    }

    fn get_generation(&self) -> u32 {
        self.current >> 1
    }

    fn demand_bytes(&self) -> usize {
        if self.capacity == 0 { 0 } else { self.nodes as usize * size_of::<Load>() }
    }

    /// Without the checksum.
    fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.demand_bytes()
            + self.nodes as usize * (size_of::<Point>() + 2 * size_of::<Node>())
    }
}

/// The CRC-32 of the parts of a record that never change. Labels are checked by decoding them.
fn compute_checksum(record: Record, points: &[Point], demands: &[Load]) -> u64 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(bytes_of(&Record { current: 0, ..record }));
    hasher.update(cast_slice(points));
    hasher.update(cast_slice(demands));
    hasher.finalize().into()
}

fn get_demands(instance: &Instance) -> &[Load] {
    instance.fleet().map_or(&[], |fleet| &fleet.demands)
}

/// The checksum that a record of `instance` has.
pub fn compute_instance_checksum(instance: &Instance) -> u64 {
    compute_checksum(Record::new(instance), instance.points(), get_demands(instance))
}

/// Writes a new store, which replaces the file at its path only in [`Self::commit`].
pub struct StoreWriter {
    path: PathBuf,
    output: BufWriter<AtomicWriteFile>,
    record_count: u64,
}

impl StoreWriter {
    pub fn new(path: &Path) -> Result<Self> {
        let mut output = BufWriter::new(open_atomic(path)?);
        output.write_all(bytes_of(&Header::zeroed())).map_err(write_failure(path))?;
        Ok(Self { path: path.to_owned(), output, record_count: 0 })
    }

    pub fn append_record(&mut self, instance: &Instance, label: &Solution) -> Result<()> {
        let record = Record::new(instance);
        if record.rule as usize == RULES.len() {
            let cause =
                format!("a store cannot hold {}, whose metric is {:?}", instance.name, instance.metric());
            return Err(Error::Input(cause));
        }
        let label = encode(label);
        for part in [
            bytes_of(&record),
            cast_slice(instance.points()),
            cast_slice(get_demands(instance)),
            cast_slice(&label),
            cast_slice(&label),
            bytes_of(&compute_instance_checksum(instance)),
        ] {
            self.output.write_all(part).map_err(write_failure(&self.path))?;
        }
        self.record_count += 1;
        Ok(())
    }

    /// Waits until the records are on disk, so that [`Self::commit`] is fast.
    pub fn sync_records(&mut self) -> Result<()> {
        self.output
            .flush()
            .and_then(|()| self.output.get_ref().sync_data())
            .map_err(write_failure(&self.path))
    }

    pub fn commit(mut self) -> Result<()> {
        let header = Header { magic: MAGIC, version: VERSION, count: self.record_count };
        let finish = || {
            self.output.rewind()?;
            self.output.write_all(bytes_of(&header))?;
            self.output.into_inner()?.commit()
        };
        finish().map_err(write_failure(&self.path))
    }
}

/// Only one record is mapped at a time, so memory use does not grow with the file.
pub struct Store {
    path: PathBuf,
    file: File,
    /// Each record's offset and header.
    records: Vec<(u64, Record)>,
    has_checksums: bool,
    /// The CRC-32 of the records' checksums, which identifies the instances.
    fingerprint: u32,
    /// The last committed generation of labels. New labels belong to the next.
    generation: u32,
}

impl Store {
    pub fn create(path: &Path, labelled: impl Iterator<Item = Result<(Instance, Solution)>>) -> Result<Self> {
        let mut writer = StoreWriter::new(path)?;
        for item in labelled {
            let (instance, label) = item?;
            writer.append_record(&instance, &label)?;
        }
        writer.commit()?;
        Self::open(path)
    }

    /// Locks the file until the store is dropped.
    pub fn open(path: &Path) -> Result<Self> {
        let file =
            File::options().read(true).write(true).open(path).map_err(|cause| Error::in_file(path, cause))?;
        file.try_lock()
            .map_err(|cause| Error::in_file(path, format!("another run may be using the store: {cause}")))?;
        let len = file.metadata().map_err(|cause| Error::in_file(path, cause))?.len();
        let header: Header = read_value(&file, 0).ok_or_else(|| damaged(path))?;
        if header.magic != MAGIC || !(1..=VERSION).contains(&header.version) || header.count == 0 {
            return Err(Error::in_file(
                path,
                format!("this is not an lsolve store of format version 1 to {VERSION}"),
            ));
        }
        let has_checksums = header.version > 1;
        let mut records = Vec::new();
        let mut hasher = crc32fast::Hasher::new();
        let mut offset = size_of::<Header>() as u64;
        for _ in 0..header.count {
            let record = read_value(&file, offset).filter(Record::is_valid).ok_or_else(|| damaged(path))?;
            records.push((offset, record));
            offset += record.bytes() as u64;
            if has_checksums {
                hasher.update(&read_value::<[u8; 8]>(&file, offset).ok_or_else(|| damaged(path))?);
                offset += size_of::<u64>() as u64;
            }
        }
        if offset != len {
            return Err(damaged(path));
        }
        let generation = records.iter().map(|(_, record)| record.get_generation()).max().unwrap_or(0);
        let fingerprint = hasher.finalize();
        Ok(Self { path: path.to_owned(), file, records, has_checksums, fingerprint, generation })
    }

    /// Identifies the instances, whatever their labels. It is 0 for a store of version 1.
    pub fn get_fingerprint(&self) -> u32 {
        self.fingerprint
    }

    fn map(&self, offset: u64, len: usize) -> Result<Mmap> {
        // SAFETY: `open` checked that the range lies in the file, and its lock keeps other runs from changing it.
        // Within this process, only `set_label` and `set_current` write, and they borrow the store mutably.
        let map = unsafe { MmapOptions::new().offset(offset).len(len).map(&self.file) };
        map.map_err(|cause| Error::Failure(format!("{}: cannot map: {cause}", self.path.display())))
    }

    pub fn count(&self) -> usize {
        self.records.len()
    }

    pub fn nodes(&self, index: usize) -> usize {
        self.records[index].1.nodes as usize
    }

    /// An instance and its current label.
    pub fn get(&self, index: usize) -> Result<(Instance, Solution)> {
        self.parcel(index)?.open(&self.path)
    }

    pub fn parcel(&self, index: usize) -> Result<Parcel> {
        let (offset, record) = self.records[index];
        let words = cast_slice(&self.map(offset, record.bytes())?).to_vec();
        let read_checksum = || {
            self.map(offset + record.bytes() as u64, size_of::<u64>())
                .map(|bytes| bytemuck::pod_read_unaligned(&bytes))
        };
        Ok(Parcel { index, words, checksum: self.has_checksums.then(read_checksum).transpose()? })
    }

    /// Makes `label` current. It is durable only after [`Self::commit_labels`].
    pub fn set_label(&mut self, index: usize, label: &Solution) -> Result<()> {
        let (offset, record) = self.records[index];
        // The last committed label must stay intact.
        let slot = (record.current & 1) ^ u32::from(record.get_generation() <= self.generation);
        let label = encode(label);
        assert_eq!(label.len(), record.nodes as usize, "the label is for another instance");
        let label_offset = record.bytes() - (2 - slot as usize) * size_of_val(&label[..]);
        self.write_at(offset + label_offset as u64, cast_slice(&label))?;
        self.set_current(index, (self.generation + 1) << 1 | slot)
    }

    /// Waits until the new labels are on disk, and returns their generation, for the checkpoint to record.
    pub fn commit_labels(&mut self) -> Result<u32> {
        self.file.sync_data().map_err(write_failure(&self.path))?;
        self.generation += 1;
        Ok(self.generation)
    }

    /// Discards the labels after `generation`, which a run wrote between its last checkpoint and a kill.
    pub fn roll_back(&mut self, generation: u32) -> Result<()> {
        self.generation = generation;
        for index in 0..self.count() {
            let (_, record) = self.records[index];
            if record.get_generation() > generation {
                self.set_current(index, !record.current & 1)?;
            }
        }
        Ok(())
    }

    fn set_current(&mut self, index: usize, current: u32) -> Result<()> {
        let (offset, record) = &mut self.records[index];
        record.current = current;
        let field_offset = *offset + offset_of!(Record, current) as u64;
        self.write_at(field_offset, bytes_of(&current))
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.file
            .seek(SeekFrom::Start(offset))
            .and_then(|_| self.file.write_all(bytes))
            .map_err(write_failure(&self.path))
    }
}

fn read_value<T: Pod>(mut file: &File, offset: u64) -> Option<T> {
    let mut value = T::zeroed();
    file.seek(SeekFrom::Start(offset)).ok()?;
    file.read_exact(bytes_of_mut(&mut value)).ok().map(|()| value)
}

/// A copy of one record, which can be sent to another rank.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Parcel {
    index: usize,
    words: Vec<u64>,
    checksum: Option<u64>,
}

impl Parcel {
    /// The instance and its label. An error names `store`.
    pub fn open(mut self, store: &Path) -> Result<(Instance, Solution)> {
        let parts = split(cast_slice_mut(&mut self.words));
        if self
            .checksum
            .is_some_and(|stored| stored != compute_checksum(*parts.record, parts.points, parts.demands))
        {
            let cause = format!("the store is damaged: instance {} does not match its checksum", self.index);
            return Err(Error::in_file(store, cause));
        }
        parts.decode(self.index).ok_or_else(|| damaged(store))
    }
}

fn damaged(store: &Path) -> Error {
    Error::in_file(store, "the store is damaged or cut off")
}

/// One entry for each node: a tour's order, or the routes and then the depot.
fn encode(label: &Solution) -> Vec<Node> {
    match label {
        Solution::Tour(tour) => tour.order().to_vec(),
        Solution::Routes(routes) => {
            let flagged = routes
                .routes()
                .iter()
                .flat_map(|route| [route[0] | NEW_ROUTE].into_iter().chain(route[1..].iter().copied()));
            flagged.chain([routes.depot()]).collect()
        }
    }
}

struct Parts<'a> {
    record: &'a mut Record,
    points: &'a [Point],
    demands: &'a [Load],
    labels: [&'a mut [Node]; 2],
}

/// Every part but the second label starts on a multiple of 8 bytes, so the casts are aligned.
fn split(bytes: &mut [u8]) -> Parts<'_> {
    let (record, rest) = bytes.split_at_mut(size_of::<Record>());
    let record: &mut Record = bytemuck::from_bytes_mut(record);
    let (points, rest) = rest.split_at_mut(record.nodes as usize * size_of::<Point>());
    let (demands, labels) = rest.split_at_mut(record.demand_bytes());
    let labels = cast_slice_mut(labels).split_at_mut(record.nodes as usize).into();
    Parts { record, points: cast_slice(points), demands: cast_slice(demands), labels }
}

impl Parts<'_> {
    fn decode(self, index: usize) -> Option<(Instance, Solution)> {
        let Record { rule, decimals, current, capacity, depot, load_decimals, .. } = *self.record;
        let metric = match RULES[rule as usize] {
            Metric::Exact { .. } => Metric::Exact { decimals },
            metric => metric,
        };
        let instance = Instance::new(index.to_string(), self.points.to_vec(), metric).ok()?;
        let label = &self.labels[current as usize % 2];
        if capacity == 0 {
            return Some((instance, Solution::Tour(Tour::new(label.to_vec(), label.len()).ok()?)));
        }
        let instance = instance
            .with_fleet(Fleet {
                decimals: load_decimals,
                ..Fleet::new(depot, capacity, self.demands.to_vec())
            })
            .ok()?;
        let routes = label[..label.len() - 1].chunk_by(|_, next| next & NEW_ROUTE == 0);
        let routes = routes.map(|route| route.iter().map(|node| node & !NEW_ROUTE).collect()).collect();
        let routes = Routes::new(routes, instance.fleet()?).ok()?;
        Some((instance, Solution::Routes(routes)))
    }
}
