//! The GPU images that this build embeds.

/// The kernels, compiled for one GPU architecture.
#[derive(Clone, Copy, Debug)]
pub struct Image {
    /// Such as `sm_80` or `gfx942`.
    pub target: &'static str,
    /// PTX text, or an AMD code object.
    pub bytes: &'static [u8],
}

/// The embedded images.
pub fn images() -> &'static [Image] {
    &[]
}
