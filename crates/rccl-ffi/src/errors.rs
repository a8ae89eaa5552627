//! Where errors and panics become result codes, and the calls that report them.

use std::ffi::{CStr, CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, PoisonError};

use rccl_core::{Error, Kind, Result};
use rccl_env::subsystem;

use crate::arguments::{Handle, Output};
use crate::{handles, thread};

pub(crate) const SUCCESS: c_int = 0;
pub(crate) const IN_PROGRESS: c_int = 7;

/// The text of the last error that any call of this process returned.
static LAST: Mutex<String> = Mutex::new(String::new());

pub(crate) fn code(error: &Error) -> c_int {
    match error.kind() {
        Kind::Device => 1,
        Kind::System => 2,
        Kind::Internal => 3,
        Kind::InvalidArgument => 4,
        Kind::InvalidUsage => 5,
        Kind::Remote => 6,
        Kind::Timeout => 8,
    }
}

/// Runs the body of the exported function `name`.
#[inline(always)]
pub(crate) fn guard(name: &str, body: impl FnOnce() -> Result<()>) -> c_int {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => SUCCESS,
        Ok(Err(error)) => report(name, &error),
        Err(_) => report(name, &Error::internal("the library panicked")),
    }
}

#[cold]
fn report(name: &str, error: &Error) -> c_int {
    // A bad logging setting is reported by the calls that create something.
    let _ = rccl_env::start_logging();
    tracing::warn!(target: subsystem::CALL, "{name}: {error}");
    remember(error);
    code(error)
}

pub(crate) fn remember(error: &Error) {
    *LAST.lock().unwrap_or_else(PoisonError::into_inner) = error.to_string();
}

fn error_string(result: c_int) -> &'static CStr {
    match result {
        0 => c"no error",
        1 => c"the GPU or its driver failed (ncclGetLastError has the cause)",
        2 => c"a system call failed (ncclGetLastError has the cause)",
        3 => c"internal error: a fault in the library (ncclGetLastError has the cause)",
        4 => c"invalid argument (ncclGetLastError has the cause)",
        5 => c"invalid usage (ncclGetLastError has the cause)",
        6 => c"a remote rank failed or left (ncclGetLastError has the cause)",
        7 => c"the operation is in progress",
        8 => c"timeout (ncclGetLastError has the cause)",
        _ => c"unknown result code",
    }
}

fn last_error(comm: Handle) -> *const c_char {
    let text = || {
        let fault = handles::COMMUNICATORS.find(comm).and_then(|entry| entry.communicator.health().err());
        let text = fault
            .map_or_else(|| LAST.lock().unwrap_or_else(PoisonError::into_inner).clone(), |e| e.to_string());
        thread::lend(CString::new(text.replace('\0', "\\0")).unwrap_or_default())
    };
    catch_unwind(AssertUnwindSafe(text)).unwrap_or(c"".as_ptr())
}

macro_rules! export_text {
    ($(fn $($name:ident)|+ ($type:ty) = $body:expr;)*) => {$($(
        #[doc = concat!("`", stringify!($name), "` of `rccl.h`.")]
        ///
        /// # Safety
        /// Any argument is safe.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(argument: $type) -> *const c_char {
            $body(argument)
        }
    )+)*};
}

export_text! {
    fn ncclGetErrorString | pncclGetErrorString (c_int) = |result| error_string(result).as_ptr();
    fn ncclGetLastError | pncclGetLastError (Handle) = last_error;
}

export! {
    fn ncclCommGetAsyncError | pncclCommGetAsyncError (comm: Handle, async_error: *mut c_int) {
        let entry = handles::COMMUNICATORS.get(comm)?;
        // SAFETY: the header asks for a place to write.
        let output = unsafe { Output::new(async_error, "asyncError") }?;
        output.set(entry.communicator.health().inspect_err(remember).map_or_else(|error| code(&error), |()| SUCCESS));
        Ok(())
    }
}
