#!/bin/sh
# herd.sh COUNT NAME COMMAND...: runs the join command COUNT times at once, each with a node name, processes
# and state directories of its own. Each adds its name and fingerprint to `waiting`, and all are let go once there is a
# file `go`. Prints the Unix time of that.
set -eu
count=$1 name=$2
shift 2
cd /run/herd
mkfifo barrier
: >waiting

# shellcheck disable=SC2016
member='
  for dir in /etc/kubernetes /var/lib/kubelet /var/lib/muster /run/muster; do mount --mkdir -t tmpfs tmpfs "$dir"; done
  echo "$0,$(muster-agent identity | grep -om1 "^[^ ]*")" >>waiting
  : <barrier
  "$@" --node-name "$0" || true'
for number in $(seq "$count"); do
  unshare --pid --fork --mount-proc sh -ec "$member" "$name-$number" "$@" >"$number.log" 2>&1 &
done
until [ -e go ]; do sleep 0.2; done

date +%s.%N
exec 3>barrier
wait
