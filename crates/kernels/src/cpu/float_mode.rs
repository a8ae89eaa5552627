//! Shields reductions from the calling thread's floating-point mode.
//!
//! A host program may flush denormals, round another way or trap on overflow. Rust code assumes none of it.

use core::arch::asm;

cfg_select! {
    target_arch = "x86_64" => {
        type Mode = u32;

        /// MXCSR with every exception masked, rounding to nearest even, and denormals kept.
        const STANDARD: Mode = 0x1f80;
        /// The bits that only record past exceptions.
        const STATUS: Mode = 0x3f;

        #[inline(always)]
        fn read() -> Mode {
            let mut mode = core::mem::MaybeUninit::<Mode>::uninit();
            // SAFETY: the instruction writes the four bytes, and nothing else.
            unsafe {
                asm!("stmxcsr [{}]", in(reg) mode.as_mut_ptr(), options(nostack, preserves_flags));
                mode.assume_init()
            }
        }

        fn write(mode: Mode) {
            // SAFETY: the mode is the standard one, or the one that the thread came with.
            unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack)) }
        }
    }
    target_arch = "aarch64" => {
        type Mode = u64;

        /// FPCR with no exception trapped, rounding to nearest even, and denormals kept.
        const STANDARD: Mode = 0;
        /// Past exceptions are in another register.
        const STATUS: Mode = 0;

        #[inline(always)]
        fn read() -> Mode {
            let mode;
            // SAFETY: reading the register has no effect.
            unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nomem, nostack, preserves_flags)) };
            mode
        }

        fn write(mode: Mode) {
            // SAFETY: the mode is the standard one, or the one that the thread came with.
            unsafe { asm!("msr fpcr, {}", in(reg) mode, options(nostack, preserves_flags)) }
        }
    }
}

/// Runs `work` in the standard mode. Its arithmetic has to be behind a call, so that it cannot be moved out.
#[inline(always)]
pub(super) fn in_standard_mode(work: impl FnOnce()) {
    let mode = read();
    if mode & !STATUS == STANDARD { work() } else { switching(mode, work) }
}

#[cold]
#[inline(never)]
fn switching(mode: Mode, work: impl FnOnce()) {
    write(STANDARD);
    work();
    write(mode);
}
