//! Modules and launches. An image is only checked: what runs is the source that it was compiled from.

use crate::driver::{Call, Handle};
use crate::engine::{Kernel, Launch};
use crate::settings::{Ordinal, Settings, Vendor};
use crate::status::{Result, Status, require};
use crate::tasks::{DeviceWork, Work};
use kernels::launch;
use std::ffi::CStr;
use std::sync::Arc;

pub(crate) const MAX_THREADS_PER_BLOCK: u32 = 1024;

const KERNELS: &[Kernel] = &[
    // SAFETY: the simulated machine checks every access, whatever the argument.
    Kernel { name: "rccl_run", words: launch::RUN_WORDS, entry: |lane| unsafe { launch::run(lane) } },
    // SAFETY: as above.
    Kernel { name: "rccl_stage", words: launch::STAGE_WORDS, entry: |lane| unsafe { launch::stage(lane) } },
];

pub(crate) struct Module {
    pub device: Ordinal,
    /// The known kernels that its image holds.
    kernels: Vec<Kernel>,
}

#[derive(Clone, Copy)]
pub(crate) struct Function {
    pub module: Handle,
    pub kernel: Kernel,
}

/// The arguments of `cuLaunchKernel` and `hipModuleLaunchKernel`.
pub(crate) struct LaunchRequest {
    pub function: Handle,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: u32,
    pub stream: Handle,
    pub parameters: *const *const u64,
    pub extra: *const usize,
}

fn contains(image: &[u8], text: &str) -> bool {
    image.windows(text.len()).any(|window| window == text.as_bytes())
}

/// Checks that the device can run this PTX: its own architecture's or an older one's.
fn check_ptx(image: &[u8], settings: &Settings) -> Result {
    let text = str::from_utf8(image).map_err(|_| Status::INVALID_IMAGE)?;
    let target =
        text.lines().find_map(|line| line.trim().strip_prefix(".target sm_")).ok_or(Status::INVALID_IMAGE)?;
    let needed = target.split([',', ' ']).next().and_then(|digits| digits.parse::<u32>().ok());
    require(needed.is_some_and(|needed| needed <= settings.compute_capability()), Status::INVALID_PTX)
}

/// The whole of an AMDGPU code object, which ends with its section headers.
///
/// # Safety
/// `image` points to a whole ELF file or to a C string.
unsafe fn code_object<'a>(image: *const u8) -> Result<&'a [u8]> {
    const EM_AMDGPU: u16 = 224;
    // SAFETY: the comparison stops at the first difference, so within a string; after the magic number there
    // is an ELF64 header, which gives the file's length.
    unsafe {
        let magic = b"\x7fELF\x02".iter().enumerate().all(|(index, &byte)| image.add(index).read() == byte);
        let half = |offset| image.add(offset).cast::<u16>().read_unaligned();
        require(magic && half(0x12) == EM_AMDGPU, Status::INVALID_IMAGE)?;
        let section_headers = image.add(0x28).cast::<usize>().read_unaligned();
        Ok(std::slice::from_raw_parts(
            image,
            section_headers + usize::from(half(0x3a)) * usize::from(half(0x3c)),
        ))
    }
}

/// The kernel's one argument, copied from wherever the request has it.
///
/// # Safety
/// The request's pointers are null, or as the vendor documents them.
unsafe fn argument(request: &LaunchRequest, vendor: Vendor, words: usize) -> Result<Box<[u64]>> {
    const BUFFER_POINTER: usize = 1;
    const BUFFER_SIZE: usize = 2;
    require(request.parameters.is_null() != request.extra.is_null(), Status::INVALID_VALUE)?;
    // SAFETY: `parameters` has an entry for the argument; `extra` is keys and values up to its end mark.
    unsafe {
        let mut buffer = request.parameters.as_ref().copied().unwrap_or_default();
        if !request.extra.is_null() {
            let (mut entry, mut bytes) = (request.extra, 0);
            while *entry != vendor.pick(0, 3) {
                match *entry {
                    BUFFER_POINTER => buffer = *entry.add(1) as *const u64,
                    BUFFER_SIZE => bytes = *(*entry.add(1) as *const usize),
                    _ => return Err(Status::INVALID_VALUE),
                }
                entry = entry.add(2);
            }
            require(bytes == words * 8, Status::INVALID_VALUE)?;
        }
        require(!buffer.is_null(), Status::INVALID_VALUE)?;
        Ok((0..words).map(|index| buffer.add(index).read_unaligned()).collect())
    }
}

