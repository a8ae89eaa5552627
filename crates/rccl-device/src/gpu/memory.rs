//! A GPU as a [`Device`]: its ordinary memory, and copies to and from it.

use std::ffi::c_void;

use super::Gpu;
use super::stream::OwnedStream;
use crate::{Backend, Device, Memory, Result, Stream};

impl Device for &'static Gpu {
    fn backend(&self) -> Backend {
        self.driver.backend
    }

    fn make_current(&self) -> Result<()> {
        self.select()
    }

    fn allocate(&self, bytes: usize) -> Result<Box<dyn Memory>> {
        let mut address = 0;
        // SAFETY: the pointer is to a local. CUDA refuses an empty allocation.
        self.beside_captures(|_| unsafe { self.driver.allocate(&mut address, bytes.max(1)) })?;
        Ok(Box::new(Allocation { gpu: self, address }))
    }

    unsafe fn upload(&self, to: *mut c_void, from: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for `to`, and `from` stays borrowed until the copy has finished.
        self.run_aside(|_, stream| unsafe {
            self.driver.copy_to_device(to as u64, from.as_ptr().cast(), from.len(), stream.0)
        })
    }

    unsafe fn download(&self, to: &mut [u8], from: *const c_void) -> Result<()> {
        // SAFETY: the caller vouches for `from`, and `to` stays borrowed until the copy has finished.
        self.run_aside(|_, stream| unsafe {
            self.driver.copy_to_host(to.as_mut_ptr().cast(), from as u64, to.len(), stream.0)
        })
    }

    fn stream(&self) -> Result<Box<dyn Stream>> {
        Ok(Box::new(OwnedStream::new(self)?))
    }
}

struct Allocation {
    gpu: &'static Gpu,
    address: u64,
}

impl Memory for Allocation {
    fn as_ptr(&self) -> *mut c_void {
        self.address as *mut c_void
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: the allocation is this value's own.
        self.gpu.release(|| unsafe { self.gpu.driver.free(self.address) });
    }
}
