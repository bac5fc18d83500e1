#!/usr/bin/env bash
# One run on a Ray cluster that lasts as long as the allocation. The store must be on a disk that all nodes see:
#   sbatch scripts/slurm_ray.sh bench.yaml --store /shared/bench
#SBATCH --job-name=tab-bench-ray
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=64G
#SBATCH --time=12:00:00
#SBATCH --signal=B:TERM@60
# Without this, one failed node ends the whole allocation.
#SBATCH --no-kill
##SBATCH --gpus-per-node=1
set -euo pipefail

head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
port=$((20000 + SLURM_JOB_ID % 10000))
RAY_AUTH_TOKEN=$(python -c "import secrets; print(secrets.token_hex(32))")
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

# Ray would count all of each machine, so it is told what Slurm has allotted. A tenth of the memory is left for Ray itself.
node=(ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}"
  --memory=$((SLURM_MEM_PER_NODE * 1048576 * 9 / 10)) --object-store-memory=200000000)
step=(srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --ntasks-per-node=1 --no-kill --kill-on-bad-exit=0)

"${step[@]}" --nodes=1 --ntasks=1 --nodelist="$head" "${node[@]}" --head --port="$port" --include-dashboard=false &
timeout 300 bash -c 'until (: > "/dev/tcp/$0/$1") 2> /dev/null; do sleep 1; done' "$head" "$port"
if ((others = SLURM_JOB_NUM_NODES - 1)); then
  "${step[@]}" --nodes="$others" --ntasks="$others" --exclude="$head" "${node[@]}" --address="$head:$port" &
fi
timeout 300 python - "$head:$port" "$SLURM_JOB_NUM_NODES" << 'WAIT'
import sys, time, ray
ray.init(sys.argv[1])
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]):
    time.sleep(1)
WAIT

# Slurm ends the nodes when this ends.
exec tab-bench run "$@" --ray "$head:$port"
