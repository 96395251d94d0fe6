#!/bin/bash
# Usage: sbatch [--ntasks N ...] deploy/gram.sbatch --store features.zarr [dpmk gram's options]
#
# Runs one Gram job on a private TLS cluster that lives in this allocation: a worker for each task,
# and the scheduler and the client on the first node. Submit it from a folder that all nodes share,
# with dpmk on PATH. Outside the checkout, set DPMK_DEPLOY to this folder. Resubmit to resume.
#SBATCH --job-name=dpmk-gram
#SBATCH --ntasks=4
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=2G
#SBATCH --time=04:00:00
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

deploy=${DPMK_DEPLOY:-$SLURM_SUBMIT_DIR/deploy}
if [[ ! -x $deploy/with-tls ]]; then
    echo "There is no $deploy/with-tls. Set DPMK_DEPLOY to dpmk's deploy folder." >&2
    exit 1
fi
threads=${SLURM_CPUS_PER_TASK:-1}
memory=auto
if [[ ${SLURM_MEM_PER_CPU:-0} -gt 0 ]]; then
    memory=$((SLURM_MEM_PER_CPU * threads))MiB
fi
# Set DPMK_INTERFACE (ib0, say) where the nodes should not talk over their default network.
network=(--protocol tls ${DPMK_INTERFACE:+--interface "$DPMK_INTERFACE"})

private=$(mktemp -d "$PWD/.dpmk-cluster-$SLURM_JOB_ID-XXXXXX")
stop() {
    # The scheduler takes its workers with it. Only if they linger is their step cancelled.
    kill "${scheduler:-}" 2>/dev/null || true
    for _ in {1..50}; do
        kill -0 "${workers:-}" 2>/dev/null || break
        sleep 0.2
    done
    kill "${workers:-}" 2>/dev/null || true
    wait
    rm -r "$private"
}
trap stop EXIT

"$deploy/make-certificates" "$private" 90
secured=("$deploy/with-tls" "$private")
scheduler_file=(--scheduler-file "$private/scheduler.json")
export DASK_LOGGING__DISTRIBUTED=${DASK_LOGGING__DISTRIBUTED:-warning}

"${secured[@]}" dask scheduler "${scheduler_file[@]}" "${network[@]}" --port 0 &
scheduler=$!
# Neither a lost worker nor its node should end the others.
srun --cpus-per-task "$threads" --kill-on-bad-exit=0 --wait=0 --no-kill \
    "${secured[@]}" dask worker "${scheduler_file[@]}" "${network[@]}" \
    --nworkers 1 --nthreads "$threads" --memory-limit "$memory" &
workers=$!

"${secured[@]}" dpmk gram "${scheduler_file[@]}" --wait-for-workers "${SLURM_NTASKS:-1}" "$@"
