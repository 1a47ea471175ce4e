//! Instances and solutions as bytes, for Python's `pickle`. Only the same version of lsolve reads them.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Instance, Solution};
use crate::{Error, Result};

const HEADER: &[u8] = concat!("lsolve ", env!("CARGO_PKG_VERSION"), "\n").as_bytes();

/// The header, the payload, and the payload's CRC-32.
fn encode_value(value: &impl Serialize) -> Vec<u8> {
    let payload = postcard::to_vec(value).expect("instances and solutions are plain data");
    [HEADER, &payload, &crc32fast::hash(&payload).to_le_bytes()].concat()
}

/// The checksum stands in for the constructors' validation, which the encoded value passed.
fn decode_value<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    bytes
        .strip_prefix(HEADER)
        .and_then(<[u8]>::split_last_chunk)
        .filter(|&(payload, checksum)| crc32fast::hash(payload).to_le_bytes() == *checksum)
        .and_then(|(payload, _)| postcard::from_bytes_exact(payload).ok())
        .ok_or_else(|| Error::input("the serialized data is corrupt, or is from another version of lsolve"))
}

impl Instance {
    #[doc(hidden)]
    pub fn to_bytes(&self) -> Vec<u8> {
        encode_value(&*self.0)
    }

    /// `bytes` must come from [`Self::to_bytes`].
    #[doc(hidden)]
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Ok(Self(std::sync::Arc::new(decode_value(bytes)?)))
    }
}

impl Solution {
    /// With the instance.
    #[doc(hidden)]
    pub fn to_bytes(&self) -> Vec<u8> {
        encode_value(&(&*self.instance.0, &self.inner, self.initial_cost, self.iterations))
    }

    /// `bytes` must come from [`Self::to_bytes`].
    #[doc(hidden)]
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (instance, inner, initial_cost, iterations) = decode_value(bytes)?;
        Ok(Self { instance: Instance(std::sync::Arc::new(instance)), inner, initial_cost, iterations })
    }
}
