"""The cost of reading, inferring the validation split and encoding, without training. It takes the flags of `train`:

mpiexec -n 16 python -m benchmarks.data_loading --data table.csv --target y
"""

import resource
import time

from dgd_mpi.cli.flags import build_settings, build_train_parser
from dgd_mpi.cli.runner import run_command
from dgd_mpi.utils.formatting import format_bytes, format_duration


def measure_loading() -> None:
    from dgd_mpi.network.mpi.world import open_command_world
    from dgd_mpi.pipeline.problem import load_problem
    from dgd_mpi.pipeline.startup import create_network

    settings = build_settings(build_train_parser().parse_args())
    with open_command_world() as world:
        network = create_network(settings, world, is_synthetic=False)
        start_time = network.broadcast(network.timer.get_projected_seconds())
        start_cpu_time = time.process_time()
        with network.timer.measure_phase("reading"):
            site_data = load_problem(settings, network, [], None).site_data
        assert site_data is not None, "--data is required"
        local_seconds = network.timer.get_projected_seconds() - start_time
        local_cpu_seconds = time.process_time() - start_cpu_time
        local_peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        phase = network.timer.snapshot_phases()["reading"]
        measurements = world.comm.gather((local_seconds, local_cpu_seconds, local_peak_bytes, phase.byte_count))
    if measurements:
        seconds, cpu_seconds, peak_bytes, sent_bytes = zip(*measurements, strict=True)
        workload = f"{site_data.dataset.row_count:,} rows on {len(measurements)} rank(s)"
        print(f"{workload}: {format_duration(max(seconds))}, projected if ranks share cores")
        for rank_name, rank in ("rank 0", 0), ("the last rank", -1):
            print(f"{rank_name}: CPU time {format_duration(cpu_seconds[rank])}, peak {format_bytes(peak_bytes[rank])}")
        print(f"{format_bytes(sum(sent_bytes))} sent, in {phase.tree_pass_count} passes over the spanning tree")


if __name__ == "__main__":
    run_command(measure_loading)
