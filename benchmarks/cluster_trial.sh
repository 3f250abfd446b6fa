#!/bin/bash
# Runs the commands of docs/hardware.md on one machine: `slurm` under a one-node Slurm of its own, `network` in two
# network namespaces. Needs root, Debian's slurm-wlm and iproute2, and `evenstep` on the PATH. Nothing listens outside
# the namespaces that it makes, and it removes them.
#   benchmarks/cluster_trial.sh slurm|network EMPTY_FOLDER
set -eu
DOCS=$(realpath "$(dirname "$0")/../docs/hardware.md")
TRIAL=${1:?Give slurm or network, and an empty folder}
mkdir -p "${2:?Give an empty folder}" && cd "$2"
FLAGS="--dataset=builtin:digits --task=classify --backbone=mlp --image_size=8 --batch_size=16 --micro_batch_size=8"
FLAGS+=" --max_iters=600 --save_interval=100 --eval_interval=300 --report_interval=100 --deterministic"
A=evenstep-$$-a B=evenstep-$$-b

finish() {
  [ -z "${SLURM_CONF:-}" ] || inside $A scancel --me || true
  for name in $A $B; do
    [ -e /run/netns/$name ] || continue
    ip netns pids $name | xargs -r kill -9
    ip netns delete $name
  done
}
inside() { nsenter --net="/run/netns/$1" "${@:2}"; }  # `ip netns exec` would hide the cgroups from slurmd.
new_host() { ip netns add "$1" && ip -n "$1" link set lo up; }
await() { for _ in $(seq 3000); do "$@" && return; sleep 0.1; done; echo "Timed out: $*"; exit 1; }
same_weights() { cmp "$1"/delf_weights.data* "$2"/delf_weights.data* && echo "$2 ended with the weights of $1."; }

start_slurm() {
  new_host $A && ip -n $A address add 127.0.0.2/8 dev lo  # Slurm's name look-ups do not count 127.0.0.1 as IPv4.
  export SLURM_CONF=$PWD/slurm.conf
  printf '%s\n' ClusterName=trial "SlurmctldHost=$(hostname -s)(127.0.0.1)" ProctrackType=proctrack/linuxproc \
    "AuthInfo=socket=$PWD/munge.socket,cred_expire=5" {StateSaveLocation,SlurmdSpoolDir}="$PWD" \
    "SlurmctldPidFile=$PWD/slurmctld.pid" "SlurmdPidFile=$PWD/slurmd.pid" SchedulerParameters=sched_interval=2 \
    "NodeName=$(hostname -s) NodeAddr=127.0.0.1 CPUs=2" "PartitionName=all Nodes=ALL Default=YES" >slurm.conf
  mungekey --create --keyfile=munge.key
  inside $A munged --foreground --socket="$PWD/munge.socket" --key-file="$PWD/munge.key" --pid-file="$PWD/munged.pid" \
    --seed-file="$PWD/munged.seed" &>munged.log &
  await test -S munge.socket
  inside $A slurmctld -D &>slurmctld.log &
  inside $A slurmd -D &>slurmd.log &
}

slurm() {
  start_slurm
  inside $A srun --nodes=1 --ntasks-per-node=2 evenstep --logdir=calm $FLAGS
  # The documented file, with this machine's sizes and a tiny run.
  sed -n '/^#!\/bin\/bash/,/^```/p' "$DOCS" |
    sed -e '/^```\|SBATCH --\(gpus\|cpus\|mem\)\|^source/d' \
      -e "s|--recipe=.*|--logdir=requeued $FLAGS|" >train.sbatch
  job=$(inside $A sbatch --parsable --nodes=1 --ntasks-per-node=2 train.sbatch)
  await grep -qs "waiting for" "slurm-$job.out"
  inside $A scancel --signal=USR1 "$job"  # As --signal does; first during start-up, then during training.
  await test -s requeued/metrics.jsonl
  inside $A scancel --signal=USR1 "$job"
  await grep -q "Finished at" "slurm-$job.out"
  cat "slurm-$job.out"
  same_weights calm requeued
}

worker() {
  local cluster='{"master": ["10.77.0.1:2222"], "worker": ["10.77.0.2:2222"], "evaluator": ["10.77.0.2:2223"]}'
  TF_CONFIG="{\"cluster\": $cluster, \"task\": {\"type\": \"$2\", \"index\": 0}}" \
    inside "$1" evenstep --logdir="$3" --worker_timeout=900 $FLAGS
}

restarting() {  # As Kubernetes does under `restartPolicy: OnFailure`.
  for delay in 10 20 40 80 160; do
    "$@" && return
    echo "The $3 exited with $?, and starts again in $delay s." && sleep $delay
  done
  return 1
}

network() {
  new_host $A && new_host $B
  ip -n $A link add wire type veth peer name wire netns $B
  ip -n $A address add 10.77.0.1/30 dev wire && ip -n $A link set wire up
  ip -n $B address add 10.77.0.2/30 dev wire && ip -n $B link set wire up
  worker $B evaluator calm
  worker $B worker calm &
  worker $A master calm
  wait $!
  restarting worker $A master killed &
  master=$!
  restarting worker $B worker killed &
  await test -s killed/delf_tf2-ckpt/checkpoint
  ip netns pids $B | xargs kill -9
  wait $!
  wait $master
  same_weights calm killed
}

unset "${!SLURM_@}" TF_CONFIG
trap finish EXIT
case $TRIAL in slurm | network) $TRIAL ;; *) echo "Give slurm or network, not $TRIAL." && exit 2 ;; esac
