"""The whole-job speed-up of a report that has no error to reach."""

import json
from dataclasses import replace
from pathlib import Path

from dgd_mpi.config.settings import Settings
from dgd_mpi.network.simulator import create_single_agent_network
from dgd_mpi.pipeline.whole_job_speedup import WITHHELD_ERROR_NOTE, TrainingTime, add_whole_job_speedup
from dgd_mpi.schema.report import Report

REPORT_PATH = Path(__file__).parents[2] / "fixtures" / "format-2" / "finished" / "report.json"


def test_whole_job_speedup_is_skipped_if_test_rmse_is_withheld():
    report = replace(Report.from_dict(json.loads(REPORT_PATH.read_text())), test_rmse=None, worst_agent_test_rmse=None)
    result = add_whole_job_speedup(report, Settings.from_keywords(), TrainingTime(1, 1), create_single_agent_network())
    assert result.speedup.whole_job is None
    assert result.notes == [*report.notes, WITHHELD_ERROR_NOTE]
