//! Calls that run together, on any communicators and streams.

use crate::work::check_self_sends;
use crate::{Backend, Call, Communicator, Result, Stream, gpu, host};

/// Calls that are submitted at once and make progress side by side, so that no order among them can deadlock:
/// sends and receives that depend on each other, or one thread's calls for several ranks.
///
/// A communicator's calls begin when all their streams have reached the group, and those streams go on when
/// all of them have ended. As in NCCL, one call of a group must not read or write what another writes.
///
/// ```
/// use rccl_core::{Call, Communicator, Config, DataType, Group, Operator, Stream};
///
/// let ranks = Communicator::init_all(&vec![Config::host(); 4])?;
/// let mut values = [1, 2, 3, 4];
/// let mut group = Group::default();
/// for (rank, value) in ranks.iter().zip(&mut values) {
///     let buffer = std::ptr::from_mut::<i32>(value).cast();
///     group.add(rank, &Call::all_reduce(buffer, buffer, 1, DataType::I32, Operator::Sum.into()), &Stream::Null)?;
/// }
/// // SAFETY: the buffers are host memory, and on the null stream the calls end before `submit` returns.
/// unsafe { group.submit() }?;
/// assert_eq!(values, [10; 4]);
/// # Ok::<(), rccl_core::Error>(())
/// ```
#[derive(Default)]
pub struct Group {
    /// After a submit the first batch stays, with no calls, so that the next use of the group finds it ready.
    batches: Vec<Batch>,
}

/// One communicator's part of a group.
pub(crate) struct Batch {
    pub(crate) communicator: Communicator,
    pub(crate) calls: Vec<Call>,
    /// Without repeats.
    pub(crate) streams: Vec<Stream>,
}

impl Batch {
    #[inline(always)]
    fn is_of(&self, communicator: &Communicator) -> bool {
        std::sync::Arc::ptr_eq(&self.communicator.0, &communicator.0)
    }
}

impl Group {
    /// A group with no calls.
    pub const fn new() -> Self {
        Self { batches: Vec::new() }
    }

    /// Checks a call and adds it. A call that is refused leaves the group as it was.
    #[inline(always)]
    pub fn add(&mut self, communicator: &Communicator, call: &Call, stream: &Stream) -> Result<()> {
        communicator.admit(call, stream)?;
        self.push(communicator, call, stream);
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, communicator: &Communicator, call: &Call, stream: &Stream) {
        let call = call.clone();
        let batch = match &mut self.batches[..] {
            [batch] if batch.is_of(communicator) => batch,
            _ => self.batch_of(communicator),
        };
        batch.calls.push(call);
        if !batch.streams.contains(stream) {
            batch.streams.push(stream.clone());
        }
    }

    #[inline(never)]
    fn batch_of(&mut self, communicator: &Communicator) -> &mut Batch {
        let known =
            self.batches.iter().rposition(|batch| batch.is_of(communicator) || batch.calls.is_empty());
        let index = known.unwrap_or_else(|| {
            self.batches.push(Batch {
                communicator: communicator.clone(),
                calls: Vec::new(),
                streams: Vec::new(),
            });
            self.batches.len() - 1
        });
        let batch = &mut self.batches[index];
        if !batch.is_of(communicator) {
            batch.communicator = communicator.clone();
        }
        batch
    }

    /// Runs or queues the calls, and leaves the group empty. Returns the first error; a communicator that fails
    /// does not stop the others. The group keeps a clone of one communicator until it is cleared or dropped.
    ///
    /// # Safety
    /// As [`Communicator::submit`], for every call.
    #[inline]
    pub unsafe fn submit(&mut self) -> Result<()> {
        /// Empties the group also after a panic, so that its buffers are never used again.
        struct Emptying<'a>(&'a mut Group);
        impl Drop for Emptying<'_> {
            #[inline]
            fn drop(&mut self) {
                self.0.batches.truncate(1);
                if let Some(batch) = self.0.batches.first_mut() {
                    batch.calls.clear();
                    batch.streams.clear();
                }
            }
        }
        if self.batches.first().is_none_or(|batch| batch.calls.is_empty()) {
            return Ok(());
        }
        let group = Emptying(self);
        let batches = &mut group.0.batches;
        batches.iter().try_for_each(|batch| check_self_sends(&batch.calls, batch.communicator.rank()))?;

        let on_host = |batch: &Batch| batch.communicator.backend() == Backend::Host;
        // SAFETY: the caller vouches for the calls.
        unsafe {
            if batches.iter().all(on_host) {
                return host::submit(batches);
            }
            // The host's calls may block, so the GPUs' are queued first.
            batches.sort_by_key(on_host);
            let gpus = batches.partition_point(|batch| !on_host(batch));
            let (gpus, hosts) = batches.split_at_mut(gpus);
            let queued = gpu::submit(gpus);
            let queued = gpus.iter().fold(queued, |queued, batch| batch.communicator.0.inform(queued));
            queued.and(if hosts.is_empty() { Ok(()) } else { host::submit(hosts) })
        }
    }

    /// Forgets the calls without running them.
    pub fn clear(&mut self) {
        self.batches.clear();
    }
}
