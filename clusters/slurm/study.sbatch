#!/bin/bash
# sbatch clusters/slurm/study.sbatch STUDY --data NAME=PATH --out SHARED_FOLDER
#
# Edit the SBATCH lines to suit your cluster, and ask for GPUs, cores and memory in any of the usual
# ways. Submit from a folder that all nodes share, with capsbench on the PATH. The job picks free
# ports, makes its own token and stops only its own processes, so it can share nodes with other jobs.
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

if [[ -v SLURM_GPUS_PER_TASK && ${SLURM_NTASKS:-0} -gt $SLURM_JOB_NUM_NODES ]]; then
    echo "One task uses all of a node's GPUs. Set --ntasks-per-node=1, and raise --gpus-per-task" >&2
    exit 2
fi

# A folder for the token and addresses. Only you can read it, and it is removed when the job ends.
private=$(mktemp -d "$PWD/.capsbench-job-XXXXXX")
trap 'rm -rf "$private"; scancel --signal=TERM "$SLURM_JOB_ID"; wait' EXIT
export RAY_AUTH_TOKEN_PATH=$private/token
od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >"$RAY_AUTH_TOKEN_PATH"

# This script's node is the head.
head=$SLURMD_NODENAME
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
neighbour=$(printf '%s\n' "${nodes[@]}" | grep -m1 -vxF "$head" || echo "$head")
neighbour=$(scontrol show node "$neighbour" | grep -oP 'NodeAddr=\K\S+')
memory_per_gpu=${SLURM_MEM_PER_GPU:-0}

# Runs on each node. Once it is up, its file holds the head's address.
serve() {
    local cores=$SLURM_CPUS_ON_NODE gpus=${SLURM_GPUS_ON_NODE:-0} options=(--port 0)
    if [[ $SLURMD_NODENAME != "$head" ]]; then
        until [[ -s $private/$head.address ]]; do sleep 1; done
        options=(--join "$(<"$private/$head.address")")
        neighbour=${options[1]%:*}
    fi
    # A node's own name often stands for 127.0.1.1, so ask how it would reach another node.
    neighbour=$(getent ahostsv4 "$neighbour" | awk 'NR == 1 { print $1 }')
    options+=(--ip "$(ip route get "$neighbour" | grep -oP 'src \K\S+')")

    # Without these limits, Ray would use the whole machine. With --mem=0, it may.
    options+=(--cpus "$cores" --gpus "$gpus")
    local megabytes=$((${SLURM_MEM_PER_NODE:-0} + ${SLURM_MEM_PER_CPU:-0} * cores))
    if ((memory_per_gpu)); then megabytes=$((memory_per_gpu * gpus)); fi
    if ((megabytes)); then options+=(--memory-gb "${megabytes}e-3"); fi

    echo "Starting $SLURMD_NODENAME: capsbench node ${options[*]}" >&2
    # Outlast a signal, so that the node has time to save checkpoints.
    trap : TERM
    capsbench node "${options[@]}" >"$private/$SLURMD_NODENAME.address"
    if [[ -d $private ]]; then touch "$private/$SLURMD_NODENAME.ended"; fi
}

# Without these variables, each node's one task gets all that the job holds there.
unset "${!SLURM_GPUS@}" SLURM_CPUS_PER_GPU SLURM_MEM_PER_GPU
srun --ntasks="${#nodes[@]}" --ntasks-per-node=1 --whole --cpu-bind=none --wait=0 \
    bash -c "$(declare -p private head neighbour memory_per_gpu; declare -f serve); serve" &

for name in "$head" "${nodes[@]}"; do
    until [[ -s $private/$name.address ]]; do
        if [[ -e $private/$name.ended ]] || ! kill -0 $! 2>/dev/null || ((SECONDS > 600)); then
            echo "The node $name did not start. Fix it, or submit again with --exclude=$name" >&2
            exit 1
        fi
        sleep 1
    done
done

capsbench run "$@" --address "$(<"$private/$head.address")" &
run=$!

# On a signal, let the trials save checkpoints. SLURM requeues a pre-empted job (TERM) by itself.
# A job near its time limit (USR1) has to ask for that.
stop() { kill "$run" 2>/dev/null || true; wait "$run" || true; }
trap 'stop; exit 143' TERM
trap 'stop; scontrol requeue "$SLURM_JOB_ID"; exit 0' USR1
wait "$run"
