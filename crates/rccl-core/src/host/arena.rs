//! The arenas of a node's ranks. They are slices of one piece of shared memory, which rank 0 makes, so a rank
//! fetches one descriptor and maps once however many peers it has. Fetching it is the proof that they share a node.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use kernels::{Address, Budget, Cpu, Layout, Machine, Port, Simd, Status};
use rccl_algo::{Planner, Tuning};
use rccl_bootstrap::Parcel;
use rccl_device::host::SharedMemory;
use rccl_env::{CpuFeatures, settings, subsystem};

use super::Engine;
use super::crowding::Crowding;
use super::fabric::SharedCaches;
use super::lane::Lane;
use super::runner::Runner;
use crate::explain::from_device;
use crate::health::{Health, StatusMemory};
use crate::init::ARENA;
use crate::{Config, Error, Result};

/// The most ranks of a node. Beyond this the arena's budget leaves slots too small to be of use.
const MAX_RANKS: u32 = 1024;

impl StatusMemory for Vec<AtomicU64> {
    fn words(&self) -> &[AtomicU64] {
        self
    }

    fn address(&self) -> Address {
        self.as_ptr() as Address
    }

    fn needs_watching(&self) -> bool {
        false
    }
}

pub(crate) fn status_memory(ranks: u32) -> Box<dyn StatusMemory> {
    Box::new((0..Status::bytes(ranks) / 8).map(|_| AtomicU64::new(0)).collect::<Vec<_>>())
}

/// A host rank before it has met the others.
pub(crate) struct Prepared {
    layout: Layout,
    cpu: Cpu,
}

impl Prepared {
    pub(crate) fn new(ranks: u32, config: &Config) -> Result<Self> {
        let budget = Budget {
            ranks,
            channels: 1,
            pair_channels: 1,
            arena: 16 << 20,
            inline: 256,
            slot: 64 << 10,
            scratch: u64::MAX,
        };
        let layout = (ranks <= MAX_RANKS)
            .then(|| {
                Layout::new::<SharedCaches>(
                    &budget,
                    Cpu::LINE_BYTES,
                    size_of::<<Cpu as Machine>::Line>() as u64 / 8,
                )
            })
            .flatten()
            .ok_or_else(|| {
                Error::invalid_argument(format!("a node holds at most {MAX_RANKS} ranks, not {ranks}"))
            })?;
        let blocks =
            [config.min_blocks, config.max_blocks, settings::MIN_CTAS.get()?, settings::MAX_CTAS.get()?];
        if blocks.iter().any(Option::is_some) {
            tracing::warn!(target: subsystem::INIT, "limits on CTAs have no effect on the host back end");
        }
        let cpu = Cpu::new(match settings::CPU_FEATURES.get()? {
            CpuFeatures::Auto | CpuFeatures::Avx512 => Simd::Avx512,
            CpuFeatures::Avx2 => Simd::Avx2,
            CpuFeatures::Portable => Simd::Portable,
        });
        Ok(Self { layout, cpu })
    }

    pub(crate) fn connect(self, rank: u32, crowding: Crowding, health: &Arc<Health>) -> Result<Engine> {
        let Self { layout, cpu } = self;
        let stride = (layout.bytes as usize).next_multiple_of(rustix::param::page_size());
        let bytes = stride * layout.ranks as usize;
        let memory = if rank == 0 {
            let mut memory = SharedMemory::create("rccl-arenas", bytes).map_err(from_device)?;
            memory.keep_from_children().map_err(from_device)?;
            health
                .membership()
                .offer(ARENA, Parcel { bytes: Vec::new(), descriptor: memory.take_descriptor() });
            memory
        } else {
            open(health.membership().fetch(0, ARENA)?, bytes)?
        };

        let arena = |rank: u32| memory.as_ptr() as Address + u64::from(rank) * stride as u64;
        for peer in 0..layout.ranks {
            // SAFETY: the table is in this rank's own arena, and no call has been made yet.
            unsafe { cpu.store(arena(rank) + Layout::ARENAS + 8 * u64::from(peer), arena(peer)) };
        }
        tracing::info!(
            target: subsystem::INIT,
            "rank {rank} maps an arena of {} KiB, reduces with {:?}, and {} while it waits",
            layout.bytes >> 10,
            cpu.simd(),
            if crowding.alone { "yields, since ranks outnumber CPUs," } else { "spins briefly" }
        );
        let port = Port { arena: arena(rank), status: health.status_address(), rank, layout };
        let planner = Planner { rank, layout, tuning: Tuning::HOST };
        Ok(Engine::new(Runner::new(Lane::new(memory, port, planner, cpu, crowding, health.clone()))))
    }
}

/// Maps the memory that a peer offered.
pub(super) fn open(parcel: Parcel, bytes: usize) -> Result<SharedMemory> {
    let descriptor =
        parcel.descriptor.ok_or_else(|| Error::internal("a peer offered memory with no descriptor"))?;
    let mut memory = SharedMemory::open(descriptor, bytes).map_err(from_device)?;
    memory.take_descriptor();
    memory.keep_from_children().map_err(from_device)?;
    Ok(memory)
}
