//! Ranks as real processes, which are killed, stopped and forked.

use std::collections::BTreeSet;

use crate::rank::Process;

/// Ranks that have joined at a process which is no rank, and which is gone on return.
fn job(size: usize) -> Vec<Process> {
    let launcher = Process::start(&[]);
    let id = launcher.ask("id");
    let ranks: Vec<_> = (0..size).map(|_| Process::start(&[])).collect();
    ranks.iter().enumerate().for_each(|(rank, process)| process.tell(&format!("join {id} {rank} {size}")));
    ranks.iter().for_each(|process| assert_eq!(process.line(), "ok"));
    ranks
}

fn all<'a>(ranks: impl IntoIterator<Item = &'a Process> + Clone, order: &str) {
    ranks.clone().into_iter().for_each(|process| process.tell(order));
    ranks.into_iter().for_each(|process| assert_eq!(process.line(), "ok"));
}

/// The process reports these departures next, in any order.
fn assert_hears(process: &Process, ranks: impl Iterator<Item = usize>, how: &str) {
    let expected: BTreeSet<_> = ranks.map(|rank| format!("Departed({rank}, {how})")).collect();
    assert_eq!(BTreeSet::from_iter(expected.iter().map(|_| process.line())), expected);
}

#[test]
fn descriptors_and_large_gathers_cross_processes() {
    let ranks = job(20);
    ranks[1].tell("fetch");
    ranks[1].assert_quiet();
    all(&ranks[..1], "offer");
    assert_eq!(ranks[1].line(), "ok");
    for order in ["fetch", "gather-much", "gather"] {
        all(&ranks, order);
    }
}

#[test]
fn a_descriptor_arrives_without_the_abstract_socket() {
    let ranks = job(2);
    all(&ranks, "offer");
    all(&ranks, "isolate");
    all(&ranks, "fetch");
    let names = std::fs::read_dir("/dev/shm").unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(names.filter(|name| name.as_encoded_bytes().starts_with(b"rccl-")).count(), 0);
}

#[test]
fn two_survivors_of_64_hear_of_every_death_once() {
    let mut ranks = job(64);
    let survivors = [5, 40];
    let victims = (0..64).filter(|rank| !survivors.contains(rank));
    all(survivors.map(|rank| &ranks[rank]), "watch");
    victims.clone().for_each(|rank| ranks[rank].kill());
    for rank in survivors {
        assert_hears(&ranks[rank], victims.clone(), "Exited");
    }
    ranks[5].assert_quiet();
    ranks[5].kill();
    assert_eq!(ranks[40].line(), "Departed(5, Exited)");
    ranks[40].assert_quiet();
}

#[test]
fn a_death_is_heard_after_a_staggered_shutdown() {
    let mut ranks = job(16);
    all([&ranks[3], &ranks[11]], "watch");
    for rank in (0..16).filter(|rank| rank % 8 != 3) {
        all([&ranks[rank]], "destroy");
        for survivor in [3, 11] {
            assert_eq!(ranks[survivor].line(), format!("Departed({rank}, Destroyed)"));
        }
    }
    ranks[11].kill();
    assert_eq!(ranks[3].line(), "Departed(11, Exited)");
}

#[test]
fn stopped_ranks_are_not_reported_and_hide_nothing() {
    let mut ranks = job(12);
    all(&ranks, "gather");
    all(&ranks, "watch");
    let stopped = [0, 1, 3];
    stopped.iter().for_each(|&rank| ranks[rank].stop());
    ranks[2].kill();
    ranks[4..].iter().for_each(|process| assert_eq!(process.line(), "Departed(2, Exited)"));
    ranks[4].assert_quiet();
    all([&ranks[4]], "destroy");
    for rank in stopped {
        ranks[rank].resume();
        let heard = BTreeSet::from([ranks[rank].line(), ranks[rank].line()]);
        assert_eq!(heard, ["Departed(2, Exited)", "Departed(4, Destroyed)"].map(String::from).into());
    }
}

#[test]
fn last_words_arrive_before_the_departure() {
    let ranks = job(12);
    all(&ranks, "watch");
    ranks[0].tell("announce-and-exit");
    for process in &ranks[1..] {
        assert!(process.line().contains("on fire"));
        assert_eq!(process.line(), "Departed(0, Exited)");
    }
}

#[test]
fn waits_name_a_killed_rank() {
    let mut ranks = job(4);
    ranks[1].tell("fetch");
    ranks[2].tell("gather");
    ranks[2].assert_quiet();
    ranks[0].kill();
    ranks[3].tell("fetch");
    for process in &ranks[1..] {
        let line = process.line();
        assert!(line.contains("EI0013") && line.ends_with("(culprit: rank 0)"), "{line}");
    }
}

#[test]
fn a_failed_meeting_names_the_culprit() {
    for (timeout, victim, culprit) in
        [("2", None, "ranks 3-4"), ("0", Some(1), "rank 1"), ("0", Some(0), "rank 0")]
    {
        let mut ranks = [(); 3].map(|()| Process::start(&[("RCCL_CONNECT_TIMEOUT", timeout)]));
        let id = ranks.each_ref().map(|process| process.ask("id"));
        ranks
            .iter()
            .enumerate()
            .for_each(|(rank, process)| process.tell(&format!("join {} {rank} 5", id[0])));
        if let Some(victim) = victim {
            ranks[victim].assert_quiet();
            ranks[victim].kill();
        }
        for rank in (0..3).filter(|&rank| Some(rank) != victim) {
            let line = ranks[rank].line();
            assert!(line.contains("EI0015") && line.ends_with(&format!("(culprit: {culprit})")), "{line}");
        }
    }
}

#[test]
fn a_rank_that_joins_and_goes_no_further_is_not_awaited_for_ever() {
    let ranks = [(); 2].map(|()| Process::start(&[("RCCL_CONNECT_TIMEOUT", "1")]));
    let id = ranks[0].ask("id");
    ranks.iter().enumerate().for_each(|(rank, process)| process.tell(&format!("join {id} {rank} 2")));
    ranks.iter().for_each(|process| assert_eq!(process.line(), "ok"));
    let line = ranks[1].ask("fetch");
    assert!(line.contains("EI0006") && line.ends_with("(culprit: rank 0)"), "{line}");
    assert!(ranks[1].ask("gather").contains("EI0006"));
}

#[test]
fn an_unknown_interface_lists_those_present() {
    let line = Process::start(&[("NCCL_SOCKET_IFNAME", "=absent0")]).ask("id");
    assert!(line.contains("EI0001: NCCL_SOCKET_IFNAME") && line.contains("lo 127.0.0.1"), "{line}");
}

#[test]
fn a_forked_child_neither_disturbs_nor_hides_its_parent() {
    let mut ranks = job(2);
    all(&ranks, "gather");
    all([&ranks[0]], "watch");
    assert_eq!([ranks[1].ask("fork"), ranks[1].line()], ["ok", "ok"]);
    ranks[0].assert_quiet();
    ranks[1].kill();
    assert_eq!(ranks[0].line(), "Departed(1, Exited)");
}

#[test]
fn the_largest_job_meets() {
    assert_eq!(Process::start(&[]).ask("crowd"), "ok");
}

#[test]
fn descriptors_and_threads_return_to_baseline() {
    assert_eq!(Process::start(&[]).ask("cycle"), "ok");
}
