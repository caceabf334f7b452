#!/usr/bin/env bash
#SBATCH --nodes=2 --ntasks-per-node=2
srun python3 sweep.py
