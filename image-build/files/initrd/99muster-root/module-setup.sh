#!/bin/bash
# A dracut module: the root is checked against a hash before it is mounted.
# shellcheck disable=SC2154 # dracut sets moddir and initdir.

check() { return 255; }

install() {
  inst_multiple sh cat curl rm sha256sum sleep
  inst_script "$moddir/fetch-root" /sbin/muster-fetch-root
  if dracut_module_included livenet; then
    rm -f "$initdir/sbin/livenetroot"
    inst_script "$moddir/livenetroot" /sbin/livenetroot
  fi
}
