#!/bin/sh
# Names what the C library needs and this machine lacks. It installs nothing.
set -eu

missing=
debian=
lacks() {
    missing="${missing:+$missing, }$1"
    debian="$debian $2"
}

compiler=${CC:-cc}
command -v "${compiler%% *}" >/dev/null ||
    lacks "a C compiler" build-essential
command -v cmake >/dev/null || lacks "CMake 3.21" cmake
if command -v pkg-config >/dev/null; then
    pkg-config --exists libzmq || lacks "libzmq with its headers" libzmq3-dev
    pkg-config --exists 'jansson >= 2.14' || lacks "jansson 2.14 with its headers" libjansson-dev
else
    lacks "pkg-config, to find libzmq and jansson" "pkg-config libzmq3-dev libjansson-dev"
fi
[ -n "$missing" ] || exit 0

cat >&2 <<END
The C library needs what this machine lacks: $missing.
On Debian or Ubuntu: sudo apt-get install$debian
The Python package and the tokenwire command need only a compiler: pip install .
END
exit 1
