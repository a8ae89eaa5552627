//! What is measured, against whom, and the ratio that each case should reach.

use clap::ValueEnum;
use serde::Serialize;

use super::peers::Peer;

/// The first eleven are collectives between two ranks, named as `bench/collectives.h` names them.
#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub(super) enum Case {
    AllReduce,
    Broadcast,
    Reduce,
    AllGather,
    ReduceScatter,
    Alltoall,
    Alltoallv,
    Gather,
    Scatter,
    Exchange,
    PingPong,
    /// All-reduce from 16 MiB, on ncclMemAlloc buffers.
    MemAlloc,
    /// All-reduce with 8 ranks on 2 cores.
    Crowded,
    /// All-reduce in bf16, against our own f32.
    Bf16,
    /// All-reduce in f16, against our own f32.
    F16,
    /// The time to initialise 8 ranks.
    Init,
    /// The memory a rank after a 64-rank all-to-all.
    Memory,
}

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(super) enum Input {
    Unchanged,
    Rewritten,
}

pub(super) enum Rival {
    /// The job's MPI, on buffers from this allocator.
    Mpi(&'static str),
    /// The job's MPI, exchanging through `MPI_Isend` and `MPI_Irecv` instead of `MPI_Sendrecv`.
    MpiIsend,
    /// Our own library, on as many bytes of f32.
    OurFloat,
}

impl Rival {
    pub(super) fn name(&self, peer: Peer) -> String {
        match self {
            Self::Mpi("malloc") => peer.to_string(),
            Self::Mpi(memory) => format!("{peer}, {memory}"),
            Self::MpiIsend => format!("{peer}, MPI_Isend"),
            Self::OurFloat => "our f32".into(),
        }
    }
}

/// One case with one kind of input, over a range of sizes.
pub(super) struct Sweep {
    pub(super) case: Case,
    pub(super) input: Input,
    pub(super) ranks: u32,
    pub(super) smallest: u64,
    pub(super) rivals: &'static [Rival],
    /// The least geometric mean that we accept.
    pub(super) target: f64,
    collective: Case,
    /// Our type and allocator.
    ours: &'static str,
}

impl Case {
    /// The case's sweeps, of which the two that are not about sizes have none.
    pub(super) fn sweeps(self) -> impl Iterator<Item = Sweep> {
        [Input::Unchanged, Input::Rewritten].into_iter().filter_map(move |input| self.sweep(input))
    }

    /// Whether this is one of the collectives that are summarised together.
    pub(super) fn is_other_collective(self) -> bool {
        (Self::Broadcast as u8..=Self::PingPong as u8).contains(&(self as u8))
    }

    fn sweep(self, input: Input) -> Option<Sweep> {
        let plain = Sweep {
            case: self,
            input,
            ranks: 2,
            smallest: 0,
            rivals: &[Rival::Mpi("malloc")],
            target: 1.5,
            collective: Self::AllReduce,
            ours: "f32,malloc",
        };
        let other = Sweep { target: 1.25, collective: self, ..plain };
        Some(match (self, input) {
            (Self::AllReduce, Input::Unchanged) => plain,
            (Self::AllReduce, Input::Rewritten) => Sweep { target: 1.35, ..plain },
            (Self::MemAlloc, _) => Sweep {
                smallest: 16 << 20,
                rivals: &[Rival::Mpi("malloc"), Rival::Mpi("MPI_Alloc_mem"), Rival::Mpi("ncclMemAlloc")],
                target: 2.0,
                ours: "f32,ncclMemAlloc",
                ..plain
            },
            (Self::Crowded, Input::Unchanged) => Sweep { ranks: 8, ..plain },
            (Self::Bf16, _) => {
                Sweep { rivals: &[Rival::OurFloat], target: 0.8, ours: "bf16,malloc", ..plain }
            }
            (Self::F16, _) => Sweep { rivals: &[Rival::OurFloat], target: 0.8, ours: "f16,malloc", ..plain },
            // On shared cores, one rank's rewriting would be timed as part of another's call.
            (Self::Crowded, Input::Rewritten) | (Self::Init | Self::Memory, _) => return None,
            (Self::Exchange, _) => Sweep { rivals: &[Rival::Mpi("malloc"), Rival::MpiIsend], ..other },
            _ => other,
        })
    }
}

impl Sweep {
    pub(super) fn title(&self) -> String {
        title(&name(self.case), self.input)
    }

    /// The argument that asks `bench/paired.c` for one size against one rival.
    pub(super) fn point(&self, bytes: u64, rival: &Rival) -> String {
        let (library, memory) = match rival {
            Rival::Mpi(memory) => ("mpi", *memory),
            Rival::MpiIsend => ("mpi_isend", "malloc"),
            Rival::OurFloat => ("nccl", "malloc"),
        };
        let (collective, input) = (name(self.collective), name(self.input));
        format!("{collective},{bytes},{input},nccl,{},{library},f32,{memory}", self.ours)
    }
}

pub(super) fn title(subject: &str, input: Input) -> String {
    format!("{subject}, input {}", name(input))
}

/// A value as the command line spells it.
pub(super) fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is hidden").get_name().into()
}
