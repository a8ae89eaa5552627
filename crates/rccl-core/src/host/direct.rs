//! Large all-reduces on `ncclMemAlloc` buffers, in which each rank reduces its share straight from every rank's
//! input into every rank's output.
//!
//! Every all-reduce of [`DIRECT_BYTES`] or more begins with the ranks telling each other where their buffers are,
//! so they need not agree beforehand. If any rank has nothing to offer, all take the ordinary schedule.
//!
//! The first and last page go through the ordinary schedule in any case. That is the closing barrier, and it leaves
//! peers writing to whole pages only, which a rank whose call fails can take back from them.

use std::collections::VecDeque;
use std::sync::Arc;

use kernels::{Address, Buffers, DataType, Extent, Kind, Operator, Schedule, Task};
use rccl_algo::{Operation, Planner};
use rccl_device::host::SharedMemory;

use super::code::Code;
use super::lane::Lane;
use super::{SharedBuffer, arena};
use crate::{Call, Error, Result};

/// Below this, offering the buffers costs about as much as it saves. It is several pages on any system.
pub(crate) const DIRECT_BYTES: u64 = 512 << 10;

/// The peers' buffers that stay mapped, beyond those of the current call.
const KEPT_MAPPINGS: usize = 256;

#[inline(always)]
pub(super) fn applies(call: &Call, planner: &Planner) -> bool {
    let operation = &call.operation;
    operation.bytes() >= DIRECT_BYTES
        && operation.kind == Kind::AllReduce
        && operation.operator != Operator::PreMulSum
        && planner.layout.ranks > 1
}

/// Where a call's input or output is in a shared buffer; all zeros if it is in none.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Window {
    buffer: u64,
    bytes: u64,
    offset: u64,
}

/// A rank's input and output.
type Offer = [Window; 2];

pub(super) struct Direct {
    offers: Vec<Offer>,
    /// By owner and buffer, the most recently used last.
    mappings: VecDeque<((u32, u64), SharedMemory)>,
}

impl Direct {
    pub(super) fn new(ranks: u32) -> Self {
        Self { offers: vec![Offer::default(); ranks as usize], mappings: VecDeque::new() }
    }

    /// The exchange of offers. It opens the collective, under the call's own signature.
    fn exchange(&mut self, planner: &Planner, call: &Call, offer: &Offer) -> Task {
        let count = size_of::<Offer>() as u64;
        let gather = Operation {
            kind: Kind::AllGather,
            data_type: DataType::U8,
            operator: Operator::Sum,
            root: 0,
            count,
        };
        let mut schedule = planner.collective(&gather);
        (schedule.shape.signature, schedule.shape.closes) = (call.operation.signature(), false);
        let (input, output) = (offer.as_ptr() as Address, self.offers.as_mut_ptr() as Address);
        Task { schedule, buffers: Buffers { input, output, ..Buffers::default() } }
    }

    /// The tasks of a rank that offers nothing, and so need not look at the others' offers.
    pub(super) fn declining(&mut self, planner: &Planner, call: &Call) -> [Task; 2] {
        static NOTHING: Offer = [Window { buffer: 0, bytes: 0, offset: 0 }; 2];
        let whole = part(call, (0, call.operation.bytes()), true, |operation| planner.collective(operation));
        [self.exchange(planner, call, &NOTHING), whole]
    }

    /// # Safety
    /// The call has been admitted, and its buffers are valid.
    #[inline(never)]
    pub(super) unsafe fn all_reduce(&mut self, lane: &mut Lane, call: &Call) -> Result<()> {
        let (Buffers { input, output, .. }, bytes) = (call.buffers, call.operation.bytes());
        let share = |at| SharedBuffer::holding(at, bytes).and_then(|buffer| Some((buffer.parcel()?, buffer)));
        let (Some((first, source)), Some((second, target))) = (share(input), share(output)) else {
            let tasks = self.declining(&lane.planner, call);
            // SAFETY: as this function's own.
            return tasks.iter().try_for_each(|task| unsafe { lane.complete(task, Code::GENERAL) });
        };
        let (health, shared) = (lane.health.clone(), [(&source, input), (&target, output)]);
        health.membership().offer(source.id, first);
        health.membership().offer(target.id, second);
        // SAFETY: as this function's own.
        let outcome =
            unsafe { self.offer_and_reduce(lane, call, shared) }.map_err(|error| health.raise(error));
        shared.iter().for_each(|(buffer, _)| health.membership().withdraw(buffer.id));
        if outcome.is_err() {
            // SAFETY: the output is in `target`, and a failed call leaves it undefined.
            unsafe { target.detach(output, bytes) }?;
        }
        outcome
    }

