# For the checks that start real servers: `. isolated.sh` runs the script again, in namespaces with
# no route out. Its processes, network and files all vanish when it ends. Needs root.
if [ -z "${CAPSBENCH_ISOLATED:-}" ]; then
    work=$(mktemp -d /tmp/check-XXXXXX)
    trap 'rm -rf "$work"' EXIT
    CAPSBENCH_ISOLATED=$work unshare --net --mount --uts --pid --kill-child --mount-proc "$0" "$@"
    exit
fi
repository=$(cd "$(dirname "$0")/.." && pwd)
cd "$CAPSBENCH_ISOLATED"
export TMPDIR=$PWD
ip link set lo up

# fail WHY [LOG...]
fail() {
    [ $# = 1 ] || tail -n 30 "${@:2}" >&2
    echo "FAILED: $1"
    exit 1
}

eventually() {
    local deadline=$((SECONDS + 600))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || fail "waited in vain for: $*" ./*.log
        sleep 0.5
    done
}

# Four small trials, each of which takes about 20 s and little processor time.
write_study() {
    capsbench simulate ivus40 --to data >/dev/null 2>&1
    cat >slow.py <<END
import time, torch

def net(classes):
    return torch.nn.Conv2d(1, classes, 3, padding=1)

def wait(image, mask):
    time.sleep(0.2)
    return image, mask
END
    cat >study.yaml <<END
data: data
split: {folds: 4, test: {patients: 2}}
train: {steps: 100, size: 16, batch: 1, checkpoint_seconds: 2, augment: {custom: slow:wait}}
methods: {net: {model: slow:net}}
END
}

# require_resumed_and_equal RESULTS UNDISTURBED_RESULTS
require_resumed_and_equal() {
    python - "$@" <<END || fail "$1 did not resume, or differs from $2"
import sys
from capsbench.store.location import locate
from capsbench.store.results import Results

one, other = (Results.open(locate(name)) for name in sys.argv[1:])
assert one.folds["resumed"].max() > 0 and len(one.frames) > 0
assert one.frames.equals(other.frames) and one.history.equals(other.history)
END
}
