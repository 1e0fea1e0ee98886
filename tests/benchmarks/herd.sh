#!/bin/sh
# herd.sh COUNT NAME COMMAND...: runs the join command COUNT times at once, each with a node name, processes
# and state directories of its own. Prints the Unix time at which they were let go.
set -eu
count=$1 name=$2
shift 2
rm -rf /run/herd
mkdir /run/herd
cd /run/herd
mkfifo barrier
: >waiting

# shellcheck disable=SC2016
member='
  for dir in /etc/kubernetes /var/lib/kubelet /var/lib/muster /run/muster; do mount --mkdir -t tmpfs tmpfs "$dir"; done
  echo >>waiting
  : <barrier
  "$@" || true'
for number in $(seq "$count"); do
  unshare --pid --fork --mount-proc sh -ec "$member" sh "$@" --node-name "$name-$number" >"$number.log" 2>&1 &
done
until [ "$(wc -l <waiting)" = "$count" ]; do sleep 0.2; done

date +%s.%N
exec 3>barrier
wait
