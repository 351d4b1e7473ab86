#!/bin/bash
# One sweep on several nodes. Activate the environment that has `fgvc`, then:
#
#   export FGVC_STORAGE=postgresql://USER@HOST/DB
#   sbatch docs/sweep.slurm gamma --data.root /shared/CUB_200_2011 --out /shared/results
#
# Each node runs the same command, takes runs that no other has, and trains one on
# each of its GPUs. Submit it again after a time limit: it resumes.
#SBATCH --job-name=fgvc-sweep
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --mem=128G
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

if [ "${SLURM_NNODES:-1}" -gt 1 ]; then  # SQLite is not safe on a shared disk.
    set -- "$@" --storage "${FGVC_STORAGE:?several nodes need a PostgreSQL URL}"
fi

# A node that has finished must not end the others.
exec srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --kill-on-bad-exit=0 --wait=0 \
    fgvc sweep "$@"
