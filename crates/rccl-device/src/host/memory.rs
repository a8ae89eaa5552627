//! Anonymous memory that other processes can map.
//!
//! It has no name in any file system, so it goes when its last holder does, however that one ends. Its size
//! is sealed, so no holder can shrink it and raise SIGBUS in another.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr;

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::{self, Pid, Resource};

use crate::{DeviceError, Result};

/// A mapping of shareable memory, aligned to a page. Pages start as zeros and cost nothing until touched.
#[derive(Debug)]
pub struct SharedMemory {
    descriptor: Option<OwnedFd>,
    start: *mut u8,
    len: usize,
    /// Set once forked children no longer inherit the mapping.
    only_in: Option<Pid>,
}

// SAFETY: the mapping belongs to the process, not to a thread, and is handed out only as a raw pointer.
unsafe impl Send for SharedMemory {}
// SAFETY: no method that takes `&self` touches the mapped bytes.
unsafe impl Sync for SharedMemory {}

impl SharedMemory {
    /// Makes `bytes` of new memory. `name` labels it in `/proc/PID/maps`.
    pub fn create(name: &str, bytes: usize) -> Result<Self> {
        let create = || {
            check_affordable(bytes as u64)?;
            let descriptor = fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
            fs::ftruncate(&descriptor, bytes as u64)?;
            fs::fcntl_add_seals(&descriptor, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
            Self::map(descriptor, bytes)
        };
        create().map_err(|errno| DeviceError::system(format!("create {bytes} bytes of shared memory"), errno))
    }

    /// Maps memory that [`Self::create`] made elsewhere, which must be `bytes` long.
    pub fn open(descriptor: OwnedFd, bytes: usize) -> Result<Self> {
        let failed = |errno| DeviceError::system(format!("map {bytes} bytes of shared memory"), errno);
        if !fs::fcntl_get_seals(&descriptor).is_ok_and(|seals| seals.contains(SealFlags::SHRINK)) {
            return Err(DeviceError::Misuse("the descriptor is not shared memory of a sealed size".into()));
        }
        let found = fs::fstat(&descriptor).map_err(failed)?.st_size;
        if usize::try_from(found) != Ok(bytes) {
            return Err(DeviceError::Misuse(format!("the shared memory holds {found} bytes, not {bytes}")));
        }
        Self::map(descriptor, bytes).map_err(failed)
    }

    fn map(descriptor: OwnedFd, len: usize) -> rustix::io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the place, so no existing mapping is replaced.
        let start = unsafe { mm::mmap(ptr::null_mut(), len, access, MapFlags::SHARED, &descriptor, 0) }?;
        Ok(Self { descriptor: Some(descriptor), start: start.cast(), len, only_in: None })
    }

    /// Leaves this mapping out of children forked from now on, so that they cannot write to it by accident.
    pub fn keep_from_children(&mut self) -> Result<()> {
        // SAFETY: the range is this value's own mapping, and the advice changes nothing in this process.
        unsafe { mm::madvise(self.start.cast(), self.len, Advice::LinuxDontFork) }
            .map_err(|errno| DeviceError::system("keep shared memory from forked children", errno))?;
        self.only_in = Some(process::getpid());
        Ok(())
    }

    /// What another process passes to [`Self::open`], unless it has been taken.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.descriptor.as_ref().map(AsFd::as_fd)
    }

    /// Takes the descriptor out. The mapping does not need it, and a process may hold only so many.
    pub fn take_descriptor(&mut self) -> Option<OwnedFd> {
        self.descriptor.take()
    }

    /// The first byte.
    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    /// The size in bytes, which is never zero.
    #[expect(clippy::len_without_is_empty, reason = "the kernel refuses an empty mapping")]
    pub fn len(&self) -> usize {
        self.len
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // In a child that did not inherit the mapping, the range may since have been given to something else.
        if self.only_in.is_none_or(|owner| owner == process::getpid()) {
            // SAFETY: the range is this value's own mapping, and pointers into it end with the value.
            let _ = unsafe { mm::munmap(self.start.cast(), self.len) };
        }
    }
}

/// Refuses sizes that the kernel would answer with a signal: SIGXFSZ at once, or SIGKILL on later use.
fn check_affordable(bytes: u64) -> rustix::io::Result<()> {
    if process::getrlimit(Resource::Fsize).current.is_some_and(|limit| bytes > limit) {
        return Err(Errno::FBIG);
    }
    let machine = rustix::system::sysinfo();
    if bytes > (machine.totalram + machine.totalswap).saturating_mul(machine.mem_unit.into()) {
        return Err(Errno::NOMEM);
    }
    Ok(())
}
