//! The kernels of `kernels/all.cu`.

/// Empty if the build had no working nvcc.
pub const KERNELS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/kernels.fatbin"));
pub const WARP: usize = 32;
/// Threads in a block of any kernel but the decoders.
pub const BLOCK: usize = 4 * WARP;
/// The side of the matrices that the tensor cores multiply.
pub const TILE: usize = 16;

macro_rules! kernels {
    ($($kernel:ident: $name:literal,)*) => {
        #[derive(Clone, Copy, PartialEq)]
        pub enum Kernel { $($kernel),* }
        pub(super) const KERNEL_NAMES: &[&str] = &[$($name),*];
    };
}

kernels! {
    DecodeLocal: "decode_local",
    DecodeGlobal: "decode_global",
    LinearForward: "linear_forward",
    InputGradient: "input_gradient",
    WeightGradient: "weight_gradient",
    AttentionForward: "attention_forward",
    AttentionBackward: "attention_backward",
    NormForward: "norm_forward",
    NormBackward: "norm_backward",
    PackDecoderCache: "pack_decoder_cache",
    RollOut: "roll_out",
    BackpropagateRollouts: "backpropagate_rollouts",
    CopyValues: "copy_values",
    AddGradients: "add_gradients",
    NarrowGradients: "narrow_gradients",
    BackpropagateRelu: "backpropagate_relu",
    GradientNorms: "gradient_norms",
    Optimize: "optimize",
}

#[derive(Clone, Copy)]
pub struct LaunchDimensions {
    pub blocks: usize,
    pub block_threads: usize,
    pub shared_bytes: usize,
}

impl LaunchDimensions {
    /// At least `count` threads in blocks of the usual size, without shared memory.
    pub fn for_threads(count: usize) -> Self {
        Self { blocks: count.div_ceil(BLOCK), block_threads: BLOCK, shared_bytes: 0 }
    }
}
