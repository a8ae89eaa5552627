//! Allocation, sharing, copies and fills.

use super::{In, Out, exports};
use crate::driver::{Call, Handle};
use crate::memory::{AccessDescription, AllocationProperties, Direction, GRANULARITY, IpcHandle, Origin};
use crate::status::{Result, Status, require};
use kernels::Address;

/// `hipDeviceMallocUncached`, the last of the kinds of memory that differ only in caching.
const UNCACHED: u32 = 3;

/// A `hipMemcpyKind`.
fn direction(kind: u32) -> Result<Direction> {
    let kinds =
        [Direction::ON_HOST, Direction::TO_DEVICE, Direction::TO_HOST, Direction::ON_DEVICES, Direction::ANY];
    kinds.get(kind as usize).copied().ok_or(Status::BAD_COPY_DIRECTION)
}

/// Defines the synchronous and the asynchronous copies in one direction.
macro_rules! copies {
    ($($direction:ident: $($vendor:ident $synchronous:ident $asynchronous:ident),+;)*) => {$(exports! {
        $($vendor $synchronous),+ (to: Address, from: Address, bytes: u64) => |call| {
            // SAFETY: the C caller's promise.
            unsafe { call.copy(to, from, bytes, Direction::$direction, None) }
        };
        $($vendor $asynchronous),+ (to: Address, from: Address, bytes: u64, stream: Handle) => |call| {
            // SAFETY: the C caller's promise.
            unsafe { call.copy(to, from, bytes, Direction::$direction, Some(stream)) }
        };
    })*};
}

copies! {
    TO_DEVICE: Cuda cuMemcpyHtoD_v2 cuMemcpyHtoDAsync_v2, Hip hipMemcpyHtoD hipMemcpyHtoDAsync;
    TO_HOST: Cuda cuMemcpyDtoH_v2 cuMemcpyDtoHAsync_v2, Hip hipMemcpyDtoH hipMemcpyDtoHAsync;
    ON_DEVICES: Cuda cuMemcpyDtoD_v2 cuMemcpyDtoDAsync_v2, Hip hipMemcpyDtoD hipMemcpyDtoDAsync;
    ANY: Cuda cuMemcpy cuMemcpyAsync;
}

fn memory_info(call: &mut Call, free: Out<u64>, total: Out<u64>) -> Result {
    let device = call.current()?;
    free.offer(call.free_bytes(device));
    total.offer(call.settings.memory);
    Ok(())
}

