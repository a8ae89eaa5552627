//! The protocol under loom, on a machine that gives no more order than [`Machine`] promises: every access to shared
//! memory is relaxed, so without the right fences a rank reads stale data.

use std::collections::HashMap;
use std::slice;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use std::sync::{Arc, Mutex};

use kernels::{
    Address, Combine, Copying, Cursor, Executor, Fabric, Kind, Layout, Machine, PeerWrites, Progress, Stall,
    Status, Table,
};
use loom::sync::atomic::{AtomicU64, fence};

use crate::node::{Alternating, Node, cpu};
use crate::program::{self, Collective};

/// Each line, slot and status word is one atomic, which holds the number of the version last written there.
struct Memory {
    cells: HashMap<Address, AtomicU64>,
    versions: Mutex<Vec<Vec<u8>>>,
    fences: bool,
}

#[derive(Clone, Copy)]
struct Weak<'a>(&'a Memory);

impl Weak<'_> {
    unsafe fn read(self, at: Address, bytes: u64) -> Vec<u8> {
        let Some(cell) = self.0.cells.get(&at) else {
            // SAFETY: what is not shared is the rank's own, ordinary memory.
            return unsafe { slice::from_raw_parts(at as *const u8, bytes as usize) }.to_vec();
        };
        let version = cell.load(Relaxed) as usize;
        let mut contents = self.0.versions.lock().unwrap()[version].clone();
        contents.resize(bytes as usize, 0);
        contents
    }

    unsafe fn write(self, at: Address, contents: Vec<u8>) {
        let Some(cell) = self.0.cells.get(&at) else {
            // SAFETY: as in `read`.
            return unsafe { (at as *mut u8).copy_from(contents.as_ptr(), contents.len()) };
        };
        let version = self.0.versions.lock().unwrap().len();
        self.0.versions.lock().unwrap().push(contents);
        cell.store(version as u64, Relaxed);
    }

    unsafe fn entries(self, table: Table) -> impl Iterator<Item = Address> {
        // SAFETY: tables are in the rank's own scratch memory.
        (0..u64::from(table.len)).map(move |index| unsafe { cpu().load(table.at + 8 * index) })
    }
}

#[allow(unsafe_op_in_unsafe_fn, reason = "each method passes its own contract on")]
impl Machine for Weak<'_> {
    type Line = [u64; 7];
    const LINE_BYTES: u64 = 64;

    fn lane(self) -> u32 {
        0
    }

    fn lanes(self) -> u32 {
        1
    }

    fn barrier(self) {}

    fn all(self, vote: bool) -> bool {
        vote
    }

    fn fence(self) {
        if self.0.fences {
            fence(AcqRel);
        }
    }

    unsafe fn borrow<'a, T>(self, at: Address) -> &'a T {
        cpu().borrow(at)
    }

    unsafe fn store<T: Copy>(self, at: Address, value: T) {
        cpu().store(at, value);
    }

    unsafe fn load_flag(self, at: Address) -> u64 {
        self.0.cells[&at].load(Relaxed)
    }

    unsafe fn store_flag(self, at: Address, value: u64) {
        self.0.cells[&at].store(value, Relaxed);
    }

    unsafe fn load_line(self, at: Address, flag: u32) -> Option<[u64; 7]> {
        let contents = self.read(at, 64);
        let word = |index: usize| u64::from_le_bytes(contents.as_chunks().0[index]);
        (word(7) == flag.into()).then(|| std::array::from_fn(word))
    }

    unsafe fn store_line(self, at: Address, line: [u64; 7], flag: u32) {
        self.write(at, line.into_iter().chain([flag.into()]).flat_map(u64::to_le_bytes).collect());
    }

    unsafe fn copy(self, job: Copying) {
        if job.bytes > 0 {
            self.write(job.to, self.read(job.from, job.bytes));
        }
    }

    unsafe fn combine(self, job: &Combine) {
        let mut sums = vec![0u32; job.bytes as usize / 4];
        for source in self.entries(job.sources) {
            for (sum, &element) in sums.iter_mut().zip(self.read(source, job.bytes).as_chunks().0) {
                *sum = sum.wrapping_add(u32::from_le_bytes(element));
            }
        }
        for destination in self.entries(job.destinations) {
            self.write(destination, sums.iter().flat_map(|sum| sum.to_le_bytes()).collect());
        }
    }
}

