//! Containers: each rank makes its own namespaces, in which it may be root. The machine's are not touched.

use std::ffi::CStr;
use std::fs;

use rustix::mount::{MountFlags, mount};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::client::Rank;
use crate::client::nccl::share_id;
use crate::model::{Call, Kind, Placement};
use crate::rig::{Processes, Slot};

tests! {
    OnRequest: a_full_dev_shm, a_read_only_dev_shm, ranks_with_different_host_names;
}

/// Has two ranks, each in namespaces of its own that `set_up` arranges, move data by every kind of link.
fn in_containers(set_up: impl Fn(usize)) {
    let id = Slot::new();
    Processes::new(2).run(|index| {
        let (user, group) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let namespaces =
            UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWUTS | UnshareFlags::NEWIPC;
        // SAFETY: the table of descriptors is not among them.
        unsafe { unshare_unsafe(namespaces) }.unwrap();
        fs::write("/proc/self/setgroups", "deny").unwrap();
        fs::write("/proc/self/uid_map", format!("0 {user} 1")).unwrap();
        fs::write("/proc/self/gid_map", format!("0 {group} 1")).unwrap();
        set_up(index);

        let mut rank = Rank::unconnected(index, 2);
        rank.join(share_id(&id, index == 0)).succeeds();
        Call::sum(4_000_000).run(&rank);
        Call::new(Kind::Shift, 4_000_000).run(&rank);
        Call { placement: Placement::Library(u64::MAX), ..Call::sum(4_000_000) }.run(&rank);
        rank.tear_down();
    });
}

fn mount_dev_shm(flags: MountFlags) {
    mount("tmpfs", "/dev/shm", "tmpfs", flags, Some::<&CStr>(c"size=64k")).unwrap();
}

fn a_full_dev_shm() {
    in_containers(|_| {
        mount_dev_shm(MountFlags::empty());
        fs::write("/dev/shm/filling", vec![1; 1 << 20]).expect_err("it is too small for this");
    });
}

fn a_read_only_dev_shm() {
    in_containers(|_| mount_dev_shm(MountFlags::RDONLY));
}

/// Pods on one machine differ in name, yet can share memory.
fn ranks_with_different_host_names() {
    in_containers(|index| rustix::system::sethostname(format!("pod-{index}").as_bytes()).unwrap());
}
