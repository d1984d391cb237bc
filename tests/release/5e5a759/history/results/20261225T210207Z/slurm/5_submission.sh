#!/bin/bash

# Parameters
#SBATCH --chdir=/srv/recorded
#SBATCH --exclusive
#SBATCH --export=ALL
#SBATCH --job-name=rcclab-pinned
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --open-mode=append
#SBATCH --output=/srv/recorded/history/results/20261225T210207Z/slurm/%j_0_log.out
#SBATCH --signal=B:URG@90
#SBATCH --time=1:00:00

# setup
cd /srv/recorded/history/results/20261225T210207Z/slurm

# command
export SUBMITIT_EXECUTOR=slurm
/srv/venv/bin/python3 -u -m submitit.core._submit /srv/recorded/history/results/20261225T210207Z/slurm
