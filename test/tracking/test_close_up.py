"""A person who comes too close to fit the image."""

import functools

import numpy as np
import pytest
from staging import TRACKERS

from rgbt_tracker_ros import Box, Status, create_tracker
from rgbt_tracker_ros.recordings.synthetic import Renderer, Scene, SceneCamera, Walker

RATE = 15


@functools.cache
def create_approach_scene():
    """The frames and the true boxes, as the base drives from 4 m to 1 m, waits, and backs away again."""
    camera = SceneCamera((320, 240))
    base = ((0.5, 0, 0, 0), (3.5, 3, 0, 0), (4.5, 3, 0, 0), (7.5, 0, 0, 0))
    renderer = Renderer(Scene((Walker(((0, 4, 0),)),), rgb=camera, thermal=camera, base=base))
    stamps = np.arange(0, 8, 1 / RATE).tolist()
    return list(map(renderer.frame, stamps)), np.array([tuple(renderer.truth(stamp).box) for stamp in stamps])


@functools.cache
def follow_approach(tracker_name):
    """Return the estimate on each frame of the approach."""
    frames, truths = create_approach_scene()
    tracker = create_tracker(tracker_name)
    return [tracker.start(frames[0], Box(*truths[0])), *map(tracker.update, frames[1:])]


@pytest.mark.slow
@pytest.mark.parametrize("tracker", TRACKERS)
def test_a_person_is_followed_to_one_metre_and_back(tracker):
    _, truths = create_approach_scene()
    estimates = follow_approach(tracker)
    tops = np.array([estimate.box.y for estimate in estimates])
    assert {estimate.status for estimate in estimates} == {Status.TRACKING}
    assert np.abs((tops - truths[:, 1]) / truths[:, 2]).max() < 0.15
    assert estimates[-1].box.size == pytest.approx(truths[-1, 2:], rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("tracker", TRACKERS)
def test_the_box_keeps_the_width_of_a_person_who_is_approached(tracker):
    _, truths = create_approach_scene()
    estimates = follow_approach(tracker)
    assert [estimate.box.width for estimate in estimates] == pytest.approx(truths[:, 2], rel=0.2)
