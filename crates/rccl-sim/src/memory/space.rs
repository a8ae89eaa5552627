//! The one address space that a process's devices share, and who may touch each part.

use super::pages::Pages;
use crate::settings::{Devices, Ordinal};
use kernels::Address;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Allocated,
    /// Host memory from the driver, at the host's own address.
    Pinned,
    /// The client's own host memory, at another address.
    Registered,
    /// Another process's allocation, opened this many times.
    Opened(u32),
    /// Mapped by the virtual memory functions, which grant access themselves.
    Mapped {
        readers: Devices,
        writers: Devices,
    },
}

#[derive(Clone)]
pub(crate) struct Region {
    pub start: Address,
    pub bytes: u64,
    /// The device whose context holds it.
    pub device: Ordinal,
    pub origin: Origin,
    /// Where the host has it mapped.
    pub data: usize,
    /// What keeps it mapped, unless the client does.
    pub pages: Option<Arc<Pages>>,
}

impl Region {
    pub(super) fn new(start: Address, device: Ordinal, origin: Origin, pages: Arc<Pages>) -> Self {
        Self { start, bytes: pages.bytes, device, origin, data: pages.data, pages: Some(pages) }
    }

    pub(crate) fn is_on_host(&self) -> bool {
        matches!(self.origin, Origin::Pinned | Origin::Registered)
    }
}

/// The translation of one region, good for as long as the [`Space`] that gave it is kept.
#[derive(Clone, Copy, Default)]
pub(crate) struct Window {
    pub start: Address,
    pub bytes: u64,
    pub data: usize,
    pub readers: Devices,
    pub writers: Devices,
}

impl Window {
    /// Where the host keeps `bytes` at `at`, if they lie inside and one of `devices` has the right to them.
    #[inline]
    pub(crate) fn reach(&self, at: Address, bytes: u64, devices: Devices, write: bool) -> Option<*mut u8> {
        let offset = at.wrapping_sub(self.start);
        let allowed = devices & if write { self.writers } else { self.readers } != 0;
        (allowed && offset < self.bytes && bytes <= self.bytes - offset)
            .then(|| (self.data + offset as usize) as _)
    }
}

#[derive(Clone, Default)]
pub(crate) struct Space {
    pub regions: BTreeMap<Address, Region>,
    /// For a device, the others that have enabled access to it.
    peers: BTreeMap<Ordinal, Devices>,
}

impl Space {
    pub(crate) fn insert(&mut self, region: Region) {
        self.regions.insert(region.start, region);
    }

    pub(crate) fn region(&self, at: Address) -> Option<&Region> {
        let (_, region) = self.regions.range(..=at).next_back()?;
        (at - region.start < region.bytes).then_some(region)
    }

    pub(crate) fn window(&self, at: Address) -> Option<Window> {
        let region = self.region(at)?;
        let both = |devices| (devices, devices);
        let (readers, writers) = match region.origin {
            Origin::Allocated => both(1 << region.device | self.peers.get(&region.device).unwrap_or(&0)),
            Origin::Pinned | Origin::Registered => both(Devices::MAX),
            Origin::Opened(_) => both(1 << region.device),
            Origin::Mapped { readers, writers } => (readers, writers),
        };
        Some(Window { start: region.start, bytes: region.bytes, data: region.data, readers, writers })
    }

    /// The adjacent regions that hold all of a range, if there are such.
    pub(crate) fn cover(&self, start: Address, bytes: u64) -> Option<Vec<&Region>> {
        let (mut at, end, mut regions) = (start, start.checked_add(bytes)?, Vec::new());
        while at < end {
            let region = self.region(at)?;
            at = region.start + region.bytes;
            regions.push(region);
        }
        Some(regions)
    }

    /// Returns false if `device` already had access to `owner`.
    pub(crate) fn enable_peer(&mut self, device: Ordinal, owner: Ordinal) -> bool {
        let peers = self.peers.entry(owner).or_default();
        std::mem::replace(peers, *peers | 1 << device) != *peers
    }

    /// Removes what belongs to a context. Mappings belong to none.
    pub(crate) fn forget_context(&mut self, device: Ordinal) {
        self.regions
            .retain(|_, region| region.device != device || matches!(region.origin, Origin::Mapped { .. }));
        self.peers.remove(&device);
        self.peers.values_mut().for_each(|peers| *peers &= !(1 << device));
    }
}
