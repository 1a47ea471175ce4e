//! Safetensors files of f32 tensors, with a versioned JSON description and a checksum.

use std::collections::BTreeMap;
use std::path::Path;

use safetensors::tensor::{Dtype, SafeTensors, TensorView};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::file::write_atomically;
use crate::{Error, Result};

/// One key holds all, because safetensors writes several in any order.
const KEY: &str = "lsolve";
/// Starts the optional last member of the envelope, whose value is the CRC-32 of all the text before it.
const HEADER_CHECKSUM_PREFIX: &str = ",\"header_crc32\":";

/// What a file is, and the version that this build writes and reads.
#[derive(Clone, Copy)]
pub struct Format {
    pub name: &'static str,
    pub version: u32,
    /// The commands that take such a file.
    pub user: &'static str,
}

#[derive(Serialize, Deserialize)]
struct Envelope {
    format: String,
    version: u32,
    crc32: u32,
    description: serde_json::Value,
}

/// Values and shape by name.
#[derive(Default)]
pub struct Tensors(BTreeMap<String, (Vec<f32>, Vec<usize>)>);

impl Tensors {
    pub fn insert(&mut self, name: String, shape: &[usize], values: &[f32]) {
        self.0.insert(name, (values.to_vec(), shape.to_vec()));
    }

    pub fn get(&self, name: &str, shape: &[usize]) -> Result<&[f32]> {
        match self.0.get(name) {
            Some((values, found)) if found == shape => Ok(values),
            _ => {
                Err(Error::Input(format!("the file is damaged: it has no tensor {name} of shape {shape:?}")))
            }
        }
    }

    fn checksum(&self) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        self.0.values().for_each(|(values, _)| hasher.update(bytemuck::cast_slice(values)));
        hasher.finalize()
    }

    fn is_finite(&self) -> bool {
        self.0.values().flat_map(|(values, _)| values).all(|value| value.is_finite())
    }

    pub fn write(&self, path: &Path, format: Format, description: &impl Serialize) -> Result<()> {
        self.write_with_header(path, self.serialize_envelope(format, description)?)
    }

    /// Like [`Self::write`], with a second checksum that covers `description`.
    pub fn write_with_header_checksum(
        &self,
        path: &Path,
        format: Format,
        description: &impl Serialize,
    ) -> Result<()> {
        let envelope = self.serialize_envelope(format, description)?;
        let members = envelope.strip_suffix('}').expect("the envelope is a JSON object");
        self.write_with_header(path, append_header_checksum(members))
    }

    fn serialize_envelope(&self, format: Format, description: &impl Serialize) -> Result<String> {
        let envelope = Envelope {
            format: format.name.into(),
            version: format.version,
            crc32: self.checksum(),
            description: serde_json::to_value(description).map_err(Error::failure)?,
        };
        serde_json::to_string(&envelope).map_err(Error::failure)
    }

    fn write_with_header(&self, path: &Path, header: String) -> Result<()> {
        if !self.is_finite() {
            return Err(Error::Failure(format!(
                "{}: not written, because training diverged",
                path.display()
            )));
        }
        let metadata = [(KEY.to_owned(), header)];
        let views = self.0.iter().map(|(name, (values, shape))| {
            (
                name,
                TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values)).expect("shapes fit"),
            )
        });
        let bytes = safetensors::serialize(views, Some(metadata.into())).map_err(Error::failure)?;
        write_atomically(path, |out| out.write_all(&bytes))
    }

    /// The errors do not name the file.
    pub fn parse<D: DeserializeOwned>(bytes: &[u8], format: Format) -> Result<(Self, D)> {
        let name = format.name;
        let damaged = |cause: &dyn std::fmt::Display| {
            Error::Input(format!("the file is damaged, or is not an lsolve {name}: {cause}"))
        };
        let (_, header) = SafeTensors::read_metadata(bytes).map_err(|cause| damaged(&cause))?;
        let json = header.metadata().as_ref().and_then(|metadata| metadata.get(KEY));
        let json = json.ok_or_else(|| damaged(&"it has no description"))?;
        let envelope: Envelope = serde_json::from_str(json).map_err(|cause| damaged(&cause))?;
        if envelope.format != name {
            return Err(Error::Input(format!(
                "this is a {:?}, not a {name} for {}",
                envelope.format, format.user
            )));
        }
        if envelope.version != format.version {
            let (found, known) = (envelope.version, format.version);
            return Err(Error::Input(format!(
                "the {name} has format version {found}, and this lsolve reads {known}"
            )));
        }
        if let Some((members, _)) = json.rsplit_once(HEADER_CHECKSUM_PREFIX)
            && append_header_checksum(members) != *json
        {
            return Err(damaged(&"its description does not match its checksum"));
        }
        let mut tensors = Self::default();
        for (name, view) in SafeTensors::deserialize(bytes).map_err(|cause| damaged(&cause))?.iter() {
            if view.dtype() != Dtype::F32 {
                return Err(damaged(&"a tensor is not f32"));
            }
            let values = view.data().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
            tensors.0.insert(name.to_owned(), (values, view.shape().to_vec()));
        }
        if tensors.checksum() != envelope.crc32 || !tensors.is_finite() {
            return Err(damaged(&"its values fail their check"));
        }
        let description = serde_json::from_value(envelope.description);
        Ok((
            tensors,
            description
                .map_err(|cause| Error::Input(format!("this lsolve cannot use the {name}: {cause}")))?,
        ))
    }
}

/// Completes the JSON object that starts with `members`. The checksum is of the text, since parsing may round a float.
fn append_header_checksum(members: &str) -> String {
    format!("{members}{HEADER_CHECKSUM_PREFIX}{}}}", crc32fast::hash(members.as_bytes()))
}
