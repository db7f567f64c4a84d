import dataclasses
import itertools
import re
import tracemalloc

import cv2
import numpy as np
import pytest
from staging import TRACKERS, Clip, clip, follow, walk

from rgbt_tracker_ros import Box, Frame, Status, create_tracker
from rgbt_tracker_ros.core.geometry import compute_iou
from rgbt_tracker_ros.recordings.synthetic import Renderer, scenes

each_tracker = pytest.mark.parametrize("tracker", TRACKERS)


def statuses(run):
    return [status for status, _ in itertools.groupby(estimate.status for estimate in run.estimates)]


@each_tracker
def test_darkness_and_crossover_move_the_weight_to_the_other_camera(tracker):
    run = follow(tracker, clip("default", rate=15))
    assert run.overlaps.min() > 0.6
    assert run.tracking.mean() > 0.97
    assert run.estimates[5 * 15].camera_weights["thermal"] > 0.7
    assert run.estimates[8 * 15].camera_weights["rgb"] > 0.6


@each_tracker
@pytest.mark.parametrize("scene", ["hidden", "returning"])
def test_a_target_that_hides_or_leaves_coasts_is_lost_and_is_found_again(tracker, scene):
    staged = clip(scene, rate=15)
    run = follow(tracker, staged)
    assert statuses(run) == [Status.TRACKING, Status.COASTING, Status.LOST, Status.TRACKING]
    assert not run.tracking[staged.visible == 0].any()
    back = np.flatnonzero(staged.visible < 0.95)[-1] + 7
    assert run.tracking[back:].all()
    assert run.overlaps[back:].min() > 0.6


@each_tracker
def test_a_target_that_comes_back_far_away_and_smaller_is_found(tracker):
    first = walk().frames[0]
    move = np.array([[0.72, 0, -5], [0, 0.72, 90]])
    images = [
        cv2.warpAffine(cv2.flip(image, 1), move, (400, 300), borderMode=cv2.BORDER_REPLICATE)
        for image in (first.rgb, first.thermal)
    ]
    x, y, width, height = walk().boxes[0]
    there = (0.72 * (400 - x - width) - 5, 0.72 * y + 90, 0.72 * width, 0.72 * height)
    frames = walk().frames[:10] + [Frame(1 + n / 30, np.zeros_like(first.rgb)) for n in range(40)]
    frames += [Frame(2.4 + n / 30, images[0] + n % 2, images[1] + n % 2) for n in range(30)]
    run = follow(tracker, Clip(frames, np.array([walk().boxes[0]] * 50 + [there] * 30), None))
    assert run.tracking[-1]
    assert run.overlaps[-1] > 0.6


@each_tracker
def test_someone_in_other_colours_is_not_taken_for_a_target_that_has_left(tracker):
    staged = clip("replaced", rate=15)
    run = follow(tracker, staged)
    assert not run.tracking[staged.visible == 0].any()
    assert run.estimates[-1].status is Status.LOST


@each_tracker
@pytest.mark.parametrize("cameras", [{}, {"thermal": None}], ids=["both", "rgb"])
def test_the_box_stays_on_the_target_when_a_second_person_crosses_in_front(tracker, cameras):
    run = follow(tracker, clip("crossing", 0, 1.5, 4.5).changed(lambda _: cameras))
    assert run.overlaps[run.tracking].min() > 0.4
    assert run.overlaps[-15:].min() > 0.7


@each_tracker
def test_camera_motion_is_taken_out_before_predicting(tracker):
    jolts = itertools.cycle([0, 0, 0, 55, 55, 55])
    shifts = [next(jolts) for _ in walk().frames]
    frames = [
        Frame(f.stamp, np.roll(f.rgb, shift, 1), np.roll(f.thermal, shift, 1))
        for f, shift in zip(walk().frames, shifts, strict=True)
    ]
    jolted = Clip(frames, walk().boxes + np.outer(shifts, [1, 0, 0, 0]), None)
    assert follow(tracker, jolted, {"shell.search": False}).overlaps.min() > 0.7
    assert follow(tracker, jolted, {"shell.search": False, "shell.camera_motion": False}).overlaps.min() < 0.3


