# shellcheck shell=sh
# What the .deb and the .rpm do on a host. None of it stops or restarts the kubelet, the runtime or the balancer.

is_booted() { [ -d /run/systemd/system ]; }

reload() {
  if is_booted; then systemctl daemon-reload || :; fi
}

# The service is not started: the user's next step is `muster-agent join`, or a boot.
after_install() {
  reload
  /usr/lib/muster/wire-kubelet || :
  systemctl --quiet enable muster-agent.service || :
}

after_upgrade() {
  reload
  if is_booted; then systemctl try-restart muster-agent.service muster-serve.service || :; fi
}

before_removal() {
  systemctl --quiet disable muster-agent.service muster-serve.service || :
  if systemctl --quiet is-enabled muster-disk.service; then
    echo "warning: if this node has a state disk, nothing will mount it at the next boot" >&2
    systemctl --quiet disable muster-disk.service || :
  fi
  if is_booted; then
    systemctl stop muster-agent.service muster-serve.service || :
    if systemctl --quiet is-active muster-balance.service; then
      echo "warning: the kubelet reaches its cluster through muster-balance, which will not outlast a reboot" >&2
    fi
  fi
}
