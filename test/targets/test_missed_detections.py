"""A target's confidence while a detector reports only other objects."""

import functools
import math

import pytest
from frame_driver import create_pipeline, push_frame

from rgbt_tracker_ros import Status
from rgbt_tracker_ros.recordings.synthetic import Renderer, Scene, SceneCamera, Walker

pytestmark = pytest.mark.slow

TARGET = 0
OTHER = 1
BOTH_DETECTED = [(TARGET, OTHER)] * 5
TARGET_MISSED = [(OTHER,)] * 10


@functools.cache
def render_frames():
    """Return each frame at 10 Hz, with the boxes of two people who stand apart."""
    camera = SceneCamera((240, 180))
    people = Walker(((0, 6, 1.2),)), Walker(((0, 6, -1.5),), shirt=(200, 110, 30))
    renderer = Renderer(Scene(people, rgb=camera, thermal=camera))
    stamps = [index / 10 for index in range(20)]
    return [(renderer.frame(time), [renderer.truth(time, index).box for index in (TARGET, OTHER)]) for time in stamps]


def track_with_detections(reports):
    """Return the estimates of an operator's target, while a detector reports the people in `reports` on each frame."""
    (first, boxes), *rest = render_frames()
    pipeline = create_pipeline({"max_targets": 1})
    push_frame(pipeline, first)
    pipeline.start(boxes[TARGET])
    estimates = []
    for (frame, boxes), people in zip(rest, reports, strict=False):
        estimates.append(push_frame(pipeline, frame)[0].estimate)
        pipeline.process_detections([boxes[index] for index in people])
    return estimates


def compute_log_odds(estimate):
    return math.log(estimate.confidence / (1 - estimate.confidence))


def test_misses_lower_the_confidence_of_a_clear_track_until_the_next_detection():
    missed = track_with_detections(BOTH_DETECTED + TARGET_MISSED + BOTH_DETECTED[:2])
    detected = track_with_detections(BOTH_DETECTED * 3 + BOTH_DETECTED[:2])
    assert {estimate.status for estimate in missed} == {Status.TRACKING}
    assert compute_log_odds(missed[6]) == pytest.approx(compute_log_odds(detected[6]), abs=0.3), (
        "one miss costs nothing"
    )
    assert compute_log_odds(missed[15]) < compute_log_odds(detected[15]) - 1.5
    assert compute_log_odds(missed[16]) == pytest.approx(compute_log_odds(detected[16]), abs=0.3)


def test_a_target_that_was_never_detected_loses_no_confidence():
    missed = track_with_detections(TARGET_MISSED)
    without_detector = track_with_detections([()] * len(TARGET_MISSED))
    assert list(map(compute_log_odds, missed)) == pytest.approx(list(map(compute_log_odds, without_detector)), abs=0.3)
