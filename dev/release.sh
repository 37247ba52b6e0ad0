#!/bin/sh
# usage: dev/release.sh FOLDER RELEASE VENV
# Creates an environment in FOLDER for another release of SGLang. It holds only that release and
# the packages whose pins differ. PyTorch, tokenwire and everything else come from VENV.
set -eu

folder=$1
release=$2
site_of() { "$1/bin/python" -c 'import site; print(site.getsitepackages()[0])'; }
install() {
    "$folder/bin/python" -m pip install --quiet --disable-pip-version-check --no-warn-conflicts \
        --no-compile "$@"
}

"$3/bin/python" -m venv --clear --without-pip "$folder"
echo "import site; site.addsitedir('$(site_of "$3")')" >"$(site_of "$folder")/shared.pth"
install -r "$(dirname "$0")/requirements/sglang-$release.txt"
install --no-deps "sglang==$release"
