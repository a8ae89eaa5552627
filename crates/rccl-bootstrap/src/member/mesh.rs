//! Liveness and the spreading of news.
//!
//! Ranks form a ring, and each is linked to the [`REACH`] nearest remaining ranks on either side.
//! The kernel closes a dead process's sockets and keeps a stopped one's, so a departure is proved
//! without heartbeats, and an idle mesh costs nothing. Whoever learns of one links to the next rank
//! along, and so walks over a gap of any width. Up to `2 * REACH - 1` stopped ranks cannot cut the ring.
//!
//! Every member passes news on in the order heard, and replays it to a new link. So what a rank knew
//! or announced reaches everyone ahead of its departure.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use rccl_diag::{Code, Error, Kind, Stage};
use rccl_env::subsystem;

use super::Member;
use crate::Departure;
use crate::network::{self, Input, Network, Token};
use crate::observer::Report;
use crate::wire::{Frame, News};

const REACH: usize = 2;

/// A rank that was gone before we could link to it may have told its neighbours why. Their word gets
/// this long to arrive, before the rank is reported as having exited.
const LAST_WORDS: Duration = Duration::from_millis(200);

struct Link {
    peer: u32,
    /// Whether the peer has spoken on it, and so sends all its news this way.
    heard: bool,
}

#[derive(Default)]
pub(super) struct Mesh {
    links: HashMap<Token, Link>,
    /// Departures and errors, in the order heard.
    history: Vec<News>,
    departed: BTreeMap<u32, Departure>,
    errors: Vec<Error>,
    /// Ranks that are gone but not yet reported, with the time at which to do so.
    suspects: BTreeMap<u32, Instant>,
}

impl Mesh {
    pub(super) fn has_link(&self, token: Token) -> bool {
        self.links.contains_key(&token)
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.suspects.values().copied().min()
    }

    fn is_gone(&self, rank: u32) -> bool {
        self.departed.contains_key(&rank) || self.suspects.contains_key(&rank)
    }
}

impl Member {
    pub(super) fn link_neighbours(&mut self, network: &mut Network) {
        let (rank, size) = (self.own.rank, self.own.size);
        let ring = (1..size).map(|step| (rank + step) % size).filter(|&peer| !self.mesh.is_gone(peer));
        let mut neighbours: Vec<_> = ring.clone().take(REACH).collect();
        // While all are there, those behind dial us.
        if !self.mesh.departed.is_empty() || !self.mesh.suspects.is_empty() {
            neighbours.extend(ring.rev().take(REACH));
        }
        for peer in neighbours {
            self.link_to(network, peer);
        }
    }

    /// A link to `peer`, made if need be. Two ranks that dial each other at once keep both links.
    pub(super) fn link_to(&mut self, network: &mut Network, peer: u32) -> Option<Token> {
        if let Some((&token, _)) = self.mesh.links.iter().find(|(_, link)| link.peer == peer) {
            return Some(token);
        }
        let token = self.dial(network, self.address(peer)?, &Frame::Link { from: self.own.rank, to: peer });
        self.add_link(network, token, peer);
        Some(token)
    }

    pub(super) fn add_link(&mut self, network: &mut Network, token: Token, peer: u32) {
        let known = self.gather.latest().into_iter().chain(self.mesh.history.iter().cloned());
        network.send(token, &Frame::News(known.collect()));
        self.mesh.links.insert(token, Link { peer, heard: false });
    }

