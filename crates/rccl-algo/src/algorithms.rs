//! The steps of each algorithm.
//!
//! With `n` ranks and `s` bytes, a *one-shot* algorithm takes one hop, in which some rank handles `n - 1`
//! messages of `s`. A *two-shot* one gives each rank a block of `s / n` to look after and takes two hops, in each
//! of which every rank handles `n - 1` messages of `s / n`.
//!
//! Where ranks exchange, the last step trails the first by `DEPTH - 1` turns. That keeps the links full, and
//! makes each message reuse the slot that its sender has just read.

use kernels::Buffer::{Input, Output};
use kernels::Part::{First, Listed, Own, Peer};
use kernels::{Action, Carry, DEPTH, MAX_STEPS, Peers, Place, Reply, Route, Step};

const LAST: u8 = DEPTH as u8 - 1;

/// A loop's body.
#[derive(Clone, Copy)]
pub struct Steps {
    pub(crate) steps: [Step; MAX_STEPS],
    pub(crate) len: u8,
}

impl Steps {
    const fn new<const N: usize>(steps: [Step; N]) -> Self {
        let mut body = Self { steps: [Step::NOTHING; _], len: N as u8 };
        body.steps.split_at_mut(N).0.copy_from_slice(&steps);
        body
    }

    /// The steps.
    pub const fn as_slice(&self) -> &[Step] {
        self.steps.split_at(self.len as usize).0
    }

    /// With one chunk a channel there is nothing to overlap, so no step trails.
    pub(crate) const fn without_lags(mut self) -> Self {
        let mut index = 0;
        while index < MAX_STEPS {
            self.steps[index].lag = 0;
            index += 1;
        }
        self
    }
}

/// The routes and steps of the calls that take one hop and one chunk. A back end may compile code for each of them.
pub const ONE_HOP: [(Route, Steps); 13] = [
    (Route::Collective, all_reduce_one_shot().without_lags()),
    (Route::Collective, reduce_scatter().without_lags()),
    (Route::Collective, all_gather().without_lags()),
    (Route::Collective, all_to_all().without_lags()),
    (Route::Collective, all_to_all_v().without_lags()),
    (Route::Collective, reduce_one_shot(true)),
    (Route::Collective, broadcast_one_shot(true)),
    (Route::Collective, gather(true)),
    (Route::Collective, scatter(true)),
    (Route::Collective, send_to_root()),
    (Route::Collective, receive_from_root()),
    (Route::Outward, send_to_root()),
    (Route::Inward, receive_from_root()),
];

const fn copy(from: Place, to: Place) -> Step {
    Step { action: Action::Copy, from, to, ..Step::NOTHING }
}

const fn send(from: Place) -> Step {
    Step { action: Action::Send, from, ..Step::NOTHING }
}

const fn receive(to: Place) -> Step {
    Step { action: Action::Receive, to, ..Step::NOTHING }
}

const fn reduce(from: Place, to: Place) -> Step {
    Step { action: Action::Reduce, from, to, ..Step::NOTHING }
}

const fn trailing(lag: u8, step: Step) -> Step {
    Step { lag, ..step }
}

const fn carrying(carry: Carry, step: Step) -> Step {
    Step { carry, ..step }
}

const fn empty(step: Step) -> Step {
    carrying(Carry::Nobody, step)
}

/// A step on links where data flows one way.
const fn one_way(peers: Peers, step: Step) -> Step {
    Step { peers, reply: Reply::Acknowledge, ..step }
}

/// The whole of a call on one rank, and of a send to itself.
pub(crate) const fn local_copy() -> Steps {
    Steps::new([copy(Place(Input, First), Place(Output, First))])
}

/// The whole of a reduction on one rank, where a scalar or a bias may still apply.
pub(crate) const fn local_reduce() -> Steps {
    Steps::new([reduce(Place(Input, First), Place(Output, First))])
}

/// Every rank reduces everything.
pub(crate) const fn all_reduce_one_shot() -> Steps {
    Steps::new([send(Place(Input, First)), trailing(LAST, reduce(Place(Input, First), Place(Output, First)))])
}