    unsafe fn offer_and_reduce(
        &mut self,
        lane: &mut Lane,
        call: &Call,
        shared: [(&Arc<SharedBuffer>, Address); 2],
    ) -> Result<()> {
        let (planner, bytes) = (lane.planner, call.operation.bytes());
        let offer = shared.map(|(buffer, at)| Window {
            buffer: buffer.id,
            bytes: buffer.bytes(),
            offset: at - buffer.as_ptr() as u64,
        });
        let staged = |range, closes| part(call, range, closes, |operation| planner.collective(operation));

        // SAFETY: the caller vouches for the call's buffers; the others are this value's, or mappings that it keeps.
        unsafe {
            lane.complete(&self.exchange(&planner, call, &offer), Code::GENERAL)?;
            if self.offers.iter().any(|[input, _]| input.buffer == 0) {
                return lane.complete(&staged((0, bytes), true), Code::GENERAL);
            }
            let page = rustix::param::page_size() as u64;
            let mut middle = part(call, (page, bytes - 2 * page), false, |operation| {
                planner.all_reduce_in_peers(operation)
            });
            let extents = (0..planner.layout.ranks).map(|rank| {
                let (input, output) = if rank == planner.rank {
                    (call.buffers.input, call.buffers.output)
                } else {
                    (self.reach(lane, rank, 0, bytes)?, self.reach(lane, rank, 1, bytes)?)
                };
                Ok(Extent { input: input + page, output: output + page, ..Extent::default() })
            });
            let extents = extents.collect::<Result<Vec<_>>>()?;
            middle.buffers.extents = extents.as_ptr() as Address;
            lane.complete(&middle, Code::GENERAL)?;
            lane.complete(&staged((0, page), false), Code::GENERAL)?;
            lane.complete(&staged((bytes - page, page), true), Code::GENERAL)
        }
    }

    /// The address here of window `index` of `rank`'s offer.
    fn reach(&mut self, lane: &Lane, rank: u32, index: usize, bytes: u64) -> Result<Address> {
        let window = self.offers[rank as usize][index];
        if window.offset.checked_add(bytes).is_none_or(|end| end > window.bytes) {
            return Err(Error::internal("a peer offered a range outside its buffer").blaming([rank]));
        }
        let key = (rank, window.buffer);
        let known = self.mappings.iter().rposition(|(known, _)| *known == key);
        let memory = match known.and_then(|position| self.mappings.remove(position)) {
            Some((_, memory)) => memory,
            None => arena::open(lane.health.membership().fetch(rank, window.buffer)?, window.bytes as usize)?,
        };
        let address = memory.as_ptr() as Address + window.offset;
        self.mappings.push_back((key, memory));
        if self.mappings.len() > KEPT_MAPPINGS + 2 * self.offers.len() {
            self.mappings.pop_front();
        }
        Ok(address)
    }
}

/// The task for `bytes` of a call from `offset` on, after the exchange of offers.
fn part(
    call: &Call,
    (offset, bytes): (u64, u64),
    closes: bool,
    plan: impl Fn(&Operation) -> Schedule,
) -> Task {
    let count = bytes / call.operation.data_type.size() as u64;
    let mut schedule = plan(&Operation { count, ..call.operation });
    let shape = &mut schedule.shape;
    (shape.signature, shape.opens, shape.closes) = (call.operation.signature(), false, closes);
    let (input, output) = (call.buffers.input + offset, call.buffers.output + offset);
    Task { schedule, buffers: Buffers { input, output, ..call.buffers } }
}
