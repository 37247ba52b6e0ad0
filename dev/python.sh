#!/bin/sh
# usage: dev/python.sh FOLDER VERSION VENV
# Creates an environment in FOLDER for another version of Python, such as 3.12 or "newest".
# It is conda-forge's build where micromamba is installed, since that build lacks some of the
# standard library. Otherwise it is the pythonVERSION that is on PATH.
set -eu

folder=$(realpath --canonicalize-missing "$1") # conda writes this path into what it installs
version=${2#newest}
rm -rf "$folder"
if command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge \
        "python${version:+=$version}" pip >/dev/null
elif [ -n "$version" ] && command -v "python$version" >/dev/null; then
    PYENV_VERSION=$version "python$version" -m venv "$folder" # pyenv runs only a selected version
else
    echo "The tests on Python $2 need micromamba${version:+, or python$version on PATH}." >&2
    exit 1
fi

# PyTorch depends on 3 GB of NVIDIA's libraries, which are the same for every Python. VENV has them
# already, and pip does not download what it finds linked here.
site=$("$folder/bin/python" -c 'import site; print(site.getsitepackages()[0])')
shared=$("$3/bin/python" -c 'import importlib.metadata as m; print(m.distribution("torch").locate_file(""))')
find "$shared" -maxdepth 1 -name 'nvidia*' -exec cp --recursive --symbolic-link -t "$site" {} +
