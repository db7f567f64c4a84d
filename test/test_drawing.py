"""Annotated images."""

from types import SimpleNamespace

import numpy as np
import pytest

from rgbt_tracker_ros import Box, Estimate, Frame, Status
from rgbt_tracker_ros.core.errors import InputError
from rgbt_tracker_ros.output.drawing import (
    STATUS_COLOURS,
    draw_annotated_image,
    draw_panes,
    to_display_image,
    transform_pixel_to_reference,
)

RGB_IMAGE = np.zeros((480, 640, 3), np.uint8)
THERMAL_IMAGE = np.zeros((240, 160), np.uint8)


def create_target(box, status=Status.TRACKING):
    return SimpleNamespace(id=1, estimate=Estimate(box, status, 0.9, (0, 0), {"rgb": 0.5, "thermal": 0.5}))


def find_box_edges(image, row, status=Status.TRACKING):
    """Return the center column of each line that crosses `row`, rounded to an even number."""
    columns = np.flatnonzero((image[row] == STATUS_COLOURS[status]).all(1))
    return [round(run.mean() / 2) * 2 for run in np.split(columns, np.flatnonzero(np.diff(columns) > 1) + 1)]


def test_box_is_transformed_to_other_camera():
    frame = Frame(0, RGB_IMAGE, THERMAL_IMAGE, thermal_to_rgb=np.array([[2, 0, 100.5], [0, 2, 0.5], [0, 0, 1]]))
    image = draw_annotated_image(frame, [create_target(Box(200, 200, 60, 100))])
    assert image.shape == (480, 960, 3)
    assert find_box_edges(image, 250) == [200, 260, 740, 800]


def test_input_image_is_not_modified():
    draw_annotated_image(Frame(0, RGB_IMAGE), [create_target(Box(200, 200, 60, 100))])
    assert not RGB_IMAGE.any()


def test_unregistered_camera_of_different_size_gets_no_box():
    image = draw_annotated_image(
        Frame(0, RGB_IMAGE, THERMAL_IMAGE), [create_target(Box(100, 200, 60, 100), Status.COASTING)]
    )
    assert find_box_edges(image, 250, Status.COASTING) == [100, 160]


def test_box_stays_aligned_in_cropped_pane():
    target = create_target(Box(600, 200, 20, 40))
    image = draw_annotated_image(Frame(0, RGB_IMAGE), [target], cameras=("rgb",), region=Box(545, 155, 130, 130))
    assert find_box_edges(image, 130) == [180, 220]


def test_tolerates_missing_images_and_distant_boxes():
    assert draw_annotated_image(Frame(0, RGB_IMAGE), [create_target(Box(1e9, 0, 5, 5))]).shape == (480, 1280, 3)
    assert draw_annotated_image(Frame(0), [create_target(Box(0, 0, 5, 5))]).shape == (240, 640, 3)


def test_tone_mapping_keeps_person_visible_beside_fire_and_dead_pixels():
    image = np.random.default_rng(0).normal(1200, 8, (240, 320)).astype(np.float32)
    image[100:140, 100:115] = 1340
    image[:80, 240:] = 40000
    image[::50, ::50] = 0
    image[5, 5] = np.nan
    gray = to_display_image(image)[..., 0].astype(int)
    person_level = gray[120, 107]
    fire_level = gray[40, 280]
    assert person_level - np.median(gray) > 40
    assert fire_level - person_level > 40


def test_tone_mapping_is_equal_for_uint16_and_float32():
    counts = np.random.default_rng(0).normal(29000, 300, (256, 320)).astype(np.uint16)
    counts[0, :2] = 0, 65535
    np.testing.assert_array_equal(to_display_image(counts), to_display_image(counts.astype(np.float32)))


def test_unfused_image_is_shown_without_boxes():
    gray = np.full((240, 320), 200, np.uint8)
    image = draw_annotated_image(Frame(0, gray), [create_target(Box(90, 90, 40, 60))], unfused=gray)
    assert (image[40:, 320:] == 200).all()
    assert (image[40:, :320] != 200).any()


@pytest.mark.parametrize(("reference", "expected"), [("rgb", (200, 120)), ("thermal", (100, 60))])
def test_both_panes_map_to_same_point_of_reference_camera(reference, expected):
    frame = Frame(0, RGB_IMAGE, THERMAL_IMAGE, thermal_to_rgb=np.array([[2, 0, 0.5], [0, 2, 0.5], [0, 0, 1]]))
    panes = draw_panes(frame, [], reference, scale=0.5)
    height, width = panes[0].image.shape[:2]
    x = 200 * height / 480
    y = 120 * height / 480
    for left in 0, width:
        assert transform_pixel_to_reference(panes, (left + x, y), frame, reference) == pytest.approx(expected)


def test_pixel_of_unregistered_camera_raises_error():
    frame = Frame(0, RGB_IMAGE, THERMAL_IMAGE)
    with pytest.raises(InputError, match="click in the other"):
        transform_pixel_to_reference(draw_panes(frame, []), (700, 100), frame, "rgb")
