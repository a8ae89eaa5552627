//! Making, querying and ending communicators.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering;

use rccl_core::{Backend, Communicator, Error, Joiner, Launch, Result, UniqueId};

use crate::arguments::{Handle, Output, natural, ncclUniqueId, present};
use crate::handles::{self, COMMUNICATORS};
use crate::{VERSION_CODE, config, thread};

/// `rcclBackend_t`, by number.
const BACKENDS: [Option<Backend>; 4] = [None, Some(Backend::Host), Some(Backend::Hip), Some(Backend::Cuda)];

fn start() -> Result<()> {
    rccl_env::start_logging()?;
    let (major, minor, patch) = (VERSION_CODE / 10000, VERSION_CODE / 100 % 100, VERSION_CODE % 100);
    rccl_env::log_version(&format!(
        "RCCL version {major}.{minor}.{patch} (RCCL in Rust {})",
        env!("CARGO_PKG_VERSION")
    ));
    Ok(())
}

fn rank_count(number: c_int) -> Result<u32> {
    let count = u32::try_from(number).ok().filter(|&count| count > 0);
    count.ok_or_else(|| {
        Error::invalid_argument(format!("a communicator needs at least one rank, not {number}"))
    })
}

/// In a group the handle is stored at once, as programs expect, and comes to life when the group ends.
unsafe fn init_rank(
    comm: *mut Handle,
    ranks: c_int,
    id: ncclUniqueId,
    rank: c_int,
    config: *const c_void,
) -> Result<()> {
    let prepare = || -> Result<_> {
        // SAFETY: the header asks for a place to write, and for a configuration or null.
        let (output, config) = unsafe {
            let output = Output::new(comm, "comm")?;
            output.set(ptr::null_mut());
            // The joiner meets the same error, and tells the other ranks.
            let _ = start();
            (output, config::read(config)?)
        };
        let id = UniqueId::from_bytes(id.internal);
        Ok((output, Joiner::new(&id, natural(rank, "rank")?, rank_count(ranks)?, &config)?))
    };
    thread::with(|_, group| {
        let ((output, joiner), handle) = (group.note(prepare())?, handles::fresh());
        group.join(handle, joiner)?;
        output.set(handle);
        Ok(())
    })
}

/// Ends a communicator. The handle works until then, so that another thread can still abort it. As in NCCL, and as
/// with `free`, a null handle is nothing to end.
fn end(comm: Handle, how: fn(&Communicator) -> Result<()>) -> Result<()> {
    if comm.is_null() {
        return Ok(());
    }
    let entry = COMMUNICATORS.get(comm)?;
    let outcome = how(&entry.communicator);
    entry.retired.store(true, Ordering::Relaxed);
    thread::forget(comm);
    // That other thread may have removed it.
    let _ = COMMUNICATORS.remove(comm);
    outcome
}

unsafe fn query(comm: Handle, answer: *mut c_int, name: &str, ask: fn(&Communicator) -> u32) -> Result<()> {
    let entry = COMMUNICATORS.get(comm)?;
    // SAFETY: the header asks for a place to write.
    unsafe { Output::new(answer, name) }?.set(ask(&entry.communicator) as c_int);
    Ok(())
}

export! {
    fn ncclGetVersion | pncclGetVersion (version: *mut c_int) {
        // SAFETY: the header asks for a place to write.
        unsafe { Output::new(version, "version") }.map(|output| output.set(VERSION_CODE))
    }

    fn ncclGetUniqueId | pncclGetUniqueId (id: *mut ncclUniqueId) {
        // SAFETY: the header asks for a place to write.
        let output = unsafe { Output::new(id, "uniqueId") }?;
        start()?;
        output.set(ncclUniqueId { internal: *UniqueId::generate()?.as_bytes() });
        Ok(())
    }

    fn ncclCommInitRank | pncclCommInitRank (comm: *mut Handle, ranks: c_int, id: ncclUniqueId, rank: c_int) {
        // SAFETY: as this function's own.
        unsafe { init_rank(comm, ranks, id, rank, ptr::null()) }
    }

    fn ncclCommInitRankConfig | pncclCommInitRankConfig (
        comm: *mut Handle, ranks: c_int, id: ncclUniqueId, rank: c_int, config: *mut c_void,
    ) {
        // SAFETY: as this function's own.
        unsafe { init_rank(comm, ranks, id, rank, config) }
    }

    fn ncclCommInitAll | pncclCommInitAll (comms: *mut Handle, ranks: c_int, devices: *const c_int) {
        present(comms, "comms")?;
        let ranks = rank_count(ranks)?;
        start()?;
        let id = UniqueId::generate()?;
        let joiners = (0..ranks).map(|rank| {
            // SAFETY: the header asks for null, or a device for each rank.
            let device = if devices.is_null() { rank } else { natural(unsafe { *devices.add(rank as usize) }, "device")? };
            let mut config = thread::config();
            config.device = Some(device);
            Joiner::new(&id, rank, ranks, &config)
        });
        for (rank, communicator) in Joiner::join_all(joiners.collect::<Result<_>>()?)?.into_iter().enumerate() {
            let handle = handles::fresh();
            handles::register(handle, communicator);
            // SAFETY: the header asks for a place for each rank.
            unsafe { comms.add(rank).write(handle) };
        }
        Ok(())
    }

    fn ncclCommFinalize | pncclCommFinalize (comm: Handle) {
        if comm.is_null() { Ok(()) } else { COMMUNICATORS.get(comm)?.communicator.finalize() }
    }

    fn ncclCommDestroy | pncclCommDestroy (comm: Handle) {
        end(comm, Communicator::destroy)
    }

    fn ncclCommAbort | pncclCommAbort (comm: Handle) {
        end(comm, Communicator::abort)
    }

    fn ncclCommCount | pncclCommCount (comm: Handle, count: *mut c_int) {
        // SAFETY: as this function's own.
        unsafe { query(comm, count, "count", Communicator::size) }
    }

    fn ncclCommUserRank | pncclCommUserRank (comm: Handle, rank: *mut c_int) {
        // SAFETY: as this function's own.
        unsafe { query(comm, rank, "rank", Communicator::rank) }
    }

    fn ncclCommCuDevice | pncclCommCuDevice (comm: Handle, device: *mut c_int) {
        // SAFETY: as this function's own.
        unsafe { query(comm, device, "device", Communicator::device) }
    }

    fn rcclCommGetBackend (comm: Handle, backend: *mut c_int) {
        let number = |communicator: &Communicator| {
            BACKENDS.iter().take_while(|&&known| known != Some(communicator.backend())).count() as u32
        };
        // SAFETY: as this function's own.
        unsafe { query(comm, backend, "backend", number) }
    }

    fn rcclSetBackend (backend: c_int) {
        let known = BACKENDS.get(backend as usize).copied();
        known.map(thread::set_backend).ok_or_else(|| Error::invalid_argument(format!("back end {backend} is unknown")))
    }

    fn rcclGetLaunchInfo (id: *mut ncclUniqueId, rank: *mut c_int, ranks: *mut c_int) {
        // SAFETY: the header asks for three places to write.
        let (id, rank, ranks) = unsafe { (Output::new(id, "id")?, Output::new(rank, "rank")?, Output::new(ranks, "ranks")?) };
        let launch = Launch::from_env()?;
        id.set(ncclUniqueId { internal: *launch.id.as_bytes() });
        rank.set(launch.rank as c_int);
        ranks.set(launch.ranks as c_int);
        Ok(())
    }
}
