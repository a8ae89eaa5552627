//! What can go wrong with a device.

use std::io;

use crate::Backend;

/// The result of a device operation.
pub type Result<T> = std::result::Result<T, DeviceError>;

/// A failed device operation. Each message names the cause and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
pub enum DeviceError {
    /// The operating system refused a resource.
    #[error("cannot {action}: {source}")]
    System {
        /// What was attempted, as a verb phrase.
        action: String,
        /// The system's answer.
        source: io::Error,
    },
    /// The caller asked for something that cannot be done.
    #[error("{0}")]
    Misuse(String),
    /// Work on a host stream panicked.
    #[error("work on a host stream panicked: {0}")]
    Panicked(String),
    /// A GPU driver call failed.
    #[error("{call} failed with {name} ({code})")]
    Driver {
        /// The driver's function.
        call: &'static str,
        /// Its result.
        code: i32,
        /// The driver's name for that result.
        name: String,
    },
    /// A kernel crashed, after which its GPU serves this process no more.
    #[error("a kernel of this process crashed on GPU {bus_id}: {symptom}")]
    Crashed {
        /// The GPU.
        bus_id: String,
        /// The error that the driver now gives.
        symptom: Box<DeviceError>,
    },
    /// A back end was asked for by name, and this process has no such GPU.
    #[error("the {backend} back end has no GPU: {reason}")]
    NoGpu {
        /// The back end asked for.
        backend: Backend,
        /// Why there is none.
        reason: String,
    },
    /// An ordinal names no GPU.
    #[error("there is no {backend} device {ordinal}: this process sees {count}")]
    NoSuchDevice {
        /// The back end.
        backend: Backend,
        /// The ordinal asked for.
        ordinal: u32,
        /// How many GPUs there are.
        count: usize,
    },
    /// A GPU is present, but cannot be used.
    #[error(
        "a {backend} GPU is present but unusable: {reason}; repair it, or set RCCL_BACKEND=host to work on \
         host memory"
    )]
    Unusable {
        /// The GPU's back end.
        backend: Backend,
        /// What is wrong with it.
        reason: String,
    },
    /// One GPU cannot map another's memory.
    #[error("GPU {from} has no peer access to GPU {to}")]
    NoPeerAccess {
        /// The bus id of the GPU that would read and write.
        from: String,
        /// The bus id of the GPU that holds the memory.
        to: String,
    },
    /// This build holds no kernels for the GPU.
    #[error(
        "this build has no kernels for {architecture} (embedded: {embedded}); `cargo xtask dist` builds them \
         for every supported GPU, and RCCL_BACKEND=host works on host memory"
    )]
    NoImage {
        /// The GPU's architecture, such as `sm_90` or `gfx942`.
        architecture: String,
        /// The targets that this build does hold, or `none`.
        embedded: String,
    },
}

impl DeviceError {
    pub(crate) fn system(action: impl Into<String>, source: impl Into<io::Error>) -> Self {
        Self::System { action: action.into(), source: source.into() }
    }
}
