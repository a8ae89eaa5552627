//! A rank's buffers, in host or device memory as its back end requires.

use std::cell::Cell;
use std::{ptr, slice};

use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};

use super::nccl::{answer, ncclMemAlloc, ncclMemFree};
use super::{Rank, gpu};
use crate::rig::platform;

/// Where a buffer comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    /// The rank's pool.
    Ordinary,
    /// `ncclMemAlloc`.
    Library,
    /// Host memory that begins just after a page that cannot be touched.
    AfterFence,
    /// Host memory that ends just before one.
    BeforeFence,
}

/// Memory taken before init and handed out in order, since a GPU's `free` waits for other ranks' kernels.
pub(super) struct Pool {
    start: usize,
    capacity: usize,
    used: Cell<usize>,
    buffers: Cell<usize>,
}

impl Pool {
    pub(super) fn new(capacity: usize) -> Self {
        let start = if platform().is_gpu() { gpu::allocate(capacity) } else { map_between_fences(capacity) };
        Self { start, capacity, used: Cell::new(0), buffers: Cell::new(0) }
    }

    fn take(&self, bytes: usize) -> usize {
        let offset = if self.buffers.get() == 0 { 0 } else { self.used.get().next_multiple_of(256) };
        assert!(offset + bytes <= self.capacity, "the test's buffers exceed its pool");
        self.used.set(offset + bytes);
        self.buffers.set(self.buffers.get() + 1);
        self.start + offset
    }
}

/// Bytes that a rank can pass to the library.
pub(crate) struct Buffer<'rank> {
    pub address: usize,
    pub length: usize,
    rank: &'rank Rank,
    source: Source,
}

impl<'rank> Buffer<'rank> {
    pub(crate) fn new(rank: &'rank Rank, length: usize, source: Source) -> Self {
        let address = match source {
            Source::Ordinary => rank.pool.take(length),
            Source::Library => {
                gpu::select(rank.index);
                answer(|address| ncclMemAlloc(address, length.max(1)))
            }
            Source::AfterFence => map_between_fences(length),
            Source::BeforeFence => map_between_fences(length) + whole_pages(length) - length,
        };
        Self { address, length, rank, source }
    }

    /// An ordinary buffer that holds `bytes`.
    pub(crate) fn holding(rank: &'rank Rank, bytes: &[u8]) -> Self {
        let buffer = Self::new(rank, bytes.len(), Source::Ordinary);
        buffer.write(bytes);
        buffer
    }

    /// Replaces the contents. The rank's first stream must be able to drain.
    pub(crate) fn write(&self, bytes: &[u8]) {
        assert_eq!(bytes.len(), self.length);
        if platform().is_gpu() {
            gpu::select(self.rank.index);
            gpu::write(self.address, bytes, self.rank.stream());
        } else {
            // SAFETY: the range is ours, and no call that uses it is queued.
            unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), self.address as *mut u8, self.length) };
        }
    }

    /// The contents. The rank's first stream must be able to drain.
    pub(crate) fn read(&self) -> Vec<u8> {
        if platform().is_gpu() {
            gpu::select(self.rank.index);
            gpu::read(self.address, self.length, self.rank.stream())
        } else {
            // SAFETY: the range is ours, and no call that writes it is queued.
            unsafe { slice::from_raw_parts(self.address as *const u8, self.length) }.to_vec()
        }
    }
}

impl Drop for Buffer<'_> {
    fn drop(&mut self) {
        let page = rustix::param::page_size();
        match self.source {
            Source::Ordinary => self.rank.pool.buffers.update(|buffers| buffers - 1),
            Source::Library => ncclMemFree(self.address).succeeds(),
            Source::AfterFence | Source::BeforeFence => {
                let fence = self.address / page * page - page;
                // SAFETY: this is the whole range that `map_between_fences` made for this buffer.
                unsafe { mm::munmap(fence as *mut _, whole_pages(self.length) + 2 * page) }.unwrap();
            }
        }
    }
}

fn whole_pages(bytes: usize) -> usize {
    bytes.next_multiple_of(rustix::param::page_size())
}

/// Maps enough pages for `bytes`, between two that cannot be touched.
fn map_between_fences(bytes: usize) -> usize {
    let (page, usable) = (rustix::param::page_size(), whole_pages(bytes));
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
    // SAFETY: the kernel picks an unused range, and only pages inside it are opened.
    unsafe {
        let start = mm::mmap_anonymous(ptr::null_mut(), usable + 2 * page, ProtFlags::empty(), flags);
        let start = start.unwrap().byte_add(page);
        mm::mprotect(start, usable, MprotectFlags::READ | MprotectFlags::WRITE).unwrap();
        start as usize
    }
}
