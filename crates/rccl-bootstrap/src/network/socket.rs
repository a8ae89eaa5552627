//! Making sockets. All are non-blocking and close on exec.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, SocketAddrAny, SocketAddrUnix, SocketFlags, SocketType, sockopt};

use crate::wire::{self, SocketName};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// Somewhere to listen or to dial.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Tcp(SocketAddr),
    /// Reaches the processes of one network namespace, and vanishes with its listener.
    Abstract(SocketName),
    /// Reaches the processes that share `/dev/shm`, and has to be removed.
    Folder(SocketName),
}

impl Place {
    fn socket(self) -> Result<(OwnedFd, SocketAddrAny)> {
        let (family, address) = match self {
            Self::Tcp(address) => (wire::family(address), address.into()),
            Self::Abstract(name) => {
                let name = format!("rccl-{name:032x}");
                (AddressFamily::UNIX, SocketAddrUnix::new_abstract_name(name.as_bytes())?.into())
            }
            Self::Folder(name) => (AddressFamily::UNIX, SocketAddrUnix::new(path(name))?.into()),
        };
        let socket = net::socket_with(family, SocketType::STREAM, FLAGS, None)?;
        if family != AddressFamily::UNIX {
            // Accepted sockets inherit these from their listener.
            sockopt::set_tcp_nodelay(&socket, true)?;
            // A peer that dies after its address has been taken away can send no word of it. The kernel answers
            // these probes for a stopped process too.
            sockopt::set_socket_keepalive(&socket, true)?;
            sockopt::set_tcp_keepidle(&socket, Duration::from_secs(30))?;
            sockopt::set_tcp_keepintvl(&socket, Duration::from_secs(30))?;
        }
        Ok((socket, address))
    }

    /// Returns the listener and its place, in which the kernel's choice has replaced port 0.
    pub(super) fn listen(self) -> Result<(OwnedFd, Self)> {
        let (socket, address) = self.socket()?;
        net::bind(&socket, &address)?;
        net::listen(&socket, i32::MAX).inspect_err(|_| self.remove())?;
        let bound = match self {
            Self::Tcp(_) => Self::Tcp(net::getsockname(&socket)?.try_into()?),
            _ => self,
        };
        Ok((socket, bound))
    }

    pub(super) fn dial(self) -> Result<OwnedFd> {
        let (socket, address) = self.socket()?;
        match net::connect(&socket, &address) {
            Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
            Err(error) => Err(error),
        }
    }

    /// Removes the socket's file, if it has one.
    pub(crate) fn remove(self) {
        if let Self::Folder(name) = self {
            let _ = rustix::fs::unlink(path(name));
        }
    }
}

fn path(name: SocketName) -> String {
    format!("/dev/shm/rccl-{name:032x}")
}

pub(super) fn accept(listener: &OwnedFd) -> Result<OwnedFd> {
    net::accept_with(listener, FLAGS)
}
