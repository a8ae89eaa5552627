//! Memory from the library, as `ncclMemAlloc` gives it.

use std::ffi::c_void;
use std::sync::Arc;

use rccl_device::{Backend, Memory};
use rccl_env::subsystem;

use crate::explain::from_device;
use crate::{Config, Error, Result, host};

/// A buffer for a back end's calls, aligned to 256 bytes and freed on drop.
///
/// On the host, other ranks can reach a large one directly, which makes all-reduces on it faster.
pub struct Allocation(Inner);

enum Inner {
    Shared(Arc<host::SharedBuffer>),
    Private(Box<dyn Memory>),
}

impl Allocation {
    /// Allocates `bytes`, with unspecified contents, on the back end and device that `config` selects.
    pub fn new(bytes: usize, config: &Config) -> Result<Self> {
        rccl_env::start_logging()?;
        if bytes == 0 {
            return Err(Error::invalid_argument("an allocation needs at least one byte"));
        }
        let backend = config.select_backend()?;
        if backend == Backend::Host && bytes as u64 >= host::DIRECT_BYTES {
            match host::SharedBuffer::new(bytes) {
                Ok(buffer) => return Ok(Self(Inner::Shared(buffer))),
                Err(error) => {
                    rccl_env::notice!("{error}; ordinary memory is used instead, which peers cannot reach");
                }
            }
        }
        tracing::info!(target: subsystem::ALLOC, "allocating {bytes} bytes on the {backend} back end");
        let memory = backend.device(config.device).and_then(|device| device.allocate(bytes));
        Ok(Self(Inner::Private(memory.map_err(from_device)?)))
    }

    /// The first byte.
    pub fn as_ptr(&self) -> *mut c_void {
        match &self.0 {
            Inner::Shared(buffer) => buffer.as_ptr().cast(),
            Inner::Private(memory) => memory.as_ptr(),
        }
    }
}
