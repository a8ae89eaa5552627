//! IPC handles: another process opens the exporter's descriptor through `/proc`.

use super::{Origin, Pages};
use crate::driver::Call;
use crate::status::{Result, Status, require};
use kernels::Address;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

const MAGIC: u64 = u64::from_le_bytes(*b"rccl-sim");
const LAZY_ENABLE_PEER_ACCESS: u32 = 1;

/// `CUipcMemHandle` and `hipIpcMemHandle_t`: 64 opaque bytes.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub(crate) struct IpcHandle {
    magic: u64,
    identity: u64,
    process: u32,
    descriptor: i32,
    unused: [u8; 40],
}

impl Call {
    /// A handle to the whole allocation that holds `at`.
    pub(crate) fn export_ipc(&mut self, at: Address) -> Result<IpcHandle> {
        self.current()?;
        let region = self.region(at)?;
        let (Origin::Allocated, Some(pages)) = (region.origin, &region.pages) else {
            return Err(Status::INVALID_VALUE);
        };
        let (identity, descriptor) = (pages.identity(), pages.file.as_raw_fd());
        Ok(IpcHandle { magic: MAGIC, identity, process: self.driver.process, descriptor, unused: [0; 40] })
    }

    pub(crate) fn open_ipc(&mut self, handle: IpcHandle, flags: u32) -> Result<Address> {
        let device = self.current()?;
        let IpcHandle { magic, identity, process, descriptor, .. } = handle;
        require(magic == MAGIC && flags == LAZY_ENABLE_PEER_ACCESS, Status::INVALID_VALUE)?;
        require(process != self.driver.process, Status::INVALID_CONTEXT)?;
        self.unsafe_during_capture()?;
        for region in self.memory.edit().regions.values_mut().filter(|region| region.device == device) {
            if let Origin::Opened(count) = &mut region.origin
                && region.pages.as_ref().is_some_and(|pages| pages.identity() == identity)
            {
                *count += 1;
                return Ok(region.start);
            }
        }
        // The exporter may have freed the memory and used the number again, so look before opening.
        let path = format!("/proc/{process}/fd/{descriptor}");
        require(std::fs::metadata(&path).is_ok_and(|file| file.ino() == identity), Status::INVALID_HANDLE)?;
        let file = std::fs::File::options().read(true).write(true).open(path);
        let pages = Pages::open(file.map_err(|_| Status::INVALID_HANDLE)?.into())?;
        require(self.settings.reaches(device, pages.device), Status::PEER_UNSUPPORTED)?;
        self.memory.place(Arc::new(pages), device, Origin::Opened(1))
    }

    pub(crate) fn close_ipc(&mut self, start: Address) -> Result {
        match self.memory.edit().regions.get_mut(&start).map(|region| &mut region.origin) {
            Some(Origin::Opened(1)) => self.free(start, Origin::Opened(1)),
            Some(Origin::Opened(count)) => {
                *count -= 1;
                Ok(())
            }
            _ => Err(Status::INVALID_VALUE),
        }
    }
}
