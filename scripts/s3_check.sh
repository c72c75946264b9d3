#!/bin/bash
# Uses a real S3 server for racing claims, two runs that share a bucket, and a run that is killed.
# Needs root, and capsbench and SeaweedFS's weed on the PATH.
set -euo pipefail
. "$(dirname "$0")/isolated.sh"
export AWS_ACCESS_KEY_ID=check AWS_SECRET_ACCESS_KEY=$RANDOM$RANDOM AWS_EC2_METADATA_DISABLED=true
query='?endpoint_override=127.0.0.1:8333&scheme=http&region=us-east-1'

mkdir volumes
weed server -ip 127.0.0.1 -dir volumes -s3 -master.telemetry=false -master.volumeSizeLimitMB 64 \
    -volume.max 20 >server.log 2>&1 &
eventually python -c "
from pyarrow.fs import FileSystem
system, _ = FileSystem.from_uri('s3://lab$query&allow_bucket_creation=true')
system.create_dir('lab')
system.open_output_stream('lab/ready').close()"

python - "s3://lab/race$query" <<END || fail "several runs got the same claim"
import sys
from concurrent.futures import ThreadPoolExecutor
from capsbench.store import formats
from capsbench.store.location import locate
from capsbench.store.work import Claim, Work

work = Work(locate(sys.argv[1]))
claims = [Claim.of_this_process(str(run), "", "") for run in range(8)]
with ThreadPoolExecutor(len(claims)) as pool:
    for trial in range(100):
        if trial % 2:
            # That of a run that died long ago.
            formats.write_json(work.path / f"{trial}.claim.json", claims[0]._asdict())
        holders = list(pool.map(work.claim, [str(trial)] * len(claims), claims))
        assert holders.count(None) == 1, (trial, holders)
END

write_study
run() { exec capsbench run study.yaml --out "s3://lab/$1$query" --gpus 0 --no-estimate; }

run shared >one.log 2>&1 &
one=$!
(run shared) >other.log 2>&1 && wait $one || fail "a run that shared the bucket failed" one.log other.log
trained=$(cat one.log other.log | grep -c 'finished in')
((trained == 4)) || fail "two runs trained four trials $trained times" one.log other.log

run killed >killed.log 2>&1 &
disown
eventually sh -c "echo fs.ls /buckets/lab/killed/_work | weed shell -master 127.0.0.1:9333 | grep checkpoint"
python -c "
import psutil
run = psutil.Process($!)
for process in [*run.children(recursive=True), run]:
    process.kill()"
(run killed) >again.log 2>&1 || fail "the killed run did not finish" again.log
require_resumed_and_equal "s3://lab/killed/study$query" "s3://lab/shared/study$query"

echo "OK with SeaweedFS $(weed version 2>/dev/null | awk 'NR == 1 { print $3 }'): one winner in each of" \
    "100 races, each trial trained once by two runs, and equal results after a kill"
