//! What one rank does: for each case, time the call, check it, and share the outcome so that rank 0 can print.

use std::io::{self, ErrorKind};

use anyhow::Result;

use super::Job;
use super::collective::{Buffers, Call};
use super::data::Data;
use super::rank::{self, Rank};
use super::report::{Measurement, Report};
use crate::output::complain;

/// Whether all of this rank's results were right. Any other failure ends the process.
pub(super) fn run(job: &Job, rank: u32) -> bool {
    let mut member = Rank::join(job, rank).unwrap_or_else(|error| rank::fail(rank, error));
    let wrong = member.watched(|member| Sweep::new(job, rank, member)?.run());
    member.leave().unwrap_or_else(|error| rank::fail(rank, error));
    if wrong > 0 {
        complain(format_args!("rank {rank}: {wrong} elements were wrong"));
    }
    wrong == 0
}

struct Sweep<'a, 'job> {
    job: &'job Job<'job>,
    rank: u32,
    member: &'a mut Rank<'job>,
    fnuz: bool,
    seed: u64,
    wrong: u64,
    /// Nobody reads the output any more. Rank 0 finds that out, and tells the others with its next record.
    unread: bool,
    /// Every rank knows of `unread`.
    stopped: bool,
}

impl<'a, 'job> Sweep<'a, 'job> {
    fn new(job: &'job Job, rank: u32, member: &'a mut Rank<'job>) -> Result<Self> {
        let fnuz = rank::gpu_of(job.backend, rank)?.is_some_and(|(_, gpu)| gpu.architecture == "gfx942");
        Ok(Self { job, rank, member, fnuz, seed: 0, wrong: 0, unread: false, stopped: false })
    }

    /// Gives the number of wrong elements on this rank.
    fn run(mut self) -> Result<u64> {
        let job = self.job;
        let records = self.member.exchange([std::process::id().into(), 0, 0])?;
        let mut report = Report::new(job, records.iter().map(|&[pid, ..]| pid))?;
        self.print(|| report.print_heading())?;

        for case in job.options.cases(job.ranks) {
            let (call, buffers) = (Call::new(case, self.rank, job.ranks), self.member.buffers);
            let out_of_place = self.measure(&call, buffers)?;
            let in_place = case.collective.works_in_place(&job.library).then(|| call.in_place(buffers));
            let in_place = in_place.map(|buffers| self.measure(&call, buffers)).transpose()?;
            if self.stopped {
                break;
            }
            self.print(|| report.add_row(&call, out_of_place, in_place))?;
        }
        self.print(|| report.print_ending())?;
        Ok(self.wrong)
    }

    fn measure(&mut self, call: &Call, buffers: Buffers) -> Result<Measurement> {
        let Job { options, ranks, .. } = *self.job;
        let calls = options.iterations(call.bytes(), ranks);
        self.prepare(call, buffers)?;
        self.member.time(call, buffers, options.warmup_iters, 0)?;
        let seconds = self.member.time(call, buffers, calls, options.graph)?;
        let seconds = seconds / f64::from(calls) / f64::from(options.graph.max(1));

        let mut wrong = 0;
        for _ in 0..options.check {
            let data = self.prepare(call, buffers)?;
            self.member.time(call, buffers, 1, options.graph.min(1))?;
            wrong += self.member.count_wrong(call, buffers, &data)?;
        }
        self.wrong += wrong;

        let records = self.member.exchange([seconds.to_bits(), wrong, self.unread.into()])?;
        self.stopped = records.iter().any(|&[.., unread]| unread != 0);
        let seconds =
            records.iter().map(|&[seconds, ..]| f64::from_bits(seconds)).sum::<f64>() / f64::from(ranks);
        let wrong = (options.check > 0).then(|| records.iter().map(|&[_, wrong, _]| wrong).sum());
        Ok(Measurement::new(call, ranks, seconds, wrong))
    }

    /// Puts data that no earlier call has seen in the buffers.
    fn prepare(&mut self, call: &Call, buffers: Buffers) -> Result<Data> {
        self.seed += 1;
        let data = Data {
            element: call.case.element,
            operator: call.case.operator,
            ranks: self.job.ranks,
            seed: self.seed,
            fnuz: self.fnuz,
            divides: self.job.library.is_ours(),
        };
        self.member.prepare(call, buffers, &data)?;
        Ok(data)
    }

    fn print(&mut self, print: impl FnOnce() -> io::Result<()>) -> Result<()> {
        if self.rank == 0 && !self.unread {
            match print() {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => self.unread = true,
                printed => printed?,
            }
        }
        Ok(())
    }
}
