# shellcheck shell=bash
# What tests/check, tests/demo and tests/run share. They source it from the top of the repository.

RUST_PACKAGES=(ca-certificates curl gcc libc6-dev)
LAB_PACKAGES=(ca-certificates curl debian-archive-keyring iproute2 mmdebstrap procps systemd-container util-linux)

as_root() {
  if [ "$(id -u)" = 0 ]; then
    "$@"
  else
    local kept
    kept=$(compgen -e | grep -iE '^(MUSTER_LAB_|(https?|no)_proxy$)' | paste -sd, || true)
    sudo --set-home ${kept:+"--preserve-env=$kept"} env "PATH=$PATH:/usr/sbin:/sbin" "$@"
  fi
}

missing_packages() {
  local package
  for package; do
    [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || echo "$package"
  done
}

need_packages() {
  local missing
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu. Going on, in the hope that you have: $*" >&2
    return
  fi
  mapfile -t missing < <(missing_packages "$@")
  [ ${#missing[@]} -gt 0 ] || return 0
  echo "Installing ${missing[*]}" >&2
  as_root apt-get -qq update
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 \
    install --no-install-recommends "${missing[@]}" >/dev/null
}

rust_is_recent() {
  local wanted found
  wanted=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
  found=$(rustc --version 2>/dev/null) && printf '%s\n' "rustc $wanted" "$found" | sort --check=quiet -V
}

find_rust() {
  rust_is_recent && return
  PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
  rust_is_recent
}

need_rust() {
  need_packages "${RUST_PACKAGES[@]}"
  find_rust && return
  echo "Installing Rust with rustup" >&2
  if ! command -v rustup >/dev/null; then
    curl --proto =https -fsSL https://sh.rustup.rs | sh -s -- -y --no-modify-path --default-toolchain none >/dev/null
  fi
  rustup toolchain install stable --profile minimal --no-self-update
  export RUSTUP_TOOLCHAIN=stable
}

need_lab() {
  need_rust
  need_packages "${LAB_PACKAGES[@]}"
}

# What it takes to build the packages, and to bake a PXE image and boot it.
need_images() {
  need_packages binutils git ipxe-qemu qemu-system-x86 rpm squashfs-tools
  cargo build --locked --workspace --bin muster-image
}

# What the scenarios behind --full need besides: disks, UEFI, a TPM and arm64.
need_full_lab() {
  need_images
  need_packages dosfstools e2fsprogs fdisk gcc-aarch64-linux-gnu libc6-dev-arm64-cross mtools ovmf qemu-user-static \
    swtpm xfsprogs xorriso
  # After QEMU, whose installation removes tools of another version.
  need_packages qemu-utils
  command -v micromamba >/dev/null || rustup target add aarch64-unknown-linux-gnu
}

# need_released PROGRAM VARIABLE: builds a program of the first release from git history, unless the variable names
# one. Without that history, the scenarios that need it are skipped.
need_released() {
  [ -z "${!2:-}" ] || return 0
  local release=3af1bc8 target
  target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
  local folder=$target/released/$release
  git cat-file -e "$release^{commit}" 2>/dev/null || return 0
  if [ ! -x "$folder/$1" ]; then
    mkdir -p "$folder"
    git archive "$release" | tar -xm -C "$folder"
    (cd "$folder" && cargo build --locked --quiet -p "$1" --target-dir "$target") || return
    mv "$target/$(rustc --print host-tuple)/debug/$1" "$folder"
  fi
  export "$2=$folder/$1"
}

# in_lab PROGRAM [ARGUMENT...]: builds the agent and one of the lab's programs, and runs that as root.
in_lab() {
  local program=$1
  shift
  if [[ " $* " = *" --full "* ]]; then
    # First, since it builds in the same place as today's.
    [ "$program" != benchmarks ] || need_released muster-image MUSTER_LAB_RELEASED_IMAGE_BUILDER || return
    need_full_lab || return
  elif [ "$program" = scenarios ]; then
    need_images || return
  fi
  if [ -z "${MUSTER_LAB_AGENT:-}" ]; then
    cargo build --locked --release || return
  fi
  [ "$program" != scenarios ] || need_released muster-agent MUSTER_LAB_RELEASED_AGENT || return
  cargo build --locked --quiet -p muster-lab --bin "$program" || return
  as_root "${CARGO_TARGET_DIR:-target}/$(rustc --print host-tuple)/debug/$program" "$@"
}
