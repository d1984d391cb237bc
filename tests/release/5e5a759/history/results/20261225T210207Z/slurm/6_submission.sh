#!/bin/bash

# Parameters
#SBATCH --chdir=/srv/recorded
#SBATCH --dependency=afterany:5
#SBATCH --export=ALL
#SBATCH --job-name=rcclab-pinned-gate
#SBATCH --kill-on-invalid-dep=yes
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --open-mode=append
#SBATCH --output=/srv/recorded/history/results/20261225T210207Z/slurm/%j_0_log.out
#SBATCH --signal=B:URG@90
#SBATCH --time=0:15:00

# setup
cd /srv/recorded/history/results/20261225T210207Z/slurm

# command
export SUBMITIT_EXECUTOR=slurm
/srv/venv/bin/python3 -u -m submitit.core._submit /srv/recorded/history/results/20261225T210207Z/slurm
