//! The two threads that run a driver's tasks: one plays all of its devices, and one calls host functions.
//!
//! The device thread works in rounds. It takes the lock to exchange tasks, then gives every resident block
//! and every transfer a turn, in shuffled order. While nothing but polling happens, it leaves the CPU to
//! others.

mod block;
mod lane;

pub(crate) use lane::Lane;

use crate::driver::{Call, Driver};
use crate::memory::Transfer;
use crate::settings::Ordinal;
use crate::status::Status;
use crate::tasks::{DeviceWork, Ready, TaskId};
use block::{Block, Turn};
use corosensei::stack::DefaultStack;
use fastrand::Rng;
use lane::Hardware;
use parking_lot::MutexGuard;
use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Idle rounds that only yield the CPU, before the device thread begins to sleep.
const YIELDING_ROUNDS: u32 = 16;
const SHORTEST_SLEEP: Duration = Duration::from_micros(50);
const LONGEST_SLEEP: Duration = Duration::from_millis(4);

/// An entry point, whose one argument is an array of `words`.
#[derive(Clone, Copy)]
pub(crate) struct Kernel {
    pub name: &'static str,
    pub words: usize,
    pub entry: fn(Lane<'_>),
}

pub(crate) struct Launch {
    pub kernel: Kernel,
    pub blocks: u32,
    pub lanes: u32,
    pub argument: Box<[u64]>,
}

/// What stops a device for good.
struct Fault {
    status: Status,
    cause: String,
}

thread_local! {
    static IN_HOST_FUNCTION: Cell<bool> = const { Cell::new(false) };
}

/// Whether this is the thread that calls host functions, which may not call the driver.
pub(crate) fn in_host_function() -> bool {
    IN_HOST_FUNCTION.get()
}

pub(crate) fn start(driver: &'static Driver) -> std::io::Result<()> {
    let thread = |name: &str| std::thread::Builder::new().name(name.into());
    thread("rccl-sim-device").spawn(move || Engine::new(driver).run())?;
    thread("rccl-sim-host").spawn(move || call_host_functions(driver)).map(drop)
}

/// Calls one at a time, as a real driver may.
fn call_host_functions(driver: &'static Driver) {
    IN_HOST_FUNCTION.set(true);
    let mut call = driver.enter();
    loop {
        let Some(Ready { task, device, work }) = call.tasks.for_host.pop_front() else {
            driver.host_work.wait(&mut call.state);
            continue;
        };
        if call.healthy(device).is_ok() {
            // SAFETY: the client gave this function and this argument for it.
            MutexGuard::unlocked(&mut call.state, || unsafe { (work.function)(work.data) });
        }
        call.finish(task);
    }
}

enum Progress {
    Kernel { launch: Arc<Launch>, started: u32, resident: Vec<Block> },
    Transfer { transfer: Transfer, done: u64 },
}

struct Running {
    task: TaskId,
    device: Ordinal,
    progress: Progress,
}

impl Running {
    fn is_finished(&self) -> bool {
        match &self.progress {
            Progress::Kernel { launch, started, resident } => {
                *started == launch.blocks && resident.is_empty()
            }
            Progress::Transfer { transfer, done } => *done == transfer.bytes,
        }
    }
}

struct Engine {
    driver: &'static Driver,
    hardware: Rc<Hardware>,
    random: Rng,
    stacks: Vec<DefaultStack>,
    /// For each device, how many more blocks fit.
    vacancies: Vec<u32>,
}

impl Engine {
    fn new(driver: &'static Driver) -> Self {
        let settings = &driver.settings;
        Self {
            driver,
            hardware: Rc::new(Hardware::new(settings.architecture == "gfx942")),
            random: Rng::with_seed(settings.seed),
            stacks: Vec::new(),
            vacancies: vec![settings.multiprocessors; settings.devices],
        }
    }

