//! Every driver function that this library calls: its CUDA symbol, its HIP symbol and their common shape.
//!
//! An empty symbol means that the vendor's driver is never asked for that function. Every function returns a
//! status as a C `int`. A test holds each row against both vendors' headers.

use std::ffi::{c_char, c_int, c_uint, c_void};

use super::abi::{AccessDescription, AllocationProperties, Handle, HipProperties, IpcHandle};
use super::driver::{Driver, Symbol};
use crate::Result;

macro_rules! table {
    ($($function:ident = $cuda:literal | $hip:literal ($($parameter:ident: $type:ty),*);)*) => {
        #[expect(non_camel_case_types, reason = "each variant is named after its method")]
        enum Row { $($function),* }

        /// The rows' symbols, in order.
        pub(super) const SYMBOLS: &[Symbol] = &[$(Symbol {
            cuda: $cuda,
            hip: $hip,
            #[cfg(test)]
            parameters: &[$(<$type as super::headers::Parameter>::SHAPE),*],
        }),*];

        /// Each method is unsafe as the C function is: its pointers and handles must be valid for that call.
        #[allow(clippy::too_many_arguments, reason = "the vendors chose them")]
        impl Driver {$(
            pub(super) unsafe fn $function(&self, $($parameter: $type),*) -> Result<()> {
                let row = Row::$function as usize;
                // SAFETY: the address is that of this row's symbol, which has this row's prototype.
                let status = unsafe {
                    let function: unsafe extern "C" fn($($type),*) -> c_int =
                        std::mem::transmute(self.address(row)?);
                    function($($parameter),*)
                };
                self.check(row, status)
            }
        )*}
    };
}

impl Driver {
    /// Whether `row` is one of the functions that are called to explain another's failure.
    pub(super) fn describes_errors(row: usize) -> bool {
        row == Row::error_name as usize || row == Row::take_last_error as usize
    }
}

