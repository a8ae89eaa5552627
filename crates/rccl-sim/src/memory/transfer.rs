//! Copies and fills, and when each returns to the host.
//!
//! A "synchronous" fill or device-to-device copy only joins the legacy stream, and CUDA's copy from pageable
//! memory returns once the bytes are staged. Work on a non-blocking stream can overtake all three.

use super::Space;
use crate::driver::{Call, Handle};
use crate::settings::{Devices, Vendor};
use crate::status::{Result, Status, require};
use crate::stream::LEGACY;
use crate::tasks::{DeviceWork, Work};
use kernels::Address;
use rustix::mm::{Advice, madvise};
use std::sync::Arc;

/// The longest copy from pageable memory that is staged. A longer one makes the host wait.
const STAGING_BYTES: u64 = 1 << 20;

/// The most that a transfer moves before other work has a turn.
const STEP_BYTES: u64 = 1 << 20;

/// Which ends of a copy the client says are on a device: `None` leaves it to the address.
#[derive(Clone, Copy)]
pub(crate) struct Direction {
    from_device: Option<bool>,
    to_device: Option<bool>,
}

impl Direction {
    pub(crate) const TO_DEVICE: Self = Self { from_device: Some(false), to_device: Some(true) };
    pub(crate) const TO_HOST: Self = Self { from_device: Some(true), to_device: Some(false) };
    pub(crate) const ON_DEVICES: Self = Self { from_device: Some(true), to_device: Some(true) };
    pub(crate) const ON_HOST: Self = Self { from_device: Some(false), to_device: Some(false) };
    pub(crate) const ANY: Self = Self { from_device: None, to_device: None };
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Device,
    Pinned,
    Pageable,
}

#[derive(Clone)]
enum Source {
    Memory(Address, Place),
    Staged(Arc<[u8]>),
    Byte(u8),
}

#[derive(Clone)]
pub(crate) struct Transfer {
    from: Source,
    to: (Address, Place),
    pub bytes: u64,
}

/// Where the host keeps `at`, and how many bytes follow it there. Copy engines need no peer access.
fn locate(
    space: &Space,
    at: Address,
    place: Place,
    write: bool,
) -> std::result::Result<(*mut u8, u64), String> {
    if place == Place::Pageable {
        return Ok((at as *mut u8, u64::MAX));
    }
    (space.window(at))
        .and_then(|window| {
            Some((window.reach(at, 1, Devices::MAX, write)?, window.start + window.bytes - at))
        })
        .ok_or_else(|| format!("a copy or fill reached {at:#x}, which is not mapped for it"))
}

impl Transfer {
    pub(super) const EMPTY: Self = Self { from: Source::Byte(0), to: (0, Place::Device), bytes: 0 };

    /// Moves some of the bytes after the first `done`, and returns how many.
    pub(crate) fn step(&self, space: &Space, done: u64) -> std::result::Result<u64, String> {
        let (to, room) = locate(space, self.to.0 + done, self.to.1, true)?;
        let mut bytes = (self.bytes - done).min(room).min(STEP_BYTES);
        // SAFETY: `space` keeps what `locate` found mapped, for the length that it gave. Pageable memory is
        // the client's promise, as with a real driver.
        unsafe {
            match self.from {
                Source::Memory(from, place) => {
                    let (from, room) = locate(space, from + done, place, false)?;
                    bytes = bytes.min(room);
                    to.copy_from(from, bytes as usize);
                }
                Source::Staged(ref staged) => to.copy_from(staged[done as usize..].as_ptr(), bytes as usize),
                // Punching a hole zeroes an arena without making its pages resident.
                Source::Byte(0)
                    if self.to.1 == Place::Device
                        && bytes == STEP_BYTES
                        && madvise(to.cast(), bytes as usize, Advice::LinuxRemove).is_ok() => {}
                Source::Byte(byte) => to.write_bytes(byte, bytes as usize),
            }
        }
        Ok(bytes)
    }
}

impl Call {
    /// What kind of memory a range is, if it is whole and is what the client says, and where a device finds
    /// it.
    fn place(&self, at: Address, bytes: u64, on_device: Option<bool>) -> Result<(Address, Place)> {
        let at = self.pinned_address(at).unwrap_or(at);
        let place = match self.memory.space.region(at) {
            Some(region) if region.is_on_host() => Place::Pinned,
            Some(_) => Place::Device,
            None if at == 0 || self.memory.addresses.contains(at) => return Err(Status::INVALID_VALUE),
            None => Place::Pageable,
        };
        let as_claimed =
            place == Place::Pinned || on_device.is_none_or(|claim| claim == (place == Place::Device));
        let whole = place == Place::Pageable || self.memory.space.cover(at, bytes).is_some();
        require(as_claimed && whole, Status::INVALID_VALUE).map(|()| (at, place))
    }

    /// The stream for a transfer. One without a stream uses the legacy stream and cannot be captured.
    fn transfer_stream(&mut self, stream: Option<Handle>) -> Result<Handle> {
        let (handle, _) = self.stream(stream.unwrap_or(LEGACY))?;
        if stream.is_none() {
            self.predecessors(handle)?;
            self.unsafe_during_capture()?;
        }
        Ok(handle)
    }

    fn wait_for_stream(&mut self, stream: Handle) -> Result {
        let ((_, device), tasks) = (self.stream(stream)?, self.predecessors(stream)?);
        self.wait_for(device, &tasks);
        self.healthy(device)
    }

    /// # Safety
    /// An end that the driver does not know is host memory of at least `bytes`.
    pub(crate) unsafe fn copy(
        &mut self,
        to: Address,
        from: Address,
        bytes: u64,
        direction: Direction,
        stream: Option<Handle>,
    ) -> Result {
        let (synchronous, stream) = (stream.is_none(), self.transfer_stream(stream)?);
        if bytes == 0 {
            return Ok(());
        }
        let (from, from_place) = self.place(from, bytes, direction.from_device)?;
        let to = self.place(to, bytes, direction.to_device)?;
        let may_stage = bytes <= STAGING_BYTES && (!synchronous || self.settings.vendor == Vendor::Cuda);
        let mut source = Source::Memory(from, from_place);
        let waits = match (from_place, to.1) {
            _ if self.is_capturing(stream) => false,
            (Place::Device, Place::Device) => false,
            (Place::Pageable, Place::Device) if may_stage => {
                if synchronous {
                    self.wait_for_stream(stream)?;
                }
                // SAFETY: the caller's promise.
                source = Source::Staged(
                    unsafe { std::slice::from_raw_parts(from as *const u8, bytes as usize) }.into(),
                );
                false
            }
            (Place::Pageable, _) | (_, Place::Pageable) => true,
            _ => synchronous,
        };
        let transfer = Transfer { from: source, to, bytes };
        self.enqueue(stream, Work::Device(DeviceWork::Transfer(transfer)))?;
        if waits { self.wait_for_stream(stream) } else { Ok(()) }
    }

    pub(crate) fn fill(&mut self, to: Address, byte: u8, bytes: u64, stream: Option<Handle>) -> Result {
        let (synchronous, stream) = (stream.is_none(), self.transfer_stream(stream)?);
        if bytes == 0 {
            return Ok(());
        }
        let (to, place) = self.place(to, bytes, Some(true))?;
        let transfer = Transfer { from: Source::Byte(byte), to: (to, place), bytes };
        self.enqueue(stream, Work::Device(DeviceWork::Transfer(transfer)))?;
        if synchronous && place == Place::Pinned { self.wait_for_stream(stream) } else { Ok(()) }
    }
}
