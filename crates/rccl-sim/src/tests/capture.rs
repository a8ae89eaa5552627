//! The rules of stream capture, and replay.

use super::*;
use crate::capture::exchange_mode;

const GLOBAL: u32 = 0;
const THREAD_LOCAL: u32 = 1;
const RELAXED: u32 = 2;

/// A driver that is capturing `origin`.
struct Scene {
    call: Call,
    origin: Handle,
    other: Handle,
    event: Handle,
    word: Word,
}

impl Scene {
    fn new(mode: u32) -> Self {
        let mut call = cuda();
        let [origin, other] = [BLOCKING; 2].map(|flags| call.create_stream(flags).unwrap());
        let (event, word) = (call.create_event(0).unwrap(), call.word());
        call.begin_capture(origin, mode).unwrap();
        Self { call, origin, other, event, word }
    }

    fn link(&mut self, from: Handle, to: Handle) -> Result {
        self.call.record_event(self.event, from, 0)?;
        self.call.wait_event(to, self.event, 0)
    }

    fn fork(&mut self) -> Result {
        self.link(self.origin, self.other)
    }

    fn start(&mut self, stream: Handle, entry: fn(Lane<'_>)) -> Result {
        self.call.start(stream, 1, self.word.0, entry)
    }

    fn end(&mut self) -> Result<Handle> {
        self.call.end_capture(self.origin)
    }
}

#[test]
fn a_graph_runs_its_branches_side_by_side_at_each_launch_and_not_before() {
    let mut scene = Scene::new(GLOBAL);
    let Scene { origin, other, word, .. } = scene;
    scene.fork().unwrap();
    // Each branch needs the other to be running.
    scene
        .start(origin, |lane| {
            while load(lane, target(lane)).is_multiple_of(3) {
                lane.pause();
            }
            lane.barrier();
            increment_target(lane);
        })
        .unwrap();
    scene
        .start(other, |lane| {
            increment_target(lane);
            while load(lane, target(lane)) % 3 != 2 {
                lane.pause();
            }
        })
        .unwrap();
    scene.link(other, origin).and(scene.start(origin, increment_target)).unwrap();
    let (graph, mut call) = (scene.end().unwrap(), scene.call);
    let executable = call.instantiate(graph).unwrap();
    call.graphs.remove(graph).unwrap();
    call.synchronize_device().unwrap();
    assert_eq!(word.get(), 0);
    for stream in [origin, other].repeat(10) {
        call.launch_graph(executable, stream).unwrap();
    }
    call.executables.remove(executable).unwrap();
    call.synchronize_stream(other).unwrap();
    assert_eq!(word.get(), 60);
}

#[test]
fn the_two_modes_decide_who_may_make_an_unsafe_call() {
    // For each mode of the capture: refused on its own thread, and on another, for each mode of the thread.
    let refusals = [
        (GLOBAL, [[true, true, false], [true, false, false]]),
        (THREAD_LOCAL, [[true, true, false], [false; 3]]),
        (RELAXED, [[false; 3]; 2]),
    ];
    for (capture_mode, by_thread) in refusals {
        for (own_thread, by_mode) in [true, false].into_iter().zip(by_thread) {
            for (thread_mode, refused) in (0..).zip(by_mode) {
                let mut scene = Scene::new(capture_mode);
                let allocate = |call: &mut Call| exchange_mode(thread_mode).and(call.allocate(8)).err();
                let error =
                    if own_thread { allocate(&mut scene.call) } else { scene.call.elsewhere(allocate) };
                assert_eq!(error, refused.then_some(Status::CAPTURE_UNSUPPORTED));
                assert_eq!(scene.end().err(), refused.then_some(Status::CAPTURE_INVALIDATED));
                exchange_mode(GLOBAL).unwrap();
            }
        }
    }
}

#[test]
fn some_calls_spoil_a_capture_in_any_mode() {
    type Misuse = fn(&mut Scene) -> Result;
    let misuses: [(Status, Misuse); 8] = [
        (Status::CAPTURE_UNSUPPORTED, |s| s.call.query_stream(s.origin)),
        (Status::CAPTURE_UNSUPPORTED, |s| s.fork().and(s.call.synchronize_stream(s.other))),
        (Status::CAPTURE_UNSUPPORTED, |s| s.call.synchronize_device()),
        (Status::CAPTURED_EVENT, |s| s.fork().and(s.call.query_event(s.event))),
        (Status::CAPTURE_ISOLATION, |s| s.link(s.other, s.origin)),
        (Status::CAPTURE_IMPLICIT, |s| s.start(LEGACY, increment_target)),
        (Status::CAPTURE_MERGE, |s| s.call.begin_capture(s.other, RELAXED).and(s.fork())),
        (Status::CAPTURE_UNMATCHED, |s| s.fork().and(s.call.end_capture(s.other).map(drop))),
    ];
    for (status, misuse) in misuses {
        let mut scene = Scene::new(RELAXED);
        assert_eq!(scene.call.capture_status(scene.origin).unwrap().0, 1);
        assert_eq!(misuse(&mut scene), Err(status));
        assert_eq!(scene.call.capture_status(scene.origin).unwrap().0, 2);
        assert_eq!(scene.start(scene.origin, increment_target), Err(Status::CAPTURE_INVALIDATED));
        assert_eq!(scene.end(), Err(Status::CAPTURE_INVALIDATED));
        assert_eq!(scene.call.query_stream(scene.origin), Ok(()));
    }
}

#[test]
fn a_capture_begins_and_ends_only_as_documented() {
    let mut scene = Scene::new(GLOBAL);
    assert_eq!(scene.call.begin_capture(scene.origin, GLOBAL), Err(Status::ILLEGAL_STATE));
    assert_eq!(scene.call.begin_capture(LEGACY, GLOBAL), Err(Status::CAPTURE_UNSUPPORTED));
    assert_eq!(scene.call.capture_status(LEGACY), Err(Status::CAPTURE_IMPLICIT));
    assert_eq!(scene.call.end_capture(scene.other), Err(Status::ILLEGAL_STATE));
    scene.fork().and(scene.start(scene.other, increment_target)).unwrap();
    assert_eq!(scene.end(), Err(Status::CAPTURE_UNJOINED));
    assert_eq!(scene.call.wait_event(scene.other, scene.event, 0), Err(Status::INVALID_VALUE));

    for (mode, error) in [(THREAD_LOCAL, Some(Status::CAPTURE_WRONG_THREAD)), (RELAXED, None)] {
        let Scene { mut call, origin, .. } = Scene::new(mode);
        assert_eq!(call.elsewhere(|call| call.end_capture(origin)).err(), error);
    }
}

#[test]
fn external_events_order_a_launch_with_work_outside_the_graph() {
    let mut scene = Scene::new(RELAXED);
    let Scene { origin, other, event, word, .. } = scene;
    scene.call.wait_event(origin, event, 1).and(scene.start(origin, increment_target)).unwrap();
    scene.call.record_event(event, origin, 1).unwrap();
    let (graph, mut call) = (scene.end().unwrap(), scene.call);
    let (executable, gate) = (call.instantiate(graph).unwrap(), call.hold(other));
    call.record_event(event, other, 0).and(call.launch_graph(executable, origin)).unwrap();
    call.let_run();
    assert_eq!(word.get(), 0);
    gate.set(1);
    call.synchronize_event(event).unwrap();
    assert_eq!(word.get(), 1);
}
