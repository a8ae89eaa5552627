//! A call with its buffers in place: make it, then hold every byte of every buffer to the model.
//!
//! "Every byte" takes in the guards around each buffer, the inputs, and the gaps in an output.

use std::cell::Cell;

use super::call::Part;
use super::random::hash;
use super::{Arithmetic, Call, Kind, Operator, Placement};
use crate::client::nccl::*;
use crate::client::{Buffer, Rank, Source};

/// What guards, and outputs before the call, are filled with.
const FILLING: u8 = 0xa5;

/// A call that one rank is ready to make.
pub(crate) struct Staged<'rank> {
    rank: &'rank Rank,
    part: Part,
    regions: Vec<Region<'rank>>,
    /// Where the input, output and bias are: a region and an offset in it.
    places: [Option<(usize, usize)>; 3],
    scalar: Option<Buffer<'rank>>,
}

/// A buffer with its guards, and what it must hold after the call.
struct Region<'rank> {
    buffer: Buffer<'rank>,
    expected: Vec<u8>,
}

const INPUT: usize = 0;
const OUTPUT: usize = 1;
const BIAS: usize = 2;

impl Call {
    /// Allocates and fills the buffers of `rank`.
    pub(crate) fn stage(self, rank: &Rank) -> Staged<'_> {
        let arithmetic = Arithmetic { data_type: self.data_type, fnuz: rank.fnuz };
        let part = Part { call: self, rank: rank.index, ranks: rank.count, arithmetic, run: 0 };
        let on_device = self.operator == Operator::ScaledOnDevice;
        let scalar = on_device.then(|| Buffer::new(rank, self.data_type.size(), Source::Ordinary));
        let mut staged = Staged { rank, part, regions: Vec::new(), places: [None; 3], scalar };
        staged.load();
        staged
    }

    /// Makes the call on `rank`, waits for it and checks it.
    #[track_caller]
    pub(crate) fn run(self, rank: &Rank) {
        let staged = self.stage(rank);
        staged.complete().succeeds();
        staged.check();
    }
}

