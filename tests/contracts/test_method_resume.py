"""Every registered method resumes from a checkpoint bit for bit, with every compatible gossip and objective."""

import pytest

from support.method_cases import METHOD_CASE_PARAMETERS, format_case_id, prepare_case
from support.method_checks import assert_resume_is_bit_identical


@pytest.mark.parametrize("case", METHOD_CASE_PARAMETERS, ids=format_case_id)
def test_resumed_run_equals_uninterrupted_run(skip_explanations, tmp_path, case):
    assert_resume_is_bit_identical(*prepare_case(case, tmp_path), tmp_path / "run", lambda points: [points[4]])
