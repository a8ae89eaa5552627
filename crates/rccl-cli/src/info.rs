//! `rccl info`: what this build is, and what it finds on this machine.

use std::io::Write;

use anyhow::Result;
use rccl_device::Backend;
use rccl_device::gpu::Gpu;
use serde::Serialize;

use crate::library::Library;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Print one JSON object.
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Info {
    version: &'static str,
    nccl_version: String,
    /// The back end that a new communicator would use, unless choosing it gives `selection_error`.
    selected: Option<&'static str>,
    selection_error: Option<String>,
    backends: Vec<Found>,
    images: Vec<Image>,
}

#[derive(Serialize)]
struct Found {
    name: &'static str,
    devices: Vec<Device>,
    /// Why the back end has no device.
    error: Option<String>,
}

#[derive(Serialize)]
struct Device {
    ordinal: u32,
    name: &'static str,
    architecture: &'static str,
    bus_id: &'static str,
    /// The target of the embedded image that it runs, if there is one.
    image: Option<&'static str>,
}

#[derive(Serialize)]
struct Image {
    target: &'static str,
    bytes: usize,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let mut results = output::results(options.json)?;
    let selected = Backend::select(wanted_backend()?);
    let images = rccl_device::images().iter();
    let info = Info {
        version: env!("CARGO_PKG_VERSION"),
        nccl_version: Library::built_in().version()?,
        selected: selected.as_ref().ok().map(|backend| backend.name()),
        selection_error: selected.err().map(|error| error.to_string()),
        backends: [Backend::Host, Backend::Hip, Backend::Cuda].map(find).into(),
        images: images.map(|image| Image { target: image.target, bytes: image.bytes.len() }).collect(),
    };
    let text = if options.json { serde_json::to_string(&info)? } else { describe(&info).join("\n") };
    Ok(writeln!(results, "{text}")?)
}

/// The back end that `RCCL_BACKEND` names; none for `auto`.
pub(crate) fn wanted_backend() -> Result<Option<Backend>> {
    Ok(match rccl_env::settings::BACKEND.get()? {
        rccl_env::Backend::Auto => None,
        rccl_env::Backend::Host => Some(Backend::Host),
        rccl_env::Backend::Hip => Some(Backend::Hip),
        rccl_env::Backend::Cuda => Some(Backend::Cuda),
    })
}

fn find(backend: Backend) -> Found {
    let device = |gpu: &'static Gpu| Device {
        ordinal: gpu.ordinal(),
        name: &gpu.description().name,
        architecture: &gpu.description().architecture,
        bus_id: &gpu.description().bus_id,
        image: gpu.image().ok().map(|image| image.target),
    };
    let gpus = if backend == Backend::Host { Ok(&[][..]) } else { Gpu::all(backend) };
    let devices = gpus.iter().copied().flatten().map(device).collect();
    Found { name: backend.name(), devices, error: gpus.err().map(|error| error.to_string()) }
}

fn describe(info: &Info) -> Vec<String> {
    let mut lines = vec![format!("rccl {}, with the interface of NCCL {}", info.version, info.nccl_version)];
    lines.extend(info.selected.map(|name| format!("new communicators use the {name} back end")));
    lines.extend(info.selection_error.iter().map(|error| format!("new communicators fail: {error}")));

    lines.push("\nback ends".into());
    for Found { name, devices, error } in &info.backends {
        lines.push(format!("  {name:<8} {}", error.as_deref().unwrap_or("available")));
        for Device { ordinal, name, architecture, bus_id, image } in devices {
            let image = image.unwrap_or("none");
            lines.push(format!("    device {ordinal} [{bus_id}] {name}, {architecture}, image {image}"));
        }
    }

    lines.push("\nGPU images".into());
    lines.extend(info.images.iter().map(|Image { target, bytes }| format!("  {target:<8} {bytes:>9} bytes")));
    if info.images.is_empty() {
        lines.push("  none; `cargo xtask dist` builds them".into());
    }
    lines
}
