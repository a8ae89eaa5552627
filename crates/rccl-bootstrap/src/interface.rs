//! The choice of the local address to listen on. It reads settings, so it runs on callers' threads.

use std::net::SocketAddr;

use rccl_diag::{Error, Result};
use rccl_env::{AddressFamily, InterfaceFilter, settings};

use crate::wire;

/// The address, with port 0, of the best interface that the settings allow.
pub(crate) fn choose() -> Result<SocketAddr> {
    let (filter, family) = (settings::SOCKET_IFNAME.get()?, settings::SOCKET_FAMILY.get()?);
    let mut present: Vec<_> = if_addrs::get_if_addrs()
        .map_err(|error| Error::resource(format!("cannot list the network interfaces: {error}")))?
        .into_iter()
        .filter(|interface| interface.is_loopback() || interface.is_oper_up())
        .map(|interface| {
            let scope = interface.index.filter(|_| interface.is_link_local()).unwrap_or(0);
            let address = wire::scoped(SocketAddr::new(interface.ip(), 0), scope);
            (interface.name, address)
        })
        .collect();
    present.dedup();
    best(&present, filter.as_ref(), family).ok_or_else(|| {
        let listed: Vec<_> =
            present.iter().map(|(name, address)| format!("{name} {}", address.ip())).collect();
        let expected = format!("a match among the interfaces that are up [{}]", listed.join(", "));
        match best(&present, filter.as_ref(), AddressFamily::Any) {
            Some(_) => settings::SOCKET_FAMILY.refuse(expected).into(),
            None => settings::SOCKET_IFNAME.refuse(expected).into(),
        }
    })
}

/// The address for a rank that meets the others at `root`. Unless the user has named interfaces, it
/// is the one that routes to the root: a stray bridge that merely comes first would reach nobody.
pub(crate) fn choose_towards(root: SocketAddr) -> Result<SocketAddr> {
    let free = settings::SOCKET_IFNAME.get()?.is_none() && allows(settings::SOCKET_FAMILY.get()?, root);
    // Connecting a datagram socket looks the route up and sends nothing.
    let routed = || {
        use rustix::net::{SocketFlags, SocketType, connect, getsockname, socket_with};
        let probe = socket_with(wire::family(root), SocketType::DGRAM, SocketFlags::CLOEXEC, None).ok()?;
        connect(&probe, &root).ok()?;
        let mut address = SocketAddr::try_from(getsockname(&probe).ok()?).ok()?;
        address.set_port(0);
        Some(address)
    };
    free.then(routed).flatten().map_or_else(choose, Ok)
}

fn allows(family: AddressFamily, address: SocketAddr) -> bool {
    family == AddressFamily::Any || (family == AddressFamily::V4) == address.is_ipv4()
}

fn best(
    present: &[(String, SocketAddr)],
    filter: Option<&InterfaceFilter>,
    family: AddressFamily,
) -> Option<SocketAddr> {
    let ranked =
        present.iter().filter(|(_, address)| allows(family, *address)).filter_map(|(name, address)| {
            let listed = filter.map_or(Some(0), |filter| filter.preference(name))?;
            let classes = [("ib", 0), ("docker", 2), ("lo", 3), ("virbr", 4)];
            let class =
                classes.iter().find(|(prefix, _)| name.starts_with(prefix)).map_or(1, |class| class.1);
            Some(((listed, class, wire::scope(*address) != 0, address.is_ipv6()), *address))
        });
    ranked.min_by_key(|(order, _)| *order).map(|(_, address)| address)
}

#[test]
fn interfaces_are_taken_in_the_specified_order() {
    let present: Vec<(String, SocketAddr)> = ["virbr0", "lo", "docker0", "eth0", "ib0"]
        .into_iter()
        .zip(1..)
        .map(|(name, host)| (name.into(), SocketAddr::from(([127, 0, 0, host], 0))))
        .collect();
    for count in 1..=present.len() {
        assert_eq!(best(&present[..count], None, AddressFamily::Any), Some(present[count - 1].1));
    }
    let filtered = |text| best(&present, InterfaceFilter::parse(text).as_ref(), AddressFamily::V4);
    assert_eq!(filtered("lo,ib"), Some(present[1].1));
    assert_eq!(filtered("^ib"), Some(present[3].1));
    assert_eq!(filtered("=eth"), None);
    assert_eq!(best(&present, None, AddressFamily::V6), None);
}
