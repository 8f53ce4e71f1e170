#!/usr/bin/env bash
# Execute a command on a Ray cluster made of this job's nodes, and requeue until it is finished.
#
#   sbatch clusters/slurm.sbatch EXPERIMENT.toml RUN_DIR [options of cortex run]
#   sbatch clusters/slurm.sbatch resume RUN_DIR [options]
#   sbatch clusters/slurm.sbatch sweep EXPERIMENT.toml --vary KEY=A,B [options]
#   sbatch clusters/slurm.sbatch bench [options]
#
# It needs SLURM 22.05 or later, and the environment with cortex must be active. Options of sbatch
# override those below. The first node may be another after a requeue, so put the output directory
# on a shared file system.
#SBATCH --job-name=cortex
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

exec cortex slurm "$@"
