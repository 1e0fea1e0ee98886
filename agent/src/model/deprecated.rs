//! Earlier names.

/// An alias of the type would not let its variants be imported.
#[doc(hidden)]
pub use super::Access as Standing;

#[deprecated = "use `RepairBackoff`"]
pub type Pace = super::RepairBackoff;

#[deprecated = "use `LastSeen`"]
pub type Sighting = super::LastSeen;
