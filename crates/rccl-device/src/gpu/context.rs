//! The process's GPUs: what they are, and making one current for the length of a call.

use std::ffi::{CStr, c_int};
use std::marker::PhantomData;
use std::sync::{Mutex, OnceLock};

use serde::{Deserialize, Serialize};

use super::abi::{self, Handle, HipProperties};
use super::driver::{Driver, Unavailable};
use crate::{Backend, DeviceError, Result};

/// One GPU. Listing it costs nothing; its primary context is retained on first use.
pub struct Gpu {
    pub(super) driver: &'static Driver,
    pub(super) ordinal: c_int,
    description: Description,
    /// CUDA's primary context. HIP has only the ordinal.
    context: OnceLock<Handle>,
    pub(super) module: Mutex<Option<Handle>>,
}

/// What a GPU is. Unlike its ordinal, this is the same in every process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description {
    /// The product's name.
    pub name: String,
    /// Such as `sm_90` or `gfx942`.
    pub architecture: String,
    /// Such as `0000:3b:00.0`. Partitions of one GPU may share it.
    pub bus_id: String,
    /// The driver's identifier.
    pub uuid: [u8; 16],
    /// Streaming multiprocessors, or compute units.
    pub multiprocessors: u32,
}

/// Proof that a GPU is the thread's current one. Dropping it brings back what was current before.
pub struct Current {
    pub(super) driver: &'static Driver,
    before: Option<Selection>,
    on_this_thread: PhantomData<*const ()>,
}

/// How a vendor names a thread's current GPU.
#[derive(Clone, Copy, PartialEq)]
enum Selection {
    Context(Handle),
    Device(c_int),
}

impl Gpu {
    /// The vendor's GPUs, by ordinal: at least one. The first call loads the driver.
    pub fn all(backend: Backend) -> Result<&'static [Self]> {
        static FOUND: [OnceLock<std::result::Result<Vec<Gpu>, Unavailable>>; 3] =
            [const { OnceLock::new() }; 3];
        match FOUND[backend as usize].get_or_init(|| Self::discover(backend)) {
            Ok(gpus) => Ok(gpus),
            Err(Unavailable::Absent(reason)) => Err(DeviceError::NoGpu { backend, reason: reason.clone() }),
            Err(Unavailable::Broken(reason)) => {
                Err(DeviceError::Unusable { backend, reason: reason.clone() })
            }
        }
    }

    fn discover(backend: Backend) -> std::result::Result<Vec<Self>, Unavailable> {
        let (driver, count) = Driver::load(backend)?;
        let driver = &*Box::leak(Box::new(driver));
        let gpu = |ordinal| {
            let description = describe(driver, ordinal)?;
            Ok(Self { driver, ordinal, description, context: OnceLock::new(), module: Mutex::new(None) })
        };
        (0..count).map(gpu).collect::<Result<_>>().map_err(|error| Unavailable::Broken(error.to_string()))
    }

    /// GPU `ordinal`, or the calling thread's current one: GPU 0 until the thread chooses, as in the runtimes.
    pub fn get(backend: Backend, ordinal: Option<u32>) -> Result<&'static Self> {
        let gpus = Self::all(backend)?;
        let ordinal = ordinal.map_or_else(|| current_ordinal(gpus[0].driver), Ok)?;
        gpus.get(ordinal as usize).ok_or(DeviceError::NoSuchDevice { backend, ordinal, count: gpus.len() })
    }

    /// The GPU's number in this process.
    pub fn ordinal(&self) -> u32 {
        self.ordinal as u32
    }

    /// What the GPU is.
    pub fn description(&self) -> &Description {
        &self.description
    }

    /// Makes this the thread's current GPU until the result is dropped.
    pub fn enter(&self) -> Result<Current> {
        let (wanted, before) = (self.selection()?, Selection::current(self.driver)?);
        if wanted != before {
            wanted.apply(self.driver)?;
        }
        Ok(Current {
            driver: self.driver,
            before: (wanted != before).then_some(before),
            on_this_thread: PhantomData,
        })
    }

    pub(super) fn select(&self) -> Result<()> {
        self.selection()?.apply(self.driver)
    }

    /// Runs calls that have nothing to do with any stream capture, with this GPU current. By default,
    /// allocating, freeing, waiting and querying fail while any thread captures, and ruin its capture.
    pub(super) fn beside_captures<T>(&self, calls: impl FnOnce(&Current) -> Result<T>) -> Result<T> {
        let current = self.enter()?;
        let mut mode = abi::CAPTURE_RELAXED;
        // SAFETY: the pointer is to a local.
        unsafe { self.driver.exchange_capture_mode(&mut mode) }?;
        let outcome = calls(&current);
        // SAFETY: as above. After a sticky error this fails too, and `outcome` already says why.
        let _ = unsafe { self.driver.exchange_capture_mode(&mut mode) };
        outcome
    }

    /// Gives something back to the driver. That fails after a sticky error and while the process exits, when
    /// the driver reclaims everything anyway.
    pub(super) fn release(&self, calls: impl FnOnce() -> Result<()>) {
        if let Err(error) = self.beside_captures(|_| calls()) {
            tracing::info!(target: rccl_env::subsystem::ALLOC, "GPU {} kept a resource: {error}", self.ordinal);
        }
    }

    fn selection(&self) -> Result<Selection> {
        if !self.driver.is_cuda() {
            return Ok(Selection::Device(self.ordinal));
        }
        if let Some(&context) = self.context.get() {
            return Ok(Selection::Context(context));
        }
        let mut context = Handle::NULL;
        // SAFETY: the pointer is to a local. Threads that race here retain the same context twice, harmlessly.
        unsafe { self.driver.retain_context(&mut context, self.ordinal) }?;
        Ok(Selection::Context(*self.context.get_or_init(|| context)))
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        if let Some(before) = self.before {
            // This fails only if the program destroyed its own context meanwhile.
            let _ = before.apply(self.driver);
        }
    }
}

