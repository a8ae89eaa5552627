//! The little of a GPU driver that a client needs: devices, memory, streams and graphs.
//!
//! Nothing here waits for a whole device, so one rank's calls never wait for another's kernels.

use std::sync::LazyLock;

use libloading::os::unix::Library;

use crate::rig::{Backend, pause, platform};

fn by_vendor<T>(cuda: T, hip: T) -> T {
    if platform().backend == Backend::Cuda { cuda } else { hip }
}

static DRIVER: LazyLock<Library> =
    LazyLock::new(|| super::open(by_vendor("libcuda.so.1", "libamdhip64.so.7")));

macro_rules! vendor_name {
    ($name:ident $cuda:literal $hip:literal) => {
        by_vendor($cuda, $hip)
    };
    ($name:ident) => {
        stringify!($name)
    };
}

#[repr(transparent)]
#[must_use]
struct Status(i32);

const NOT_READY: i32 = 600;
const STREAM_NON_BLOCKING: u32 = 1;

imports! {
    DRIVER, vendor_name;
    fn cuInit(flags: u32) -> Status;
    fn cuDevicePrimaryCtxRetain(context: *mut usize, device: i32) -> Status;
    fn cuCtxSetCurrent(context: usize) -> Status;
    fn hipSetDevice(device: i32) -> Status;
    fn hipGetDevicePropertiesR0600(properties: *mut [u64; 184], device: i32) -> Status;
    fn device_count["cuDeviceGetCount", "hipGetDeviceCount"](count: *mut i32) -> Status;
    fn get_device["cuCtxGetDevice", "hipGetDevice"](device: *mut i32) -> Status;
    fn memory_allocate["cuMemAlloc_v2", "hipMalloc"](address: *mut usize, bytes: usize) -> Status;
    fn copy_in["cuMemcpyHtoDAsync_v2", "hipMemcpyHtoDAsync"](
        to: usize, from: *const u8, bytes: usize, stream: usize) -> Status;
    fn copy_out["cuMemcpyDtoHAsync_v2", "hipMemcpyDtoHAsync"](
        to: *mut u8, from: usize, bytes: usize, stream: usize) -> Status;
    fn memory_set["cuMemsetD8Async", "hipMemsetD8Async"](to: usize, value: u8, bytes: usize, stream: usize) -> Status;
    fn stream_create["cuStreamCreate", "hipStreamCreateWithFlags"](stream: *mut usize, flags: u32) -> Status;
    fn stream_destroy["cuStreamDestroy_v2", "hipStreamDestroy"](stream: usize) -> Status;
    fn host_function["cuLaunchHostFunc", "hipLaunchHostFunc"](
        stream: usize, function: extern "C" fn(u64), data: u64) -> Status;
    fn stream_query["cuStreamQuery", "hipStreamQuery"](stream: usize) -> Status;
    fn stream_synchronize["cuStreamSynchronize", "hipStreamSynchronize"](stream: usize) -> Status;
    fn stream_wait["cuStreamWaitEvent", "hipStreamWaitEvent"](stream: usize, event: usize, flags: u32) -> Status;
    fn event_create["cuEventCreate", "hipEventCreateWithFlags"](event: *mut usize, flags: u32) -> Status;
    fn event_record["cuEventRecord", "hipEventRecord"](event: usize, stream: usize) -> Status;
    fn capture_begin["cuStreamBeginCapture_v2", "hipStreamBeginCapture"](stream: usize, mode: i32) -> Status;
    fn capture_end["cuStreamEndCapture", "hipStreamEndCapture"](stream: usize, graph: *mut usize) -> Status;
    fn graph_instantiate["cuGraphInstantiateWithFlags", "hipGraphInstantiateWithFlags"](
        executable: *mut usize, graph: usize, flags: u64) -> Status;
    fn graph_edges["cuGraphGetEdges", "hipGraphGetEdges"](
        graph: usize, from: usize, to: usize, count: *mut usize) -> Status;
    fn graph_destroy["cuGraphDestroy", "hipGraphDestroy"](graph: usize) -> Status;
    fn graph_launch["cuGraphLaunch", "hipGraphLaunch"](executable: usize, stream: usize) -> Status;
}

impl Status {
    #[track_caller]
    fn succeeds(self) {
        assert_eq!(self.0, 0, "the GPU driver failed");
    }
}

#[track_caller]
fn answer<T: Default>(query: impl FnOnce(*mut T) -> Status) -> T {
    let mut value = T::default();
    query(&mut value).succeeds();
    value
}

