//! One rank's device, buffers and communicator, and the few things that a sweep does with them.

use std::ffi::c_int;
use std::ptr;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rccl::ncclUniqueId;
use rccl_device::gpu::{Description, Gpu};
use rccl_device::{Backend, Device, Memory, Stream};

use super::Job;
use super::collective::{Buffers, Call, Collective, Segment};
use super::data::{Data, Element};
use crate::library::Pointer;

/// What each rank tells the others after a measurement.
pub(super) type Record = [u64; 3];
/// A record on its way, behind a word that shows whose and how fresh it is.
const PACKET_BYTES: usize = 8 + size_of::<Record>();

/// All bits set: a NaN, or an integer that no reduction of our data gives.
const POISON: u8 = 0xff;

/// Ends the process. A failed rank frees nothing, because a GPU that is being held would never let it.
pub(super) fn fail(rank: u32, error: anyhow::Error) -> ! {
    crate::output::complain(format_args!("rank {rank}: {error:#}"));
    crate::exit_now(1)
}

/// The GPU on which `rank` runs, and its number: ranks are dealt to the devices in turn.
pub(super) fn gpu_of(backend: Backend, rank: u32) -> Result<Option<(u32, &'static Description)>> {
    let ordinal = rank % backend.device_count()?;
    Ok(if backend == Backend::Host {
        None
    } else {
        Some((ordinal, Gpu::get(backend, Some(ordinal))?.description()))
    })
}

/// Between its methods, none of the rank's work is running.
pub(super) struct Rank<'a> {
    job: &'a Job<'a>,
    rank: u32,
    device: Box<dyn Device>,
    stream: Box<dyn Stream>,
    communicator: Pointer,
    /// Each holds the largest size of the sweep.
    pub(super) buffers: Buffers,
    /// A packet for each rank.
    packets: Box<dyn Memory>,
    exchanges: u64,
    /// What is behind `buffers`, unless they are from `ncclMemAlloc`.
    _memory: Vec<Box<dyn Memory>>,
}

impl<'a> Rank<'a> {
    pub(super) fn join(job: &'a Job, rank: u32) -> Result<Self> {
        let Job { options, library, backend, ranks, .. } = job;
        let device = backend.device(gpu_of(*backend, rank)?.map(|(ordinal, _)| ordinal))?;
        device.make_current()?;
        if library.is_ours() {
            let code = match backend {
                Backend::Host => 1,
                Backend::Hip => 2,
                Backend::Cuda => 3,
            };
            // SAFETY: it takes no pointer.
            unsafe { library.rcclSetBackend(code) }?;
        }

        let (bytes, mut memory) = (options.size_range(*ranks).1.max(1), Vec::new());
        let mut allocate = || {
            let mut buffer = ptr::null_mut();
            if options.mem_alloc {
                // SAFETY: the pointer is to a local.
                unsafe { library.ncclMemAlloc(&mut buffer, bytes) }?;
            } else {
                buffer = memory.push_mut(device.allocate(bytes)?).as_ptr();
            }
            anyhow::Ok(buffer)
        };
        let (input, output) = (allocate()?, allocate()?);
        let bias =
            if options.collective == Collective::AllReduceBias { allocate()? } else { ptr::null_mut() };
        let (stream, packets) = (device.stream()?, device.allocate(*ranks as usize * PACKET_BYTES)?);

        let (mut communicator, id) = (ptr::null_mut(), ncclUniqueId { internal: job.id });
        job.gate.wait();
        // SAFETY: the pointer is to a local.
        unsafe { library.ncclCommInitRank(&mut communicator, *ranks as c_int, id, rank as c_int) }?;
        let buffers = Buffers { input, output, bias };
        Ok(Self { job, rank, device, stream, communicator, buffers, packets, exchanges: 0, _memory: memory })
    }

    pub(super) fn leave(self) -> Result<()> {
        let (library, Buffers { input, output, bias }) = (&self.job.library, self.buffers);
        // SAFETY: no work is running, and `self` held the only copies of the handle and the buffers.
        unsafe {
            library.ncclCommDestroy(self.communicator)?;
            let from_library = |buffer: &Pointer| self.job.options.mem_alloc && !buffer.is_null();
            [input, output, bias]
                .into_iter()
                .filter(from_library)
                .try_for_each(|buffer| library.ncclMemFree(buffer))
        }
    }

