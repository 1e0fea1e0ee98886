//! k3s and RKE2, against the stand-in in `tests/k3s`. Each case is a function of the product.

/// Declares `k3s::CASE` and `rke2::CASE` for each case.
macro_rules! for_both_products {
    ($($case:ident),* $(,)?) => {
        for_both_products!(@module k3s, K3s, $($case)*);
        for_both_products!(@module rke2, Rke2, $($case)*);
    };
    (@module $module:ident, $product:ident, $($case:ident)*) => {
        mod $module {
            $(pub fn $case(lab: &muster_lab::Lab) -> anyhow::Result<()> {
                super::$case(lab, muster_lab::Product::$product)
            })*
        }
    };
}

pub mod changes;
pub mod joining;
pub mod networks;
pub mod repairs;
pub mod servers;
pub mod stand_in;
mod support;
pub mod terraform;
pub mod upkeep;
