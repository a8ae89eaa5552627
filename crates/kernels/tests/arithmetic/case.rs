//! Lays a job out in memory, runs it on every machine, and compares all of that memory with the reference.

use kernels::{Address, Combine, Copying, Cpu, DataType, Machine, Operator, Simd, Table, Team};

use crate::block::Lane;
use crate::reference::Element;

/// Something that runs jobs.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Runner {
    Cpu(Cpu),
    Block { lanes: u32, fnuz: bool },
}

impl Runner {
    /// Every machine that can run here and reads fp8 in the given way.
    pub(crate) fn all(fnuz: bool) -> Vec<Self> {
        let supported = |simd| Some(Cpu::new(simd)).filter(|cpu| cpu.simd() == simd && !fnuz);
        let cpus =
            [Simd::Portable, Simd::Avx2, Simd::Avx512].into_iter().filter_map(supported).map(Self::Cpu);
        cpus.chain([3, 32].map(|lanes| Self::Block { lanes, fnuz })).collect()
    }

    pub(crate) unsafe fn combine(self, job: &Combine) {
        match self {
            // SAFETY: the caller's job is valid.
            Self::Cpu(cpu) => unsafe { cpu.combine(job) },
            Self::Block { lanes, fnuz } => {
                // SAFETY: the caller's job is valid.
                Lane::each(lanes, fnuz).for_each(|lane| unsafe { lane.combine(job) });
            }
        }
    }

    pub(crate) unsafe fn copy(self, from: Address, to: Address, bytes: u64, streaming: bool) {
        let job = |team| Copying { from, to, bytes, streaming, team };
        match self {
            // SAFETY: the caller's job is valid.
            Self::Cpu(cpu) => unsafe { cpu.copy(job(Team::whole(cpu))) },
            Self::Block { lanes, fnuz } => {
                // SAFETY: the caller's job is valid.
                Lane::each(lanes, fnuz).for_each(|lane| unsafe { lane.copy(job(Team::whole(lane))) });
            }
        }
    }
}

/// Bytes at a chosen distance past a cache line, with guard bytes on both sides.
struct Range {
    memory: Vec<u8>,
    start: usize,
    bytes: usize,
}

impl Range {
    const GUARD: u8 = 0xa5;

    fn new(content: &[u8], skew: usize) -> Self {
        let mut memory = vec![Self::GUARD; content.len() + skew + 640];
        let start = memory.as_ptr().align_offset(64) + 256 + skew;
        memory[start..][..content.len()].copy_from_slice(content);
        Self { memory, start, bytes: content.len() }
    }

    fn address(&mut self) -> Address {
        (self.memory.as_mut_ptr().expose_provenance() + self.start) as Address
    }

    /// The range's bytes, once its guards are checked.
    fn content(&self) -> &[u8] {
        let (before, rest) = self.memory.split_at(self.start);
        let (content, after) = rest.split_at(self.bytes);
        assert!(before.iter().chain(after).all(|&byte| byte == Self::GUARD), "a guard byte was written");
        content
    }
}

/// A reduction, with its elements as bits.
#[derive(Clone, Debug)]
pub(crate) struct Case {
    pub(crate) data_type: DataType,
    pub(crate) fnuz: bool,
    pub(crate) operator: Operator,
    pub(crate) sources: Vec<Vec<u64>>,
    pub(crate) scales: Vec<u64>,
    pub(crate) bias: Option<Vec<u64>>,
    /// For each destination, the input that it is, if any; the bias comes after the sources.
    pub(crate) destinations: Vec<Option<usize>>,
    /// Each range's distance in elements past a cache line, used in turn.
    pub(crate) skews: Vec<usize>,
    pub(crate) streaming: u32,
}

impl Case {
    /// Aligned, with one destination of its own.
    pub(crate) fn new(data_type: DataType, operator: Operator, sources: Vec<Vec<u64>>) -> Self {
        let (scales, destinations, skews) = (vec![0; sources.len()], vec![None], vec![0]);
        Self {
            data_type,
            fnuz: false,
            operator,
            sources,
            scales,
            bias: None,
            destinations,
            skews,
            streaming: 0,
        }
    }