/// Two ranks make `calls` and then leave. Each must get the right results, and never take the other for lost.
fn explore<F: Fabric + Send + Sync + 'static>(fabric: F, calls: &'static [Collective], fences: bool) {
    // Longer programs switch ranks only where one waits; loom still tries every stale value at every load.
    let mut model = loom::model::Builder::new();
    (model.preemption_bound, model.max_branches) = (Some(if calls.len() == 1 { 2 } else { 0 }), 10_000);
    model.check(move || {
        let node = Arc::new(Node::new(fabric, 2, 1));
        let mut cells = HashMap::new();
        for port in &node.ports {
            let slots = (port.arena + Layout::ARENAS..port.arena + u64::from(port.layout.bytes)).step_by(64);
            let shared = slots.chain([port.status + Status::departed(1 - port.rank)]);
            cells.extend(shared.map(|at| (at, AtomicU64::new(0))));
        }
        let memory = Arc::new(Memory { cells, versions: Mutex::new(vec![Vec::new()]), fences });
        let threads = [0, 1].map(|rank| {
            let (node, memory) = (node.clone(), memory.clone());
            loom::thread::Builder::new()
                .stack_size(1 << 17)
                .spawn(move || run_rank(&node, &memory, rank, calls))
        });
        assert!(threads.map(|thread| thread.unwrap().join().unwrap()) == [true; 2], "stale data");
    });
}

/// Whether the results were right.
fn run_rank<F: Fabric>(node: &Node<F>, memory: &Memory, rank: usize, calls: &[Collective]) -> bool {
    let mut parts: Vec<_> = calls.iter().map(|call| call.part(rank, 2)).collect();
    let mut scratch = vec![0u128; node.ports[rank].layout.scratch_bytes() as usize / 16];
    for task in &program::tasks(&node.planner(rank as u32), &mut parts) {
        let executor = Executor {
            machine: Weak(memory),
            fabric: node.fabric,
            port: &node.ports[rank],
            scratch: scratch.as_mut_ptr() as Address,
            channel: 0,
            task,
            origin: 0,
            spins: 0,
        };
        let mut cursor = Cursor::default();
        loop {
            // SAFETY: the task points into `parts`.
            match unsafe { executor.advance(&mut cursor) } {
                Progress::Done => break,
                Progress::Moved => {}
                Progress::Waiting if calls.len() == 1 && memory.fences => {
                    // SAFETY: the same, and it is waiting.
                    assert!(!matches!(unsafe { executor.diagnose(&cursor) }, Stall::Fault(_)));
                    loom::thread::yield_now();
                }
                Progress::Waiting => loom::thread::yield_now(),
            }
        }
    }
    memory.cells[&(node.ports[1 - rank].status + Status::departed(rank as u32))].store(1, Release);
    parts.iter().all(|part| part.output == part.expected)
}

const fn call(kind: Kind, count: usize) -> Collective {
    Collective { kind, count, root: 0 }
}

/// Four messages each way, so a slot is used again.
const EXCHANGE: &[Collective] = &[call(Kind::AllReduce, 30); 4];
/// The root runs ahead, and then takes its acknowledgements on the way to the other's data.
const ONE_WAY: &[Collective] = &[call(Kind::Broadcast, 128), call(Kind::Reduce, 30)];

#[test]
fn an_exchange_never_reads_stale_data() {
    explore(Alternating, &EXCHANGE[..1], true);
    explore(Alternating, EXCHANGE, true);
    explore(PeerWrites, EXCHANGE, true);
}

#[test]
fn a_one_way_flow_never_reads_stale_data() {
    explore(Alternating, ONE_WAY, true);
    explore(PeerWrites, ONE_WAY, true);
}

#[test]
fn what_a_rank_posted_outlives_it() {
    explore(Alternating, const { &[call(Kind::Broadcast, 30)] }, true);
}

#[test]
#[should_panic(expected = "stale data")]
fn the_model_notices_missing_fences() {
    explore(Alternating, const { &[call(Kind::Broadcast, 30)] }, false);
}
