//! What every message says about the call it belongs to, so that a receiver can tell a mismatched call.

use crate::{DataType, Operator};

/// The call that a message belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
#[allow(missing_docs, reason = "each variant is the call of that name")]
pub enum Kind {
    AllReduce,
    AllReduceWithBias,
    Reduce,
    Broadcast,
    AllGather,
    ReduceScatter,
    AlltoAll,
    AlltoAllv,
    Gather,
    Scatter,
    /// A send, or the receive that matches it.
    SendRecv,
}

impl Kind {
    /// Every kind, indexed by its number.
    pub const ALL: [Self; 11] = {
        use Kind::*;
        [
            AllReduce,
            AllReduceWithBias,
            Reduce,
            Broadcast,
            AllGather,
            ReduceScatter,
            AlltoAll,
            AlltoAllv,
            Gather,
            Scatter,
            SendRecv,
        ]
    };
}

/// The arguments on which the two ends of a message must agree, packed into two words.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Signature {
    /// From the lowest bit: kind (8), type (4), operator (4), root (24), sequence number (24).
    pub call: u64,
    /// The count, in elements.
    pub count: u64,
}

impl Signature {
    /// What an acknowledgement carries in place of a call.
    pub(crate) const ACKNOWLEDGEMENT: Self = Self { call: u64::MAX, count: 0 };

    /// Calls without an operator pass [`Operator::Sum`], and calls without a root pass 0.
    #[inline]
    pub const fn new(kind: Kind, data_type: DataType, operator: Operator, root: u32, count: u64) -> Self {
        let call = kind as u64 | (data_type as u64) << 8 | (operator as u64) << 12 | (root as u64) << 16;
        Self { call, count }
    }

    /// This signature as that of the communicator's collective number `sequence`.
    #[inline]
    pub(crate) const fn numbered(self, sequence: u64) -> Self {
        Self { call: self.call | sequence << 40, count: self.count }
    }

    /// The kind, unless a peer sent a number that names none.
    pub fn kind(self) -> Option<Kind> {
        Kind::ALL.get(self.call as u8 as usize).copied()
    }

    /// The type, unless a peer sent a number that names none.
    pub fn data_type(self) -> Option<DataType> {
        DataType::ALL.get((self.call >> 8 & 0xf) as usize).copied()
    }

    /// The operator, unless a peer sent a number that names none.
    pub fn operator(self) -> Option<Operator> {
        Operator::ALL.get((self.call >> 12 & 0xf) as usize).copied()
    }

    /// The root.
    pub fn root(self) -> u32 {
        (self.call >> 16 & 0xff_ffff) as u32
    }

    /// The low 24 bits of the collective's number, counted from 1; 0 for a send or receive.
    pub fn sequence(self) -> u32 {
        (self.call >> 40) as u32
    }
}
