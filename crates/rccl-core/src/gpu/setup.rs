//! Brings a GPU rank up: its kernels and status words before the ranks meet, and the arenas after.
//!
//! Arenas go in device memory. If any rank cannot make or map one there, all ranks move to pinned host memory.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use kernels::{Address, Layout, Port, Status};
use rccl_algo::{Planner, Tuning};
use rccl_bootstrap::{Membership, Parcel};
use rccl_device::gpu::{Gpu, PeerMemory, Placement};
use rccl_device::host::SharedMemory;
use rccl_device::{Backend, Device};
use rccl_env::{CpuFeatures, settings, subsystem};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::argument::Word;
use super::engine::{Engine, Launcher, Plan};
use super::geometry::{Card, Geometry, MAX_RANKS};
use super::holdings::Holdings;
use super::watch::watch;
use crate::explain::from_device;
use crate::health::{Health, StatusMemory};
use crate::init::ARENA;
use crate::{Config, Error, Result};

/// The status words. The host's mapping outlasts the GPU's, which the launcher owns.
struct PinnedStatus {
    memory: Arc<SharedMemory>,
    address: Address,
}

impl StatusMemory for PinnedStatus {
    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned to a page, and kernels too reach it only by atomic words.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr().cast(), self.memory.len() / 8) }
    }

    fn address(&self) -> Address {
        self.address
    }

    fn needs_watching(&self) -> bool {
        true
    }
}

/// A GPU rank before it has met the others.
pub(crate) struct Prepared {
    gpu: &'static Gpu,
    card: Card,
    launcher: Holdings<Launcher>,
}

impl Prepared {
    /// Opens the configured GPU, or the calling thread's current one.
    pub(crate) fn new(
        backend: Backend,
        ranks: u32,
        config: &Config,
    ) -> Result<(Self, Box<dyn StatusMemory>)> {
        if ranks > MAX_RANKS {
            return Err(Error::invalid_argument(format!(
                "a node holds at most {MAX_RANKS} GPU ranks, not {ranks}"
            )));
        }
        let min_blocks = settings::MIN_CTAS.get()?.or(config.min_blocks);
        let max_blocks = settings::MAX_CTAS.get()?.or(config.max_blocks);
        let orders_replays = settings::GRAPH_MIXING.get()?.or(config.graph_mixing).unwrap_or(true);
        if settings::CPU_FEATURES.get()? != CpuFeatures::Auto {
            tracing::warn!(target: subsystem::INIT, "RCCL_CPU_FEATURES has no effect on a GPU");
        }
        let gpu = Gpu::get(backend, config.device).map_err(from_device)?;
        let words =
            PeerMemory::create(gpu, Status::bytes(ranks) as usize, Placement::Host).map_err(from_device)?;
        let memory = words.on_host().expect("the words were placed on the host");
        let status = PinnedStatus { memory, address: words.address() };

        let mut launcher = Launcher::new(gpu, orders_replays).map_err(from_device)?;
        launcher.mapped.push(words);
        let resident_blocks = launcher.run.resident_blocks();
        let card = Card { gpu: gpu.description().clone(), resident_blocks, min_blocks, max_blocks };
        Ok((Self { gpu, card, launcher: Holdings::new(launcher) }, Box::new(status)))
    }

    pub(crate) fn card(&self) -> Card {
        self.card.clone()
    }

    pub(crate) fn ordinal(&self) -> u32 {
        self.gpu.ordinal()
    }

