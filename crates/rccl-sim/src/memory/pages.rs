//! The host memory behind an allocation, and the addresses in front of it.

use crate::settings::Ordinal;
use crate::status::{Result, Status};
use kernels::Address;
use rustix::fs::{MemfdFlags, fstat, ftruncate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};

/// What memory holds before anyone writes it.
pub(crate) const JUNK: u8 = 0xa5;

/// The unit of the virtual memory functions.
pub(crate) const GRANULARITY: u64 = 2 << 20;

/// A file's name is this and its device, so that a descriptor alone describes the memory.
const FILE_PREFIX: &str = "rccl-sim-device-";

/// A mapped memfd.
pub(crate) struct Pages {
    pub file: OwnedFd,
    /// Where the host has it mapped. Clients learn this only for pinned memory.
    pub data: usize,
    pub bytes: u64,
    pub device: Ordinal,
}

impl Pages {
    pub(crate) fn new(device: Ordinal, bytes: u64, junk_bytes: u64) -> Result<Self> {
        let file = memfd_create(format!("{FILE_PREFIX}{device}"), MemfdFlags::CLOEXEC);
        let file = file.and_then(|file| ftruncate(&file, bytes).map(|()| file));
        let pages = Self::map(file.map_err(|_| Status::OUT_OF_MEMORY)?, device, bytes)?;
        // SAFETY: the mapping is `bytes` long and nobody else has it yet.
        unsafe { (pages.data as *mut u8).write_bytes(JUNK, bytes.min(junk_bytes) as usize) };
        Ok(pages)
    }

    /// Maps a file that [`Self::new`] made, in any process.
    pub(crate) fn open(file: OwnedFd) -> Result<Self> {
        let path = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap_or_default();
        let device =
            path.to_str().and_then(|path| path.split_once(FILE_PREFIX)?.1.split(' ').next()?.parse().ok());
        let bytes = fstat(&file).map_err(|_| Status::INVALID_VALUE)?.st_size as u64;
        Self::map(file, device.ok_or(Status::INVALID_VALUE)?, bytes)
    }

    fn map(file: OwnedFd, device: Ordinal, bytes: u64) -> Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let data = unsafe { mmap(std::ptr::null_mut(), bytes as usize, access, MapFlags::SHARED, &file, 0) };
        Ok(Self { data: data.map_err(|_| Status::OUT_OF_MEMORY)? as usize, file, bytes, device })
    }

    /// A number that no other live allocation on this machine has.
    pub(crate) fn identity(&self) -> u64 {
        fstat(&self.file).map_or(0, |status| status.st_ino)
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: every view of the address space that could reach the mapping held this value.
        _ = unsafe { munmap(self.data as *mut _, self.bytes as usize) };
    }
}

/// Hands out device addresses, from ranges where the host faults. None is used twice, and a gap follows each.
#[derive(Default)]
pub(crate) struct Addresses {
    reserved: Vec<Range<Address>>,
    unused: Range<Address>,
}

impl Addresses {
    pub(crate) fn take(&mut self, bytes: u64, alignment: u64) -> Result<Address> {
        let alignment = alignment.max(GRANULARITY);
        let needed = bytes.saturating_add(alignment).saturating_add(GRANULARITY);
        if self.unused.end - self.unused.start < needed {
            let (length, flags) = (needed.max(16 << 30), MapFlags::PRIVATE | MapFlags::NORESERVE);
            // SAFETY: the kernel chooses the address, so nothing is replaced.
            let start =
                unsafe { mmap_anonymous(std::ptr::null_mut(), length as usize, ProtFlags::empty(), flags) };
            let start = start.map_err(|_| Status::OUT_OF_MEMORY)? as Address;
            self.unused = start..start + length;
            self.reserved.push(self.unused.clone());
        }
        let start = self.unused.start.next_multiple_of(alignment);
        self.unused.start = start + bytes + GRANULARITY;
        Ok(start)
    }

    /// Whether `at` is, was or will be a device address.
    pub(crate) fn contains(&self, at: Address) -> bool {
        self.reserved.iter().any(|range| range.contains(&at))
    }
}
