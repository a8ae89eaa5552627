//! The table of settings.
//!
//! A row is all that a setting needs: it gives the typed static, the entry in [`ALL`] and the line
//! of `docs/settings.md`. Only settings that have an effect are listed.

use std::time::Duration;

use crate::format::{self, AddressFamily, Backend, CpuFeatures, InterfaceFilter, Level};
use crate::setting::{Declaration, Setting};
use crate::subsystem::{self, Subsystems};

/// A row reads: `/// meaning` `STATIC: Type = "NAME" | "ALIAS", format, "default";`.
macro_rules! table {
    ($(
        $(#[doc = $meaning:literal])+
        $item:ident: $value:ty = $name:literal $(| $alias:literal)*, $format:expr, $default:literal;
    )*) => {
        $(
            $(#[doc = $meaning])+
            pub static $item: Setting<$value> = Setting {
                declaration: Declaration {
                    name: $name,
                    aliases: &[$($alias),*],
                    default: $default,
                    meaning: concat!($($meaning),+).trim_ascii(),
                    accepted: $format.accepted,
                },
                parse: $format.parse,
            };
        )*

        /// Every setting.
        pub static ALL: &[&Declaration] = &[$(&$item.declaration),*];

        #[test]
        fn every_default_parses() {
            $(assert!(($item.parse)($default).is_some(), $name);)*
        }
    };
}

table! {
    /// Where the buffers of new communicators live. `auto` takes a GPU if there is one, else host
    /// memory. A GPU that is present but unusable is an error.
    BACKEND: Backend = "RCCL_BACKEND", Backend::FORMAT, "auto";

    /// Caps the SIMD instructions that reductions on the host use. Results do not depend on it.
    CPU_FEATURES: CpuFeatures = "RCCL_CPU_FEATURES", CpuFeatures::FORMAT, "auto";

    /// The most thread blocks that a GPU kernel is launched with. Overrides `maxCTAs` of `ncclConfig_t`.
    MAX_CTAS: Option<u32> = "NCCL_MAX_CTAS", format::LIMIT, "";

    /// The fewest thread blocks that a large GPU collective uses. Overrides `minCTAs` of `ncclConfig_t`.
    MIN_CTAS: Option<u32> = "NCCL_MIN_CTAS", format::LIMIT, "";

    /// With 0, GPU graphs get no event nodes, and the program must order their replays against the
    /// communicator's other work. Overrides `graphUsageMode` of `ncclConfig_t`; with neither set, it is 1.
    GRAPH_MIXING: Option<bool> = "NCCL_GRAPH_MIXING_SUPPORT", format::SWITCH, "";

    /// Names this process's node. Ranks with different values count as being on different nodes.
    HOSTID: Option<String> = "NCCL_HOSTID", format::TEXT, "";

    /// How long a rank waits at init for the others to join, and then for their memory. The error lists the absent ranks; a wait that
    /// lasts 120 s prints them and goes on.
    CONNECT_TIMEOUT: Option<Duration> = "RCCL_CONNECT_TIMEOUT" | "HCCL_CONNECT_TIMEOUT", format::TIMEOUT, "900";

    /// How long `ncclCommDestroy` waits for queued work before it aborts that work and returns `ncclTimeout`.
    DESTROY_TIMEOUT: Option<Duration> = "RCCL_DESTROY_TIMEOUT", format::TIMEOUT, "10";

    /// The network interface on which ranks meet; earlier names win. Unset, the order is `ib`, then
    /// any not named here, then `docker`, `lo` and `virbr`.
    SOCKET_IFNAME: Option<InterfaceFilter> =
        "NCCL_SOCKET_IFNAME" | "RCCL_SOCKET_IFNAME" | "HCCL_SOCKET_IFNAME", format::INTERFACES, "";

    /// Confines the choice of interface to IPv4 or IPv6 addresses.
    SOCKET_FAMILY: AddressFamily =
        "NCCL_SOCKET_FAMILY" | "RCCL_SOCKET_FAMILY" | "HCCL_SOCKET_FAMILY", AddressFamily::FORMAT, "AF_UNSPEC";

    /// The job's id, which `rccl run` sets for `rcclGetLaunchInfo`. It holds the job's secret.
    UNIQUE_ID: Option<[u8; 128]> = "RCCL_UNIQUE_ID", format::ID, "";

    /// This process's rank, which `rccl run` sets for `rcclGetLaunchInfo`.
    RANK: Option<u32> = "RCCL_RANK", format::INDEX, "";

    /// The number of ranks, which `rccl run` sets for `rcclGetLaunchInfo`.
    RANKS: Option<u32> = "RCCL_RANKS", format::INDEX, "";

    /// How much is logged. Each level includes those before it.
    DEBUG: Level = "NCCL_DEBUG", Level::FORMAT, "ERROR";

    /// The subsystems whose `INFO` and `TRACE` lines are logged.
    DEBUG_SUBSYS: Subsystems = "NCCL_DEBUG_SUBSYS", format::SUBSYSTEMS, "INIT,BOOTSTRAP,ENV";

    /// A file to which the log is appended, in place of standard output. In its name `%h` stands for
    /// the host, `%p` for the process id and `%%` for `%`.
    DEBUG_FILE: Option<String> = "NCCL_DEBUG_FILE", format::TEXT, "";
}

/// Logs each `NCCL_` or `RCCL_` variable that is set but is not in the table.
pub(crate) fn warn_of_unknown_variables() {
    for (name, _) in std::env::vars_os() {
        let name = name.to_string_lossy();
        let ours = name.starts_with("NCCL_") || name.starts_with("RCCL_");
        if ours && !ALL.iter().flat_map(|row| row.names()).any(|known| known == name) {
            tracing::warn!(target: subsystem::ENV, "{name} is set but has no effect in this library");
        }
    }
}
