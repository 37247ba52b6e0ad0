#!/bin/sh
# Runs the three programs of the folder $1 as a ring, once in each transport.
set -eu

programs=$1
sockets=$(mktemp -d)
trap 'rm -rf "$sockets"' EXIT

ring() {
    echo "$1:"
    shift
    env "$@" "$programs/scheduler" "ipc://$sockets/scheduler" "ipc://$sockets/detokenizer" &
    scheduler=$!
    env "$@" "$programs/detokenizer" "ipc://$sockets/detokenizer" "ipc://$sockets/tokenizer" &
    detokenizer=$!
    env "$@" "$programs/tokenizer" "ipc://$sockets/tokenizer" "ipc://$sockets/scheduler"
    wait $scheduler
    wait $detokenizer
}

ring pickle SGLANG_USE_PICKLE_IPC=1
ring msgpack SGLANG_USE_PICKLE_IPC=0 TOKENWIRE=off
ring native SGLANG_USE_PICKLE_IPC=0 TOKENWIRE=native
