//! Streams, events, graphs and kernels.

use super::{In, Out, exports};
use crate::capture::{Action, exchange_mode};
use crate::driver::Handle;
use crate::module::{LaunchRequest, MAX_THREADS_PER_BLOCK};
use crate::status::{Status, require};
use crate::tasks::{HostFunction, Work};
use std::ffi::{CStr, c_char};

exports! {
    Cuda cuStreamCreate, Hip hipStreamCreateWithFlags (out: Out<Handle>, flags: u32) => |call| {
        out.put(call.create_stream(flags)?)
    };
    Hip hipStreamCreate (out: Out<Handle>) => |call| out.put(call.create_stream(0)?);
    Cuda cuStreamDestroy_v2, Hip hipStreamDestroy (stream: Handle) => |call| call.destroy_stream(stream);
    Cuda cuStreamQuery, Hip hipStreamQuery (stream: Handle) => |call| call.query_stream(stream);
    Cuda cuStreamSynchronize, Hip hipStreamSynchronize (stream: Handle) => |call| {
        call.synchronize_stream(stream)
    };
    Cuda cuStreamWaitEvent, Hip hipStreamWaitEvent (stream: Handle, event: Handle, flags: u32) => |call| {
        call.wait_event(stream, event, flags)
    };
    Cuda cuLaunchHostFunc, Hip hipLaunchHostFunc
    (stream: Handle, function: Option<unsafe extern "C" fn(usize)>, data: usize) => |call| {
        let function = function.ok_or(Status::INVALID_VALUE)?;
        call.enqueue(stream, Work::Host(HostFunction { function, data }))
    };

    Cuda cuEventCreate, Hip hipEventCreateWithFlags (out: Out<Handle>, flags: u32) => |call| {
        out.put(call.create_event(flags)?)
    };
    Hip hipEventCreate (out: Out<Handle>) => |call| out.put(call.create_event(0)?);
    Cuda cuEventDestroy_v2, Hip hipEventDestroy (event: Handle) => |call| call.events.remove(event).map(drop);
    Cuda cuEventRecord, Hip hipEventRecord (event: Handle, stream: Handle) => |call| {
        call.record_event(event, stream, 0)
    };
    Cuda cuEventRecordWithFlags, Hip hipEventRecordWithFlags
    (event: Handle, stream: Handle, flags: u32) => |call| {
        call.record_event(event, stream, flags)
    };
    Cuda cuEventQuery, Hip hipEventQuery (event: Handle) => |call| call.query_event(event);
    Cuda cuEventSynchronize, Hip hipEventSynchronize (event: Handle) => |call| call.synchronize_event(event);
    Cuda cuEventElapsedTime, Cuda cuEventElapsedTime_v2, Hip hipEventElapsedTime
    (out: Out<f32>, start: Handle, end: Handle) => |call| out.put(call.elapsed_milliseconds(start, end)?);

    Cuda cuThreadExchangeStreamCaptureMode, Hip hipThreadExchangeStreamCaptureMode
    (mode: Out<u32>) => |_call| {
        mode.put(exchange_mode(In(mode.0).get(0)?)?)
    };
    Cuda cuStreamBeginCapture_v2, Hip hipStreamBeginCapture (stream: Handle, mode: u32) => |call| {
        call.begin_capture(stream, mode)
    };
    Cuda cuStreamEndCapture, Hip hipStreamEndCapture (stream: Handle, out: Out<Handle>) => |call| {
        out.offer(0);
        out.put(call.end_capture(stream)?)
    };
    Cuda cuStreamIsCapturing, Hip hipStreamIsCapturing (stream: Handle, out: Out<u32>) => |call| {
        out.put(call.capture_status(stream)?.0)
    };
    Cuda cuStreamGetCaptureInfo_v2, Hip hipStreamGetCaptureInfo_v2
    (
        stream: Handle, out: Out<u32>, id_out: Out<u64>,
        graph: Out<Handle>, nodes: Out<*const Handle>, count: Out<usize>
    ) => |call| {
        let (status, id) = call.capture_status(stream)?;
        id_out.offer(id);
        graph.offer(id as Handle);
        if let Ok(tail) = call.tail(stream) {
            nodes.offer(tail.as_ptr());
            count.offer(tail.len());
        }
        out.put(status)
    };
    Cuda cuStreamUpdateCaptureDependencies, Hip hipStreamUpdateCaptureDependencies
    (stream: Handle, nodes: In<Handle>, count: usize, flags: u32) => |call| {
        call.follow(stream, &nodes.list(count)?, flags)
    };
    Cuda cuGraphAddEventWaitNode, Hip hipGraphAddEventWaitNode
    (out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, event: Handle) => |call| {
        out.put(call.add_event_node(graph, &after.list(count)?, event, Action::Await)?)
    };
    Cuda cuGraphAddEventRecordNode, Hip hipGraphAddEventRecordNode
    (out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, event: Handle) => |call| {
        out.put(call.add_event_node(graph, &after.list(count)?, event, Action::Record)?)
    };
    Cuda cuGraphAddDependencies, Hip hipGraphAddDependencies
    (graph: Handle, from: In<Handle>, to: In<Handle>, count: usize) => |call| {
        (0..count).try_for_each(|at| call.set_edge(graph, from.get(at)?, to.get(at)?, true))
    };
    Cuda cuGraphRemoveDependencies, Hip hipGraphRemoveDependencies
    (graph: Handle, from: In<Handle>, to: In<Handle>, count: usize) => |call| {
        (0..count).try_for_each(|at| call.set_edge(graph, from.get(at)?, to.get(at)?, false))
    };
    // It only counts them.
    Cuda cuGraphGetEdges, Hip hipGraphGetEdges (graph: Handle, from: usize, to: usize, out: Out<usize>) => |call| {
        require([from, to] == [0; 2], Status::NOT_SUPPORTED)?;
        out.put(call.graphs.get(graph)?.iter().map(|node| node.after.len()).sum())
    };
    Cuda cuGraphInstantiateWithFlags, Hip hipGraphInstantiateWithFlags
    (out: Out<Handle>, graph: Handle, flags: u64) => |call| {
        require(flags == 0, Status::NOT_SUPPORTED)?;
        out.put(call.instantiate(graph)?)
    };
    Hip hipGraphInstantiate
    (out: Out<Handle>, graph: Handle, _node: usize, _log: usize, _capacity: usize) => |call| {
        out.put(call.instantiate(graph)?)
    };
    Cuda cuGraphLaunch, Hip hipGraphLaunch (graph: Handle, stream: Handle) => |call| {
        call.launch_graph(graph, stream)
    };
    Cuda cuGraphDestroy, Hip hipGraphDestroy (graph: Handle) => |call| {
        call.graphs.remove(graph).map(drop).or(Err(Status::INVALID_VALUE))
    };
    Cuda cuGraphExecDestroy, Hip hipGraphExecDestroy (graph: Handle) => |call| {
        call.executables.remove(graph).map(drop).or(Err(Status::INVALID_VALUE))
    };

    Cuda cuModuleLoadData, Hip hipModuleLoadData (out: Out<Handle>, image: *const u8) => |call| {
        // SAFETY: the C caller's promise.
        out.put(unsafe { call.load_module(image) }?)
    };
    Cuda cuModuleUnload, Hip hipModuleUnload (module: Handle) => |call| call.unload_module(module);
    Cuda cuModuleGetFunction, Hip hipModuleGetFunction
    (out: Out<Handle>, module: Handle, name: *const c_char) => |call| {
        require(!name.is_null(), Status::INVALID_VALUE)?;
        // SAFETY: the C caller's promise.
        out.put(call.find_function(module, unsafe { CStr::from_ptr(name) }.to_bytes())?)
    };
    // A multiprocessor holds one block, whatever its size.
    Cuda cuOccupancyMaxActiveBlocksPerMultiprocessor, Hip hipModuleOccupancyMaxActiveBlocksPerMultiprocessor
    (out: Out<i32>, function: Handle, threads: u32, _dynamic_shared_bytes: usize) => |call| {
        call.current()?;
        call.functions.get(function)?;
        require(threads > 0, Status::INVALID_VALUE)?;
        out.put((threads <= MAX_THREADS_PER_BLOCK).into())
    };
    Cuda cuLaunchKernel, Hip hipModuleLaunchKernel (
        function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
        dynamic_shared_bytes: u32, stream: Handle, parameters: *const *const u64, extra: *const usize
    ) => |call| {
        let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
        let request =
            LaunchRequest { function, grid, block, dynamic_shared_bytes, stream, parameters, extra };
        // SAFETY: the C caller's promise.
        unsafe { call.launch(&request) }
    };
}
