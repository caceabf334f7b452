#!/usr/bin/env bash
#SBATCH --nodes=2 --ntasks-per-node=2 --no-kill
# Runs each line of a file as a command, on whichever task is free: sbatch farm.sbatch FILE
# Submitted again, it runs only the lines that have not yet succeeded.
set -euo pipefail

srun --no-kill --kill-on-bad-exit=0 --wait=0 \
  muster map --items "$1" --log "$1.jsonl" --retries 1 --task-timeout 1h
