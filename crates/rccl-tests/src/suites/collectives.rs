//! Every kind of call gives the reference's bits, for any number of ranks and however they are driven.

use crate::model::{Batch, Call, DataType, Kind, Mix};
use crate::rig::{Job, platform};

tests! {
    Everywhere: one_rank, two_processes, three_processes, threads, init_all, grouped_init, count_zero,
        every_power_of_two, five_ranks, eight_ranks, processes_of_threads_of_groups, many_ranks;
    Host: many_processes;
}

fn one_rank() {
    Mix::everything().fewer(2).check(&Job::processes(1));
}

fn two_processes() {
    Mix::everything().check(&Job::processes(2));
}

fn three_processes() {
    Mix::everything().check(&Job::processes(3));
}

fn threads() {
    Mix::everything().fewer(2).check(&Job::threads(3));
}

fn init_all() {
    Mix::everything().fewer(2).check(&Job::init_all(4));
}

fn grouped_init() {
    Mix::everything().fewer(2).check(&Job::shaped(1, 1, 2));
}

fn five_ranks() {
    Mix::everything().fewer(3).check(&Job::processes(5));
}

fn eight_ranks() {
    Mix::everything().fewer(4).check(&Job::processes(8));
}

fn processes_of_threads_of_groups() {
    Mix::everything().fewer(4).check(&Job::shaped(2, 2, 2));
}

fn crowd() -> Mix {
    Mix { sizes: 6.0..20.5, calls: 2, batches: platform().by_cost(30, 4, 10), ..Mix::everything() }
}

/// One real GPU has too few hardware queues for 64.
fn many_ranks() {
    crowd().check(&Job::init_all(platform().by_cost(64, 64, 12)));
    crowd().check(&Job::shaped(2, 3, platform().by_cost(11, 11, 3)));
}

fn many_processes() {
    crowd().check(&Job::processes(64));
    crowd().check(&Job::processes(70));
}

fn count_zero() {
    Job::processes(3).each(|rank| {
        for &kind in Kind::ALL {
            Call::new(kind, 0).run(rank);
            Call::new(kind, 1).run(rank);
        }
    });
}

/// Steps across every tier's limit, from both sides, in place and not.
fn every_power_of_two() {
    let stride = platform().by_cost(1, 3, 1);
    for ranks in [2, 3] {
        Job::threads(ranks).drive(|ranks| {
            for (number, &kind) in Kind::ALL.iter().enumerate() {
                for power in (number % stride..=21).step_by(stride) {
                    let call = |count| Call {
                        data_type: DataType::Uint8,
                        in_place: power % 2 == 0,
                        ..Call::new(kind, count)
                    };
                    let calls =
                        [-1, 0, 1].map(|step| call((1usize << power).saturating_add_signed(step))).into();
                    Batch { calls, grouped: false }.run(ranks);
                }
            }
        });
    }
}
