//! A network with weights, and its file.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Buffer, Graph};
use crate::io::{Format, Tensors};
use crate::problem::Problem;
use crate::random::Random;
use crate::{Error, Result};

/// A family of networks, each of which a stored configuration describes.
pub trait Architecture: Clone + Sync {
    type Config: Clone + Serialize + DeserializeOwned;

    const MODEL: Format;
    const CHECKPOINT: Format;

    /// Refuses sizes beyond the limits.
    fn new(config: Self::Config) -> Result<Self>;

    fn config(&self) -> &Self::Config;

    fn problem(&self) -> Problem;

    /// The graph that is trained, which has all the parameters.
    fn graph(&self) -> &Graph;
}

#[derive(Clone, Debug)]
pub struct Weighted<N> {
    pub network: N,
    pub weights: Buffer,
}

impl<N: Architecture> Weighted<N> {
    pub fn untrained(config: N::Config, random: &mut Random) -> Result<Self> {
        let network = N::new(config)?;
        Ok(Self { weights: network.graph().initialise(random), network })
    }

    pub fn open(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).map_err(Error::input);
        bytes.and_then(|bytes| Self::parse(&bytes)).map_err(|cause| Error::in_file(path, cause))
    }

    /// Refuses a model for another problem.
    pub fn load(path: &Path, problem: Problem) -> Result<Self> {
        let model = Self::open(path)?;
        match model.network.problem() {
            own if own == problem => Ok(model),
            own => Err(Error::in_file(path, format!("this model is for {own}, not for {problem}"))),
        }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let (tensors, config) = Tensors::parse(bytes, N::MODEL)?;
        let network = N::new(config)?;
        Ok(Self { weights: network.graph().unpack(&tensors, "")?, network })
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        let mut tensors = Tensors::default();
        self.network.graph().pack(&self.weights, "", &mut tensors);
        tensors.write(path, N::MODEL, self.config())
    }

    pub fn config(&self) -> &N::Config {
        self.network.config()
    }
}

impl Graph {
    /// Adds a buffer laid out like the parameters to `tensors`, under their names after `prefix`.
    pub fn pack(&self, buffer: &[f32], prefix: &str, tensors: &mut Tensors) {
        for parameter in self.parameters() {
            tensors.insert(
                format!("{prefix}{}", parameter.name),
                &parameter.shape,
                &buffer[parameter.range.clone()],
            );
        }
    }

    /// The inverse of [`Self::pack`].
    pub fn unpack(&self, tensors: &Tensors, prefix: &str) -> Result<Buffer> {
        let mut buffer = Buffer::zeros(self.buffer_len());
        for parameter in self.parameters() {
            let values = tensors.get(&format!("{prefix}{}", parameter.name), &parameter.shape)?;
            buffer[parameter.range.clone()].copy_from_slice(values);
        }
        Ok(buffer)
    }
}
