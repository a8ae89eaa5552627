//! The unique id: where ranks meet, and the secret that admits them.

use std::fmt;
use std::net::SocketAddr;

use rccl_diag::{Error, Result};

use crate::wire::{self, Secret};
use crate::{interface, service};

const MAGIC: [u8; 8] = *b"rccl-rs\0";

/// Names one rendezvous. Whoever holds it can join the job, so `Debug` does not show it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct UniqueId([u8; 128]);

impl UniqueId {
    /// Opens a rendezvous in this process, which need not be a rank but must live until all have joined.
    pub fn generate() -> Result<Self> {
        let (host, secret) = (interface::choose()?, Secret(wire::random()?));
        let address = service::start(|router| router.open_meeting(secret, host))?;
        let mut bytes = [0; 128];
        postcard::to_slice(&(MAGIC, secret.0, address, wire::scope(address)), &mut bytes)
            .map_err(|error| Error::internal(format!("cannot encode a unique id: {error}")))?;
        Ok(Self(bytes))
    }

    /// Takes any bytes; [`join`](crate::join) checks them.
    pub fn from_bytes(bytes: [u8; 128]) -> Self {
        Self(bytes)
    }

    /// The form in which it is passed to the ranks.
    pub fn as_bytes(&self) -> &[u8; 128] {
        &self.0
    }

    pub(crate) fn open(&self) -> Result<(Secret, SocketAddr)> {
        match postcard::from_bytes(&self.0) {
            Ok((MAGIC, secret, address, scope)) => Ok((Secret(secret), wire::scoped(address, scope))),
            _ => Err(Error::invalid_argument("the unique id was not made by this library's ncclGetUniqueId")),
        }
    }
}

impl fmt::Debug for UniqueId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("UniqueId").finish_non_exhaustive()
    }
}
