#!/bin/sh
# usage: dev/sanitized.sh VENV ARGUMENT...
# Runs Python with VENV's packages, and with the extension built under ASan and UBSan.
set -eu

packages=$("$1/bin/python" -c 'import sys; print(*(p for p in sys.path if "site-packages" in p), sep="\n")')
venv=build/sanitized/venv
"$1/bin/python" -m venv --clear --without-pip $venv
shift

# As a path and not a site, so that VENV's own tokenwire stays out.
site=$($venv/bin/python -c 'import site; print(site.getsitepackages()[0])')
echo "$packages" >"$site/packages.pth"
$venv/bin/python -m pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation \
    --ignore-installed -C build-dir=build/sanitized/cmake -C cmake.build-type=Debug \
    -C cmake.define.CMAKE_C_COMPILER=gcc -C cmake.define.TOKENWIRE_SANITIZE=address,undefined .

# ASan must find C++'s runtime as it starts, or the first exception in torch ends the process.
LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)" \
    ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 PYTHONMALLOC=malloc \
    exec $venv/bin/python "$@"
