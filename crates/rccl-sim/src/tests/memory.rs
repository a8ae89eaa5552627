//! Who can reach which memory.

use super::*;
use crate::memory::{AccessDescription, AllocationProperties, GRANULARITY, JUNK, Origin};
use std::io::Write;
use std::os::fd::{FromRawFd, OwnedFd};

fn load_target(lane: Lane<'_>) {
    load(lane, target(lane));
}

/// Creates, exports and imports a granule on device 0, and maps it twice.
fn map_twice(call: &mut Call) -> [Address; 2] {
    // SAFETY: these are the fields of a pinned, exportable allocation on device 0.
    let properties =
        unsafe { std::mem::transmute::<[u32; 8], AllocationProperties>([1, 1, 1, 0, 0, 0, 0, 0]) };
    assert_eq!(call.create_physical(GRANULARITY / 2, properties, 0), Err(Status::INVALID_VALUE));
    let created = call.create_physical(GRANULARITY, properties, 0).unwrap();
    let descriptor = call.export_physical(created, 1, 0).unwrap();
    // SAFETY: the caller of an export owns the descriptor.
    let _close = unsafe { OwnedFd::from_raw_fd(descriptor) };
    [created, call.import_physical(descriptor as usize, 1).unwrap()].map(|handle| {
        let start = call.reserve_addresses(GRANULARITY, 0, 0).unwrap();
        call.map(start, GRANULARITY, 0, handle, 0).unwrap();
        assert_eq!(call.map(start, GRANULARITY, 0, handle, 0), Err(Status::INVALID_VALUE));
        call.release_physical(handle).unwrap();
        start
    })
}

fn grant(call: &mut Call, start: Address, device: u32, flags: u32) -> Result {
    // SAFETY: these are its three fields.
    call.set_access(start, GRANULARITY, unsafe {
        std::mem::transmute::<[u32; 3], AccessDescription>([1, device, flags])
    })
}

#[test]
fn new_memory_is_junk_that_only_the_driver_can_read() {
    let mut call = cuda();
    let memory = call.allocate(100).unwrap();
    assert_eq!(call.read(memory, 100).unwrap(), [JUNK; 100]);
    assert_eq!(call.read(memory, 101), Err(Status::INVALID_VALUE));
    let (_reader, mut writer) = std::io::pipe().unwrap();
    // SAFETY: only the operating system follows the pointer, and reports that it cannot.
    let error = writer.write(unsafe { std::slice::from_raw_parts(memory as *const u8, 1) }).unwrap_err();
    assert_eq!(error.raw_os_error(), Some(rustix::io::Errno::FAULT.raw_os_error()));
}

#[test]
fn copies_and_fills_touch_exactly_their_bytes() {
    const BYTES: usize = 5 << 20;
    let mut call = cuda();
    let memory = call.allocate(BYTES as u64).unwrap();
    let mut expected: Vec<u8> = (0..BYTES).map(|index| (index % 251) as u8).collect();
    call.write(memory, &expected, None).unwrap();
    for (start, bytes, byte) in [(4096, (1 << 20) + 5, 0), ((2 << 20) + 1, 2 << 20, 0), (7, 9, 3)] {
        call.fill(memory + start as u64, byte, bytes as u64, None).unwrap();
        expected[start..][..bytes].fill(byte);
    }
    assert!(call.read(memory, BYTES).unwrap() == expected);
}

#[test]
fn a_device_has_only_so_much_memory() {
    let mut call = driver(Vendor::Cuda, &[("MEMORY", "1000")]);
    let memory = call.allocate(600).unwrap();
    assert_eq!(call.allocate(600), Err(Status::OUT_OF_MEMORY));
    assert_eq!(call.free(memory + 8, Origin::Allocated), Err(Status::INVALID_VALUE));
    call.free(memory, Origin::Allocated).unwrap();
    assert_eq!(call.free(memory, Origin::Allocated), Err(Status::INVALID_VALUE));
    call.allocate(1000).unwrap();
}

#[test]
fn a_bad_access_stops_its_device_and_no_other() {
    static PAGEABLE: u64 = 0;
    let bad_addresses: [fn(&mut Call, Address) -> Address; 7] = [
        |_, _| 0,
        |_, memory| memory - 8,
        |_, memory| memory + 4,
        |_, memory| memory + 16,
        |_, _| &raw const PAGEABLE as Address,
        |call, memory| call.free(memory, Origin::Allocated).map(|()| memory).unwrap(),
        |call, _| {
            call.elsewhere(|call| {
                call.choose(1);
                call.allocate(8).unwrap()
            })
        },
    ];
    for bad_address in bad_addresses {
        let mut call = cuda();
        let (memory, word) = (call.allocate(20).unwrap(), call.word());
        call.run(memory + 8, load_target).unwrap();
        let at = bad_address(&mut call, memory);
        call.start(LEGACY, 1, at, load_target).unwrap();
        assert_eq!(call.run(word.0, increment_target), Err(Status::ILLEGAL_ADDRESS));
        assert_eq!((word.get(), call.allocate(8)), (0, Err(Status::ILLEGAL_ADDRESS)));
        call.choose(1);
        assert_eq!(call.run(0, |_| {}), Ok(()));
    }
}

