#!/usr/bin/env bash
# usage: tests/system/run.sh [--install-only | --no-install] [pytest flags]
#
# Test dgd_mpi on real ssh hosts, a real Docker engine and a real SLURM cluster, all on this machine. It requires root,
# Debian 12 and micromamba, installs its other dependencies, and fails if one of those services cannot start.
# --install-only creates the environments and runs no test. --no-install reuses the environments of the previous call.
#
#   DGD_MPI_BEDS   the directory for downloads, environments and test output (default: /var/tmp/dgd-mpi-beds)
set -eo pipefail
# shellcheck source=launch/common.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/../../launch/common.sh"

((EUID == 0)) || die "the system tests require root, to create namespaces; launch/test.sh runs the other tests"
export DGD_MPI_BEDS=${DGD_MPI_BEDS:-/var/tmp/dgd-mpi-beds}
tests_directory=$repository_root/tests/system
cache_directory=$DGD_MPI_BEDS/cache  # persists between runs
work_directory=$DGD_MPI_BEDS/work  # recreated by each installation

build_base_image() {
    local root=$work_directory/base log=$work_directory/debootstrap.log archive=$work_directory/base.tar
    debootstrap --variant=minbase --include=python3-venv bookworm "$root" >"$log" 2>&1 || { tail "$log" && return 1; }
    tar -C "$root" --exclude ./var/cache/apt/archives --exclude ./var/lib/apt/lists -cf "$archive" .
    mv "$archive" "$cache_directory/base.tar"
}

# create_environment_with_pip NAME REQUIREMENT: create the environment NAME outside the repository, as a user would.
create_environment_with_pip() {
    python -m venv --without-pip "$work_directory/$1"
    python -m pip --python "$work_directory/$1/bin/python" install --quiet --no-compile "$2"
}

# install_with_uv NAME UV_ARGUMENTS...: install wheels in the environment NAME, creating it if necessary.
install_with_uv() {
    local environment=$work_directory/$1
    [[ -d $environment ]] || python -m venv --without-pip "$environment"
    uv pip install --quiet --only-binary :all: --python "$environment/bin/python" "${@:2}"
}

# run_isolated NAME PYTEST_ARGUMENTS...: run pytest with NAME as its temporary directory. Socket paths need a short NAME.
# The namespaces isolate the run from the network, and remove every daemon, link and mount when this script exits.
# The shell remains as their PID 1, to reap orphaned processes.
run_isolated() {
    setpriv --pdeathsig KILL unshare --net --ipc --mount-proc --pid --fork --kill-child bash -ec '
        ip link set lo up
        mount -t tmpfs shm /dev/shm
        "$@" || exit' system-tests \
        python -m pytest -c "$repository_root/pyproject.toml" -p no:cacheprovider --basetemp "$work_directory/$1" \
        --timeout 600 -rP --durations 5 "${@:2}" 8>&-
}

install_environments() {
    local wheel base_image_pid=''
    rm -rf --one-file-system "$work_directory"
    mkdir "$work_directory"
    cd "$work_directory"
    if [[ ! -f $cache_directory/base.tar ]]; then
        # A private mount namespace removes debootstrap's mounts when it exits, even on failure.
        export cache_directory work_directory && export -f build_base_image
        unshare --mount bash -ec build_base_image &
        base_image_pid=$!
    fi
    if [[ ! -x $cache_directory/compose/bin/docker-compose ]]; then
        rm -rf "$cache_directory/compose"
        micromamba create --quiet --yes --prefix "$cache_directory/compose" --override-channels --channel conda-forge \
            docker-compose
    fi
    python -m pip wheel --quiet --no-deps --wheel-dir dist "$repository_root"
    wheel=$(echo "$work_directory"/dist/*.whl)
    create_environment_with_pip mpich "${wheel}[mpich,plot]"
    create_environment_with_pip openmpi "dgd-mpi[openmpi] @ git+file://localhost${repository_root// /%20}"
    install_with_uv site "$wheel"
    # Intel MPI is available only for x86-64.
    if [[ $(uname -m) == x86_64 ]]; then install_with_uv intel "$wheel" impi-rt; fi
    install_with_uv lowest --resolution lowest-direct --requirements "$repository_root/pyproject.toml" \
        --extra formats --extra mpich --extra plot --extra sklearn
    install_with_uv lowest --no-deps "$wheel"
    python -m pip download --quiet --dest wheels --only-binary :all: --python-version 3.11 "${wheel}[mpich]" hatchling
    if [[ $base_image_pid ]]; then wait "$base_image_pid"; fi
    echo "Installed the environments of the system tests in $SECONDS s"
}

# start_group NAME PYTEST_ARGUMENTS...: start `run_isolated` in the background, without the tests marked exclusive.
start_group() {
    run_isolated "$@" -m "not exclusive" >"$1.log" 2>&1 &
    group_pids[$1]=$!
}

mode=''
if [[ $1 == --install-only || $1 == --no-install ]]; then mode=$1 && shift; fi
"$tests_directory/packages.sh"
activate_test_environment
mkdir -p "$cache_directory"
exec 8>"$cache_directory/lock"
flock --wait 900 8 || die "another run of the system tests is using $DGD_MPI_BEDS"
if [[ $mode != --no-install ]]; then install_environments; fi
if [[ $mode == --install-only ]]; then exit; fi
cd "$work_directory"

if (($#)); then
    run_isolated t "$tests_directory" "$@"
    exit
fi
# Each group often waits for a scheduler, a daemon or one busy process, so the three run concurrently.
declare -A group_pids
slurm_tests=("$tests_directory/test_slurm.py")
install_tests=("$tests_directory/test_docker.py" "$tests_directory/test_installs.py")
start_group s "${slurm_tests[@]}"
start_group i "${install_tests[@]}"
start_group t "$tests_directory" "${slurm_tests[@]/#/--ignore=}" "${install_tests[@]/#/--ignore=}"
exit_status=0
for group_name in "${!group_pids[@]}"; do
    wait "${group_pids[$group_name]}" || exit_status=$?
    cat "$group_name.log"
done
run_isolated x "$tests_directory" -m exclusive || exit_status=$?
((exit_status == 0))
