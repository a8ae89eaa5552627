//! Notices a kernel that has crashed, so that its rank's peers do not wait for it in silence.
//!
//! Only CUDA needs this, since HIP ends the process. It has a thread of its own, for as long as a rank is healthy:
//! asking the driver can block behind the program's calls, which neither the control service nor a program that
//! polls for errors may do.

use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use rccl_device::gpu::Gpu;
use rccl_device::host;

use crate::Result;
use crate::explain::from_device;
use crate::health::Health;

const INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone)]
struct Watched {
    gpu: &'static Gpu,
    rank: u32,
    health: Weak<Health>,
}

/// Only the thread removes entries, and it ends with the last.
static WATCHED: Mutex<Vec<Watched>> = Mutex::new(Vec::new());

/// Fails `rank` if a kernel crashes on `gpu`, until the rank has failed or ended.
pub(super) fn watch(gpu: &'static Gpu, rank: u32, health: &Arc<Health>) -> Result<()> {
    let mut watched = WATCHED.lock().unwrap_or_else(PoisonError::into_inner);
    if watched.is_empty() {
        host::Stream::new(from_device)?.callback(|_| run())?;
    }
    watched.push(Watched { gpu, rank, health: Arc::downgrade(health) });
    Ok(())
}

fn run() {
    loop {
        std::thread::sleep(INTERVAL);
        let mut watched = WATCHED.lock().unwrap_or_else(PoisonError::into_inner);
        watched.retain(|entry| entry.health.upgrade().is_some_and(|health| health.check().is_ok()));
        if watched.is_empty() {
            return;
        }
        let round = watched.clone();
        drop(watched);
        for Watched { gpu, rank, health } in round {
            if let Some(crash) = gpu.crash()
                && let Some(health) = health.upgrade()
            {
                health.raise(from_device(crash).blaming([rank]));
            }
        }
    }
}
