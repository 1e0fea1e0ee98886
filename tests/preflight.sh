# shellcheck shell=bash
# What the demo would install, and what would keep it from running. Nothing here changes the machine.

lab_dir=${MUSTER_LAB_DIR:-/var/cache/muster-lab}

is_debian() { command -v dpkg-query >/dev/null; }
is_cached() { compgen -G "$lab_dir/cache/$1.finished" >/dev/null; }
builds() { [ -z "${MUSTER_LAB_DEMO:-}" ]; }
item() { echo "  - $*"; }

list_installs() {
  local wanted=("${LAB_PACKAGES[@]}") missing version=${MUSTER_LAB_KUBERNETES_VERSION:-}
  ! builds || wanted+=("${RUST_PACKAGES[@]}")
  missing=$(missing_packages "${wanted[@]}" | sort -u | paste -sd' ')
  if is_debian && [ -n "$missing" ]; then item "with apt: $missing"; fi
  if builds && ! find_rust; then
    item "with rustup, for $(id -un) alone: the stable Rust, in ${RUSTUP_HOME:-$HOME/.rustup} and ${CARGO_HOME:-$HOME/.cargo}"
  fi
  if builds && [ ! -d "${CARGO_TARGET_DIR:-target}" ]; then
    item "with cargo: crates in ${CARGO_HOME:-$HOME/.cargo}, and the build in $(realpath -m "${CARGO_TARGET_DIR:-target}")"
  fi
  is_cached 'debian-*' || item "in $lab_dir: a Debian 13 for the hosts to boot (0.7 GB)"
  if [ -z "${MUSTER_LAB_KUBERNETES_DIR:-}" ] && ! is_cached "kubernetes-${version#v}*"; then
    item "in $lab_dir: the programs of Kubernetes (0.6 GB)"
  fi
}

list_lacks() {
  local PATH=$PATH:/usr/sbin:/sbin
  if [[ $(uname -sm) != Linux\ @(x86_64|aarch64) ]]; then
    item "Linux on x86-64 or arm64; run the demo in such a virtual machine"
    return
  fi
  [ "$(id -u)" = 0 ] || command -v sudo >/dev/null || item "sudo; install it, or run the demo as root"
  is_debian || list_missing_programs
  grep -qw overlay /proc/filesystems || modinfo overlay &>/dev/null || item "overlayfs; boot a kernel that has it"
  list_missing_controllers
  list_missing_room
}

list_missing_programs() {
  local program programs=(curl ip mmdebstrap nsenter pgrep systemd-nspawn)
  ! builds || programs+=(gcc)
  for program in "${programs[@]}"; do
    command -v "$program" >/dev/null || item "$program; install it, since the demo can only use apt"
  done
}

list_missing_controllers() {
  local controller
  for controller in cpu cpuset memory pids; do
    [ -e "/sys/fs/cgroup/$controller/cgroup.procs" ] || grep -qsw $controller /sys/fs/cgroup/cgroup.controllers ||
      item "the cgroup controller $controller, which a kubelet needs; enable it in the kernel, or leave the container"
  done
}

list_missing_room() {
  local folder=$lab_dir megabytes least=3000
  until [ -d "$folder" ]; do folder=$(dirname "$folder"); done
  if [ "$(stat -fc %T "$folder")" = overlayfs ]; then
    item "a folder that is not on an overlay, as $lab_dir is; set MUSTER_LAB_DIR to one"
  fi
  ! is_cached 'debian-*' || least=1000
  megabytes=$(df -B 1M --output=avail "$folder" | tail -1)
  ((megabytes >= least)) ||
    item "$least MiB of disk for $lab_dir, where $((megabytes)) are free; set MUSTER_LAB_DIR to another folder"
  megabytes=$(awk '/^MemAvailable:/ {print int($2 / 1024)}' /proc/meminfo)
  ((megabytes >= 1500)) || item "1500 MiB of free memory; it has $megabytes"
}
