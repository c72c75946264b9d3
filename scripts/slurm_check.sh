#!/bin/bash
# Submits clusters/slurm/study.sbatch to a real SLURM: two nodes with two pretend GPUs each, in
# network namespaces. Needs root, capsbench on the PATH, and Debian's slurmctld, slurmd and munge.
set -euo pipefail
. "$(dirname "$0")/isolated.sh"
export SLURM_CONF=$PWD/slurm.conf CAPSBENCH_FAKE_GPUS=1

start_slurm() {
    cat >slurm.conf <<END
ClusterName=check
SlurmctldHost=control(10.77.0.254)
AuthInfo=socket=$PWD/munge.socket,cred_expire=10
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool-%n
SlurmctldPidFile=$PWD/control.pid
SlurmdPidFile=$PWD/%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=sched_interval=2,batch_sched_delay=0
GresTypes=gpu
NodeName=node[1-2] CPUs=4 RealMemory=16000 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES DefMemPerCPU=2000
END
    echo "Name=gpu File=$PWD/gpu[0-1]" >gres.conf
    echo CgroupPlugin=cgroup/v1 >cgroup.conf
    mknod gpu0 c 1 3 && mknod gpu1 c 1 5
    mount -t tmpfs none /run
    hostname control
    printf '127.0.0.1 localhost\n10.77.0.254 control\n10.77.0.1 node1\n10.77.0.2 node2\n' >hosts
    mount --bind hosts /etc/hosts
    ip link add switch up type bridge && ip addr add 10.77.0.254/24 dev switch
    mungekey --create --keyfile munge.key
    munged --force --key-file munge.key --socket "$PWD/munge.socket" --pid-file munge.pid \
        --log-file "$PWD/munge.log" --seed-file munge.seed 2>/dev/null
    slurmctld -D >control.log 2>&1 &
    for number in 1 2; do
        local node=node$number
        ip netns add $node
        ip link add $node up master switch type veth peer name eth0 netns $node
        ip -n $node addr add 10.77.0.$number/24 dev eth0
        ip -n $node link set eth0 up && ip -n $node link set lo up
        # As on Debian and Ubuntu, a node's own name stands for 127.0.1.1.
        sed "s/.* $node/127.0.1.1 $node/" hosts >$node.hosts
        ip netns exec $node unshare --uts sh -c \
            "hostname $node && mount --bind $node.hosts /etc/hosts && exec slurmd -D" \
            >$node.log 2>&1 &
    done
    eventually is_idle
}

is_idle() { [[ $(sinfo --noheader --format='%D %t') == "2 idle" && -z $(squeue --noheader) ]]; }

# submit NAME OUT OPTION... The options replace the template's own lines for resources.
submit() {
    grep -vE '^#SBATCH --(gpus-per-node|cpus-per-task|mem)=' \
        "$repository/clusters/slurm/study.sbatch" >study.sbatch
    job=$(sbatch --parsable --output="$1.log" "${@:3}" study.sbatch study.yaml --out "$2" --no-estimate)
}

# require_end STATE NAME
require_end() {
    eventually is_idle
    scontrol show job "$job" | grep -q "JobState=$1" || fail "the job '$2' is not $1" "$2.log"
    [[ -z $(compgen -G '.capsbench-job-*') ]] || fail "the job '$2' left its token behind"
    ! pgrep -f 'raylet|gcs_server' >/dev/null || fail "the job '$2' left Ray running"
}

# require_share OPTIONS CORES MEMORY. The study is finished, so only its nodes are started.
require_share() {
    rm -f share.log && submit share first $1 && require_end COMPLETED share
    [[ $(grep -cE "^Starting node.* --cpus $2 --gpus 2$3$" share.log) == 2 ]] ||
        fail "with $1, the nodes got other resources" share.log
}

start_slurm
write_study
usual="--gpus-per-node=2 --cpus-per-task=2 --mem=6000"

submit first first $usual && require_end COMPLETED first
places=$(grep -ho '"place": "[^"]*"' first/_store/*/trial.json | sort -u | wc -l)
((places == 4)) || fail "four trials used $places of four GPUs" first.log

submit requeued requeued $usual
eventually compgen -G 'requeued/_work/*.checkpoint.*'
scancel --batch --signal=USR1 "$job"
require_end COMPLETED requeued
scontrol show job "$job" | grep -q Restarts=1 || fail "the job was not requeued" requeued.log
require_resumed_and_equal requeued/study first/study

require_share "--gpus-per-node=2 --cpus-per-task=3 --mem-per-cpu=1500" 3 " --memory-gb 4500e-3"
require_share "--gres=gpu:2 --exclusive --mem=0" 4 ""
require_share "--gpus=4 --cpus-per-gpu=2 --mem-per-gpu=2500" 4 " --memory-gb 5000e-3"
require_share "--gpus-per-task=2" 1 " --memory-gb 2000e-3"

mkdir broken
cat >broken/capsbench <<END
#!/bin/sh
[ "\$SLURMD_NODENAME" != node2 ] && exec $(command -v capsbench) "\$@"
END
chmod +x broken/capsbench
PATH=$PWD/broken:$PATH submit broken unused $usual && require_end FAILED broken
grep -q "The node node2 did not start" broken.log || fail "the broken node is not named" broken.log

echo "OK with $(sinfo --version): a trial on each of 4 GPUs, equal results after a requeue," \
    "5 ways to ask for resources, and a node that fails to start"
