//! Calls that run together, on any communicators and streams.

use crate::work::check_self_sends;
use crate::{Backend, Call, Communicator, Result, Stream, gpu, host};

/// Calls that are submitted at once and make progress side by side, so that no order among them can deadlock:
/// sends and receives that depend on each other, or one thread's calls for several ranks.
///
/// A communicator's calls begin when all their streams have reached the group, and those streams go on when
/// all of them have ended.
///
/// ```
/// use rccl_core::{Call, Communicator, Config, DataType, Group, Operator, Stream};
///
/// let ranks = Communicator::init_all(&vec![Config::host(); 4])?;
/// let mut values = [1, 2, 3, 4];
/// let mut group = Group::default();
/// for (rank, value) in ranks.iter().zip(&mut values) {
///     let buffer = std::ptr::from_mut::<i32>(value).cast();
///     group.add(rank, Call::all_reduce(buffer, buffer, 1, DataType::I32, Operator::Sum.into()), &Stream::Null)?;
/// }
/// // SAFETY: the buffers are host memory, and on the null stream the calls end before `submit` returns.
/// unsafe { group.submit() }?;
/// assert_eq!(values, [10; 4]);
/// # Ok::<(), rccl_core::Error>(())
/// ```
#[derive(Default)]
pub struct Group {
    batches: Vec<Batch>,
    /// The vectors of an earlier batch, so that a group that is used again does not allocate.
    spare: (Vec<Call>, Vec<Stream>),
}

/// One communicator's part of a group.
pub(crate) struct Batch {
    pub(crate) communicator: Communicator,
    pub(crate) calls: Vec<Call>,
    /// Without repeats.
    pub(crate) streams: Vec<Stream>,
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Host(a), Self::Host(b)) => a == b,
            (Self::Gpu(a), Self::Gpu(b)) => a == b,
            _ => false,
        }
    }
}

impl Group {
    /// A group with no calls.
    pub const fn new() -> Self {
        Self { batches: Vec::new(), spare: (Vec::new(), Vec::new()) }
    }

    /// Checks a call and adds it. A call that is refused leaves the group as it was.
    #[inline]
    pub fn add(&mut self, communicator: &Communicator, call: Call, stream: &Stream) -> Result<()> {
        communicator.admit(&call, stream)?;
        self.push(communicator, call, stream);
        Ok(())
    }

    #[inline]
    pub(crate) fn push(&mut self, communicator: &Communicator, call: Call, stream: &Stream) {
        let same = |batch: &Batch| std::sync::Arc::ptr_eq(&batch.communicator.0, &communicator.0);
        let index = self.batches.iter().rposition(same).unwrap_or_else(|| {
            let (calls, streams) = std::mem::take(&mut self.spare);
            self.batches.push(Batch { communicator: communicator.clone(), calls, streams });
            self.batches.len() - 1
        });
        let batch = &mut self.batches[index];
        batch.calls.push(call);
        if !batch.streams.contains(stream) {
            batch.streams.push(stream.clone());
        }
    }

    /// Runs or queues the calls, and leaves the group empty. Returns the first error; a communicator that fails
    /// does not stop the others.
    ///
    /// # Safety
    /// As [`Communicator::submit`], for every call.
    pub unsafe fn submit(&mut self) -> Result<()> {
        let paired = self
            .batches
            .iter()
            .try_for_each(|batch| check_self_sends(&batch.calls, batch.communicator.rank()));
        let outcome = paired.and_then(|()| {
            let on_host = |batch: &Batch| batch.communicator.backend() == Backend::Host;
            // SAFETY: the caller vouches for the calls.
            unsafe {
                if self.batches.iter().all(on_host) {
                    return host::submit(&mut self.batches);
                }
                // The host's calls may block, so the GPUs' are queued first.
                self.batches.sort_by_key(on_host);
                let gpus = self.batches.partition_point(|batch| !on_host(batch));
                let (gpus, hosts) = self.batches.split_at_mut(gpus);
                gpu::submit(gpus).and(if hosts.is_empty() { Ok(()) } else { host::submit(hosts) })
            }
        });
        self.clear();
        outcome
    }

    /// Forgets the calls without running them.
    pub fn clear(&mut self) {
        if let Some(Batch { mut calls, mut streams, .. }) = self.batches.pop() {
            calls.clear();
            streams.clear();
            self.spare = (calls, streams);
        }
        self.batches.clear();
    }
}