    pub(crate) fn connect(self, rank: u32, cards: &[Card], health: &Arc<Health>) -> Result<Engine> {
        let Geometry { layout, blocks } = Geometry::new(cards)?;
        let mut guard = self.launcher.lock();
        let launcher = guard.as_mut().expect("nothing is retired before it is connected");
        let mut exchange = Exchange {
            gpu: self.gpu,
            rank,
            layout,
            membership: health.membership(),
            mapped: &mut launcher.mapped,
        };
        let arenas = match exchange.run(Placement::Device)? {
            Ok(arenas) => arenas,
            Err(obstacle) => {
                let arenas = exchange.run(Placement::Host)??;
                rccl_env::notice!(
                    "GPU ranks trade data through host memory, which is slower: {}",
                    obstacle.cause()
                );
                arenas
            }
        };

        let port = Port { arena: arenas[rank as usize], status: health.status_address(), rank, layout };
        let table: Vec<_> = arenas.into_iter().map(Word::new).collect();
        // SAFETY: the arena and the status words are mapped, and the arena's table has a word for each rank.
        unsafe { launcher.start(port, port.arena + Layout::ARENAS, &table) }.map_err(from_device)?;
        drop(guard);

        let Card { gpu, min_blocks, .. } = &self.card;
        tracing::info!(
            target: subsystem::INIT,
            "rank {rank} runs on {} ({}, {}) with {} channels and up to {blocks} blocks",
            gpu.name,
            gpu.architecture,
            gpu.bus_id,
            layout.channels
        );
        if let Some(wanted) = min_blocks.filter(|&wanted| wanted > layout.channels) {
            let channels = layout.channels;
            tracing::warn!(target: subsystem::INIT, "at least {wanted} CTAs were asked for, but only {channels} fit");
        }
        if self.gpu.backend() == Backend::Cuda {
            watch(self.gpu, rank, health)?;
        }
        let plan = Plan { port, planner: Planner { rank, layout, tuning: Tuning::GPU }, blocks };
        Ok(Engine { gpu: self.gpu, health: health.clone(), plan, launcher: self.launcher })
    }
}

/// One rank's side of making and mapping the arenas.
struct Exchange<'a> {
    gpu: &'static Gpu,
    rank: u32,
    layout: Layout,
    membership: &'a Membership,
    /// Takes every mapping, also those of an attempt that fails: freeing one here could wait for a kernel.
    mapped: &'a mut Vec<PeerMemory>,
}

impl Exchange<'_> {
    /// Every rank's arena as this GPU maps it. All ranks get the inner error together, and may then try again.
    fn run(&mut self, placement: Placement) -> Result<Result<Vec<Address>>> {
        let (key, ranks) = (ARENA + placement as u64, self.layout.ranks);
        let offered = self.offer(key, placement);
        let outcome = match self.agree(offered)? {
            Ok(own) => {
                let arena = |peer| if peer == self.rank { Ok(own) } else { self.import(peer, key) };
                let arenas = (0..ranks).map(arena).collect();
                self.agree(arenas)?
            }
            Err(error) => Err(error),
        };
        self.membership.withdraw(key);
        Ok(outcome)
    }

    fn offer(&mut self, key: u64, placement: Placement) -> Result<Address> {
        // A rank alone has no links.
        let bytes =
            if self.layout.ranks == 1 { Layout::ARENAS as usize + 8 } else { self.layout.bytes as usize };
        let arena = PeerMemory::create(self.gpu, bytes, placement).map_err(from_device)?;
        let exported = arena.export();
        let address = self.keep(arena);
        let (ticket, descriptor) = exported.map_err(from_device)?;
        self.membership.offer(key, Parcel { bytes: encode(&ticket)?, descriptor });
        Ok(address)
    }

    fn import(&mut self, peer: u32, key: u64) -> Result<Address> {
        let Parcel { bytes, descriptor } = self.membership.fetch(peer, key)?;
        let arena = PeerMemory::import(self.gpu, decode(&bytes)?, descriptor).map_err(from_device)?;
        Ok(self.keep(arena))
    }

    fn keep(&mut self, memory: PeerMemory) -> Address {
        let address = memory.address();
        self.mapped.push(memory);
        address
    }

    /// `outcome` if every rank's is a success, and otherwise the lowest rank's error.
    fn agree<T>(&self, outcome: Result<T>) -> Result<Result<T>> {
        for (rank, report) in (0..).zip(self.membership.all_gather(encode(&outcome.as_ref().err())?)?) {
            if let Some(error) = decode::<Option<Error>>(&report)? {
                return Ok(Err(if error.culprits().is_empty() { error.blaming([rank]) } else { error }));
            }
        }
        Ok(outcome)
    }
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_stdvec(value).map_err(|error| Error::internal(error.to_string()))
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes)
        .map_err(|error| Error::internal(format!("a rank's message is unreadable: {error}")))
}
