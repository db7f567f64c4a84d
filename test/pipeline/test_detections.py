"""A detector's boxes, the primary target, clicks and acquisition, through `Pipeline`."""

import logging
from dataclasses import replace

import pytest
from rigs import SEQUENCE, SMALL_CAMERA, list_times, to_stamp_ns

from rgbt_tracker_ros.cameras.image import CameraImage, ImagePair
from rgbt_tracker_ros.config.schema import Settings
from rgbt_tracker_ros.core.errors import InputError
from rgbt_tracker_ros.core.estimate import Status
from rgbt_tracker_ros.core.geometry import Box, compute_iou
from rgbt_tracker_ros.core.parameters import apply_overrides
from rgbt_tracker_ros.pipeline import Pipeline
from rgbt_tracker_ros.recordings.synthetic import Renderer, Scene, SceneCamera, Walker, scenes
from rgbt_tracker_ros.recordings.synthetic.scene_description import OUTFITS


class DetectionFixture:
    """Feeds a scene to a pipeline, with a perfect detector of the walkers that are mostly visible."""

    def __init__(self, scene, overrides=()):
        self.renderer = Renderer(scene)
        self.walkers = range(len(scene.targets + scene.others))
        self.pipeline = Pipeline(apply_overrides(Settings(), {"tracker": "dcf"} | dict(overrides)))

    def get_box(self, time, walker=0):
        return self.renderer.truth(time, walker).box

    def push_images(self, time):
        images = (CameraImage(name, to_stamp_ns(time), self.renderer.image(name, time)) for name in ("rgb", "thermal"))
        self.pipeline.push(ImagePair(*images), to_stamp_ns(time))
        return self.pipeline.poll(to_stamp_ns(time))[-1].targets

    def push_detections(self, time):
        labels = [self.renderer.truth(time, walker) for walker in self.walkers]
        return self.pipeline.process_detections(
            [label.box for label in labels if label.visible > 0.5], to_stamp_ns(time)
        )

    def run_frames(self, times, has_detector=True):
        """Every third frame's boxes come two frames late."""
        for index, time in enumerate(times):
            targets = self.push_images(time)
            if has_detector and index % 3 == 2:
                self.push_detections(times[index - 2])
        return targets

    def match_walkers(self, time):
        """Return, for each target, the walker on whom it is seen, or None."""
        return {target.id: self._match_walker(target.estimate, time) for target in self.pipeline.targets}

    @property
    def primary_id(self):
        return next((target.id for target in self.pipeline.targets if target.primary), None)

    def _match_walker(self, estimate, time):
        for walker in self.walkers if estimate.status is Status.TRACKING else ():
            if (box := self.get_box(time, walker)) and compute_iou(tuple(box), tuple(estimate.box)) > 0.6:
                return walker


def create_scene(*paths):
    walkers = [Walker(path, *OUTFITS[3 * index % len(OUTFITS)]) for index, path in enumerate(paths)]
    return Scene(tuple(walkers), rgb=SMALL_CAMERA, thermal=SMALL_CAMERA)


THREE_PEOPLE = create_scene(((0, 9, 0.2),), ((0, 7, 2.5),), ((0, 5, -1.6),))
"""Standing: the most central, one aside, and the nearest."""


def test_a_detection_is_a_measurement_that_keeps_the_velocity():
    fixture = DetectionFixture(SEQUENCE.scene)
    (before,) = fixture.run_frames(list_times(15, 1.2))
    x, y, width, height = before.estimate.box
    fixture.pipeline.process_detections([Box(x + 3, y, width, height)])
    (after,) = fixture.pipeline.targets
    assert after.estimate.velocity == before.estimate.velocity
    assert abs(after.estimate.velocity[0]) > 15
    assert x + 0.3 < after.estimate.box.centre[0] - width / 2 < x + 3


@pytest.mark.slow
@pytest.mark.parametrize("max_targets", [1, 32])
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_a_detector_that_reports_two_people_crossing_neither_swaps_nor_copies_them(seed, max_targets):
    camera = SceneCamera((400, 300))
    fixture = DetectionFixture(replace(scenes.crossing(seed), rgb=camera, thermal=camera), {"max_targets": max_targets})
    times = list_times(15, 4.6, 1.5)
    fixture.run_frames(times)
    assert fixture.match_walkers(times[-1]) == ({1: 0} if max_targets == 1 else {1: 0, 2: 1})


