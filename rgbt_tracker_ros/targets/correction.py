"""Corrects a tracker with its assigned detection, allowing for the detection's noise and latency."""

from __future__ import annotations

import numpy as np

from ..core.estimate import Status
from ..core.geometry import Box
from ..core.observation import Observation
from ..tracking.box_filter import shrink_noise
from ..tracking.confidence import to_probability
from ..tracking.target_tracker import TargetTracker
from .association import ASSOCIATION_IOU_THRESHOLD

_CENTER_STD = 0.07
_SIZE_NOISE = 0.14
"""Twice a good detector's standard deviations, as fractions of the box's sides."""
_MIN_SIMILARITY_RATIO = 0.3
"""The fraction of a late box's similarity that its position must have kept in the newest frame."""


def correct_tracker(
    tracker: TargetTracker, box: Box, observation: Observation, newest: Observation, predicted_box: Box
) -> bool:
    """Correct `tracker` with a detector's `box` in `observation`. Return False if the box is out of date.

    `predicted_box` is where the box's tracklet expects it in the `newest` frame.
    """
    tracked_box = tracker.get_box_at(observation.stamp)
    if tracker.estimate.status is Status.TRACKING and box.compute_iou(tracked_box) > ASSOCIATION_IOU_THRESHOLD:
        tracker.detector.record_detection(box, tracked_box, observation.stamp)
        tracker.apply_detection(_denoise_box(box, tracked_box), observation.stamp)
        return True
    if newest.stamp > observation.stamp:
        # The camera may have turned since, or the target become occluded. A stale position must not be reported.
        centers = predicted_box.centre, box.centre + tracker.get_box_at(newest.stamp).centre - tracked_box.centre
        moved_boxes = (Box.from_center(centre, box.size) for centre in centers)
        similarities = {
            moved_box: to_probability(tracker.compute_resemblance(newest, moved_box)) for moved_box in moved_boxes
        }
        original_similarity = to_probability(tracker.compute_resemblance(observation, box))
        box = max(similarities, key=similarities.__getitem__)
        if (
            original_similarity > _MIN_SIMILARITY_RATIO
            and similarities[box] < _MIN_SIMILARITY_RATIO * original_similarity
        ):
            return False
    tracker.apply_detection(box, newest.stamp)
    return True


def _denoise_box(box: Box, tracked_box: Box) -> Box:
    """Return `box`, shrunk towards the steadier `tracked_box` as far as a detector's noise explains the difference."""
    shift = (box.centre - tracked_box.centre) / box.size
    growth = np.log(box.size / tracked_box.size)
    shift = shrink_noise(shift, _CENTER_STD)
    growth = shrink_noise(growth, _SIZE_NOISE)
    return Box.from_center(tracked_box.centre + shift * box.size, tracked_box.size * np.exp(growth))
