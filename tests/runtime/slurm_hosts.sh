#!/usr/bin/env bash
# Run a two-node SLURM until stdin closes: slurm_hosts.sh PACKAGE_ROOT WORK_DIR [SHARED_DIR...]
# Run it only under `unshare --net --mount --uts --pid --fork`. The hosts have no route out.
# Each has its own /tmp, which is WORK_DIR/HOST/tmp, apart from the shared directories.
set -euo pipefail

if [[ $1 == --host ]]; then
  name=$2 work=$3
  shift 3
  hostname "$name"
  mkdir -p "$work/$name/tmp" "$work/$name/spool"
  for directory in "$work" "$@"; do
    if [[ $directory == /tmp/* ]]; then
      mkdir -p "$work/$name$directory"
      mount --bind "$directory" "$work/$name$directory"
    fi
  done
  mount --rbind "$work/$name/tmp" /tmp
  exec slurmd -D -N "$name"
fi

((BASHPID == 1)) || { echo "not in a PID namespace of its own" >&2 && exit 1; }
package_root=$1 work=$2
shift 2
exec 2>"$work/daemons.log"
hostname n1
mount -t overlay overlay -o "lowerdir=$package_root/usr:/usr" /usr
mount -t tmpfs -o mode=755 none /run
printf '127.0.0.1 localhost\n10.78.0.1 n1\n10.78.0.2 n2\n' >"$work/hosts"
mount --bind "$work/hosts" /etc/hosts

ip link set lo up
ip netns add n2
ip link add eth0 type veth peer name eth0 netns n2
ip address add 10.78.0.1/24 dev eth0
ip link set eth0 up
ip -n n2 link set lo up
ip -n n2 address add 10.78.0.2/24 dev eth0
ip -n n2 link set eth0 up

# OverTimeLimit keeps a slow machine from failing the tests; they check that cortex stops itself.
cat >"$work/slurm.conf" <<END
ClusterName=test
SlurmctldHost=n1
SlurmUser=root
AuthInfo=cred_expire=5
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/%n/spool
SlurmdPidFile=/run/slurmd-%n.pid
SlurmctldPidFile=/run/slurmctld.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
OverTimeLimit=5
NodeName=n[1-2] CPUs=2
PartitionName=all Nodes=ALL Default=YES State=UP
END
echo CgroupPlugin=cgroup/v1 >"$work/cgroup.conf"
export SLURM_CONF=$work/slurm.conf

mkdir /run/munge "$work/state"
mungekey --create --keyfile=/run/munge/key
munged --force --key-file=/run/munge/key --log-file=/run/munge/log --seed-file=/run/munge/seed
slurmctld -D >&2 &
unshare --mount --uts "$0" --host n1 "$work" "$@" >&2 &
nsenter --net=/run/netns/n2 unshare --mount --uts "$0" --host n2 "$work" "$@" >&2 &
while ((SECONDS < 60)); do
  if [[ $(sinfo --noheader --states=idle --format=%D) == 2 ]]; then
    echo ready
    read -r || exit 0
  fi
  sleep 1
done
exit 1
