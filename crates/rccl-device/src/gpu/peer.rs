//! Memory that several GPUs, in any of the machine's processes, read and write while their kernels run.
//!
//! Once mapped, it stays valid for the importer when its creator frees it or dies. On NVIDIA that takes
//! virtual memory management with a file descriptor, since legacy IPC makes no such promise. On AMD an IPC
//! attachment holds a reference to the buffer, and unlike virtual memory management it can be uncached on
//! every release, which flags need. But there the creator must keep the memory until every import has returned.
//!
//! A process never imports its own memory, which HIP refuses, nor anything twice for one GPU.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::rand::{GetRandomFlags, getrandom};
use serde::{Deserialize, Serialize};

use super::abi::{self, AccessDescription, AllocationProperties, IpcHandle, Location};
use super::{Description, Gpu};
use crate::host::SharedMemory;
use crate::{DeviceError, Result};

/// HIP packs smaller allocations together, and exporting one would export its neighbours.
const HIP_GRANULARITY: usize = 2 << 20;

/// Where peer memory lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// In its creator's GPU, which other GPUs need peer access to reach.
    Device,
    /// In pinned host memory, which every GPU and the CPU can reach.
    Host,
}

/// Zeroed memory, as one GPU maps it. Dropping a process's last mapping may wait for running kernels.
pub struct PeerMemory {
    mapping: Arc<Mapping>,
    address: u64,
}

/// What a peer needs to map the memory, besides the descriptor that may come with it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ticket {
    id: [u8; 16],
    bytes: usize,
    owner: Description,
    route: Route,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Route {
    Host,
    Descriptor,
    Ipc(Vec<u8>),
}

struct Mapping {
    gpu: &'static Gpu,
    ticket: Ticket,
    imported: bool,
    backing: Backing,
    /// Only the creator keeps one.
    descriptor: Option<OwnedFd>,
}

/// What a mapping gives back when it ends.
enum Backing {
    Registered(Arc<SharedMemory>),
    Virtual { address: u64 },
    Uncached { address: u64 },
}

/// The process's mappings. The lock also keeps imports apart, which AMD's runtime needs.
fn mappings() -> MutexGuard<'static, Vec<([u8; 16], Weak<Mapping>)>> {
    static MAPPINGS: Mutex<Vec<([u8; 16], Weak<Mapping>)>> = Mutex::new(Vec::new());
    let mut mappings = MAPPINGS.lock().unwrap_or_else(PoisonError::into_inner);
    mappings.retain(|(_, mapping)| mapping.strong_count() > 0);
    mappings
}

impl PeerMemory {
    /// Makes at least `bytes` of memory.
    pub fn create(gpu: &'static Gpu, bytes: usize, placement: Placement) -> Result<Self> {
        let mut id = [0; 16];
        getrandom(&mut id, GetRandomFlags::empty())
            .map_err(|errno| DeviceError::system("draw a random identifier", errno))?;
        let ticket = Ticket { id, bytes, owner: gpu.description().clone(), route: Route::Host };
        let mapping = Arc::new(gpu.beside_captures(|_| Mapping::create(gpu, ticket, placement))?);
        mappings().push((id, Arc::downgrade(&mapping)));
        let memory = Self::reach(gpu, mapping)?;
        if placement == Placement::Device {
            // SAFETY: the memory is at least this long, and nobody else has it yet.
            gpu.run_aside(|_, stream| unsafe { gpu.driver.fill(memory.address, 0, bytes, stream.0) })?;
        }
        Ok(memory)
    }

    /// What any number of peers pass to [`Self::import`]. Only the memory's creator has it to give.
    pub fn export(&self) -> Result<(Ticket, Option<OwnedFd>)> {
        let copy = self.mapping.descriptor.as_ref().map(OwnedFd::try_clone).transpose();
        let copy =
            copy.map_err(|error| DeviceError::system("duplicate a descriptor of GPU memory", error))?;
        Ok((self.mapping.ticket.clone(), copy))
    }

    /// Maps a peer's memory for `gpu`.
    pub fn import(gpu: &'static Gpu, ticket: Ticket, descriptor: Option<OwnedFd>) -> Result<Self> {
        check_peer_access(gpu, &ticket)?;
        let mut mappings = mappings();
        let mut known =
            mappings.iter().filter(|(id, _)| *id == ticket.id).filter_map(|(_, weak)| weak.upgrade());
        let mapping = match known.find(|mapping| !mapping.imported || std::ptr::eq(mapping.gpu, gpu)) {
            Some(mapping) => mapping,
            None => {
                let mapping = Arc::new(gpu.beside_captures(|_| Mapping::import(gpu, ticket, descriptor))?);
                mappings.push((mapping.ticket.id, Arc::downgrade(&mapping)));
                mapping
            }
        };
        Self::reach(gpu, mapping)
    }

