//! The settings: their sources, discovery, merging and roles.
//!
//! Each source becomes a `layer`, checked against the table in `keys`. `resolve` merges the layers
//! into `Settings`, and `loader` decides when to discover and fetch.

pub(crate) mod changes;
mod check_names;
mod discovery;
mod faults;
mod fetch;
mod fit;
mod flags;
pub mod import;
mod k3s;
mod key;
mod keys;
mod kubelet;
mod kubelet_schema;
mod layer;
mod loader;
mod machine;
mod maps;
mod parse;
mod placeholders;
mod resolve;
mod roles;
mod schema;
pub(crate) mod secrets;
mod served;
mod show;
mod sources;
#[cfg(test)]
mod tests;
pub mod tree;
mod validate;
mod values;

pub use discovery::lease_option;
pub(crate) use fetch::pinned as pinned_tls;
pub use flags::Flags;
pub use key::{Row, Section, holds_secret};
pub(crate) use key::{nearest, quotable};
pub use keys::ROWS;
pub use kubelet::check_node_name;
pub(crate) use kubelet_schema::findings_in;
pub use loader::{Loaded, Loader};
pub(crate) use machine::mac;
pub use placeholders::place;
pub use schema::schema;
pub use served::ServedDocument;
pub use sources::is_drop_in;
pub(crate) use validate::review;
pub use validate::{Document, validate};
pub(crate) use values::{config_key, listen_address};