    pub(super) fn handle_link(&mut self, network: &mut Network, token: Token, input: Input, now: Instant) {
        match input {
            Input::Frame(Frame::News(news), _) => {
                self.mesh.links.entry(token).and_modify(|link| link.heard = true);
                self.spread(network, news, Some(token));
            }
            Input::Frame(Frame::Parts { round, parts }, _) => self.collect(network, round, parts),
            Input::Frame(..) => {}
            Input::Closed(error) => {
                let Some(Link { peer, heard }) = self.mesh.links.remove(&token) else { return };
                if !network::is_hangup(error) {
                    // That proves nothing about the peer, but it can no longer be watched.
                    let cause = format!(
                        "the control link from {} to {} failed: {error}",
                        self.name(self.own.rank),
                        self.name(peer)
                    );
                    self.fail(network, Error::new(Kind::System, Code::LinkSetup, Stage::LinkTimeout, cause));
                } else if heard {
                    self.spread(network, vec![News::Departed(peer, Departure::Exited)], None);
                } else if !self.mesh.is_gone(peer) {
                    self.mesh.suspects.insert(peer, now + LAST_WORDS);
                    self.link_neighbours(network);
                }
            }
        }
    }

    pub(super) fn settle_suspects(&mut self, network: &mut Network, now: Instant) {
        let due = self.mesh.suspects.iter().filter(|(_, at)| **at <= now);
        let news = due.map(|(&rank, _)| News::Departed(rank, Departure::Exited)).collect();
        self.spread(network, news, None);
    }

    /// Tells every other member of an error.
    pub(crate) fn announce(&mut self, network: &mut Network, error: Error) {
        let owed = self.reports.len();
        self.fail(network, error);
        self.reports.truncate(owed);
    }

    /// Tells every member of an error, this one's observer included.
    pub(crate) fn fail(&mut self, network: &mut Network, error: Error) {
        self.spread(network, vec![News::Failed(error)], None);
    }

    /// Takes news in, and passes what was new to every link but its source.
    pub(super) fn spread(&mut self, network: &mut Network, mut news: Vec<News>, source: Option<Token>) {
        let departures = self.mesh.departed.len();
        news.retain(|item| self.learn(item));
        if news.is_empty() {
            return;
        }
        let frame = Frame::News(news);
        for &token in self.mesh.links.keys().filter(|&&token| Some(token) != source) {
            network.send(token, &frame);
        }
        if self.mesh.departed.len() > departures {
            self.link_neighbours(network);
        }
        self.own.changed.notify_all();
    }

    /// Says whether the item was new.
    fn learn(&mut self, item: &News) -> bool {
        let (mesh, own) = (&mut self.mesh, self.own.rank);
        let report = match *item {
            News::Gathered { round, ref parts } => return self.gather.complete(round, parts),
            News::Departed(rank, how) => {
                mesh.suspects.remove(&rank);
                if rank == own || rank >= self.own.size || mesh.departed.contains_key(&rank) {
                    return false;
                }
                tracing::info!(target: subsystem::RAS, "rank {own} hears that rank {rank} has gone: {how:?}");
                mesh.departed.insert(rank, how);
                Report::Departed(rank, how)
            }
            News::Failed(ref error) if mesh.errors.contains(error) => return false,
            News::Failed(ref error) => {
                mesh.errors.push(error.clone());
                Report::Failed(error.clone())
            }
        };
        mesh.history.push(item.clone());
        self.reports.push(report);
        true
    }

    /// Why a wait for the ranks that `needs` accepts can never end, if that is so. An announced error
    /// comes first, since departures tend to be its consequence.
    pub(super) fn obstacle(&self, needs: impl Fn(u32) -> bool) -> Option<Error> {
        let lost = self.mesh.history.iter().find_map(|item| match *item {
            News::Departed(rank, how) if needs(rank) => Some((rank, how)),
            _ => None,
        });
        self.mesh.errors.first().cloned().or_else(|| {
            let (rank, how) = lost?;
            let deed = match how {
                Departure::Destroyed => "destroyed its communicator",
                Departure::Aborted => "aborted its communicator",
                Departure::Exited => "exited",
            };
            Some(Error::peer_lost(format!("{} {deed} while it was needed", self.name(rank))).blaming([rank]))
        })
    }

    pub(super) fn leave_mesh(&mut self, network: &mut Network, how: Departure) {
        let goodbye = Frame::News(vec![News::Departed(self.own.rank, how)]);
        self.mesh.links.drain().for_each(|(token, _)| network.finish(token, &goodbye));
    }
}
