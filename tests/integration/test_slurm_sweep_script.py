"""The arguments that each array task of launch/sweep.sbatch passes to the training script."""

import os
import subprocess

import pytest

from support.processes import REPOSITORY_ROOT

SWEEP_SCRIPT = REPOSITORY_ROOT / "launch" / "sweep.sbatch"


@pytest.mark.parametrize(
    ("task_index", "expected"),
    [
        pytest.param(1, "4 --seed 1 --out o/ranks-4", id="weak-scaling"),
        pytest.param(3, "4 --seed 1 --samples-per-agent 250 --out o/shared-4", id="strong-scaling"),
    ],
)
def test_sweep_divides_rows_only_in_later_tasks(tmp_path, task_index, expected):
    (tmp_path / "train").write_text('echo "$DGD_MPI_RANKS" "$@"')
    command = ["bash", SWEEP_SCRIPT, tmp_path / "train", "o", "1,4", "1000", "--seed", "1"]
    environment = os.environ | {"SLURM_ARRAY_TASK_ID": str(task_index)}
    assert subprocess.check_output(command, env=environment, text=True, timeout=20).strip() == expected
