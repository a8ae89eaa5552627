//! What each [`Action`] does.
//!
//! A team of lanes serves each peer, and every lane passes every barrier, whether or not it has a peer.
//! A step that runs to its end ends with a barrier, so the next one sees all that it wrote.

use super::turn::{Span, Trade, Turn};
use crate::lines::{self, Letter};
use crate::link::Link;
use crate::team::Teams;
use crate::{
    Action, Address, Buffer, Carry, Combine, Copying, Fabric, Machine, Operator, Part, Reply, Signature,
    Table, Team,
};

const SOURCES: u32 = 0;
const SCALES: u32 = 1;
const DESTINATIONS: u32 = 2;

impl<'a, M: Machine, F: Fabric> Turn<'a, M, F> {
    /// Carries the step on after its first `served` peers. False if it has to wait.
    ///
    /// For a GPU it is optimised alone, and only then inlined into its callers' loops. The other way round,
    /// the compiler carries the unset payload of every `None` round those loops, in registers.
    #[cfg_attr(not(gpu), inline(always))]
    pub(super) fn run(&self, served: &mut u32) -> bool {
        match self.step.action {
            Action::Send => self.send(served),
            Action::Receive => self.receive(served),
            Action::Reduce | Action::ReduceInPeers => self.reduce(),
            Action::Copy => self.copy_locally(),
        }
    }

    #[inline(always)]
    fn copy_locally(&self) -> bool {
        let (machine, port) = (self.executor.machine, self.executor.port);
        let ranks =
            if self.step.from.1 == Part::Peer { 0..port.layout.ranks } else { port.rank..port.rank + 1 };
        for rank in ranks {
            let (from, to) = (self.span(self.step.from, rank), self.span(self.step.to, rank));
            if from.at != to.at {
                self.copy(Team::whole(machine), from, to.at);
            }
        }
        machine.barrier();
        true
    }

    #[inline(always)]
    fn copy(&self, team: Team, Span { at, bytes }: Span, to: Address) {
        let streaming = self.streams();
        // SAFETY: both ranges are this chunk of a buffer, or a slot or cell that holds a chunk.
        unsafe { self.executor.machine.copy(Copying { from: at, to, bytes, streaming, team }) }
    }

    /// This lane's trade and link in the pass that begins with peer number `first`, and whether it has them at
    /// all. If not, they are another lane's, and must not be acted on: a link in an `Option` would force the
    /// port into a GPU's local memory.
    #[inline(always)]
    fn meet(&self, teams: &Teams, first: u32) -> (bool, Trade, Link<'a, M, F>) {
        let index = teams.serves(first, self.peers());
        let (exists, trade) = self.trade(index.unwrap_or(first));
        (index.is_some() && exists, trade, self.link(teams.team, trade.peer))
    }

    #[inline(always)]
    fn post(&self, link: &mut Link<'a, M, F>, signature: Signature, Span { at, bytes }: Span) {
        // SAFETY: a send has checked for room, and a reply takes the place of the message that it answers.
        unsafe { link.post(Letter { signature, scalar: self.scalar(), data: at, bytes }) };
        self.executor.fabric.posted(self.executor.port.rank, link.peer_arena());
    }

    #[inline(always)]
    fn send(&self, served: &mut u32) -> bool {
        let (machine, one_way) = (self.executor.machine, self.step.reply == Reply::Acknowledge);
        let teams = Teams::new(machine, self.peers());
        let mut first = *served;
        while first < self.peers() {
            let (active, trade, mut link) = self.meet(&teams, first);
            // SAFETY: one team serves each link.
            let ready = !active || unsafe { link.has_room(trade.span.bytes, self.executor.spins) };
            if !machine.all(ready) {
                *served = first;
                return false;
            }
            if active && link.is_bulk(trade.span.bytes) {
                let Span { at: from, bytes } = trade.span;
                if one_way {
                    // Both arrive during the copy: this message's line, and the acknowledgement that the next needs.
                    link.claim_next(bytes);
                    link.fetch(0, 0);
                }
                let (to, warm) = (link.outgoing_slot(), link.warm_bytes(bytes));
                let job = Copying { from, to, bytes: warm, streaming: false, team: teams.team };
                // SAFETY: the ranges are this chunk of a buffer, and a slot that holds a chunk.
                unsafe {
                    machine.copy(job);
                    if warm < bytes {
                        let rest = Copying { from: from + warm, to: to + warm, bytes: bytes - warm, ..job };
                        self.executor.fabric.fill_cold(machine, rest, trade.peer);
                    }
                }
            }
            machine.barrier();
            if active {
                self.post(&mut link, trade.signature, trade.span);
                if one_way {
                    link.expect_acknowledgement();
                    link.claim_next(trade.span.bytes);
                }
                // SAFETY: the vote came after `meet`, and a barrier ends the step.
                unsafe { link.save() };
            }
            first += teams.count;
        }
        machine.barrier();
        true
    }

