//! Puts what the data plane and the devices report into words.

use kernels::{Fault, Kind, Signature};
use rccl_bootstrap::Departure;
use rccl_device::DeviceError;

use crate::{Code, Error, Stage};

/// A device's error as the library's.
pub(crate) fn from_device(error: DeviceError) -> Error {
    let cause = error.to_string();
    match error {
        DeviceError::System { .. } => Error::resource(cause),
        DeviceError::NoSuchDevice { .. } => Error::invalid_argument(cause),
        DeviceError::Misuse(_) => Error::invalid_usage(cause),
        DeviceError::Panicked(_) => Error::internal(cause),
        DeviceError::NoImage { .. } => Error::unsupported(cause),
        DeviceError::NoPeerAccess { .. } => {
            Error::new(crate::Kind::Device, Code::NoPeerAccess, Stage::Resource, cause)
        }
        DeviceError::NoGpu { .. } | DeviceError::Unusable { .. } => {
            Error::new(crate::Kind::Device, Code::Device, Stage::Resource, cause)
        }
        DeviceError::Driver { .. } | DeviceError::Crashed { .. } => Error::device(cause),
    }
}

/// The error for a fault that `rank` found. `who` names a rank with its host and process.
pub(crate) fn from_fault(
    fault: Fault,
    rank: u32,
    how: Option<Departure>,
    who: impl Fn(u32) -> String,
) -> Error {
    let Fault { peer, ours, theirs } = fault;
    let Some(theirs) = theirs else {
        let left = match how {
            Some(Departure::Destroyed) => "destroyed its communicator",
            Some(Departure::Aborted) => "aborted its communicator",
            Some(Departure::Exited) | None => "exited",
        };
        let cause = format!("{} {left} while rank {rank} needed it for {}", who(peer), describe(ours));
        return Error::peer_lost(cause).blaming([peer]);
    };
    let [first, second] =
        if rank < peer { [(rank, ours), (peer, theirs)] } else { [(peer, theirs), (rank, ours)] };
    let side = |(rank, signature)| format!("{} is in {}", who(rank), describe(signature));
    let cause = format!(
        "the ranks disagree on the {}: {}, but {}",
        difference(ours, theirs),
        side(first),
        side(second)
    );
    Error::mismatch(cause).blaming([rank, peer])
}

fn difference(a: Signature, b: Signature) -> &'static str {
    if a.kind() != b.kind() {
        "operation"
    } else if a.data_type() != b.data_type() {
        "data type"
    } else if a.count != b.count {
        "count"
    } else if a.operator() != b.operator() {
        "operator"
    } else if a.root() != b.root() {
        "root"
    } else {
        "sequence number"
    }
}

fn describe(signature: Signature) -> String {
    let (Some(kind), Some(data_type), Some(operator)) =
        (signature.kind(), signature.data_type(), signature.operator())
    else {
        return "a call in which it only receives".into();
    };
    let mut text = if kind == Kind::SendRecv { "Send/Recv".into() } else { format!("{kind:?}") };
    if signature.sequence() != 0 {
        text += &format!(" #{}", signature.sequence());
    }
    text += &format!(" (count {}, {}", signature.count, data_type.name());
    if matches!(kind, Kind::AllReduce | Kind::AllReduceWithBias | Kind::Reduce | Kind::ReduceScatter) {
        text += &format!(", {}", operator.name());
    }
    if matches!(kind, Kind::Reduce | Kind::Broadcast | Kind::Gather | Kind::Scatter) {
        text += &format!(", root {}", signature.root());
    }
    text + ")"
}
