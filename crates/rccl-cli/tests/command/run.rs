//! `rccl run`, with shell scripts as the ranks.
//!
//! `Outcome` waits for every holder of the output pipes, so each test also shows that nothing is left behind.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::symlink;
use std::process::{Child, Command, Stdio};

use rustix::process::Signal;

use crate::{Outcome, RCCL, rccl, scratch, signal};

fn script(ranks: u32, text: &str) -> Command {
    let mut command = rccl(&format!("run --ranks {ranks} -- sh -c"));
    command.arg(text);
    command
}

/// Starts two ranks, and waits until each has printed a line.
fn started(text: &str) -> Child {
    let mut child = script(2, text).spawn().unwrap();
    await_lines(&mut child, 2);
    child
}

fn await_lines(child: &mut Child, count: usize) -> Vec<String> {
    let lines = BufReader::with_capacity(1, child.stdout.as_mut().unwrap()).lines();
    lines.take(count).map(Result::unwrap).collect()
}

#[test]
fn every_rank_learns_its_place_and_the_same_id() {
    let text = "echo $RCCL_RANK $RANK $LOCAL_RANK $RCCL_RANKS $WORLD_SIZE $LOCAL_WORLD_SIZE $RCCL_UNIQUE_ID";
    let output = Outcome::of(&mut script(3, text)).success();
    let mut lines: Vec<_> = output.lines().collect();
    lines.sort();
    let id = lines[0].rsplit(' ').next().unwrap();
    assert!(id.len() == 256 && id.chars().all(|digit| digit.is_ascii_hexdigit()), "{id}");
    assert_eq!(lines, [0, 1, 2].map(|rank| format!("{rank} {rank} {rank} 3 3 3 {id}")));
}

#[test]
fn only_rank_0_reads_standard_input() {
    let mut child = script(2, "read line; echo $RANK:$line").stdin(Stdio::piped()).spawn().unwrap();
    assert_eq!(await_lines(&mut child, 1), ["1:"]);
    child.stdin.take().unwrap().write_all(b"hello\n").unwrap();
    assert_eq!(Outcome::await_end(child).success(), "0:hello\n");
}

#[test]
fn the_first_failure_is_named_and_returned_and_the_others_get_to_speak() {
    let text =
        "case $RANK in 1) exit 7;; 0) sleep 1; echo 'last words'; exit 9;; 2) trap '' TERM; sleep 600;; esac";
    let outcome = Outcome::of(&mut script(3, text));
    outcome.assert_fails(7, "rank 1 ");
    assert_eq!((outcome.stdout.as_str(), outcome.stderr.lines().count()), ("last words\n", 1));
}

#[test]
fn a_rank_that_is_killed_gives_its_signal() {
    Outcome::of(&mut script(2, "[ $RANK = 0 ] || kill -KILL $$")).assert_fails(137, "SIGKILL");
}

#[test]
fn signals_are_forwarded() {
    let mut child = started("trap 'echo user' USR1; trap 'exit 0' TERM; echo; while :; do sleep 0.05; done");
    signal(child.id(), Signal::USR1);
    assert_eq!(await_lines(&mut child, 2), ["user"; 2]);
    signal(child.id(), Signal::TERM);
    Outcome::await_end(child).success();
}

#[test]
fn a_second_interrupt_kills() {
    let mut child = started("trap 'echo ignored' INT; echo; while :; do sleep 0.05; done");
    signal(child.id(), Signal::INT);
    assert_eq!(await_lines(&mut child, 2), ["ignored"; 2]);
    signal(child.id(), Signal::INT);
    assert_eq!(Outcome::await_end(child).code, Some(137));
}

#[test]
fn neither_ranks_nor_their_children_outlive_a_killed_launcher() {
    let child = started("sleep 600 & echo; wait");
    signal(child.id(), Signal::KILL);
    assert_eq!(Outcome::await_end(child).code, None);
}

#[test]
fn what_a_finished_rank_left_running_is_ended() {
    Outcome::of(&mut script(2, "sleep 600 &")).success();
}

#[test]
fn the_installed_library_comes_first_on_the_loader_path() {
    let prefix = scratch("installed").canonicalize().unwrap();
    for folder in ["bin", "lib"] {
        fs::create_dir(prefix.join(folder)).unwrap();
    }
    fs::hard_link(RCCL, prefix.join("bin/rccl")).unwrap();
    symlink("/dev/null", prefix.join("lib/librccl.so.1")).unwrap();
    let mut command = Command::new(prefix.join("bin/rccl"));
    command.args("run -n 1 printenv LD_LIBRARY_PATH".split(' ')).stdout(Stdio::piped());
    command.env("LD_LIBRARY_PATH", "/earlier").env("NCCL_SOCKET_IFNAME", "lo");
    assert_eq!(Outcome::of(&mut command).success(), format!("{}/lib:/earlier\n", prefix.display()));
}

#[test]
fn bad_arguments_are_refused() {
    Outcome::of(&mut rccl("run --ranks 2")).assert_fails(2, "<PROGRAM>");
    Outcome::of(&mut rccl("run --ranks 0 -- true")).assert_fails(2, "1..=1024");
    Outcome::of(&mut rccl("run --ranks 2 -- /no/such/program"))
        .assert_fails(1, "cannot start \"/no/such/program\"");
}
