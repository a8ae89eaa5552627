//! Makes a communicator: each rank prepares alone, all meet and compare cards, and then they map their arenas.
//!
//! A rank that fails after the meeting tells the others, and none returns before all have mapped, so a rank may
//! leave as soon as it has its communicator.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use rccl_bootstrap::{Departure, fork_generation};
use rccl_device::Backend;
use rccl_diag::Ranks;
use rccl_env::{settings, subsystem};
use serde::{Deserialize, Serialize};

use crate::communicator::{Engine, Rank};
use crate::health::Health;
use crate::{Code, Communicator, Config, Error, Kind, Result, Stage, UniqueId, gpu, host};

/// What a rank tells the others about itself.
#[derive(Serialize, Deserialize)]
struct Card {
    backend: Backend,
    node: Option<String>,
    cpus: host::Cpus,
    gpu: Option<gpu::Card>,
}

/// A back end before the ranks have met.
enum Prepared {
    Host(host::Prepared),
    Gpu(gpu::Prepared),
}

/// A rank that has checked its arguments, read its settings and opened its device, and has yet to meet the others.
pub struct Joiner {
    id: UniqueId,
    rank: u32,
    ranks: u32,
    device: u32,
    name: Option<String>,
    card: Card,
    destroy_timeout: Option<Duration>,
    health: Arc<Health>,
    prepared: Prepared,
}

impl Communicator {
    /// Joins the job `id` as rank `rank` of `ranks`, and returns once all have joined.
    pub fn init(id: &UniqueId, rank: u32, ranks: u32, config: &Config) -> Result<Self> {
        Joiner::new(id, rank, ranks, config)?.join()
    }

    /// Makes a job of one rank for each configuration, all in this process.
    ///
    /// ```
    /// use rccl_core::{Communicator, Config};
    ///
    /// let ranks = Communicator::init_all(&vec![Config::host(); 3])?;
    /// assert_eq!((ranks[2].rank(), ranks[2].size()), (2, 3));
    /// # Ok::<(), rccl_core::Error>(())
    /// ```
    pub fn init_all(configs: &[Config]) -> Result<Vec<Self>> {
        let (id, ranks) = (UniqueId::generate()?, u32::try_from(configs.len()).unwrap_or(u32::MAX));
        let joiners = (0..).zip(configs).map(|(rank, config)| Joiner::new(&id, rank, ranks, config));
        Joiner::join_all(joiners.collect::<Result<_>>()?)
    }
}

impl Joiner {
    /// Prepares rank `rank` of `ranks`. The settings and the current GPU are those of the calling thread, now.
    /// If it cannot start, the other ranks are told why.
    pub fn new(id: &UniqueId, rank: u32, ranks: u32, config: &Config) -> Result<Self> {
        if rank >= ranks {
            return Err(Error::invalid_argument(format!(
                "rank {rank} is not a rank of a communicator of {ranks}"
            )));
        }
        Self::prepare(id, rank, ranks, config).inspect_err(|error| {
            tracing::error!(target: subsystem::INIT, "rank {rank} cannot start: {error}");
            rccl_bootstrap::decline(id, rank, ranks, error);
        })
    }

    fn prepare(id: &UniqueId, rank: u32, ranks: u32, config: &Config) -> Result<Self> {
        rccl_env::start_logging()?;
        // The rendezvous reads it too, but too late to tell the others of a bad value.
        settings::CONNECT_TIMEOUT.get()?;
        let backend = config.select_backend()?;
        let (prepared, status, device, gpu) = match backend {
            Backend::Host => {
                let prepared = host::Prepared::new(ranks, config)?;
                (Prepared::Host(prepared), host::status_memory(ranks), config.device.unwrap_or(0), None)
            }
            Backend::Hip | Backend::Cuda => {
                let (prepared, status) = gpu::Prepared::new(backend, ranks, config)?;
                let (device, card) = (prepared.ordinal(), prepared.card());
                (Prepared::Gpu(prepared), status, device, Some(card))
            }
        };
        Ok(Self {
            id: *id,
            rank,
            ranks,
            device,
            name: config.name.clone(),
            card: Card { backend, node: settings::HOSTID.get()?, cpus: host::Cpus::of_this_thread(), gpu },
            destroy_timeout: settings::DESTROY_TIMEOUT.get()?,
            health: Arc::new(Health::new(rank, ranks, status)),
            prepared,
        })
    }

