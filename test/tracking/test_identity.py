"""What it takes for a target to come back."""

import dataclasses
import math

import cv2
import numpy as np
import pytest
from staging import TRACKERS, Clip, follow, walk

from rgbt_tracker_ros import Box, Frame, Status, create_tracker
from rgbt_tracker_ros.recordings.synthetic import Renderer, Scene, SceneCamera, Walker
from rgbt_tracker_ros.tracking.confidence import ConfidenceFeatures
from rgbt_tracker_ros.tracking.distractors import DistractorTracks
from rgbt_tracker_ros.tracking.gallery import GALLERY_SIZE, Gallery
from rgbt_tracker_ros.tracking.redetection import MAX_FRAME_EVIDENCE
from rgbt_tracker_ros.tracking.target_tracker import FOLLOW_LOG_ODDS, REPORT_LOG_ODDS
from rgbt_tracker_ros.tracking.track_quality import TrackQuality


def hide_target(seconds):
    """Return a tracker whose target has been erased for `seconds` from the view of a still camera, and its box."""
    first, box = walk().frames[0], Box(*walk().boxes[0])
    x, y, width, height = walk().boxes[0].round().astype(int)
    erased = first.rgb.copy()
    erased[y - 4 : y + height + 4, x - 4 : x + width + 4] = 110
    rng = np.random.default_rng(0)
    tracker = create_tracker("dcf")
    tracker.start(Frame(0.0, first.rgb), box)
    for index in range(1, 4 + round(10 * seconds)):
        image = first.rgb if index < 4 else erased
        tracker.update(Frame(index / 10, cv2.add(image, rng.integers(0, 3, image.shape, np.uint8))))
    return tracker, box


def move_box(box, sizes=0.0, scale=1.0):
    return Box.from_center(box.centre + np.array([sizes * math.sqrt(box.width * box.height), 0]), scale * box.size)


def test_the_required_evidence_grows_with_the_time_away_and_the_area_searched():
    (brief, box), (long, _) = hide_target(0.5), hide_target(5)
    near, far = (brief.target.redetector.compute_required_evidence(move_box(box, sizes)) for sizes in (0, 6))
    assert near < far < long.target.redetector.compute_required_evidence(move_box(box, 6)) < math.inf
    assert long.target.redetector.compute_required_evidence(move_box(box, 6)) > MAX_FRAME_EVIDENCE


@pytest.mark.parametrize(("sizes", "scale"), [(0, 1.9), (0, 0.5), (12, 1)], ids=["larger", "smaller", "too_far"])
def test_a_box_that_the_target_cannot_have_reached_is_impossible_until_enough_time_has_passed(sizes, scale):
    (brief, box), (long, _) = hide_target(0.2), hide_target(3)
    assert brief.target.redetector.compute_required_evidence(move_box(box, sizes, scale)) == math.inf
    assert long.target.redetector.compute_required_evidence(move_box(box, sizes, scale)) < math.inf


def test_after_a_long_absence_one_frame_is_not_enough_and_several_are():
    tracker, box = hide_target(10)
    tracker.target.redetector.suggestions.append(box)
    rng = np.random.default_rng(1)
    images = [cv2.add(walk().frames[0].rgb, rng.integers(0, 3, (300, 400, 3), np.uint8)) for _ in range(12)]
    statuses = [tracker.update(Frame(10.4 + index / 10, image)).status for index, image in enumerate(images)]
    assert (statuses[0], statuses[-1]) == (Status.LOST, Status.TRACKING)


@pytest.mark.parametrize(
    ("growth", "scale", "is_possible"),
    [(0.0, 1.2, True), (0.0, 1.8, False), (0.7, 1.8, True), (0.7, 1.0, True), (-0.7, 1.8, False), (-0.7, 0.55, True)],
)
def test_a_size_is_possible_if_the_last_steady_approach_or_retreat_explains_it(growth, scale, is_possible):
    box = Box(100, 100, 40, 120)
    quality = TrackQuality(0.0, box.size)
    quality.record_size(1.0, box.size, growth, Box(0, 0, 640, 480))
    assert (quality.compute_resize_fraction(1.5, move_box(box, scale=scale)) <= 1) == is_possible


