#!/usr/bin/env bash
# Rank 2 of a job whose other ranks are beside_shell.py.
set -eu
[[ $MUSTER_RANK == 2 ]] || exec python3 beside_shell.py
muster barrier ready
muster allreduce --name sums 1 2
muster reduce --op mean 5
muster reduce-scatter 1 2 3
muster allgather --json shell
muster scatter --root 2 a b c
printf '!!' >array
muster allreduce --file array --dtype uint8
muster allgather --file array --dtype uint8 --out joined
muster broadcast --root 2 --file array
echo "$(cat array) $(cat joined)"
muster send 0 hello
muster send 1 hello
muster recv --json 0
muster recv --json 1
muster allgather --json --world "$(muster split all --key=-2)" 2
muster barrier
