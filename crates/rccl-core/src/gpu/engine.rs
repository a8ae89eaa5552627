//! Turns a rank's calls into launches.

use std::sync::Arc;

use kernels::launch::{Header, LANES};
use kernels::{Address, Port};
use rccl_algo::Planner;
use rccl_device::gpu::{Current, Event, Gpu, Kernel, PeerMemory, RawStream};
use rccl_device::{Device, DeviceError, Memory, Result, Stream};

use super::argument::{self, Argument, Word};
use super::holdings::Holdings;
use super::order::{Home, Order};
use crate::Call;
use crate::explain::from_device;
use crate::health::Health;
use crate::work::{self, Work};

/// Room for a group of some 1,400 calls, so that few programs ever need more.
const FIRST_STAGING_BYTES: usize = 256 << 10;

pub(crate) struct Engine {
    pub(super) gpu: &'static Gpu,
    pub(super) health: Arc<Health>,
    pub(super) plan: Plan,
    pub(super) launcher: Holdings<Launcher>,
}

/// What a rank's launches have in common.
pub(super) struct Plan {
    pub(super) port: Port,
    pub(super) planner: Planner,
    /// The most blocks in a launch.
    pub(super) blocks: u32,
}

impl Engine {
    /// Uses the launcher, with its GPU current. Peers would wait for ever for a launch that the driver refused, so an
    /// error fails the communicator.
    pub(super) fn with<T>(
        &self,
        action: impl FnOnce(&mut Launcher, &Current) -> Result<T>,
    ) -> crate::Result<T> {
        let mut launcher = self.launcher.lock();
        let Some(launcher) = launcher.as_mut() else {
            return Err(self.health.check().expect_err("a rank fails before it is closed"));
        };
        let outcome = self.gpu.enter().and_then(|current| action(launcher, &current));
        outcome.map_err(|error| self.fail(error))
    }

    fn fail(&self, error: DeviceError) -> crate::Error {
        self.health.raise(from_device(error).blaming([self.plan.port.rank]))
    }

    /// Whether every launch has ended. False also while another thread is making one, and once the
    /// rank has failed, when the driver is best left alone.
    pub(crate) fn is_finished(&self) -> bool {
        let Some(launcher) = self.health.check().ok().and_then(|()| self.launcher.try_lock()) else {
            return false;
        };
        let reached = launcher.as_ref().map_or(Ok(true), |launcher| launcher.order.is_finished());
        reached.map_err(|error| self.fail(error)).unwrap_or(true)
    }

    /// Gives up the rank's memory, which stays until its launches have ended.
    pub(crate) fn close(&self) {
        self.launcher.retire();
    }
}

pub(super) struct Launcher {
    /// Dropped first, which waits for the launches that it knows of.
    order: Order,
    /// Where work is staged, with the largest last; graphs may still use the others.
    ///
    /// Dropped next, for the replays that the program orders itself: both drivers wait for the GPU before they free
    /// ordinary memory, as they need not before they unmap.
    staging: Vec<Box<dyn Memory>>,
    staging_bytes: usize,
    /// The status words and the arenas.
    pub(super) mapped: Vec<PeerMemory>,
    gpu: &'static Gpu,
    pub(super) run: Kernel,
    stage: Kernel,
    /// Carries an order from one stream to another.
    baton: Event,
    side_stream: Option<Box<dyn Stream>>,
    work: Work,
    argument: Argument,
}

impl Launcher {
    /// Loads the kernels, which cannot be done later: loading may wait for a kernel that waits for a peer.
    pub(super) fn new(gpu: &'static Gpu, orders_replays: bool) -> Result<Self> {
        Ok(Self {
            gpu,
            run: gpu.kernel(c"rccl_run", LANES)?,
            stage: gpu.kernel(c"rccl_stage", LANES)?,
            order: Order::new(gpu, orders_replays)?,
            baton: Event::new(gpu)?,
            staging: vec![gpu.allocate(FIRST_STAGING_BYTES)?],
            staging_bytes: FIRST_STAGING_BYTES,
            mapped: Vec::new(),
            side_stream: None,
            work: Work::default(),
            argument: Argument::default(),
        })
    }

