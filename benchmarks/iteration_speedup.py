"""The speed-up of one iteration of equation (3) on all launched ranks, with gradients from rows, by graph and delay.

One launch runs all cases, so that the ranks import the package only once. The argument is the rows per agent, m.
"""

import json
import sys

from mpi4py import MPI

import dgd_mpi
from dgd_mpi.schema.report import Report

TOPOLOGIES = "ring", "expander"
DELAY_RATIOS = 1, 10  # the added delay over the time of a gradient, which is tau / m
FEATURE_COUNT = 512
ITERATION_COUNT = 40


def _train_model(rows_per_agent: int, topology: str, delay_seconds: float) -> Report:
    run = dgd_mpi.run(
        samples_per_agent=rows_per_agent,
        topology=topology,
        delay=delay_seconds,
        n_features=FEATURE_COUNT,
        iterations=ITERATION_COUNT,
        gradient="rows",
    )
    return Report.from_dict(run.report)


def main(rows_per_agent: int) -> None:
    cases = []
    for topology in TOPOLOGIES if MPI.COMM_WORLD.size > 3 else TOPOLOGIES[:1]:  # up to 3 ranks, the graphs are equal
        undelayed_report = _train_model(rows_per_agent, topology, 0.0)
        assert undelayed_report.timing.sample_seconds is not None
        gradient_seconds = rows_per_agent * undelayed_report.timing.sample_seconds
        delayed_reports = [_train_model(rows_per_agent, topology, ratio * gradient_seconds) for ratio in DELAY_RATIOS]
        for report in undelayed_report, *delayed_reports:
            cases.append({"topology": topology, "tau": report.timing.tau, "speedup": report.speedup.to_dict()})
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps({"cases": cases}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
