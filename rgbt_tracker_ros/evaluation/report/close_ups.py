"""Cropped, annotated images of selected frames."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ...config.schema import Settings
from ...core.estimate import Estimate
from ...core.frame import Frame
from ...core.geometry import Box
from ...output.drawing import draw_annotated_image
from ...recordings import Recording
from ...recordings.ground_truth import has_area
from ...recordings.runner import RunOptions, run_pipeline
from ..protocols import FrameErrors

_MIN_CROP_SIDE_PX = 96
_JPEG_QUALITY = 85


@dataclass(frozen=True)
class CloseUp:
    """The estimates and the label in the frame at `stamp_ns`. `render_close_ups` sets `frame_index` and `jpeg`."""

    stamp_ns: int
    estimates: list[Estimate]
    caption: str
    label: Box | None = None
    tracker: str | None = None
    frame_index: int = 0
    jpeg: bytes = b""


@dataclass(frozen=True)
class _NumberedEstimate:
    id: int
    estimate: Estimate


def find_worst_rows(errors: FrameErrors, max_count: int) -> list[int]:
    """Return up to `max_count` well-separated rows of `errors`: the longest false track's start, then the lowest IoUs.

    Of consecutive rows with zero IoU, only the first is a candidate, since it shows the cause.
    """
    ious = np.where(errors.is_scored & has_area(errors.ground_truth.boxes), errors.ious, np.inf)
    ious[1:][(ious[1:] == 0) & (ious[:-1] == 0)] = np.inf
    if false_track := errors.find_longest_false_track():
        ious[false_track[0]] = -1
    rows: list[int] = []
    min_separation = len(ious) // 8
    while len(rows) < max_count and np.isfinite(ious).any():
        rows.append(row := int(ious.argmin()))
        ious[max(row - min_separation, 0) : row + min_separation + 1] = np.inf
    return rows


def render_close_ups(
    close_ups: Sequence[CloseUp], recording: Recording, settings: Settings, options: RunOptions
) -> list[CloseUp]:
    """Return `close_ups` with their images, by reading `recording` again with `settings` in the range of `options`."""
    pending: dict[int, list[int]] = {}
    for index, close_up in enumerate(close_ups):
        pending.setdefault(close_up.stamp_ns, []).append(index)
    rendered = {}
    for frame_result in run_pipeline(recording, settings, options.remove_boxes()):
        for index in pending.pop(frame_result.image_stamp_ns or frame_result.result.stamp_ns, ()):
            jpeg = _encode_crop(close_ups[index], frame_result.result.frame, recording)
            rendered[index] = replace(close_ups[index], frame_index=frame_result.frame_index, jpeg=jpeg)
        if not pending:
            break
    return [rendered[index] for index in sorted(rendered)]


def _encode_crop(close_up: CloseUp, frame: Frame, recording: Recording) -> bytes:
    """Return a JPEG of a square around the label and the estimates, whose boxes are numbered from 1."""
    boxes = [*filter(None, [close_up.label]), *(estimate.box for estimate in close_up.estimates)]
    center = boxes[0].centre
    radius = max(np.abs(box.centre - center).max() for box in boxes) + max(box.size.max() for box in boxes) / 2
    region = Box.from_center(center, np.full(2, max(2.4 * radius, 3 * boxes[0].size.max(), _MIN_CROP_SIDE_PX)))
    targets = [_NumberedEstimate(number, estimate) for number, estimate in enumerate(close_up.estimates, 1)]
    image = draw_annotated_image(
        frame, targets, recording.reference, truth=close_up.label, cameras=recording.cameras, region=region
    )
    return bytes(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes())
