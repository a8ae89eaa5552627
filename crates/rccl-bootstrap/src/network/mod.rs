//! Every listener and connection of the process, behind tokens that are never reused.
//!
//! Nothing here blocks, and dialling and sending cannot fail: trouble arrives later, as
//! [`Input::Closed`]. A connection to this very process is a queue and costs no descriptor.
//! Dropping a `Network` only closes descriptors, so a forked child may do it.

mod socket;
mod stream;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::{Errno, Result};

pub(crate) use self::socket::Place;
use self::stream::Stream;
use crate::wire::{Frame, Secret};

/// Connections that may be waiting to show a secret; one more drops the oldest. They have no time
/// limit, since a rank may be stopped between connecting and writing.
const MAX_STRANGERS: usize = 128;
/// How long a closed connection may take to write its last frames.
const LINGER: Duration = Duration::from_secs(10);
/// How soon to accept again after running out of descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Names a listener, a connection or a member. Never 0.
pub(crate) type Token = u64;

pub(crate) fn new_token() -> Token {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Who gets a connection's input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    /// Whoever its first frame asks for.
    Undecided,
    Meeting,
    Member(Token),
    /// The listener in the shared-memory folder that it asked for.
    Door(Token),
}

pub(crate) enum Input {
    Frame(Frame, Option<OwnedFd>),
    /// The last input of a connection.
    Closed(Errno),
}

/// Whether an error that ended a connection shows that the other end closed it or is not there.
pub(crate) fn is_hangup(error: Errno) -> bool {
    matches!(error, Errno::CONNRESET | Errno::CONNREFUSED | Errno::PIPE)
}

pub(crate) struct Network {
    epoll: Arc<OwnedFd>,
    listeners: HashMap<Token, (OwnedFd, Place)>,
    /// Connections that are open at this end and have shown a secret.
    routes: HashMap<Token, (Secret, Owner)>,
    streams: HashMap<Token, Stream>,
    /// The other end of each connection within the process.
    twins: HashMap<Token, Token>,
    /// Accepted streams that have yet to show a secret, oldest first.
    strangers: BTreeSet<Token>,
    /// Streams with new output, and those whose socket would not take it all.
    unflushed: BTreeSet<Token>,
    blocked: BTreeSet<Token>,
    lingering: HashMap<Token, Instant>,
    accept_again: Option<Instant>,
    inputs: VecDeque<(Token, Input)>,
    scratch: Box<[u8]>,
}

impl Network {
    pub(crate) fn new(epoll: Arc<OwnedFd>) -> Self {
        Self {
            epoll,
            listeners: HashMap::new(),
            routes: HashMap::new(),
            streams: HashMap::new(),
            twins: HashMap::new(),
            strangers: BTreeSet::new(),
            unflushed: BTreeSet::new(),
            blocked: BTreeSet::new(),
            lingering: HashMap::new(),
            accept_again: None,
            inputs: VecDeque::new(),
            scratch: vec![0; 16 << 10].into(),
        }
    }

    pub(crate) fn listen(&mut self, place: Place) -> Result<(Token, Place)> {
        let (token, (socket, place)) = (new_token(), place.listen()?);
        // Edge-triggered, so that a connection which cannot be accepted does not spin the thread.
        epoll::add(&self.epoll, &socket, EventData::new_u64(token), EventFlags::IN | EventFlags::ET)
            .inspect_err(|_| place.remove())?;
        self.listeners.insert(token, (socket, place));
        Ok((token, place))
    }

    pub(crate) fn stop_listening(&mut self, token: Token) {
        if let Some((socket, place)) = self.listeners.remove(&token) {
            let _ = epoll::delete(&self.epoll, &socket);
            place.remove();
        }
    }

    pub(crate) fn places(&self) -> impl Iterator<Item = Place> {
        self.listeners.values().map(|(_, place)| *place)
    }

    pub(crate) fn is_here(&self, place: Place) -> bool {
        self.places().any(|own| own == place)
    }

    /// Opens a connection and sends its first frame.
    pub(crate) fn dial(&mut self, place: Place, secret: Secret, owner: Owner, first: &Frame) -> Token {
        let token = new_token();
        self.routes.insert(token, (secret, owner));
        if self.is_here(place) {
            let twin = new_token();
            self.routes.insert(twin, (secret, Owner::Undecided));
            self.twins.extend([(token, twin), (twin, token)]);
        } else if let Err(error) = place.dial().and_then(|socket| self.watch(token, socket, Some(secret))) {
            self.inputs.push_back((token, Input::Closed(error)));
        }
        self.send(token, first);
        token
    }

    fn watch(&mut self, token: Token, socket: OwnedFd, greeting: Option<Secret>) -> Result<()> {
        epoll::add(&self.epoll, &socket, EventData::new_u64(token), EventFlags::IN)?;
        self.streams.insert(token, Stream::new(socket, greeting));
        Ok(())
    }

    pub(crate) fn assign(&mut self, token: Token, owner: Owner) {
        self.routes.entry(token).and_modify(|route| route.1 = owner);
    }

    pub(crate) fn send(&mut self, token: Token, frame: &Frame) {
        self.send_with(token, frame, None);
    }

    pub(crate) fn send_with(&mut self, token: Token, frame: &Frame, descriptor: Option<OwnedFd>) {
        if let Some(&twin) = self.twins.get(&token) {
            self.inputs.push_back((twin, Input::Frame(frame.clone(), descriptor)));
        } else if let Some(stream) = self.streams.get_mut(&token) {
            stream.queue(frame);
            stream.descriptor_out = descriptor;
            self.unflushed.insert(token);
        }
    }