impl Call {
    /// Loads an image on this thread's device, once the kernels running there have ended.
    ///
    /// # Safety
    /// `image` is null, a whole ELF file or a C string.
    pub(crate) unsafe fn load_module(&mut self, image: *const u8) -> Result<Handle> {
        let (device, vendor) = (self.current()?, self.settings.vendor);
        require(!image.is_null(), Status::INVALID_VALUE)?;
        self.unsafe_during_capture()?;
        let image = match vendor {
            // SAFETY: an ELF file's header has a zero byte too.
            Vendor::Cuda => unsafe { CStr::from_ptr(image.cast()) }.to_bytes(),
            // SAFETY: the caller's promise.
            Vendor::Hip => unsafe { code_object(image)? },
        };
        match vendor {
            Vendor::Cuda => check_ptx(image, self.settings)?,
            Vendor::Hip => {
                let target = format!("amdgcn-amd-amdhsa--{}", self.settings.architecture);
                require(contains(image, &target), Status::NO_BINARY_FOR_GPU)?;
            }
        }
        let symbol = |name| vendor.pick(format!(".entry {name}("), format!("\0{name}.kd\0"));
        let kernels =
            KERNELS.iter().filter(|kernel| contains(image, &symbol(kernel.name))).copied().collect();
        self.drain(device);
        Ok(self.add_module(device, kernels))
    }

    pub(crate) fn add_module(&mut self, device: Ordinal, kernels: Vec<Kernel>) -> Handle {
        self.modules.add(Module { device, kernels })
    }

    pub(crate) fn unload_module(&mut self, module: Handle) -> Result {
        let device = self.modules.get(module)?.device;
        self.unsafe_during_capture()?;
        self.drain(device);
        self.functions.0.retain(|_, function| function.module != module);
        self.modules.remove(module).map(drop)
    }

    pub(crate) fn find_function(&mut self, module: Handle, name: &[u8]) -> Result<Handle> {
        let kernels = &self.modules.get(module)?.kernels;
        let kernel =
            *kernels.iter().find(|kernel| kernel.name.as_bytes() == name).ok_or(Status::NOT_FOUND)?;
        Ok(self.functions.add(Function { module, kernel }))
    }

    /// # Safety
    /// The request's pointers are null, or as the vendor documents them.
    pub(crate) unsafe fn launch(&mut self, request: &LaunchRequest) -> Result {
        let Function { module, kernel } = *self.functions.get(request.function)?;
        let (stream, device) = self.stream(request.stream)?;
        // The function, the stream and the thread must agree on the device.
        require(
            self.modules.get(module)?.device == device && self.current()? == device,
            Status::INVALID_HANDLE,
        )?;
        let ([blocks @ 1..=0x7fff_ffff, 1, 1], [threads @ 1..=MAX_THREADS_PER_BLOCK, 1, 1]) =
            (request.grid, request.block)
        else {
            return Err(Status::INVALID_VALUE);
        };
        let shared_bytes = kernels::SCRATCH_BYTES + u64::from(request.dynamic_shared_bytes);
        require(shared_bytes <= self.settings.vendor.pick(48 << 10, 64 << 10), Status::INVALID_VALUE)?;
        // SAFETY: the caller's promise.
        let argument = unsafe { argument(request, self.settings.vendor, kernel.words)? };
        let launch = Launch { kernel, blocks, lanes: threads.min(self.settings.lanes), argument };
        self.enqueue(stream, Work::Device(DeviceWork::Kernel(Arc::new(launch))))
    }
}