    #[inline(always)]
    fn receive(&self, served: &mut u32) -> bool {
        let machine = self.executor.machine;
        let teams = Teams::new(machine, self.peers());
        let mut first = *served;
        while first < self.peers() {
            let (active, trade, mut link) = self.meet(&teams, first);
            let data = if active { self.peek(&trade, &mut link) } else { Some(0) };
            if !machine.all(data.is_some()) {
                *served = first;
                return false;
            }
            if active && let Some(at) = data {
                self.copy(teams.team, Span { at, ..trade.span }, trade.span.at);
            }
            machine.barrier();
            if active {
                self.finish_taking(link, trade.span.bytes, Span::default());
            }
            first += teams.count;
        }
        machine.barrier();
        true
    }

    #[inline(always)]
    pub(super) fn peek(&self, trade: &Trade, link: &mut Link<'a, M, F>) -> Option<Address> {
        // SAFETY: one team serves each link, and each peer has its own cell.
        unsafe { link.peek(trade.signature, trade.span.bytes, self.cell(trade.peer), self.executor.spins) }
    }

    /// Gives up a message that has been read, and sends the step's reply to it.
    #[inline(always)]
    fn finish_taking(&self, mut link: Link<'a, M, F>, bytes: u64, result: Span) {
        link.release();
        if self.step.reply != Reply::None {
            let signature =
                if self.step.reply == Reply::Result { self.signature } else { Signature::ACKNOWLEDGEMENT };
            self.post(&mut link, signature, result);
        }
        // Programs repeat their calls. After an exchange, the next message's lines can be had before the peer starts
        // to poll them. A sender that runs ahead has finished with the lines after those that it is writing.
        if self.step.reply != Reply::Acknowledge {
            link.claim_next(bytes);
        } else if !link.is_bulk(bytes) {
            link.fetch(1, bytes);
        } else if self.shape.chunks == 1 {
            link.fetch_bulk(bytes);
        }
        // SAFETY: a barrier came after `meet`, and another ends the step.
        unsafe { link.save() };
    }

    #[inline(always)]
    fn table(&self, table: u32) -> Address {
        self.executor.scratch + self.executor.port.layout.table(table)
    }

    #[inline(always)]
    fn enter(&self, table: u32, index: u32, value: u64) {
        // SAFETY: each table has an entry a rank, and one lane writes each entry.
        unsafe { self.executor.machine.store(self.table(table) + 8 * u64::from(index), value) }
    }

    #[inline(always)]
    fn reduce(&self) -> bool {
        let (machine, rank) = (self.executor.machine, self.executor.port.rank);
        let own = self.span(self.step.from, rank);
        let direct = self.step.action == Action::ReduceInPeers;
        let (destinations, streaming) = if direct {
            self.list_peers_buffers()
        } else {
            let Some(counts) = self.list_messages(own) else { return false };
            counts
        };
        let buffers = self.buffers();
        let job = Combine {
            data_type: self.shape.data_type,
            operator: self.shape.operator,
            sources: Table { at: self.table(SOURCES), len: self.executor.port.layout.ranks },
            scales: self.table(SCALES),
            bias: if buffers.bias == 0 { 0 } else { buffers.bias + (own.at - buffers.input) },
            destinations: Table { at: self.table(DESTINATIONS), len: destinations },
            bytes: own.bytes,
            streaming: if self.streams() { streaming } else { 0 },
        };
        // SAFETY: the tables name this chunk of buffers, and slots and cells that hold a chunk. A slot that is
        // both read and written is so at the same offsets.
        unsafe { machine.combine(&job) };
        machine.barrier();
        if !direct {
            self.answer_reduction(own.bytes);
        }
        true
    }