    /// Sends a last frame.
    pub(crate) fn finish(&mut self, token: Token, frame: &Frame) {
        self.send(token, frame);
        self.close(token);
    }

    /// Ends a connection's input at once, and the connection when its output has been written.
    pub(crate) fn close(&mut self, token: Token) {
        self.routes.remove(&token);
        if let Some(twin) = self.twins.remove(&token) {
            self.inputs.push_back((twin, Input::Closed(Errno::CONNRESET)));
        } else if self.streams.contains_key(&token) {
            self.lingering.insert(token, Instant::now() + LINGER);
            self.unflushed.insert(token);
        }
    }

    fn discard(&mut self, token: Token) {
        if let Some(stream) = self.streams.remove(&token) {
            // Closing alone leaves it registered while a child that is about to exec has a copy.
            let _ = epoll::delete(&self.epoll, &stream.socket);
        }
        self.strangers.remove(&token);
        self.blocked.remove(&token);
        self.lingering.remove(&token);
    }

    /// Writes queued frames. Deferring that to here makes one system call of a burst of them.
    pub(crate) fn flush(&mut self) {
        while let Some(token) = self.unflushed.pop_first() {
            let Some(stream) = self.streams.get_mut(&token) else { continue };
            let done = stream.flush();
            if done && self.lingering.contains_key(&token) {
                self.discard(token);
                continue;
            }
            let changed = if done { self.blocked.remove(&token) } else { self.blocked.insert(token) };
            if changed {
                let interest = if done { EventFlags::IN } else { EventFlags::IN | EventFlags::OUT };
                let _ = epoll::modify(&self.epoll, &stream.socket, EventData::new_u64(token), interest);
            }
        }
    }

    /// Serves a socket that epoll has reported. `known` tells the secrets of this process's jobs.
    pub(crate) fn handle_ready(&mut self, token: Token, known: &impl Fn(Secret) -> bool) {
        if self.listeners.contains_key(&token) {
            return self.accept(token, known);
        }
        if self.blocked.contains(&token) {
            self.unflushed.insert(token);
        }
        if let Err(error) = self.read(token, known) {
            self.discard(token);
            self.inputs.push_back((token, Input::Closed(error)));
        }
    }

    fn read(&mut self, token: Token, known: &impl Fn(Secret) -> bool) -> Result<()> {
        let Some(stream) = self.streams.get_mut(&token) else { return Ok(()) };
        stream.fill(&mut self.scratch)?;
        if self.strangers.contains(&token) {
            let Some(secret) = stream.take_greeting() else { return Ok(()) };
            if !known(secret) {
                return Err(Errno::ACCESS);
            }
            self.strangers.remove(&token);
            self.routes.insert(token, (secret, Owner::Undecided));
        }
        while let Some(frame) = stream.take_frame()? {
            self.inputs.push_back((token, Input::Frame(frame, stream.descriptor_in.take())));
        }
        Ok(())
    }

    fn accept(&mut self, listener: Token, known: &impl Fn(Secret) -> bool) {
        for _ in 0..MAX_STRANGERS {
            let token = new_token();
            match socket::accept(&self.listeners[&listener].0).and_then(|new| self.watch(token, new, None)) {
                Ok(()) => {
                    self.strangers.insert(token);
                    self.handle_ready(token, known);
                    if self.strangers.len() > MAX_STRANGERS {
                        self.drop_oldest_stranger();
                    }
                }
                Err(Errno::AGAIN) => return,
                Err(Errno::CONNABORTED) => {}
                Err(_) if self.drop_oldest_stranger() => {}
                Err(error) => {
                    rccl_env::notice!("cannot accept a control connection, and will keep trying: {error}");
                    self.accept_again = Some(Instant::now() + ACCEPT_RETRY);
                    return;
                }
            }
        }
        // The rest wait their turn, so that a flood of connections cannot starve the job.
        self.accept_again = Some(Instant::now());
    }

    fn drop_oldest_stranger(&mut self) -> bool {
        self.strangers.first().copied().map(|oldest| self.discard(oldest)).is_some()
    }

    /// The next input of a connection that is still open at this end.
    pub(crate) fn poll_input(&mut self) -> Option<(Token, Secret, Owner, Input)> {
        loop {
            let (token, input) = self.inputs.pop_front()?;
            let Some(&(secret, owner)) = self.routes.get(&token) else { continue };
            if matches!(input, Input::Closed(_)) {
                self.routes.remove(&token);
                self.twins.remove(&token);
            }
            return Some((token, secret, owner, input));
        }
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.lingering.values().copied().chain(self.accept_again).min()
    }

    pub(crate) fn handle_time(&mut self, now: Instant, known: &impl Fn(Secret) -> bool) {
        for (token, _) in Vec::from_iter(self.lingering.extract_if(|_, until| *until <= now)) {
            self.discard(token);
        }
        if self.accept_again.take_if(|at| *at <= now).is_some() {
            for listener in Vec::from_iter(self.listeners.keys().copied()) {
                self.accept(listener, known);
            }
        }
    }

    pub(crate) fn has_unsent_output(&self) -> bool {
        !self.lingering.is_empty()
    }

    /// Removes the files of any sockets that have one.
    pub(crate) fn remove_names(&self) {
        self.places().for_each(Place::remove);
    }
}
