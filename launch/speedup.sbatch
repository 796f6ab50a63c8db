#!/usr/bin/env bash
#SBATCH --job-name=dgd-mpi-speedup
#
# The final job of launch/sweep.sh, which plots the speed-up. Arguments: OUT RUN_DIRECTORY...
exec python3 -P -m dgd_mpi.study speedup --from-runs "${@:2}" --out "$1"
