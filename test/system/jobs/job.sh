#!/usr/bin/env bash
# The one job script that every scheduler runs, unchanged: job.sh DIRECTORY
# Each rank leaves there what it saw. The directory also travels in the data, so two jobs that met would show.
set -euo pipefail
results=$1

rank=$(muster role rank)
size=$(muster role size)
muster barrier start
sum=$(muster allreduce $((rank + 1)))
last=$(muster broadcast --root $((size - 1)) "$results/$rank")
hosts=$(hostname | muster allgather - | paste -sd ' ')
previous=$results/$rank
if ((size > 1)); then
  muster send $(((rank + 1) % size)) "$results/$rank"
  previous=$(muster recv $(((rank + size - 1) % size)))
fi
neighbours=$(muster allgather --world node "$rank" | paste -sd ' ')

printf '{"identity":%s,"sum":%s,"last":"%s","hosts":"%s","previous":"%s","neighbours":"%s"}\n' \
  "$(muster role --json)" "$sum" "$last" "$hosts" "$previous" "$neighbours" >"$results/$(muster role role).$rank.json"
