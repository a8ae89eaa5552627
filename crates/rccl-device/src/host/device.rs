//! The host as a [`Device`]: heap memory and the null stream.

use std::alloc::{self, Layout};
use std::ffi::c_void;
use std::ptr;

use rustix::io::Errno;

use crate::{Backend, Device, DeviceError, Graph, Memory, Result, Stream};

pub(crate) struct Host;

impl Device for Host {
    fn backend(&self) -> Backend {
        Backend::Host
    }

    fn make_current(&self) -> Result<()> {
        Ok(())
    }

    fn allocate(&self, bytes: usize) -> Result<Box<dyn Memory>> {
        let refused = || DeviceError::system(format!("allocate {bytes} bytes"), Errno::NOMEM);
        let layout = Layout::from_size_align(bytes.max(1), 256).map_err(|_| refused())?;
        // SAFETY: the layout is not empty.
        let start = unsafe { alloc::alloc_zeroed(layout) };
        if start.is_null() {
            return Err(refused());
        }
        Ok(Box::new(Heap { start, layout }))
    }

    unsafe fn upload(&self, to: *mut c_void, from: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for the range, and that nothing else, `from` included, uses it.
        unsafe { ptr::copy_nonoverlapping(from.as_ptr(), to.cast(), from.len()) };
        Ok(())
    }

    unsafe fn download(&self, to: &mut [u8], from: *const c_void) -> Result<()> {
        // SAFETY: the caller vouches for the range, and `to` is borrowed exclusively.
        unsafe { ptr::copy_nonoverlapping(from.cast(), to.as_mut_ptr(), to.len()) };
        Ok(())
    }

    fn stream(&self) -> Result<Box<dyn Stream>> {
        Ok(Box::new(NullStream))
    }
}

struct Heap {
    start: *mut u8,
    layout: Layout,
}

// SAFETY: the allocation is owned, and handed out only as a raw pointer.
unsafe impl Send for Heap {}
// SAFETY: as above.
unsafe impl Sync for Heap {}

impl Memory for Heap {
    fn as_ptr(&self) -> *mut c_void {
        self.start.cast()
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        // SAFETY: `start` came from the global allocator with this layout.
        unsafe { alloc::dealloc(self.start, self.layout) };
    }
}

struct NullStream;

impl Stream for NullStream {
    fn as_raw(&self) -> *mut c_void {
        ptr::null_mut()
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    fn begin_capture(&self) -> Result<()> {
        Err(no_graphs())
    }

    fn end_capture(&self) -> Result<Box<dyn Graph>> {
        Err(no_graphs())
    }
}

fn no_graphs() -> DeviceError {
    DeviceError::Misuse("graphs need a GPU; the host back end has none".into())
}
