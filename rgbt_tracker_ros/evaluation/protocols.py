"""The accuracy metrics, as each benchmark's toolkit computes them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..core.geometry import Float64Array, compute_iou
from ..recordings.ground_truth import Benchmark, BoolArray, GroundTruth, has_area

FALSE_TRACK_IOU = 0.1
"""A box with a lower IoU is on another object."""
GOOD_IOU = 0.5
"""A box with a higher IoU counts as well tracked."""


@dataclass(frozen=True)
class ScoringProtocol:
    """The scoring rules in which benchmarks differ."""

    precision_threshold_px: float = 20.0
    is_precision_strict: bool = False
    """Whether a center error of exactly `precision_threshold_px` fails."""
    iou_threshold_count: int = 21
    """The thresholds are evenly spaced from 0 to 1."""
    uses_trapezoid_rule: bool = False
    """Whether success is the area under the curve rather than the mean of its points."""
    weights_by_frame_count: bool = False
    """Whether all frames have equal weight, rather than all sequences."""
    box_decimals: int = 0
    """The precision of a box in a result file."""


PROTOCOLS = {
    Benchmark.PLAIN: ScoringProtocol(box_decimals=3),
    Benchmark.GTOT: ScoringProtocol(
        5.0, is_precision_strict=True, iou_threshold_count=51, uses_trapezoid_rule=True, weights_by_frame_count=True
    ),
    Benchmark.RGBT234: ScoringProtocol(),
    Benchmark.LASHER: ScoringProtocol(),
}


class Scores(NamedTuple):
    """Accuracy metrics, named as in the JSON and CSV outputs. All but `centre_error` are fractions."""

    precision: float
    success: float
    mean_overlap: float
    overlap_above_half: float
    centre_error: float
    """The mean over the frames that have a result, in pixels."""
    wrong: float
    """The fraction of annotated frames that are false tracks. NaN for results without a status."""


@dataclass(frozen=True, eq=False)
class FrameErrors:
    """One run compared with `ground_truth`. Each array has one row per label."""

    ground_truth: GroundTruth
    boxes: Float64Array
    """The run's boxes, rounded as in a result file."""
    ious: Float64Array
    center_errors: Float64Array
    """In pixels. Infinite where there is no result."""
    is_scored: BoolArray
    """The rows over which success and precision are computed."""
    is_annotated: BoolArray
    """The rows that have a box, or in which the target is known to be out of view."""
    is_tracking: BoolArray | None
    """The rows reported as TRACKING. None for results without a status."""

    @property
    def protocol(self) -> ScoringProtocol:
        """The scoring rules of the ground truth's benchmark."""
        return PROTOCOLS[self.ground_truth.benchmark]

    @property
    def is_false_track(self) -> BoolArray:
        """The rows reported as TRACKING although the box is on another object, or the target is out of view."""
        is_tracking = False if self.is_tracking is None else self.is_tracking
        return self.is_annotated & (self.ious < FALSE_TRACK_IOU) & is_tracking

    @property
    def reported_fraction(self) -> float:
        """The fraction of well-tracked rows that are reported as TRACKING, or NaN."""
        if self.is_tracking is None:
            return math.nan
        return compute_mean(self.is_tracking[self.is_scored & (self.ious > GOOD_IOU)])

    def select_rows(self, mask: BoolArray) -> FrameErrors:
        """Return a copy in which only the rows in `mask` contribute to the metrics."""
        return replace(self, is_scored=self.is_scored & mask, is_annotated=self.is_annotated & mask)

    def find_longest_false_track(self) -> tuple[int, int] | None:
        """Return the first and last row of the longest false track. An unannotated row does not interrupt one."""
        rows = np.flatnonzero(self.is_annotated).tolist()
        intervals = [(rows[first], rows[last]) for first, last in find_intervals(self.is_false_track[rows])]
        return max(intervals, key=lambda interval: interval[1] - interval[0], default=None)

    def compute_success_curve(self, iou_thresholds: Float64Array) -> Float64Array:
        """Return the fraction of scored frames whose IoU exceeds each of `iou_thresholds`."""
        return (self.ious[self.is_scored, None] > iou_thresholds).mean(0)

    def compute_precision_curve(self, thresholds_px: Float64Array) -> Float64Array:
        """Return the fraction of scored frames whose center error is within each of `thresholds_px`."""
        is_within = np.less if self.protocol.is_precision_strict else np.less_equal
        return is_within(self.center_errors[self.is_scored, None], thresholds_px).mean(0)


