//! One face for host memory and GPUs, and the choice between them.

use std::ffi::c_void;

use crate::gpu::{self, Gpu};
use crate::{Backend, DeviceError, Result, host};

/// A place for buffers and the streams that work on them. Any thread may use it.
pub trait Device: Send + Sync {
    /// The device's back end.
    fn backend(&self) -> Backend;

    /// Makes this the calling thread's device, as `hipSetDevice` and `cudaSetDevice` do.
    fn make_current(&self) -> Result<()>;

    /// Allocates `bytes` of the device's ordinary memory, with unspecified contents.
    fn allocate(&self, bytes: usize) -> Result<Box<dyn Memory>>;

    /// Copies to the device and waits for the copy, but for no stream.
    ///
    /// # Safety
    /// `to` is `from.len()` bytes of the device's memory, which nothing else is using.
    unsafe fn upload(&self, to: *mut c_void, from: &[u8]) -> Result<()>;

    /// Copies from the device and waits for the copy, but for no stream.
    ///
    /// # Safety
    /// `from` is `to.len()` bytes of the device's memory, which nothing is writing.
    unsafe fn download(&self, to: &mut [u8], from: *const c_void) -> Result<()>;

    /// Makes a stream. The host's is the null stream, on which every call returns complete.
    fn stream(&self) -> Result<Box<dyn Stream>>;
}

/// An allocation, aligned to 256 bytes. Dropping it frees it, which on a GPU waits for running kernels.
pub trait Memory: Send + Sync {
    /// The first byte. Only the host back end's can be dereferenced.
    fn as_ptr(&self) -> *mut c_void;
}

/// An ordered queue of a device's work.
pub trait Stream: Send + Sync {
    /// What a collective takes as its stream.
    fn as_raw(&self) -> *mut c_void;

    /// Waits for the work queued so far.
    fn synchronize(&self) -> Result<()>;

    /// Starts recording this thread's work on the stream instead of running it. Only GPUs can.
    fn begin_capture(&self) -> Result<()>;

    /// Ends the recording, on the thread that began it.
    fn end_capture(&self) -> Result<Box<dyn Graph>>;
}

/// Work recorded from a stream.
pub trait Graph: Send + Sync {
    /// Queues the work on `stream`, which must be of the same device.
    fn replay(&self, stream: &dyn Stream) -> Result<()>;
}

impl Backend {
    /// The back end that communicators use when `wanted` is asked for. `None` takes a GPU if there is one,
    /// else the host. A GPU that cannot run this build's kernels is an error, never a reason to move on.
    pub fn select(wanted: Option<Self>) -> Result<Self> {
        let backend = wanted.map_or_else(Self::detect, Ok)?;
        if backend != Self::Host {
            gpu::check_images(backend)?;
        }
        Ok(backend)
    }

    /// The back end of the GPUs that this process sees, else the host. With both vendors' GPUs, the runtime
    /// that the program has loaded wins, since only that one knows its pointers and streams.
    pub fn detect() -> Result<Self> {
        let mut vendors = [Self::Hip, Self::Cuda];
        vendors.sort_by_cached_key(|&vendor| !gpu::loaded_by_program(vendor));
        for vendor in vendors {
            match Gpu::all(vendor) {
                Err(DeviceError::NoGpu { .. }) => {}
                found => return found.map(|_| vendor),
            }
        }
        Ok(Self::Host)
    }

    /// How many devices the back end has: at least one.
    pub fn device_count(self) -> Result<u32> {
        Ok(if self == Self::Host { 1 } else { Gpu::all(self)?.len() as u32 })
    }

    /// Device `ordinal`, or the calling thread's current one. On the host, every ordinal means its memory.
    pub fn device(self, ordinal: Option<u32>) -> Result<Box<dyn Device>> {
        Ok(if self == Self::Host { Box::new(host::Host) } else { Box::new(Gpu::get(self, ordinal)?) })
    }
}
