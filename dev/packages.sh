#!/bin/sh
# Installs the system packages that the C library, the tests and the benchmarks need, and any
# that the arguments name.
set -eu

packages="build-essential cmake pkg-config libzmq3-dev libjansson-dev libcmocka-dev libmsgpack-dev
          curl jq iproute2 spin strace $*"

missing=
for package in $packages; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
        missing="$missing $package"
done
[ -n "$missing" ] || exit 0

if ! command -v apt-get >/dev/null; then
    echo "This is not Debian or Ubuntu, so these are assumed to be there: $packages" >&2
    exit 0
fi
sudo=$([ "$(id -u)" = 0 ] || echo sudo)
echo "This target needs system packages, and will now run: ${sudo:+sudo }apt-get install$missing"
$sudo apt-get update -qq
# shellcheck disable=SC2086
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $missing >/dev/null
