//! Whether this host was made for k3s or RKE2.

use super::Host;
use super::systemd::UNIT_DIRECTORIES;
use crate::model::Distribution;

const UNITS: &[(&str, Distribution)] = &[
    ("rke2-agent.service", Distribution::Rke2),
    ("rke2-server.service", Distribution::Rke2),
    ("k3s-agent.service", Distribution::K3s),
    ("k3s.service", Distribution::K3s),
];

impl Host {
    /// The product whose unit is installed, if any.
    pub fn rancher_product(&self) -> Option<Distribution> {
        let installed =
            |unit: &str| UNIT_DIRECTORIES.iter().any(|directory| self.path(directory).join(unit).is_file());
        UNITS.iter().find(|(unit, _)| installed(unit)).map(|(_, product)| *product)
    }
}
