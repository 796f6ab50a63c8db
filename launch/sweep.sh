#!/usr/bin/env bash
# usage: launch/sweep.sh OUT N,N,... [--total-samples ROWS] [sbatch flags] [-- train flags]
#
# Submit a SLURM job array that trains with each rank count N into OUT/ranks-N, and a final job that plots those runs
# in OUT/speedup.png. First activate the environment in which dgd_mpi and its plot extra are installed.
#
# A table gives strong scaling, and the synthetic problem weak scaling. With --total-samples the synthetic problem
# gives both: a second run for each N partitions ROWS rows among the ranks, in OUT/shared-N.
set -eo pipefail
# shellcheck source=launch/common.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/common.sh"

if (($# == 0)) || has_help_flag "$@"; then
    print_usage
    exit
fi
[[ $1 != -* && $2 ]] ||
    die "the first arguments must be an output directory and the rank counts, such as: sweep 1,2,4,8"
output_directory=$1 rank_count_list=$2
shift 2
total_row_count=''
if [[ ${1-} == --total-samples ]]; then
    [[ ${2-} =~ ^[1-9][0-9]{0,11}$ ]] || die "--total-samples must be a positive integer row count, not '${2-}'"
    total_row_count=$2
    shift 2
fi
sbatch_flags=()
while (($#)) && [[ $1 != -- ]]; do
    sbatch_flags+=("$1")
    shift
done
train_flags=("${@:2}")
if has_flag --out "${train_flags[@]}"; then
    die "each run is written to $output_directory/ranks-N; remove --out"
fi
if [[ $total_row_count ]] && has_flag --data "${train_flags[@]}"; then
    die "--data determines the row count; remove --total-samples"
fi

IFS=, read -ra rank_counts <<<"$rank_count_list"
max_rank_count=0 run_directories=()
for rank_count in "${rank_counts[@]}"; do
    validate_count "a rank count" "$rank_count"
    if has_flag "$output_directory/ranks-$rank_count" "${run_directories[@]}"; then
        die "the rank count $rank_count occurs twice in $rank_count_list"
    fi
    run_directories+=("$output_directory/ranks-$rank_count")
    max_rank_count=$((rank_count > max_rank_count ? rank_count : max_rank_count))
done
if [[ $total_row_count ]]; then
    ((total_row_count >= max_rank_count)) ||
        die "--total-samples $total_row_count is less than the largest rank count, $max_rank_count"
    for rank_count in "${rank_counts[@]}"; do run_directories+=("$output_directory/shared-$rank_count"); done
fi
python=$(get_active_python)
"$python" -c 'import matplotlib' 2>/dev/null || die "the plot requires matplotlib; install dgd_mpi's plot extra"

mkdir -p -- "$output_directory"
log_directory=${output_directory//%/%%}  # sbatch expands % in --output
# All tasks of an array get the same allocation. They run one at a time (%1), so that none affects another's timing.
array_job=$(sbatch --parsable --ntasks "$max_rank_count" --array "0-$((${#run_directories[@]} - 1))%1" \
    --output "$log_directory/task-%a.log" "${sbatch_flags[@]}" "$repository_root/launch/sweep.sbatch" \
    "$repository_root/launch/train.sbatch" "$output_directory" "$rank_count_list" "$total_row_count" \
    "${train_flags[@]}")
plot_job=$(sbatch --parsable --output "$log_directory/speedup.log" "${sbatch_flags[@]}" --ntasks 1 --nodes 1 \
    --dependency "afterok:${array_job%;*}" --kill-on-invalid-dep yes "$repository_root/launch/speedup.sbatch" \
    "$output_directory" "${run_directories[@]}")
echo "Submitted the array ${array_job%;*}, and job ${plot_job%;*} to plot $output_directory/speedup.png"
