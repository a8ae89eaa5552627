//! Choosing a GPU's image, loading it, and launching its kernels.

use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::PoisonError;

use super::abi::Handle;
use super::{Current, Gpu, RawStream};
use crate::{Backend, DeviceError, Image, Result, images};

/// A kernel that is loaded on one GPU, whose only argument is an array of words.
#[derive(Clone, Copy)]
pub struct Kernel {
    function: Handle,
    lanes: u32,
    resident_blocks: u32,
}

/// Succeeds if this build has kernels for any of the vendor's GPUs.
pub(crate) fn check_images(backend: Backend) -> Result<()> {
    let gpus = Gpu::all(backend)?;
    gpus.iter().find(|gpu| gpu.image().is_ok()).unwrap_or(&gpus[0]).image().map(drop)
}

/// A code object runs only on its own target; PTX runs on its own and every later one.
fn choose<'a>(images: &'a [Image], architecture: &str) -> Option<&'a Image> {
    let capability = |target: &str| target.strip_prefix("sm_")?.parse::<u32>().ok();
    let Some(limit) = capability(architecture) else {
        return images.iter().find(|image| image.target == architecture);
    };
    let usable = images.iter().filter(|image| capability(image.target).is_some_and(|needs| needs <= limit));
    usable.max_by_key(|image| capability(image.target))
}

impl Gpu {
    /// The embedded image that this GPU runs.
    pub fn image(&self) -> Result<&'static Image> {
        let architecture = &self.description().architecture;
        choose(images(), architecture).ok_or_else(|| {
            let targets: Vec<_> = images().iter().map(|image| image.target).collect();
            let embedded = if targets.is_empty() { "none".into() } else { targets.join(", ") };
            DeviceError::NoImage { architecture: architecture.clone(), embedded }
        })
    }

    /// The kernel `name`, for blocks of `lanes` threads. The first call for each name loads it, also under
    /// CUDA's lazy loading, and may wait for running kernels; later calls do neither.
    pub fn kernel(&self, name: &CStr, lanes: u32) -> Result<Kernel> {
        let image = self.image()?;
        let (mut function, mut blocks) = (Handle::NULL, 0);
        self.beside_captures(|_| {
            let module = self.module(image)?;
            // SAFETY: the pointers are to locals and a C string, and the module is never unloaded.
            unsafe {
                self.driver.module_function(&mut function, module, name.as_ptr())?;
                self.driver.occupancy(&mut blocks, function, lanes as c_int, 0)
            }
        })?;
        Ok(Kernel { function, lanes, resident_blocks: blocks as u32 * self.description().multiprocessors })
    }

    fn module(&self, image: &Image) -> Result<Handle> {
        let mut loaded = self.module.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(module) = *loaded {
            return Ok(module);
        }
        // PTX must end in a zero, and ELF wants the alignment of its widest field.
        let mut copy = vec![0u64; image.bytes.len() / 8 + 1];
        let mut module = Handle::NULL;
        // SAFETY: `copy` is longer than the image.
        let outcome = unsafe {
            ptr::copy_nonoverlapping(image.bytes.as_ptr(), copy.as_mut_ptr().cast(), image.bytes.len());
            self.driver.module_load(&mut module, copy.as_ptr().cast())
        };
        outcome.map_err(|error| DeviceError::Unusable {
            backend: self.driver.backend,
            reason: format!("its driver, perhaps too old, refuses the {} kernels: {error}", image.target),
        })?;
        // HIP does not promise that it has finished with the image.
        copy.leak();
        Ok(*loaded.insert(module))
    }
}

impl Kernel {
    /// How many of its blocks an otherwise idle GPU runs at once.
    pub fn resident_blocks(&self) -> u32 {
        self.resident_blocks
    }

    /// Queues `blocks` blocks on `stream`. The driver copies `words` before this returns, also when capturing.
    ///
    /// # Safety
    /// `current` is the kernel's GPU, `words` is as long as its argument, and the kernel may do what they say.
    pub unsafe fn launch(
        &self,
        current: &Current,
        stream: RawStream,
        blocks: u32,
        words: &[MaybeUninit<u64>],
    ) -> Result<()> {
        let mut arguments = [words.as_ptr().cast_mut().cast::<c_void>()];
        let (arguments, extra) = (arguments.as_mut_ptr(), ptr::null_mut());
        // SAFETY: the kernel has one argument, which the driver only reads; the caller vouches for the rest.
        unsafe {
            current.driver.launch(
                self.function,
                blocks,
                1,
                1,
                self.lanes,
                1,
                1,
                0,
                stream.0,
                arguments,
                extra,
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ptx_serves_later_gpus_and_code_objects_only_their_own() {
        let images = ["sm_90", "gfx942", "sm_80", "gfx1100"].map(|target| Image { target, bytes: &[] });
        let chosen = |architecture| choose(&images, architecture).map(|image| image.target);
        assert_eq!(chosen("sm_75"), None);
        assert_eq!(chosen("sm_89"), Some("sm_80"));
        assert_eq!(chosen("sm_120"), Some("sm_90"));
        assert_eq!(chosen("gfx942"), Some("gfx942"));
        assert_eq!(chosen("gfx1101"), None);
    }
}