    /// Meets the other ranks.
    pub fn join(self) -> Result<Communicator> {
        let Self { rank, ranks, device, health, destroy_timeout, .. } = self;
        let (started, backend) = (Instant::now(), self.card.backend);
        let card = postcard::to_stdvec(&self.card).map_err(|error| Error::internal(error.to_string()))?;
        let (membership, cards) = rccl_bootstrap::join(&self.id, rank, ranks, card, health.clone())
            .map_err(|error| health.raise(error))?;
        health.joined(membership);
        let engine = connect(self.prepared, rank, &cards, &health).map_err(|error| {
            let error = health.raise(error);
            health.membership().leave(Departure::Aborted);
            error
        })?;
        let name = self.name.map(|name| format!(" in {name:?}")).unwrap_or_default();
        tracing::info!(
            target: subsystem::INIT,
            "rank {rank} of {ranks}{name} is ready on {backend} device {device} after {:.1?}",
            started.elapsed()
        );
        Ok(Communicator(Arc::new(Rank {
            rank,
            ranks,
            backend,
            device,
            health,
            engine,
            destroy_timeout,
            generation: fork_generation(),
            finalized: AtomicBool::new(false),
            closed: Once::new(),
            informed: AtomicBool::new(false),
        })))
    }

    /// Joins several ranks at once, of one job or of several, as one thread that drives them all must.
    /// If any fails, none is made.
    pub fn join_all(joiners: Vec<Self>) -> Result<Vec<Communicator>> {
        std::thread::scope(|scope| {
            let spawn = |joiner: Self| std::thread::Builder::new().spawn_scoped(scope, || joiner.join());
            let threads: Vec<_> = joiners.into_iter().map(spawn).collect();
            let results = threads.into_iter().map(|thread| match thread {
                Ok(thread) => {
                    thread.join().unwrap_or_else(|_| Err(Error::internal("a rank's init panicked")))
                }
                Err(error) => {
                    Err(Error::resource(format!("cannot start a thread for a rank's init: {error}")))
                }
            });
            results.collect()
        })
    }
}

fn connect(prepared: Prepared, rank: u32, cards: &[Vec<u8>], health: &Arc<Health>) -> Result<Engine> {
    let cards: Vec<Card> = cards
        .iter()
        .map(|card| postcard::from_bytes(card))
        .collect::<Result<_, _>>()
        .map_err(|error| Error::internal(format!("a rank's description is unreadable: {error}")))?;
    if let Some((values, odd)) = disagreement(&cards, |card| card.backend.to_string()) {
        let cause = format!("the ranks use different back ends: {values}");
        return Err(
            Error::new(Kind::InvalidUsage, Code::SettingConflict, Stage::RanktableCheck, cause).blaming(odd)
        );
    }
    if let Some((values, odd)) =
        disagreement(&cards, |card| format!("{:?}", card.node.as_deref().unwrap_or("")))
    {
        let cause = format!("jobs across nodes are not supported, and NCCL_HOSTID differs: {values}");
        return Err(Error::unsupported(cause).blaming(odd));
    }
    let engine = match prepared {
        Prepared::Host(prepared) => {
            let crowding = cards[rank as usize].cpus.crowding(cards.iter().map(|card| &card.cpus));
            Engine::Host(prepared.connect(rank, crowding, health)?)
        }
        Prepared::Gpu(prepared) => {
            let cards: Option<Vec<_>> = cards.into_iter().map(|card| card.gpu).collect();
            let cards = cards.ok_or_else(|| Error::internal("a GPU rank did not describe its GPU"))?;
            Engine::Gpu(prepared.connect(rank, &cards, health)?)
        }
    };
    health.membership().all_gather(Vec::new())?;
    health.membership().withdraw(ARENA);
    Ok(engine)
}

/// The key under which a rank offers its arena.
pub(crate) const ARENA: u64 = 0;

/// If the cards differ in `value`: each value with its ranks, and the ranks that do not have the commonest.
fn disagreement(cards: &[Card], value: impl Fn(&Card) -> String) -> Option<(String, Vec<u32>)> {
    let mut groups: Vec<(String, Vec<u32>)> = Vec::new();
    for (rank, value) in (0..).zip(cards.iter().map(value)) {
        match groups.iter_mut().find(|(known, _)| *known == value) {
            Some((_, ranks)) => ranks.push(rank),
            None => groups.push((value, vec![rank])),
        }
    }
    groups.sort_by_key(|(_, ranks)| std::cmp::Reverse(ranks.len()));
    (groups.len() > 1).then(|| {
        let list =
            |(value, ranks): &(String, Vec<u32>)| format!("{value} on {}", Ranks::from_iter(ranks.clone()));
        let values = groups.iter().map(list).collect::<Vec<_>>().join("; ");
        (values, groups[1..].iter().flat_map(|(_, ranks)| ranks.clone()).collect())
    })
}
