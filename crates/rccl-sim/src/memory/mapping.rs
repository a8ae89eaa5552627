//! CUDA's virtual memory functions: physical memory, addresses and access rights, each managed apart.
//!
//! None of them waits for a kernel, so one that still uses an unmapped range faults.

use super::{GRANULARITY, Origin, Pages, Region};
use crate::driver::{Call, Handle};
use crate::settings::Ordinal;
use crate::status::{Result, Status, require};
use kernels::Address;
use std::os::fd::{BorrowedFd, IntoRawFd};
use std::sync::Arc;

const ALLOCATION_PINNED: u32 = 1;
const LOCATION_DEVICE: u32 = 1;
const POSIX_DESCRIPTOR: u32 = 1;
const READ: u32 = 1;
const READ_WRITE: u32 = 3;

/// `CUmemLocation`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Location {
    kind: u32,
    id: i32,
}

/// `CUmemAllocationProp`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct AllocationProperties {
    kind: u32,
    handle_types: u32,
    location: Location,
    windows_metadata: usize,
    flags: [u8; 8],
}

/// `CUmemAccessDesc`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct AccessDescription {
    location: Location,
    flags: u32,
}

pub(super) struct Physical {
    pages: Arc<Pages>,
    exportable: bool,
}

fn is_whole_granules(bytes: u64) -> bool {
    bytes > 0 && bytes.is_multiple_of(GRANULARITY)
}

impl Call {
    fn located(&self, location: Location) -> Result<Ordinal> {
        require(location.kind == LOCATION_DEVICE, Status::INVALID_VALUE)?;
        self.ordinal(location.id)
    }

    /// The device that valid properties name.
    pub(crate) fn check_properties(&self, properties: AllocationProperties) -> Result<Ordinal> {
        require(
            properties.kind == ALLOCATION_PINNED && properties.windows_metadata == 0,
            Status::INVALID_VALUE,
        )?;
        require(properties.handle_types <= POSIX_DESCRIPTOR, Status::NOT_SUPPORTED)?;
        self.located(properties.location)
    }

    pub(crate) fn create_physical(
        &mut self,
        bytes: u64,
        properties: AllocationProperties,
        flags: u64,
    ) -> Result<Handle> {
        let device = self.check_properties(properties)?;
        require(is_whole_granules(bytes) && flags == 0, Status::INVALID_VALUE)?;
        let pages = self.device_pages(device, bytes)?;
        Ok(self
            .memory
            .physical
            .add(Physical { pages, exportable: properties.handle_types == POSIX_DESCRIPTOR }))
    }

    fn physical(&mut self, handle: Handle) -> Result<&mut Physical> {
        self.memory.physical.get(handle).map_err(|_| Status::INVALID_VALUE)
    }

    /// The memory stays while it is mapped or exported.
    pub(crate) fn release_physical(&mut self, handle: Handle) -> Result {
        self.memory.physical.remove(handle).map(drop).map_err(|_| Status::INVALID_VALUE)
    }

    pub(crate) fn export_physical(&mut self, handle: Handle, handle_type: u32, flags: u64) -> Result<i32> {
        let physical = self.physical(handle)?;
        require(physical.exportable && handle_type == POSIX_DESCRIPTOR && flags == 0, Status::INVALID_VALUE)?;
        physical.pages.file.try_clone().map(IntoRawFd::into_raw_fd).map_err(|_| Status::OPERATING_SYSTEM)
    }

    /// The caller still owns `descriptor`.
    pub(crate) fn import_physical(&mut self, descriptor: usize, handle_type: u32) -> Result<Handle> {
        let descriptor = i32::try_from(descriptor).map_err(|_| Status::INVALID_VALUE)?;
        require(handle_type == POSIX_DESCRIPTOR, Status::INVALID_VALUE)?;
        // SAFETY: it is not negative, and is only duplicated, which fails if it is closed.
        let file = unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned();
        let pages = Arc::new(Pages::open(file.map_err(|_| Status::OPERATING_SYSTEM)?)?);
        Ok(self.memory.physical.add(Physical { pages, exportable: false }))
    }

    pub(crate) fn reserve_addresses(&mut self, bytes: u64, alignment: u64, flags: u64) -> Result<Address> {
        require(
            is_whole_granules(bytes) && alignment.count_ones() <= 1 && flags == 0,
            Status::INVALID_VALUE,
        )?;
        let start = self.memory.addresses.take(bytes, alignment)?;
        self.memory.reservations.insert(start, bytes);
        Ok(start)
    }

    fn is_unmapped(&self, start: Address, bytes: u64) -> bool {
        let last = self.memory.space.regions.range(..start + bytes).next_back();
        last.is_none_or(|(_, region)| region.start + region.bytes <= start)
    }

    pub(crate) fn free_addresses(&mut self, start: Address, bytes: u64) -> Result {
        let whole = self.memory.reservations.get(&start) == Some(&bytes);
        require(whole && self.is_unmapped(start, bytes), Status::INVALID_VALUE)?;
        self.memory.reservations.remove(&start);
        Ok(())
    }

    /// No device has access until [`Self::set_access`].
    pub(crate) fn map(
        &mut self,
        start: Address,
        bytes: u64,
        offset: u64,
        handle: Handle,
        flags: u64,
    ) -> Result {
        let pages = self.physical(handle)?.pages.clone();
        require(is_whole_granules(start) && is_whole_granules(bytes) && flags == 0, Status::INVALID_VALUE)?;
        require(offset == 0 && bytes <= pages.bytes, Status::INVALID_VALUE)?;
        let reservation = self.memory.reservations.range(..=start).next_back();
        let reserved = reservation.is_some_and(|(base, length)| start.saturating_add(bytes) <= base + length);
        require(reserved && self.is_unmapped(start, bytes), Status::INVALID_VALUE)?;
        let origin = Origin::Mapped { readers: 0, writers: 0 };
        self.memory.edit().insert(Region { bytes, ..Region::new(start, pages.device, origin, pages) });
        Ok(())
    }

    /// The mappings that make up exactly this range.
    fn mappings(&self, start: Address, bytes: u64) -> Result<Vec<Region>> {
        let regions = self.memory.space.cover(start, bytes).unwrap_or_default();
        let mapped = regions.iter().all(|region| matches!(region.origin, Origin::Mapped { .. }));
        let whole = bytes > 0 && regions.iter().map(|region| region.bytes).sum::<u64>() == bytes;
        require(mapped && whole, Status::INVALID_VALUE).map(|()| regions.into_iter().cloned().collect())
    }

    pub(crate) fn unmap(&mut self, start: Address, bytes: u64) -> Result {
        for region in self.mappings(start, bytes)? {
            self.memory.edit().regions.remove(&region.start);
        }
        Ok(())
    }

    pub(crate) fn set_access(&mut self, start: Address, bytes: u64, access: AccessDescription) -> Result {
        let device = self.located(access.location)?;
        require(matches!(access.flags, 0 | READ | READ_WRITE), Status::INVALID_VALUE)?;
        for mut region in self.mappings(start, bytes)? {
            require(self.settings.reaches(device, region.device), Status::INVALID_DEVICE)?;
            if let Origin::Mapped { readers, writers } = &mut region.origin {
                *readers = *readers & !(1 << device) | u64::from(access.flags >= READ) << device;
                *writers = *writers & !(1 << device) | u64::from(access.flags == READ_WRITE) << device;
            }
            self.memory.edit().insert(region);
        }
        Ok(())
    }
}