#[test]
fn peer_access_works_one_way_where_the_machine_has_it() {
    let mut call = cuda();
    let first = call.allocate(8).unwrap();
    call.choose(1);
    let second = call.allocate(8).unwrap();
    call.enable_peer(0, 0).and(call.run(first, load_target)).unwrap();
    assert_eq!(call.enable_peer(0, 0), Err(Status::PEER_ALREADY_ENABLED));
    call.choose(0);
    assert_eq!(call.run(second, load_target), Err(Status::ILLEGAL_ADDRESS));

    let mut call = driver(Vendor::Cuda, &[("NO_PEER_ACCESS", "1")]);
    let [mapped, _] = map_twice(&mut call);
    call.choose(1);
    assert_eq!(call.can_access_peer(1, 0), Ok(false));
    assert_eq!(call.enable_peer(0, 0), Err(Status::PEER_UNSUPPORTED));
    assert_eq!(grant(&mut call, mapped, 1, 3), Err(Status::INVALID_DEVICE));
}

#[test]
fn a_mapping_gives_only_the_access_that_was_granted() {
    let mut call = cuda();
    let [first, second] = map_twice(&mut call);
    grant(&mut call, first, 0, 3).and(grant(&mut call, second, 1, 1)).unwrap();
    call.fill(first, 0, 8, None).and(call.run(first, increment_target)).unwrap();
    assert_eq!(call.run(second, load_target), Err(Status::ILLEGAL_ADDRESS));
    call.choose(1);
    assert_eq!(call.free_addresses(first, GRANULARITY), Err(Status::INVALID_VALUE));
    assert_eq!(call.unmap(first, 4096), Err(Status::INVALID_VALUE));
    call.unmap(first, GRANULARITY).and(call.free_addresses(first, GRANULARITY)).unwrap();
    assert_eq!(call.read(second, 8).unwrap(), 1_u64.to_ne_bytes());
    call.run(second, load_target).unwrap();
    assert_eq!(call.run(second, increment_target), Err(Status::ILLEGAL_ADDRESS));
}

#[test]
fn unmapping_takes_memory_from_under_a_running_kernel() {
    let mut call = cuda();
    let [mapped, _] = map_twice(&mut call);
    grant(&mut call, mapped, 0, 3).and(call.fill(mapped, 0, 8, None)).unwrap();
    call.start(LEGACY, 1, mapped, await_target).unwrap();
    call.let_run();
    call.unmap(mapped, GRANULARITY).unwrap();
    assert_eq!(call.synchronize_stream(LEGACY), Err(Status::ILLEGAL_ADDRESS));
}

#[test]
fn an_ipc_handle_opens_only_in_another_process_and_while_the_memory_lives() {
    let mut exporter = driver(Vendor::Hip, &[]);
    let mut importer = Driver::new(settings(Vendor::Hip, &[]).unwrap(), 0).enter();
    let memory = exporter.allocate(4).unwrap();
    exporter.write(memory, b"data", None).unwrap();
    let handle = exporter.export_ipc(memory).unwrap();
    assert_eq!(exporter.open_ipc(handle, 1), Err(Status::INVALID_CONTEXT));
    let opened = importer.open_ipc(handle, 1).unwrap();
    assert_eq!(importer.open_ipc(handle, 1), Ok(opened));
    exporter.free(memory, Origin::Allocated).and(importer.close_ipc(opened)).unwrap();
    assert_eq!(importer.read(opened, 4).unwrap(), b"data");
    importer.close_ipc(opened).unwrap();
    assert_eq!(importer.read(opened, 4), Err(Status::INVALID_VALUE));
    assert_eq!(importer.open_ipc(handle, 1), Err(Status::INVALID_HANDLE));
}

#[test]
fn registered_memory_is_reached_at_the_device_address_alone() {
    let mut call = cuda();
    let word = Word(Box::leak(Box::new(AtomicU64::new(0))).as_ptr() as Address);
    // SAFETY: the word is leaked.
    let outcomes = [(); 2].map(|()| unsafe { call.register(word.0, 8, 3) });
    assert_eq!(outcomes, [Ok(()), Err(Status::ALREADY_REGISTERED)]);
    let on_device = call.pinned_address(word.0).unwrap();
    call.run(on_device, increment_target).unwrap();
    assert_eq!(word.get(), 1);
    call.choose(1);
    assert_eq!(call.run(word.0, increment_target), Err(Status::ILLEGAL_ADDRESS));
    call.choose(0);
    call.unregister(word.0).unwrap();
    assert_eq!(call.unregister(word.0), Err(Status::NOT_REGISTERED));
    assert_eq!(call.run(on_device, increment_target), Err(Status::ILLEGAL_ADDRESS));
}
