"""The block preconditioner with landmarks from the mixture or from rows, and moments from rows or from landmarks."""

from dataclasses import replace
from unittest.mock import patch

import dgd_mpi
from benchmarks.datasets import load_dataset
from benchmarks.harness import BenchmarkContext, print_header, print_row
from dgd_mpi.data.shards import Shard, create_dataset
from dgd_mpi.data.subjects import Subjects
from dgd_mpi.features.block_space import BlockSpace
from dgd_mpi.features.kernel_maps import NystroemMap
from dgd_mpi.models.kernel.block_preconditioning import BlockSpaceBuilder
from dgd_mpi.reporting.run import Run

ROW_COUNT, FEATURE_COUNT = 40_000, 4096
TARGET_ERROR_RATIO = 1.01  # iterations are counted to this ratio of the lowest validation RMSE with those landmarks
_build_space = BlockSpaceBuilder.build_space


def _build_space_from_landmarks(builder: BlockSpaceBuilder) -> BlockSpace:
    """Build the basis with the landmarks in place of the sampled rows, as Rudi, Carratino and Rosasco (2017) do."""
    feature_map = builder.raw_space.feature_map
    assert isinstance(feature_map, NystroemMap) and builder.sample
    landmarks = feature_map.landmarks
    shard = Shard(landmarks, landmarks[:, :0], Subjects.from_row_count(len(landmarks)))
    sample = replace(builder.sample, dataset=create_dataset([shard], False, builder.network))
    return _build_space(replace(builder, sample=sample))


def _get_validation_errors(run: Run) -> dict[int, float]:
    return {record["iteration"]: record["validation_rmse"] for record in run.history if record["stage"] == "stopping"}


def run_suite(context: BenchmarkContext) -> None:
    print_header("Table", "Landmarks", "Moments from", "Steps of cg", "Lowest validation RMSE")
    for name in filter(context.is_selected, ("protein", "beijing")):
        frame, target, _ = load_dataset(name, context.get_data_directory())
        frame = frame.dropna(subset=target).sample(ROW_COUNT, random_state=0)
        settings = {"n_features": FEATURE_COUNT, "gradient": "rows", "method": "cg", "hold_out": "random"}
        for landmark_source, privacy in ("rows", "none"), ("mixture", "secure"):
            curves = {}
            for moment_source, build_space in ("rows", _build_space), ("landmarks", _build_space_from_landmarks):
                with patch.object(BlockSpaceBuilder, "build_space", build_space):
                    run = dgd_mpi.fit(
                        frame.drop(columns=target), frame[target], simulate=1, privacy=privacy, **settings
                    )
                curves[moment_source] = _get_validation_errors(run)
            max_error = TARGET_ERROR_RATIO * min(min(curve.values()) for curve in curves.values())
            for moment_source, curve in curves.items():
                step_count = next((step for step, error in curve.items() if error <= max_error), f"over {max(curve)}")
                print_row(name, landmark_source, moment_source, step_count, min(curve.values()))
