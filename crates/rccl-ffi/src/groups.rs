//! `ncclGroupStart` and `ncclGroupEnd`, and the calls that a thread has made between them.

use rccl_core::{Error, Group, Joiner, Result};

use crate::arguments::Handle;
use crate::{handles, thread};

pub(crate) struct Pending {
    depth: u32,
    /// The first call that was refused. As in NCCL, it cancels the whole group.
    refusal: Option<Error>,
    joiners: Vec<(Handle, Joiner)>,
    pub(crate) calls: Group,
}

impl Pending {
    pub(crate) const NONE: Self = Self { depth: 0, refusal: None, joiners: Vec::new(), calls: Group::new() };

    #[inline(always)]
    pub(crate) fn is_open(&self) -> bool {
        self.depth > 0
    }

    /// Passes on the outcome of a call that would have joined the group, if one is open.
    #[inline(always)]
    pub(crate) fn note<T>(&mut self, outcome: Result<T>) -> Result<T> {
        if let Err(error) = &outcome
            && self.is_open()
        {
            self.refusal.get_or_insert_with(|| error.clone());
        }
        outcome
    }

    /// Makes the communicator for `handle`: now, or when the open group ends.
    pub(crate) fn join(&mut self, handle: Handle, joiner: Joiner) -> Result<()> {
        if self.is_open() {
            thread::free_at_exit();
            self.joiners.push((handle, joiner));
        } else {
            handles::register(handle, joiner.join()?);
        }
        Ok(())
    }

    fn end(&mut self) -> Result<()> {
        self.depth =
            self.depth.checked_sub(1).ok_or_else(|| Error::invalid_usage("no group has been started"))?;
        if self.is_open() {
            return Ok(());
        }
        if self.refusal.is_some() || !self.joiners.is_empty() {
            self.end_inits().inspect_err(|_| self.calls.clear())?;
        }
        // SAFETY: each call's buffers were vouched for by the function that added it.
        unsafe { self.calls.submit() }
    }

    #[cold]
    fn end_inits(&mut self) -> Result<()> {
        let (reserved, joiners): (Vec<_>, Vec<_>) = self.joiners.drain(..).unzip();
        self.refusal.take().map_or(Ok(()), Err)?;
        let communicators = Joiner::join_all(joiners)?;
        reserved
            .into_iter()
            .zip(communicators)
            .for_each(|(handle, communicator)| handles::register(handle, communicator));
        Ok(())
    }
}

export! {
    fn ncclGroupStart | pncclGroupStart () {
        thread::with(|_, group| group.depth = group.depth.saturating_add(1));
        Ok(())
    }

    fn ncclGroupEnd | pncclGroupEnd () {
        thread::with(|_, group| group.end())
    }
}
