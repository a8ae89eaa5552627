//! Buffers from `ncclMemAlloc`, which peers may reach directly, and buffers at the very edge of a mapping.

use proptest::prelude::*;

use crate::model::{Call, Kind, Mix, Placement};
use crate::rig::{Job, platform};

tests! {
    Everywhere: library_buffers, large_library_buffers;
    Host: library_buffers_in_one_process, direct_all_reduces, nothing_beyond_a_buffer_is_read;
}

/// Every buffer is allocated for its call and freed after it, so addresses come back with other memory.
fn library_mix() -> Mix {
    let chosen = prop_oneof![2 => Just(u64::MAX), 1 => any::<u64>()];
    Mix {
        placement: chosen.prop_map(Placement::Library).boxed(),
        sizes: 8.0..23.5,
        ..Mix::everything().fewer(4)
    }
}

fn library_buffers() {
    library_mix().check(&Job::processes(2));
    library_mix().fewer(2).check(&Job::processes(3).streams(1));
}

fn library_buffers_in_one_process() {
    library_mix().fewer(2).check(&Job::shaped(2, 2, 1));
    library_mix().fewer(2).check(&Job::init_all(3));
}

/// From 512 KiB, ranks reduce straight from and into each other's buffers.
fn direct_all_reduces() {
    let mix = Mix { kinds: &[Kind::AllReduce], sizes: 18.9..22.0, calls: 2, batches: 15, ..library_mix() };
    for job in [Job::processes(2), Job::processes(5), Job::shaped(2, 2, 1).streams(1)] {
        mix.check(&job);
    }
}

fn large_library_buffers() {
    let only_rank_one = 0b111 << 3;
    let cases = [(u64::MAX, false, 0), (u64::MAX, true, 3), (only_rank_one, false, 5)];
    Job::processes(2).each(|rank| {
        for &kind in if platform().is_gpu() { &[Kind::AllReduce] } else { Kind::ALL } {
            let count = (8 << 20) / if kind.has_blocks() { rank.count } else { 1 };
            for &(chosen, in_place, skew) in if kind == Kind::AllReduce { &cases[..] } else { &cases[..1] } {
                let call =
                    Call { placement: Placement::Library(chosen), in_place, skew, ..Call::new(kind, count) };
                // The second run finds the peers' buffers already mapped.
                let mut staged = call.stage(rank);
                for run in 0..2 {
                    if run > 0 {
                        staged.reload();
                    }
                    staged.complete().succeeds();
                    staged.check();
                }
            }
        }
    });
}

fn nothing_beyond_a_buffer_is_read() {
    let mix = Mix { placement: Just(Placement::Fenced).boxed(), sizes: 0.0..20.0, ..Mix::everything() };
    mix.check(&Job::processes(3));
}
