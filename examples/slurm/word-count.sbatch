#!/usr/bin/env bash
#SBATCH --nodes=2 --ntasks-per-node=2
# Prints the ten commonest words of a text that every node can read: sbatch word-count.sbatch FILE
set -euo pipefail

count_words() {
  set -euo pipefail
  export LC_ALL=C
  # Only rank 0 gets the totals, so the others print nothing.
  muster shard --file "$1" |
    tr -cs 'A-Za-z' '\n' |
    awk 'NF { counts[tolower($0)]++ } END { for (word in counts) print word "\t" counts[word] }' |
    muster reduce --by-key - |
    sort -k2,2nr -k1,1 |
    sed -n 1,10p
}

export -f count_words
srun bash -c 'count_words "$@"' - "$1"
