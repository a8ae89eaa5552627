//! Host streams, and what a stream argument means to each back end.

use std::ffi::{c_int, c_void};

use rccl_core::{Backend, Error, HostStream, Result, Stream};

use crate::arguments::{Handle, Output};
use crate::errors::{self, IN_PROGRESS, SUCCESS};
use crate::handles::{self, STREAMS};

#[inline(always)]
pub(crate) fn resolve(stream: Handle, backend: Backend) -> Result<Stream> {
    if stream.is_null() {
        Ok(Stream::Null)
    } else if backend == Backend::Host {
        STREAMS.get(stream).map(Stream::Host)
    } else if handles::is_ours(stream) {
        Err(Error::invalid_argument("a host stream cannot be used with a GPU communicator"))
    } else {
        Ok(Stream::Gpu(stream))
    }
}

/// `rcclHostStreamQuery` of `rccl.h`.
///
/// # Safety
/// Any argument is safe.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rcclHostStreamQuery(stream: Handle) -> c_int {
    let mut finished = true;
    let result =
        errors::guard("rcclHostStreamQuery", || STREAMS.get(stream)?.query().map(|answer| finished = answer));
    if finished { result } else { IN_PROGRESS }
}

export! {
    fn rcclHostStreamCreate (stream: *mut Handle) {
        // SAFETY: the header asks for a place to write.
        let output = unsafe { Output::new(stream, "stream") }?;
        let handle = handles::fresh();
        STREAMS.insert(handle, HostStream::new()?);
        output.set(handle);
        Ok(())
    }

    fn rcclHostStreamDestroy (stream: Handle) {
        STREAMS.remove(stream).map(drop)
    }

    fn rcclHostStreamSynchronize (stream: Handle) {
        STREAMS.get(stream)?.synchronize()
    }

    fn rcclHostStreamAddCallback (
        stream: Handle, callback: Option<unsafe extern "C" fn(*mut c_void, c_int)>, data: *mut c_void,
    ) {
        let (callback, data) = (callback.ok_or_else(|| Error::invalid_argument("callback is null"))?, data as usize);
        STREAMS.get(stream)?.callback(move |error| {
            let status = error.inspect(|error| errors::remember(error)).map_or(SUCCESS, errors::code);
            // SAFETY: the header says that the callback is called, with its data, on the stream's thread.
            unsafe { callback(data as *mut c_void, status) }
        })
    }
}
