//! The NCCL entry points that the command calls: this build's own, or those of any library given by path.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use libloading::os::unix::{self, RTLD_LOCAL, RTLD_NOW};
use rccl::ncclUniqueId;

/// A communicator, a stream or a buffer that is written.
pub(crate) type Pointer = *mut c_void;
type Input = *const c_void;

/// `ncclSuccess`.
const SUCCESS: c_int = 0;

macro_rules! entry_points {
    ($($name:ident($($parameter:ident: $type:ty),*);)*) => {
        /// A table of entry points. One that a library lacks is an error only when it is called.
        #[expect(non_snake_case, reason = "they keep their C names")]
        pub(crate) struct Library {
            /// The path, or `built-in`.
            pub(crate) name: String,
            $($name: Option<unsafe extern "C" fn($($type),*) -> c_int>,)*
            error_string: unsafe extern "C" fn(c_int) -> *const c_char,
            last_error: Option<unsafe extern "C" fn(Pointer) -> *const c_char>,
        }

        /// Each method is unsafe as the C function is: its pointers and handles must be valid for that call.
        #[expect(non_snake_case, clippy::too_many_arguments, reason = "they keep their C names and shapes")]
        impl Library {
            /// The code of `librccl.so`, linked into the command.
            pub(crate) fn built_in() -> Self {
                Self {
                    name: "built-in".into(),
                    $($name: Some(rccl::$name),)*
                    error_string: rccl::ncclGetErrorString,
                    last_error: Some(rccl::ncclGetLastError),
                }
            }

            /// Loads a library, for the rest of the process's life.
            pub(crate) fn open(path: &Path) -> Result<Self> {
                let name = path.display().to_string();
                // SAFETY: the user vouches that this is an NCCL library, so its symbols have NCCL's
                // prototypes. It is never closed, so they stay valid.
                unsafe {
                    let library = unix::Library::open(Some(path), RTLD_NOW | RTLD_LOCAL)
                        .with_context(|| format!("cannot load {name}"))?;
                    let library = Box::leak(Box::new(library));
                    Ok(Self {
                        $($name: library.get(stringify!($name)).ok().map(|symbol| *symbol),)*
                        error_string: *library
                            .get("ncclGetErrorString")
                            .with_context(|| format!("{name} is not an NCCL library"))?,
                        last_error: library.get("ncclGetLastError").ok().map(|symbol| *symbol),
                        name,
                    })
                }
            }

            $(#[inline]
            pub(crate) unsafe fn $name(&self, $($parameter: $type),*) -> Result<()> {
                let Some(function) = self.$name else { bail!("{} has no {}", self.name, stringify!($name)) };
                // SAFETY: the caller keeps the C function's contract.
                self.check(stringify!($name), unsafe { function($($parameter),*) })
            })*
        }
    };
}

entry_points! {
    ncclGetVersion(version: *mut c_int);
    ncclGetUniqueId(id: *mut ncclUniqueId);
    ncclCommInitRank(communicator: *mut Pointer, ranks: c_int, id: ncclUniqueId, rank: c_int);
    ncclCommDestroy(communicator: Pointer);
    ncclCommGetAsyncError(communicator: Pointer, result: *mut c_int);
    ncclMemAlloc(buffer: *mut Pointer, bytes: usize);
    ncclMemFree(buffer: Pointer);
    ncclGroupStart();
    ncclGroupEnd();
    rcclSetBackend(backend: c_int);
    rcclGetLaunchInfo(id: *mut ncclUniqueId, rank: *mut c_int, ranks: *mut c_int);

    ncclAllReduce(from: Input, to: Pointer, count: usize, element: c_int, operator: c_int,
        communicator: Pointer, stream: Pointer);
    ncclAllReduceWithBias(from: Input, to: Pointer, count: usize, element: c_int, operator: c_int,
        communicator: Pointer, stream: Pointer, bias: Input);
    ncclReduce(from: Input, to: Pointer, count: usize, element: c_int, operator: c_int, root: c_int,
        communicator: Pointer, stream: Pointer);
    ncclReduceScatter(from: Input, to: Pointer, count: usize, element: c_int, operator: c_int,
        communicator: Pointer, stream: Pointer);
    ncclBroadcast(from: Input, to: Pointer, count: usize, element: c_int, root: c_int,
        communicator: Pointer, stream: Pointer);
    ncclGather(from: Input, to: Pointer, count: usize, element: c_int, root: c_int,
        communicator: Pointer, stream: Pointer);
    ncclScatter(from: Input, to: Pointer, count: usize, element: c_int, root: c_int,
        communicator: Pointer, stream: Pointer);
    ncclAllGather(from: Input, to: Pointer, count: usize, element: c_int, communicator: Pointer, stream: Pointer);
    ncclAlltoAll(from: Input, to: Pointer, count: usize, element: c_int, communicator: Pointer, stream: Pointer);
    ncclAlltoAllv(from: Input, send_counts: *const usize, send_offsets: *const usize,
        to: Pointer, receive_counts: *const usize, receive_offsets: *const usize,
        element: c_int, communicator: Pointer, stream: Pointer);
    ncclSend(from: Input, count: usize, element: c_int, peer: c_int, communicator: Pointer, stream: Pointer);
    ncclRecv(to: Pointer, count: usize, element: c_int, peer: c_int, communicator: Pointer, stream: Pointer);
}

impl Library {
    /// Whether this is a build of this project, with its extensions and its promises.
    pub(crate) fn is_ours(&self) -> bool {
        self.rcclSetBackend.is_some()
    }

    /// The NCCL version that the library reports, such as `2.31.2`.
    pub(crate) fn version(&self) -> Result<String> {
        let mut code = 0;
        // SAFETY: the pointer is to a local.
        unsafe { self.ncclGetVersion(&mut code) }?;
        Ok(format!("{}.{}.{}", code / 10000, code / 100 % 100, code % 100))
    }

    /// A new id, whose rendezvous this process serves.
    pub(crate) fn unique_id(&self) -> Result<[u8; 128]> {
        let mut id = ncclUniqueId { internal: [0; 128] };
        // SAFETY: the pointer is to a local.
        unsafe { self.ncclGetUniqueId(&mut id) }?;
        Ok(id.internal)
    }

    /// Turns the result of `call` into an error with the library's own explanation.
    #[inline]
    pub(crate) fn check(&self, call: &str, result: c_int) -> Result<()> {
        if result == SUCCESS { Ok(()) } else { Err(self.explain(call, result)) }
    }

    #[cold]
    fn explain(&self, call: &str, result: c_int) -> anyhow::Error {
        // SAFETY: both functions take any result and a null communicator, and return null or a C string.
        let texts: Vec<_> = unsafe {
            [Some((self.error_string)(result)), self.last_error.map(|last| last(std::ptr::null_mut()))]
                .into_iter()
                .flatten()
                .filter(|text| !text.is_null() && **text != 0)
                .map(|text| CStr::from_ptr(text).to_string_lossy())
                .collect()
        };
        anyhow!("{call} failed: {}", texts.join(": "))
    }
}
