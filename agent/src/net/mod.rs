//! TLS, HTTP and the pace of retries.

pub mod backoff;
pub mod http;
pub mod race;
pub mod tls;
