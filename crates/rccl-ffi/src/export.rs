//! Declares exported functions.

/// Exports a function under each of its names. Its body returns `Result<()>` and runs behind the panic guard.
///
/// Every name calls the body directly. If `pncclX` called `ncclX`, a profiler that interposes `ncclX` and calls
/// `pncclX` would recurse for ever.
macro_rules! export {
    ($(fn $name:ident $(| $twin:ident)* ($($parameters:tt)*) $body:block)*) => {$(
        export!(@body $name ($($parameters)*) $body);
        export!(@entries [$name $($twin)*] $name ($($parameters)*));
    )*};
    (@entries [$($symbol:ident)*] $name:ident $parameters:tt) => {
        $(export!(@entry $symbol $name $parameters);)*
    };
    (@body $name:ident ($($parameter:ident: $type:ty),* $(,)?) $body:block) => {
        #[doc(hidden)]
        struct $name {}

        impl $name {
            unsafe extern "C" fn call($($parameter: $type),*) -> ::std::ffi::c_int {
                $crate::errors::guard(stringify!($name), #[inline(always)] || $body)
            }
        }
    };
    (@entry $symbol:ident $name:ident ($($parameter:ident: $type:ty),* $(,)?)) => {
        #[doc = concat!("`", stringify!($name), "` of `rccl.h`.")]
        ///
        /// # Safety
        /// Pointers are null, or valid as the header describes.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $symbol($($parameter: $type),*) -> ::std::ffi::c_int {
            // SAFETY: as this function's own.
            unsafe { $name::call($($parameter),*) }
        }
    };
}