    /// Writes `words` at `to`, and runs no work. That launches each kernel once, so that whatever a driver does at a
    /// first launch, such as waiting for the GPU to enlarge its stacks, is over before any kernel waits for a peer.
    ///
    /// # Safety
    /// `to` has room for the words, and the port's memory is mapped.
    pub(super) unsafe fn start(&mut self, port: Port, to: Address, words: &[Word]) -> Result<()> {
        self.argument.pack(&Work::default());
        self.gpu.run_aside(|current, stream| {
            // SAFETY: as this function's own.
            unsafe {
                self.copy(current, stream, to, words)?;
                let nothing = self.argument.with_header(Header { port, work: 0, queues: 0, blocks: 1 });
                self.run.launch(current, stream, 1, nothing)
            }
        })
    }

    /// Queues `calls` behind the rank's earlier launches.
    ///
    /// # Safety
    /// The calls have been admitted, and their buffers are valid whenever the launch runs.
    pub(super) unsafe fn launch(
        &mut self,
        current: &Current,
        home @ (stream, _): Home,
        plan: &Plan,
        calls: &[Call],
    ) -> Result<()> {
        self.work.build(&plan.planner, calls, |call, tasks| tasks.push(work::task(&plan.planner, call)));
        self.argument.pack(&self.work);
        let strands: u32 = self.work.queues.iter().map(|queue| queue.width).sum();
        let (queues, blocks) = (self.work.queues.len() as u32, strands.min(plan.blocks));

        self.order.before_launch(current, home)?;
        let work = self.stage_overflow(current, stream)?;
        let argument = self.argument.with_header(Header { port: plan.port, work, queues, blocks });
        // SAFETY: the caller vouches for the calls, the geometry bounds a block's strands, and the wait above keeps
        // this launch apart from the last.
        unsafe { self.run.launch(current, stream, blocks, argument) }?;
        self.order.after_launch(current, home)
    }

    /// Copies the packed work to device memory if the argument cannot hold it. Returns where, or 0.
    fn stage_overflow(&mut self, current: &Current, stream: RawStream) -> Result<Address> {
        let Some(words) = self.argument.overflow() else { return Ok(0) };
        if size_of_val(words) > self.staging_bytes {
            let bytes = size_of_val(words).next_power_of_two();
            self.staging.push(self.gpu.allocate(bytes)?);
            self.staging_bytes = bytes;
        }
        let at = self.staging[self.staging.len() - 1].as_ptr() as Address;
        // SAFETY: the buffer is large enough, and the stream has waited for the launch that last read it.
        unsafe { self.copy(current, stream, at, words) }.map(|()| at)
    }

    /// # Safety
    /// `to` has room for the words, and nothing else uses it when the stream gets there.
    unsafe fn copy(&self, current: &Current, stream: RawStream, to: Address, words: &[Word]) -> Result<()> {
        // SAFETY: as this function's own.
        argument::stages(to, words)
            .try_for_each(|piece| unsafe { self.stage.launch(current, stream, 1, &piece) })
    }

    /// Makes what is queued on `then` from now on wait for what is on `first` now.
    pub(super) fn order(&self, current: &Current, first: RawStream, then: RawStream) -> Result<()> {
        self.baton.record(current, first)?;
        self.baton.precede(current, then)
    }

    /// A stream that only this rank launches on. It lives as long as the launcher.
    pub(super) fn side_stream(&mut self) -> Result<RawStream> {
        let stream = self.side_stream.take().map_or_else(|| self.gpu.stream(), Ok)?;
        // SAFETY: the stream is used only through this launcher.
        Ok(unsafe { RawStream::new(self.side_stream.insert(stream).as_raw()) })
    }
}
