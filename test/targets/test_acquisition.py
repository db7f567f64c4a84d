"""Start boxes from `acquire.mode`."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from rgbt_tracker_ros import Box
from rgbt_tracker_ros.core.errors import InputError
from rgbt_tracker_ros.core.frame import Homography
from rgbt_tracker_ros.recordings.synthetic import Renderer, Scene, SceneCamera, ThermalLevels, Walker, scenes
from rgbt_tracker_ros.targets.acquisition.acquirer import Acquirer
from rgbt_tracker_ros.targets.acquisition.settings import AcquireSettings

SMALL_CAMERA = SceneCamera((320, 240))
FRAME_RATE = 8


def draw_sky(seconds, *object_centers, level=200):
    """Return a noisy gradient above a warm, uneven horizon, with a 13×7 ellipse at each of `object_centers`."""
    image = np.linspace(40, 70, 120)[:, None] + np.zeros(160)
    image[np.arange(120)[:, None] > 100 + 3 * np.sin(np.arange(160) / 3)] = 220
    for x, y in object_centers:
        cv2.ellipse(image, (round(x), round(y)), (6, 3), 0, 0, 360, level, -1)
    return (image + np.random.default_rng(round(seconds * 100)).normal(0, 1.5, image.shape)).astype(np.uint8)


def draw_one_object(seconds):
    return draw_sky(seconds, (80, 50))


def draw_two_objects(seconds):
    return draw_sky(seconds, (40, 30), (110, 60))


def get_centers(boxes):
    return [tuple(np.round(box.centre - 0.5).tolist()) for box in boxes]


@pytest.fixture
def run_acquirer(create_observation):
    """Return each frame's proposals. `thermal` and `rgb` map seconds to an image."""

    def run_acquirer(
        thermal, duration=0.7, mode="warm", rgb=lambda _: None, mapping=None, ignored=None, tracked=(), **limits
    ):
        acquirer = Acquirer(AcquireSettings(mode, **limits))
        times = np.arange(0, duration, 1 / FRAME_RATE).tolist()
        return [
            acquirer.propose_boxes(create_observation(time, thermal(time), rgb(time), mapping), ignored, tracked)
            for time in times
        ]

    return run_acquirer


@pytest.mark.parametrize(
    "convert",
    [
        lambda image: image,
        lambda image: image.astype(np.uint16) * 7 + 27000,
        lambda image: np.where(np.indices(image.shape).sum(0) == 3, np.nan, image / 50 + 280).astype(np.float32),
    ],
    ids=["8 bits", "16 bits", "kelvin with NaN"],
)
def test_proposes_warm_object_above_horizon_after_delay(run_acquirer, convert):
    proposals = run_acquirer(lambda seconds: convert(draw_one_object(seconds)))
    assert not any(proposals[:4])
    assert get_centers(proposals[4]) == [(80, 50)]


def test_rejects_flash_and_hot_pixel(run_acquirer):
    def draw_flash(seconds):
        image = draw_one_object(seconds) if 0.2 < seconds < 0.5 else draw_sky(seconds)
        image[30, 30] = 255
        return image

    assert not any(run_acquirer(draw_flash, 1.2))


@pytest.mark.parametrize("mode", ["warm", "moving"])
@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (60, 80)])
def test_proposes_nothing_in_constant_image(run_acquirer, mode, shape):
    assert not any(run_acquirer(lambda _: np.zeros(shape, np.uint8), 1.2, mode))


def test_rejects_overlaid_text_icon_and_crosshair(run_acquirer):
    def draw_overlay(seconds):
        image = cv2.resize(draw_sky(seconds, (40, 70)), (320, 240))
        cv2.putText(image, f"AZ 10{round(seconds * FRAME_RATE)}   REC", (20, 25), cv2.FONT_HERSHEY_SIMPLEX, 0.45, 255)
        cv2.circle(image, (280, 20), 5, 255, -1)
        cv2.drawMarker(image, (200, 110), 255, cv2.MARKER_CROSS, 25)
        return image

    (box,) = run_acquirer(draw_overlay)[-1]
    assert box.centre == pytest.approx((81, 141), abs=1)


@pytest.mark.parametrize(
    ("options", "expected_centers"),
    [
        ({}, [(40, 30), (110, 60)]),
        ({"ignored": {"thermal": [Box(25, 20, 30, 20)]}}, [(110, 60)]),
        ({"tracked": [Box(25, 20, 30, 20)]}, [(110, 60)]),
    ],
)
def test_excludes_ignored_and_tracked_objects(run_acquirer, options, expected_centers):
    assert sorted(get_centers(run_acquirer(draw_two_objects, **options)[-1])) == expected_centers


@pytest.mark.parametrize("limits", [{"min_size": 16}, {"max_size": 10}])
def test_excludes_objects_outside_size_limits(run_acquirer, limits):
    assert not any(run_acquirer(draw_two_objects, **limits))


def test_rejects_max_size_below_min_size():
    with pytest.raises(InputError, match=r"acquire\.max_size .* below acquire\.min_size"):
        AcquireSettings(min_size=20, max_size=10)


