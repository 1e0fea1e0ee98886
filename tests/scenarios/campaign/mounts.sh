#!/bin/sh
# Runs at boot and on demand: mounts the volumes as a pod's would be, and makes all that a join writes
# read-only while /etc/lab-read-only exists.
set -eu
exec 9>/run/lab-mounts.lock
flock 9
state='/etc/kubernetes /etc/systemd/system /var/lib/muster /var/lib/kubelet'

bind() {
  findmnt -M "$2" >/dev/null || { mkdir -p "$2" && mount --bind "$1" "$2"; }
}

for dir in $state; do
  bind "$dir" "$dir"
done
mode=rw
[ ! -e /etc/lab-read-only ] || mode=ro
# On the device of the kubelet's directory, and on another.
if [ -w /var/lib/kubelet ]; then
  bind /var/lib/kubelet/lab-volume /var/lib/kubelet/pods/lab/volumes/lab~disk/near
  bind /srv/lab-volume /var/lib/kubelet/pods/lab/volumes/lab~disk/far
fi
for dir in $state; do
  # It is busy while a file there is being written.
  until mount -o "remount,bind,$mode" "$dir"; do sleep 0.1; done
done
