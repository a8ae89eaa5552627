//! The rendezvous, as seen by the process that made the id.
//!
//! It collects an application from each rank and answers all of them alike: with the roster, or with
//! one error that names the culprit. Then it is over, and its process is no longer needed.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rccl_diag::{Code, Error, Kind, Ranks, Stage};

use crate::MAX_RANKS;
use crate::network::{Input, Network, Token};
use crate::wire::{Application, Frame, Profile, VERSION};

/// When waiting ranks are told who is absent.
const REPORT_AFTER: Duration = Duration::from_secs(120);
/// How long a failed meeting stays, to give its verdict to ranks that are still on their way.
const VERDICT_LIFE: Duration = Duration::from_secs(30);

pub(crate) fn rendezvous_error(kind: Kind, cause: String) -> Error {
    Error::new(kind, Code::Rendezvous, Stage::RanktableDetect, cause)
}

#[derive(Default)]
pub(crate) struct Meeting {
    /// The largest size that any rank has given.
    size: u32,
    arrivals: u32,
    waiting: BTreeMap<u32, (Token, Profile)>,
    host: Option<u32>,
    started: Option<Instant>,
    report_at: Option<Instant>,
    /// The earliest of the ranks' own time limits; after a failure, when to forget the verdict.
    ends_at: Option<Instant>,
    verdict: Option<Error>,
    over: bool,
}

impl Meeting {
    pub(crate) fn handle(&mut self, network: &mut Network, token: Token, input: Input, now: Instant) {
        if let Input::Frame(Frame::Join { version, rank, application }, _) = input {
            self.arrivals += 1;
            if let Err(error) = self.admit(network, token, &version, rank, &application, now) {
                network.finish(token, &Frame::Refused(self.fail(error, now)));
            }
        } else if let Some((&rank, (_, profile))) = self.waiting.iter().find(|(_, entry)| entry.0 == token) {
            let cause =
                format!("rank {rank} ({}) went away while the ranks were meeting", profile.description);
            self.fail(rendezvous_error(Kind::Remote, cause).blaming([rank]), now);
        }
        self.answer(network);
    }

    fn admit(
        &mut self,
        network: &mut Network,
        token: Token,
        version: &str,
        rank: u32,
        application: &[u8],
        now: Instant,
    ) -> Result<(), Error> {
        if version != VERSION {
            let cause =
                format!("rank {rank} runs version {version}, but the id was made by version {VERSION}");
            let error = Error::new(Kind::InvalidUsage, Code::VersionConflict, Stage::VersionConflict, cause);
            return Err(error.blaming([rank]));
        }
        let conflict = |cause| {
            Error::new(Kind::InvalidUsage, Code::RankConflict, Stage::RanktableCheck, cause).blaming([rank])
        };
        let Application { size, timeout, profile, excuse } = postcard::from_bytes::<Application>(application)
            .ok()
            .filter(|application| rank < application.size && application.size <= MAX_RANKS)
            .ok_or_else(|| conflict(format!("the request of rank {rank} cannot be read")))?;
        let agreed = self.size;
        self.size = agreed.max(size);
        if let Some(verdict) = &self.verdict {
            return Err(verdict.clone());
        }
        let newcomer = &profile.description;
        if let Some(excuse) = excuse {
            let cause = format!("rank {rank} ({newcomer}) cannot start: {}", excuse.cause());
            return Err(Error::new(Kind::Remote, excuse.code(), excuse.stage(), cause).blaming([rank]));
        }
        if let Some((_, first)) = self.waiting.get(&rank) {
            return Err(conflict(format!("both {} and {newcomer} claim rank {rank}", first.description)));
        }
        if agreed != 0 && agreed != size {
            let others = Ranks::from_iter(self.waiting.keys().copied());
            let error = conflict(format!(
                "the number of ranks is {size} for rank {rank} ({newcomer}), but {agreed} for {others}"
            ));
            // One against one is no majority.
            return Err(error.blaming(self.waiting.keys().copied().filter(|_| self.waiting.len() == 1)));
        }

        if self.started.is_none() {
            (self.started, self.report_at) = (Some(now), Some(now + REPORT_AFTER));
        }
        self.ends_at = self.ends_at.into_iter().chain(timeout.and_then(|limit| now.checked_add(limit))).min();
        if let Some(host) = self.host {
            network.send(token, &Frame::Host(host));
        } else if network.is_here(crate::network::Place::Tcp(profile.address)) {
            self.host = Some(rank);
            self.tell_all(network, &Frame::Host(rank));
        }
        self.waiting.insert(rank, (token, profile));
        Ok(())
    }

    /// Returns the verdict, which is the first failure.
    fn fail(&mut self, error: Error, now: Instant) -> Error {
        if self.verdict.is_none() {
            (self.report_at, self.ends_at) = (None, Some(now + VERDICT_LIFE));
        }
        self.verdict.get_or_insert(error).clone()
    }

    /// Answers the waiting ranks, if there is an answer.
    fn answer(&mut self, network: &mut Network) {
        let complete = self.size > 0 && self.arrivals >= self.size;
        let answer = match &self.verdict {
            Some(verdict) => Frame::Refused(verdict.clone()),
            None if complete => Frame::Roster(self.waiting.values().map(|entry| entry.1.clone()).collect()),
            None => return,
        };
        for (token, _) in std::mem::take(&mut self.waiting).into_values() {
            network.finish(token, &answer);
        }
        self.over |= complete;
    }

    fn tell_all(&self, network: &mut Network, frame: &Frame) {
        self.waiting.values().for_each(|(token, _)| network.send(*token, frame));
    }

    fn absence(&self, now: Instant) -> Error {
        let absent = (0..self.size).filter(|rank| !self.waiting.contains_key(rank));
        let cause = format!(
            "{} of {} did not join within {:.1} s (RCCL_CONNECT_TIMEOUT sets the limit)",
            Ranks::from_iter(absent.clone()),
            self.size,
            (now - self.started.unwrap_or(now)).as_secs_f64()
        );
        rendezvous_error(Kind::Timeout, cause).blaming(absent)
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.ends_at.into_iter().chain(self.report_at).min()
    }

    pub(crate) fn handle_time(&mut self, network: &mut Network, now: Instant) {
        if self.ends_at.is_some_and(|at| at <= now) {
            self.fail(self.absence(now), now);
            self.answer(network);
            self.over = true;
        } else if self.report_at.take_if(|at| *at <= now).is_some() {
            self.tell_all(network, &Frame::Delayed(self.absence(now)));
        }
    }

    pub(crate) fn is_over(&self) -> bool {
        self.over
    }
}
