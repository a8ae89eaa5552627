//! The blocking interface to the control service.
//!
//! A forked child has none of its parent's members, so there a membership behaves as one that has left.

use std::sync::{Arc, Condvar};
use std::time::{Duration, Instant};

use rccl_diag::{Code, Error, Kind, Result, Stage};
use rccl_env::{settings, subsystem};

use crate::member::{Applicant, Member};
use crate::network::{Network, Token};
use crate::observer::Deaf;
use crate::wire::{self, Profile};
use crate::{Departure, Observer, Parcel, UniqueId, interface, service};

/// The most ranks in one communicator.
pub const MAX_RANKS: u32 = 1024;

/// Meets the other ranks of `id`, and returns every rank's card (of up to 64 KiB) in rank order.
///
/// Waits for them for up to `RCCL_CONNECT_TIMEOUT`. If the meeting fails, all get the same error.
pub fn join(
    id: &UniqueId,
    rank: u32,
    size: u32,
    card: Vec<u8>,
    observer: Arc<dyn Observer>,
) -> Result<(Membership, Vec<Vec<u8>>)> {
    apply(id, rank, size, Ok(card), observer)
}

/// Tells the other ranks of `id` that this one cannot join, so that they fail at once and with its reason.
/// It waits for none of them. If even that fails, they will find this rank absent.
pub fn decline(id: &UniqueId, rank: u32, size: u32, reason: &Error) {
    let _ = apply(id, rank, size, Err(reason.clone()), Arc::new(Deaf));
}

fn apply(
    id: &UniqueId,
    rank: u32,
    size: u32,
    card: Result<Vec<u8>>,
    observer: Arc<dyn Observer>,
) -> Result<(Membership, Vec<Vec<u8>>)> {
    let (excuse, card) = (card.as_ref().err().cloned(), card.unwrap_or_default());
    if !(1..=MAX_RANKS).contains(&size) {
        return Err(Error::invalid_argument(format!(
            "the number of ranks is {size}, not from 1 to {MAX_RANKS}"
        )));
    }
    if rank >= size {
        return Err(Error::invalid_argument(format!("rank {rank} is not below the number of ranks, {size}")));
    }
    wire::check_payload(&card)?;
    let (secret, root) = id.open()?;
    let timeout = if excuse.is_some() { Some(Duration::ZERO) } else { settings::CONNECT_TIMEOUT.get()? };
    let host = interface::choose_towards(root)?;
    let changed = Arc::new(Condvar::new());
    let applicant = Applicant {
        secret,
        root,
        rank,
        size,
        timeout,
        excuse,
        wants_ticks: observer.wants_ticks(),
        // A clone, so that a failure under the lock does not drop the last reference there.
        observer: observer.clone(),
        changed: changed.clone(),
    };
    let token = service::start(|router| router.add_member(applicant, host, card))?;
    let mut membership = Membership { token, changed, roster: Arc::new([]), timeout };
    membership.roster = service::wait(token, &membership.changed, None, |member, _| member.poll_roster())
        .ok_or_else(left)??;
    tracing::info!(target: subsystem::BOOTSTRAP, "rank {rank} of {size} has met the others at {root}");
    let cards = membership.roster.iter().map(|profile| profile.card.to_vec()).collect();
    Ok((membership, cards))
}

/// A rank's place among the others. Dropping it leaves as [`Departure::Aborted`].
///
/// Its waits end with an error when a rank that they need departs, when any member announces an
/// error, when another thread calls [`leave`](Self::leave), or after `RCCL_CONNECT_TIMEOUT`.
pub struct Membership {
    token: Token,
    changed: Arc<Condvar>,
    roster: Arc<[Profile]>,
    timeout: Option<Duration>,
}

impl Membership {
    /// A rank's host and process, as `host NAME, pid N`.
    pub fn describe(&self, rank: u32) -> String {
        self.roster.get(rank as usize).map_or("no such rank", |profile| &profile.description).into()
    }

    /// Every rank's `part` (of up to 64 KiB), in rank order. All ranks call it, one thread each at a time.
    pub fn all_gather(&self, part: Vec<u8>) -> Result<Vec<Vec<u8>>> {
        wire::check_payload(&part)?;
        service::act(self.token, |member, network| member.start_gather(network, part.into()))
            .ok_or_else(left)??;
        Ok(self.wait(None, |member, _| member.poll_gather())?.iter().map(|part| part.to_vec()).collect())
    }

    /// Tells every other member of an error. It is written before this returns, without waiting.
    pub fn announce(&self, error: Error) {
        service::act(self.token, |member, network| member.announce(network, error));
    }

    /// Lets any member fetch `parcel`, until it is withdrawn or replaced.
    pub fn offer(&self, key: u64, parcel: Parcel) {
        service::act(self.token, |member, network| member.offer(network, key, parcel));
    }

    /// Ends an offer, and closes its descriptor.
    pub fn withdraw(&self, key: u64) {
        service::act(self.token, |member, _| member.withdraw(key));
    }

    /// A copy of what `rank`, on this machine, offers under `key`. Waits for the offer.
    pub fn fetch(&self, rank: u32, key: u64) -> Result<Parcel> {
        let ticket = service::act(self.token, |member, network| member.start_fetch(network, rank, key))
            .ok_or_else(left)??;
        self.wait(Some(rank), |member, network| member.poll_fetch(network, ticket))
    }

    /// Tells the others that this rank is going, and waits for none of them. Only the first call counts.
    pub fn leave(&self, how: Departure) {
        service::leave(self.token, how);
    }

    /// Waits for an answer from `rank`, or else from all.
    fn wait<T>(
        &self,
        rank: Option<u32>,
        mut poll: impl FnMut(&mut Member, &mut Network) -> Option<Result<T>>,
    ) -> Result<T> {
        let deadline = self.timeout.map(|limit| Instant::now() + limit);
        let overdue = || {
            let who =
                rank.map_or("some rank".into(), |rank| format!("rank {rank} ({})", self.describe(rank)));
            let cause = format!("{who} has joined, but did not set up its links within RCCL_CONNECT_TIMEOUT");
            Err(Error::new(Kind::Timeout, Code::LinkSetup, Stage::LinkTimeout, cause).blaming(rank))
        };
        let answer = service::wait(self.token, &self.changed, deadline, |member, network| {
            poll(member, network).or_else(|| deadline.is_some_and(|at| at <= Instant::now()).then(overdue))
        });
        answer.ok_or_else(left)?
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.leave(Departure::Aborted);
    }
}

fn left() -> Error {
    Error::invalid_usage("this rank has left the communicator, or this process is a fork of it")
}
