//! `rccl info`.

use crate::{Outcome, rccl};

#[test]
fn it_shows_the_versions_the_back_ends_and_the_embedded_images() {
    let info = Outcome::of(&mut rccl("info --json")).json();
    assert_eq!(info["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(info["nccl_version"], "2.31.2");
    assert_eq!(info["selected"], "host");
    let backends = info["backends"].as_array().unwrap();
    assert!(backends.iter().map(|backend| &backend["name"]).eq(["host", "hip", "cuda"].iter()));
    for gpus in &backends[1..] {
        assert_eq!(gpus["error"].is_string(), gpus["devices"].as_array().unwrap().is_empty(), "{gpus}");
    }

    let text = Outcome::of(&mut rccl("info")).success();
    assert!(text.contains("use the host back end"), "{text}");
    assert_eq!(info["images"].as_array().unwrap().len(), rccl_device::images().len());
    for (listed, image) in info["images"].as_array().unwrap().iter().zip(rccl_device::images()) {
        assert_eq!(*listed, serde_json::json!({ "target": image.target, "bytes": image.bytes.len() }));
        assert!(text.contains(image.target), "{text}");
    }
}

#[test]
fn a_bad_setting_is_named() {
    Outcome::of(rccl("info").env("RCCL_BACKEND", "abacus")).assert_fails(1, "RCCL_BACKEND");
}
