#!/bin/sh
# Creates or updates a virtual environment in which an unedited SGLang serves on the CPU.
# PYTHON names the interpreter for a new environment (default: python3).
set -eu

dev=$(dirname "$0")
if [ $# -ne 2 ] || [ ! -f "$dev/requirements/sglang-$2.txt" ]; then
    echo "usage: $0 VENV RELEASE" >&2
    echo "releases:" $(basename -s .txt "$dev"/requirements/sglang-*.txt | cut -d- -f2) >&2
    exit 2
fi
venv=$1
release=$2

step() {
    echo "[$venv] $1"
    shift
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-warn-conflicts "$@"
}

echo "This target needs SGLang $release, and will now install it with pip into $venv."
[ -x "$venv/bin/pip" ] || "${PYTHON:-python3}" -m venv "$venv"

step "1/5 build and test tools" -r "$dev/requirements/tools.txt"
step "2/5 PyTorch and SGLang's other imports (6 GB and some minutes, the first time)" \
    -r "$dev/requirements/sglang-$release.txt"
step "3/5 SGLang $release, and real vocabularies" --no-deps "sglang==$release" \
    -r "$dev/requirements/vocabularies.txt"
step "4/5 placeholder for SGLang's GPU kernels" "$dev/placeholder/"
step "5/5 uvicorn's other HTTP parsers" --no-deps --upgrade --target "$venv/http-parsers" \
    -r "$dev/requirements/http-parsers.txt"
