"""Start boxes from one point."""

import math

import cv2
import numpy as np
import pytest

from rgbt_tracker_ros.core.errors import InputError
from rgbt_tracker_ros.core.frame import Homography
from rgbt_tracker_ros.recordings.synthetic import Renderer, Scene, SceneCamera, ThermalLevels, Walker
from rgbt_tracker_ros.targets.acquisition.click import detect_box_at_point

SMALL_CAMERA = SceneCamera((320, 240))


def generate_noise(shape):
    return np.random.default_rng(0).normal(60, 2, shape).astype(np.uint8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("camera", "shirt_level"), [("thermal", 196), ("thermal", 100), ("rgb", 196)], ids=["warm", "cool coat", "RGB only"]
)
def test_click_on_any_body_part_gives_full_person_box(create_observation, camera, shirt_level):
    walker = Walker(((0, 6, 0.5),), thermal_levels=ThermalLevels(shirt_level))
    renderer = Renderer(Scene((walker,), rgb=SMALL_CAMERA, thermal=SMALL_CAMERA))
    expected = renderer.truth(0).box
    observation = create_observation(0, **{camera: renderer.image(camera, 0)})
    for relative_y in (0.1, 0.35, 0.7):
        box = detect_box_at_point(observation, (expected.centre[0], expected.y + relative_y * expected.height))
        assert box.compute_iou(expected) > 0.6


@pytest.mark.parametrize("level", [220, 5])
def test_click_near_small_object_gives_its_box_in_reference_camera(create_observation, level):
    thermal = cv2.ellipse(generate_noise((120, 160)), (100, 40), (8, 3), 0, 0, 360, level, -1)
    mapping = Homography([[2, 0, 10], [0, 2, 0], [0, 0, 1]])
    box = detect_box_at_point(
        create_observation(0, thermal, generate_noise((240, 340, 3)), mapping.to_thermal), (212, 90)
    )
    assert box.centre - 0.5 == pytest.approx((210, 80), abs=0.1)
    assert 34 <= box.width <= 52


def test_click_outside_thermal_field_of_view_uses_rgb(create_observation):
    rgb = cv2.circle(generate_noise((120, 320, 3)), (260, 60), 8, (250, 250, 250), -1)
    box = detect_box_at_point(create_observation(0, generate_noise((120, 160)), rgb, lambda points: points), (260, 60))
    assert box.centre == pytest.approx((260.5, 60.5))


@pytest.mark.parametrize(
    ("point", "message"),
    [((80, 60), "no object was detected"), ((161, 5), "outside the 160x120"), ((math.nan, 5), "outside the 160x120")],
)
def test_invalid_click_raises_error_with_cause(create_observation, point, message):
    with pytest.raises(InputError, match=message):
        detect_box_at_point(create_observation(0, generate_noise((120, 160))), point)
