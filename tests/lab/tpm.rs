//! A host's TPM: swtpm, at a socket where the kernel would have its device.

use anyhow::Result;

use crate::{Host, HostSpec};

const STATE: &str = "/var/lib/lab-tpm/tpm2-00.permall";
/// The kernel's device frees the handles of a program that ends, and a socket does not.
const FLUSH: &str = "[Service]\nExecStopPost=-tpm2_flushcontext -tl -T swtpm:path=/dev/tpmrm0\n";

impl HostSpec {
    /// A new TPM.
    pub fn tpm(self) -> Self {
        self.enable("lab-tpm.service").file("/etc/systemd/system/muster-agent.service.d/lab-tpm.conf", FLUSH)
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
