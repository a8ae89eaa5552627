//! Ranks as threads of the test's own process.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};

use rccl_bootstrap::{Departure, MAX_RANKS, Observer, Parcel, UniqueId, join};
use rccl_diag::{Code, Error, Kind};

use crate::{Heard, PATIENCE, enter, new_id, on_threads, part, parts};

/// The secret and the address in an id.
fn open(id: &UniqueId) -> (u128, SocketAddr) {
    let (_, secret, address): ([u8; 8], _, _) = postcard::from_bytes(id.as_bytes()).unwrap();
    (secret, address)
}

#[test]
fn ranks_gather_and_may_leave_at_once() {
    for size in [1, 2, 3, 9, 10, 100] {
        let id = new_id();
        on_threads(size, |rank| {
            let (membership, _) = enter(&id, rank, size).unwrap();
            for _ in 0..3 {
                assert_eq!(membership.all_gather(part(rank)).unwrap(), parts(size));
            }
        });
    }
}

#[test]
fn bad_arguments_and_ids_are_refused() {
    let id = new_id();
    for (rank, size) in [(0, 0), (2, 2), (0, MAX_RANKS + 1)] {
        assert_eq!(enter(&id, rank, size).err().unwrap().kind(), Kind::InvalidArgument);
    }
    assert_eq!(enter(&UniqueId::from_bytes([7; 128]), 0, 1).err().unwrap().kind(), Kind::InvalidArgument);
    let (membership, _) = enter(&id, 0, 1).unwrap();
    assert!(enter(&id, 0, 1).err().unwrap().cause().contains("has been used"));
    assert_eq!(membership.all_gather(vec![0; 1 << 20]).unwrap_err().kind(), Kind::InvalidArgument);
    assert_eq!(membership.fetch(1, 0).unwrap_err().kind(), Kind::InvalidArgument);
}

#[test]
fn conflicting_claims_fail_every_rank() {
    for claims in [[(0, 3), (1, 3), (1, 3)], [(0, 3), (1, 4), (2, 3)]] {
        let id = new_id();
        for error in on_threads(3, |index| {
            let (rank, size) = claims[index as usize];
            enter(&id, rank, size).err().unwrap()
        }) {
            assert_eq!(error.code(), Code::RankConflict, "{error}");
            assert!(error.culprits().contains(&1), "{error}");
        }
    }
}

#[test]
fn another_version_is_named() {
    let id = new_id();
    let (secret, address) = open(&id);
    let body = postcard::to_stdvec(&(0u8, "0.0.0", 1u32, [0u8; 0].as_slice())).unwrap();
    let mut elder = TcpStream::connect(address).unwrap();
    elder
        .write_all(&[&secret.to_le_bytes()[..], &(body.len() as u32).to_le_bytes(), &body].concat())
        .unwrap();
    let error = enter(&id, 0, 2).err().unwrap();
    assert_eq!((error.code(), error.culprits()), (Code::VersionConflict, &[1][..]));
}

#[test]
fn strangers_get_nothing_and_delay_nobody() {
    let id = new_id();
    let (secret, address) = open(&id);
    let visit = |bytes: &[u8]| {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(bytes).unwrap();
        stream
    };
    drop((visit(b""), visit(b"abc")));
    let silent: Vec<_> = (0..200).map(|_| visit(b"")).collect();
    let oversized = [&secret.to_le_bytes()[..], &[0xff; 4]].concat();
    for bytes in [b"GET / HTTP/1.1\r\n\r\n", &(secret ^ 1).to_le_bytes()[..], &oversized] {
        assert_eq!(visit(bytes).read(&mut [0]).unwrap(), 0);
    }
    assert_eq!((&silent[0]).read(&mut [0]).unwrap(), 0, "the oldest silent one makes room");
    on_threads(2, |rank| enter(&id, rank, 2).unwrap());
}

#[test]
fn waits_end_on_departure_announcement_and_leave() {
    for case in 0..3 {
        let id = new_id();
        let members = on_threads(2, |rank| enter(&id, rank, 2).unwrap().0);
        let errors = on_threads(3, |thread| match (thread, case) {
            (0, _) => members[0].fetch(1, 7).err(),
            (1, _) => members[0].all_gather(Vec::new()).err(),
            _ => {
                std::thread::sleep(std::time::Duration::from_millis(20));
                match case {
                    0 => members[1].leave(Departure::Destroyed),
                    1 => members[1].announce(Error::device("on fire")),
                    _ => members[0].leave(Departure::Aborted),
                }
                None
            }
        });
        let kinds: Vec<_> = errors.iter().flatten().map(Error::kind).collect();
        assert_eq!(kinds, [[Kind::Remote, Kind::Device, Kind::InvalidUsage][case]; 2]);
    }
}

#[test]
fn a_withdrawn_parcel_is_not_served() {
    let (membership, _) = enter(&new_id(), 0, 1).unwrap();
    let offer = |byte| membership.offer(1, Parcel { bytes: vec![byte], descriptor: None });
    offer(1);
    membership.withdraw(1);
    std::thread::scope(|scope| {
        let fetch = scope.spawn(|| membership.fetch(0, 1).unwrap().bytes);
        std::thread::sleep(std::time::Duration::from_millis(20));
        offer(2);
        assert_eq!(fetch.join().unwrap(), [2]);
    });
}

#[test]
fn a_panic_in_a_tick_fails_the_members() {
    struct Fragile(Sender<Error>);
    impl Observer for Fragile {
        fn departed(&self, _: u32, _: Departure) {}
        fn failed(&self, error: Error) {
            let _ = self.0.send(error);
        }
        fn tick(&self) {
            std::panic::resume_unwind(Box::new(()));
        }
        fn wants_ticks(&self) -> bool {
            true
        }
    }
    let (id, (sender, failures)) = (new_id(), channel());
    std::thread::scope(|scope| {
        let fragile = scope.spawn(|| join(&id, 1, 2, part(1), Arc::new(Fragile(sender))).unwrap());
        let (_membership, heard) = enter(&id, 0, 2).unwrap();
        let error = failures.recv_timeout(PATIENCE).unwrap();
        assert_eq!((error.kind(), error.culprits()), (Kind::Internal, &[1][..]));
        assert_eq!(heard.recv_timeout(PATIENCE), Ok(Heard::Failed(error)));
        drop(fragile.join());
    });
}
