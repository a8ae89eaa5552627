//! Finding a vendor's library, binding the table to it, and turning its statuses into errors.

use std::ffi::{CStr, c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};

use libloading::os::unix::Library;

use super::abi::{Handle, NO_DEVICE, NOT_READY, STUB_LIBRARY, SUCCESS};
use super::table::SYMBOLS;
use crate::{Backend, DeviceError, Result};

/// One row of the table.
pub(super) struct Symbol {
    pub cuda: &'static str,
    pub hip: &'static str,
    #[cfg(test)]
    pub parameters: &'static [super::headers::Shape],
}

/// A vendor's library, with the address of each row's function, or null.
pub(super) struct Driver {
    pub backend: Backend,
    addresses: Vec<Handle>,
}

/// Why a vendor offers no GPU to use.
#[derive(Clone)]
pub(super) enum Unavailable {
    Absent(String),
    Broken(String),
}

/// Whether it was this library that brought each vendor's runtime into the process.
static LOADED_HERE: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];

fn sonames(backend: Backend) -> &'static [&'static str] {
    match backend {
        Backend::Hip => &["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"],
        Backend::Cuda => &["libcuda.so.1"],
        Backend::Host => &[],
    }
}

fn loaded_here(backend: Backend) -> &'static AtomicBool {
    &LOADED_HERE[usize::from(backend == Backend::Cuda)]
}

/// Opens the first of the vendor's sonames that loads, or gives the loader's reason for each.
fn open(backend: Backend, flags: c_int) -> std::result::Result<Library, Vec<String>> {
    let mut reasons = Vec::new();
    for &soname in sonames(backend) {
        // SAFETY: a GPU runtime's initialisers are made to run in any process, on any thread.
        match unsafe { Library::open(Some(soname), flags | libc::RTLD_NOW | libc::RTLD_LOCAL) } {
            Ok(library) => return Ok(library),
            Err(error) => {
                reasons
                    .push(std::error::Error::source(&error).map_or(error.to_string(), |why| why.to_string()));
            }
        }
    }
    Err(reasons)
}

/// Whether the program itself has loaded the vendor's runtime.
pub(crate) fn loaded_by_program(backend: Backend) -> bool {
    !loaded_here(backend).load(Ordering::Relaxed) && open(backend, libc::RTLD_NOLOAD).is_ok()
}

impl Driver {
    /// Loads and starts the vendor's runtime, and counts its devices, of which there is at least one.
    pub(super) fn load(backend: Backend) -> std::result::Result<(Self, c_int), Unavailable> {
        // A second copy of the runtime would not know the program's pointers and streams.
        let library = open(backend, libc::RTLD_NOLOAD)
            .or_else(|_| open(backend, 0).inspect(|_| loaded_here(backend).store(true, Ordering::Relaxed)))
            .map_err(|reasons| Unavailable::Absent(reasons.join("; ")))?;
        let mut driver = Self { backend, addresses: Vec::new() };
        for row in 0..SYMBOLS.len() {
            // SAFETY: the symbol is taken as a bare address, and the library is never closed.
            let address = unsafe { library.get::<*mut c_void>(driver.symbol(row)) };
            driver.addresses.push(address.map_or(Handle::NULL, |address| Handle(*address)));
        }
        library.into_raw();

        // An old runtime on a machine without a GPU is no fault, so count before asking for every symbol.
        let count = match driver.count_devices() {
            Ok(count @ 1..) => count,
            Ok(_) => return Err(Unavailable::Absent("its driver sees no device".into())),
            Err(error @ DeviceError::Driver { code: NO_DEVICE | STUB_LIBRARY, .. }) => {
                return Err(Unavailable::Absent(error.to_string()));
            }
            Err(error) => return Err(Unavailable::Broken(error.to_string())),
        };
        let mut needed = (0..SYMBOLS.len()).filter(|&row| !driver.symbol(row).is_empty());
        if let Some(missing) = needed.find(|&row| driver.addresses[row] == Handle::NULL) {
            let symbol = driver.symbol(missing);
            return Err(Unavailable::Broken(format!("its driver is too old to have {symbol}")));
        }
        Ok((driver, count))
    }

    fn count_devices(&self) -> Result<c_int> {
        let mut count = 0;
        // SAFETY: the one pointer is to a local. HIP starts itself on any call.
        unsafe {
            if self.is_cuda() {
                self.init(0)?;
            }
            self.device_count(&mut count)?;
        }
        Ok(count)
    }

    pub(super) fn is_cuda(&self) -> bool {
        self.backend == Backend::Cuda
    }

    fn symbol(&self, row: usize) -> &'static str {
        if self.is_cuda() { SYMBOLS[row].cuda } else { SYMBOLS[row].hip }
    }

    pub(super) fn address(&self, row: usize) -> Result<*mut c_void> {
        match self.addresses[row] {
            Handle::NULL => Err(DeviceError::Misuse(format!("the driver lacks {}", self.symbol(row)))),
            Handle(address) => Ok(address),
        }
    }

    pub(super) fn check(&self, row: usize, status: c_int) -> Result<()> {
        if status == SUCCESS { Ok(()) } else { Err(self.failure(row, status)) }
    }

    #[cold]
    fn failure(&self, row: usize, code: c_int) -> DeviceError {
        let mut name = ptr::null();
        // The two calls below fail too, and must not lead back to themselves.
        if !Self::describes_errors(row) {
            // SAFETY: the one pointer is to a local.
            unsafe {
                let _ = self.error_name(code, &mut name);
                // HIP keeps a thread's last failure, which the program would take for one of its own.
                if !self.is_cuda() && code != NOT_READY {
                    let _ = self.take_last_error();
                }
            }
        }
        // SAFETY: the driver's names are static C strings.
        let name = if name.is_null() { c"an unknown status" } else { unsafe { CStr::from_ptr(name) } };
        DeviceError::Driver { call: self.symbol(row), code, name: name.to_string_lossy().into_owned() }
    }
}
