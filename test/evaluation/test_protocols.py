"""The metrics, against values that are computed by hand."""

import numpy as np
import pytest

from rgbt_tracker_ros.core.errors import InputError
from rgbt_tracker_ros.evaluation.protocols import compute_frame_errors, compute_scores
from rgbt_tracker_ros.evaluation.results import align_results, compute_timing
from rgbt_tracker_ros.recordings import Benchmark, GroundTruth

LABEL = [10, 10, 20, 20]
DISJOINT_BOX = [90, 90, 5, 5]
EMPTY_BOX = [0, 0, 0, 0]
NAN_BOX = [np.nan] * 4
LABEL_STAMPS_NS = np.arange(7) * 33_000_000


def compute_errors(benchmark, boxes, labels=None, second_labels=None, is_tracking=None):
    labels = np.array(labels or [LABEL] * len(boxes), float)
    second_labels = second_labels and np.array(second_labels, float)
    ground_truth = GroundTruth(np.arange(len(labels)), labels, second_labels, benchmark=benchmark)
    return compute_frame_errors(np.array(boxes, float), ground_truth, is_tracking)


def score_boxes(benchmark, boxes, labels=None):
    return compute_scores([compute_errors(benchmark, boxes, labels)])


def test_scores_match_a_worked_example():
    scores = score_boxes(Benchmark.PLAIN, [LABEL, [15, 10, 20, 20], [40, 50, 20, 20]])
    assert scores.mean_overlap == pytest.approx((1 + 0.6 + 0) / 3)
    assert scores.success == pytest.approx((20 + 12 + 0) / 21 / 3)
    assert scores.precision == pytest.approx(2 / 3)
    assert scores.overlap_above_half == pytest.approx(2 / 3)
    assert scores.centre_error == pytest.approx((0 + 5 + 50) / 3)


def test_timing_matches_a_worked_example():
    timing = compute_timing([np.full(98, 0.002), np.full(2, 0.052)])
    assert timing._asdict() == pytest.approx({"frames_per_second": 1000 / 3, "mean_ms": 3, "p99_ms": 52})


@pytest.mark.parametrize(
    ("benchmark", "passing_error", "failing_error"),
    [(Benchmark.GTOT, 4.4, 4.6), (Benchmark.RGBT234, 20.4, 20.6), (Benchmark.PLAIN, 20, 20.4)],
)
def test_precision_uses_the_threshold_and_rounding_of_each_benchmark(benchmark, passing_error, failing_error):
    assert score_boxes(benchmark, [[10 + passing_error, 10, 20, 20]]).precision == 1
    assert score_boxes(benchmark, [[10 + failing_error, 10, 20, 20]]).precision == 0


@pytest.mark.parametrize(("benchmark", "expected"), [(Benchmark.GTOT, 0.99 * 3 / 4), (Benchmark.RGBT234, 20 / 21 / 2)])
def test_gtot_integrates_over_all_frames_while_rgbt234_averages_sequences(benchmark, expected):
    sequences = [compute_errors(benchmark, [LABEL] * 3), compute_errors(benchmark, [DISJOINT_BOX])]
    assert compute_scores(sequences).success == pytest.approx(expected)


def test_the_best_iou_and_the_best_center_error_may_come_from_different_labels():
    errors = compute_errors(Benchmark.RGBT234, [LABEL], [[12, 10, 20, 20]], [[15, 15, 10, 10]])
    assert errors.ious[0] == pytest.approx(18 / 22)
    assert errors.center_errors[0] == pytest.approx(0)


def test_lasher_replaces_the_first_box_and_invalid_boxes():
    errors = compute_errors(Benchmark.LASHER, [DISJOINT_BOX, EMPTY_BOX, [15, 10, 20, 20], NAN_BOX])
    assert errors.ious.tolist() == pytest.approx([1, 1, 0.6, 0.6])


def test_lasher_passes_precision_and_fails_iou_on_a_label_with_a_zero_coordinate():
    scores = score_boxes(Benchmark.LASHER, [LABEL, DISJOINT_BOX], [LABEL, [0, 10, 20, 20]])
    assert scores.precision == 1
    assert scores.mean_overlap == 0.5


def test_a_frame_without_a_label_is_excluded_and_a_frame_without_a_result_fails():
    scores = score_boxes(Benchmark.PLAIN, [LABEL, LABEL, LABEL, NAN_BOX], [LABEL, NAN_BOX, EMPTY_BOX, LABEL])
    assert scores.precision == 0.5
    assert scores.mean_overlap == 0.5
    assert scores.centre_error == 0


@pytest.mark.parametrize(
    ("frame_indices", "offset_ns", "expected"),
    [([1, 2, 3, 6], 11_000_000, [np.nan, 1, 2, 3, 3, 3, 6]), ([0, 3, 6], 0, [0, 0, 0, 3, 3, 3, 6])],
)
def test_a_dropped_frame_is_scored_with_the_previous_result(frame_indices, offset_ns, expected):
    values = np.array(frame_indices, float)[:, None]
    aligned = align_results(LABEL_STAMPS_NS, LABEL_STAMPS_NS[frame_indices] + offset_ns, values, "run")
    np.testing.assert_array_equal(aligned[:, 0], expected)


def test_results_on_another_clock_are_rejected():
    with pytest.raises(InputError, match="no result has a label's stamp"):
        align_results(LABEL_STAMPS_NS, LABEL_STAMPS_NS + 10**12, np.zeros((7, 4)), "run")


def test_wrong_counts_tracking_on_another_object_or_while_the_target_is_out_of_view():
    boxes = [LABEL, DISJOINT_BOX, DISJOINT_BOX, DISJOINT_BOX, LABEL, LABEL, LABEL]
    labels = [LABEL, LABEL, LABEL, LABEL, NAN_BOX, EMPTY_BOX, LABEL]
    is_tracking = np.array([True, True, False, True, True, True, False])
    errors = compute_errors(Benchmark.PLAIN, boxes, labels, is_tracking=is_tracking)
    assert compute_scores([errors]).wrong == 3 / 6
    assert errors.reported_fraction == 1 / 2
    assert errors.find_longest_false_track() == (3, 5)


def test_wrong_is_nan_for_results_without_a_status():
    assert np.isnan(score_boxes(Benchmark.PLAIN, [LABEL, DISJOINT_BOX]).wrong)
