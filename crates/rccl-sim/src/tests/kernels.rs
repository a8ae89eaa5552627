//! Images, and the mistakes in a kernel that the scheduler exposes.

use super::*;
use ::kernels::SCRATCH_BYTES;
use ::kernels::launch::STAGE_WORDS;

fn load_image(vendor: Vendor, architecture: &str, image: &[u8]) -> (Result, Result) {
    let mut call = driver(vendor, &[("ARCH", architecture)]);
    // SAFETY: each image below is a C string or as long as its header says.
    let module = unsafe { call.load_module(image.as_ptr()) };
    let mut find = |name| call.find_function(module?, name).map(drop);
    (find(b"rccl_run"), find(b"rccl_stage"))
}

#[test]
fn an_image_must_fit_the_device_and_hold_the_entry() {
    let ptx = b".version 7.0\n.target sm_80\n.visible .entry rccl_run(\n\0";
    let mut elf = [0; 64].to_vec();
    elf.extend(b"amdgcn-amd-amdhsa--gfx942\0rccl_run.kd\0");
    let length = elf.len() as u8;
    elf[..5].copy_from_slice(b"\x7fELF\x02");
    (elf[0x12], elf[0x28]) = (224, length);

    let only_run = (Ok(()), Err(Status::NOT_FOUND));
    assert_eq!(load_image(Vendor::Cuda, "sm_90", ptx), only_run);
    assert_eq!(load_image(Vendor::Hip, "gfx942", &elf), only_run);
    assert_eq!(load_image(Vendor::Cuda, "sm_75", ptx).0, Err(Status::INVALID_PTX));
    assert_eq!(load_image(Vendor::Hip, "gfx950", &elf).0, Err(Status::NO_BINARY_FOR_GPU));
    assert_eq!(load_image(Vendor::Cuda, "sm_90", &elf).0, Err(Status::INVALID_IMAGE));
    assert_eq!(load_image(Vendor::Hip, "gfx942", ptx).0, Err(Status::INVALID_IMAGE));
}

#[test]
fn an_entry_runs_the_real_source_on_a_copy_of_its_argument() {
    let mut call = cuda();
    // SAFETY: a C string.
    let module = unsafe { call.load_module(c".target sm_80\n.entry rccl_stage(".as_ptr().cast()) }.unwrap();
    let (function, memory) = (call.find_function(module, b"rccl_stage").unwrap(), call.allocate(8).unwrap());
    let mut argument = [0; STAGE_WORDS];
    argument[..3].copy_from_slice(&[memory, 1, 77]);
    let gate = call.hold(LEGACY);
    call.launch_with(function, LEGACY, 1, &argument).unwrap();
    std::hint::black_box(&mut argument).fill(0);
    gate.set(1);
    assert_eq!(call.read(memory, 8).unwrap(), 77_u64.to_ne_bytes());
}

/// Each lane publishes a word in scratch and reads its neighbour's; the target records which lanes saw junk.
fn exchange<const WITH_BARRIER: bool>(lane: Lane<'_>) {
    let slot = |index: u32| lane.scratch() + 8 * u64::from(index % lane.lanes());
    store(lane, slot(lane.lane()), 0);
    if WITH_BARRIER {
        lane.barrier();
    }
    let stale = load(lane, slot(lane.lane() + 1)) != 0;
    for turn in 0..lane.lanes() {
        if turn == lane.lane() {
            store(lane, target(lane), load(lane, target(lane)) | u64::from(stale) << turn);
        }
        lane.barrier();
    }
}

#[test]
fn a_missing_barrier_shows_in_a_way_that_the_seed_decides() {
    let stale_lanes = |seed: &str, entry| {
        let mut call = driver(Vendor::Cuda, &[("SEED", seed)]);
        [(); 8].map(|()| {
            let word = call.word();
            call.run(word.0, entry).map(|()| word.get()).unwrap()
        })
    };
    assert_eq!(stale_lanes("1", exchange::<true>), [0; 8]);
    assert_eq!(stale_lanes("1", exchange::<false>), stale_lanes("1", exchange::<false>));
    assert_ne!(stale_lanes("1", exchange::<false>), stale_lanes("2", exchange::<false>));
}

#[test]
fn a_vote_needs_every_lane_of_however_many() {
    for (setting, lanes) in [("1", 1), ("6", 6), ("launch", 256)] {
        let mut call = driver(Vendor::Hip, &[("LANES", setting)]);
        let word = call.word();
        call.run(word.0, |lane| {
            if lane.all(true) & !lane.all(lane.lane() != lane.lanes() / 2) {
                store(lane, target(lane), lane.lanes().into());
            }
        })
        .unwrap();
        assert_eq!(word.get(), lanes);
    }
}

#[test]
fn a_broken_kernel_fails_its_launch() {
    type Entry = fn(Lane<'_>);
    let broken: [(Status, Entry); 4] = [
        (Status::LAUNCH_FAILED, |lane| {
            if lane.lane() > 0 {
                lane.barrier()
            }
        }),
        (Status::LAUNCH_FAILED, |lane| if lane.lane() > 0 { lane.barrier() } else { _ = lane.all(true) }),
        // SAFETY: the simulated machine checks the index.
        (Status::LAUNCH_FAILED, |lane| _ = unsafe { lane.parameter(1) }),
        (Status::ILLEGAL_ADDRESS, |lane| store(lane, lane.scratch() + SCRATCH_BYTES, 0)),
    ];
    for (status, entry) in broken {
        assert_eq!(cuda().run(0, entry), Err(status));
    }
}

#[test]
fn a_line_can_be_torn_and_is_then_refused() {
    let mut call = cuda();
    let torn = call.word();
    call.run(torn.0, |lane| {
        let line = lane.scratch();
        for flag in 1..300 {
            let data = u64::from(flag) * 0x3_0000_0001;
            // SAFETY: the simulated machine checks every access.
            unsafe {
                if lane.lane() == 0 {
                    lane.store_line(line, [data], flag);
                }
                let flags = [line, line + 8].map(|half| load(lane, half) >> 32);
                if flags[0] > flags[1] {
                    store(lane, target(lane), 1);
                }
                assert!(lane.load_line(line, flag).is_none_or(|seen| seen == [data]));
                lane.barrier();
                assert_eq!(lane.load_line(line, flag), Some([data]));
                lane.barrier();
            }
        }
    })
    .unwrap();
    assert_eq!(torn.get(), 1);
}

#[test]
fn blocks_that_do_not_fit_wait_for_those_that_do() {
    for (blocks, fits) in [(3, true), (4, false)] {
        let mut call = driver(Vendor::Cuda, &[("MULTIPROCESSORS", "3")]);
        let gate = call.word();
        let opens_last: fn(Lane<'_>) = if fits { last_opens::<3> } else { last_opens::<4> };
        call.start(LEGACY, blocks, gate.0, opens_last).unwrap();
        if !fits {
            call.let_run();
            assert_eq!(call.query_stream(LEGACY), Err(Status::NOT_READY));
            gate.set(2);
        }
        call.synchronize_stream(LEGACY).unwrap();
        assert_eq!(gate.get(), 1);
    }
}

/// All blocks wait for a gate that only the last opens.
fn last_opens<const BLOCKS: u32>(lane: Lane<'_>) {
    if lane.index() == BLOCKS - 1 {
        store(lane, target(lane), 1);
    }
    await_target(lane);
}
