"""The tick labels of the small plots."""

from itertools import pairwise

import pytest

from dgd_mpi.reporting.html import plot_style, score_plots
from dgd_mpi.schema.importance import EffectCurve
from dgd_mpi.schema.scores import PredictionCurve

MIN_LABEL_GAP_PIXELS = 8

pytestmark = pytest.mark.parametrize(
    "limits",
    [[115_000, 255_000], [-3e7, 9e7], [2000.2, 2011.7], [0, 1]],
    ids=["thousands", "millions", "years", "unit"],
)


@pytest.fixture(autouse=True)
def apply_plot_style():
    with plot_style.use_plot_style():
        yield


def render_tick_labels(figure):
    figure.draw_without_rendering()
    return figure.axes[0].get_xticklabels()


def assert_labels_separated(labels):
    bounding_boxes = [label.get_window_extent() for label in labels]
    assert all(right.x0 - left.x1 > MIN_LABEL_GAP_PIXELS for left, right in pairwise(bounding_boxes))


def render_effect_tick_labels(limits):
    curve = EffectCurve(column_name="x", positions=limits, effects_by_output={"y": [0, 1]})
    return render_tick_labels(score_plots.plot_effect_curve(curve, (0, 1), is_classification=False))


def test_prediction_curve_tick_labels_do_not_overlap(limits):
    curve = PredictionCurve(
        output_name="x", rmse=[1, 1], row_counts=[10, 10], positions=limits, predicted=limits, actual=limits
    )
    assert_labels_separated(render_tick_labels(score_plots.plot_predicted_vs_actual(curve, is_classification=False)))


def test_effect_curve_tick_labels_do_not_overlap(limits):
    assert_labels_separated(render_effect_tick_labels(limits))


def test_effect_curve_tick_labels_are_integers(limits):
    assert not any("." in label.get_text() for label in render_effect_tick_labels(limits))
