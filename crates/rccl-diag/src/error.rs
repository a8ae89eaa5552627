//! The one error type of the library.
//!
//! It is a single pointer, so that a `Result` costs the hot path a register, and it can be sent to
//! other ranks, so that all of them report the same verdict.

use std::fmt;

use rccl_env::SettingError;
use serde::{Deserialize, Serialize};

use crate::{Code, Ranks, Stage};

/// The result of anything in the library that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a program can do about an error. Each kind is one `ncclResult_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// The GPU or its driver failed.
    Device,
    /// A system call failed.
    System,
    /// The library has a bug.
    Internal,
    /// An argument or a setting is wrong.
    InvalidArgument,
    /// The calls are wrong together: in their order, or between ranks.
    InvalidUsage,
    /// Another rank failed or left.
    Remote,
    /// A time limit passed.
    Timeout,
}

/// A failure, with its stage, code, cause and culprits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error(Box<Facts>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Facts {
    kind: Kind,
    code: Code,
    stage: Stage,
    cause: String,
    culprits: Ranks,
}

impl Error {
    /// An error that blames no rank. The cause is a lower-case phrase with no full stop.
    #[cold]
    pub fn new(kind: Kind, code: Code, stage: Stage, cause: impl Into<String>) -> Self {
        Self(Box::new(Facts { kind, code, stage, cause: cause.into(), culprits: Ranks::default() }))
    }

    /// Adds ranks to the culprits.
    #[must_use]
    pub fn blaming(mut self, ranks: impl IntoIterator<Item = u32>) -> Self {
        self.0.culprits = self.culprits().iter().copied().chain(ranks).collect();
        self
    }

    /// What a program can do about it.
    pub fn kind(&self) -> Kind {
        self.0.kind
    }

    /// The fault code.
    pub fn code(&self) -> Code {
        self.0.code
    }

    /// What the library was doing.
    pub fn stage(&self) -> Stage {
        self.0.stage
    }

    /// What happened, in words.
    pub fn cause(&self) -> &str {
        &self.0.cause
    }

    /// The ranks to blame, ascending; empty if none is known.
    pub fn culprits(&self) -> &[u32] {
        self.0.culprits.as_slice()
    }

    /// An argument that the call refuses.
    pub fn invalid_argument(cause: impl Into<String>) -> Self {
        Self::new(Kind::InvalidArgument, Code::InvalidArgument, Stage::InvalidArgument, cause)
    }

    /// A call that is wrong at this point, whatever its arguments.
    pub fn invalid_usage(cause: impl Into<String>) -> Self {
        Self::new(Kind::InvalidUsage, Code::InvalidArgument, Stage::InvalidArgument, cause)
    }

    /// A valid request that the library cannot serve.
    pub fn unsupported(cause: impl Into<String>) -> Self {
        Self::new(Kind::InvalidUsage, Code::InvalidArgument, Stage::NotSupported, cause)
    }

    /// A broken invariant of the library.
    pub fn internal(cause: impl Into<String>) -> Self {
        Self::new(Kind::Internal, Code::Internal, Stage::RunFailed, cause)
    }

    /// Something that the operating system would not give.
    pub fn resource(cause: impl Into<String>) -> Self {
        Self::new(Kind::System, Code::Resource, Stage::Resource, cause)
    }

    /// A failure of the GPU or its driver.
    pub fn device(cause: impl Into<String>) -> Self {
        Self::new(Kind::Device, Code::Device, Stage::RunFailed, cause)
    }

    /// An operation that did not end in time.
    pub fn timeout(cause: impl Into<String>) -> Self {
        Self::new(Kind::Timeout, Code::Timeout, Stage::Timeout, cause)
    }

    /// Ranks that made different calls.
    pub fn mismatch(cause: impl Into<String>) -> Self {
        Self::new(Kind::InvalidUsage, Code::ParameterConflict, Stage::ParameterConflict, cause)
    }

    /// A peer that is needed and gone.
    pub fn peer_lost(cause: impl Into<String>) -> Self {
        Self::new(Kind::Remote, Code::PeerLost, Stage::HeartbeatAbnormal, cause)
    }
}

impl From<SettingError> for Error {
    fn from(error: SettingError) -> Self {
        Self::new(Kind::InvalidArgument, Code::InvalidSetting, Stage::EnvConfig, error.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Facts { code, stage, cause, culprits, .. } = &*self.0;
        write!(formatter, "{stage} {code}: {cause}")?;
        if !culprits.as_slice().is_empty() {
            write!(formatter, " (culprit: {culprits})")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

const _: () = assert!(size_of::<Result<()>>() == size_of::<usize>());

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn culprits_accumulate() {
        let error = Error::mismatch("count is 1 here and 2 there").blaming([9, 3]).blaming(2..8);
        assert_eq!(
            error.to_string(),
            "[TaskExecStage][ParameterConflict] EI0005: count is 1 here and 2 there (culprit: ranks 2-7,9)"
        );
    }

    #[test]
    fn a_bad_setting_blames_no_rank() {
        let error = Error::from(rccl_env::settings::HOSTID.refuse("a name"));
        assert!(error.to_string().starts_with("[InitGroupStage][EnvConfig] EI0001: NCCL_HOSTID="));
        assert!(error.to_string().ends_with("expected a name"));
    }
}
