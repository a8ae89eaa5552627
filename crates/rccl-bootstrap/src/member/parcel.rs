//! Passing bytes and a descriptor to another rank of the same machine.
//!
//! A fetch is a connection of its own, to the owner's abstract socket. If that is out of reach, the
//! fetcher knocks over TCP and the owner opens a door: a socket in the shared-memory folder. Either
//! side removes its file when the other hangs up, so it stays only if both are killed in that instant.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rccl_diag::{Code, Error, Kind, Result, Stage};
use rustix::io::Errno;

use super::Member;
use crate::network::{self, Input, Network, Place, Token};
use crate::wire::{self, Frame, SocketName};

/// An owner that hangs up has gone. The mesh gets this long to say how, and why.
const EXPLANATION: Duration = Duration::from_millis(700);

/// What one rank offers to others.
#[derive(Debug)]
pub struct Parcel {
    /// Up to 64 KiB.
    pub bytes: Vec<u8>,
    /// Each fetcher gets a duplicate.
    pub descriptor: Option<OwnedFd>,
}

#[derive(Default)]
pub(super) struct Parcels {
    offers: HashMap<u64, Parcel>,
    /// Connections that have asked for a key which is not on offer yet.
    requests: HashMap<Token, u64>,
    fetches: HashMap<Token, Fetch>,
}

struct Fetch {
    owner: u32,
    key: u64,
    connection: Token,
    /// The connection that holds the door open, and the door's name.
    door: Option<(Token, SocketName)>,
    gives_up: Option<Instant>,
    outcome: Option<Result<Parcel>>,
}

impl Fetch {
    fn request(&self) -> Frame {
        Frame::Fetch { owner: self.owner, key: self.key }
    }

    fn close(&self, network: &mut Network) {
        network.close(self.connection);
        if let Some((knock, name)) = self.door {
            network.close(knock);
            Place::Folder(name).remove();
        }
    }
}

impl Parcels {
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.fetches.values().filter_map(|fetch| fetch.gives_up).min()
    }
}

impl Member {
    pub(crate) fn offer(&mut self, network: &mut Network, key: u64, parcel: Parcel) {
        for (token, _) in self.parcels.requests.extract_if(|_, wanted| *wanted == key) {
            hand_over(network, token, &parcel);
            // Each answer holds a copy of the descriptor until it is written.
            network.flush();
        }
        self.parcels.offers.insert(key, parcel);
    }

    pub(crate) fn withdraw(&mut self, key: u64) {
        self.parcels.offers.remove(&key);
    }

    pub(crate) fn withdraw_all(&mut self) {
        self.parcels.offers.clear();
    }

    /// Returns the ticket for [`Self::poll_fetch`].
    pub(crate) fn start_fetch(&mut self, network: &mut Network, owner: u32, key: u64) -> Result<Token> {
        let (Some(profile), Some(address)) = (self.profile(owner), self.address(owner)) else {
            return Err(Error::invalid_argument(format!("there is no rank {owner} among {}", self.own.size)));
        };
        // An owner with no abstract socket is dialled like one whose socket is out of reach.
        let place =
            if network.is_here(address) { address } else { Place::Abstract(profile.socket.unwrap_or(0)) };
        let connection = self.dial(network, place, &Frame::Fetch { owner, key });
        let fetch = Fetch { owner, key, connection, door: None, gives_up: None, outcome: None };
        self.parcels.fetches.insert(connection, fetch);
        Ok(connection)
    }

    pub(crate) fn poll_fetch(&mut self, network: &mut Network, ticket: Token) -> Option<Result<Parcel>> {
        let fetch = self.parcels.fetches.get_mut(&ticket)?;
        let owner = fetch.owner;
        let outcome = fetch.outcome.take().or_else(|| self.obstacle(|rank| rank == owner).map(Err))?;
        self.parcels.fetches.remove(&ticket)?.close(network);
        Some(outcome)
    }

