#!/usr/bin/env bash
# usage: launch/hosts.sh [--doctor] HOSTFILE [-n N] [flags]
#
# Run train or doctor over ssh on the hosts of HOSTFILE (default: one rank per slot). HOSTFILE may use the syntax of
# MPICH or of Open MPI, with either library. First activate the environment in which dgd_mpi is installed.
# DGD_MPI_LAUNCHER replaces `mpiexec`, and may include flags.
set -eo pipefail
# shellcheck source=launch/common.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/common.sh"

# parse_hostfile PATH: set $host_list to HOST:SLOTS,HOST:SLOTS,..., and $slot_count to the sum of the slots.
parse_hostfile() {
    local line line_number=0 host_slot_count
    local pattern='^[[:space:]]*([[:alnum:]][[:alnum:]._-]*)((:|[[:space:]]+slots=)([1-9][0-9]{0,4}))?[[:space:]]*$'
    [[ -r $1 && ! -d $1 ]] || die "cannot read the hostfile '$1'"
    host_list='' slot_count=0
    while IFS= read -r line || [[ $line ]]; do
        line_number=$((line_number + 1)) line=${line%%#*}
        [[ $line == *[![:space:]]* ]] || continue
        [[ $line =~ $pattern ]] ||
            die "$1, line $line_number: expected HOST, HOST:SLOTS or HOST slots=SLOTS, not '$line'"
        host_slot_count=${BASH_REMATCH[4]:-1}
        host_list+=${host_list:+,}${BASH_REMATCH[1]}:$host_slot_count
        slot_count=$((slot_count + host_slot_count))
    done <"$1"
    ((slot_count)) || die "the hostfile '$1' lists no hosts"
}

module=dgd_mpi.train
if [[ $1 == --doctor ]]; then
    module=dgd_mpi.doctor
    shift
fi
if (($# == 0)) || has_help_flag "$@"; then
    print_usage
    exit
fi
parse_hostfile "$1"
parse_arguments "${@:2}"
((${rank_count:=$slot_count} <= slot_count)) ||
    die "-n is $rank_count, but $1 has $slot_count slots; add hosts or slots"

python=$(get_active_python)
read -ra launcher <<<"${DGD_MPI_LAUNCHER:-mpiexec}"
# Open MPI finds its daemon on the remote hosts only if the launcher is called by its absolute path.
launcher_path=$(command -v "${launcher[0]}") ||
    die "cannot find ${launcher[0]}; load an MPI module or install the mpich extra"
launcher[0]=$launcher_path

if [[ $("$launcher_path" --version 2>&1) =~ Open\ MPI|OpenRTE ]]; then
    launcher+=(--host "$host_list")
    # By default Open MPI strips domains, and so treats gpu.a.example and gpu.b.example as one host.
    export OMPI_MCA_orte_keep_fqdn_hostnames=1  # version 4
    export PRTE_MCA_prte_keep_fqdn_hostnames=1 PMIX_MCA_pmix_keep_fqdn_hostnames=1  # version 5
    # Unlike MPICH, it forwards only the environment variables that -x names.
    for variable in $(compgen -e | grep -E '_THREADS$|^(OPENBLAS_.*|LD_LIBRARY_PATH|PYTHONPATH)$'); do
        launcher+=(-x "$variable")
    done
else
    # Intel MPI honours slot counts only in a machine file. It is unlinked once open, so it needs no clean-up.
    machine_file=$(mktemp)
    tr , '\n' <<<"$host_list" >"$machine_file"
    exec 9<"$machine_file"
    rm "$machine_file"
    launcher+=(-machinefile /dev/fd/9)
fi
exec "${launcher[@]}" -n "$rank_count" "$python" -P -m "$module" "${flags[@]}"
