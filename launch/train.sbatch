#!/usr/bin/env bash
#SBATCH --job-name=dgd-mpi
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
#
# usage: sbatch --ntasks N --time T [sbatch flags] launch/train.sbatch [train flags]
#
# One training job. Two minutes before its time limit it writes a checkpoint and requeues itself, and later resumes.
# Before submitting, activate the environment in which dgd_mpi is installed.
# SLURM runs a copy of this file, so it cannot source common.sh.
#
#   DGD_MPI_LAUNCHER   mpiexec (the default), "srun --mpi=pmi2" for MPICH, or "srun --mpi=pmix" for Open MPI
#   DGD_MPI_RANKS      the number of the job's tasks to use (default: all)
#   DGD_MPI_REQUEUES   the maximum number of requeues (default: 20)
set -eo pipefail

interrupted_status=75
restart_count=${SLURM_RESTART_COUNT:-0}
read -ra launcher <<<"${DGD_MPI_LAUNCHER:-mpiexec}"
# srun terminates the other ranks 15 s after the first exits. With -K it would kill ranks that are already exiting,
# and report the kill instead of their exit status.
export SLURM_KILL_BAD_EXIT=0 SLURM_WAIT=15

# A later --out among the user's flags overrides this one.
flags=(--out "runs/slurm-${SLURM_JOB_ID:?submit this script with sbatch}" "$@")
if ((restart_count)); then flags+=(--resume); fi
# One task of an array has the id of the array itself, with which scontrol would requeue all tasks.
job_id=$SLURM_JOB_ID
if [[ $SLURM_ARRAY_JOB_ID ]]; then job_id=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID; fi
rank_count=${DGD_MPI_RANKS:-${SLURM_NTASKS:-$SLURM_JOB_NUM_NODES}}

# The shell runs a trap only between commands or in `wait`, so the launcher runs in the background.
trap 'kill -USR1 $! 2>/dev/null || true' USR1
"${launcher[@]}" -n "$rank_count" python3 -P -m dgd_mpi.train "${flags[@]}" &
while kill -0 $! 2>/dev/null; do wait $! || true; done
exit_status=0
wait $! || exit_status=$?

if ((exit_status == interrupted_status)); then
    if ((restart_count < ${DGD_MPI_REQUEUES:-20})); then
        echo "Requeueing job $job_id"
        scontrol requeue "$job_id"
    else
        echo "Job $job_id has been requeued $restart_count times; submit it again with --resume and its --out" >&2
    fi
fi
exit "$exit_status"
