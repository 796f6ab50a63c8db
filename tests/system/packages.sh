#!/usr/bin/env bash
# usage: tests/system/packages.sh [PACKAGE...]
#
# Install the Debian packages that the system tests require, and each additional PACKAGE.
set -eo pipefail

packages=(
    debootstrap docker.io git iproute2 iptables libpmix-dev mpich munge openmpi-bin openssh-client openssh-server
    slurm-client slurmctld slurmd vde-switch vde-wirefilter "$@"
)
installed_count=$(dpkg-query --show --showformat '${db:Status-Status}\n' "${packages[@]}" 2>/dev/null |
    grep -cx installed) || true
((installed_count < ${#packages[@]})) || exit 0

export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
apt=(apt-get --quiet=2 --yes -o Acquire::Retries=3 -o DPkg::Lock::Timeout=300)
# One unreachable source fails the update, although the others may provide every package.
"${apt[@]}" update || true
# The system tests start the daemons themselves, so installing a package must not start its service.
policy_script=/usr/sbin/policy-rc.d
if [[ ! -e $policy_script ]]; then
    trap 'rm "$policy_script"' EXIT
    printf '#!/bin/sh\nexit 101\n' >"$policy_script"
    chmod +x "$policy_script"
fi
"${apt[@]}" install --no-install-recommends "${packages[@]}" >/dev/null
