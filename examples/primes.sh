#!/usr/bin/env bash
# Counts the primes below a limit that rank 0 picks. Run it as every rank: muster run -n 4 examples/primes.sh
set -euo pipefail

limit=$(muster broadcast $((100000 + RANDOM)))
found=$(seq 2 "$limit" | muster shard - | factor | awk 'NF == 2' | wc -l)
total=$(muster allreduce "$found")
echo "found $found of the $total primes up to $limit"

hosts=$(muster gather "$(uname -n)" | sort -u | xargs)
[[ -z $hosts ]] || echo "$(muster role size) ranks took part, on: $hosts"
