//! The collectives, and send and receive.

use std::ffi::{c_int, c_void};
use std::slice;

use rccl_core::{Call, DataType, Result};

use crate::arguments::{self, Handle, natural, present};
use crate::groups::Pending;
use crate::handles::Entry;
use crate::streams;
use crate::thread::{self, Recent};

type In = *const c_void;
type Out = *mut c_void;

/// Runs or queues the call that `describe` makes, or adds it to the open group.
///
/// Only exported functions call this, and their callers vouch for the buffers and the stream.
#[inline(always)]
fn submit(
    arguments: (c_int, Handle, Handle),
    describe: impl FnOnce(DataType, &Entry) -> Result<Call>,
) -> Result<()> {
    thread::with(
        #[inline(always)]
        |recent, group| {
            let outcome = attempt(recent, group, arguments, describe);
            group.note(outcome)
        },
    )
}

#[inline(always)]
fn attempt(
    recent: &mut Recent,
    group: &mut Pending,
    (data_type, comm, stream): (c_int, Handle, Handle),
    describe: impl FnOnce(DataType, &Entry) -> Result<Call>,
) -> Result<()> {
    let entry = recent.get(comm)?;
    let stream = streams::resolve(stream, entry.communicator.backend())?;
    let call = describe(arguments::data_type(data_type)?, entry)?;
    if group.is_open() {
        return group.calls.add(&entry.communicator, &call, &stream);
    }
    // SAFETY: see `submit`.
    unsafe { entry.communicator.submit(&call, &stream) }
}

export! {
    fn ncclAllReduce | pncclAllReduce (
        input: In, output: Out, count: usize, data_type: c_int, op: c_int, comm: Handle, stream: Handle,
    ) {
        submit((data_type, comm, stream), |data_type, entry| {
            Ok(Call::all_reduce(input, output, count, data_type, entry.operators.get(op, data_type)?))
        })
    }

    fn ncclAllReduceWithBias | pncclAllReduceWithBias (
        input: In, output: Out, count: usize, data_type: c_int, op: c_int,
        comm: Handle, stream: Handle, bias: In,
    ) {
        submit((data_type, comm, stream), |data_type, entry| {
            Ok(Call::all_reduce_with_bias(input, output, count, data_type, entry.operators.get(op, data_type)?, bias))
        })
    }

    fn ncclReduce | pncclReduce (
        input: In, output: Out, count: usize, data_type: c_int, op: c_int, root: c_int,
        comm: Handle, stream: Handle,
    ) {
        submit((data_type, comm, stream), |data_type, entry| {
            Ok(Call::reduce(input, output, count, data_type, entry.operators.get(op, data_type)?, natural(root, "root")?))
        })
    }

    fn ncclReduceScatter | pncclReduceScatter (
        input: In, output: Out, count: usize, data_type: c_int, op: c_int, comm: Handle, stream: Handle,
    ) {
        submit((data_type, comm, stream), |data_type, entry| {
            Ok(Call::reduce_scatter(input, output, count, data_type, entry.operators.get(op, data_type)?))
        })
    }

    fn ncclBroadcast | pncclBroadcast (
        input: In, output: Out, count: usize, data_type: c_int, root: c_int, comm: Handle, stream: Handle,
    ) {
        submit((data_type, comm, stream), |data_type, _| {
            Ok(Call::broadcast(input, output, count, data_type, natural(root, "root")?))
        })
    }

    fn ncclBcast | pncclBcast (
        buffer: Out, count: usize, data_type: c_int, root: c_int, comm: Handle, stream: Handle,
    ) {
        submit((data_type, comm, stream), |data_type, _| {
            Ok(Call::broadcast(buffer, buffer, count, data_type, natural(root, "root")?))
        })
    }

    fn ncclAllGather | pncclAllGather (
        input: In, output: Out, count: usize, data_type: c_int, comm: Handle, stream: Handle,
    ) {
        submit((data_type, comm, stream), |data_type, _| {
            Ok(Call::all_gather(input, output, count, data_type))
        })
    }

    fn ncclGather | pncclGather (
        input: In, output: Out, count: usize, data_type: c_int, root: c_int, comm: Handle, stream: Handle,
    ) {
        submit((data_type, comm, stream), |data_type, _| {
            Ok(Call::gather(input, output, count, data_type, natural(root, "root")?))
        })
    }

    fn ncclScatter | pncclScatter (
        input: In, output: Out, count: usize, data_type: c_int, root: c_int, comm: Handle, stream: Handle,
    ) {
        submit((data_type, comm, stream), |data_type, _| {
            Ok(Call::scatter(input, output, count, data_type, natural(root, "root")?))
        })
    }

    fn ncclAlltoAll | pncclAlltoAll | ncclAllToAll | pncclAllToAll (
        input: In, output: Out, count: usize, data_type: c_int, comm: Handle, stream: Handle,
    ) {
        submit((data_type, comm, stream), |data_type, _| {
            Ok(Call::all_to_all(input, output, count, data_type))
        })
    }

    fn ncclSend | pncclSend (
        input: In, count: usize, data_type: c_int, peer: c_int, comm: Handle, stream: Handle,
    ) {
        submit((data_type, comm, stream), |data_type, _| {
            Ok(Call::send(input, count, data_type, natural(peer, "peer")?))
        })
    }

    fn ncclRecv | pncclRecv (
        output: Out, count: usize, data_type: c_int, peer: c_int, comm: Handle, stream: Handle,
    ) {
        submit((data_type, comm, stream), |data_type, _| {
            Ok(Call::receive(output, count, data_type, natural(peer, "peer")?))
        })
    }

    fn ncclAlltoAllv | pncclAlltoAllv | ncclAllToAllv | pncclAllToAllv (
        input: In, send_counts: *const usize, send_offsets: *const usize,
        output: Out, receive_counts: *const usize, receive_offsets: *const usize,
        data_type: c_int, comm: Handle, stream: Handle,
    ) {
        submit((data_type, comm, stream), |data_type, entry| {
            let list = |start: *const usize, name| -> Result<_> {
                present(start, name)?;
                // SAFETY: the header asks for a number for each rank.
                Ok(unsafe { slice::from_raw_parts(start, entry.communicator.size() as usize) }.iter().copied())
            };
            let sent = list(send_offsets, "sdispls")?.zip(list(send_counts, "sendcounts")?);
            let received = list(receive_offsets, "rdispls")?.zip(list(receive_counts, "recvcounts")?);
            Ok(Call::all_to_all_v(input, sent, output, received, data_type))
        })
    }
}