table! {
    init = "cuInit" | "" (flags: c_uint);
    error_name = "cuGetErrorName" | "hipDrvGetErrorName" (status: c_int, name: *mut *const c_char);
    take_last_error = "" | "hipGetLastError" ();

    device_count = "cuDeviceGetCount" | "hipGetDeviceCount" (count: *mut c_int);
    device_name = "cuDeviceGetName" | "hipDeviceGetName" (name: *mut c_char, capacity: c_int, device: c_int);
    device_uuid = "cuDeviceGetUuid_v2" | "hipDeviceGetUuid" (uuid: *mut [u8; 16], device: c_int);
    device_bus_id = "cuDeviceGetPCIBusId" | "hipDeviceGetPCIBusId"
        (id: *mut c_char, capacity: c_int, device: c_int);
    device_attribute = "cuDeviceGetAttribute" | "hipDeviceGetAttribute"
        (value: *mut c_int, attribute: c_int, device: c_int);
    device_properties = "" | "hipGetDevicePropertiesR0600" (properties: *mut HipProperties, device: c_int);
    can_access_peer = "cuDeviceCanAccessPeer" | "hipDeviceCanAccessPeer"
        (can: *mut c_int, device: c_int, peer: c_int);
    enable_peer_access = "" | "hipDeviceEnablePeerAccess" (peer: c_int, flags: c_uint);

    get_device = "cuCtxGetDevice" | "hipGetDevice" (device: *mut c_int);
    set_device = "" | "hipSetDevice" (device: c_int);
    retain_context = "cuDevicePrimaryCtxRetain" | "" (context: *mut Handle, device: c_int);
    get_context = "cuCtxGetCurrent" | "" (context: *mut Handle);
    set_context = "cuCtxSetCurrent" | "" (context: Handle);

    allocate = "cuMemAlloc_v2" | "hipMalloc" (address: *mut u64, bytes: usize);
    free = "cuMemFree_v2" | "hipFree" (address: u64);
    copy_to_device = "cuMemcpyHtoDAsync_v2" | "hipMemcpyHtoDAsync"
        (to: u64, from: *const c_void, bytes: usize, stream: Handle);
    copy_to_host = "cuMemcpyDtoHAsync_v2" | "hipMemcpyDtoHAsync"
        (to: *mut c_void, from: u64, bytes: usize, stream: Handle);
    fill = "cuMemsetD8Async" | "hipMemsetD8Async" (to: u64, value: u8, bytes: usize, stream: Handle);

    host_register = "cuMemHostRegister_v2" | "hipHostRegister" (start: *mut c_void, bytes: usize, flags: c_uint);
    host_unregister = "cuMemHostUnregister" | "hipHostUnregister" (start: *mut c_void);
    host_device_address = "cuMemHostGetDevicePointer_v2" | "hipHostGetDevicePointer"
        (address: *mut u64, start: *mut c_void, flags: c_uint);

    // Memory for peers on AMD: uncached, and shared by IPC handle.
    allocate_with_flags = "" | "hipExtMallocWithFlags" (address: *mut u64, bytes: usize, flags: c_uint);
    ipc_export = "" | "hipIpcGetMemHandle" (handle: *mut IpcHandle, address: u64);
    ipc_open = "" | "hipIpcOpenMemHandle" (address: *mut u64, handle: IpcHandle, flags: c_uint);
    ipc_close = "" | "hipIpcCloseMemHandle" (address: u64);

    // Memory for peers on NVIDIA: virtual memory management, shared by file descriptor.
    physical_granularity = "cuMemGetAllocationGranularity" | ""
        (granularity: *mut usize, properties: *const AllocationProperties, option: c_int);
    physical_create = "cuMemCreate" | ""
        (physical: *mut u64, bytes: usize, properties: *const AllocationProperties, flags: u64);
    physical_release = "cuMemRelease" | "" (physical: u64);
    physical_export = "cuMemExportToShareableHandle" | ""
        (descriptor: *mut c_void, physical: u64, handle_type: c_int, flags: u64);
    physical_import = "cuMemImportFromShareableHandle" | ""
        (physical: *mut u64, descriptor: *mut c_void, handle_type: c_int);
    range_reserve = "cuMemAddressReserve" | ""
        (address: *mut u64, bytes: usize, alignment: usize, hint: u64, flags: u64);
    range_free = "cuMemAddressFree" | "" (address: u64, bytes: usize);
    range_map = "cuMemMap" | "" (address: u64, bytes: usize, offset: usize, physical: u64, flags: u64);
    range_unmap = "cuMemUnmap" | "" (address: u64, bytes: usize);
    range_set_access = "cuMemSetAccess" | ""
        (address: u64, bytes: usize, access: *const AccessDescription, count: usize);

    stream_create = "cuStreamCreate" | "hipStreamCreateWithFlags" (stream: *mut Handle, flags: c_uint);
    stream_destroy = "cuStreamDestroy_v2" | "hipStreamDestroy" (stream: Handle);
    stream_synchronize = "cuStreamSynchronize" | "hipStreamSynchronize" (stream: Handle);
    stream_wait_event = "cuStreamWaitEvent" | "hipStreamWaitEvent" (stream: Handle, event: Handle, flags: c_uint);

    event_create = "cuEventCreate" | "hipEventCreateWithFlags" (event: *mut Handle, flags: c_uint);
    event_destroy = "cuEventDestroy_v2" | "hipEventDestroy" (event: Handle);
    event_record = "cuEventRecord" | "hipEventRecord" (event: Handle, stream: Handle);
    event_query = "cuEventQuery" | "hipEventQuery" (event: Handle);

    exchange_capture_mode = "cuThreadExchangeStreamCaptureMode" | "hipThreadExchangeStreamCaptureMode"
        (mode: *mut c_int);
    capture_info = "cuStreamGetCaptureInfo_v2" | "hipStreamGetCaptureInfo_v2" (
        stream: Handle, status: *mut c_int, id: *mut u64,
        graph: *mut Handle, nodes: *mut *const Handle, node_count: *mut usize
    );
    capture_follow = "cuStreamUpdateCaptureDependencies" | "hipStreamUpdateCaptureDependencies"
        (stream: Handle, nodes: *mut Handle, count: usize, flags: c_uint);
    capture_begin = "cuStreamBeginCapture_v2" | "hipStreamBeginCapture" (stream: Handle, mode: c_int);
    capture_end = "cuStreamEndCapture" | "hipStreamEndCapture" (stream: Handle, graph: *mut Handle);
    graph_add_wait = "cuGraphAddEventWaitNode" | "hipGraphAddEventWaitNode"
        (node: *mut Handle, graph: Handle, after: *const Handle, count: usize, event: Handle);
    graph_add_record = "cuGraphAddEventRecordNode" | "hipGraphAddEventRecordNode"
        (node: *mut Handle, graph: Handle, after: *const Handle, count: usize, event: Handle);
    graph_add_edges = "cuGraphAddDependencies" | "hipGraphAddDependencies"
        (graph: Handle, from: *const Handle, to: *const Handle, count: usize);
    graph_remove_edges = "cuGraphRemoveDependencies" | "hipGraphRemoveDependencies"
        (graph: Handle, from: *const Handle, to: *const Handle, count: usize);
    graph_instantiate = "cuGraphInstantiateWithFlags" | "hipGraphInstantiateWithFlags"
        (executable: *mut Handle, graph: Handle, flags: u64);
    graph_destroy = "cuGraphDestroy" | "hipGraphDestroy" (graph: Handle);
    executable_launch = "cuGraphLaunch" | "hipGraphLaunch" (executable: Handle, stream: Handle);
    executable_destroy = "cuGraphExecDestroy" | "hipGraphExecDestroy" (executable: Handle);

    module_load = "cuModuleLoadData" | "hipModuleLoadData" (module: *mut Handle, image: *const c_void);
    module_function = "cuModuleGetFunction" | "hipModuleGetFunction"
        (function: *mut Handle, module: Handle, name: *const c_char);
    occupancy = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
        | "hipModuleOccupancyMaxActiveBlocksPerMultiprocessor"
        (blocks: *mut c_int, function: Handle, lanes: c_int, dynamic_shared_bytes: usize);
    // `arguments` holds one pointer, to the kernel's array of words. `extra` is always null.
    launch = "cuLaunchKernel" | "hipModuleLaunchKernel" (
        function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint, dynamic_shared_bytes: c_uint,
        stream: Handle, arguments: *mut *mut c_void, extra: *mut *mut c_void
    );
}