def compute_frame_errors(
    boxes: Float64Array, ground_truth: GroundTruth, is_tracking: BoolArray | None = None
) -> FrameErrors:
    """Compare `boxes` and `is_tracking`, which have one row per label, with `ground_truth`.

    With labels for both cameras, the higher IoU and the smaller center error count.
    """
    benchmark = ground_truth.benchmark
    boxes = rounded_boxes = boxes.round(PROTOCOLS[benchmark].box_decimals)
    if benchmark is Benchmark.LASHER:
        boxes = np.concatenate([ground_truth.boxes[:1], boxes[1:]])
        boxes = boxes[np.maximum.accumulate(np.arange(len(boxes)) * has_area(boxes))]
    labels = np.array(
        [labels for labels in (ground_truth.boxes, ground_truth.second_camera_boxes) if labels is not None]
    )
    # In the benchmarks, every tracker fails on a zero-size label. Elsewhere that label means "out of view".
    is_annotated = np.isfinite(labels).all(-1).any(0)
    is_scored = has_area(labels).any(0) if benchmark is Benchmark.PLAIN else is_annotated
    ious = np.minimum(compute_iou(boxes, labels).max(0), 1)
    offsets = (boxes[:, :2] + boxes[:, 2:] / 2) - (labels[..., :2] + labels[..., 2:] / 2)
    center_errors = np.nan_to_num(np.linalg.norm(offsets, axis=-1), nan=np.inf, posinf=np.inf).min(0)
    if benchmark is Benchmark.LASHER:
        # Its toolkit, and so every published score, fails these frames on IoU and passes them on precision.
        is_invalid = (ground_truth.boxes <= 0).any(1)
        ious[is_invalid] = center_errors[is_invalid] = 0
        is_annotated = is_annotated & ~is_invalid
    return FrameErrors(ground_truth, rounded_boxes, ious, center_errors, is_scored, is_annotated, is_tracking)


def compute_scores(sequences: Sequence[FrameErrors]) -> Scores:
    """Score each of `sequences` by its own protocol, and return the weighted mean."""
    scores = [_score_sequence(errors) for errors in sequences]
    return Scores(*np.average(scores, 0, compute_weights(sequences)).tolist())


def compute_weights(sequences: Sequence[FrameErrors]) -> Float64Array:
    """Return the weight of each of `sequences` in a mean. If their protocols disagree, the weights are equal."""
    by_frame_count = all(errors.protocol.weights_by_frame_count for errors in sequences)
    return np.array([errors.is_scored.sum() if by_frame_count else 1 for errors in sequences], float)


def compute_mean(values: Sequence[float] | Float64Array | BoolArray) -> float:
    """Return the mean of the finite `values`, or NaN if there are none."""
    finite_values = np.asarray(values)[np.isfinite(values)]
    return float(finite_values.mean()) if finite_values.size else math.nan


def find_intervals(mask: BoolArray) -> list[tuple[int, int]]:
    """Return the first and last index of each contiguous run of true values in `mask`."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return [(start, stop - 1) for start, stop in zip(edges[::2], edges[1::2], strict=True)]


def _score_sequence(errors: FrameErrors) -> Scores:
    protocol = errors.protocol
    ious = errors.ious[errors.is_scored]
    curve = errors.compute_success_curve(np.linspace(0, 1, protocol.iou_threshold_count))
    return Scores(
        precision=errors.compute_precision_curve(np.array([protocol.precision_threshold_px]))[0],
        success=compute_mean((curve[1:] + curve[:-1]) / 2 if protocol.uses_trapezoid_rule else curve),
        mean_overlap=compute_mean(ious),
        overlap_above_half=compute_mean(ious > GOOD_IOU),
        centre_error=compute_mean(errors.center_errors[errors.is_scored]),
        wrong=math.nan if errors.is_tracking is None else compute_mean(errors.is_false_track[errors.is_annotated]),
    )
