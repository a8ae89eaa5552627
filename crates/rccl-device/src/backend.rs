//! The kinds of memory that a communicator can work on.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Where buffers live and what runs the data plane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Backend {
    /// Ordinary memory and the CPU.
    Host,
    /// AMD GPUs, through the HIP runtime.
    Hip,
    /// NVIDIA GPUs, through the CUDA driver.
    Cuda,
}

impl Backend {
    /// The back end's name in `RCCL_BACKEND`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Hip => "hip",
            Self::Cuda => "cuda",
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}
