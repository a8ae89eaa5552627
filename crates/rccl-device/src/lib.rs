//! Memory, streams and peer mapping on the host, HIP and CUDA. It knows nothing of collectives.

mod backend;
mod device;
mod error;
pub mod gpu;
pub mod host;
mod images;

pub use backend::Backend;
pub use device::{Device, Graph, Memory, Stream};
pub use error::{DeviceError, Result};
pub use images::{Image, images};
