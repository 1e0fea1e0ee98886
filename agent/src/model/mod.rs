//! The values that the other modules exchange. Nothing here does I/O.

mod endpoint;
mod problem;
mod reason;
mod secret;
mod settings;
mod trust;

pub use endpoint::Endpoint;
pub use problem::{Problem, plain_text};
pub use reason::{Exit, Reason};
pub use secret::{Secret, is_bootstrap_token};
pub use settings::{Distribution, NodeAddress, NodeIp, ResetPolicy, Settings, Taint, TaintEffect, Token};
pub use trust::{CaBundle, Pin, Trust};
