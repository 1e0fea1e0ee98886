//! A role's settings for the container runtime.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// For each registry, the URLs to try before it.
pub type Mirrors = BTreeMap<String, Vec<String>>;

/// The URLs may hold a password.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, derive_more::Debug)]
#[serde(default, rename_all = "kebab-case")]
pub struct Proxy {
    #[debug(skip)]
    pub http: Option<String>,
    #[debug(skip)]
    pub https: Option<String>,
    /// Besides what Muster knows to be the cluster's own.
    pub no_proxy: Vec<String>,
}
