//! Admission by identity: who has proved what, and which name that earns.

pub mod approvals;
pub mod certificate;
pub mod challenge;
pub mod commands;
pub mod request;
pub mod signing;
pub mod waiting;

/// A serving certificate for such a name would pass for the API server's.
pub fn is_reserved_name(name: &str) -> bool {
    ["localhost", "kubernetes", "kubernetes.default"].contains(&name)
        || name.starts_with("kubernetes.default.")
}
