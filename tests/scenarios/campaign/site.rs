//! What the operator of a fleet writes: the service's settings, its inventory and its kubeconfig.

use anyhow::Result;
use muster_lab::config_service::*;
use muster_lab::{Cluster, HostSpec, Lab};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Token,
    Identity,
}

pub struct Site {
    pub service: Service,
    pub admission: Admission,
    macs: Vec<String>,
    /// The kubelets' `containerLogMaxFiles`. Any change of it needs a restart, and 1 kills them.
    pub log_files: u32,
}

impl Site {
    pub fn boot(lab: &Lab, cluster: &Cluster, admission: Admission, workers: &[HostSpec]) -> Result<Self> {
        let macs: Vec<_> = workers.iter().map(|spec| spec.hardware.mac.clone()).collect();
        let (spec, rows, log_files) = (cluster.blank()?, three_rows(&macs, 0), 10);
        let service = match admission {
            Admission::Token => {
                Service::boot(lab, cluster, spec.file(INVENTORY, rows), &settings(admission, log_files))
            }
            Admission::Identity => Service::by_identity(lab, cluster, spec, &rows, &node(log_files)),
        }?;
        Ok(Self { service, admission, macs, log_files })
    }

    pub fn worker_config(&self) -> String {
        match self.admission {
            Admission::Token => self.service.agent_config(self.service.host.address()),
            Admission::Identity => self.service.public_config(),
        }
    }

    pub fn settings(&self) -> String {
        settings(self.admission, self.log_files)
    }

    pub fn settings_that_kill_the_kubelet(&self) -> String {
        settings(self.admission, 1)
    }

    /// With each name moved by that many rows.
    pub fn inventory(&self, shift: usize) -> String {
        three_rows(&self.macs, shift)
    }

    pub fn kubeconfig(&self, cluster: &Cluster) -> Result<String> {
        match self.admission {
            Admission::Token => least_kubeconfig(cluster),
            Admission::Identity => identity_kubeconfig(cluster, self.service.host.name()),
        }
    }
}

fn settings(admission: Admission, log_files: u32) -> String {
    match admission {
        Admission::Token => format!("{WITH_KEY}inventory: nodes.csv\n{}", node(log_files)),
        Admission::Identity => format!("{BY_IDENTITY}{}", node(log_files)),
    }
}

/// Labels are quoted, since one that was cut short would be a new value, which nothing can tell from a wish.
fn node(log_files: u32) -> String {
    format!(
        "node:
  apply-changes: restart
  kubelet-config:
    containerLogMaxFiles: {log_files}
  roles:
    gpu:
      labels:
        pool: 'gpu'
    web:
      labels:
        pool: 'web'
"
    )
}
