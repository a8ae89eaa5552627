//! The functions of `rccl.h`. Buffers and streams are plain addresses, since they may be a GPU's.

use std::ffi::{CStr, c_char, c_void};
use std::sync::LazyLock;

use libloading::os::unix::Library;

use crate::rig::{Slot, platform};

/// `ncclResult_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
#[must_use]
pub(crate) struct Status(pub i32);

pub(crate) const SUCCESS: Status = Status(0);
pub(crate) const DEVICE_ERROR: Status = Status(1);
pub(crate) const SYSTEM_ERROR: Status = Status(2);
pub(crate) const INVALID_ARGUMENT: Status = Status(4);
pub(crate) const INVALID_USAGE: Status = Status(5);
pub(crate) const REMOTE_ERROR: Status = Status(6);
pub(crate) const IN_PROGRESS: Status = Status(7);
pub(crate) const TIMEOUT: Status = Status(8);

/// `ncclFloat32`.
pub(crate) const FLOAT: i32 = 7;
/// `ncclSum`.
pub(crate) const SUM: i32 = 0;

/// `ncclComm_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Comm(pub usize);

/// `ncclUniqueId`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct UniqueId(pub [u8; 128]);

/// The library under test.
pub(crate) static LIBRARY: LazyLock<Library> =
    LazyLock::new(|| super::open(platform().library("librccl.so")));

macro_rules! own_name {
    ($name:ident) => {
        stringify!($name)
    };
}

imports! {
    LIBRARY, own_name;
    pub(crate) fn ncclGetVersion(version: *mut i32) -> Status;
    pub(crate) fn ncclGetErrorString(status: Status) -> *const c_char;
    fn ncclGetLastError(comm: Comm) -> *const c_char;
    pub(crate) fn ncclCommGetAsyncError(comm: Comm, status: *mut Status) -> Status;

    pub(crate) fn ncclGetUniqueId(id: *mut UniqueId) -> Status;
    pub(crate) fn ncclCommInitRank(comm: *mut Comm, ranks: i32, id: UniqueId, rank: i32) -> Status;
    pub(crate) fn ncclCommInitRankConfig(
        comm: *mut Comm, ranks: i32, id: UniqueId, rank: i32, config: *const c_void) -> Status;
    pub(crate) fn ncclCommInitAll(comms: *mut Comm, ranks: i32, devices: *const i32) -> Status;
    pub(crate) fn ncclCommFinalize(comm: Comm) -> Status;
    pub(crate) fn ncclCommDestroy(comm: Comm) -> Status;
    pub(crate) fn ncclCommAbort(comm: Comm) -> Status;
    pub(crate) fn ncclCommCount(comm: Comm, count: *mut i32) -> Status;
    pub(crate) fn ncclCommUserRank(comm: Comm, rank: *mut i32) -> Status;
    pub(crate) fn ncclCommCuDevice(comm: Comm, device: *mut i32) -> Status;

    pub(crate) fn ncclMemAlloc(address: *mut usize, bytes: usize) -> Status;
    pub(crate) fn ncclMemFree(address: usize) -> Status;
    pub(crate) fn ncclRedOpCreatePreMulSum(
        operator: *mut i32, scalar: usize, data_type: i32, residence: i32, comm: Comm) -> Status;
    pub(crate) fn ncclRedOpDestroy(operator: i32, comm: Comm) -> Status;

    pub(crate) fn ncclAllReduce(
        from: usize, to: usize, count: usize, data_type: i32, operator: i32, comm: Comm, stream: usize) -> Status;
    pub(crate) fn ncclAllReduceWithBias(
        from: usize, to: usize, count: usize, data_type: i32, operator: i32, comm: Comm, stream: usize,
        bias: usize) -> Status;
    pub(crate) fn ncclReduce(
        from: usize, to: usize, count: usize, data_type: i32, operator: i32, root: i32, comm: Comm,
        stream: usize) -> Status;
    pub(crate) fn ncclReduceScatter(
        from: usize, to: usize, count: usize, data_type: i32, operator: i32, comm: Comm, stream: usize) -> Status;
    pub(crate) fn ncclBroadcast(
        from: usize, to: usize, count: usize, data_type: i32, root: i32, comm: Comm, stream: usize) -> Status;
    pub(crate) fn ncclBcast(
        buffer: usize, count: usize, data_type: i32, root: i32, comm: Comm, stream: usize) -> Status;
    pub(crate) fn ncclAllGather(
        from: usize, to: usize, count: usize, data_type: i32, comm: Comm, stream: usize) -> Status;
    pub(crate) fn ncclGather(
        from: usize, to: usize, count: usize, data_type: i32, root: i32, comm: Comm, stream: usize) -> Status;
    pub(crate) fn ncclScatter(
        from: usize, to: usize, count: usize, data_type: i32, root: i32, comm: Comm, stream: usize) -> Status;
    pub(crate) fn ncclAlltoAll(
        from: usize, to: usize, count: usize, data_type: i32, comm: Comm, stream: usize) -> Status;
    pub(crate) fn ncclAlltoAllv(
        from: usize, send_counts: *const usize, send_offsets: *const usize,
        to: usize, receive_counts: *const usize, receive_offsets: *const usize,
        data_type: i32, comm: Comm, stream: usize) -> Status;
    pub(crate) fn ncclSend(from: usize, count: usize, data_type: i32, peer: i32, comm: Comm, stream: usize) -> Status;
    pub(crate) fn ncclRecv(to: usize, count: usize, data_type: i32, peer: i32, comm: Comm, stream: usize) -> Status;
    pub(crate) fn ncclGroupStart() -> Status;
    pub(crate) fn ncclGroupEnd() -> Status;

    pub(crate) fn rcclSetBackend(backend: i32) -> Status;
    pub(crate) fn rcclCommGetBackend(comm: Comm, backend: *mut i32) -> Status;
    pub(crate) fn rcclGetLaunchInfo(id: *mut UniqueId, rank: *mut i32, ranks: *mut i32) -> Status;
    pub(crate) fn rcclHostStreamCreate(stream: *mut usize) -> Status;
    pub(crate) fn rcclHostStreamDestroy(stream: usize) -> Status;
    pub(crate) fn rcclHostStreamSynchronize(stream: usize) -> Status;
    pub(crate) fn rcclHostStreamQuery(stream: usize) -> Status;
    pub(crate) fn rcclHostStreamAddCallback(
        stream: usize, callback: Option<extern "C" fn(usize, Status)>, data: usize) -> Status;
}