impl Selection {
    fn current(driver: &Driver) -> Result<Self> {
        let (mut context, mut device) = (Handle::NULL, 0);
        // SAFETY: the pointers are to locals.
        unsafe {
            if driver.is_cuda() {
                driver.get_context(&mut context).map(|()| Self::Context(context))
            } else {
                driver.get_device(&mut device).map(|()| Self::Device(device))
            }
        }
    }

    /// On CUDA this replaces the top of the thread's stack of contexts, pushing on an empty one and popping
    /// for null. So applying the earlier selection restores the whole stack.
    fn apply(self, driver: &Driver) -> Result<()> {
        // SAFETY: a context here is one that the driver gave, or null.
        unsafe {
            match self {
                Self::Context(context) => driver.set_context(context),
                Self::Device(device) => driver.set_device(device),
            }
        }
    }
}

fn current_ordinal(driver: &Driver) -> Result<u32> {
    let mut device = 0;
    if Selection::current(driver)? != Selection::Context(Handle::NULL) {
        // SAFETY: the pointer is to a local.
        unsafe { driver.get_device(&mut device) }?;
    }
    Ok(device as u32)
}

/// Both vendors' device handles are the ordinals, which their own runtimes rely on.
fn describe(driver: &Driver, device: c_int) -> Result<Description> {
    let attribute = |attribute| {
        let mut value = 0;
        // SAFETY: the pointer is to a local.
        unsafe { driver.device_attribute(&mut value, attribute, device) }.map(|()| value as u32)
    };
    let (mut name, mut bus_id, mut uuid) = ([0u8; 256], [0u8; 32], [0; 16]);
    // SAFETY: each buffer is a local of the stated length.
    unsafe {
        driver.device_name(name.as_mut_ptr().cast(), name.len() as c_int, device)?;
        driver.device_bus_id(bus_id.as_mut_ptr().cast(), bus_id.len() as c_int, device)?;
        driver.device_uuid(&mut uuid, device)?;
    }
    let (architecture, multiprocessors) = if driver.is_cuda() {
        let (major, minor) = (attribute(abi::CAPABILITY_MAJOR)?, attribute(abi::CAPABILITY_MINOR)?);
        (format!("sm_{major}{minor}"), attribute(abi::CUDA_MULTIPROCESSORS)?)
    } else {
        let mut properties = HipProperties { before: [0; _], architecture: [0; _], after: [0; _] };
        // SAFETY: the pointer is to a local of the versioned symbol's layout.
        unsafe { driver.device_properties(&mut properties, device) }?;
        // Features follow the name, as in `gfx942:sramecc+:xnack-`. The images accept any of them.
        let mut target = text(&properties.architecture);
        target.truncate(target.find(':').unwrap_or(target.len()));
        (target, attribute(abi::HIP_MULTIPROCESSORS)?)
    };
    Ok(Description {
        name: text(&name),
        architecture,
        bus_id: text(&bus_id).to_lowercase(),
        uuid,
        multiprocessors,
    })
}

fn text(buffer: &[u8]) -> String {
    String::from_utf8_lossy(CStr::from_bytes_until_nul(buffer).map_or(buffer, CStr::to_bytes)).into_owned()
}
