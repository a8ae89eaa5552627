//! Turns C's arguments into checked values.

use std::ffi::{c_int, c_void};

use rccl_core::{DataType, Error, Result};

/// A communicator, stream or other opaque pointer.
pub(crate) type Handle = *mut c_void;

/// A job's id, which C passes by value.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ncclUniqueId {
    /// The bytes of a [`rccl_core::UniqueId`].
    pub internal: [u8; 128],
}

/// Where a function stores a result.
pub(crate) struct Output<T>(*mut T);

impl<T> Output<T> {
    /// # Safety
    /// `pointer` is null, or writable for as long as the value lives.
    pub(crate) unsafe fn new(pointer: *mut T, name: &str) -> Result<Self> {
        present(pointer, name).map(|()| Self(pointer))
    }

    pub(crate) fn set(&self, value: T) {
        // SAFETY: `new` was promised so.
        unsafe { self.0.write(value) }
    }
}

pub(crate) fn present<T>(pointer: *const T, name: &str) -> Result<()> {
    if pointer.is_null() { Err(Error::invalid_argument(format!("{name} is null"))) } else { Ok(()) }
}

#[inline(always)]
pub(crate) fn data_type(number: c_int) -> Result<DataType> {
    #[cold]
    fn refuse(number: c_int) -> Error {
        Error::invalid_argument(format!(
            "data type {number} is unknown; the types are 0 to {}",
            DataType::ALL.len() - 1
        ))
    }
    DataType::ALL.get(number as usize).copied().ok_or_else(|| refuse(number))
}

/// A rank, count of ranks or device number.
#[inline(always)]
pub(crate) fn natural(number: c_int, name: &str) -> Result<u32> {
    #[cold]
    fn refuse(number: c_int, name: &str) -> Error {
        Error::invalid_argument(format!("{name} {number} is negative"))
    }
    u32::try_from(number).map_err(|_| refuse(number, name))
}
