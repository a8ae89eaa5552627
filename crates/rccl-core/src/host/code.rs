//! The executor, compiled for the CPU: once for any schedule, and again as a straight line for each small one.
//!
//! Small calls are all latency, and most of the executor's instructions go into finding out what a step is. Here
//! the compiler is told, so the one source serves both.

use std::cell::Cell;

use kernels::{Address, Cpu, Cursor, Executor, Kind, Layout, Port, Progress, Route, Schedule, Task};
use rccl_algo::ONE_HOP;

use super::fabric::{Path, SharedCaches};

/// What the executor's code is given besides a task.
pub(super) struct Context {
    pub(super) port: Port,
    pub(super) cpu: Cpu,
    pub(super) scratch: Address,
    pub(super) paths: Box<[Cell<Path>]>,
}

impl Context {
    #[inline(always)]
    pub(super) fn executor<'a>(&'a self, task: &'a Task, spins: u32) -> Executor<'a, Cpu, SharedCaches<'a>> {
        let Self { port, cpu, scratch, paths } = self;
        Executor {
            machine: *cpu,
            fabric: SharedCaches(paths),
            port,
            scratch: *scratch,
            channel: 0,
            task,
            origin: 0,
            spins,
        }
    }
}

/// The executor's code for a schedule. Its last argument is [`Executor::spins`].
#[derive(Clone, Copy)]
pub(super) struct Code(pub(super) unsafe fn(&Context, &Task, &mut Cursor, u32) -> Progress);

impl Code {
    /// Runs any schedule.
    pub(super) const GENERAL: Self =
        // SAFETY: the caller vouches for the task.
        Self(|context, task, cursor, spins| unsafe { context.executor(task, spins).advance(cursor) });

    /// A straight line for `schedule`, if there is one.
    pub(super) fn best(schedule: &Schedule, layout: &Layout) -> Self {
        macro_rules! forms {
            ($($hop:literal)*) => {[$([
                [Code(straight::<$hop, false, false>), Code(straight::<$hop, false, true>)],
                [Code(straight::<$hop, true, false>), Code(straight::<$hop, true, true>)],
            ]),*]};
        }
        const STRAIGHT: [[[Code; 2]; 2]; ONE_HOP.len()] = forms!(0 1 2 3 4 5 6 7 8 9 10 11 12);
        let (shape, steps) = (&schedule.shape, &schedule.steps[..schedule.shape.steps.into()]);
        // An AlltoAllv's plan is used again with other extents.
        let inline = shape.block <= layout.inline.into() && shape.signature.kind() != Some(Kind::AlltoAllv);
        match ONE_HOP.iter().position(|(route, known)| *route == shape.route && known.as_slice() == steps) {
            Some(hop) if shape.chunks == 1 => {
                STRAIGHT[hop][usize::from(layout.ranks == 2)][usize::from(inline)]
            }
            _ => Self::GENERAL,
        }
    }
}

/// Runs a task of one chunk that is `ONE_HOP[HOP]`, perhaps between a `PAIR` of ranks, and perhaps all `INLINE`.
unsafe fn straight<const HOP: usize, const PAIR: bool, const INLINE: bool>(
    context: &Context,
    task: &Task,
    cursor: &mut Cursor,
    spins: u32,
) -> Progress {
    // Writing what is known into copies lets the compiler use it. The copies themselves vanish.
    let (mut port, mut task) = (context.port, *task);
    let shape = &mut task.schedule.shape;
    shape.route = const { ONE_HOP[HOP].0 };
    (shape.opens, shape.closes) = (shape.route == Route::Collective, shape.route == Route::Collective);
    (port.layout.channels, port.layout.pair_channels) = (1, 1);
    if PAIR {
        port.layout.ranks = 2;
    }
    if INLINE {
        (port.layout.inline, shape.streaming) = (u32::MAX, false);
    }
    let executor = Executor { port: &port, ..context.executor(&task, spins) };
    // SAFETY: `Code::best` chose this for a whole call on a host layout, and the caller vouches for the rest.
    unsafe { executor.advance_through(const { ONE_HOP[HOP].1.as_slice() }, cursor) }
}
