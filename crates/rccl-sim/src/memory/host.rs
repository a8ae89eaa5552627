//! Host memory that every device can reach: the driver's own, or the client's once it is registered.

use super::{Origin, Pages, Region, Transfer};
use crate::driver::Call;
use crate::status::{Result, Status, require};
use crate::tasks::{DeviceWork, Work};
use kernels::Address;
use std::sync::Arc;

/// Portable and mapped, which all such memory is anyway.
const REGISTER_FLAGS: u32 = 3;

impl Call {
    pub(crate) fn allocate_pinned(&mut self, bytes: u64) -> Result<Address> {
        let device = self.current()?;
        self.unsafe_during_capture()?;
        if bytes == 0 {
            return Ok(0);
        }
        let pages = Arc::new(Pages::new(device, bytes, self.settings.junk_bytes)?);
        let start = pages.data as Address;
        self.memory.edit().insert(Region::new(start, device, Origin::Pinned, pages));
        Ok(start)
    }

    /// A region of host memory that overlaps a range of host addresses.
    fn on_host(&self, start: Address, bytes: u64) -> Option<&Region> {
        self.memory.space.regions.values().find(|region| {
            let data = region.data as Address;
            region.is_on_host() && data < start.saturating_add(bytes) && start < data + region.bytes
        })
    }

    /// Where devices find the pinned or registered memory that the host has at `at`.
    pub(crate) fn pinned_address(&self, at: Address) -> Result<Address> {
        self.on_host(at, 1)
            .map(|region| region.start + (at - region.data as Address))
            .ok_or(Status::INVALID_VALUE)
    }

    /// # Safety
    /// The range stays mapped and writable while a device uses it.
    pub(crate) unsafe fn register(&mut self, at: Address, bytes: u64, flags: u32) -> Result {
        let device = self.current()?;
        self.unsafe_during_capture()?;
        let is_host_memory = at != 0 && bytes > 0 && !self.memory.addresses.contains(at);
        require(is_host_memory && flags & !REGISTER_FLAGS == 0, Status::INVALID_VALUE)?;
        require(self.on_host(at, bytes).is_none(), Status::ALREADY_REGISTERED)?;
        // Both addresses have the same offset in a page, and so the same alignment.
        let offset = at % 4096;
        let start = self.memory.addresses.take(bytes.saturating_add(offset), 0)? + offset;
        let origin = Origin::Registered;
        self.memory.edit().insert(Region { start, bytes, device, origin, data: at as usize, pages: None });
        Ok(())
    }

    pub(crate) fn unregister(&mut self, at: Address) -> Result {
        let region = self.on_host(at, 1).filter(|region| region.origin == Origin::Registered);
        let &Region { start, device, .. } = region.ok_or(Status::NOT_REGISTERED)?;
        require(self.pinned_address(at) == Ok(start), Status::INVALID_VALUE)?;
        self.start_threads()?;
        self.free(start, Origin::Registered)?;
        // The client may unmap it next, so see out any round of the engine that began with the old
        // translation.
        let next_round = self.submit(device, Work::Device(DeviceWork::Transfer(Transfer::EMPTY)), &[]);
        self.wait_for(device, &[next_round]);
        Ok(())
    }
}
