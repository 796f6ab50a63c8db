#!/usr/bin/env bash
# usage: tests/pytorch/run.sh [pytest flags]
#
# Test the PyTorch back end on PyTorch's CPU device, and on a GPU if there is one. The first call installs PyTorch in
# .venv-test/pytorch, where the other tests do not find it.
set -eo pipefail
# shellcheck source=launch/common.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/../../launch/common.sh"

activate_test_environment
cd "$repository_root"
package_directory=$repository_root/.venv-test/pytorch
if [[ ! -d $package_directory/torch ]]; then
    python -m pip install --quiet --disable-pip-version-check --no-compile --target "$package_directory" torch==2.13.0
fi
PYTHONPATH=$package_directory exec python -m pytest tests/pytorch "$@"
