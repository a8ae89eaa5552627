//! The simulated machine, as the `RCCL_SIM_*` variables describe it.

use std::ops::RangeInclusive;

/// Which vendor's functions a client is calling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Vendor {
    Cuda,
    Hip,
}

impl Vendor {
    pub(crate) fn pick<T>(self, cuda: T, hip: T) -> T {
        match self {
            Self::Cuda => cuda,
            Self::Hip => hip,
        }
    }
}

/// A device's index.
pub(crate) type Ordinal = usize;

/// A set of devices, one bit each.
pub(crate) type Devices = u64;

#[derive(Debug)]
pub(crate) struct Settings {
    pub vendor: Vendor,
    pub devices: usize,
    /// `sm_90` or `gfx950`, say.
    pub architecture: String,
    pub peer_access: bool,
    /// The number of blocks that a device runs at once.
    pub multiprocessors: u32,
    /// What initialization fails with, unless zero.
    pub init_error: i32,
    /// Bytes that this process may allocate on each device.
    pub memory: u64,
    /// How many of a new allocation's first bytes hold junk.
    pub junk_bytes: u64,
    /// The most lanes that a block runs with.
    pub lanes: u32,
    pub seed: u64,
    pub trace: bool,
}

impl Settings {
    /// The machine that `variable` describes, or what is wrong with the description.
    pub(crate) fn read(vendor: Vendor, variable: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let number = |name: &str, default: u64, range: RangeInclusive<u64>| match variable(name) {
            None => Ok(default),
            Some(text) => (text.parse().ok().filter(|value| range.contains(value)))
                .ok_or_else(|| format!("{name}={text:?} is not a number in {range:?}")),
        };
        let architecture = variable("RCCL_SIM_ARCH").unwrap_or(vendor.pick("sm_90", "gfx950").into());
        let model = architecture.strip_prefix(vendor.pick("sm_", "gfx"));
        if model.is_none_or(|model| u16::from_str_radix(model, vendor.pick(10, 16)).is_err()) {
            let example = vendor.pick("sm_80", "gfx942");
            return Err(format!("RCCL_SIM_ARCH={architecture:?} is not an architecture like {example}"));
        }
        Ok(Self {
            vendor,
            devices: number("RCCL_SIM_DEVICES", 2, 0..=Devices::BITS.into())? as usize,
            architecture,
            peer_access: number("RCCL_SIM_NO_PEER_ACCESS", 0, 0..=1)? == 0,
            multiprocessors: number("RCCL_SIM_MULTIPROCESSORS", 132, 1..=1024)? as u32,
            init_error: number("RCCL_SIM_INIT_ERROR", 0, 0..=9999)? as i32,
            memory: number("RCCL_SIM_MEMORY", 64 << 30, 0..=1 << 40)?,
            junk_bytes: number("RCCL_SIM_JUNK_BYTES", 1 << 20, 0..=u64::MAX)?,
            lanes: match variable("RCCL_SIM_LANES").as_deref() {
                Some("launch") => u32::MAX,
                _ => number("RCCL_SIM_LANES", 6, 1..=1024)? as u32,
            },
            seed: number("RCCL_SIM_SEED", 0, 0..=u64::MAX)?,
            trace: number("RCCL_SIM_TRACE", 0, 0..=1)? == 1,
        })
    }

    /// 90 for `sm_90`; zero for an AMD GPU.
    pub(crate) fn compute_capability(&self) -> u32 {
        self.architecture.strip_prefix("sm_").and_then(|digits| digits.parse().ok()).unwrap_or(0)
    }

    /// Whether `device` can be given access to memory on `owner`.
    pub(crate) fn reaches(&self, device: Ordinal, owner: Ordinal) -> bool {
        device == owner || self.peer_access
    }
}