@pytest.mark.parametrize(("image_height", "is_possible"), [(100, True), (1000, False)])
def test_only_a_near_target_can_halve_its_size_in_a_second(image_height, is_possible):
    box = Box(100, 100, 40, 120)
    quality = TrackQuality(0.0, box.size)
    quality.record_size(0.0, box.size, 0.0, Box(0, 0, 1000, image_height))
    assert (quality.compute_resize_fraction(1.0, move_box(box, scale=0.5)) <= 1) == is_possible


@pytest.mark.parametrize(("collapse_duration", "is_possible"), [(0.3, True), (6.0, False)])
def test_a_box_that_has_just_collapsed_may_return_to_its_earlier_size(collapse_duration, is_possible):
    box = Box(100, 100, 40, 120)
    quality = TrackQuality(0.0, box.size)
    for stamp in np.linspace(0.1, collapse_duration, 10):
        quality.record_size(stamp, 0.6 * box.size, 0.0, Box(0, 0, 640, 480))
    assert (quality.compute_resize_fraction(collapse_duration + 0.1, box) <= 1) == is_possible


def test_a_good_history_does_not_report_a_frame_that_does_not_match():
    quality = TrackQuality(0.0, np.array([40.0, 120.0]))
    quality.record_match(ConfidenceFeatures(), FOLLOW_LOG_ODDS, 1 / 30, continues_track=True)
    assert quality.mean_log_odds < REPORT_LOG_ODDS


def test_a_repeated_image_adds_no_evidence():
    tracker, box = hide_target(10)
    tracker.target.redetector.suggestions.append(box)
    statuses = {tracker.update(Frame(10.4, walk().frames[0].rgb)).status for _ in range(12)}
    assert statuses == {Status.LOST}


def test_a_tentative_candidate_is_dropped_while_no_image_arrives():
    tracker, box = hide_target(10)
    tracker.target.redetector.suggestions.append(box)
    assert tracker.update(Frame(10.4, walk().frames[0].rgb)).confidence > 0.5
    assert tracker.update(Frame(16.0)).confidence == 0


@pytest.mark.parametrize(("lifetime", "expected_count"), [(2.0, 0), (math.inf, 1)])
def test_a_distractor_is_kept_for_its_lifetime(lifetime, expected_count):
    box = Box(100, 100, 40, 120)
    distractors = DistractorTracks(0.0)
    distractors.add_observation(box, lifetime)
    distractors.predict_positions(3.0, None)
    assert len(distractors.find_nearby(box)[0]) == expected_count


def test_the_gallery_keeps_the_first_view_and_the_unusual_ones():
    views = np.eye(3, dtype=np.float32)
    gallery = Gallery(0.0, views[0])
    gallery.add_view(1.0, views[1])
    for index in range(3 * GALLERY_SIZE):
        gallery.add_view(2.0 + index, views[2])
    assert [gallery.compute_similarity(view) for view in views] == [1, 1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("tracker", TRACKERS)
def test_a_search_outside_the_thermal_view_does_not_disturb_learning(tracker):
    camera = SceneCamera((320, 240))
    mapping = np.array([[1, 0, 80], [0, 1, 30], [0, 0, 1.0]])
    others = Walker(((0, 8, 3.4),), (60, 60, 170), (90, 90, 90)), Walker(((0, 8, -3.4),), (70, 160, 40), (105, 62, 38))
    renderers = [Renderer(Scene((Walker(((0, 8, y),)),), others, rgb=camera, thermal=camera)) for y in (0, 25)]
    sources = [[renderer.frame(index / 30) for index in range(7)] for renderer in renderers]
    is_hidden = np.r_[np.zeros(10, int), np.cumsum(np.random.default_rng(0).random(70) < 0.2) % 2]
    frames = [sources[hidden][index % 7] for index, hidden in enumerate(is_hidden)]
    frames = [
        dataclasses.replace(frame, stamp=index / 30, thermal=frame.thermal[30:210, 80:240], thermal_to_rgb=mapping)
        for index, frame in enumerate(frames)
    ]
    run = follow(tracker, Clip(frames, np.tile(tuple(renderers[0].truth(0).box), (len(frames), 1)), None))
    assert not run.tracking[is_hidden == 1].any()
    assert run.tracking[is_hidden == 0].mean() > 0.8
    assert run.overlaps[run.tracking].min() > 0.7
