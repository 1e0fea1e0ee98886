#!/bin/bash
# A dracut module: an initrd with no systemd, udev or DHCP client, for a loader that passes its own address on.
# shellcheck disable=SC2154 # dracut sets moddir and initdir.

check() { return 255; }

depends() { echo kernel-network-modules muster-root; }

installkernel() {
  instmods loop overlay squashfs
  # The buses on which a network card may be.
  instmods virtio_pci virtio_mmio hv_vmbus pci-hyperv xhci-pci xhci-plat-hcd ehci-pci '=drivers/pci/controller'
}

install() {
  inst_multiple ip mkdir modprobe mount sort switch_root
  inst_multiple -o '/etc/modprobe.d/*.conf' '/usr/lib/modprobe.d/*.conf'
  inst_script "$moddir/init" /init
  mkdir -p "$initdir"/{dev,proc,run,sys,sysroot}
}