    /// Runs `work`, and ends the process if it or the communicator fails. A failed call on a GPU holds its
    /// stream for ever, so another thread has to ask for the error.
    pub(super) fn watched<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> T {
        let (library, rank, address) = (&self.job.library, self.rank, self.communicator.expose_provenance());
        thread::scope(|scope| {
            let (_working, finished) = mpsc::channel::<()>();
            let watch = move || {
                while finished.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
                    let mut result = 0;
                    // SAFETY: the communicator outlives this scope, and any thread may make this call.
                    unsafe {
                        library.ncclCommGetAsyncError(ptr::with_exposed_provenance_mut(address), &mut result)
                    }?;
                    library.check("the communicator", result)?;
                }
                Ok(())
            };
            if self.job.backend != Backend::Host {
                scope.spawn(move || watch().unwrap_or_else(|error| fail(rank, error)));
            }
            work(self).unwrap_or_else(|error| fail(rank, error))
        })
    }

    /// Writes a call's inputs, and poisons the rest of its output.
    pub(super) fn prepare(&self, call: &Call, buffers: Buffers, data: &Data) -> Result<()> {
        let size = data.element.size();
        let poison = vec![POISON; call.bytes().clamp(1, 1 << 16)];
        for segment in call.expected() {
            self.fill(buffers.output.wrapping_byte_add(segment.at * size), segment.count * size, &poison)?;
        }
        for (buffer, segment) in [(buffers.input, Some(call.input())), (buffers.bias, call.bias())] {
            if let Some(Segment { count, content, first, .. }) = segment {
                self.fill(buffer, count * size, &data.tile(content, first, count))?;
            }
        }
        Ok(())
    }

    /// How many elements of a call's output are wrong.
    pub(super) fn count_wrong(&self, call: &Call, buffers: Buffers, data: &Data) -> Result<u64> {
        let (size, mut wrong) = (data.element.size(), 0);
        for Segment { at, count, content, first } in call.expected() {
            let expected = data.tile(content, first, count);
            let mut found = expected.clone();
            for done in (0..count * size).step_by(expected.len().max(1)) {
                found.truncate(count * size - done);
                // SAFETY: a segment lies inside the output, and no work is running.
                unsafe { self.device.download(&mut found, buffers.output.byte_add(at * size + done)) }?;
                wrong += data.count_wrong(&found, &expected);
            }
        }
        Ok(wrong)
    }

    /// Makes `calls` calls, or replays a graph of them `replays` times, and gives the seconds that they took
    /// once the ranks had met.
    pub(super) fn time(&self, call: &Call, buffers: Buffers, calls: u32, replays: u32) -> Result<f64> {
        let (library, stream) = (&self.job.library, self.stream.as_raw());
        let enqueue = || {
            // SAFETY: the buffers hold the sweep's largest size, and the work ends before this returns `Ok`.
            (0..calls).try_for_each(|_| unsafe { call.enqueue(library, buffers, self.communicator, stream) })
        };
        let graph = if replays > 0 && calls > 0 {
            self.stream.begin_capture()?;
            enqueue()?;
            Some(self.stream.end_capture()?)
        } else {
            None
        };

        self.job.gate.wait();
        self.gather_packets()?;
        let start = Instant::now();
        match &graph {
            Some(graph) => (0..replays).try_for_each(|_| graph.replay(&*self.stream))?,
            None => enqueue()?,
        }
        self.stream.synchronize()?;
        let seconds = start.elapsed().as_secs_f64();
        self.job.gate.wait();
        Ok(seconds)
    }

    /// Gives every rank's record. They travel through the library under test, so they are checked too.
    pub(super) fn exchange(&mut self, record: Record) -> Result<Vec<Record>> {
        self.exchanges += 1;
        let seal = |rank: u32, record: &[u64]| {
            let mix =
                |seal: u64, word: &u64| (seal ^ word).rotate_left(23).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            record.iter().fold(self.exchanges << 32 | u64::from(rank), mix)
        };
        let packet: Vec<_> =
            [seal(self.rank, &record)].into_iter().chain(record).flat_map(u64::to_ne_bytes).collect();
        self.fill(self.own_packet(), PACKET_BYTES, &packet)?;
        self.job.gate.wait();
        self.gather_packets()?;
        self.job.gate.wait();

        let mut packets = vec![0; self.job.ranks as usize * PACKET_BYTES];
        // SAFETY: the allocation is this long, and no work is running.
        unsafe { self.device.download(&mut packets, self.packets.as_ptr()) }?;
        let words: Vec<_> = packets.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect();
        let open = |(rank, &[found, ref record @ ..]): (u32, &[u64; PACKET_BYTES / 8])| {
            ensure!(found == seal(rank, record), "ncclAllGather gave wrong data for rank {rank}");
            Ok(*record)
        };
        (0..).zip(words.as_chunks().0).map(open).collect::<Result<_>>().context("cannot collect the results")
    }

    /// It is also the ranks' barrier.
    fn gather_packets(&self) -> Result<()> {
        let (all, stream, bytes) = (self.packets.as_ptr(), self.stream.as_raw(), Element::Uint8 as c_int);
        // SAFETY: the allocation has a packet for each rank, and the work ends before this returns `Ok`.
        unsafe {
            self.job.library.ncclAllGather(
                self.own_packet(),
                all,
                PACKET_BYTES,
                bytes,
                self.communicator,
                stream,
            )
        }?;
        Ok(self.stream.synchronize()?)
    }

    fn own_packet(&self) -> Pointer {
        self.packets.as_ptr().wrapping_byte_add(self.rank as usize * PACKET_BYTES)
    }

    /// Repeats `tile` over `bytes` of one of this rank's allocations.
    fn fill(&self, start: Pointer, bytes: usize, tile: &[u8]) -> Result<()> {
        for done in (0..bytes).step_by(tile.len().max(1)) {
            // SAFETY: every caller gives a range inside one allocation, and no work is running.
            unsafe { self.device.upload(start.byte_add(done), &tile[..tile.len().min(bytes - done)]) }?;
        }
        Ok(())
    }
}
