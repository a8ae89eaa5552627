//! `rccl perf`: times a collective over a range of sizes, and checks its results.
//!
//! This module decides where the ranks run; `sweep` is what each of them does.

mod collective;
mod data;
mod options;
mod rank;
mod report;
mod sweep;

use std::process::{Command, ExitCode};
use std::sync::Barrier;
use std::{env, panic, thread};

use anyhow::{Result, bail, ensure};
use rccl_device::{Backend, DeviceError};

use self::collective::Collective;
pub(crate) use self::options::Options;
use crate::library::Library;
use crate::output;
use crate::run::{self, Launch};

const DEFAULT_RANKS: u32 = 2;

/// What the ranks of this process share.
struct Job<'a> {
    options: &'a Options,
    library: Library,
    backend: Backend,
    id: [u8; 128],
    ranks: u32,
    /// Where rank 0 prints.
    results: std::fs::File,
    /// Meets this process's ranks before and after each stretch of collectives. Allocating, copying or
    /// building a graph may wait for a running kernel, which could be a peer's that waits for us.
    gate: Barrier,
}

pub(crate) fn run(options: &Options) -> Result<ExitCode> {
    let launch = Launch::current()?;
    let ranks = launch.as_ref().map(|launch| launch.ranks).or(options.ranks).unwrap_or(DEFAULT_RANKS);
    options.validate(ranks)?;
    let results = output::results(options.json)?;
    let open = || options.lib.as_deref().map_or_else(|| Ok(Library::built_in()), Library::open);

    if launch.is_none() && !options.threads {
        return run::launch(
            ranks,
            || open()?.unique_id(),
            || {
                let mut command = Command::new(env::current_exe()?);
                command
                    .args(["perf", "--own-rank"])
                    .args(env::args_os().skip(2))
                    .stdout(results.try_clone()?);
                Ok(command)
            },
        );
    }

    if options.threads {
        widen_hardware_queues();
    }
    let library = open()?;
    let (id, local_ranks) = match launch {
        None => (library.unique_id()?, 0..ranks),
        Some(Launch { id, rank, .. }) => {
            ensure!(!options.threads, "--threads starts ranks of its own, so it cannot join `rccl run`");
            if let Some(asked) = options.ranks.filter(|&asked| asked != ranks) {
                bail!("--ranks is {asked}, but `rccl run` started {ranks}");
            }
            ensure!(
                options.own_rank || library.is_ours(),
                "{} cannot use the id of `rccl run`; let `rccl perf --ranks` start the ranks",
                library.name
            );
            (id, rank..rank + 1)
        }
    };
    let backend = choose_backend(options, local_ranks.start == 0)?;
    if backend == Backend::Host {
        check_host(options, ranks)?;
    }

    // The others would wait at the gate for ever for a rank that has panicked.
    let print_panic = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        print_panic(panic);
        crate::exit_now(101)
    }));
    let job = &Job { options, library, backend, id, ranks, results, gate: Barrier::new(local_ranks.len()) };
    let all_right = thread::scope(|scope| {
        let threads: Vec<_> = local_ranks.map(|rank| scope.spawn(move || sweep::run(job, rank))).collect();
        threads.into_iter().all(|thread| thread.join().unwrap_or(false))
    });
    Ok(if all_right { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Kernels that wait for each other must overlap, so each rank's stream needs a hardware queue of its own.
/// By default CUDA has 8 for a GPU, and HIP 4.
fn widen_hardware_queues() {
    for name in ["CUDA_DEVICE_MAX_CONNECTIONS", "GPU_MAX_HW_QUEUES"] {
        if env::var_os(name).is_none() {
            // SAFETY: no library or driver has been started, so this is the only thread.
            unsafe { env::set_var(name, "32") };
        }
    }
}

/// Refuses what only a GPU can do, and buffers that the kernel would grant and later kill us for using.
fn check_host(options: &Options, ranks: u32) -> Result<()> {
    ensure!(options.graph == 0, "-G needs a GPU: the host back end has no graphs");
    let buffers = if options.collective == Collective::AllReduceBias { 3 } else { 2 };
    let needed = (options.size_range(ranks).1 as u64 * buffers * u64::from(ranks)) >> 20;
    let system = rustix::system::sysinfo();
    let present = (system.totalram * u64::from(system.mem_unit)) >> 20;
    ensure!(needed < present, "the buffers need {needed} MiB, and this machine has {present}; lower -e");
    Ok(())
}

/// The library's own choice, except that we own the buffers, and so can do without a GPU that has no image.
fn choose_backend(options: &Options, speak: bool) -> Result<Backend> {
    let wanted = crate::info::wanted_backend()?;
    if options.lib.is_some() {
        // Its kernels are its own affair.
        return Ok(wanted.map_or_else(Backend::detect, Ok)?);
    }
    match Backend::select(wanted) {
        Err(error @ DeviceError::NoImage { .. }) if wanted.is_none() => {
            if speak {
                output::complain(format_args!("running on the host, because {error}"));
            }
            Ok(Backend::Host)
        }
        chosen => Ok(chosen?),
    }
}