    /// Fills the tables from every rank's extent. Returns the destinations, and how many are buffers.
    #[inline(always)]
    fn list_peers_buffers(&self) -> (u32, u32) {
        let Turn { executor, step, .. } = self;
        let (machine, ranks) = (executor.machine, executor.port.layout.ranks);
        let offset = self.span(step.from, executor.port.rank).at - self.buffers().input;
        let mut rank = machine.lane();
        while rank < ranks {
            let extent = self.extent(rank);
            self.enter(SOURCES, rank, extent.input + offset);
            self.enter(DESTINATIONS, rank, extent.output + offset);
            rank += machine.lanes();
        }
        machine.barrier();
        (ranks, ranks)
    }

    /// Fills the tables from every peer's message, unless one is missing. Returns the destinations, and how many
    /// are buffers: this rank's output if it has one, then the slots or the one cell that the result leaves from.
    #[inline(always)]
    fn list_messages(&self, own: Span) -> Option<(u32, u32)> {
        let Turn { executor, step, shape, .. } = self;
        let (machine, rank) = (executor.machine, executor.port.rank);
        let outputs = u32::from(step.to.0 != Buffer::None);
        let carry = if step.reply == Reply::Result { step.carry } else { Carry::Nobody };
        let bulk = own.bytes > u64::from(executor.port.layout.inline);
        let teams = Teams::new(machine, self.peers());

        let replies = match carry {
            Carry::Nobody => 0,
            Carry::All if bulk => self.peers(),
            _ => 1,
        };
        if machine.lane() == 0 {
            self.enter(SOURCES, rank, own.at);
            if outputs > 0 {
                self.enter(DESTINATIONS, 0, self.span(step.to, rank).at);
            }
            if replies > 0 && !bulk {
                self.enter(DESTINATIONS, outputs, self.cell(rank) + lines::CELL_DATA);
            }
        }
        let (mut first, mut ready) = (0, true);
        while ready && first < self.peers() {
            if let Some(index) = teams.serves(first, self.peers()) {
                let trade = Trade { peer: self.peer(index), span: own, signature: self.signature };
                let mut link = self.link(teams.team, trade.peer);
                let data = self.peek(&trade, &mut link);
                ready = data.is_some();
                if let Some(data) = data.filter(|_| teams.team.leads()) {
                    self.enter(SOURCES, trade.peer, data);
                    if bulk && carry.includes(trade.peer, shape.root) {
                        let place = if carry == Carry::All { index } else { 0 };
                        self.enter(DESTINATIONS, outputs + place, link.outgoing_slot());
                    }
                }
            }
            first += teams.count;
        }
        if !machine.all(ready) {
            return None;
        }
        if shape.operator == Operator::PreMulSum {
            self.list_scales();
        }
        Some((outputs + replies, outputs))
    }

    #[inline(always)]
    fn list_scales(&self) {
        let (machine, port) = (self.executor.machine, self.executor.port);
        let mut rank = machine.lane();
        while rank < port.layout.ranks {
            // SAFETY: each peer's header has been unpacked into its cell.
            let theirs = || unsafe { machine.load(self.cell(rank) + lines::CELL_SCALAR) };
            self.enter(SCALES, rank, if rank == port.rank { self.scalar() } else { theirs() });
            rank += machine.lanes();
        }
        machine.barrier();
    }

    #[inline(always)]
    fn answer_reduction(&self, bytes: u64) {
        let machine = self.executor.machine;
        let teams = Teams::new(machine, self.peers());
        let result = Span { at: self.cell(self.executor.port.rank) + lines::CELL_DATA, bytes };
        let mut first = 0;
        while first < self.peers() {
            let index = teams.serves(first, self.peers());
            let peer = self.peer(index.unwrap_or(first));
            let link = self.link(teams.team, peer);
            machine.barrier();
            if index.is_some() {
                let carries =
                    self.step.reply == Reply::Result && self.step.carry.includes(peer, self.shape.root);
                self.finish_taking(link, bytes, if carries { result } else { Span::default() });
            }
            first += teams.count;
        }
        machine.barrier();
    }
}