@each_tracker
@pytest.mark.parametrize("growth", [(1.7, 1.7), (0.6, 0.6), (1.35, 1.0)])
def test_scale_and_aspect_follow_the_target(tracker, growth):
    first, box = walk().frames[0], Box(*walk().boxes[0])
    frames, boxes = [], []
    for index, scale in enumerate(np.linspace((1, 1), growth, 40)):
        zoom = np.c_[np.diag(scale), (box.centre - 0.5) * (1 - scale)]
        frames.append(
            Frame(index / 30, *(cv2.warpAffine(image, zoom, (400, 300)) for image in (first.rgb, first.thermal)))
        )
        boxes.append(tuple(Box.from_center(box.centre, box.size * scale)))
    assert follow(tracker, Clip(frames, np.array(boxes), None)).overlaps[-1] > 0.8


@each_tracker
def test_velocity_is_in_pixels_per_second_at_any_frame_rate(tracker):
    expected = (walk().boxes[-1, 0] - walk().boxes[-7, 0]) * 5
    for step in (1, 4):
        run = follow(tracker, Clip(walk().frames[::step], walk().boxes[::step], None))
        assert run.estimates[-1].velocity == pytest.approx((expected, 0), abs=0.25 * abs(expected))


@each_tracker
@pytest.mark.parametrize(
    "box",
    [(-20, 100, 50, 60), (-35, -30, 60, 60), (60, 200, 500, 10), (300, 240, 4, 4), (0, 0, 640, 480)],
    ids=["partly_outside", "corner", "long", "tiny", "whole"],
)
def test_boxes_of_any_shape_are_tracked(tracker, box):
    noises = (np.random.default_rng(0).integers(0, 86, (side, side, 3), np.uint8) for side in (10, 40, 150))
    world = sum(cv2.resize(noise, (680, 520)) for noise in noises)
    images = [world[20 : 20 + 480, 20 - n : 20 - n + 640] for n in range(15)]
    frames = [Frame(n / 30, image, image[..., 0]) for n, image in enumerate(images)]
    run = follow(tracker, Clip(frames, np.add(box, np.outer(range(15), [1, 0, 0, 0])).astype(float), None))
    assert run.tracking.all()
    assert run.overlaps.min() > 0.6


@each_tracker
def test_a_target_of_four_pixels_is_followed_across_a_still_picture(tracker):
    rng, frames = np.random.default_rng(0), []
    ground = sum(cv2.resize(rng.integers(0, 50, (side, side, 3), np.uint8), (320, 240)) for side in (5, 20, 75))
    boxes = np.array([(100 + 2 * n, 120, 4, 4) for n in range(30)])
    for n, (x, y, width, height) in enumerate(boxes):
        image = ground + rng.integers(0, 4, ground.shape, np.uint8)
        image[y : y + height, x : x + width] = 240
        frames.append(Frame(n / 30, image, image[..., 1]))
    run = follow(tracker, Clip(frames, boxes.astype(float), None))
    assert run.tracking.all()
    assert run.overlaps[-1] > 0.5


