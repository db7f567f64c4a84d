import os
from dataclasses import replace
from functools import cache
from itertools import combinations, permutations

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from rgbt_tracker_ros.cameras.decoding.encodings import decode_image
from rgbt_tracker_ros.cameras.image import CameraImage
from rgbt_tracker_ros.cameras.settings import PairingSettings
from rgbt_tracker_ros.core.clock import NANOSECONDS_PER_SECOND
from rgbt_tracker_ros.core.errors import InputError
from rgbt_tracker_ros.core.frame import Homography
from rgbt_tracker_ros.recordings import open_recording
from rgbt_tracker_ros.recordings.synthetic import Renderer, SceneCamera, scenes
from rgbt_tracker_ros.registration import (
    estimate_from_images,
    estimate_from_points,
    estimate_from_target,
    sample_pairs,
)
from rgbt_tracker_ros.registration.from_target import TargetTrajectory

SURVEY = pytest.mark.skipif(not os.environ.get("RGBT_TRACKER_SURVEY"), reason="takes minutes; set RGBT_TRACKER_SURVEY")
SIZES = {"rgb": (640, 480), "thermal": (160, 120)}
PROJECTIVE_MATRIX = np.array([[3.6, 0.1, 30], [-0.1, 3.6, 25], [4e-4, -2e-4, 1]])
CORNERS = np.array([[15.0, 12], [140, 18], [145, 105], [20, 100]])


@cache
def render_images(scene, seed, camera):
    scene_camera = SceneCamera((320, 240))
    renderer = Renderer(replace(scenes.SCENES[scene](seed), rgb=scene_camera, thermal=scene_camera))
    return [renderer.image(camera, count / 2) for count in range(12)]


def create_samples(rgb, thermal):
    images = [
        (count * NANOSECONDS_PER_SECOND, CameraImage(camera, (count + 1) * NANOSECONDS_PER_SECOND, image))
        for count, pair in enumerate(zip(rgb, thermal, strict=True))
        for camera, image in zip(("rgb", "thermal"), pair, strict=True)
    ]
    return sample_pairs(images, PairingSettings())


def create_warp(size, scale, degrees, shift):
    matrix = np.vstack([cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), degrees, scale), [0, 0, 1]])
    matrix[:2, 2] += np.multiply(shift, size)
    return matrix


def compute_max_error(result, ground_truth):
    """In RGB pixels, over all that both cameras see."""
    points = np.indices((21, 21)).reshape(2, -1).T / 20 * np.subtract(result.registration.sizes["thermal"], 1)
    expected = Homography(ground_truth).to_rgb(points)
    is_visible = ((expected >= 0) & (expected <= result.registration.sizes["rgb"])).all(1)
    return np.linalg.norm(Homography(result.registration.matrix).to_rgb(points) - expected, axis=1)[is_visible].max()


@pytest.mark.parametrize(
    ("scene", "scale", "degrees", "shift"),
    [("default", 0.7, 5, (0.1, -0.1)), ("panning", 1.4, -5, (-0.1, 0.1)), ("crossing", 1.1, 178, (0, 0))],
)
@pytest.mark.slow
def test_estimates_an_unknown_scale_rotation_and_translation(scene, scale, degrees, shift):
    warp = create_warp((320, 240), scale, degrees, shift)
    thermal = [cv2.warpPerspective(image, warp, (320, 240)) for image in render_images(scene, 5, "thermal")]
    result = estimate_from_images(create_samples(render_images(scene, 5, "rgb"), thermal))
    assert compute_max_error(result, np.linalg.inv(warp)) < 1


@pytest.mark.slow
def test_registers_a_camera_that_is_mounted_on_its_side():
    ground_truth = [[0, 1, 0], [-1, 0, 239], [0, 0, 1]]
    thermal = [cv2.rotate(image, cv2.ROTATE_90_CLOCKWISE) for image in render_images("default", 5, "thermal")]
    result = estimate_from_images(create_samples(render_images("default", 5, "rgb"), thermal))
    assert compute_max_error(result, ground_truth) < 1


@pytest.mark.slow
def test_estimates_the_perspective_of_cameras_that_are_not_parallel():
    camera_matrix = SceneCamera((320, 240)).matrix
    warp = camera_matrix @ Rotation.from_euler("yx", [6, 3], degrees=True).as_matrix() @ np.linalg.inv(camera_matrix)
    thermal = [cv2.warpPerspective(image, warp, (320, 240)) for image in render_images("default", 5, "thermal")]
    result = estimate_from_images(create_samples(render_images("default", 5, "rgb"), thermal))
    assert compute_max_error(result, np.linalg.inv(warp)) < 1.5


@pytest.mark.slow
def test_registers_a_small_inverted_float_image_of_the_middle_of_a_still_scene():
    crop = render_images("default", 5, "thermal")[0][60:180, 80:240] * np.float32(-0.1) + 300
    crop[7, 9] = np.nan
    result = estimate_from_images(create_samples(render_images("default", 5, "rgb")[:1], [crop]))
    assert compute_max_error(result, [[1, 0, 80], [0, 1, 60], [0, 0, 1]]) < 1


