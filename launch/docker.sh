#!/usr/bin/env bash
# usage: launch/docker.sh [-n NODES] [train flags]
#
# Build the image, train across NODES containers (default: 3) on a private network, and remove them.
# Only the current directory is mounted, so --data and --out must be relative paths inside it.
#
#   DGD_MPI_RANKS_PER_NODE   default: 1
#   DGD_MPI_BASE_IMAGE       any image with Python 3.11 or newer and its venv module
#   DGD_MPI_USER             the UID:GID that the ranks run as (default: yours)
#   DGD_MPI_GPU              1 installs PyTorch and gives the containers the GPUs, for --device cuda
set -eo pipefail
# shellcheck source=launch/common.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/common.sh"

if has_help_flag "$@"; then
    print_usage
    exit
fi
parse_arguments "$@"
node_count=${rank_count:-3}
validate_count DGD_MPI_RANKS_PER_NODE "${DGD_MPI_RANKS_PER_NODE:-1}"
docker compose version >/dev/null 2>&1 || die "Docker with Compose v2 or newer is required"
export DGD_MPI_WORKERS=$((node_count - 1)) DGD_MPI_PROJECT_DIRECTORY=$PWD
export DGD_MPI_USER=${DGD_MPI_USER:-${SUDO_UID:-$(id -u)}:${SUDO_GID:-$(id -g)}}

extras=mpich
if [[ $DGD_MPI_GPU == 1 ]]; then extras+=,gpu; fi

echo "Building the image dgd-mpi" >&2
docker build --quiet --tag dgd-mpi --build-arg DGD_MPI_BASE_IMAGE --build-arg "DGD_MPI_EXTRAS=$extras" \
    --file "$repository_root/docker/Dockerfile" "$repository_root" >&2

compose=(docker compose --file "$repository_root/docker/compose.yaml" --project-name "dgd-mpi-$$")
if [[ $DGD_MPI_GPU == 1 ]]; then compose+=(--file "$repository_root/docker/compose.gpu.yaml"); fi
# --progress requires Compose 2.19 or newer.
if [[ $(docker compose --help 2>&1) == *--progress* ]]; then compose+=(--progress quiet); fi
trap '"${compose[@]}" down --volumes --remove-orphans' EXIT
"${compose[@]}" run --rm -T head "${flags[@]}" </dev/null
