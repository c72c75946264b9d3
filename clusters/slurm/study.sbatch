#!/bin/bash
# sbatch clusters/slurm/study.sbatch STUDY --data NAME=PATH --out SHARED_FOLDER
#
# Edit the SBATCH lines to suit your cluster. Submit from a folder that all nodes share, with
# capsbench on the PATH. The job picks free ports, makes its own token and stops only its own
# processes, so it can share nodes with other jobs.
#SBATCH --job-name=capsbench
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --mem=64G
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -euo pipefail

# A folder for the token. Only you can read it, and it is removed when the job ends.
private=$(mktemp -d "$PWD/.capsbench-job-XXXXXX")
trap 'rm -rf "$private"; scancel --signal=TERM "$SLURM_JOB_ID"; wait' EXIT
export RAY_AUTH_TOKEN_PATH=$private/token
od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >"$RAY_AUTH_TOKEN_PATH"

# Runs on each node. Without these limits, Ray would use the whole machine and not the job's share.
serve() {
    local cores=$SLURM_CPUS_ON_NODE gpus=${SLURM_GPUS_ON_NODE:-0} megabytes
    megabytes=$((${SLURM_MEM_PER_NODE:-0} + ${SLURM_MEM_PER_CPU:-0} * cores))
    megabytes=$((megabytes ? megabytes : ${SLURM_MEM_PER_GPU:-0} * gpus))
    # No amount, as with --mem=0, means all of the node's memory.
    if ((megabytes)); then set -- "$@" --memory-gb "${megabytes}e-3"; fi
    echo "Starting $SLURMD_NODENAME: capsbench node --cpus $cores --gpus $gpus $*" >&2
    exec capsbench node --cpus "$cores" --gpus "$gpus" "$@"
}

declare -A steps
start_node() {
    # SLURM_GPUS counts the whole job's GPUs. Without it, a step gets those on its own node.
    env -u SLURM_GPUS srun --nodelist="$1" --nodes=1 --ntasks=1 --ntasks-per-node=1 --whole \
        --cpu-bind=none bash -c "$(declare -f serve); serve ${*:2}" >"$private/$1.address" &
    steps[$1]=$!
}

wait_for_node() {
    local deadline=$((SECONDS + 600))
    until [[ -s $private/$1.address ]]; do
        if ! kill -0 "${steps[$1]}" 2>/dev/null || ((SECONDS > deadline)); then
            echo "The node $1 did not start. Fix it, or submit again with --exclude=$1" >&2
            exit 1
        fi
        sleep 1
    done
}

ip_of() {
    getent ahostsv4 "$(scontrol show node "$1" | grep -oP 'NodeAddr=\K\S+')" | awk 'NR == 1 { print $1 }'
}

# This script's node is the head. Its own name often stands for 127.0.1.1 there, so its address
# comes from its route to another node.
head=$SLURMD_NODENAME head_ip=127.0.0.1
mapfile -t others < <(scontrol show hostnames "$SLURM_JOB_NODELIST" | grep -vxF "$head")
if ((${#others[@]})); then
    head_ip=$(ip route get "$(ip_of "${others[0]}")" | grep -oP 'src \K\S+')
fi
start_node "$head" --ip "$head_ip" --port 0
wait_for_node "$head"
address=$(<"$private/$head.address")
for name in "${others[@]}"; do start_node "$name" --ip "$(ip_of "$name")" --join "$address"; done
for name in "${others[@]}"; do wait_for_node "$name"; done

capsbench run "$@" --address "$address" &
run=$!

# On a signal, let the trials save checkpoints. SLURM requeues a pre-empted job (TERM) by itself.
# A job near its time limit (USR1) has to ask for that.
stop() { kill "$run" 2>/dev/null || true; wait "$run" || true; }
trap 'stop; exit 143' TERM
trap 'stop; scontrol requeue "$SLURM_JOB_ID"; exit 0' USR1
wait "$run"
