//! The control service through its public interface, on loopback, with ranks as threads and as processes.

mod processes;
mod rank;
mod threads;

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Once};
use std::time::Duration;

use rccl_bootstrap::{Departure, Membership, Observer, UniqueId, join};
use rccl_diag::{Error, Result};

/// Only a hang takes this long, however busy the machine.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, PartialEq)]
enum Heard {
    Departed(u32, Departure),
    Failed(Error),
}

struct Listener(Sender<Heard>);

impl Observer for Listener {
    fn departed(&self, rank: u32, how: Departure) {
        let _ = self.0.send(Heard::Departed(rank, how));
    }
    fn failed(&self, error: Error) {
        let _ = self.0.send(Heard::Failed(error));
    }
    fn tick(&self) {
        panic!("no ticks were wanted");
    }
    fn wants_ticks(&self) -> bool {
        false
    }
}

fn new_id() -> UniqueId {
    static LOOPBACK: Once = Once::new();
    // SAFETY: this program reads its environment only through `std`, which locks it.
    LOOPBACK.call_once(|| unsafe { std::env::set_var("NCCL_SOCKET_IFNAME", "=lo") });
    UniqueId::generate().unwrap()
}

/// Joins, and checks the cards.
fn enter(id: &UniqueId, rank: u32, size: u32) -> Result<(Membership, Receiver<Heard>)> {
    let (sender, heard) = channel();
    let (membership, cards) = join(id, rank, size, part(rank), Arc::new(Listener(sender)))?;
    assert_eq!(cards, parts(size));
    Ok((membership, heard))
}

fn part(rank: u32) -> Vec<u8> {
    rank.to_string().into()
}

fn parts(size: u32) -> Vec<Vec<u8>> {
    (0..size).map(part).collect()
}

fn on_threads<T: Send>(count: u32, work: impl Fn(u32) -> T + Sync) -> Vec<T> {
    let work = &work;
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || work(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