/// The device of a rank: ranks take the devices in turn. On the host it is 0.
pub(crate) fn device_of(rank: usize) -> i32 {
    static DEVICES: LazyLock<i32> = LazyLock::new(|| {
        if platform().backend == Backend::Cuda {
            cuInit(0).succeeds();
        }
        answer(device_count)
    });
    if platform().is_gpu() { rank as i32 % *DEVICES } else { 0 }
}

/// Makes the device of `rank` this thread's current one. On the host there is nothing to choose.
pub(crate) fn select(rank: usize) {
    let device = device_of(rank);
    match platform().backend {
        Backend::Host => (),
        Backend::Hip => hipSetDevice(device).succeeds(),
        Backend::Cuda => {
            cuCtxSetCurrent(answer(|context| cuDevicePrimaryCtxRetain(context, device))).succeeds()
        }
    }
}

pub(crate) fn current_device() -> i32 {
    answer(get_device)
}

/// Whether the device of `rank` is a gfx942, whose 8-bit floats are FNUZ.
pub(crate) fn is_gfx942(rank: usize) -> bool {
    /// Where `gcnArchName` is in `hipDeviceProp_t`, in words.
    const NAME: usize = 1160 / 8;
    let mut properties = [0; 184];
    if platform().backend == Backend::Hip {
        hipGetDevicePropertiesR0600(&mut properties, device_of(rank)).succeeds();
    }
    properties[NAME].to_le_bytes().starts_with(b"gfx942")
}

/// Device memory that lasts as long as the process.
pub(super) fn allocate(bytes: usize) -> usize {
    answer(|address| memory_allocate(address, bytes))
}

pub(crate) fn new_stream() -> usize {
    answer(|stream| stream_create(stream, STREAM_NON_BLOCKING))
}

pub(crate) fn destroy_stream(stream: usize) {
    stream_destroy(stream).succeeds();
}

/// Makes what is queued on `then` from now on wait for what is on `first` now.
pub(crate) fn order(first: usize, then: usize) {
    let event = answer(|event| event_create(event, 0));
    event_record(event, first).succeeds();
    stream_wait(then, event, 0).succeeds();
}

/// Holds back what is queued on the stream from now on.
pub(crate) fn delay(stream: usize, milliseconds: u64) {
    extern "C" fn sleep(milliseconds: u64) {
        pause(milliseconds);
    }
    host_function(stream, sleep, milliseconds).succeeds();
}

pub(super) fn write(to: usize, bytes: &[u8], stream: usize) {
    copy_in(to, bytes.as_ptr(), bytes.len(), stream).succeeds();
    synchronize(stream);
}

pub(crate) fn read(from: usize, length: usize, stream: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    copy_out(bytes.as_mut_ptr(), from, length, stream).succeeds();
    synchronize(stream);
    bytes
}

/// Queues the filling of a range, and does not wait for it.
pub(crate) fn fill(to: usize, value: u8, bytes: usize, stream: usize) {
    memory_set(to, value, bytes, stream).succeeds();
}

pub(crate) fn is_idle(stream: usize) -> bool {
    match stream_query(stream) {
        Status(NOT_READY) => false,
        status => {
            status.succeeds();
            true
        }
    }
}

pub(crate) fn synchronize(stream: usize) {
    stream_synchronize(stream).succeeds();
}

/// Whose unsafe calls a capture forbids.
#[derive(Clone, Copy)]
pub(crate) enum CaptureMode {
    Global,
    ThreadLocal,
}

pub(crate) fn begin_capture(stream: usize, mode: CaptureMode) {
    capture_begin(stream, mode as i32).succeeds();
}

/// Ends the capture of each stream, and gives their executable graphs.
pub(crate) fn end_captures(streams: &[usize]) -> Vec<usize> {
    let graphs: Vec<_> = streams.iter().map(|&stream| answer(|graph| capture_end(stream, graph))).collect();
    let instantiate = |graph| {
        let executable = answer(|executable| graph_instantiate(executable, graph, 0));
        graph_destroy(graph).succeeds();
        executable
    };
    graphs.into_iter().map(instantiate).collect()
}

/// Ends a capture, and gives only the number of edges in its graph.
pub(crate) fn count_captured_edges(stream: usize) -> usize {
    let graph = answer(|graph| capture_end(stream, graph));
    answer(|count| graph_edges(graph, 0, 0, count))
}

pub(crate) fn launch(executable: usize, stream: usize) {
    graph_launch(executable, stream).succeeds();
}
