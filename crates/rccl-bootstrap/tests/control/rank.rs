//! A process that a test steers: it obeys lines on its input and reports on its error stream.
//!
//! It is this test program, run again. It ends with its input, so it cannot outlive the test.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use rccl_bootstrap::{Departure, MAX_RANKS, Membership, Parcel, UniqueId, fork_generation};
use rccl_diag::{Error, Result};
use rustix::process::{Pid, WaitOptions, waitpid};

use crate::{Heard, PATIENCE, enter, new_id, on_threads, part, parts};

pub(crate) struct Process {
    child: Child,
    lines: Receiver<String>,
}

impl Process {
    pub(crate) fn start(settings: &[(&str, &str)]) -> Self {
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "rank::obey", "--ignored", "--nocapture"])
            .env("STEERED", "1")
            .env("NCCL_SOCKET_IFNAME", "=lo")
            .envs(settings.iter().copied())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (reports, (sender, lines)) = (BufReader::new(child.stderr.take().unwrap()), channel());
        std::thread::spawn(move || {
            reports.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self { child, lines }
    }

    pub(crate) fn tell(&self, order: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{order}").unwrap();
    }

    pub(crate) fn line(&self) -> String {
        self.lines.recv_timeout(PATIENCE).unwrap()
    }

    pub(crate) fn ask(&self, order: &str) -> String {
        self.tell(order);
        self.line()
    }

    /// Longer than the service holds any report back.
    pub(crate) fn assert_quiet(&self) {
        assert_eq!(self.lines.recv_timeout(Duration::from_millis(400)).ok(), None);
    }

    pub(crate) fn kill(&mut self) {
        self.child.kill().unwrap();
    }

    pub(crate) fn stop(&self) {
        let pid = Pid::from_child(&self.child);
        rustix::process::kill_process(pid, rustix::process::Signal::STOP).unwrap();
        waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
    }

    pub(crate) fn resume(&self) {
        rustix::process::kill_process(Pid::from_child(&self.child), rustix::process::Signal::CONT).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
#[ignore = "the other tests run this as their ranks"]
fn obey() {
    let mut membership = None;
    for order in std::env::var_os("STEERED").iter().flat_map(|_| std::io::stdin().lines()) {
        match carry_out(&order.unwrap(), &mut membership) {
            Ok(answer) => report(answer),
            Err(error) => report(error.to_string()),
        }
    }
}

/// One write, so that the lines of two threads stay whole.
fn report(line: String) {
    std::io::stderr().write_all((line + "\n").as_bytes()).unwrap();
}

fn carry_out(
    order: &str,
    member: &mut Option<(Membership, u32, u32, Option<Receiver<Heard>>)>,
) -> Result<String> {
    let words: Vec<_> = order.split(' ').collect();
    match (words.as_slice(), member) {
        (["id"], _) => return Ok(UniqueId::generate()?.as_bytes().map(|byte| byte.to_string()).join(",")),
        (["join", id, rank, size], member) => {
            let id: Vec<u8> = id.split(',').map(|byte| byte.parse().unwrap()).collect();
            let (rank, size) = (rank.parse().unwrap(), size.parse().unwrap());
            let (membership, heard) = enter(&UniqueId::from_bytes(id.try_into().unwrap()), rank, size)?;
            *member = Some((membership, rank, size, Some(heard)));
        }
        (["watch"], Some((.., heard))) => {
            let heard = heard.take().unwrap();
            std::thread::spawn(|| heard.into_iter().for_each(|item| report(format!("{item:?}"))));
        }
        (["gather"], Some((membership, rank, size, _))) => {
            assert_eq!(membership.all_gather(part(*rank))?, parts(*size));
        }
        (["gather-much"], Some((membership, _, size, _))) => {
            assert!(membership.all_gather(vec![9; 64 << 10])? == vec![vec![9; 64 << 10]; *size as usize]);
        }
        (["offer"], Some((membership, ..))) => {
            let file =
                File::from(rustix::fs::memfd_create("parcel", rustix::fs::MemfdFlags::CLOEXEC).unwrap());
            file.write_all_at(b"inside", 0).unwrap();
            membership.offer(7, Parcel { bytes: b"label".into(), descriptor: Some(file.into()) });
        }
        (["fetch"], Some((membership, ..))) => {
            let (parcel, mut inside) = (membership.fetch(0, 7)?, [0; 6]);
            File::from(parcel.descriptor.unwrap()).read_exact_at(&mut inside, 0).unwrap();
            assert_eq!((&parcel.bytes[..], &inside), (&b"label"[..], b"inside"));
        }
        (["isolate"], _) => isolate(),
        (["destroy"], Some((membership, ..))) => membership.leave(Departure::Destroyed),
        (["announce-and-exit"], Some((membership, ..))) => {
            membership.announce(Error::device("on fire"));
            std::process::exit(1);
        }
        (["fork"], Some((membership, ..))) => fork_a_sleeper(membership),
        (["crowd"], _) => crowd(),
        (["cycle"], _) => cycle(),
        _ => panic!("cannot {order}"),
    }
    Ok("ok".into())
}

/// Makes this thread's connections to abstract sockets fail, as they do from another network namespace.
/// They are told from all others by the length of their address.
fn isolate() {
    let step = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let (load, equals) = (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, libc::BPF_JMP | libc::BPF_JEQ);
    let mut filter = [
        step(load, std::mem::offset_of!(libc::seccomp_data, nr) as u32, 0),
        step(equals, libc::SYS_connect as u32, 3),
        step(load, std::mem::offset_of!(libc::seccomp_data, args) as u32 + 16, 0),
        step(equals, 3 + "rccl-".len() as u32 + 32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ECONNREFUSED as u32, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: the kernel copies the program, which outlives the call.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) }, 0);
}

/// Forks a child that drops its parent's membership, runs a job of its own, and then lingers.
fn fork_a_sleeper(membership: &Membership) {
    let generation = fork_generation();
    // SAFETY: the other threads are asleep, holding no lock that the child takes.
    if unsafe { libc::fork() } == 0 {
        assert_ne!(fork_generation(), generation);
        assert!(membership.all_gather(Vec::new()).is_err());
        membership.leave(Departure::Aborted);
        let id = new_id();
        on_threads(2, |rank| enter(&id, rank, 2).unwrap());
        report("ok".into());
        while rustix::io::read(std::io::stdin(), &mut [0; 1]) == Ok(1) {}
        std::process::exit(0);
    }
}

/// The largest job. It ends with the process, since a million goodbyes take an unoptimised build seconds.
fn crowd() {
    let id = new_id();
    on_threads(MAX_RANKS, |rank| {
        let (membership, _) = enter(&id, rank, MAX_RANKS).unwrap();
        assert_eq!(membership.all_gather(Vec::new()).unwrap().len(), MAX_RANKS as usize);
        assert!(membership.describe(rank).ends_with(&format!("pid {}", std::process::id())));
        std::mem::forget(membership);
    });
}

/// Jobs that succeed and jobs that fail, with few descriptors to spare.
fn cycle() {
    let count = |folder| std::fs::read_dir(folder).unwrap().count();
    let census = || (count("/proc/self/fd"), count("/proc/self/task"));
    let baseline = census();
    let limit = rustix::process::Rlimit { current: Some(32), maximum: Some(32) };
    rustix::process::setrlimit(rustix::process::Resource::Nofile, limit).unwrap();
    for round in 0..1000 {
        let (id, size, clash) = (new_id(), if round == 0 { 128 } else { 2 }, round % 4 == 3);
        on_threads(size, |rank| match enter(&id, if clash { 0 } else { rank }, size) {
            Ok((membership, _)) => {
                membership.offer(0, Parcel { bytes: Vec::new(), descriptor: None });
                membership.fetch(0, 0).and_then(|_| membership.all_gather(Vec::new())).unwrap();
            }
            Err(error) => assert!(clash, "{error}"),
        });
        assert!(enter(&id, 0, size).is_err());
    }
    // A joined thread stays listed for a moment.
    let settled = (0..1000).any(|_| {
        std::thread::sleep(Duration::from_millis(5));
        census() == baseline
    });
    assert!(settled, "{:?} descriptors and threads, from {baseline:?}", census());
}