def test_proposals_are_in_reference_camera_and_ignored_regions_in_their_own_camera(run_acquirer):
    mapping = Homography([[3, 0.1, 20], [0, 3, 10], [1e-4, 0, 1]])
    rig = {"rgb": lambda _: np.zeros((400, 540, 3), np.uint8), "mapping": mapping.to_thermal}
    thermal_region = Box(70, 40, 20, 20)
    (box,) = run_acquirer(draw_one_object, **rig)[-1]
    assert box.centre - 0.5 == pytest.approx(mapping.to_rgb(np.array([80.0, 50])), abs=0.1)
    assert not any(run_acquirer(draw_one_object, ignored={"rgb": [box]}, **rig))
    assert not any(run_acquirer(draw_one_object, ignored={"thermal": [thermal_region]}, **rig))
    assert run_acquirer(draw_one_object, ignored={"rgb": [thermal_region]}, **rig)[-1] == [box]


def test_reads_no_pixels_until_mode_is_set(create_observation):
    class UnreadableImage:
        shape = (120, 160)

    acquirer = Acquirer(AcquireSettings())
    assert not any(
        acquirer.propose_boxes(create_observation(index / FRAME_RATE, UnreadableImage())) for index in range(9)
    )
    acquirer.settings = AcquireSettings("warm")
    proposals = [
        acquirer.propose_boxes(create_observation(2 + index / FRAME_RATE, draw_one_object(index))) for index in range(5)
    ]
    assert proposals[-1]


def test_gap_in_images_restarts_delay(create_observation):
    acquirer = Acquirer(AcquireSettings("warm"))
    stamps = (0, 0.125, 0.25, 9, 9.125, 9.25)
    assert not any(acquirer.propose_boxes(create_observation(stamp, draw_one_object(stamp))) for stamp in stamps)


@pytest.mark.parametrize("level", [200, 5], ids=["warm", "cold"])
def test_moving_mode_rejects_static_and_blinking_objects(run_acquirer, level):
    def draw_scene(seconds):
        blinking = [(130, 80)] if round(seconds * FRAME_RATE) % 8 else []
        return draw_sky(seconds, (20 + 30 * seconds, 60), (120, 25), *blinking, level=level)

    proposals = run_acquirer(draw_scene, 1.7, "moving")
    assert get_centers(proposals[-1]) == [(69, 60)]
    assert max(map(len, proposals)) == 1


@pytest.mark.slow
@pytest.mark.parametrize("camera", ["thermal", "rgb"])
def test_moving_mode_rejects_standing_person_while_camera_pans(run_acquirer, camera):
    walking = Walker(((0, 7, -2), (3, 7, 1)))
    standing = Walker(((0, 8, 2.8),))
    base = ((0, 0, 0, -0.1), (3, 0, 0, 0.2))
    renderer = Renderer(Scene((walking,), (standing,), base=base, rgb=SMALL_CAMERA, thermal=SMALL_CAMERA))
    sources = {"thermal": lambda _: None, camera: lambda seconds: renderer.image(camera, seconds)}
    proposals = run_acquirer(duration=2.2, mode="moving", **sources)
    ious = [
        box.compute_iou(renderer.truth(index / FRAME_RATE).box)
        for index, boxes in enumerate(proposals)
        for box in boxes
    ]
    assert min(ious, default=0) > 0.5


@pytest.mark.slow
@pytest.mark.parametrize("distance", [2, 5, 12])
def test_person_box_is_tight_even_if_truncated(run_acquirer, distance):
    renderer = Renderer(Scene((Walker(((0, distance, 0.2),)),), rgb=SMALL_CAMERA, thermal=SMALL_CAMERA))
    (box,) = run_acquirer(lambda seconds: renderer.image("thermal", seconds))[-1]
    expected = renderer.truth(0).box
    assert box.compute_iou(expected) > 0.8
    assert box.height == pytest.approx(expected.height, rel=0.04)


@pytest.mark.slow
def test_person_in_cool_coat_gives_one_full_box(run_acquirer):
    walker = Walker(((0, 5, 0.2),), thermal_levels=ThermalLevels(shirt=95))
    renderer = Renderer(Scene((walker,), rgb=SMALL_CAMERA, thermal=SMALL_CAMERA))
    (box,) = run_acquirer(lambda seconds: renderer.image("thermal", seconds))[-1]
    assert box.compute_iou(renderer.truth(0).box) > 0.6


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "duration"), [("warm", 60), ("moving", 8)])
def test_rejects_warm_windows(run_acquirer, mode, duration):
    renderer = Renderer(replace(scenes.night(), targets=(), others=()))
    assert not any(run_acquirer(lambda seconds: renderer.image("thermal", seconds), duration, mode))


@pytest.mark.slow
def test_rejects_warmest_window_when_partly_occluded_by_tree(run_acquirer):
    renderer = Renderer(Scene((), seed=19, raw_thermal=True))
    assert not any(run_acquirer(lambda seconds: renderer.image("thermal", seconds), 1))
