//! What control services say to each other.
//!
//! A connection opens with the dialler's 16-byte secret. Frames follow in both directions, each a
//! 32-bit little-endian length and a postcard body. The first frame says what the connection is for.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rccl_diag::{Error, Result};
use rustix::net::AddressFamily;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::Departure;

/// Ranks must agree on this. Raise the protocol's number with any change to the types below.
pub(crate) const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (control protocol 1)");

/// The most bytes in one rank's card, part of a gather, or parcel.
const MAX_PAYLOAD: usize = 64 << 10;

/// The most bytes in a frame: a payload and its trimmings from every rank.
pub(crate) const MAX_FRAME: usize = crate::MAX_RANKS as usize * (MAX_PAYLOAD + 1024);

/// Admits a connection to one job. Being one integer, it is compared with no early exit.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Secret(pub(crate) u128);

/// The public name of a Unix socket: random, and unrelated to any secret.
pub(crate) type SocketName = u128;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Frame {
    /// Opens a connection to a meeting. This variant and the next keep their place and shape in every
    /// version, so that a conflict of versions can be reported; `application` is an [`Application`].
    Join { version: String, rank: u32, application: ByteBuf },
    /// The answer to any request that has failed.
    Refused(Error),
    /// This rank shares the meeting's process, and so is to blame if the meeting vanishes.
    Host(u32),
    /// The meeting is taking long, for this reason.
    Delayed(Error),
    /// Everyone has joined.
    Roster(Arc<[Profile]>),
    /// Opens a link of the mesh.
    Link { from: u32, to: u32 },
    /// Sent to every neighbour; a new link first gets all that is known, even if that is nothing.
    News(Vec<News>),
    /// The parts of a gather from the sender's subtree.
    Parts { round: u64, parts: Vec<(u32, ByteBuf)> },
    /// Opens a connection that asks for a parcel.
    Fetch { owner: u32, key: u64 },
    /// The answer to `Fetch`; the descriptor travels beside it.
    Parcel { bytes: ByteBuf, has_descriptor: bool },
    /// Opens a connection that asks for a socket in the shared-memory folder, for as long as it lasts.
    Knock(SocketName),
    /// The answer to `Knock`.
    DoorOpen,
}

/// What every member must hear.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum News {
    Departed(u32, Departure),
    Failed(Error),
    Gathered { round: u64, parts: Arc<[ByteBuf]> },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Application {
    pub(crate) size: u32,
    pub(crate) timeout: Option<Duration>,
    pub(crate) profile: Profile,
    /// Why this rank cannot take part, which fails the meeting.
    pub(crate) excuse: Option<Error>,
}

/// What every rank learns of one rank.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Profile {
    /// Host and process, for messages.
    pub(crate) description: String,
    pub(crate) address: SocketAddr,
    /// Its abstract socket, if it could make one.
    pub(crate) socket: Option<SocketName>,
    pub(crate) card: ByteBuf,
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("control messages hold nothing that postcard refuses")
}

pub(crate) fn random() -> Result<u128> {
    let mut bytes = [0; 16];
    // The kernel never cuts a request of up to 256 bytes short.
    rustix::io::retry_on_intr(|| rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty()))
        .map_err(|error| Error::resource(format!("cannot get random bytes: {error}")))?;
    Ok(u128::from_le_bytes(bytes))
}

/// The interface of a link-local IPv6 address, which serde leaves out; else 0.
pub(crate) fn scope(address: SocketAddr) -> u32 {
    match address {
        SocketAddr::V4(_) => 0,
        SocketAddr::V6(address) => address.scope_id(),
    }
}

pub(crate) fn scoped(mut address: SocketAddr, scope: u32) -> SocketAddr {
    if let SocketAddr::V6(address) = &mut address {
        address.set_scope_id(scope);
    }
    address
}

pub(crate) fn family(address: SocketAddr) -> AddressFamily {
    if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 }
}

pub(crate) fn check_payload(bytes: &[u8]) -> Result<()> {
    match bytes.len() {
        ..=MAX_PAYLOAD => Ok(()),
        length => Err(Error::invalid_argument(format!(
            "a control message of {length} bytes is over the limit of {MAX_PAYLOAD}"
        ))),
    }
}
