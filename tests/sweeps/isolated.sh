#!/usr/bin/env bash
# Runs a command with a private cluster: isolated.sh ray|slurm COMMAND...
# It has a network of its own with only loopback, and every process in it ends with the command.
set -euo pipefail

if [[ $$ != 1 ]]; then
    as_root=()
    [[ $(id -u) == 0 ]] || as_root=(--map-root-user)
    exec unshare "${as_root[@]}" --net --pid --mount-proc --fork --kill-child "$0" "$@"
fi

kind=$1
shift
ip link set lo up
ip address add 127.0.0.2/8 dev lo # with 127.0.0.1 alone, getaddrinfo takes IPv4 to be absent
state=$(mktemp -d /tmp/cluster.XXXX) # short, as it holds sockets
trap 'kill -KILL -1 2>/dev/null || true; rm -rf "$state"' EXIT

start_ray() {
    export RAY_USAGE_STATS_ENABLED=0 RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 RAY_ADDRESS=127.0.0.1:6379
    export RAY_AUTH_MODE=token RAY_AUTH_TOKEN
    RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
    ray start --head --node-ip-address=127.0.0.1 --port=6379 --num-cpus=2 --disable-usage-stats \
        --include-dashboard=false --object-store-memory=100000000 --temp-dir="$state" >"$state/log"
}

start_slurm() {
    export SLURM_CONF=$state/slurm.conf
    chmod 755 "$state"
    mungekey --create --keyfile="$state/munge.key"
    munged --force --key-file="$state/munge.key" --socket="$state/munge.socket" \
        --pid-file="$state/munge.pid" --log-file="$state/munge.log" --seed-file="$state/munge.seed"
    cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$state/munge.socket,cred_expire=5
StateSaveLocation=$state/saved
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
SlurmctldLogFile=$state/slurmctld.log
SlurmdLogFile=$state/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
KillWait=5
NodeName=node NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 CPUs=4 RealMemory=32000
PartitionName=main Nodes=node Default=YES State=UP
CONF
    echo "CgroupPlugin=cgroup/v1" >"$state/cgroup.conf" # version 2 needs systemd
    slurmctld
    slurmd -N node
    for _ in $(seq 20); do
        [[ $(timeout 3 sinfo --noheader --format=%t) == idle ]] && return
        sleep 0.5
    done
    cat "$state"/*.log >&2
    return 1
}

"start_$kind"
"$@"
