//! Lets the real agent go through a whole join, and ends it where it would start the kubelet.

use muster_lab::HostSpec;

/// Put before a command.
pub const WITHOUT_KUBELET: &str = "env PATH=/opt/stand-ins:/usr/bin";
/// Gets a line with the Unix time for each join that came so far.
pub const ARRIVALS: &str = "/run/arrivals";

const FLAGS: &str = "--kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml";

pub fn install(spec: HostSpec) -> HostSpec {
    let systemctl = format!(
        r#"#!/bin/sh
case $1 in
show) printf '%s\n' LoadState=loaded ActiveState=inactive \
  'ExecStart={{ path=/usr/bin/kubelet ; argv[]=/usr/bin/kubelet {FLAGS} $KUBELET_KUBEADM_ARGS ; ignore_errors=no }}' \
  'EnvironmentFiles=/var/lib/kubelet/kubeadm-flags.env (ignore_errors=yes)' ;;
restart) date +%s.%N >>{ARRIVALS}; kill $PPID ;;
esac
"#
    );
    spec.file("/opt/stand-ins/systemctl", systemctl).prepare("chmod +x /opt/stand-ins/systemctl")
}
