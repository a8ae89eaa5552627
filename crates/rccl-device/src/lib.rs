//! Memory, streams and peer mapping on the host, HIP and CUDA. It knows nothing of collectives.

mod backend;
mod error;
pub mod host;

pub use backend::Backend;
pub use error::{DeviceError, Result};
