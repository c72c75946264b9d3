#!/bin/sh
# Runs clusters/plain across two network namespaces with no route out, and lists every address that
# any process tried to reach. Only the head sees the data. Needs root, ip, unshare and strace.
set -eu
if [ "${1:-}" != inside ]; then exec unshare --net --mount --pid --kill-child --mount-proc "$0" inside; fi
recipe=$(cd "$(dirname "$0")/../clusters/plain" && pwd)/node.sh
cd "$(mktemp -d)"
mkdir -p /run/netns && mount -t tmpfs none /run/netns
ip netns add second
ip link add head type veth peer name second netns second
ip addr add 10.77.0.1/24 dev head && ip link set head up && ip link set lo up
ip -n second addr add 10.77.0.2/24 dev second && ip -n second link set second up
ip -n second link set lo up

capsbench simulate ivus40 --to data
cat >study.yaml <<END
data: data
split: {folds: 2, test: {patients: 2}}
train: {steps: 600, size: 16, batch: 2}
methods: {net: {model: unet_res, widths: [3, 4]}}
END
trace="strace -f --seccomp-bpf -s0 -e trace=connect,sendto,sendmsg,sendmmsg -o"
until_up() { until [ -s "$1" ]; do sleep 1; done; }

$trace head.trace "$recipe" token 10.77.0.1 --cpus 1 --jobs-port 8265 >head.up &
until_up head.up
ip netns exec second sh -c "mount -t tmpfs none data && exec $trace second.trace \
    '$recipe' token 10.77.0.2 --cpus 1 --join 10.77.0.1:6379" >second.up &
until_up second.up

export RAY_AUTH_TOKEN_PATH="$PWD/token"
$trace run.trace capsbench run study.yaml --address 10.77.0.1:6379 --no-estimate >/dev/null
$trace job.trace capsbench run study.yaml --address http://127.0.0.1:8265 --no-estimate \
    --workers 2 --out team | grep finished
echo "Trained on:" && grep -ho '"place": "[^"]*"' runs/_store/*/trial.json | sort -u
echo "Reached for:"
grep -hE '(connect|send[a-z]*)\(' ./*.trace |
    sed -nE 's/.*port=htons\(([0-9]+)\).*(inet_addr\(|AF_INET6, )"([^"]+)".*/\3 \1/p' |
    awk '{ print $1, ($2 < 1024 ? "port " $2 : "") }' | sort | uniq -c
# Every process that was started here ends with this PID namespace.
