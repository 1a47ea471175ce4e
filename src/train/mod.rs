//! Training: self-improvement for the cross-attention decoder, and REINFORCE for the Attention Model.

mod cancellation;
mod checkpoint;
mod compare;
mod context;
mod dataset;
mod episodes;
mod keys;
mod labelled;
mod learner;
pub mod rl;
mod run;
mod sampler;
mod selection;
mod sit;
mod validation;

pub use checkpoint::MAX_BATCH_SIZE;
pub use compare::{Probe, compare_gradients, compare_steps, sample_labels};
pub use context::{
    Budget, CHECKPOINT_EXTENSION, InitialModel, Overrides, Place, Round, STORE_EXTENSION, Summary,
    identify_model_file,
};
pub use dataset::Data;
pub use episodes::Episodes;
pub use learner::{Course, Learner};
pub use sampler::Batches;
pub use sit::{Recipe, Sit};
