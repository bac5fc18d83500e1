#!/usr/bin/env bash
# Independent runners on one store, which must be on a disk that all nodes see:
#   sbatch scripts/slurm_array.sh bench.yaml --store /shared/bench
# Each takes the jobs that no other has. Submit it again, or more of it, at any time.
#SBATCH --job-name=tab-bench
#SBATCH --array=0-7
#SBATCH --cpus-per-task=16
#SBATCH --mem=64G
#SBATCH --time=12:00:00
#SBATCH --signal=B:TERM@60
#SBATCH --requeue
##SBATCH --gpus-per-node=1
set -euo pipefail

# With exec, the signal a minute before the time limit reaches tab-bench, which writes its summaries and stops.
exec tab-bench run "$@"