    fn run(mut self) {
        let (mut running, mut idle_rounds, mut idle_since) = (Vec::new(), 0, Instant::now());
        let mut call = self.driver.enter();
        loop {
            self.exchange(&mut call, &mut running);
            if running.is_empty() {
                // Freed memory must not stay mapped while the devices sleep.
                self.hardware.see(&Arc::default());
                self.driver.device_work.wait(&mut call.state);
                continue;
            }
            self.hardware.see(&call.memory.space);
            let outcome = MutexGuard::unlocked(&mut call.state, || {
                if idle_rounds > 0 {
                    std::thread::yield_now();
                }
                self.round(&mut running)
            });
            match outcome {
                Ok(true) => idle_rounds = 0,
                Ok(false) if idle_rounds < YIELDING_ROUNDS => {
                    (idle_rounds, idle_since) = (idle_rounds + 1, Instant::now())
                }
                Ok(false) if call.tasks.for_device.is_empty() => {
                    let sleep = (idle_since.elapsed() / 8).clamp(SHORTEST_SLEEP, LONGEST_SLEEP);
                    self.driver.device_work.wait_for(&mut call.state, sleep);
                }
                Ok(false) => {}
                Err((device, Fault { status, cause })) => {
                    crate::report(format_args!("device {device} faulted: {cause}"));
                    call.contexts[device].fault = Some(status);
                }
            }
        }
    }

    /// Retires what has finished or is on a faulted device, and takes in what has become ready.
    fn exchange(&mut self, call: &mut Call, running: &mut Vec<Running>) {
        loop {
            running.extend(call.tasks.for_device.drain(..).map(|Ready { task, device, work }| {
                let progress = match work {
                    DeviceWork::Kernel(launch) => {
                        Progress::Kernel { launch, started: 0, resident: Vec::new() }
                    }
                    DeviceWork::Transfer(transfer) => Progress::Transfer { transfer, done: 0 },
                };
                Running { task, device, progress }
            }));
            let ended =
                running.extract_if(.., |task| task.is_finished() || call.healthy(task.device).is_err());
            for Running { task, device, progress } in ended.collect::<Vec<_>>() {
                if let Progress::Kernel { resident, .. } = progress {
                    resident.into_iter().for_each(|block| self.evict(device, block));
                }
                call.finish(task);
            }
            if call.tasks.for_device.is_empty() {
                return;
            }
        }
    }

    fn evict(&mut self, device: Ordinal, block: Block) {
        self.stacks.extend(block.into_stacks());
        self.vacancies[device] += 1;
    }

    /// Returns whether anything happened besides polling.
    fn round(&mut self, running: &mut [Running]) -> Result<bool, (Ordinal, Fault)> {
        self.random.shuffle(running);
        let mut busy = false;
        for task in running {
            busy |= self.advance(task).map_err(|fault| (task.device, fault))?;
        }
        Ok(busy)
    }

    fn advance(
        &mut self,
        &mut Running { device, ref mut progress, .. }: &mut Running,
    ) -> Result<bool, Fault> {
        let (launch, started, resident) = match progress {
            Progress::Kernel { launch, started, resident } => (launch, started, resident),
            Progress::Transfer { transfer, done } => {
                let moved = transfer.step(&self.hardware.space(), *done);
                *done += moved.map_err(|cause| Fault { status: Status::ILLEGAL_ADDRESS, cause })?;
                return Ok(true);
            }
        };
        while *started < launch.blocks && self.vacancies[device] > 0 {
            resident.push(Block::new(
                self.hardware.clone(),
                launch.clone(),
                device,
                *started,
                &mut self.stacks,
            )?);
            *started += 1;
            self.vacancies[device] -= 1;
        }
        self.random.shuffle(resident);
        let mut busy = false;
        for index in (0..resident.len()).rev() {
            let turn = resident[index].take_turn(&mut self.random)?;
            busy |= turn != Turn::Waiting;
            if turn == Turn::Finished {
                self.evict(device, resident.swap_remove(index));
            }
        }
        Ok(busy)
    }
}
