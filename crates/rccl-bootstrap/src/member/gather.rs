//! All-gather of small values.
//!
//! Parts climb a tree to rank 0. The result spreads as news, so it outruns the departure of any rank
//! that has seen it: a rank may leave the moment its call returns, and fail nobody.

use std::collections::BTreeMap;
use std::sync::Arc;

use rccl_diag::{Error, Result};
use serde_bytes::ByteBuf;

use super::Member;
use crate::network::Network;
use crate::wire::{Frame, News};

const FAN_IN: u32 = 8;

#[derive(Default)]
pub(super) struct Gather {
    /// Rounds count from 1. No rank can be more than one round ahead of another.
    started: u64,
    calling: bool,
    finished: Option<(u64, Arc<[ByteBuf]>)>,
    pending: BTreeMap<u64, Round>,
}

#[derive(Default)]
struct Round {
    /// This rank and its children, as far as they have been heard.
    senders: usize,
    parts: Vec<(u32, ByteBuf)>,
}

impl Gather {
    pub(super) fn latest(&self) -> Option<News> {
        self.finished.clone().map(|(round, parts)| News::Gathered { round, parts })
    }

    /// Says whether the result was new.
    pub(super) fn complete(&mut self, round: u64, parts: &Arc<[ByteBuf]>) -> bool {
        let new = self.finished.as_ref().is_none_or(|(latest, _)| *latest < round);
        if new {
            self.finished = Some((round, parts.clone()));
        }
        new
    }
}

impl Member {
    pub(crate) fn start_gather(&mut self, network: &mut Network, part: ByteBuf) -> Result<()> {
        if self.gather.calling {
            return Err(Error::invalid_usage("two threads are gathering for one rank"));
        }
        if let Some(error) = self.obstacle(|_| true) {
            return Err(error);
        }
        self.gather.calling = true;
        self.gather.started += 1;
        self.collect(network, self.gather.started, vec![(self.own.rank, part)]);
        Ok(())
    }

    pub(super) fn collect(&mut self, network: &mut Network, round: u64, parts: Vec<(u32, ByteBuf)>) {
        let rank = self.own.rank;
        let children = rank * FAN_IN + 1..self.own.size.min((rank + 1) * FAN_IN + 1);
        let pending = self.gather.pending.entry(round).or_default();
        pending.senders += 1;
        pending.parts.extend(parts);
        if pending.senders <= children.len() {
            return;
        }
        let mut parts = self.gather.pending.remove(&round).unwrap_or_default().parts;
        if rank == 0 {
            parts.sort_unstable_by_key(|(rank, _)| *rank);
            let parts = parts.into_iter().map(|(_, part)| part).collect();
            self.spread(network, vec![News::Gathered { round, parts }], None);
        } else if let Some(parent) = self.link_to(network, (rank - 1) / FAN_IN) {
            network.send(parent, &Frame::Parts { round, parts });
        }
    }

    pub(crate) fn poll_gather(&mut self) -> Option<Result<Arc<[ByteBuf]>>> {
        let outcome = match &self.gather.finished {
            Some((round, parts)) if *round == self.gather.started => Ok(parts.clone()),
            _ => Err(self.obstacle(|_| true)?),
        };
        self.gather.calling = false;
        Some(outcome)
    }
}
