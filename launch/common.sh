# shellcheck shell=bash
# Functions that the launch scripts share. Source this file; it requires only bash 3.2.

repository_root=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd -P)

# die MESSAGE: print MESSAGE to stderr and exit with status 2.
die() {
    echo "${0##*/}: $*" >&2
    exit 2
}

# Print the header comment of the running script.
print_usage() {
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
}

has_help_flag() {
    has_flag --help "$@" || has_flag -h "$@"
}

# validate_count NAME VALUE: exit unless VALUE is an integer from 1 to 99999.
validate_count() {
    [[ $2 =~ ^[1-9][0-9]{0,4}$ ]] || die "$1 must be an integer from 1 to 99999, not '$2'"
}

# Parse `[-n N] FLAGS...` into $rank_count, which is empty without -n, and the array $flags.
# shellcheck disable=SC2034
parse_arguments() {
    rank_count='' flags=()
    while (($#)); do
        if [[ $1 == -n ]]; then
            validate_count -n "${2-}"
            rank_count=$2
            shift 2
        else
            flags+=("$1")
            shift
        fi
    done
}

# has_flag NAME FLAGS...: succeed if NAME or NAME=VALUE is among FLAGS.
has_flag() {
    local name=$1 argument
    shift
    for argument; do
        [[ $argument == "$name" || $argument == "$name="* ]] && return 0
    done
    return 1
}

find_python() {
    local candidate
    for candidate in "${PYTHON:-python3}" python3 python3.14 python3.13 python3.12 python3.11 python; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    die "cannot find Python 3.11 or newer; install it, or set PYTHON to its path"
}

# print_install_stamp EXTRAS: print the inputs of an installation, so that a change in them can be detected.
# They include the repository's path, because a virtual environment contains absolute paths.
print_install_stamp() {
    echo "$repository_root $1" && cat "$repository_root/pyproject.toml"
}

# is_environment_current DIRECTORY EXTRAS
is_environment_current() {
    [[ -x $1/bin/python && -f $1/install-stamp && $(<"$1/install-stamp") == "$(print_install_stamp "$2")" ]]
}

# install_with_pip DIRECTORY EXTRAS
install_with_pip() {
    local python
    python=$(find_python) &&
        "$python" -m venv --clear "$1" &&
        "$1/bin/python" -m pip install --quiet --disable-pip-version-check --editable ".[$2]"
}

# install_for_tests DIRECTORY EXTRAS: install with uv, which takes a third of pip's time.
# uv ignores pip's configuration, such as a mirror, so pip is the fallback.
install_for_tests() {
    local python
    # Distributions build Python with profile-guided optimisation, and pyenv does not.
    python=$(PYTHON=${PYTHON:-/usr/bin/python3} find_python) || return
    if "$python" -m venv --clear --without-pip "$1" &&
        "$(find_python)" -m pip --python "$1/bin/python" install --quiet --disable-pip-version-check uv &&
        "$1/bin/uv" pip install --quiet --python "$1/bin/python" --editable ".[$2]" pip; then
        return
    fi
    echo "Installing with pip instead of uv"
    # The tests import few of the installed modules, and compiling all of them would take most of the installation.
    PIP_COMPILE=0 install_with_pip "$@"
}

# install_environment DIRECTORY EXTRAS INSTALLER
install_environment() (
    directory=$1 extras=$2 installer=$3
    # Serialise concurrent calls, if the system and the file system support locks.
    flock 9 2>/dev/null || true
    is_environment_current "$directory" "$extras" && exit
    echo "Installing dgd_mpi[$extras] in $directory"
    rm -f "$directory/install-stamp"
    cd "$repository_root" || exit
    "$installer" "$directory" "$extras" || exit
    # Written last, so that an interrupted installation is repeated.
    print_install_stamp "$extras" >"$directory/install-stamp"
) 9<"$repository_root/pyproject.toml" >&2

# activate_environment NAME EXTRAS [INSTALLER]: prepend the repository's virtual environment .venv-NAME to PATH.
# The function INSTALLER (default: install_with_pip) installs it first if it is missing or out of date.
activate_environment() {
    local directory=$repository_root/.venv-$1
    is_environment_current "$directory" "$2" || install_environment "$directory" "$2" "${3:-install_with_pip}"
    export PATH=$directory/bin:$PATH
}

activate_test_environment() {
    # Without the bytecode cache, every subprocess of the tests would compile the package again.
    unset PYTHONDONTWRITEBYTECODE
    activate_environment test mpich,test install_for_tests
}

# Print the absolute path of the active environment's interpreter, which the remote hosts must also run.
get_active_python() {
    python3 -P -c 'import sys, dgd_mpi; print(sys.executable)' 2>/dev/null ||
        die "python3 cannot import dgd_mpi; activate the environment in which it is installed"
}
