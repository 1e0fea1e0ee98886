#!/bin/sh
# Makes, in the working folder, disks that Muster must leave as they are.
set -eu
truncate -s 1100M ext4 lvm luks gpt random failing begun torn taken tableless state
mkfs.ext4 -q ext4
echo secret | cryptsetup luksFormat --batch-mode --pbkdf pbkdf2 --pbkdf-force-iterations 1000 luks
printf 'label: gpt\n,\n' | sfdisk -q gpt
# With no signature, and far from both ends.
dd if=/dev/urandom of=random bs=1M seek=500 count=20 conv=notrunc status=none

[ -e /dev/loop-control ] || mknod /dev/loop-control c 10 237
loop=$(losetup --find | cut -d' ' -f1)
[ -e "$loop" ] || mknod "$loop" b 7 "${loop#/dev/loop}"
losetup "$loop" lvm
trap 'losetup --detach "$loop"' EXIT
pvcreate -q --devices "$loop" "$loop"

# As a power cut leaves one before and while its table is written, and one that a stranger took over after that.
printf 'label: gpt\n,,6D757374-6572-4473-9B1C-7A3E5D0C41F2\n' | sfdisk -q torn
dd if=/dev/zero of=torn bs=512 count=1 conv=notrunc status=none
printf 'label: gpt\n,\n' | sfdisk -q taken
for disk in begun torn taken; do
  echo 'Muster is formatting this state disk, version 1' | dd of=$disk bs=512 seek=1024 conv=notrunc status=none
done
mkfs.ext4 -q -L muster-state -E offset=1048576 tableless 1000M
printf x | dd of=state conv=notrunc status=none
