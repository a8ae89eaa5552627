//! Initialization, errors, device queries and contexts.

use super::{LAST_HIP_ERROR, Out, enter, exports, initialize};
use crate::context;
use crate::driver::{Call, Handle};
use crate::module::MAX_THREADS_PER_BLOCK;
use crate::settings::Ordinal;
use crate::status::{Result, Status, require};
use std::ffi::c_char;

/// `sizeof(hipDeviceProp_tR0600)`.
const HIP_PROPERTIES_BYTES: usize = 1472;

/// Writes as much of `text` as fits, and a zero byte.
fn put_text(out: Out<u8>, capacity: i32, text: &str) -> Result {
    require(capacity > 0 && !out.0.is_null(), Status::INVALID_VALUE)?;
    let bytes = text.bytes().take(capacity as usize - 1).chain([0]);
    bytes.enumerate().try_for_each(|(index, byte)| Out(out.0.wrapping_add(index)).put(byte))
}

fn name(call: &Call) -> String {
    format!("Simulated {}", call.settings.architecture)
}

fn bus(device: Ordinal) -> u32 {
    0x10 + device as u32
}

fn uuid(device: Ordinal) -> [u8; 16] {
    format!("rccl-sim-{device:07}").into_bytes().try_into().expect("a device's number is short")
}

/// The attributes that the model has, by their numbers in `CUdevice_attribute` and `hipDeviceAttribute_t`.
fn attribute(call: &Call, device: Ordinal, attribute: i32) -> Result<u32> {
    let (settings, capability) = (call.settings, call.settings.compute_capability());
    let known = [
        (Some(1), Some(56), MAX_THREADS_PER_BLOCK),
        (Some(10), Some(87), if settings.architecture.starts_with("gfx9") { 64 } else { 32 }), // Warp size.
        (Some(16), Some(63), settings.multiprocessors),
        (Some(33), Some(67), bus(device)),
        (Some(75), None, capability / 10),
        (Some(76), None, capability % 10),
        (Some(102), None, 1), // Virtual memory management.
        (Some(103), None, 1), // POSIX descriptors as handles.
    ];
    let row = known.into_iter().find(|&(cuda, hip, _)| settings.vendor.pick(cuda, hip) == Some(attribute));
    row.map(|(.., value)| value).ok_or(Status::INVALID_VALUE)
}

fn hip_properties(call: &Call, device: Ordinal) -> [u8; HIP_PROPERTIES_BYTES] {
    let mut properties = [0; HIP_PROPERTIES_BYTES];
    let mut set = |offset: usize, value: &[u8]| properties[offset..][..value.len()].copy_from_slice(value);
    let architecture = &call.settings.architecture;
    let features = if architecture.starts_with("gfx9") { ":sramecc+:xnack-" } else { "" };
    set(0, name(call).as_bytes()); // name
    set(256, &uuid(device)); // uuid
    set(288, &call.settings.memory.to_ne_bytes()); // totalGlobalMem
    set(388, &call.settings.multiprocessors.to_ne_bytes()); // multiProcessorCount
    set(584, &bus(device).to_ne_bytes()); // pciBusID
    set(1160, format!("{architecture}{features}").as_bytes()); // gcnArchName
    properties
}

#[unsafe(no_mangle)]
extern "C" fn hipGetLastError() -> i32 {
    LAST_HIP_ERROR.take()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorName(status: i32) -> *const c_char {
    Status(status).name(crate::settings::Vendor::Hip).unwrap_or(c"hipErrorUnknown").as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorString(status: i32) -> *const c_char {
    hipGetErrorName(status)
}

exports! {
    Cuda cuInit, Hip hipInit (flags: u32) => |_| {
        require(flags == 0, Status::INVALID_VALUE)?;
        initialize(VENDOR).and_then(|_| enter(VENDOR)).map(drop)
    };
    Cuda cuGetErrorName, Cuda cuGetErrorString, Hip hipDrvGetErrorName
    (status: i32, out: Out<*const c_char>) => |_| {
        out.put(std::ptr::null())?;
        out.put(Status(status).name(VENDOR).ok_or(Status::INVALID_VALUE)?.as_ptr())
    };

    Cuda cuDeviceGetCount, Hip hipGetDeviceCount (out: Out<i32>) => |_| {
        out.put(0)?;
        out.put(enter(VENDOR)?.settings.devices as i32)
    };
    Cuda cuDeviceGet, Hip hipDeviceGet (out: Out<i32>, device: i32) => |call| {
        out.put(call.ordinal(device)? as i32)
    };
    Cuda cuDeviceGetName, Hip hipDeviceGetName (out: Out<u8>, capacity: i32, device: i32) => |call| {
        call.ordinal(device).and_then(|_| put_text(out, capacity, &name(call)))
    };
    Cuda cuDeviceGetPCIBusId, Hip hipDeviceGetPCIBusId (out: Out<u8>, capacity: i32, device: i32) => |call| {
        put_text(out, capacity, &format!("0000:{:02x}:00.0", bus(call.ordinal(device)?)))
    };
    Cuda cuDeviceGetUuid_v2, Hip hipDeviceGetUuid (out: Out<[u8; 16]>, device: i32) => |call| {
        out.put(uuid(call.ordinal(device)?))
    };
    Cuda cuDeviceGetAttribute, Hip hipDeviceGetAttribute (out: Out<u32>, which: i32, device: i32) => |call| {
        out.put(attribute(call, call.ordinal(device)?, which)?)
    };
    Hip hipGetDevicePropertiesR0600 (out: Out<[u8; HIP_PROPERTIES_BYTES]>, device: i32) => |call| {
        out.put(hip_properties(call, call.ordinal(device)?))
    };
    Cuda cuDeviceCanAccessPeer, Hip hipDeviceCanAccessPeer (out: Out<i32>, device: i32, peer: i32) => |call| {
        out.put(call.can_access_peer(device, peer)?.into())
    };
    Cuda cuCtxEnablePeerAccess (peer: Handle, flags: u32) => |call| {
        call.enable_peer(call.context_device(peer)?, flags)
    };
    Hip hipDeviceEnablePeerAccess (peer: i32, flags: u32) => |call| {
        call.enable_peer(call.ordinal(peer)?, flags)
    };

    Cuda cuDevicePrimaryCtxRetain (out: Out<Handle>, device: i32) => |call| {
        out.put(call.retain_context(device)?)
    };
    Cuda cuDevicePrimaryCtxRelease_v2 (device: i32) => |call| call.release_context(device);
    Cuda cuCtxGetCurrent (out: Out<Handle>) => |call| out.put(call.chosen().map_or(0, context::handle));
    Cuda cuCtxSetCurrent (context: Handle) => |call| call.set_context(context);
    Cuda cuCtxPushCurrent_v2 (context: Handle) => |call| call.push_context(context);
    Cuda cuCtxPopCurrent_v2 (out: Out<Handle>) => |call| call.pop_context().map(|context| out.offer(context));
    Cuda cuCtxGetDevice, Hip hipGetDevice (out: Out<i32>) => |call| {
        out.put(call.chosen().ok_or(Status::INVALID_CONTEXT)? as i32)
    };
    Hip hipSetDevice (device: i32) => |call| call.set_device(device);
    Cuda cuCtxSynchronize, Hip hipDeviceSynchronize () => |call| call.synchronize_device();
}
