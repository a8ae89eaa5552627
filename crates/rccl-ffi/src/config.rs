//! Reads an `ncclConfig_t` of any version.
//!
//! A field counts only if the caller's struct is long enough to hold it and its version knows it: tail padding can
//! cover a later field, so the size alone would not do.

use std::ffi::{CStr, c_char, c_int, c_void};

use rccl_core::{Config, Error, Result};
use rccl_env::subsystem;

use crate::thread;

const MAGIC: u32 = 0xcafe_beef;
const UNSET: c_int = c_int::MIN;

#[derive(Clone, Copy)]
#[repr(C)]
struct Header {
    size: usize,
    magic: u32,
    version: u32,
}

/// A name, a byte offset, and the version that brought the field.
#[derive(Clone, Copy)]
struct Field(&'static str, usize, u32);

const BLOCKING: Field = Field("blocking", 16, 21400);
const MIN_CTAS: Field = Field("minCTAs", 24, 21700);
const MAX_CTAS: Field = Field("maxCTAs", 28, 21700);
const NET_NAME: Field = Field("netName", 32, 21700);
const COMM_NAME: Field = Field("commName", 48, 22700);
const GRAPH_USAGE_MODE: Field = Field("graphUsageMode", 80, 22900);

/// The integers that nothing here acts on.
const UNUSED: [Field; 17] = [
    Field("cgaClusterSize", 20, 21700),
    Field("splitShare", 40, 21800),
    Field("trafficClass", 44, 22500),
    Field("collnetEnable", 56, 22700),
    Field("CTAPolicy", 60, 22700),
    Field("shrinkShare", 64, 22700),
    Field("nvlsCTAs", 68, 22700),
    Field("nChannelsPerNetPeer", 72, 22800),
    Field("nvlinkCentricSched", 76, 22800),
    Field("numRmaCtx", 84, 22900),
    Field("maxP2pPeers", 88, 23000),
    Field("graphStreamOrdering", 92, 23005),
    Field("launchOrderImplicit", 96, 23100),
    Field("numRmaSig", 100, 23100),
    Field("rmaEagerInit", 104, 23100),
    Field("hostCftMode", 108, 23100),
    Field("nvlsHostMode", 112, 23200),
];

/// A caller's struct, which is readable for as many bytes as its header says.
struct Reader {
    start: *const c_void,
    header: Header,
}

impl Reader {
    fn field<T>(&self, Field(_, offset, since): Field) -> Option<T> {
        let present = offset + size_of::<T>() <= self.header.size && self.header.version >= since;
        // SAFETY: the field lies within the struct.
        present.then(|| unsafe { self.start.byte_add(offset).cast::<T>().read_unaligned() })
    }

    fn integer(&self, field: Field) -> Option<c_int> {
        self.field(field).filter(|&value| value != UNSET)
    }

    fn positive(&self, field: Field) -> Result<Option<u32>> {
        match self.integer(field) {
            Some(value @ ..=0) => {
                Err(Error::invalid_argument(format!("config.{} is {value}, not positive", field.0)))
            }
            value => Ok(value.map(c_int::unsigned_abs)),
        }
    }

    fn text(&self, field: Field) -> Option<String> {
        let pointer = self.field::<*const c_char>(field).filter(|pointer| !pointer.is_null())?;
        // SAFETY: a string field is null or a C string.
        Some(unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned())
    }
}

/// # Safety
/// `start` is null, or an `ncclConfig_t` of any version.
pub(crate) unsafe fn read(start: *const c_void) -> Result<Config> {
    let mut config = thread::config();
    if start.is_null() {
        return Ok(config);
    }
    // SAFETY: every version begins with this header.
    let reader = Reader { start, header: unsafe { start.cast::<Header>().read_unaligned() } };
    if reader.header.magic != MAGIC || reader.header.size < size_of::<Header>() {
        return Err(Error::invalid_argument(
            "config has a wrong magic or size: start from NCCL_CONFIG_INITIALIZER",
        ));
    }
    match reader.integer(BLOCKING) {
        None | Some(1) => {}
        Some(0) => rccl_env::notice!("config.blocking is 0, but calls block: none returns ncclInProgress"),
        Some(other) => {
            return Err(Error::invalid_argument(format!("config.blocking is {other}, not 0 or 1")));
        }
    }
    (config.min_blocks, config.max_blocks) = (reader.positive(MIN_CTAS)?, reader.positive(MAX_CTAS)?);
    if let (Some(least), Some(most)) = (config.min_blocks, config.max_blocks)
        && least > most
    {
        return Err(Error::invalid_argument(format!(
            "config.minCTAs, {least}, exceeds config.maxCTAs, {most}"
        )));
    }
    // The modes are: no graphs, one graph, and any mix of graphs and calls.
    config.graph_mixing = match reader.integer(GRAPH_USAGE_MODE) {
        None => None,
        Some(mode @ 0..=2) => Some(mode == 2),
        Some(other) => {
            return Err(Error::invalid_argument(format!("config.graphUsageMode is {other}, not 0, 1 or 2")));
        }
    };
    config.name = reader.text(COMM_NAME);

    let set = UNUSED.into_iter().filter(|&field| reader.integer(field).is_some());
    for Field(name, ..) in set.chain(reader.text(NET_NAME).map(|_| NET_NAME)) {
        tracing::warn!(target: subsystem::INIT, "config.{name} is set but has no effect in this library");
    }
    Ok(config)
}
