#!/usr/bin/env bash
# usage: launch/test.sh [pytest flags]
#
# Run the tests that require neither root nor daemons. The first call installs their dependencies in .venv-test.
# Tests marked slow run only with `-m slow`, or together with the others with `-m ''`.
#
#   PYTHON   the interpreter of a new .venv-test (default: /usr/bin/python3, if it is recent enough)
set -eo pipefail
# shellcheck source=launch/common.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/common.sh"

activate_test_environment
# `worksteal` gives each worker contiguous tests, so that few module-scoped fixtures are built twice.
worker_flags=(-n auto --maxprocesses 4 --dist worksteal)
# pytest ignores `testpaths` outside its root directory, so both are set here. A path among the flags overrides it.
exec python -P -m pytest -c "$repository_root/pyproject.toml" --rootdir "$PWD" -o "testpaths='$repository_root/tests'" \
    -o "cache_dir=$repository_root/.pytest_cache" -m "not slow" "${worker_flags[@]}" "$@"
