//! Each device's primary context, and which one a thread is using.
//!
//! A CUDA thread starts with no context, and a context lives only while it is retained. A HIP thread starts
//! on device 0, and every device is always ready.

use crate::driver::{Call, Handle};
use crate::settings::{Ordinal, Vendor};
use crate::status::{Result, Status, require};
use crate::tasks::TaskId;
use std::cell::Cell;

#[derive(Default)]
pub(crate) struct Context {
    retained: u32,
    /// The first fault on the device. Later calls return it, and queued work is dropped.
    pub fault: Option<Status>,
    /// The legacy default stream, once it has been used.
    pub legacy: Option<Handle>,
    /// The end of the work of destroyed blocking streams, which the legacy stream still waits for.
    pub orphaned: TaskId,
}

/// A thread's stack of CUDA contexts. It has no destructor, so that it still works in an exit handler.
#[derive(Clone, Copy)]
struct Stack {
    devices: [u8; 31],
    depth: u8,
}

thread_local! {
    static CUDA_STACK: Cell<Stack> = const { Cell::new(Stack { devices: [0; 31], depth: 0 }) };
    static HIP_DEVICE: Cell<Ordinal> = const { Cell::new(0) };
}

const FIRST_HANDLE: Handle = 0xc000;

/// The `CUcontext` of a device.
pub(crate) fn handle(device: Ordinal) -> Handle {
    FIRST_HANDLE + device
}

impl Call {
    pub(crate) fn ordinal(&self, device: i32) -> Result<Ordinal> {
        usize::try_from(device)
            .ok()
            .filter(|&device| device < self.settings.devices)
            .ok_or(Status::INVALID_DEVICE)
    }

    /// The device of a `CUcontext`.
    pub(crate) fn context_device(&self, context: Handle) -> Result<Ordinal> {
        (context.checked_sub(FIRST_HANDLE).filter(|&device| device < self.settings.devices))
            .ok_or(Status::INVALID_CONTEXT)
    }

    /// The device that this thread has chosen, whatever its state.
    pub(crate) fn chosen(&self) -> Option<Ordinal> {
        let stack = CUDA_STACK.get();
        let top = stack.devices[..stack.depth.into()].last().map(|&device| device.into());
        self.settings.vendor.pick(top, Some(HIP_DEVICE.get()))
    }

    /// This thread's device, if it can take work.
    pub(crate) fn current(&self) -> Result<Ordinal> {
        let device = self.chosen().ok_or(Status::INVALID_CONTEXT)?;
        require(self.is_active(device), Status::CONTEXT_IS_DESTROYED)?;
        self.healthy(device).map(|()| device)
    }

    pub(crate) fn is_active(&self, device: Ordinal) -> bool {
        self.settings.vendor == Vendor::Hip || self.contexts[device].retained > 0
    }

    pub(crate) fn healthy(&self, device: Ordinal) -> Result {
        self.contexts[device].fault.map_or(Ok(()), Err)
    }

    pub(crate) fn set_device(&self, device: i32) -> Result {
        self.ordinal(device).map(|device| HIP_DEVICE.set(device))
    }

    pub(crate) fn push_context(&self, context: Handle) -> Result {
        let mut stack = CUDA_STACK.get();
        *stack.devices.get_mut(usize::from(stack.depth)).ok_or(Status::OUT_OF_MEMORY)? =
            self.context_device(context)? as u8;
        stack.depth += 1;
        CUDA_STACK.set(stack);
        Ok(())
    }

    pub(crate) fn pop_context(&self) -> Result<Handle> {
        let device = self.chosen().ok_or(Status::INVALID_CONTEXT)?;
        CUDA_STACK.set(Stack { depth: CUDA_STACK.get().depth - 1, ..CUDA_STACK.get() });
        Ok(handle(device))
    }

    /// Replaces the top of the stack; a null context only pops it.
    pub(crate) fn set_context(&self, context: Handle) -> Result {
        if context != 0 {
            self.context_device(context)?;
        }
        if self.chosen().is_some() {
            self.pop_context()?;
        }
        if context == 0 { Ok(()) } else { self.push_context(context) }
    }

    pub(crate) fn retain_context(&mut self, device: i32) -> Result<Handle> {
        let device = self.ordinal(device)?;
        self.contexts[device].retained += 1;
        Ok(handle(device))
    }

    /// The last release waits for the device, then destroys all that was made in the context.
    pub(crate) fn release_context(&mut self, device: i32) -> Result {
        let device = self.ordinal(device)?;
        if self.contexts[device].retained == 1 {
            self.drain(device);
        }
        let context = &mut self.contexts[device];
        context.retained = context.retained.checked_sub(1).ok_or(Status::INVALID_CONTEXT)?;
        if context.retained == 0 {
            *context = Context::default();
            self.memory.edit().forget_context(device);
            self.streams.0.retain(|_, stream| stream.device != device);
            self.events.0.retain(|_, event| event.device != device);
            self.modules.0.retain(|_, module| module.device != device);
        }
        Ok(())
    }

    pub(crate) fn can_access_peer(&self, device: i32, peer: i32) -> Result<bool> {
        Ok(self.ordinal(device)? != self.ordinal(peer)? && self.settings.peer_access)
    }

    /// Lets this thread's device reach `peer`'s allocations. It does not work the other way.
    pub(crate) fn enable_peer(&mut self, peer: Ordinal, flags: u32) -> Result {
        let (device, vendor) = (self.current()?, self.settings.vendor);
        require(flags == 0, Status::INVALID_VALUE)?;
        require(
            peer != device && self.is_active(peer),
            vendor.pick(Status::INVALID_CONTEXT, Status::INVALID_DEVICE),
        )?;
        require(self.settings.peer_access, vendor.pick(Status::PEER_UNSUPPORTED, Status::INVALID_DEVICE))?;
        require(self.memory.edit().enable_peer(device, peer), Status::PEER_ALREADY_ENABLED)
    }
}
