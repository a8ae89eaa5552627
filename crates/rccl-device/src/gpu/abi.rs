//! The drivers' constants and layouts, each beside its C spelling for CUDA and for HIP.
//!
//! An empty spelling means that the vendor is never given that value. A test holds the rest against both
//! vendors' headers.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr;

macro_rules! constants {
    ($($name:ident: $type:ty = $value:literal, $cuda:literal | $hip:literal;)*) => {
        $(pub(super) const $name: $type = $value;)*

        #[cfg(test)]
        pub(super) const CONSTANTS: &[(i64, &str, &str)] = &[$(($value, $cuda, $hip)),*];
    };
}

constants! {
    SUCCESS: c_int = 0, "CUDA_SUCCESS" | "hipSuccess";
    STUB_LIBRARY: c_int = 34, "CUDA_ERROR_STUB_LIBRARY" | "";
    NO_DEVICE: c_int = 100, "CUDA_ERROR_NO_DEVICE" | "hipErrorNoDevice";
    MEMORY_FAULT: c_int = 214, "CUDA_ERROR_ECC_UNCORRECTABLE" | "hipErrorECCNotCorrectable";
    LINK_FAULT: c_int = 220, "CUDA_ERROR_NVLINK_UNCORRECTABLE" | "";
    CONTAINED_FAULT: c_int = 226, "CUDA_ERROR_CONTAINED" | "";
    LOSSY_QUERY: c_int = 402, "CUDA_ERROR_LOSSY_QUERY" | "";
    NOT_READY: c_int = 600, "CUDA_ERROR_NOT_READY" | "hipErrorNotReady";
    FIRST_CRASH: c_int = 700, "CUDA_ERROR_ILLEGAL_ADDRESS" | "hipErrorIllegalAddress";
    LAST_CRASH: c_int = 721, "CUDA_ERROR_TENSOR_MEMORY_LEAK" | "";
    PEER_ACCESS_ALREADY_ENABLED: c_int = 704, "" | "hipErrorPeerAccessAlreadyEnabled";

    CUDA_MULTIPROCESSORS: c_int = 16, "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT" | "";
    HIP_MULTIPROCESSORS: c_int = 63, "" | "hipDeviceAttributeMultiprocessorCount";
    CAPABILITY_MAJOR: c_int = 75, "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR" | "";
    CAPABILITY_MINOR: c_int = 76, "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR" | "";

    REGISTER_PORTABLE: c_uint = 1, "CU_MEMHOSTREGISTER_PORTABLE" | "hipHostRegisterPortable";
    REGISTER_MAPPED: c_uint = 2, "CU_MEMHOSTREGISTER_DEVICEMAP" | "hipHostRegisterMapped";
    ALLOCATE_UNCACHED: c_uint = 3, "" | "hipDeviceMallocUncached";
    IPC_ENABLE_PEER_ACCESS: c_uint = 1, "" | "hipIpcMemLazyEnablePeerAccess";
    ALLOCATION_PINNED: c_int = 1, "CU_MEM_ALLOCATION_TYPE_PINNED" | "";
    HANDLE_DESCRIPTOR: c_int = 1, "CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR" | "";
    LOCATION_DEVICE: c_int = 1, "CU_MEM_LOCATION_TYPE_DEVICE" | "";
    ACCESS_READ_WRITE: c_int = 3, "CU_MEM_ACCESS_FLAGS_PROT_READWRITE" | "";
    GRANULARITY_MINIMUM: c_int = 0, "CU_MEM_ALLOC_GRANULARITY_MINIMUM" | "";

    LEGACY_STREAM: usize = 1, "(size_t)CU_STREAM_LEGACY" | "(size_t)hipStreamLegacy";
    PER_THREAD_STREAM: usize = 2, "(size_t)CU_STREAM_PER_THREAD" | "(size_t)hipStreamPerThread";
    STREAM_NON_BLOCKING: c_uint = 1, "CU_STREAM_NON_BLOCKING" | "hipStreamNonBlocking";
    EVENT_WITHOUT_TIMING: c_uint = 2, "CU_EVENT_DISABLE_TIMING" | "hipEventDisableTiming";
    CAPTURE_THREAD_LOCAL: c_int = 1, "CU_STREAM_CAPTURE_MODE_THREAD_LOCAL" | "hipStreamCaptureModeThreadLocal";
    CAPTURE_RELAXED: c_int = 2, "CU_STREAM_CAPTURE_MODE_RELAXED" | "hipStreamCaptureModeRelaxed";
    NOT_CAPTURING: c_int = 0, "CU_STREAM_CAPTURE_STATUS_NONE" | "hipStreamCaptureStatusNone";
    CAPTURING: c_int = 1, "CU_STREAM_CAPTURE_STATUS_ACTIVE" | "hipStreamCaptureStatusActive";
    DEPENDENCIES_ADD: c_uint = 0, "CU_STREAM_ADD_CAPTURE_DEPENDENCIES" | "hipStreamAddCaptureDependencies";
    DEPENDENCIES_SET: c_uint = 1, "CU_STREAM_SET_CAPTURE_DEPENDENCIES" | "hipStreamSetCaptureDependencies";
}

/// A driver's context, stream, event, graph, node, module or function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct Handle(pub *mut c_void);

impl Handle {
    pub(super) const NULL: Self = Self(ptr::null_mut());
}

// SAFETY: only the driver looks behind a handle, and both drivers take theirs from any thread.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

/// `hipIpcMemHandle_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct IpcHandle(pub [u8; 64]);

/// `hipDeviceProp_tR0600`, the layout since HIP 6, which alone gives the architecture's name.
#[repr(C, align(8))]
pub(super) struct HipProperties {
    pub before: [u8; 1160],
    pub architecture: [u8; 256],
    pub after: [u8; 56],
}

/// `CUmemLocation`.
#[repr(C)]
pub(super) struct Location {
    pub kind: c_int,
    pub device: c_int,
}

/// `CUmemAllocationProp`.
#[repr(C)]
pub(super) struct AllocationProperties {
    pub kind: c_int,
    pub handle_types: c_int,
    pub location: Location,
    pub windows_metadata: usize,
    pub flags: [u8; 8],
}

/// `CUmemAccessDesc`.
#[repr(C)]
pub(super) struct AccessDescription {
    pub location: Location,
    pub flags: c_int,
}
