//! Host memory from `ncclMemAlloc` that other ranks can map, and the process's list of it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use rccl_bootstrap::Parcel;
use rccl_device::host::SharedMemory;
use rustix::fs::{FallocateFlags, fallocate};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use rustix::process::{Pid, Resource, getpid, getrlimit};

use crate::explain::from_device;
use crate::{Error, Result};

/// By start address.
static BUFFERS: Mutex<BTreeMap<u64, Weak<SharedBuffer>>> = Mutex::new(BTreeMap::new());

fn buffers() -> MutexGuard<'static, BTreeMap<u64, Weak<SharedBuffer>>> {
    BUFFERS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) struct SharedBuffer {
    /// Never 0, and never used again in this process.
    pub(super) id: u64,
    memory: SharedMemory,
    owner: Pid,
    /// Set once some of the pages are no longer those that peers map.
    detached: AtomicBool,
}

impl SharedBuffer {
    pub(crate) fn new(bytes: usize) -> Result<Arc<Self>> {
        static IDS: AtomicU64 = AtomicU64::new(1);
        // Each holds a descriptor, and most of those are the program's.
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        if buffers().len() as u64 >= limit / 4 {
            return Err(Error::resource(format!(
                "shared buffers hold a quarter of the {limit} descriptors allowed"
            )));
        }
        let mut memory = SharedMemory::create("rccl-buffer", bytes).map_err(from_device)?;
        // A forked child would not get a copy, but the very pages that its parent goes on using.
        memory.keep_from_children().map_err(from_device)?;
        let id = IDS.fetch_add(1, Ordering::Relaxed);
        let buffer = Arc::new(Self { id, memory, owner: getpid(), detached: false.into() });
        buffers().insert(buffer.as_ptr() as u64, Arc::downgrade(&buffer));
        Ok(buffer)
    }

    /// The buffer that holds all `bytes` at `address`, if peers can reach them through it.
    pub(super) fn holding(address: u64, bytes: u64) -> Option<Arc<Self>> {
        let buffer = buffers().range(..=address).next_back()?.1.upgrade()?;
        let inside = address + bytes <= buffer.as_ptr() as u64 + buffer.bytes();
        (inside && buffer.owner == getpid() && !buffer.detached.load(Ordering::Relaxed)).then_some(buffer)
    }

    pub(crate) fn as_ptr(&self) -> *mut u8 {
        self.memory.as_ptr()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.memory.len() as u64
    }

    /// What a peer needs to map the buffer, if a descriptor can be had for it.
    pub(super) fn parcel(&self) -> Option<Parcel> {
        let descriptor = self.memory.descriptor()?.try_clone_to_owned().ok()?;
        Some(Parcel { bytes: Vec::new(), descriptor: Some(descriptor) })
    }

    /// Swaps the whole pages among `bytes` at `address` for private ones, so that no peer can write there again.
    ///
    /// # Safety
    /// The range is in this buffer, and its contents are no longer wanted.
    pub(super) unsafe fn detach(&self, address: u64, bytes: u64) -> Result<()> {
        self.detached.store(true, Ordering::Relaxed);
        let page = rustix::param::page_size() as u64;
        let (start, end) = (address.next_multiple_of(page), (address + bytes) / page * page);
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::FIXED);
        // SAFETY: the pages replaced are this buffer's own, and the caller has given up their contents.
        let replaced = unsafe { mmap_anonymous(start as *mut _, (end - start) as usize, access, flags) };
        replaced
            .map(drop)
            .map_err(|errno| Error::resource(format!("cannot take a buffer back from peers: {errno}")))
    }
}

impl Drop for SharedBuffer {
    fn drop(&mut self) {
        buffers().remove(&(self.as_ptr() as u64));
        // Peers may keep their mappings for a while, so the pages are given back by hand; but a forked child leaves
        // them to its parent. If that fails they go with the last mapping.
        if self.owner == getpid()
            && let Some(descriptor) = self.memory.descriptor()
        {
            let _ = fallocate(
                descriptor,
                FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
                0,
                self.bytes(),
            );
        }
    }
}
