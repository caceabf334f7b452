#!/usr/bin/env bash
# Every task runs this. Rank 0 is the head, which hands out file names; the others are workers.
set -euo pipefail

# One task reads the source, and the copy spreads to each node's own disk.
data=${TMPDIR:-/tmp}/corpus.$SLURM_JOB_ID
muster once -- cp -r "$1" "$data"
muster broadcast --file "$data"

head=$(muster broadcast "$(muster address):$(muster port)")
files=0 words=0
if (($(muster role rank) == 0)); then
  python3 head.py "$head" "$data" &
  trap 'kill $!' EXIT
else
  while true; do
    name=$(curl --silent --fail --noproxy '*' --retry 5 --retry-connrefused "http://$head/")
    [[ -n $name ]] || break
    files=$((files + 1)) words=$((words + $(wc -w <"$data/$name")))
  done
fi

# The head waits here, and so goes on serving, until every worker is done.
totals=$(muster allreduce "{\"files\": $files, \"words\": $words}")
muster once --world node -- rm -r "$data"
muster once -- echo "$totals"
