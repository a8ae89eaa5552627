//! Fault codes and stages, spelled as operators search their logs for them.
//!
//! The spellings are those of HCCL's troubleshooting guide. No number is invented: a fault that the
//! guide lacks takes the nearest code. Both enums travel between ranks by variant index.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The class of a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Code {
    /// EI0001: a setting has a bad value.
    InvalidSetting = 1,
    /// EI0002: an operation waited too long.
    Timeout = 2,
    /// EI0003: an argument was refused.
    InvalidArgument = 3,
    /// EI0005: ranks disagree on an argument.
    ParameterConflict = 5,
    /// EI0006: a link between two ranks could not be made.
    LinkSetup = 6,
    /// EI0007: a local resource is exhausted or refused.
    Resource = 7,
    /// EI0008: ranks run different versions.
    VersionConflict = 8,
    /// EI0010: two ranks have no direct path to each other's memory.
    NoPeerAccess = 10,
    /// EI0012: the device or its driver failed.
    Device = 12,
    /// EI0013: a peer or the link to it is gone.
    PeerLost = 13,
    /// EI0014: the ranks' descriptions of the job contradict each other.
    RankConflict = 14,
    /// EI0015: the ranks did not all meet.
    Rendezvous = 15,
    /// EI0016: ranks disagree on a setting.
    SettingConflict = 16,
    /// EI0019: an address could not be bound.
    Bind = 19,
    /// EI9999: a fault of the library itself.
    Internal = 9999,
}

impl fmt::Display for Code {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "EI{:04}", *self as u16)
    }
}

/// What the library was doing. Shown as the two keywords `[Level1][Level2]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// Reading settings.
    EnvConfig,
    /// Checking that the ranks describe one job.
    RanktableCheck,
    /// Meeting the other ranks.
    RanktableDetect,
    /// Setting up local resources.
    Resource,
    /// Comparing versions.
    VersionConflict,
    /// Making a link.
    LinkTimeout,
    /// Checking a call's arguments.
    InvalidArgument,
    /// Refusing a case that the library does not support.
    NotSupported,
    /// Matching a call with the peers' calls.
    ParameterConflict,
    /// Waiting for an operation.
    Timeout,
    /// Running an operation.
    RunFailed,
    /// Watching the peers.
    HeartbeatAbnormal,
}

impl fmt::Display for Stage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::EnvConfig => "[InitGroupStage][EnvConfig]",
            Self::RanktableCheck => "[InitGroupStage][RanktableCheck]",
            Self::RanktableDetect => "[InitGroupStage][RanktableDetect]",
            Self::Resource => "[InitGroupStage][Resource]",
            Self::VersionConflict => "[InitChannelStage][VersionConflict]",
            Self::LinkTimeout => "[InitChannelStage][Timeout]",
            Self::InvalidArgument => "[TaskExecStage][InvalidArgument]",
            Self::NotSupported => "[TaskExecStage][Not Supported]",
            Self::ParameterConflict => "[TaskExecStage][ParameterConflict]",
            Self::Timeout => "[TaskExecStage][Timeout]",
            Self::RunFailed => "[TaskExecStage][RunFailed]",
            Self::HeartbeatAbnormal => "[TaskExecStage][HeartbeatAbnormal]",
        })
    }
}