/// Each rank reduces its block, and answers each contribution with the result.
pub(crate) const fn all_reduce_two_shot() -> Steps {
    let reduction = Step { reply: Reply::Result, ..reduce(Place(Input, Own), Place(Output, Own)) };
    Steps::new([
        send(Place(Input, Peer)),
        trailing(1, reduction),
        trailing(LAST, receive(Place(Output, Peer))),
    ])
}

/// Each rank reduces its block from the others' inputs straight into their outputs.
pub(crate) const fn all_reduce_in_peers() -> Steps {
    Steps::new([Step { action: Action::ReduceInPeers, ..reduce(Place(Input, Own), Place(Output, Own)) }])
}

pub(crate) const fn reduce_scatter() -> Steps {
    Steps::new([send(Place(Input, Peer)), trailing(LAST, reduce(Place(Input, Own), Place(Output, First)))])
}

pub(crate) const fn reduce_one_shot(is_root: bool) -> Steps {
    if is_root {
        Steps::new([one_way(Peers::All, reduce(Place(Input, First), Place(Output, First)))])
    } else {
        send_to_root()
    }
}

/// As [`all_reduce_two_shot`], but only the answers to the root hold the result.
pub(crate) const fn reduce_two_shot(is_root: bool) -> Steps {
    let (to, posted, taken) = if is_root {
        (Place(Output, Own), Carry::Nobody, Carry::All)
    } else {
        (Step::NOTHING.to, Carry::Root, Carry::Nobody)
    };
    let reduction = Step { reply: Reply::Result, ..reduce(Place(Input, Own), to) };
    Steps::new([
        send(Place(Input, Peer)),
        trailing(1, carrying(posted, reduction)),
        trailing(LAST, carrying(taken, receive(Place(Output, Peer)))),
    ])
}

pub(crate) const fn broadcast_one_shot(is_root: bool) -> Steps {
    if is_root {
        Steps::new([
            one_way(Peers::All, send(Place(Input, First))),
            copy(Place(Input, First), Place(Output, First)),
        ])
    } else {
        receive_from_root()
    }
}

/// The root scatters the blocks, and then each rank hands its own to the others.
pub(crate) const fn broadcast_two_shot(is_root: bool) -> Steps {
    let scatter = send(Place(Input, Peer));
    let take_own = trailing(1, receive(Place(Output, Own)));
    let own = Place(if is_root { Input } else { Output }, Own);
    let share = trailing(1, carrying(Carry::NotRoot, send(own)));
    let gather = trailing(LAST, receive(Place(Output, Peer)));
    if is_root {
        let keep = copy(Place(Input, Peer), Place(Output, Peer));
        Steps::new([scatter, keep, empty(take_own), share, empty(gather)])
    } else {
        Steps::new([empty(scatter), carrying(Carry::Root, take_own), share, gather])
    }
}

pub(crate) const fn all_gather() -> Steps {
    let own = copy(Place(Input, First), Place(Output, Own));
    Steps::new([send(Place(Input, First)), own, trailing(LAST, receive(Place(Output, Peer)))])
}

/// A chunk leaves before the same chunk arrives, so the two buffers may be one.
pub(crate) const fn all_to_all() -> Steps {
    let own = copy(Place(Input, Own), Place(Output, Own));
    Steps::new([send(Place(Input, Peer)), own, trailing(LAST, receive(Place(Output, Peer)))])
}

pub(crate) const fn all_to_all_v() -> Steps {
    let (from, to) = (Place(Input, Listed), Place(Output, Listed));
    Steps::new([send(from), copy(from, to), trailing(LAST, receive(to))])
}

pub(crate) const fn gather(is_root: bool) -> Steps {
    if is_root {
        Steps::new([
            copy(Place(Input, First), Place(Output, Own)),
            one_way(Peers::All, receive(Place(Output, Peer))),
        ])
    } else {
        send_to_root()
    }
}

pub(crate) const fn scatter(is_root: bool) -> Steps {
    if is_root {
        Steps::new([
            one_way(Peers::All, send(Place(Input, Peer))),
            copy(Place(Input, Own), Place(Output, First)),
        ])
    } else {
        receive_from_root()
    }
}

pub(crate) const fn send_to_root() -> Steps {
    Steps::new([one_way(Peers::Root, send(Place(Input, First)))])
}

pub(crate) const fn receive_from_root() -> Steps {
    Steps::new([one_way(Peers::Root, receive(Place(Output, First)))])
}
