"""Resuming from a checkpoint with five ranks."""

import numpy as np
import pytest

from dgd_mpi.errors import InterruptedRunError

from support.method_cases import format_case_id, prepare_case
from support.mpi_fit import fit_local_site

pytestmark = pytest.mark.mpi(min_size=5)


@pytest.mark.parametrize(
    "case",
    [{"method": "gradient-tracking", "compress": "top-k"}, {"link_failure": 0.3, "batch_size": 4}, {"method": "cg"}],
    ids=format_case_id,
)
def test_run_interrupted_at_every_iteration_is_bit_identical(graph_directory, tmp_path, case):
    inputs, targets, keywords = prepare_case(case | {"iterations": 4}, graph_directory)
    expected = fit_local_site(inputs, targets, **keywords)
    keywords |= {"out": tmp_path, "resume": True}
    for _ in range(3):
        with pytest.raises(InterruptedRunError):
            fit_local_site(inputs, targets, wall_time=1e-9, **keywords)
    resumed = fit_local_site(inputs, targets, **keywords)
    assert resumed.report["timing"]["loop_iterations"] == 1
    assert np.array_equal(resumed.iterates, expected.iterates)
    for key in "messages", "bytes":
        assert resumed.report[key] == expected.report[key]