    /// Lets `gpu` use a mapping of this process.
    fn reach(gpu: &'static Gpu, mapping: Arc<Mapping>) -> Result<Self> {
        let driver = gpu.driver;
        let address = gpu.beside_captures(|_| match mapping.backing {
            Backing::Registered(ref memory) => {
                let mut address = 0;
                // SAFETY: the memory is registered with every context, and the output is a local.
                unsafe { driver.host_device_address(&mut address, memory.as_ptr().cast(), 0) }
                    .map(|()| address)
            }
            Backing::Virtual { address } => {
                let access = AccessDescription { location: location(gpu), flags: abi::ACCESS_READ_WRITE };
                // SAFETY: the whole range is mapped, and there is one description.
                unsafe { driver.range_set_access(address, mapping.ticket.bytes, &access, 1) }
                    .map(|()| address)
            }
            Backing::Uncached { address } if std::ptr::eq(mapping.gpu, gpu) => Ok(address),
            Backing::Uncached { address } => {
                // SAFETY: the call takes no pointer.
                match unsafe { driver.enable_peer_access(mapping.gpu.ordinal, 0) } {
                    Ok(()) | Err(DeviceError::Driver { code: abi::PEER_ACCESS_ALREADY_ENABLED, .. }) => {
                        Ok(address)
                    }
                    Err(error) => Err(error),
                }
            }
        })?;
        Ok(Self { mapping, address })
    }

    /// The first byte, for kernels of the GPU that created or imported this value.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The same bytes for the CPU, if they were placed on the host. That mapping can outlast the GPU's, and
    /// ends without a call to the driver.
    pub fn on_host(&self) -> Option<Arc<SharedMemory>> {
        if let Backing::Registered(memory) = &self.mapping.backing { Some(memory.clone()) } else { None }
    }
}

/// Each function runs with its GPU current.
impl Mapping {
    fn create(gpu: &'static Gpu, mut ticket: Ticket, placement: Placement) -> Result<Self> {
        let (backing, descriptor) = if placement == Placement::Host {
            ticket.bytes = ticket.bytes.next_multiple_of(rustix::param::page_size());
            register(gpu, SharedMemory::create("rccl-pinned", ticket.bytes)?)?
        } else if gpu.driver.is_cuda() {
            ticket.route = Route::Descriptor;
            create_virtual(gpu, &mut ticket.bytes)?
        } else {
            ticket.bytes = ticket.bytes.next_multiple_of(HIP_GRANULARITY);
            let mut address = 0;
            // SAFETY: the pointer is to a local.
            unsafe { gpu.driver.allocate_with_flags(&mut address, ticket.bytes, abi::ALLOCATE_UNCACHED) }?;
            (Backing::Uncached { address }, None)
        };
        let mut mapping = Self { gpu, ticket, imported: false, backing, descriptor };
        if let Backing::Uncached { address } = mapping.backing {
            // Once only: in AMD's runtime a second export races with the imports of the first.
            let mut handle = IpcHandle([0; _]);
            // SAFETY: the address begins an allocation, and the output is a local.
            unsafe { gpu.driver.ipc_export(&mut handle, address) }?;
            mapping.ticket.route = Route::Ipc(handle.0.into());
        }
        Ok(mapping)
    }

    fn import(gpu: &'static Gpu, ticket: Ticket, descriptor: Option<OwnedFd>) -> Result<Self> {
        let malformed = || DeviceError::Misuse("a peer's GPU memory came without a usable handle".into());
        let backing = match &ticket.route {
            Route::Host => {
                register(gpu, SharedMemory::open(descriptor.ok_or_else(malformed)?, ticket.bytes)?)?.0
            }
            Route::Descriptor => {
                let (descriptor, mut physical) = (descriptor.ok_or_else(malformed)?, 0);
                // The driver takes the descriptor's number in place of a pointer, and does not close it.
                let number = descriptor.as_raw_fd() as *mut c_void;
                // SAFETY: the descriptor is open, and the output is a local.
                unsafe { gpu.driver.physical_import(&mut physical, number, abi::HANDLE_DESCRIPTOR) }?;
                Physical { gpu, handle: physical }.map(ticket.bytes)?
            }
            Route::Ipc(handle) => {
                let (handle, mut address) = (IpcHandle(handle[..].try_into().map_err(|_| malformed())?), 0);
                // SAFETY: the pointer is to a local.
                unsafe { gpu.driver.ipc_open(&mut address, handle, abi::IPC_ENABLE_PEER_ACCESS) }?;
                Backing::Uncached { address }
            }
        };
        Ok(Self { gpu, ticket, imported: true, backing, descriptor: None })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let (driver, bytes) = (self.gpu.driver, self.ticket.bytes);
        // SAFETY: each call undoes the one that made this backing, which nothing refers to any more.
        self.gpu.release(|| unsafe {
            match self.backing {
                Backing::Registered(ref memory) => driver.host_unregister(memory.as_ptr().cast()),
                Backing::Virtual { address } => {
                    driver.range_unmap(address, bytes).and_then(|()| driver.range_free(address, bytes))
                }
                Backing::Uncached { address } if self.imported => driver.ipc_close(address),
                Backing::Uncached { address } => driver.free(address),
            }
        });
    }
}

