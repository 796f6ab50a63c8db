#!/usr/bin/env bash
#SBATCH --job-name=dgd-mpi-sweep
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
#
# One task of the job array that launch/sweep.sh submits. Arguments: TRAIN_SBATCH OUT N,N,... ROWS [train flags]
# The array has one task per rank count N. If ROWS is not empty, a second task per N uses ROWS rows in total.
set -eo pipefail

train_script=$1 output_directory=$2 total_row_count=$4
IFS=, read -ra rank_counts <<<"$3"
export DGD_MPI_RANKS=${rank_counts[SLURM_ARRAY_TASK_ID % ${#rank_counts[@]}]}
if ((SLURM_ARRAY_TASK_ID < ${#rank_counts[@]})); then
    exec bash "$train_script" "${@:5}" --out "$output_directory/ranks-$DGD_MPI_RANKS"
fi
exec bash "$train_script" "${@:5}" --samples-per-agent $((total_row_count / DGD_MPI_RANKS)) \
    --out "$output_directory/shared-$DGD_MPI_RANKS"
