//! Lets the real agent go through a whole join, and ends it where it would start the kubelet.

use muster_lab::HostSpec;

/// Put before a command.
pub const WITHOUT_KUBELET: &str = "env PATH=/opt/stand-ins:/usr/bin";
/// Gets a line with the Unix time for each join that came so far.
pub const ARRIVALS: &str = "/run/arrivals";

pub fn install(spec: HostSpec) -> HostSpec {
    let systemctl = format!(
        r#"#!/bin/sh
case $1 in
show) printf '%s\n' LoadState=loaded ActiveState=inactive 'ExecStart={{ path=kubelet ; $KUBELET_KUBEADM_ARGS' ;;
restart) date +%s.%N >>{ARRIVALS}; kill $PPID ;;
esac
"#
    );
    spec.file("/opt/stand-ins/systemctl", systemctl).prepare("chmod +x /opt/stand-ins/systemctl")
}