@pytest.mark.slow
@pytest.mark.parametrize("max_targets", [1, 32])
def test_a_leader_who_leaves_far_away_and_returns_nearby_keeps_the_id(max_targets, caplog):
    caplog.set_level(logging.INFO)
    path = (0, 14, 6), (1, 14, 7), (2.5, 14, 12), (4, 4.5, 6), (5, 4.5, 3.2), (7, 4.5, 1)
    camera = SceneCamera((480, 360))
    fixture = DetectionFixture(Scene((Walker(path),), rgb=camera, thermal=camera), {"max_targets": max_targets})
    times = list_times(15, 7)
    fixture.run_frames(times)
    assert (fixture.match_walkers(times[-1]), fixture.primary_id) == ({1: 0}, 1)
    assert [caplog.text.count(line) for line in ("Lost target 1", "Found target 1", "now the primary")] == [1, 1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("may_replace", [False, True])
def test_a_passer_by_becomes_the_primary_only_with_replace(may_replace, caplog):
    caplog.set_level(logging.INFO)
    scene = create_scene(((0, 7, 1), (1.5, 7, 2.5), (3, 7, 7)), ((0, 6, -6), (1.2, 6, -2), (6, 6, 0)))
    fixture = DetectionFixture(scene, {"lost_timeout": 1.0, "primary.replace": may_replace})
    fixture.run_frames(list_times(15, 1.6))
    assert (fixture.match_walkers(23 / 15), fixture.primary_id) == ({1: 0, 2: 1}, 1)
    fixture.run_frames(list_times(15, 5.4, 1.6))
    assert (fixture.match_walkers(80 / 15), fixture.primary_id) == ({2: 1}, 2 if may_replace else None)
    assert caplog.text.count("Target 1 expired") == 1
    fixture.pipeline.stop()
    fixture.run_frames(list_times(15, 5.8, 5.4))
    assert fixture.primary_id == 3


@pytest.mark.parametrize(
    ("overrides", "order"),
    [
        ({}, [1, 3]),
        ({"primary.prefer": "largest"}, [3, 2]),
        ({"primary.prefer": "nearest"}, [3, 2]),
        ({"primary.prefer": "nearest", "rgb.field_of_view": 1.0, "range.target_height": 1.75}, [3, 2]),
    ],
)
def test_prefer_picks_the_first_primary_and_the_next_after_a_stop(overrides, order):
    fixture = DetectionFixture(THREE_PEOPLE, overrides)
    fixture.push_images(0)
    fixture.push_detections(0)
    for frame, expected in enumerate(order, 1):
        assert [target.id for target in fixture.push_images(frame / 30) if target.primary] == [expected]
        fixture.pipeline.stop(expected)


def test_a_bad_box_is_refused_and_the_rest_of_its_array_is_used():
    fixture = DetectionFixture(THREE_PEOPLE, {"max_targets": 2})
    fixture.push_images(0)
    boxes = [
        Box(900, 0, 9, 9),
        Box(0, 0, -1, 9),
        Box(0, 0, 1e300, 1e300),
        *(fixture.get_box(0, index) for index in range(3)),
    ]
    detection_result = fixture.pipeline.process_detections(boxes)
    assert detection_result.started == {1: boxes[3], 2: boxes[4]}
    for cause in "outside", "positive", "larger", "max_targets":
        assert sum(cause in reason for reason in detection_result.rejection_reasons) == 1


def test_a_click_chooses_the_target_under_it_or_starts_one():
    fixture = DetectionFixture(THREE_PEOPLE)
    fixture.push_images(0)
    assert [fixture.pipeline.select_target_at(tuple(fixture.get_box(0, index).centre)) for index in (2, 1, 2)] == [
        1,
        2,
        1,
    ]
    assert (fixture.match_walkers(0), fixture.primary_id) == ({1: 2, 2: 1}, 1)
    with pytest.raises(InputError, match="outside"):
        fixture.pipeline.select_target_at((500, 10))


@pytest.mark.slow
@pytest.mark.parametrize("camera", ["rgb", "thermal"])
def test_nothing_in_an_ignored_rectangle_is_acquired_detected_or_clicked(camera):
    scene = create_scene(((0, 6, 1.5),), ((0, 6, -1.5),))
    fixture = DetectionFixture(scene, {"acquire.mode": "warm", f"{camera}.ignore": [300, 0, 5, 5, 0, 0, 160, 240]})
    fixture.run_frames(list_times(15, 1), has_detector=False)
    assert (fixture.match_walkers(1), fixture.primary_id) == ({1: 1}, 1)
    assert not fixture.push_detections(14 / 15).started
    with pytest.raises(InputError, match="ignore"):
        fixture.pipeline.select_target_at(tuple(fixture.get_box(1).centre))


@pytest.mark.parametrize("numbers", [[1, 2, 3], [0, 0, 5, 0], [0, 0, 5, 5, 1, 1, -2, 2]])
def test_ignore_takes_only_whole_rectangles(numbers):
    with pytest.raises(ValueError, match="positive width and height for each rectangle"):
        apply_overrides(Settings(), {"thermal.ignore": numbers})


def test_acquisition_can_be_switched_on_while_running():
    pipeline = Pipeline(apply_overrides(Settings(), {"tracker": "dcf", "reference_camera": "thermal"}))
    for time in list_times(15, 1.2):
        if time == 0.4:
            assert not pipeline.targets
            pipeline.apply_settings(apply_overrides(pipeline.settings, {"acquire.mode": "warm"}))
        pipeline.push(
            ImagePair(thermal=CameraImage("thermal", to_stamp_ns(time), SEQUENCE.render_image("thermal", time))),
            to_stamp_ns(time),
        )
        pipeline.poll(to_stamp_ns(time))
    (target,) = pipeline.targets
    assert target.primary
    assert compute_iou(tuple(target.estimate.box), tuple(SEQUENCE.get_box(time))) > 0.5


def test_a_late_box_does_not_put_a_target_where_it_no_longer_is():
    fixture = DetectionFixture(create_scene(((0, 7, 0), (0.5, 7, 0), (0.55, 7, 30))))
    fixture.run_frames(list_times(15, 0.5))
    box = fixture.get_box(7 / 15)
    fixture.run_frames(list_times(15, 0.8, 0.6), has_detector=False)
    assert not fixture.pipeline.process_detections([box], to_stamp_ns(7 / 15)).corrected
    assert [target.estimate.status for target in fixture.pipeline.targets] == [Status.COASTING]
