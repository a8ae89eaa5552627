//! `ncclMemAlloc` and `ncclMemFree`. As with `malloc`, no bytes give a null pointer, and that can be freed.

use std::ffi::c_void;

use rccl_core::Allocation;

use crate::arguments::Output;
use crate::handles::ALLOCATIONS;
use crate::thread;

export! {
    fn ncclMemAlloc | pncclMemAlloc (pointer: *mut *mut c_void, bytes: usize) {
        // SAFETY: the header asks for a place to write.
        let output = unsafe { Output::new(pointer, "ptr") }?;
        output.set(std::ptr::null_mut());
        if bytes > 0 {
            let allocation = Allocation::new(bytes, &thread::config())?;
            output.set(allocation.as_ptr());
            ALLOCATIONS.insert(allocation.as_ptr(), allocation);
        }
        Ok(())
    }

    fn ncclMemFree | pncclMemFree (pointer: *mut c_void) {
        if pointer.is_null() { Ok(()) } else { ALLOCATIONS.remove(pointer).map(drop) }
    }
}