    fn bytes(&self, elements: &[u64]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(elements.len() * self.data_type.size());
        elements
            .iter()
            .for_each(|bits| bytes.extend_from_slice(&bits.to_le_bytes()[..self.data_type.size()]));
        bytes
    }

    /// The elements that every machine has to give.
    pub(crate) fn expected(&self) -> Vec<u64> {
        let Self { data_type, fnuz, operator, ref scales, .. } = *self;
        let result = |at: usize| {
            let sources: Vec<u64> = self.sources.iter().map(|source| source[at]).collect();
            let bias = self.bias.as_ref().map(|bias| bias[at]);
            Element { data_type, fnuz, operator, sources: &sources, scales, bias }.result()
        };
        (0..self.sources[0].len()).map(result).collect()
    }

    pub(crate) fn check(&self) {
        self.check_on(&Runner::all(self.fnuz), &self.expected());
    }

    pub(crate) fn check_on(&self, runners: &[Runner], expected: &[u64]) {
        let size = self.data_type.size();
        let expected = self.bytes(expected);
        let inputs: Vec<_> = self.sources.iter().chain(&self.bias).map(|input| self.bytes(input)).collect();
        for &runner in runners {
            let mut skews = self.skews.iter().cycle().map(|skew| skew * size);
            let mut place = |content: &[u8]| Range::new(content, skews.next().unwrap());
            let mut ranges: Vec<_> = inputs.iter().map(|input| place(input)).collect();
            let mut own = || {
                ranges.push(place(&vec![0x5a; expected.len()]));
                ranges.len() - 1
            };
            let written: Vec<_> =
                self.destinations.iter().map(|input| input.unwrap_or_else(&mut own)).collect();
            let addresses: Vec<_> = ranges.iter_mut().map(Range::address).collect();
            let destinations: Vec<_> = written.iter().map(|&range| addresses[range]).collect();
            let job = Combine {
                data_type: self.data_type,
                operator: self.operator,
                sources: table(&addresses[..self.sources.len()]),
                scales: if self.operator == Operator::PreMulSum { table(&self.scales).at } else { 0 },
                bias: if self.bias.is_some() { addresses[self.sources.len()] } else { 0 },
                destinations: table(&destinations),
                bytes: expected.len() as u64,
                streaming: self.streaming,
            };
            // SAFETY: the ranges and tables are live, aligned to the element, and equal or apart.
            unsafe { runner.combine(&job) };

            for (index, range) in ranges.iter().enumerate() {
                let (got, wanted) =
                    (range.content(), if written.contains(&index) { &expected } else { &inputs[index] });
                if got != wanted {
                    let at = got.iter().zip(wanted).position(|(a, b)| a != b).unwrap() / size;
                    let [got, wanted] = [got, wanted].map(|bytes| &bytes[at * size..][..size]);
                    let from: Vec<_> = self.sources.iter().chain(&self.bias).map(|input| input[at]).collect();
                    panic!(
                        "{runner:?}, {job:?}: range {index}, element {at}: {from:x?} gave {got:x?}, not {wanted:x?}"
                    );
                }
            }
        }
    }
}

pub(crate) fn table(entries: &[u64]) -> Table {
    Table { at: entries.as_ptr().expose_provenance() as Address, len: entries.len() as u32 }
}

/// Copies `content` on every machine, between ranges at the given distances past a cache line.
pub(crate) fn check_copy(content: &[u8], from_skew: usize, to_skew: usize, streaming: bool) {
    for runner in Runner::all(false) {
        let (mut from, mut to) =
            (Range::new(content, from_skew), Range::new(&vec![0; content.len()], to_skew));
        // SAFETY: the ranges are live and apart.
        unsafe { runner.copy(from.address(), to.address(), content.len() as u64, streaming) };
        assert!(from.content() == content && to.content() == content, "{runner:?}");
    }
}
