//! All that the control service knows: it hands input and time to meetings and members.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rccl_diag::{Code, Error, Kind, Result, Stage};
use rccl_env::subsystem;

use crate::meeting::Meeting;
use crate::member::{Applicant, Member};
use crate::network::{self, Input, Network, Owner, Place, Token};
use crate::observer::{Observer, Report};
use crate::wire::{self, Frame, Profile, Secret, SocketName};

const TICK: Duration = Duration::from_millis(20);

/// A report, with the member and the observer that it is for.
pub(crate) type Delivery = (Token, Arc<dyn Observer>, Report);

pub(crate) struct Router {
    pub(crate) network: Network,
    pub(crate) members: HashMap<Token, Member>,
    meetings: HashMap<Secret, Meeting>,
    last_tick: Instant,
}

impl Router {
    pub(crate) fn new(network: Network) -> Self {
        Self { network, members: HashMap::new(), meetings: HashMap::new(), last_tick: Instant::now() }
    }

    /// The process's one TCP listener on the address of `host`.
    fn listener(&mut self, host: SocketAddr) -> Result<SocketAddr> {
        let find = |network: &Network| {
            network.places().find_map(|place| match place {
                Place::Tcp(address) if address.ip() == host.ip() => Some(address),
                _ => None,
            })
        };
        let made =
            find(&self.network).map_or_else(|| self.network.listen(Place::Tcp(host)).map(drop), |_| Ok(()));
        made.and_then(|()| find(&self.network).ok_or(rustix::io::Errno::ADDRNOTAVAIL)).map_err(|error| {
            let cause = format!("cannot listen on {}: {error}", host.ip());
            Error::new(Kind::System, Code::Bind, Stage::RanktableDetect, cause)
        })
    }

    /// The process's one abstract socket, unless the system forbids it.
    fn abstract_socket(&mut self) -> Option<SocketName> {
        let existing = self.network.places().find_map(|place| match place {
            Place::Abstract(name) => Some(name),
            _ => None,
        });
        existing.or_else(|| {
            wire::random().ok().filter(|&name| self.network.listen(Place::Abstract(name)).is_ok())
        })
    }

    pub(crate) fn open_meeting(&mut self, secret: Secret, host: SocketAddr) -> Result<SocketAddr> {
        let address = self.listener(host)?;
        self.meetings.insert(secret, Meeting::default());
        tracing::info!(target: subsystem::BOOTSTRAP, "ranks will meet at {address}");
        Ok(address)
    }

    pub(crate) fn add_member(
        &mut self,
        applicant: Applicant,
        host: SocketAddr,
        card: Vec<u8>,
    ) -> Result<Token> {
        let description = format!("host {}, pid {}", rccl_env::host_name(), std::process::id());
        let profile = Profile {
            description,
            address: self.listener(host)?,
            socket: self.abstract_socket(),
            card: card.into(),
        };
        let token = network::new_token();
        self.members.insert(token, Member::apply(&mut self.network, token, applicant, profile));
        Ok(token)
    }

    /// Serves the sockets that are ready, and whatever is due.
    pub(crate) fn turn(&mut self, ready: impl Iterator<Item = Token>) {
        let known = |secret| {
            self.meetings.contains_key(&secret)
                || self.members.values().any(|member| member.own.secret == secret)
        };
        let now = Instant::now();
        ready.for_each(|token| self.network.handle_ready(token, &known));
        self.network.handle_time(now, &known);
        // Input comes first: after this process has been stopped, it may make a time limit moot.
        self.dispatch(now);
        self.meetings.values_mut().for_each(|meeting| meeting.handle_time(&mut self.network, now));
        self.meetings.retain(|_, meeting| !meeting.is_over());
        let tick = now >= self.last_tick + TICK;
        if tick {
            self.last_tick = now;
        }
        for member in self.members.values_mut() {
            member.handle_time(&mut self.network, now);
            member.reports.extend((tick && member.own.wants_ticks).then_some(Report::Tick));
        }
        self.settle();
    }

    /// Delivers frames within the process and writes the others. Runs before the lock is released, so
    /// a caller that wakes up and exits has already passed on all that it heard.
    pub(crate) fn settle(&mut self) {
        self.dispatch(Instant::now());
        self.network.flush();
    }

    fn dispatch(&mut self, now: Instant) {
        while let Some((token, secret, mut owner, input)) = self.network.poll_input() {
            if let (Owner::Undecided, Input::Frame(frame, _)) = (owner, &input) {
                let Some(found) = self.find_owner(token, secret, frame) else {
                    self.network.close(token);
                    continue;
                };
                owner = found;
                self.network.assign(token, owner);
            }
            match owner {
                Owner::Meeting => {
                    let Some(meeting) = self.meetings.get_mut(&secret) else { continue };
                    meeting.handle(&mut self.network, token, input, now);
                    if meeting.is_over() {
                        self.meetings.remove(&secret);
                    }
                }
                Owner::Member(member) => {
                    if let Some(member) = self.members.get_mut(&member) {
                        member.handle(&mut self.network, token, input, now);
                    }
                }
                Owner::Door(door) if matches!(input, Input::Closed(_)) => self.network.stop_listening(door),
                Owner::Door(_) | Owner::Undecided => {}
            }
        }
    }

    /// Whom a connection's first frame asks for, if they are here.
    fn find_owner(&mut self, token: Token, secret: Secret, first: &Frame) -> Option<Owner> {
        match *first {
            Frame::Join { .. } => self.meetings.contains_key(&secret).then_some(Owner::Meeting),
            Frame::Link { to: rank, .. } | Frame::Fetch { owner: rank, .. } => {
                let named = self.members.iter().filter(|(_, m)| m.own.secret == secret && m.own.rank == rank);
                // A later one can only be a caller that is about to hear that the id has been used.
                named.map(|(&member, _)| member).min().map(Owner::Member)
            }
            Frame::Knock(name) => {
                let door = self.network.listen(Place::Folder(name));
                let answer = door.map_or_else(
                    |error| {
                        Frame::Refused(Error::resource(format!(
                            "cannot pass a descriptor: the abstract socket is out of reach, and none can be \
                             made in /dev/shm ({error})"
                        )))
                    },
                    |_| Frame::DoorOpen,
                );
                self.network.send(token, &answer);
                door.ok().map(|(door, _)| Owner::Door(door))
            }
            _ => None,
        }
    }

    /// When the service thread next has work, if no input comes.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        let members = self.members.values().flat_map(|member| {
            let owed = (!member.reports.is_empty()).then_some(self.last_tick);
            [member.deadline(), owed, member.own.wants_ticks.then(|| self.last_tick + TICK)]
        });
        members
            .chain(self.meetings.values().map(Meeting::deadline))
            .chain([self.network.deadline()])
            .flatten()
            .min()
    }

    pub(crate) fn take_reports(&mut self) -> Vec<Delivery> {
        let mut deliveries = Vec::new();
        for (&token, member) in &mut self.members {
            deliveries
                .extend(member.reports.drain(..).map(|report| (token, member.own.observer.clone(), report)));
        }
        deliveries
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.members.is_empty() && self.meetings.is_empty() && !self.network.has_unsent_output()
    }
}
