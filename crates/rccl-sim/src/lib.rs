//! A stand-in for `libcuda` and `libamdhip64` that runs the real kernel source on a CPU, for tests.
//!
//! Both vendors' functions (`api`) are thin layers over one model of a driver. It is written from the
//! vendors' headers and shares nothing with `rccl-device`, which it checks. Where the documentation leaves a
//! choice, the model takes the one that is hardest on its client. See `docs/simulated-driver.md`.

mod api;
mod capture;
mod context;
mod driver;
mod edits;
mod engine;
mod event;
mod memory;
mod module;
mod settings;
mod status;
mod stream;
mod tasks;
#[cfg(test)]
mod tests;

/// Tells whoever reads the test's output, in one write so that ranks do not interleave.
fn report(message: std::fmt::Arguments<'_>) {
    use std::io::Write;
    let line = format!("rccl-sim[{}]: {message}\n", std::process::id());
    let _ = std::io::stderr().write_all(line.as_bytes());
}
