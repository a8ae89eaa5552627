//! The GPU images that this build embeds.

/// The kernels, compiled for one GPU architecture.
#[derive(Clone, Copy, Debug)]
pub struct Image {
    /// Such as `sm_80` or `gfx942`.
    pub target: &'static str,
    /// PTX text that ends in a NUL, or an AMD code object.
    pub bytes: &'static [u8],
}

/// The embedded images: none if the build did not have `core`'s source.
pub fn images() -> &'static [Image] {
    include!(concat!(env!("OUT_DIR"), "/images.rs"))
}