impl Status {
    #[track_caller]
    pub(crate) fn succeeds(self) {
        assert_eq!(self, SUCCESS, "{}", Comm::NULL.last_error());
    }

    /// Requires this to be `expected`, and the process's last error to hold each of `words`.
    #[track_caller]
    pub(crate) fn fails(self, expected: Self, words: &[&str]) {
        self.fails_on(Comm::NULL, expected, words);
    }

    /// Requires this to be `expected`, and the last error of `comm` to hold each of `words`.
    #[track_caller]
    pub(crate) fn fails_on(self, comm: Comm, expected: Self, words: &[&str]) {
        let message = comm.last_error();
        assert_eq!(self, expected, "last error: {message:?}");
        assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
    }

    /// This error, or else the result of `next`.
    pub(crate) fn and_then(self, next: impl FnOnce() -> Self) -> Self {
        if self == SUCCESS { next() } else { self }
    }
}

impl Comm {
    pub(crate) const NULL: Self = Self(0);

    pub(crate) fn last_error(self) -> String {
        text(ncclGetLastError(self))
    }

    pub(crate) fn async_error(self) -> Status {
        let mut status = Status(-1);
        ncclCommGetAsyncError(self, &mut status).succeeds();
        status
    }
}

/// Copies a string that the library returned.
pub(crate) fn text(string: *const c_char) -> String {
    assert!(!string.is_null());
    // SAFETY: the library returns C strings that last at least until our next call.
    unsafe { CStr::from_ptr(string) }.to_str().unwrap().to_owned()
}

/// The number that `query` writes.
#[track_caller]
pub(crate) fn answer<T: Default>(query: impl FnOnce(*mut T) -> Status) -> T {
    let mut value = T::default();
    query(&mut value).succeeds();
    value
}

pub(crate) fn new_id() -> UniqueId {
    let mut id = UniqueId([0; 128]);
    ncclGetUniqueId(&mut id).succeeds();
    id
}

/// The id that the one `maker` among the callers has made.
pub(crate) fn share_id(slot: &Slot<UniqueId>, maker: bool) -> UniqueId {
    if maker {
        slot.set(new_id());
    }
    slot.wait()
}

/// Makes `calls` in a group, and gives the result of its end.
pub(crate) fn group(calls: impl FnOnce()) -> Status {
    group_if(true, calls)
}

/// [`group`] if `wanted`, else just the `calls`.
pub(crate) fn group_if(wanted: bool, calls: impl FnOnce()) -> Status {
    if wanted {
        ncclGroupStart().succeeds();
    }
    calls();
    if wanted { ncclGroupEnd() } else { SUCCESS }
}
