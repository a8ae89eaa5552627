//! Device and pinned memory.
//!
//! The address space is copied on write. The engine runs each round against one version of it, without the
//! lock, and that version keeps its pages mapped; so misuse is a fault of the device, never of the host.

mod host;
mod ipc;
mod mapping;
mod pages;
mod space;
mod transfer;

pub(crate) use ipc::IpcHandle;
pub(crate) use mapping::{AccessDescription, AllocationProperties};
pub(crate) use pages::{GRANULARITY, JUNK};
pub(crate) use space::{Origin, Region, Space, Window};
pub(crate) use transfer::{Direction, Transfer};

use crate::driver::{Call, Objects};
use crate::settings::{Ordinal, Vendor};
use crate::status::{Result, Status, require};
use kernels::Address;
use pages::{Addresses, Pages};
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

#[derive(Default)]
pub(crate) struct Memory {
    pub space: Arc<Space>,
    addresses: Addresses,
    /// What counts against the devices' capacity, for as long as anything here refers to it.
    charged: Vec<Weak<Pages>>,
    /// The length of each address range reserved for mappings.
    reservations: BTreeMap<Address, u64>,
    physical: Objects<mapping::Physical>,
}

impl Memory {
    pub(crate) fn edit(&mut self) -> &mut Space {
        Arc::make_mut(&mut self.space)
    }

    /// Gives `pages` fresh device addresses.
    fn place(&mut self, pages: Arc<Pages>, device: Ordinal, origin: Origin) -> Result<Address> {
        let start = self.addresses.take(pages.bytes, 0)?;
        self.edit().insert(Region::new(start, device, origin, pages));
        Ok(start)
    }
}

impl Call {
    pub(crate) fn free_bytes(&mut self, device: Ordinal) -> u64 {
        self.memory.charged.retain(|pages| pages.strong_count() > 0);
        let charged =
            self.memory.charged.iter().filter_map(Weak::upgrade).filter(|pages| pages.device == device);
        self.settings.memory - charged.map(|pages| pages.bytes).sum::<u64>()
    }

    fn device_pages(&mut self, device: Ordinal, bytes: u64) -> Result<Arc<Pages>> {
        self.unsafe_during_capture()?;
        require(bytes > 0, Status::INVALID_VALUE)?;
        require(bytes <= self.free_bytes(device), Status::OUT_OF_MEMORY)?;
        let pages = Arc::new(Pages::new(device, bytes, self.settings.junk_bytes)?);
        self.memory.charged.push(Arc::downgrade(&pages));
        Ok(pages)
    }

    pub(crate) fn allocate(&mut self, bytes: u64) -> Result<Address> {
        let device = self.current()?;
        if bytes == 0 && self.settings.vendor == Vendor::Hip {
            return Ok(0);
        }
        let pages = self.device_pages(device, bytes)?;
        self.memory.place(pages, device, Origin::Allocated)
    }

    /// Frees the region that begins at `start`, once its device is idle.
    pub(crate) fn free(&mut self, start: Address, origin: Origin) -> Result {
        self.current()?;
        self.unsafe_during_capture()?;
        if start == 0 {
            return Ok(());
        }
        let region = self.memory.space.regions.get(&start).filter(|region| region.origin == origin);
        let device = region.ok_or(Status::INVALID_VALUE)?.device;
        if origin == Origin::Pinned && self.settings.vendor == Vendor::Hip {
            (0..self.settings.devices).for_each(|device| self.drain(device));
        } else {
            self.drain(device);
        }
        self.memory.edit().regions.remove(&start).map(drop).ok_or(Status::INVALID_VALUE)
    }

    pub(crate) fn region(&self, at: Address) -> Result<&Region> {
        self.memory.space.region(at).ok_or(Status::INVALID_VALUE)
    }
}
