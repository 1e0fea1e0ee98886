//! TLS, HTTP and the pace of retries.

pub mod backoff;
pub mod http;
pub(crate) mod metrics;
pub mod race;
pub(crate) mod server;
pub mod tls;

/// Has names resolved by the hosts file and DNS alone. Left to `nsswitch.conf`, a static glibc
/// loads the image's NSS modules, which were built for another glibc and can crash it.
pub fn use_built_in_resolvers() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    #[allow(unsafe_code)]
    {
        use std::ffi::{c_char, c_int};
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        // SAFETY: declared so in glibc's nss.h, and both strings are static and end in NUL.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
}
