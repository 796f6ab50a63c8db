#!/usr/bin/env bash
# usage: launch/local.sh [-n N] [train flags]
#
# Train on N ranks of this machine (default: one per core, from 2 to 8).
# The first call installs dgd_mpi and MPICH in .venv-local.
set -eo pipefail
# shellcheck source=launch/common.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/common.sh"

parse_arguments "$@"
activate_environment local mpich
train_command=(python -P -m dgd_mpi.train "${flags[@]}")

if has_help_flag "$@"; then
    print_usage && echo
    exec "${train_command[@]}"
elif [[ -z $rank_count ]] && has_flag --simulate "$@"; then
    exec "${train_command[@]}"
elif [[ -z $rank_count ]]; then
    core_count=$(python -P -c 'from dgd_mpi.utils.threads import get_usable_cores; print(len(get_usable_cores()))')
    rank_count=$((core_count < 2 ? 2 : core_count > 8 ? 8 : core_count))
fi
# Disable cross-memory attach: in a container that forbids it, MPICH would lose large messages.
export MPIR_CVAR_CH4_CMA_ENABLE=${MPIR_CVAR_CH4_CMA_ENABLE:-0}
exec mpiexec -launcher fork -hosts localhost -n "$rank_count" "${train_command[@]}"
