//! One rank's part in one communicator, from its application to its departure.
//!
//! This file has the state and the rendezvous. `mesh` spreads news, `gather` collects a value from
//! every rank, and `parcel` passes descriptors. Nothing here waits: a blocked caller sleeps on
//! `changed` and polls for its result.

mod gather;
mod mesh;
mod parcel;

use std::net::SocketAddr;
use std::sync::{Arc, Condvar};
use std::time::{Duration, Instant};

use rccl_diag::{Error, Kind, Result};
use rccl_env::subsystem;

pub use self::parcel::Parcel;
use crate::meeting::rendezvous_error;
use crate::network::{self, Input, Network, Owner, Place, Token};
use crate::observer::{Observer, Report};
use crate::wire::{self, Application, Frame, Profile, Secret};

/// How long after its own limit a rank waits for the meeting's verdict, which names the absent.
const VERDICT_GRACE: Duration = Duration::from_millis(500);

/// What a caller brings to a rendezvous.
pub(crate) struct Applicant {
    pub(crate) secret: Secret,
    pub(crate) root: SocketAddr,
    pub(crate) rank: u32,
    pub(crate) size: u32,
    pub(crate) timeout: Option<Duration>,
    pub(crate) excuse: Option<Error>,
    pub(crate) observer: Arc<dyn Observer>,
    pub(crate) wants_ticks: bool,
    pub(crate) changed: Arc<Condvar>,
}

enum Phase {
    Meeting { connection: Token, host: Option<u32>, gives_up: Option<Instant> },
    Refused(Error),
    Joined(Arc<[Profile]>),
}

pub(crate) struct Member {
    token: Token,
    pub(crate) own: Applicant,
    /// The interface of link-local addresses.
    scope: u32,
    phase: Phase,
    mesh: mesh::Mesh,
    gather: gather::Gather,
    parcels: parcel::Parcels,
    /// Calls that the observer has yet to get.
    pub(crate) reports: Vec<Report>,
}

impl Member {
    pub(crate) fn apply(network: &mut Network, token: Token, own: Applicant, profile: Profile) -> Self {
        let scope = wire::scope(profile.address);
        let application =
            Application { size: own.size, timeout: own.timeout, profile, excuse: own.excuse.clone() };
        let application = wire::encode(&application).into();
        let join = Frame::Join { version: wire::VERSION.into(), rank: own.rank, application };
        let root = Place::Tcp(wire::scoped(own.root, scope));
        let connection = network.dial(root, own.secret, Owner::Member(token), &join);
        let gives_up = own.timeout.map(|limit| Instant::now() + limit + VERDICT_GRACE);
        Self {
            token,
            own,
            scope,
            phase: Phase::Meeting { connection, host: None, gives_up },
            mesh: Default::default(),
            gather: Default::default(),
            parcels: Default::default(),
            reports: Vec::new(),
        }
    }

    pub(crate) fn poll_roster(&self) -> Option<Result<Arc<[Profile]>>> {
        match &self.phase {
            Phase::Meeting { .. } => None,
            Phase::Refused(error) => Some(Err(error.clone())),
            Phase::Joined(roster) => Some(Ok(roster.clone())),
        }
    }

    pub(crate) fn handle(&mut self, network: &mut Network, token: Token, input: Input, now: Instant) {
        match input {
            _ if matches!(self.phase, Phase::Meeting { connection, .. } if connection == token) => {
                self.handle_meeting(network, input);
            }
            Input::Frame(Frame::Link { from, .. }, _) => self.add_link(network, token, from),
            _ if self.mesh.has_link(token) => self.handle_link(network, token, input, now),
            _ => self.handle_parcel(network, token, input, now),
        }
    }

    fn handle_meeting(&mut self, network: &mut Network, input: Input) {
        let Phase::Meeting { host, .. } = &mut self.phase else { return };
        let root = self.own.root;
        let outcome = match input {
            Input::Frame(Frame::Host(rank), _) => return *host = Some(rank),
            Input::Frame(Frame::Delayed(error), _) => {
                return tracing::error!(target: subsystem::BOOTSTRAP, "still waiting: {error}");
            }
            Input::Frame(Frame::Roster(roster), _) if roster.len() == self.own.size as usize => {
                Phase::Joined(roster)
            }
            Input::Frame(Frame::Refused(error), _) => Phase::Refused(error),
            Input::Frame(..) => {
                Phase::Refused(Error::internal(format!("a senseless answer came from {root}")))
            }
            Input::Closed(error) if !network::is_hangup(error) => {
                let cause = format!("cannot reach the rendezvous at {root}: {error}");
                Phase::Refused(rendezvous_error(Kind::System, cause))
            }
            Input::Closed(_) => {
                let cause = match host {
                    Some(rank) => format!("rank {rank}, which held the rendezvous at {root}, went away"),
                    None => format!(
                        "there is no rendezvous for this unique id at {root}: the id has been used, or the \
                         process that made it has exited"
                    ),
                };
                Phase::Refused(rendezvous_error(Kind::Remote, cause).blaming(*host))
            }
        };
        self.end_meeting(network, outcome);
    }

    fn end_meeting(&mut self, network: &mut Network, outcome: Phase) {
        if let Phase::Meeting { connection, .. } = std::mem::replace(&mut self.phase, outcome) {
            network.close(connection);
        }
        self.link_neighbours(network);
        self.own.changed.notify_all();
    }

    /// Known once this member has joined.
    fn profile(&self, rank: u32) -> Option<&Profile> {
        match &self.phase {
            Phase::Joined(roster) => roster.get(rank as usize),
            _ => None,
        }
    }

    fn address(&self, rank: u32) -> Option<Place> {
        self.profile(rank).map(|profile| Place::Tcp(wire::scoped(profile.address, self.scope)))
    }

    fn name(&self, rank: u32) -> String {
        match self.profile(rank) {
            Some(profile) => format!("rank {rank} ({})", profile.description),
            None => format!("rank {rank}"),
        }
    }

    fn dial(&self, network: &mut Network, place: Place, first: &Frame) -> Token {
        network.dial(place, self.own.secret, Owner::Member(self.token), first)
    }

    fn gives_up(&self) -> Option<Instant> {
        match self.phase {
            Phase::Meeting { gives_up, .. } => gives_up,
            _ => None,
        }
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        [self.gives_up(), self.mesh.deadline(), self.parcels.deadline()].into_iter().flatten().min()
    }

    pub(crate) fn handle_time(&mut self, network: &mut Network, now: Instant) {
        if let Phase::Meeting { host, .. } = self.phase
            && self.gives_up().is_some_and(|at| at <= now)
        {
            let cause =
                format!("the rendezvous at {} did not answer within RCCL_CONNECT_TIMEOUT", self.own.root);
            self.end_meeting(network, Phase::Refused(rendezvous_error(Kind::Timeout, cause).blaming(host)));
        }
        self.settle_suspects(network, now);
        self.expire_fetches(now);
    }

    /// Says goodbye and closes every connection.
    pub(crate) fn leave(&mut self, network: &mut Network, how: crate::Departure) {
        self.leave_mesh(network, how);
        self.close_parcels(network);
        self.end_meeting(network, Phase::Refused(Error::invalid_usage("this rank has left")));
    }
}
