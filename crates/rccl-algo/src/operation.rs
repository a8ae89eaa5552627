//! A call, less its buffers.

use kernels::{DataType, Kind, Operator, Signature};

/// The arguments of a call that decide its schedule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operation {
    /// The call.
    pub kind: Kind,
    /// The elements' type.
    pub data_type: DataType,
    /// The operator; [`Operator::Sum`] for a call that has none.
    pub operator: Operator,
    /// The root, or the peer of a send or receive; 0 for a call that has neither.
    pub root: u32,
    /// The count as the call states it: for one block, where a buffer has a block a rank. 0 for AlltoAllv.
    pub count: u64,
}

impl Operation {
    /// The bytes of `count` elements.
    #[inline]
    pub fn bytes(&self) -> u64 {
        self.count * self.data_type.size() as u64
    }

    /// What the operation's messages carry. The two ends of a send name each other, so it leaves the peer out.
    #[inline]
    pub fn signature(&self) -> Signature {
        let root = if self.kind == Kind::SendRecv { 0 } else { self.root };
        Signature::new(self.kind, self.data_type, self.operator, root, self.count)
    }
}
