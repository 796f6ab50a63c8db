"""python -m benchmarks SUITE... --data DIRECTORY"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import (
    block_preconditioner,
    boosting_comparison,
    commands,
    differential_privacy,
    generalization,
    intervals,
    kernel_accuracy,
    kernel_timing,
    large_models,
    scaling,
    scenarios,
    speedup,
    staleness,
)
from benchmarks.harness import BenchmarkContext, describe_machine

SUITES = {
    "contest": boosting_comparison.compare_errors,
    "race": boosting_comparison.compare_times,
    "links": boosting_comparison.measure_traffic,
    "seeds": boosting_comparison.measure_seed_variation,
    "sites": boosting_comparison.compare_local_models,
    "peers": kernel_timing.run_suite,
    "pass": lambda _: large_models.measure_passes("cpu"),
    "large": partial(large_models.compare_training, "cpu"),
    "large-memory": large_models.measure_memory,
    "blocks": block_preconditioner.run_suite,
    "gpu-pass": lambda _: large_models.measure_passes("cuda"),
    "gpu-large": partial(large_models.compare_training, "cuda"),
    "accuracy": kernel_accuracy.run_suite,
    "new-rows": generalization.run_suite,
    "scenarios": scenarios.run_suite,
    "speedup": speedup.run_suite,
    "scaling": scaling.run_suite,
    "staleness": staleness.run_suite,
    "intervals": intervals.run_suite,
    "epsilon": differential_privacy.compare_errors,
    "epsilon-curves": differential_privacy.plot_error_curves,
    "commands": commands.run_suite,
}
SUITES_WITHOUT_DATA = {"speedup", "scaling", "staleness", "commands", "pass", "gpu-pass"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Run on an otherwise idle machine.")
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("--data", type=Path, help="the directory of the UCI files that docs/performance.md lists")
    parser.add_argument("--repeats", type=int, default=3, help="the number of timed runs or of splits (default: 3)")
    parser.add_argument("--only", default="", help="run only the cases whose name contains one of TEXT|TEXT")
    arguments = parser.parse_args()
    suites_with_data = [name for name in arguments.suites if name not in SUITES_WITHOUT_DATA]
    if arguments.data is None and suites_with_data:
        parser.error(f"--data is required for: {', '.join(suites_with_data)}")
    print(describe_machine())
    with tempfile.TemporaryDirectory() as scratch_directory:
        data_directory = arguments.data and arguments.data.resolve()
        context = BenchmarkContext(data_directory, Path(scratch_directory), arguments.repeats, arguments.only)
        for name in arguments.suites:
            print(f"\n## {name}\n")
            SUITES[name](context)


if __name__ == "__main__":
    main()
