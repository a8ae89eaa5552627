//! An outside program's view of the library and the GPU driver, written from their C headers.
//!
//! The C functions are wrapped as safe ones, although they take raw addresses: tests pass bad arguments on
//! purpose, every call is made in a forked child, and a child's crash is simply its test's verdict.

/// Declares functions that are looked up, on first use, in `$library` by the name that `$symbol!` gives.
macro_rules! imports {
    ($library:expr, $symbol:ident; $(
        $visibility:vis fn $name:ident $([$($spelling:literal),+])? ($($parameter:ident: $type:ty),*) -> $result:ty;
    )*) => {$(
        #[allow(non_snake_case, clippy::too_many_arguments, reason = "as in C")]
        $visibility fn $name($($parameter: $type),*) -> $result {
            static FUNCTION: std::sync::LazyLock<extern "C" fn($($type),*) -> $result> =
                // SAFETY: the type is the header's prototype, and the library is never closed.
                std::sync::LazyLock::new(|| *unsafe { $library.get($symbol!($name $($($spelling)+)?)) }.unwrap());
            FUNCTION($($parameter),*)
        }
    )*};
}

pub(crate) mod gpu;
mod memory;
pub(crate) mod nccl;
mod rank;

use std::ffi::OsStr;

use libloading::os::unix::{Library, RTLD_NOW};
pub(crate) use memory::{Buffer, Source};
pub(crate) use rank::Rank;

/// Loads a library, binding all its symbols at once.
pub(crate) fn open(name: impl AsRef<OsStr>) -> Library {
    // SAFETY: these libraries are made to be loaded by any program.
    unsafe { Library::open(Some(name.as_ref()), RTLD_NOW) }.unwrap()
}
