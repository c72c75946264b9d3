#!/bin/sh
# Builds a wheel and uses it from an empty folder. It borrows the libraries of the Python given.
set -eu
python=$(cd "$(dirname "$1")" && pwd)/$(basename "$1")
root=$(cd "$(dirname "$0")/.." && pwd)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

"$python" -m pip wheel --quiet --no-deps --wheel-dir dist "$root"
"$python" -m venv --without-pip env
"$python" -m pip --python env/bin/python install --quiet --no-deps dist/*.whl
libraries='import sysconfig; print(sysconfig.get_path("purelib"))'
# A path file adds the folder without its own path files, so the checkout stays out of sight.
"$python" -c "$libraries" >"$(env/bin/python -c "$libraries")/libraries.pth"
PATH=$folder/env/bin:$PATH
python -c 'import capsbench, sys; assert capsbench.__file__.startswith(sys.prefix)'

capsbench studies | grep -q '^scarcity '
capsbench plan transfer --no-estimate | grep -q 'zero-shot'
capsbench studies scarcity --to mine.yaml
sed -e '/^preview:/,$d' -e '/^grid:/,/^$/d' -e '/^published/d' -e '/^baseline/d' -e '/capsnet:/d' \
    -e 's/match: capsnet/widths: [2, 2]/' -e 's/epochs: 200, size: 256/steps: 5, size: 8/' \
    -e 's/ivus20$/ivus40/' mine.yaml >small.yaml
capsbench run small.yaml --no-estimate >/dev/null
capsbench report runs/scarcity --to report.html
grep -q 'Trials: 5 of 5 finished' report.html
echo "The wheel works."
