//! The settings: their sources, discovery, merging and roles.
//!
//! Each source becomes a `layer`, checked against the table in `keys`. `resolve` merges the layers
//! into `Settings`, and `loader` decides when to discover and fetch.

pub(crate) mod changes;
mod check_names;
pub(crate) mod discovery;
mod discovery_file;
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
mod patches;
mod placeholders;
mod protected_labels;
mod prover;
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

pub(crate) use check_names::without_effect as checks_without_effect;
pub use discovery::lease_option;
pub(crate) use fetch::pinned as pinned_tls;
pub use flags::Flags;
pub use key::{Row, Section, holds_secret};
pub(crate) use key::{nearest, quotable, unknown_among};
pub use keys::ROWS;
pub use kubelet::check_node_name;
pub(crate) use kubelet::own_path as own_kubelet_path;
pub(crate) use kubelet_schema::{check_sites_flag as check_kubelet_flag, findings_in};
pub use loader::{Loaded, Loader};
pub(crate) use machine::mac;
pub use placeholders::place;
pub(crate) use protected_labels::{
    ProtectedLabels, ROLE_LABEL, check as check_any_label, is_protected as is_protected_label,
};
pub use schema::schema;
pub(crate) use served::ForMachine;
pub use served::ServedDocument;
pub use sources::{BAKED, DROP_INS, ETC, is_drop_in};
pub(crate) use validate::review;
pub use validate::{Document, validate};
#[cfg(test)]
pub(crate) use values::node_ip as parse_node_ip;
pub(crate) use values::{config_key, listen_address, port, require, switch};
