//! The exported C functions. Each row names a CUDA function, a HIP function or both, and what it does.
//!
//! Every one is unsafe as the vendor's is: its pointers are null, or valid for what the header says.

mod devices;
mod memory;
mod work;

use crate::driver::{Call, Driver};
use crate::engine::in_host_function;
use crate::settings::{Settings, Vendor};
use crate::status::{Result, Status, require};
use std::cell::Cell;
use std::sync::OnceLock;

/// A pointer through which a function answers. Only a C caller can make one, so it is null or writable.
#[repr(transparent)]
struct Out<T>(*mut T);

impl<T> Out<T> {
    fn put(&self, value: T) -> Result {
        require(!self.0.is_null(), Status::INVALID_VALUE)?;
        // SAFETY: see the type.
        unsafe { self.0.write_unaligned(value) };
        Ok(())
    }

    /// For an answer that the caller may decline.
    fn offer(&self, value: T) {
        _ = self.put(value);
    }
}

/// A pointer to an argument. Only a C caller can make one, so it is null or readable.
#[repr(transparent)]
struct In<T>(*const T);

impl<T: Copy> In<T> {
    fn get(&self, index: usize) -> Result<T> {
        require(!self.0.is_null(), Status::INVALID_VALUE)?;
        // SAFETY: see the type; an array is only read below the count that came with it.
        Ok(unsafe { self.0.add(index).read_unaligned() })
    }

    fn list(&self, count: usize) -> Result<Vec<T>> {
        (0..count).map(|index| self.get(index)).collect()
    }
}

static DRIVERS: [OnceLock<Result<&'static Driver>>; 2] = [OnceLock::new(), OnceLock::new()];

thread_local! {
    /// What `hipGetLastError` will return.
    static LAST_HIP_ERROR: Cell<i32> = const { Cell::new(0) };
}

fn initialize(vendor: Vendor) -> Result<&'static Driver> {
    *DRIVERS[vendor as usize].get_or_init(|| {
        let settings = Settings::read(vendor, |name| std::env::var(name).ok()).map_err(|problem| {
            crate::report(format_args!("{problem}"));
            Status::UNKNOWN
        })?;
        require(settings.init_error == 0, Status(settings.init_error))?;
        require(settings.devices > 0, Status::NO_DEVICE)?;
        Ok(Driver::new(settings, std::process::id()))
    })
}

/// The driver, if this thread may use it. HIP initializes itself; CUDA needs `cuInit`.
fn enter(vendor: Vendor) -> Result<Call> {
    let driver = match vendor {
        Vendor::Cuda => {
            DRIVERS[vendor as usize].get().and_then(|driver| driver.ok()).ok_or(Status::NOT_INITIALIZED)?
        }
        Vendor::Hip => initialize(vendor)?,
    };
    require(driver.process == std::process::id(), Status::NOT_INITIALIZED)?;
    require(!in_host_function(), Status::NOT_PERMITTED)?;
    Ok(driver.enter())
}

/// Turns the outcome of `function` into its return value.
fn conclude(vendor: Vendor, function: &str, outcome: Result) -> i32 {
    let Err(status) = outcome else { return 0 };
    if status != Status::NOT_READY {
        if vendor == Vendor::Hip {
            LAST_HIP_ERROR.set(status.0);
        }
        if let Some(Ok(driver)) = DRIVERS[vendor as usize].get()
            && driver.settings.trace
        {
            crate::report(format_args!("{function} returned {:?}", status.name(vendor).unwrap_or_default()));
        }
    }
    status.0
}

/// Defines C functions. With `|call|`, the body runs with the initialized driver locked.
macro_rules! exports {
    ($($($vendor:ident $name:ident),+ ($($parameters:tt)*) => |$($call:ident)?$(_)?| $body:expr;)*) => {
        $(exports!(@row [$($vendor $name),+] ($($parameters)*) [$($call)?] $body);)*
    };
    (@row [$($vendor:ident $name:ident),+] $parameters:tt $call:tt $body:expr) => {
        $(exports!(@function $vendor $name $parameters $call $body);)+
    };
    (@function $vendor:ident $name:ident ($($parameter:ident: $type:ty),*) [$($call:ident)?] $body:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($parameter: $type),*) -> i32 {
            const VENDOR: $crate::settings::Vendor = $crate::settings::Vendor::$vendor;
            let body = || {
                $(let $call = &mut super::enter(VENDOR)?;)?
                $body
            };
            super::conclude(VENDOR, stringify!($name), body())
        }
    };
}
use exports;
