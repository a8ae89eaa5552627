//! Turns one communicator's calls in a group into the work that a back end runs.
//!
//! Collectives form one queue, in the order of their calls. The sends to each peer form another, as do the
//! receives from each. Queues run side by side, so the order of calls in a group can never deadlock it.

use kernels::launch::Queue;
use kernels::{Buffers, Extent, Kind, Route, Task};
use rccl_algo::Planner;

use crate::{Call, Error, Result};

/// The task of a checked call that is not with the rank itself. It has yet to be told where its extents are.
#[inline(never)]
pub(crate) fn task(planner: &Planner, call: &Call) -> Task {
    let schedule = match call.route {
        Route::Outward => planner.send(&call.operation),
        Route::Inward => planner.receive(&call.operation),
        Route::Collective if call.operation.kind == Kind::AlltoAllv => {
            planner.all_to_all_v(&call.operation, &call.extents)
        }
        Route::Collective => planner.collective(&call.operation),
    };
    Task { schedule, buffers: call.buffers }
}

/// Tasks, sorted into queues. Its vectors are kept from one group to the next.
#[derive(Default)]
pub(crate) struct Work {
    /// Those for collectives first. Here [`Queue::first`] is an index into `tasks`.
    pub(crate) queues: Vec<Queue>,
    /// In the order of their queues. Here [`Buffers::extents`] is an index into `extents`.
    pub(crate) tasks: Vec<Task>,
    pub(crate) extents: Vec<Extent>,
    order: Vec<(u32, usize)>,
}

impl Work {
    /// Replaces the contents with the work of `calls`, which [`check_self_sends`] has passed. `plan` appends the
    /// tasks of one call.
    pub(crate) fn build(
        &mut self,
        planner: &Planner,
        calls: &[Call],
        mut plan: impl FnMut(&Call, &mut Vec<Task>),
    ) {
        self.queues.clear();
        self.tasks.clear();
        self.extents.clear();
        self.order.clear();
        let rank = planner.rank;
        self.order.extend(calls.iter().enumerate().filter_map(|(index, call)| match call.route {
            Route::Collective => Some((0, index)),
            Route::Outward => Some((1 + call.operation.root, index)),
            Route::Inward => (call.operation.root != rank).then_some((!call.operation.root, index)),
        }));
        self.order.sort_unstable();

        let mut own_receives = halves(calls, rank, Route::Inward);
        for queue in self.order.chunk_by(|a, b| a.0 == b.0) {
            let first = self.tasks.len();
            for call in queue.iter().map(|&(_, index)| &calls[index]) {
                if let Some(receive) = call.is_with_self(rank).then(|| own_receives.next()).flatten() {
                    let buffers = Buffers { output: receive.buffers.output, ..call.buffers };
                    self.tasks.push(Task { schedule: planner.send_to_self(&call.operation), buffers });
                    continue;
                }
                plan(call, &mut self.tasks);
                if let Some(task) = self.tasks.last_mut() {
                    task.buffers.extents = self.extents.len() as u64;
                }
                self.extents.extend_from_slice(&call.extents);
            }
            let tasks = &self.tasks[first..];
            let width = tasks.iter().map(|task| task.schedule.shape.width()).max().unwrap_or(1);
            self.queues.push(Queue { first: first as u32, tasks: tasks.len() as u32, width });
        }
    }
}

fn halves(calls: &[Call], rank: u32, route: Route) -> impl Iterator<Item = &Call> {
    calls.iter().filter(move |call| call.route == route && call.is_with_self(rank))
}

/// Checks that a rank's sends to itself pair up, in order, with its receives from itself.
#[inline(always)]
pub(crate) fn check_self_sends(calls: &[Call], rank: u32) -> Result<()> {
    if calls.iter().any(|call| call.is_with_self(rank)) { pair_self_sends(calls, rank) } else { Ok(()) }
}

fn pair_self_sends(calls: &[Call], rank: u32) -> Result<()> {
    let (mut sends, mut receives) = (halves(calls, rank, Route::Outward), halves(calls, rank, Route::Inward));
    loop {
        let (send, receive) = match (sends.next(), receives.next()) {
            (None, None) => return Ok(()),
            (Some(send), Some(receive)) => (send, receive),
            _ => {
                return Err(Error::invalid_usage(format!(
                    "rank {rank} can send to itself only with a matching receive in the same group"
                )));
            }
        };
        let (sent, received) = (send.operation, receive.operation);
        if sent != received {
            return Err(Error::mismatch(format!(
                "rank {rank} sends itself count {} of {}, but receives count {} of {}",
                sent.count,
                sent.data_type.name(),
                received.count,
                received.data_type.name()
            ))
            .blaming([rank]));
        }
        if (1..sent.bytes()).contains(&send.buffers.input.abs_diff(receive.buffers.output)) {
            return Err(Error::invalid_argument(format!(
                "the buffers of rank {rank}'s send to itself overlap"
            )));
        }
    }
}
