//! The plans of a host rank's recent calls, which spare a repeated call the planning.

use kernels::{Address, Buffers, Extent, Kind, Shape, Task};
use rccl_algo::Planner;

use super::code::Code;
use crate::{Call, work};

const PLACES: usize = 64;

/// Each call has one place, which holds the task that last ran there and its code.
pub(super) struct Plans([Option<(Task, Code)>; PLACES]);

impl Plans {
    pub(super) const EMPTY: Self = Self([None; _]);

    /// The task of `call`, which points into it, and its code.
    #[inline(always)]
    pub(super) fn get(&mut self, planner: &Planner, call: &Call) -> (&Task, Code) {
        let (signature, root) = (call.operation.signature(), call.operation.root);
        let key = signature.call ^ signature.count << 20 ^ u64::from(root) << 4 ^ (call.route as u64) << 14;
        let place = &mut self.0[(key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - PLACES.ilog2())) as usize];
        if !matches!(place, Some((task, _)) if fits(&task.schedule.shape, call)) {
            plan(place, planner, call);
        }
        let (task, code) = place.as_mut().expect("it has just been planned");
        task.buffers = Buffers { extents: call.extents.as_ptr() as Address, ..call.buffers };
        (task, *code)
    }
}

#[inline(always)]
fn fits(shape: &Shape, call: &Call) -> bool {
    let short = |extent: &Extent| extent.input_bytes.max(extent.output_bytes) <= shape.chunk.into();
    shape.signature == call.operation.signature()
        && (shape.root, shape.route) == (call.operation.root, call.route)
        // An AlltoAllv's extents decide only how many chunks there are.
        && (call.operation.kind != Kind::AlltoAllv || shape.chunks == 1 && call.extents.iter().all(short))
}

#[inline(never)]
fn plan(place: &mut Option<(Task, Code)>, planner: &Planner, call: &Call) {
    let task = work::task(planner, call);
    *place = Some((task, Code::best(&task.schedule, &planner.layout)));
}