/// Refuses memory that `gpu` is known not to reach. For a GPU that this process cannot see, only mapping tells.
fn check_peer_access(gpu: &Gpu, ticket: &Ticket) -> Result<()> {
    if matches!(ticket.route, Route::Host) || ticket.owner == *gpu.description() {
        return Ok(());
    }
    let Some(owner) = Gpu::all(gpu.driver.backend)?.iter().find(|peer| *peer.description() == ticket.owner)
    else {
        return Ok(());
    };
    let mut can = 0;
    // SAFETY: the pointer is to a local.
    unsafe { gpu.driver.can_access_peer(&mut can, gpu.ordinal, owner.ordinal) }?;
    if can == 0 {
        let (from, to) = (gpu.description().bus_id.clone(), ticket.owner.bus_id.clone());
        return Err(DeviceError::NoPeerAccess { from, to });
    }
    Ok(())
}

fn register(gpu: &Gpu, mut memory: SharedMemory) -> Result<(Backing, Option<OwnedFd>)> {
    let descriptor = memory.take_descriptor();
    memory.keep_from_children()?;
    let flags = abi::REGISTER_PORTABLE | abi::REGISTER_MAPPED;
    // SAFETY: the range is whole pages, and stays mapped until it is unregistered.
    unsafe { gpu.driver.host_register(memory.as_ptr().cast(), memory.len(), flags) }?;
    Ok((Backing::Registered(Arc::new(memory)), descriptor))
}

fn location(gpu: &Gpu) -> Location {
    Location { kind: abi::LOCATION_DEVICE, device: gpu.ordinal }
}

/// Rounds `bytes` up to what the driver allocates.
fn create_virtual(gpu: &Gpu, bytes: &mut usize) -> Result<(Backing, Option<OwnedFd>)> {
    let properties = AllocationProperties {
        kind: abi::ALLOCATION_PINNED,
        handle_types: abi::HANDLE_DESCRIPTOR,
        location: location(gpu),
        windows_metadata: 0,
        flags: [0; _],
    };
    let (driver, mut granularity, mut handle, mut number) = (gpu.driver, 0, 0, -1 as c_int);
    // SAFETY: the pointers are to locals.
    unsafe {
        driver.physical_granularity(&mut granularity, &properties, abi::GRANULARITY_MINIMUM)?;
        *bytes = bytes.next_multiple_of(granularity.max(1));
        driver.physical_create(&mut handle, *bytes, &properties, 0)?;
    }
    let physical = Physical { gpu, handle };
    // SAFETY: for this handle type the driver writes an `int`: a new descriptor, which is ours to close.
    let descriptor = unsafe {
        driver.physical_export((&raw mut number).cast(), handle, abi::HANDLE_DESCRIPTOR, 0)?;
        OwnedFd::from_raw_fd(number)
    };
    fcntl_setfd(&descriptor, FdFlags::CLOEXEC)
        .map_err(|errno| DeviceError::system("keep GPU memory from child programs", errno))?;
    Ok((physical.map(*bytes)?, Some(descriptor)))
}

/// A reference to CUDA's physical memory. A mapping holds its own, so this one need not outlast mapping.
struct Physical<'a> {
    gpu: &'a Gpu,
    handle: u64,
}

impl Physical<'_> {
    fn map(self, bytes: usize) -> Result<Backing> {
        let (driver, mut address) = (self.gpu.driver, 0);
        // SAFETY: the range is reserved before it is mapped, and given back only if it stays unmapped.
        unsafe {
            driver.range_reserve(&mut address, bytes, 0, 0, 0)?;
            driver.range_map(address, bytes, 0, self.handle, 0).inspect_err(|_| {
                let _ = driver.range_free(address, bytes);
            })?;
        }
        Ok(Backing::Virtual { address })
    }
}

impl Drop for Physical<'_> {
    fn drop(&mut self) {
        // SAFETY: the reference is this value's own.
        self.gpu.release(|| unsafe { self.gpu.driver.physical_release(self.handle) });
    }
}
