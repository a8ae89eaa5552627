//! The log targets that `NCCL_DEBUG_SUBSYS` selects among.
//!
//! Subsystems filter `INFO` and `TRACE` lines only; warnings and errors are never hidden by them.

macro_rules! subsystems {
    ($($name:ident: $meaning:literal,)*) => {
        $(#[doc = $meaning] pub const $name: &str = stringify!($name);)*
        /// In the order of NCCL's mask, from bit 0.
        const NAMES: &[&str] = &[$($name),*];
    };
}

subsystems! {
    INIT: "Creating a communicator.",
    COLL: "Collective calls.",
    P2P: "Direct access between devices.",
    SHM: "Shared memory.",
    NET: "Network transports.",
    GRAPH: "Topology.",
    TUNING: "The choice of algorithm.",
    ENV: "Settings.",
    ALLOC: "Device memory allocation.",
    CALL: "Calls of the C interface.",
    PROXY: "Progress threads.",
    NVLS: "NVLink reductions.",
    BOOTSTRAP: "Rendezvous and the control service.",
    REG: "Buffer registration.",
    PROFILE: "Timings.",
    RAS: "Liveness and diagnosis.",
    DESTROY: "Tearing a communicator down.",
    ALLOC_HOST: "Host memory allocation.",
    VERBS: "RDMA verbs.",
}

/// A set of subsystems.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subsystems(u64);

impl Subsystems {
    /// Whether the set holds the subsystem with this name.
    pub fn contains(self, name: &str) -> bool {
        bit(name).is_some_and(|bit| self.0 & bit != 0)
    }

    /// Reads a comma-separated list, which a leading `^` inverts.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (list, inversion) = text.strip_prefix('^').map_or((text, 0), |list| (list, u64::MAX));
        let mut mask = 0;
        for name in crate::format::items(list) {
            mask |= if name.eq_ignore_ascii_case("ALL") { u64::MAX } else { bit(name)? };
        }
        Some(Self(mask ^ inversion))
    }

    pub(crate) fn accepted() -> String {
        format!("a comma-separated list of ALL, {}; a leading ^ inverts it", NAMES.join(", "))
    }
}

fn bit(name: &str) -> Option<u64> {
    NAMES.iter().position(|known| known.eq_ignore_ascii_case(name)).map(|index| 1 << index)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_select_and_invert() {
        let chosen = Subsystems::parse("init, Coll,").unwrap();
        assert!(chosen.contains(INIT) && chosen.contains(COLL) && !chosen.contains(NET));
        let inverted = Subsystems::parse("^INIT").unwrap();
        assert!(!inverted.contains(INIT) && inverted.contains(NET));
        assert!(Subsystems::parse("all").unwrap().contains(VERBS));
        assert_eq!(Subsystems::parse("INIT,COLLECTIVES"), None);
    }
}
