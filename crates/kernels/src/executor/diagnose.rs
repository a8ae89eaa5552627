//! Why a task is waiting, and whether it can ever stop waiting.

use super::{Cursor, Executor};
use crate::{Action, Fabric, Fault, Machine, Route, Status, Team, history};

/// The reason for a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stall {
    /// There is none any more: what was awaited has arrived.
    Over,
    /// This peer, and perhaps others after it, has yet to post.
    On(u32),
    /// The wait cannot end.
    Fault(Fault),
}

impl<M: Machine, F: Fabric> Executor<'_, M, F> {
    /// Explains the wait at `cursor`. One lane calls this while the others keep still.
    ///
    /// # Safety
    /// As [`Executor::advance`], which has just answered `Waiting` for this cursor.
    #[inline(always)]
    pub unsafe fn diagnose(&self, cursor: &Cursor) -> Stall {
        let machine = self.machine;
        // SAFETY: the caller vouches for the task, the arenas and the status words.
        unsafe {
            let turn = self.turn(cursor);
            if !turn.is_due() {
                return Stall::Over;
            }
            let mut stall = Stall::Over;
            let mut lost = None;
            for index in cursor.served..turn.peers() {
                let (true, trade) = turn.trade(index) else { continue };
                let (peer, ours) = (trade.peer, trade.signature);
                // Read before the link: all that a departed peer ever posted is there to be seen by then.
                let departed = machine.load_flag(self.port.status + Status::departed(peer)) != 0;
                machine.fence();
                let mut link = turn.link(Team::SOLO, peer);
                let sends = turn.step.action == Action::Send;
                if if sends {
                    link.has_room(trade.span.bytes, 0)
                } else {
                    turn.peek(&trade, &mut link).is_some()
                } {
                    continue;
                }
                let arenas = (self.port.arena, link.peer_arena());
                if turn.shape.route == Route::Collective
                    && self.channel == 0
                    && let Some((ours, theirs)) = history::first_difference(machine, arenas, self.sequence())
                {
                    return Stall::Fault(Fault { peer, ours, theirs: Some(theirs) });
                }
                // Other channels leave mismatches to channel 0, which meets the first of them.
                let theirs = link.incoming_signature().filter(|&theirs| !sends && theirs != ours);
                if theirs.is_some() && self.channel == 0 {
                    return Stall::Fault(Fault { peer, ours, theirs });
                }
                if departed && lost.is_none() {
                    lost = Some(Fault { peer, ours, theirs: None });
                }
                if stall == Stall::Over {
                    stall = Stall::On(peer);
                }
            }
            lost.map_or(stall, Stall::Fault)
        }
    }
}
