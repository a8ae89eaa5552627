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
use kernels::{Action, Carry, DEPTH, MAX_STEPS, Peers, Place, Reply, Step};

const LAST: u8 = DEPTH as u8 - 1;

/// A loop's body.
#[derive(Clone, Copy, Default)]
pub(crate) struct Steps {
    pub(crate) steps: [Step; MAX_STEPS],
    pub(crate) len: u8,
}

impl<const N: usize> From<[Step; N]> for Steps {
    fn from(steps: [Step; N]) -> Self {
        let mut body = Self { len: N as u8, ..Self::default() };
        body.steps[..N].copy_from_slice(&steps);
        body
    }
}

fn copy(from: Place, to: Place) -> Step {
    Step { action: Action::Copy, from, to, ..Step::default() }
}

fn send(from: Place) -> Step {
    Step { action: Action::Send, from, ..Step::default() }
}

fn receive(to: Place) -> Step {
    Step { action: Action::Receive, to, ..Step::default() }
}

fn reduce(from: Place, to: Place) -> Step {
    Step { action: Action::Reduce, from, to, ..Step::default() }
}

fn trailing(lag: u8, step: Step) -> Step {
    Step { lag, ..step }
}

fn carrying(carry: Carry, step: Step) -> Step {
    Step { carry, ..step }
}

/// A step on links where data flows one way.
fn one_way(peers: Peers, step: Step) -> Step {
    Step { peers, reply: Reply::Acknowledge, ..step }
}

/// The whole of a call on one rank, and of a send to itself.
pub(crate) fn local_copy() -> Steps {
    [copy(Place(Input, First), Place(Output, First))].into()
}

/// The whole of a reduction on one rank, where a scalar or a bias may still apply.
pub(crate) fn local_reduce() -> Steps {
    [reduce(Place(Input, First), Place(Output, First))].into()
}

/// Every rank reduces everything.
pub(crate) fn all_reduce_one_shot() -> Steps {
    [send(Place(Input, First)), trailing(LAST, reduce(Place(Input, First), Place(Output, First)))].into()
}

/// Each rank reduces its block, and answers each contribution with the result.
pub(crate) fn all_reduce_two_shot() -> Steps {
    let reduction = Step { reply: Reply::Result, ..reduce(Place(Input, Own), Place(Output, Own)) };
    [send(Place(Input, Peer)), trailing(1, reduction), trailing(LAST, receive(Place(Output, Peer)))].into()
}

/// Each rank reduces its block from the others' inputs straight into their outputs.
pub(crate) fn all_reduce_in_peers() -> Steps {
    [Step { action: Action::ReduceInPeers, ..reduce(Place(Input, Own), Place(Output, Own)) }].into()
}

pub(crate) fn reduce_scatter() -> Steps {
    [send(Place(Input, Peer)), trailing(LAST, reduce(Place(Input, Own), Place(Output, First)))].into()
}

pub(crate) fn reduce_one_shot(is_root: bool) -> Steps {
    if is_root {
        [one_way(Peers::All, reduce(Place(Input, First), Place(Output, First)))].into()
    } else {
        send_to_root()
    }
}

/// As [`all_reduce_two_shot`], but only the answers to the root hold the result.
pub(crate) fn reduce_two_shot(is_root: bool) -> Steps {
    let (to, posted, taken) = if is_root {
        (Place(Output, Own), Carry::Nobody, Carry::All)
    } else {
        (Place::default(), Carry::Root, Carry::Nobody)
    };
    let reduction = Step { reply: Reply::Result, ..reduce(Place(Input, Own), to) };
    [
        send(Place(Input, Peer)),
        trailing(1, carrying(posted, reduction)),
        trailing(LAST, carrying(taken, receive(Place(Output, Peer)))),
    ]
    .into()
}

pub(crate) fn broadcast_one_shot(is_root: bool) -> Steps {
    if is_root {
        [one_way(Peers::All, send(Place(Input, First))), copy(Place(Input, First), Place(Output, First))]
            .into()
    } else {
        receive_from_root()
    }
}

/// The root scatters the blocks, and then each rank hands its own to the others.
pub(crate) fn broadcast_two_shot(is_root: bool) -> Steps {
    let scatter = send(Place(Input, Peer));
    let take_own = trailing(1, receive(Place(Output, Own)));
    let share = |own| trailing(1, carrying(Carry::NotRoot, send(own)));
    let gather = trailing(LAST, receive(Place(Output, Peer)));
    let empty = |step| carrying(Carry::Nobody, step);
    if is_root {
        let keep = copy(Place(Input, Peer), Place(Output, Peer));
        [scatter, keep, empty(take_own), share(Place(Input, Own)), empty(gather)].into()
    } else {
        [empty(scatter), carrying(Carry::Root, take_own), share(Place(Output, Own)), gather].into()
    }
}

pub(crate) fn all_gather() -> Steps {
    let own = copy(Place(Input, First), Place(Output, Own));
    [send(Place(Input, First)), own, trailing(LAST, receive(Place(Output, Peer)))].into()
}

/// A chunk leaves before the same chunk arrives, so the two buffers may be one.
pub(crate) fn all_to_all() -> Steps {
    let own = copy(Place(Input, Own), Place(Output, Own));
    [send(Place(Input, Peer)), own, trailing(LAST, receive(Place(Output, Peer)))].into()
}

pub(crate) fn all_to_all_v() -> Steps {
    let (from, to) = (Place(Input, Listed), Place(Output, Listed));
    [send(from), copy(from, to), trailing(LAST, receive(to))].into()
}

pub(crate) fn gather(is_root: bool) -> Steps {
    if is_root {
        [copy(Place(Input, First), Place(Output, Own)), one_way(Peers::All, receive(Place(Output, Peer)))]
            .into()
    } else {
        send_to_root()
    }
}

pub(crate) fn scatter(is_root: bool) -> Steps {
    if is_root {
        [one_way(Peers::All, send(Place(Input, Peer))), copy(Place(Input, Own), Place(Output, First))].into()
    } else {
        receive_from_root()
    }
}

pub(crate) fn send_to_root() -> Steps {
    [one_way(Peers::Root, send(Place(Input, First)))].into()
}

pub(crate) fn receive_from_root() -> Steps {
    [one_way(Peers::Root, receive(Place(Output, First)))].into()
}
