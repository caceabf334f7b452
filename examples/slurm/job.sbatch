#!/usr/bin/env bash
#SBATCH --nodes=2 --ntasks-per-node=2
# Counts the words in a directory that only the first node need see. From this directory: sbatch job.sbatch DIRECTORY
srun ./task.sh "$1"