impl Staged<'_> {
    /// Puts new data in the same buffers.
    pub(crate) fn reload(&mut self) {
        self.part.run += 1;
        self.load();
    }

    fn load(&mut self) {
        let given = [(INPUT, self.part.input()), (BIAS, self.part.bias())];
        let output = self.part.output();
        if self.regions.is_empty() {
            let [input, bias] = given.each_ref().map(|(_, bytes)| bytes.as_ref().map(Vec::len));
            let output = output.iter().flatten().map(|(offset, bytes)| offset + bytes.len()).max();
            self.allocate([input, output, bias]);
        }
        self.regions.iter_mut().for_each(|region| region.expected.fill(FILLING));
        for (role, bytes) in given {
            bytes.inspect(|bytes| self.expect(role, 0, bytes));
        }
        self.regions.iter().for_each(|region| region.buffer.write(&region.expected));
        output.iter().flatten().for_each(|(offset, bytes)| self.expect(OUTPUT, *offset, bytes));
        if let Some(scalar) = &self.scalar {
            scalar.write(&self.part.scalar(self.rank.index).to_le_bytes()[..scalar.length]);
        }
    }

    fn expect(&mut self, role: usize, offset: usize, bytes: &[u8]) {
        let (region, start) = self.places[role].unwrap();
        self.regions[region].expected[start + offset..][..bytes.len()].copy_from_slice(bytes);
    }

    fn allocate(&mut self, mut lengths: [Option<usize>; 3]) {
        if let Some((input, output)) = self.part.shared_offsets() {
            let length = lengths[INPUT].take().max(lengths[OUTPUT].take()).unwrap_or(0);
            let (region, start) = self.add_region(INPUT, length);
            self.places = [Some((region, start + input)), Some((region, start + output)), None];
        }
        for (role, length) in lengths.into_iter().enumerate() {
            if let Some(length) = length {
                self.places[role] = Some(self.add_region(role, length));
            }
        }
    }

    fn add_region(&mut self, role: usize, length: usize) -> (usize, usize) {
        let Call { skew, placement, data_type, .. } = self.part.call;
        let number = self.rank.index * 3 + role;
        let random = hash(&[skew.into(), number as u64]) as usize;
        let skew = if skew == 0 { 0 } else { random % 67 * data_type.size() };
        let (source, before, after) = match placement {
            Placement::Library(chosen) if chosen >> (number % 64) & 1 == 1 => {
                (Source::Library, skew * 97, skew)
            }
            Placement::Fenced => ([Source::AfterFence, Source::BeforeFence][random % 2], 0, 0),
            _ => (Source::Ordinary, 256 + skew, 256),
        };
        let buffer = Buffer::new(self.rank, before + length + after, source);
        self.regions.push(Region { expected: vec![0; buffer.length], buffer });
        (self.regions.len() - 1, before)
    }

    /// Makes the call, and does not wait for its stream.
    pub(crate) fn issue(&self) -> Status {
        let Call { operator, data_type, communicator, .. } = self.part.call;
        if !operator.is_scaled() || !Kind::REDUCTIONS.contains(&self.part.call.kind) {
            return self.issue_with(operator as i32);
        }
        let (comm, immediate) =
            (self.rank.nth_comm(communicator), Cell::new(self.part.scalar(self.rank.index)));
        let (scalar, residence) =
            self.scalar.as_ref().map_or((immediate.as_ptr() as usize, 1), |at| (at.address, 0));
        let created =
            answer(|created| ncclRedOpCreatePreMulSum(created, scalar, data_type as i32, residence, comm));
        // Neither the scalar nor the operator need outlive the call, even in a group or a graph.
        immediate.set(0);
        self.issue_with(created).and_then(|| ncclRedOpDestroy(created, comm))
    }

    fn issue_with(&self, operator: i32) -> Status {
        let Call { kind, count, data_type, communicator, stream, .. } = self.part.call;
        let (comm, stream) = (self.rank.nth_comm(communicator), self.rank.nth_stream(stream));
        let (data_type, root) = (data_type as i32, self.part.root() as i32);
        let [from, to, bias] = self
            .places
            .map(|place| place.map_or(0, |(region, start)| self.regions[region].buffer.address + start));
        match kind {
            Kind::AllReduce => ncclAllReduce(from, to, count, data_type, operator, comm, stream),
            Kind::AllReduceWithBias => {
                ncclAllReduceWithBias(from, to, count, data_type, operator, comm, stream, bias)
            }
            Kind::Reduce => ncclReduce(from, to, count, data_type, operator, root, comm, stream),
            Kind::ReduceScatter => ncclReduceScatter(from, to, count, data_type, operator, comm, stream),
            Kind::Broadcast => ncclBroadcast(from, to, count, data_type, root, comm, stream),
            Kind::Bcast => ncclBcast(to, count, data_type, root, comm, stream),
            Kind::AllGather => ncclAllGather(from, to, count, data_type, comm, stream),
            Kind::Gather => ncclGather(from, to, count, data_type, root, comm, stream),
            Kind::Scatter => ncclScatter(from, to, count, data_type, root, comm, stream),
            Kind::AlltoAll => ncclAlltoAll(from, to, count, data_type, comm, stream),
            Kind::AlltoAllv => {
                let arrays = [false, true].map(|output| -> (Vec<_>, Vec<_>) {
                    self.part
                        .blocks(self.rank.index, output)
                        .iter()
                        .map(|block| (block.len(), block.start))
                        .unzip()
                });
                let [sent, received] =
                    arrays.each_ref().map(|(counts, offsets)| (counts.as_ptr(), offsets.as_ptr()));
                ncclAlltoAllv(from, sent.0, sent.1, to, received.0, received.1, data_type, comm, stream)
            }
            Kind::Message | Kind::Shift => {
                let (receiver, sender) = self.part.partners();
                let send = |peer| ncclSend(from, count, data_type, peer as i32, comm, stream);
                let receive = |peer| ncclRecv(to, count, data_type, peer as i32, comm, stream);
                let mut status = SUCCESS;
                let end = group_if(receiver.is_some() && sender.is_some(), || {
                    status = receiver.map_or(SUCCESS, send).and_then(|| sender.map_or(SUCCESS, receive));
                });
                status.and_then(|| end)
            }
        }
    }

    /// Makes the call and waits until it is complete or has failed.
    pub(crate) fn complete(&self) -> Status {
        self.issue().and_then(|| self.rank.finish())
    }

    /// Fails unless every byte is as the model says. A reduction may give any NaN for a NaN.
    #[track_caller]
    pub(crate) fn check(&self) {
        let Part { call, arithmetic, rank, ranks, run } = self.part;
        let size = call.data_type.size();
        let element = |bytes: &[u8]| bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let same = |[a, b]: [u64; 2]| {
            if Kind::REDUCTIONS.contains(&call.kind) { arithmetic.same(a, b) } else { a == b }
        };
        for (index, Region { buffer, expected }) in self.regions.iter().enumerate() {
            let found = buffer.read();
            if found == *expected {
                continue;
            }
            let pairs = found.chunks(size).zip(expected.chunks(size)).map(|(a, b)| [element(a), element(b)]);
            let mut wrong = pairs.enumerate().filter(|&(_, pair)| !same(pair));
            if let Some((first, [found, expected])) = wrong.next() {
                let holds = |&role: &usize| self.places[role].is_some_and(|place| place.0 == index);
                let role = [OUTPUT, INPUT, BIAS].into_iter().find(holds).unwrap();
                let at = first as isize - (self.places[role].unwrap().1 / size) as isize;
                panic!(
                    "rank {rank} of {ranks}: {}[{at}] is {found:#x}, not {expected:#x}, and {} more are wrong, \
                     after run {run} of {call:?}",
                    ["input", "output", "bias"][role],
                    wrong.count(),
                );
            }
        }
    }
}
