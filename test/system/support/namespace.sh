#!/usr/bin/env bash
# Run by hosts.ts under `unshare --net --uts --ipc --mount`: namespace.sh HOST_NAME DIRECTORY
#
# Makes the namespaces look like a machine and holds them until its standard input closes, which also happens when
# the test process is killed. It then ends whatever was started in them, and the kernel removes the rest.
set -euo pipefail
name=$1 directory=$2

for kind in net uts mnt; do
  if [[ /proc/$$/ns/$kind -ef /proc/$PPID/ns/$kind ]]; then
    echo "namespace.sh needs a $kind namespace of its own" >&2
    exit 1
  fi
done

hostname "$name"
ip link set lo up
mount -t sysfs sysfs /sys
mount -t tmpfs tmpfs /dev/shm
echo 'nameserver 127.0.0.1' >"$directory/resolv.conf"
printf '%s: files\n' passwd group hosts services protocols >"$directory/nsswitch.conf"
for file in hosts resolv.conf nsswitch.conf; do mount --bind "$directory/$file" "/etc/$file"; done
cat /proc/sys/kernel/random/uuid >"$directory/boot_id"
mount --bind "$directory/boot_id" /proc/sys/kernel/random/boot_id

# Again and again, because a process may fork between the listing and its death.
end_processes() {
  local found=1 process
  while ((found)); do
    found=0
    for process in /proc/[0-9]*; do
      if [[ $process != "/proc/$$" && $process/ns/net -ef /proc/$$/ns/net ]]; then
        kill -KILL "${process#/proc/}" 2>/dev/null && found=1
      fi
    done
  done
  return 0
}

# A trap, so that it also runs on the SIGTERM that bun test sends when a test runs out of time.
trap end_processes EXIT
echo ready
read -r || true
