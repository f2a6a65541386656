#!/usr/bin/env bash
# Runs a command with a private cluster of two nodes: isolated.sh ray|slurm COMMAND...
#
# The nodes `alpha` and `beta` each have their own network, host name and process ids. One virtual
# cable joins them to each other, and nothing joins them to anything else. Alpha also runs the
# scheduler. The command runs outside both, and every process ends with it. It is given:
#   $CLUSTER/on NODE COMMAND...   which runs a command on a node
#   $CLUSTER/NODE.pid             the node's first process, with which all its others end
set -euo pipefail

if [[ $$ != 1 ]]; then
    as_root=()
    [[ $(id -u) == 0 ]] || as_root=(--map-root-user)
    exec unshare "${as_root[@]}" --net --pid --mount-proc --fork --kill-child "$0" "$@"
fi

kind=$1
shift
CLUSTER=$(mktemp -d /tmp/cluster.XXXX) # short, as it holds sockets
export CLUSTER
trap 'kill -KILL $(cat "$CLUSTER"/{alpha,beta}.pid) 2>/dev/null || true; rm -rf "$CLUSTER"' EXIT
declare -A address=([alpha]=192.0.2.1 [beta]=192.0.2.2) # reserved for examples, and never routed

cat >"$CLUSTER/on" <<'SCRIPT'
#!/bin/sh
node=$1
shift
exec nsenter --target "$(cat "$CLUSTER/$node.pid")" --net --uts --pid --mount --wd="$PWD" "$@"
SCRIPT
chmod +x "$CLUSTER/on"
on() { "$CLUSTER/on" "$@"; }

wait_until() {
    for _ in $(seq 120); do
        "$@" && return
        sleep 0.5
    done
    tail -n 30 "$CLUSTER"/*.log >&2
    return 1
}

start_nodes() {
    # These files are replaced in this mount namespace only, so that no name server is asked.
    printf '127.0.0.1 localhost\n%s alpha\n%s beta\n' "${address[alpha]}" "${address[beta]}" \
        >"$CLUSTER/hosts"
    sed 's/^hosts:.*/hosts: files/' /etc/nsswitch.conf >"$CLUSTER/nsswitch.conf"
    mount --bind "$CLUSTER/hosts" /etc/hosts
    mount --bind "$CLUSTER/nsswitch.conf" /etc/nsswitch.conf
    for node in alpha beta; do
        # The first process is a shell that waits, as it must collect the node's orphans.
        unshare --net --uts --pid --mount-proc --fork bash -c \
            "hostname $node; touch $CLUSTER/$node.up; sleep infinity & wait" 2>"$CLUSTER/$node.log" &
        wait_until test -e "$CLUSTER/$node.up"
        pgrep --parent $! >"$CLUSTER/$node.pid"
    done
    ip link add cable netns "$(<"$CLUSTER/alpha.pid")" type veth \
        peer name cable netns "$(<"$CLUSTER/beta.pid")"
    for node in alpha beta; do
        on $node ip address add "${address[$node]}/30" dev cable
        on $node ip link set cable up
        on $node ip link set lo up
        # The cable would vanish with a dead node's network, and take the other's address along.
        nsenter --target "$(<"$CLUSTER/$node.pid")" --net sleep infinity &
    done
}

start_ray() {
    export RAY_USAGE_STATS_ENABLED=0 RAY_ADDRESS=${address[alpha]}:6379
    export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 # or Ray looks for a route to a public name server
    # A job on a dead node is retried only once its connection times out, by default in 7 minutes.
    export RAY_grpc_client_keepalive_time_ms=10000 RAY_grpc_client_keepalive_timeout_ms=20000
    export RAY_AUTH_MODE=token RAY_AUTH_TOKEN
    RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
    # Even with usage reporting off, Ray asks for cloud metadata unless its home has this file.
    echo "provider: {type: local}" >"$CLUSTER/ray_bootstrap_config.yaml"
    local each=(--num-cpus=1 --object-store-memory=100000000 --disable-usage-stats)
    HOME=$CLUSTER on alpha ray start "${each[@]}" --node-ip-address="${address[alpha]}" --head \
        --port=6379 --include-dashboard=false --temp-dir="$CLUSTER" &>"$CLUSTER/alpha-ray.log"
    # Joining needs that switch on. So it is on for this one process, which is told its address.
    local join="import os, ray._private.services as services; from ray.scripts.scripts import main
services.node_ip_address_from_perspective = lambda *_: '${address[beta]}'
os.environ['RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER'] = '0'
main()"
    HOME=$CLUSTER RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=1 on beta python -c "$join" \
        start "${each[@]}" --node-ip-address="${address[beta]}" \
        --address="$RAY_ADDRESS" --num-gpus=1 &>"$CLUSTER/beta-ray.log" # a declared GPU only
    if grep --recursive --devices=skip "external connectivity" "$CLUSTER" >&2; then
        echo "Ray looked for a route out of the cluster." >&2
        return 1
    fi
}

start_slurm() {
    export SLURM_CONF=$CLUSTER/slurm.conf
    chmod 755 "$CLUSTER"
    mungekey --create --keyfile="$CLUSTER/munge.key"
    munged --force --key-file="$CLUSTER/munge.key" --socket="$CLUSTER/munge.socket" \
        --pid-file="$CLUSTER/munge.pid" --log-file="$CLUSTER/munge.log" \
        --seed-file="$CLUSTER/munge.seed"
    cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=alpha
SlurmUser=root
AuthInfo=socket=$CLUSTER/munge.socket,cred_expire=5
StateSaveLocation=$CLUSTER/saved
SlurmdSpoolDir=$CLUSTER/spool-%n
SlurmctldPidFile=$CLUSTER/slurmctld.pid
SlurmdPidFile=$CLUSTER/slurmd-%n.pid
SlurmctldLogFile=$CLUSTER/slurmctld.log
SlurmdLogFile=$CLUSTER/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdTimeout=20
KillWait=5
GresTypes=gpu
NodeName=alpha CPUs=2 RealMemory=32000
NodeName=beta CPUs=2 RealMemory=32000 Gres=gpu:1
PartitionName=main Nodes=ALL Default=YES State=UP
CONF
    echo "NodeName=beta Name=gpu File=/dev/null" >"$CLUSTER/gres.conf" # a declared GPU only
    echo "CgroupPlugin=cgroup/v1" >"$CLUSTER/cgroup.conf"              # version 2 needs systemd
    on alpha slurmctld
    on alpha slurmd
    on beta slurmd
    both_idle() { [[ $(on alpha timeout 3 sinfo --noheader --format='%D %t') == "2 idle" ]]; }
    wait_until both_idle
}

start_nodes
"start_$kind"
"$@"