@each_tracker
def test_sudden_darkness_hands_the_target_to_a_slower_thermal_camera(tracker):
    def staged(frame):
        held = walk().frames[round(30 * (frame.stamp - 0.5)) // 3 * 3]
        return {
            "rgb": frame.rgb // (40 if frame.stamp > 1.05 else 1),
            "thermal": held.thermal,
            "thermal_stamp": held.stamp,
        }

    run = follow(tracker, walk().changed(staged))
    assert run.tracking.all()
    assert run.overlaps.min() > 0.6


@each_tracker
def test_black_frames_end_in_lost_with_the_box_and_memory_bounded(tracker):
    running, box = create_tracker(tracker), Box(*walk().boxes[0])
    running.start(walk().frames[0], box)
    black = Frame(0.0, np.zeros((300, 400, 3), np.uint8), np.zeros((300, 400), np.uint8))
    for index in range(300):
        if index == 250:
            tracemalloc.start()
        estimate = running.update(dataclasses.replace(black, stamp=1 + index / 30))
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert (estimate.status, estimate.confidence) == (Status.LOST, pytest.approx(0, abs=0.01))
    assert compute_iou(tuple(estimate.box), tuple(box)) > 0.9
    assert grown < 3e6


@each_tracker
@pytest.mark.parametrize("camera", ["rgb", "thermal"])
@pytest.mark.parametrize("top", [1, 256], ids=["black", "noise"])
def test_a_useless_camera_loses_its_weight(tracker, camera, top):
    rng = np.random.default_rng(0)
    run = follow(
        tracker, walk().changed(lambda frame: {camera: rng.integers(0, top, getattr(frame, camera).shape, np.uint8)})
    )
    assert run.overlaps.min() > 0.7
    assert run.tracking.all()
    assert run.estimates[-1].camera_weights[camera] < 0.1


@each_tracker
@pytest.mark.parametrize("camera", ["rgb", "thermal"])
def test_a_camera_that_joins_late_carries_the_target_when_the_first_stops(tracker, camera):
    other = "thermal" if camera == "rgb" else "rgb"
    run = follow(
        tracker, walk().changed(lambda f: {camera: None} if f.stamp < 0.8 else {other: None} if f.stamp > 1.5 else {})
    )
    assert run.overlaps.min() > 0.7
    assert run.estimates[-1].camera_weights == {camera: 1, other: 0}
    assert run.tracking.all()


def test_a_frozen_thermal_image_is_neither_followed_nor_learnt():
    frozen = walk().frames[10].thermal
    both = walk().changed(lambda frame: {"thermal": frozen} if frame.stamp > walk().frames[10].stamp else {})
    run = follow("dcf", both)
    assert run.overlaps.min() > 0.8
    assert run.estimates[-1].camera_weights["thermal"] == 0
    assert follow("dcf", both.changed(lambda _: {"rgb": None})).estimates[-1].status is Status.COASTING


@each_tracker
def test_a_still_picture_is_tracked_for_as_long_as_it_is_shown(tracker):
    frames = [dataclasses.replace(walk().frames[0], stamp=n / 10) for n in range(30)]
    for seed in range(3):
        run = follow(tracker, Clip(frames, np.tile(walk().boxes[0], (30, 1)), None), seed=seed)
        assert run.tracking.all()
        assert run.overlaps.min() > 0.9


def test_views_that_are_far_apart_are_not_fused(caplog):
    run = follow("dcf", walk().changed(lambda frame: {"thermal": np.roll(frame.thermal, 90, 1)}))
    assert run.overlaps.min() > 0.8
    assert run.estimates[-1].camera_weights == {"rgb": 1, "thermal": 0}
    assert re.search("(89|90|91) px apart", caplog.text)
    assert "rgbt-tracker register" in caplog.text


@each_tracker
def test_parallax_that_grows_is_learnt_so_the_box_stays_on_the_reference_camera(tracker):
    drifting = walk().changed(lambda frame: {"thermal": np.roll(frame.thermal, round(5 * (frame.stamp - 0.5)), 1)})
    learnt, fixed = (follow(tracker, drifting, {"shell.parallax": on}).overlaps[-10:].mean() for on in (True, False))
    assert learnt > (0.85 if tracker == "dcf" else 0.8)
    assert learnt > fixed + 0.03


@pytest.mark.parametrize(
    "relight",
    [
        lambda rgb: (rgb * (0.5, 0.85, 1)).astype(np.uint8),
        lambda rgb: cv2.add(rgb, np.full_like(rgb, 170)),
        lambda rgb: cv2.cvtColor(rgb, cv2.COLOR_BGR2GRAY),
    ],
    ids=["white_balance", "glare", "night_mode"],
)
def test_a_change_of_light_is_not_taken_for_someone_in_other_colours(relight):
    run = follow("dcf", walk().changed(lambda frame: {"rgb": relight(frame.rgb)} if frame.stamp > 1 else {}))
    assert run.tracking.all()
    assert run.overlaps.min() > 0.7


@pytest.mark.parametrize("gain", [0.2, -1, -0.3])
@pytest.mark.parametrize("shutter", [0, 0.1])
def test_a_new_stretch_or_polarity_of_thermal_alone_costs_nothing(gain, shutter):
    def restretched(frame):
        factor = 1 if frame.stamp < 1 else 0 if frame.stamp < 1 + shutter else gain
        return {"rgb": None, "thermal": (128 + factor * (frame.thermal - 128.0)).astype(np.uint8)}

    run = follow("mcft", walk().changed(restretched))
    assert run.tracking.sum() >= len(run.tracking) - 30 * shutter - 1
    assert run.overlaps.min() > 0.7


@pytest.mark.parametrize("zoom", [0.72, 1.4])
def test_views_with_other_fields_of_view_are_not_fused(zoom, caplog):
    matrix = cv2.getRotationMatrix2D((170, 140), 0, zoom)
    run = follow(
        "dcf", walk().changed(lambda f: {"thermal": cv2.warpAffine(f.thermal, matrix, (400, 300), borderMode=1)})
    )
    assert run.estimates[-1].camera_weights == {"rgb": 1, "thermal": 0}
    assert "differ in field of view" in caplog.text


@each_tracker
def test_cameras_that_take_turns_are_both_followed(tracker):
    run = follow(tracker, walk().changed(lambda frame: {("rgb", "thermal")[round(30 * frame.stamp) % 2]: None}))
    assert run.tracking.all()
    assert run.overlaps.min() > 0.7


def test_a_mapping_that_comes_late_replaces_the_parallax_that_was_learnt():
    def staged(frame):
        mapping = np.array([[1, 0, -6], [0, 1, 0], [0, 0, 1]]) if frame.stamp > 1 else None
        return {
            "thermal": np.roll(frame.thermal, 6, 1),
            "thermal_to_rgb": mapping,
            "rgb": frame.rgb if frame.stamp < 1.2 else None,
        }

    assert follow("dcf", walk().changed(staged)).overlaps[-10:].min() > 0.8


def test_another_resolution_is_taken_as_the_same_view():
    run = follow(
        "dcf",
        walk().changed(lambda f: {c: cv2.resize(getattr(f, c), (800, 600)) for c in ("rgb", "thermal") if f.stamp > 1}),
    )
    assert run.tracking.all()
    assert compute_iou(tuple(run.estimates[-1].box), 2 * walk().boxes[-1]) > 0.8


@each_tracker
def test_the_street_is_not_taken_for_a_person_who_has_vanished_from_it(tracker, data):
    boxes = np.loadtxt(data / "rgb/Crossing/groundtruth_rect.txt", delimiter=",")[::-1]
    frames = []
    for index, file in enumerate(sorted((data / "rgb/Crossing/img").glob("*.jpg"), reverse=True)):
        image, (x, y, width, height) = cv2.imread(str(file)), boxes[index].astype(int)
        if 25 <= index < 60:
            patch = image[y - 8 : y + height + 8, x - 6 : x + width + 6]
            patch[:] = np.linspace(patch[:, 0], patch[:, -1], patch.shape[1], axis=1)
        frames.append(Frame(index / 30, image))
    run = follow(tracker, Clip(frames, boxes, None))
    assert not run.tracking[25:60].any()
    assert run.tracking[75:].all()
    assert run.overlaps[75:].min() > 0.4


@each_tracker
def test_after_a_jolt_the_nearer_of_two_like_spots_is_taken(tracker):
    def sky(stamp, *spots):
        image = np.zeros((240, 320), np.float32)
        for x, width in spots:
            cv2.ellipse(image, (x, 120), (width, 4), 0, 0, 360, 150, -1)
        noise = np.random.default_rng(round(30 * stamp)).normal(60, 1, image.shape)
        return Frame(stamp, thermal=(cv2.GaussianBlur(image, (0, 0), 1.5) + noise).astype(np.uint8))

    frames = [sky(n / 30, (160, 4)) for n in range(10)] + [sky(n / 30, (184, 5), (95, 4)) for n in range(10, 15)]
    boxes = np.array([(152, 112, 16, 16)] * 10 + [(176, 112, 16, 16)] * 5, float)
    run = follow(tracker, Clip(frames, boxes, None), {"shell.camera_motion": False})
    assert run.tracking[-1]
    assert run.overlaps[-1] > 0.5


def test_a_person_in_green_who_crosses_one_in_yellow_is_not_taken_for_a_change_of_light():
    renderer, tracker = Renderer(scenes.crossing(322)), create_tracker("dcf")
    tracker.start(renderer.frame(0), renderer.truth(0).box)
    *_, last = (tracker.update(renderer.frame(index / 30)) for index in range(1, 121))
    assert compute_iou(tuple(last.box), tuple(renderer.truth(4).box)) > 0.8
