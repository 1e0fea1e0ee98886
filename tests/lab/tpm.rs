//! A host's TPM: swtpm, at a socket where the kernel would have its device.

use anyhow::Result;

use crate::{Host, HostSpec};

const STATE: &str = "/var/lib/lab-tpm/tpm2-00.permall";

impl HostSpec {
    /// A new TPM.
    pub fn tpm(self) -> Self {
        self.enable("lab-tpm.service")
    }

    /// That host's TPM, as it is now. A re-image leaves a real one alone.
    pub fn tpm_of(self, host: &Host) -> Result<Self> {
        Ok(self.tpm().file(STATE, std::fs::read(host.disk_path(STATE))?))
    }
}

impl Host {
    /// As [`Self::sh`], with tpm2-tools pointed at the TPM.
    pub fn with_tpm_tools(&self, script: &str) -> Result<String> {
        self.sh(&format!("export TPM2TOOLS_TCTI=swtpm:path=/dev/tpmrm0; cd /root\n{script}"))
    }

    /// As `muster-agent identity` prints it.
    pub fn fingerprint(&self) -> Result<String> {
        Ok(self.agent("identity")?.text()?.split(' ').take(1).collect())
    }
}