    pub(super) fn handle_parcel(&mut self, network: &mut Network, token: Token, input: Input, now: Instant) {
        if let Input::Frame(Frame::Fetch { key, .. }, _) = input {
            match self.parcels.offers.get(&key) {
                Some(parcel) => hand_over(network, token, parcel),
                None => drop(self.parcels.requests.insert(token, key)),
            }
            return;
        }
        self.parcels.requests.remove(&token);
        let found = self.parcels.fetches.extract_if(|_, fetch| fetch.connection == token).next();
        let Some((ticket, mut fetch)) = found else { return };
        if fetch.outcome.is_none() {
            fetch.outcome = self.advance(network, &mut fetch, input, now).transpose();
        }
        self.parcels.fetches.insert(ticket, fetch);
        self.own.changed.notify_all();
    }

    fn advance(
        &self,
        network: &mut Network,
        fetch: &mut Fetch,
        input: Input,
        now: Instant,
    ) -> Result<Option<Parcel>> {
        match (input, fetch.door, self.address(fetch.owner)) {
            (Input::Frame(Frame::Parcel { has_descriptor: true, .. }, None), ..) => {
                return Err(Error::resource("cannot receive a descriptor: too many files are open"));
            }
            (Input::Frame(Frame::Parcel { bytes, .. }, descriptor), ..) => {
                return Ok(Some(Parcel { bytes: bytes.into_vec(), descriptor }));
            }
            (Input::Frame(Frame::Refused(error), _), ..) => return Err(error.blaming([fetch.owner])),
            (Input::Closed(_), None, Some(address)) => {
                let name = wire::random()?;
                fetch.connection = self.dial(network, address, &Frame::Knock(name));
                fetch.door = Some((fetch.connection, name));
            }
            (Input::Frame(Frame::DoorOpen, _), Some((_, name)), _) => {
                fetch.connection = self.dial(network, Place::Folder(name), &fetch.request());
                Place::Folder(name).remove();
            }
            (Input::Closed(error), ..) if network::is_hangup(error) => {
                fetch.gives_up = Some(now + EXPLANATION)
            }
            (Input::Closed(error), ..) => return Err(self.unreachable(fetch.owner, error)),
            (Input::Frame(..), ..) => {}
        }
        Ok(None)
    }

    fn unreachable(&self, owner: u32, error: Errno) -> Error {
        let cause = format!(
            "{} cannot get a descriptor from {}, over an abstract socket or one in /dev/shm ({error}); ranks \
             must be on one machine, and share a network namespace or that folder",
            self.name(self.own.rank),
            self.name(owner)
        );
        Error::new(Kind::System, Code::LinkSetup, Stage::LinkTimeout, cause).blaming([self.own.rank, owner])
    }

    pub(super) fn expire_fetches(&mut self, now: Instant) {
        let due = |_: &Token, fetch: &mut Fetch| fetch.gives_up.take_if(|at| *at <= now).is_some();
        for (ticket, mut fetch) in Vec::from_iter(self.parcels.fetches.extract_if(due)) {
            fetch.outcome = Some(Err(self.unreachable(fetch.owner, Errno::CONNRESET)));
            self.parcels.fetches.insert(ticket, fetch);
            self.own.changed.notify_all();
        }
    }

    pub(super) fn close_parcels(&mut self, network: &mut Network) {
        let parcels = std::mem::take(&mut self.parcels);
        parcels.requests.into_keys().for_each(|token| network.close(token));
        parcels.fetches.values().for_each(|fetch| fetch.close(network));
    }
}

fn hand_over(network: &mut Network, token: Token, parcel: &Parcel) {
    let copy = wire::check_payload(&parcel.bytes).and_then(|()| {
        let copy = parcel.descriptor.as_ref().map(OwnedFd::try_clone).transpose();
        copy.map_err(|error| Error::resource(format!("cannot pass a descriptor on: {error}")))
    });
    match copy {
        Ok(descriptor) => {
            let frame =
                Frame::Parcel { bytes: parcel.bytes.clone().into(), has_descriptor: descriptor.is_some() };
            network.send_with(token, &frame, descriptor);
        }
        Err(error) => network.send(token, &Frame::Refused(error)),
    }
    network.close(token);
}
