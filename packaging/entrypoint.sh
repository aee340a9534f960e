#!/bin/bash
# Starts Cloche in its container image. Root gives the volume and the container's own cgroups to the
# user `cloche`, as systemd does for a service, and then becomes that user.
set -eu
((EUID == 0)) || exec cloche "$@"

chown cloche: /var/lib/cloche
mapfile -t memberships < <(grep -rlsx --include=cgroup.procs $$ /sys/fs/cgroup)
for cgroup in "${memberships[@]%/*}"; do
  # If these are read-only, Cloche says that it has no cgroups.
  chown -f cloche "$cgroup"/{,cgroup.procs,cgroup.subtree_control,cgroup.threads,tasks} || true
done
groups=cloche
[[ ! -e /dev/kvm ]] || groups+=,$(stat -c %g /dev/kvm)
# In a privileged container, a set-user-ID program would otherwise give every capability back.
HOME=/var/lib/cloche exec setpriv --reuid=cloche --regid=cloche --groups="$groups" --no-new-privs cloche "$@"