@pytest.mark.parametrize("unrelated", [True, False], ids=["another scene", "lens cap on"])
@pytest.mark.slow
def test_rejects_images_that_do_not_determine_the_homography(unrelated):
    thermal = [image * unrelated for image in render_images("crossing", 6, "thermal")]
    with pytest.raises(InputError, match="homography estimation failed"):
        estimate_from_images(create_samples(render_images("default", 5, "rgb"), thermal))


@cache
def load_images(source):
    """Up to 24 pairs of whole images."""
    images = [item for _, item in open_recording(source) if isinstance(item, CameraImage)]
    streams = ([image for image in images if image.camera == camera] for camera in ("rgb", "thermal"))
    return [[decode_image(image)[:, :] for image in stream[:: -(-len(stream) // 24)]] for stream in streams]


def measure_error_after_random_warp(source, unwarped, seed):
    (rgb, thermal), random = load_images(source), np.random.default_rng(seed)
    size = thermal[0].shape[::-1]
    warp = create_warp(size, random.uniform(0.7, 1.4), random.uniform(-5, 5), random.uniform(-0.1, 0.1, 2))
    result = estimate_from_images(create_samples(rgb, [cv2.warpPerspective(image, warp, size) for image in thermal]))
    return compute_max_error(result, unwarped @ np.linalg.inv(warp))


def test_recovers_a_random_warp_of_a_real_pair(data):
    baseline = estimate_from_images(create_samples(*load_images(data / "paired/Quarreling"))).registration.matrix
    assert measure_error_after_random_warp(data / "paired/Quarreling", baseline, 0) < 3


@SURVEY
@pytest.mark.parametrize("name", ["Quarreling", "aftertree", "elecbike3"])
def test_survey_of_real_pairs(data, name):
    baseline = estimate_from_images(create_samples(*load_images(data / "paired" / name))).registration.matrix
    errors = np.sort(
        [measure_error_after_random_warp(data / "paired" / name, baseline, seed) for seed in range(10, 20)]
    )
    print(name, errors.round(2))
    assert errors[8] < 3


@SURVEY
def test_survey_of_synthetic_scenes():
    names = ["default", "hidden", "crossing", "panning", "driving"] * 2
    errors = [
        measure_error_after_random_warp(f"synthetic:{name}:{seed}", np.eye(3), seed) for seed, name in enumerate(names)
    ]
    print("synthetic", np.sort(errors).round(2))
    assert max(errors) < 2


@SURVEY
def test_survey_of_unrelated_recordings(data):
    real = [data / "paired" / name for name in ("Quarreling", "aftertree", "elecbike3")]
    synthetic = ["synthetic:default:0", "synthetic:hidden:1", "synthetic:crossing:2", "synthetic:default:5"]
    for first, second in (*permutations(real, 2), *combinations(synthetic, 2)):
        pairs = zip(load_images(first)[0], load_images(second)[1], strict=False)
        with pytest.raises(InputError, match="homography estimation failed") as rejection:
            estimate_from_images(create_samples(*zip(*pairs, strict=True)))
        print(rejection.value)


def test_samples_are_simultaneous_and_spread_over_the_whole_recording():
    def create_arrival(camera, count, rate):
        arrival = round((1 + count / rate) * NANOSECONDS_PER_SECOND)
        return arrival, CameraImage(camera, arrival, np.array([[0, 0, round(count / rate * 4)]], np.uint8))

    images = [create_arrival("rgb", count, 30) for count in range(1800)]
    images += [create_arrival("thermal", count, 4) for count in range(240)]
    samples = sample_pairs(sorted(images, key=lambda entry: entry[0]), PairingSettings())
    times = np.array([[sample[camera].grey.max() for camera in ("rgb", "thermal")] for sample in samples])
    assert 12 <= len(times) <= 24
    assert (times[:, 0] == times[:, 1]).all()
    assert times[-1, 0] > 220


SIX_POINTS = np.vstack([CORNERS, [[80, 32], [75, 88]]])
AFFINE_MATRIX = np.array([[3.6, 0.3, 20], [-0.1, 3.3, 25], [0, 0, 1]])


@pytest.mark.parametrize(
    ("ground_truth", "thermal", "transform_type"),
    [(PROJECTIVE_MATRIX, SIX_POINTS, "projective"), (AFFINE_MATRIX, CORNERS, "affine")],
)
def test_exact_points_give_the_exact_transform_that_they_can_validate(ground_truth, thermal, transform_type):
    result = estimate_from_points({"rgb": Homography(ground_truth).to_rgb(thermal), "thermal": thermal}, SIZES)
    assert result.description.startswith(transform_type)
    assert compute_max_error(result, ground_truth) < 0.01


def create_mistyped_points(ground_truth, thermal, rows, offset):
    rgb = Homography(ground_truth).to_rgb(thermal) + np.random.default_rng(0).normal(0, 0.7, thermal.shape)
    rgb[rows] += np.sign([320, 240] - rgb[rows]) * offset
    return {"rgb": rgb, "thermal": thermal}


@pytest.mark.parametrize("offset", [(100, 0), (0, 100), (20, 0)])
def test_a_mistyped_point_among_four_is_rejected(offset):
    for row in range(4):
        with pytest.raises(InputError, match="no transform fits"):
            estimate_from_points(create_mistyped_points(AFFINE_MATRIX, CORNERS, row, offset), SIZES)


@pytest.mark.parametrize(("ground_truth", "count"), [(AFFINE_MATRIX, 5), (AFFINE_MATRIX, 6), (PROJECTIVE_MATRIX, 8)])
@pytest.mark.slow
def test_a_mistyped_point_among_more_is_excluded_and_reported(ground_truth, count):
    thermal = np.vstack([SIX_POINTS, [[125, 60], [30, 60]]])[:count]
    for row in range(count):
        result = estimate_from_points(create_mistyped_points(ground_truth, thermal, row, (100, 0)), SIZES)
        assert f"point {row + 1} is " in result.description
        assert compute_max_error(result, ground_truth) < 7.2, "two thermal pixels"


@pytest.mark.slow
def test_two_mistyped_points_among_eight_are_both_reported():
    result = estimate_from_points(
        create_mistyped_points(AFFINE_MATRIX, np.vstack([SIX_POINTS, [[125, 60], [30, 60]]]), [1, 4], (0, 80)), SIZES
    )
    assert "point 2 is" in result.description
    assert "point 5 is" in result.description
    assert compute_max_error(result, AFFINE_MATRIX) < 3.6


def compute_trajectory(seconds, straight=False):
    """In thermal pixels."""
    return np.c_[80 + 60 * np.sin(seconds), 60 + 40 * np.sin(seconds if straight else 1.7 * seconds)]


def create_paths(ground_truth, straight=False, false_track_fraction=0.0):
    """RGB at 30 Hz and thermal at 9 Hz. For the last `false_track_fraction`, thermal tracks another object."""
    random = np.random.default_rng(0)
    seconds = {"rgb": np.arange(0, 8, 1 / 30), "thermal": np.arange(0.013, 8, 1 / 9)}
    points = {camera: compute_trajectory(values, straight) for camera, values in seconds.items()}
    points["rgb"] = Homography(ground_truth).to_rgb(points["rgb"])
    points["thermal"][seconds["thermal"] > 8 * (1 - false_track_fraction)] = 30, 20
    noisy = {camera: values + random.normal(0, 0.2, values.shape) for camera, values in points.items()}
    return {camera: TargetTrajectory(seconds[camera], values + 3, values) for camera, values in noisy.items()}


@pytest.mark.parametrize("ground_truth", [PROJECTIVE_MATRIX, AFFINE_MATRIX])
def test_trajectories_give_the_homography_despite_a_false_track(ground_truth):
    result = estimate_from_target(create_paths(ground_truth, false_track_fraction=0.3), SIZES, is_user_selected=True)
    positions = compute_trajectory(np.arange(0, 5.6, 0.1))
    assert (
        np.abs(
            Homography(result.registration.matrix).to_rgb(positions) - Homography(ground_truth).to_rgb(positions)
        ).max()
        < 1
    )


def test_rejects_trajectories_that_do_not_determine_the_homography():
    with pytest.raises(InputError, match="positions are inliers"):
        estimate_from_target(create_paths(AFFINE_MATRIX, false_track_fraction=0.7), SIZES, is_user_selected=True)
    straight_paths = create_paths(np.vstack([PROJECTIVE_MATRIX[:2], [0, 0, 1]]), straight=True)
    with pytest.raises(InputError, match="too little of the view"):
        estimate_from_target(straight_paths, SIZES, is_user_selected=False)
    assert "only along a line" in estimate_from_target(straight_paths, SIZES, is_user_selected=True).description


def test_noisy_points_do_not_select_a_projective_transform():
    random, ground_truth = np.random.default_rng(0), np.vstack([PROJECTIVE_MATRIX[:2], [0, 0, 1]])
    thermal = np.vstack([CORNERS, random.uniform(20, 100, (4, 2))])
    points = {
        "rgb": Homography(ground_truth).to_rgb(thermal),
        "thermal": thermal + random.normal(0, 0.5, thermal.shape),
    }
    result = estimate_from_points(points, SIZES)
    assert "projective" not in result.description
    assert compute_max_error(result, ground_truth) < 3.6, "one thermal pixel"


@pytest.mark.parametrize(
    ("thermal", "order", "cause"),
    [
        (CORNERS[:3], [0, 1, 2], "four or more"),
        (CORNERS[[0, 1, 2, 2]], [0, 1, 2, 3], "four or more"),
        (CORNERS[:, [1, 1]], [0, 1, 2, 3], "collinear"),
        (CORNERS * 1.2, [0, 1, 2, 3], "point 2 .* outside the 160x120 thermal image"),
        (CORNERS, [1, 0, 2, 3], "no transform fits"),
    ],
)
def test_rejects_points_that_do_not_determine_the_homography(thermal, order, cause):
    with pytest.raises(InputError, match=cause):
        estimate_from_points({"rgb": Homography(PROJECTIVE_MATRIX).to_rgb(CORNERS)[order], "thermal": thermal}, SIZES)