exports! {
    Cuda cuMemAlloc_v2, Hip hipMalloc (out: Out<Address>, bytes: u64) => |call| {
        out.put(call.allocate(bytes)?)
    };
    Hip hipExtMallocWithFlags (out: Out<Address>, bytes: u64, flags: u32) => |call| {
        require(flags <= UNCACHED, Status::INVALID_VALUE)?;
        out.put(call.allocate(bytes)?)
    };
    Cuda cuMemFree_v2, Hip hipFree (start: Address) => |call| call.free(start, Origin::Allocated);
    Cuda cuMemGetInfo_v2, Hip hipMemGetInfo (free: Out<u64>, total: Out<u64>) => |call| {
        memory_info(call, free, total)
    };

    Cuda cuMemAllocHost_v2 (out: Out<Address>, bytes: u64) => |call| out.put(call.allocate_pinned(bytes)?);
    Cuda cuMemHostAlloc, Hip hipHostMalloc (out: Out<Address>, bytes: u64, _flags: u32) => |call| {
        out.put(call.allocate_pinned(bytes)?)
    };
    Cuda cuMemFreeHost, Hip hipHostFree (start: Address) => |call| call.free(start, Origin::Pinned);
    Cuda cuMemHostRegister_v2, Hip hipHostRegister (at: Address, bytes: u64, flags: u32) => |call| {
        // SAFETY: the C caller's promise.
        unsafe { call.register(at, bytes, flags) }
    };
    Cuda cuMemHostUnregister, Hip hipHostUnregister (at: Address) => |call| call.unregister(at);
    Cuda cuMemHostGetDevicePointer_v2, Hip hipHostGetDevicePointer
    (out: Out<Address>, at: Address, flags: u32) => |call| {
        call.current()?;
        require(flags == 0, Status::INVALID_VALUE)?;
        out.put(call.pinned_address(at)?)
    };

    Hip hipIpcGetMemHandle (out: Out<IpcHandle>, at: Address) => |call| out.put(call.export_ipc(at)?);
    Hip hipIpcOpenMemHandle (out: Out<Address>, handle: IpcHandle, flags: u32) => |call| {
        out.put(call.open_ipc(handle, flags)?)
    };
    Hip hipIpcCloseMemHandle (start: Address) => |call| call.close_ipc(start);

    Cuda cuMemGetAllocationGranularity
    (out: Out<u64>, properties: In<AllocationProperties>, option: u32) => |call| {
        call.check_properties(properties.get(0)?)?;
        require(option <= 1, Status::INVALID_VALUE)?;
        out.put(GRANULARITY)
    };
    Cuda cuMemCreate
    (out: Out<Handle>, bytes: u64, properties: In<AllocationProperties>, flags: u64) => |call| {
        out.put(call.create_physical(bytes, properties.get(0)?, flags)?)
    };
    Cuda cuMemRelease (handle: Handle) => |call| call.release_physical(handle);
    Cuda cuMemExportToShareableHandle (out: Out<i32>, handle: Handle, kind: u32, flags: u64) => |call| {
        out.put(call.export_physical(handle, kind, flags)?)
    };
    Cuda cuMemImportFromShareableHandle (out: Out<Handle>, descriptor: usize, kind: u32) => |call| {
        out.put(call.import_physical(descriptor, kind)?)
    };
    Cuda cuMemAddressReserve
    (out: Out<Address>, bytes: u64, alignment: u64, _hint: Address, flags: u64) => |call| {
        out.put(call.reserve_addresses(bytes, alignment, flags)?)
    };
    Cuda cuMemAddressFree (start: Address, bytes: u64) => |call| call.free_addresses(start, bytes);
    Cuda cuMemMap (start: Address, bytes: u64, offset: u64, handle: Handle, flags: u64) => |call| {
        call.map(start, bytes, offset, handle, flags)
    };
    Cuda cuMemUnmap (start: Address, bytes: u64) => |call| call.unmap(start, bytes);
    Cuda cuMemSetAccess (start: Address, bytes: u64, access: In<AccessDescription>, count: usize) => |call| {
        require(count > 0, Status::INVALID_VALUE)?;
        (0..count).try_for_each(|index| call.set_access(start, bytes, access.get(index)?))
    };

    Hip hipMemcpy (to: Address, from: Address, bytes: u64, kind: u32) => |call| {
        // SAFETY: the C caller's promise.
        unsafe { call.copy(to, from, bytes, direction(kind)?, None) }
    };
    Hip hipMemcpyAsync (to: Address, from: Address, bytes: u64, kind: u32, stream: Handle) => |call| {
        // SAFETY: the C caller's promise.
        unsafe { call.copy(to, from, bytes, direction(kind)?, Some(stream)) }
    };
    Cuda cuMemsetD8_v2, Hip hipMemsetD8 (to: Address, byte: u8, bytes: u64) => |call| {
        call.fill(to, byte, bytes, None)
    };
    Cuda cuMemsetD8Async, Hip hipMemsetD8Async (to: Address, byte: u8, bytes: u64, stream: Handle) => |call| {
        call.fill(to, byte, bytes, Some(stream))
    };
    Hip hipMemset (to: Address, byte: i32, bytes: u64) => |call| call.fill(to, byte as u8, bytes, None);
    Hip hipMemsetAsync (to: Address, byte: i32, bytes: u64, stream: Handle) => |call| {
        call.fill(to, byte as u8, bytes, Some(stream))
    };
}
