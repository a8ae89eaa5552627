//! One call and its buffers, described but not yet checked or run.

use std::ffi::c_void;

use kernels::{Buffers, DataType, Extent, Kind, Operator, Route};
use rccl_algo::Operation;

use crate::extents::Extents;

/// How a reduction combines the ranks' elements.
#[derive(Clone, Copy, Debug)]
pub enum Reduction {
    /// By any operator but [`Operator::PreMulSum`].
    Plain(Operator),
    /// By a sum, after this rank's input has been multiplied by its scalar.
    PreMulSum(Scalar),
}

impl From<Operator> for Reduction {
    fn from(operator: Operator) -> Self {
        Self::Plain(operator)
    }
}

/// One element of a call's type.
#[derive(Clone, Copy, Debug)]
pub enum Scalar {
    /// Its bits, in the low bytes.
    Bits(u64),
    /// Its address in the communicator's memory, which is read each time a call runs.
    At(usize),
}

/// A collective, send or receive on raw buffers. Counts are in elements, and each constructor's arguments mean
/// what those of the NCCL function of the same name do.
#[derive(Debug)]
pub struct Call {
    pub(crate) operation: Operation,
    pub(crate) route: Route,
    pub(crate) buffers: Buffers,
    /// Whether a PreMulSum came with its scalar.
    pub(crate) scaled: bool,
    /// For AlltoAllv. A length or address that overflowed is `u64::MAX`.
    pub(crate) extents: Extents,
}

impl Clone for Call {
    /// Field by field, and inlined: a call is cloned just after it is made, and reading it back in wider pieces
    /// than it was written in stalls the processor.
    #[inline(always)]
    fn clone(&self) -> Self {
        Self {
            operation: Operation { count: self.operation.count, ..self.operation },
            buffers: Buffers { extents: 0, ..self.buffers },
            extents: self.extents.clone(),
            ..*self
        }
    }
}

type In = *const c_void;
type Out = *mut c_void;

impl Call {
    #[inline]
    fn new(kind: Kind, input: In, output: Out, count: usize, data_type: DataType) -> Self {
        Self {
            operation: Operation { kind, data_type, operator: Operator::Sum, root: 0, count: count as u64 },
            route: Route::Collective,
            buffers: Buffers { input: input as u64, output: output as u64, ..Buffers::default() },
            scaled: false,
            extents: Extents::default(),
        }
    }

    #[inline]
    fn rooted(mut self, root: u32) -> Self {
        self.operation.root = root;
        self
    }

    #[inline]
    fn reducing(mut self, reduction: Reduction) -> Self {
        self.operation.operator = match reduction {
            Reduction::Plain(operator) => operator,
            Reduction::PreMulSum(scalar) => {
                self.scaled = !matches!(scalar, Scalar::At(0));
                match scalar {
                    Scalar::Bits(bits) => self.buffers.scalar = bits,
                    Scalar::At(address) => self.buffers.scalar_at = address as u64,
                }
                Operator::PreMulSum
            }
        };
        self
    }

    /// Every rank gets the reduction of all inputs.
    #[inline]
    pub fn all_reduce(input: In, output: Out, count: usize, data_type: DataType, by: Reduction) -> Self {
        Self::new(Kind::AllReduce, input, output, count, data_type).reducing(by)
    }

    /// As [`Call::all_reduce`], with this rank's `bias` joined to its own result before that is rounded.
    #[inline]
    pub fn all_reduce_with_bias(
        input: In,
        output: Out,
        count: usize,
        data_type: DataType,
        by: Reduction,
        bias: In,
    ) -> Self {
        let mut call = Self::new(Kind::AllReduceWithBias, input, output, count, data_type).reducing(by);
        call.buffers.bias = bias as u64;
        call
    }

    /// The root gets the reduction of all inputs.
    #[inline]
    pub fn reduce(
        input: In,
        output: Out,
        count: usize,
        data_type: DataType,
        by: Reduction,
        root: u32,
    ) -> Self {
        Self::new(Kind::Reduce, input, output, count, data_type).reducing(by).rooted(root)
    }

    /// Rank `r` gets the reduction of block `r`, of `count` elements, of all inputs.
    #[inline]
    pub fn reduce_scatter(input: In, output: Out, count: usize, data_type: DataType, by: Reduction) -> Self {
        Self::new(Kind::ReduceScatter, input, output, count, data_type).reducing(by)
    }

    /// Every rank gets the root's input.
    #[inline]
    pub fn broadcast(input: In, output: Out, count: usize, data_type: DataType, root: u32) -> Self {
        Self::new(Kind::Broadcast, input, output, count, data_type).rooted(root)
    }

    /// Every rank gets all inputs, of `count` elements each, in rank order.
    #[inline]
    pub fn all_gather(input: In, output: Out, count: usize, data_type: DataType) -> Self {
        Self::new(Kind::AllGather, input, output, count, data_type)
    }

    /// The root gets all inputs, of `count` elements each, in rank order.
    #[inline]
    pub fn gather(input: In, output: Out, count: usize, data_type: DataType, root: u32) -> Self {
        Self::new(Kind::Gather, input, output, count, data_type).rooted(root)
    }

    /// Rank `r` gets block `r`, of `count` elements, of the root's input.
    #[inline]
    pub fn scatter(input: In, output: Out, count: usize, data_type: DataType, root: u32) -> Self {
        Self::new(Kind::Scatter, input, output, count, data_type).rooted(root)
    }

    /// Rank `r` gets block `r`, of `count` elements, of every input, in rank order.
    #[inline]
    pub fn all_to_all(input: In, output: Out, count: usize, data_type: DataType) -> Self {
        Self::new(Kind::AlltoAll, input, output, count, data_type)
    }

    /// As [`Call::all_to_all`], with an `(offset, count)` for each rank in each buffer.
    pub fn all_to_all_v(
        input: In,
        sent: impl IntoIterator<Item = (usize, usize)>,
        output: Out,
        received: impl IntoIterator<Item = (usize, usize)>,
        data_type: DataType,
    ) -> Self {
        let bytes = |elements: usize| (elements as u64).saturating_mul(data_type.size() as u64);
        let extents = sent.into_iter().zip(received).map(|((from, sent), (to, received))| Extent {
            input: (input as u64).saturating_add(bytes(from)),
            input_bytes: bytes(sent),
            output: (output as u64).saturating_add(bytes(to)),
            output_bytes: bytes(received),
        });
        Self { extents: extents.collect(), ..Self::new(Kind::AlltoAllv, input, output, 0, data_type) }
    }

    /// Sends to `peer`, which must receive the same count and type.
    #[inline]
    pub fn send(input: In, count: usize, data_type: DataType, peer: u32) -> Self {
        let call = Self::new(Kind::SendRecv, input, std::ptr::null_mut(), count, data_type);
        Self { route: Route::Outward, ..call }.rooted(peer)
    }

    /// Receives `peer`'s next send to this rank.
    #[inline]
    pub fn receive(output: Out, count: usize, data_type: DataType, peer: u32) -> Self {
        let call = Self::new(Kind::SendRecv, std::ptr::null(), output, count, data_type);
        Self { route: Route::Inward, ..call }.rooted(peer)
    }

    /// Whether this is one half of a rank's send to itself, which needs the other half in the same group.
    #[inline]
    pub(crate) fn is_with_self(&self, rank: u32) -> bool {
        self.route != Route::Collective && self.operation.root == rank
    }
}
