import math

import cv2
import numpy as np
import pytest
import scipy.ndimage

from rgbt_tracker_ros import Box
from rgbt_tracker_ros.tracking.appearance.cells import ORIENTATION_COUNT, compute_cell_features, compute_lbp_histograms
from rgbt_tracker_ros.tracking.appearance.features import FeatureMap
from rgbt_tracker_ros.tracking.appearance.sampler import CHROMA_HALF_BRIGHTNESS, UNMAPPED, PatchSampler
from rgbt_tracker_ros.tracking.appearance.thermal_scale import TARGET_CONTRAST, ThermalScale


@pytest.mark.parametrize("seed", range(10))
def test_the_sampler_agrees_with_scipy_under_any_mapping(seed):
    rng = np.random.default_rng(seed)
    image = rng.integers(0, 256, (50, 70), np.uint8)
    linear, shift = np.eye(2) + rng.uniform(-0.2, 0.2, (2, 2)), rng.uniform(-5, 5, 2)
    centre, size = rng.uniform(-5, 70, 2), rng.uniform(5, 20, 2)
    points = np.stack(np.meshgrid(*((np.arange(n) + 0.5) / n - 0.5 for n in (20, 16))), -1) * size + centre
    expected = scipy.ndimage.map_coordinates(
        image.astype(float), (points @ linear.T + shift).T[::-1], order=1, mode="nearest"
    ).T
    affine = tuple(np.c_[linear, shift].ravel())
    assert PatchSampler("thermal", image, affine).window(centre, size, (20, 16), math.inf)[0] == pytest.approx(
        expected, abs=0.02
    )
    colour = PatchSampler("rgb", image, affine).window(centre, size, (20, 16))
    assert (colour[0] + 0.5) * 255 == pytest.approx(expected, abs=0.02)
    assert np.abs(colour[1:]).max() < 1e-5


@pytest.mark.parametrize("side", [30, 90, 400])
def test_a_window_is_centred_and_ignores_the_memory_layout_at_any_scale(side):
    ramp = np.tile(np.arange(600, dtype=np.float32), (500, 1))
    window = PatchSampler("thermal", ramp, UNMAPPED).window(
        np.array([300.0, 250]), np.full(2, float(side)), (20, 20), math.inf
    )
    assert window[0, 0] == pytest.approx(299.5 + (np.arange(20) - 9.5) * side / 20, abs=0.25 * side / 20 + 1e-2)
    image = np.random.default_rng(0).integers(0, 256, (500, 600, 3), np.uint8)
    view = np.asfortranarray(image[..., ::-1])[..., ::-1]
    first, second = (
        PatchSampler("rgb", i, UNMAPPED).window(np.array([300.0, 250]), np.full(2, float(side)), (20, 20))
        for i in (image, view)
    )
    assert np.array_equal(first, second)


@pytest.mark.parametrize("shape", [(9, 11), (1, 2), (5, 1)])
def test_colour_is_read_alike_from_every_memory_layout_up_to_the_corners(shape):
    image = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    layouts = [np.flip(np.flip(image, axis).copy(), axis) for axis in range(3)]
    layouts += [image, np.dstack([image, image[..., 0]])[..., :3], np.asfortranarray(image)]
    size = np.array(shape[::-1]) + 4.0
    blue, green, red = np.pad(image, ((2, 2), (2, 2), (0, 0)), "edge").transpose(2, 0, 1).astype(float)
    brightness = (blue + 2 * green + red) / 4
    expected = [
        brightness / 255 - 0.5,
        *np.array([red - green, (red + green) / 2 - blue]) / (brightness + CHROMA_HALF_BRIGHTNESS),
    ]
    for layout in layouts:
        window = PatchSampler("rgb", layout, UNMAPPED).window(size / 2 - 2, size, (shape[1] + 4, shape[0] + 4))
        assert window == pytest.approx(np.array(expected), abs=1e-4)


def create_unaligned_copy(image):
    copy = np.zeros(image.nbytes + 1, np.uint8)[1:].view(image.dtype).reshape(image.shape)
    copy[:] = image
    return copy


@pytest.mark.parametrize("pixel_type", [np.uint8, np.uint16, np.float32])
def test_raw_thermal_pixels_are_the_same_in_every_memory_layout(pixel_type):
    image = np.random.default_rng(0).integers(0, 256, (9, 11)).astype(pixel_type)
    read_only = image.copy()
    read_only.flags.writeable = False
    layouts = [image, read_only, image[..., None], np.asfortranarray(image), create_unaligned_copy(image)]
    layouts.append(image[::-1, ::-1].copy()[::-1, ::-1])
    for layout in layouts:
        sampler = PatchSampler("thermal", layout, UNMAPPED, level=7.0, gain=3.0)
        pixels = sampler.sample_pixels(np.array([5.5, 4.5]), np.array([15.0, 13]), (15, 13))
        assert pixels.dtype == np.float32 and pixels.flags.c_contiguous
        assert pixels == pytest.approx(np.pad(image, 2, "edge")[None], abs=2e-3)


def test_raw_colour_pixels_are_blue_green_and_red():
    image = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
    for source, expected in ((image, image.transpose(2, 0, 1)), (image[..., 0], np.stack([image[..., 0]] * 3))):
        pixels = PatchSampler("rgb", source, UNMAPPED).sample_pixels(np.array([3.0, 2]), np.array([6.0, 4]), (6, 4))
        assert np.array_equal(pixels, expected)


def test_a_view_whose_rows_span_more_than_2_gib_is_sampled():
    # Only the pages that are written become resident.
    image = np.zeros((3, 2**29 + 8), np.uint16)[:, :4]
    image[:] = np.arange(12).reshape(3, 4)
    pixels = PatchSampler("thermal", image, UNMAPPED).sample_pixels(np.array([2, 1.5]), np.array([4.0, 3]), (4, 3))
    assert pixels[0] == pytest.approx(image, abs=1e-3)


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, -1e30])
def test_a_thermal_value_is_nan_only_where_no_valid_pixel_is_near(invalid_value):
    image = np.full((8, 8), 20, np.float32)
    image[2:5, 2:5] = image[7, 7] = invalid_value
    sampler = PatchSampler("thermal", image, UNMAPPED, level=10.0, gain=0.05)
    arguments = np.full(2, 4.0), np.full(2, 7.0), (7, 7)
    expected = np.full((1, 7, 7), 20.0)
    expected[0, 2:4, 2:4] = np.nan
    assert sampler.sample_pixels(*arguments) == pytest.approx(expected, nan_ok=True)
    assert sampler.window(*arguments) == pytest.approx(np.nan_to_num((expected - 10) * 0.05))


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize("plane_count", [1, 3])
def test_cell_features_agree_with_a_scipy_reference(plane_count, smooth):
    planes = np.random.default_rng(0).uniform(-0.5, 0.5, (plane_count, 14, 18)).astype(np.float32)
    dy, dx = (scipy.ndimage.correlate1d(planes[0], [-1, 0, 1], axis, mode="nearest") for axis in (0, 1))
    distances = (np.arctan2(dy, dx)[..., None] * 6 / np.pi - np.arange(12) + 6) % 12 - 6
    cells = np.dstack([np.hypot(dx, dy)[..., None] * np.maximum(1 - np.abs(distances), 0), *planes])
    for axis in (0, 1):
        cells = scipy.ndimage.correlate1d(cells, np.array([1, 3, 3, 1]) / 8, axis, mode="nearest", origin=-1)
    cells = cells[::2, ::2]
    if smooth:
        cells = scipy.ndimage.gaussian_filter(cells, (0.9, 0.9, 0), mode="nearest", truncate=1)
    signed, unsigned = cells[..., :12], cells[..., :6] + cells[..., 6:12]
    energies = scipy.ndimage.uniform_filter((unsigned**2).sum(2), 5 if smooth else 3, mode="nearest")
    hog = np.minimum(np.dstack([signed, unsigned]) * 0.5 / np.sqrt(energies + 1e-4)[..., None], 0.25)
    chroma = 2 * cells[..., 13:] / (1 + 2 * np.abs(cells[..., 13:]))
    expected = np.dstack([hog, 0.3 * hog[..., 12:].sum(2), 1.5 * cells[..., 12], chroma.clip(0), (-chroma).clip(0)])
    # The polynomial arctangent is within a quarter of a degree, which moves under 1% of a gradient to the next bin.
    assert compute_cell_features(planes, smooth) == pytest.approx(expected, abs=5e-3)


@pytest.mark.parametrize("degrees", range(0, 360, 15))
def test_hog_puts_a_slope_in_the_bins_of_its_direction(degrees):
    y, x = np.mgrid[:32, :32]
    plane = 0.02 * (x * math.cos(math.radians(degrees)) + y * math.sin(math.radians(degrees)))
    signed = compute_cell_features(plane[None].astype(np.float32))[8, 8, :ORIENTATION_COUNT]
    assert np.flatnonzero(signed > 0.02).tolist() == sorted(
        {degrees // 30, math.ceil(degrees / 30) % ORIENTATION_COUNT}
    )


def test_hog_does_not_depend_on_contrast():
    plane = cv2.GaussianBlur(np.random.default_rng(0).normal(size=(32, 32)).astype(np.float32), (0, 0), 1)[None]
    assert compute_cell_features(plane)[..., :18] == pytest.approx(compute_cell_features(3 * plane)[..., :18], abs=0.01)


def test_lbp_counts_which_neighbours_are_brighter():
    y, x = np.mgrid[:40, :40]
    for image, pattern in ((3 * x, 4), (3 * y, 8), (240 - 3 * x - 3 * y, 3), (0 * x, 0)):
        sampler = PatchSampler("rgb", image.astype(np.uint8), UNMAPPED)
        counts = compute_lbp_histograms(sampler.window(np.full(2, 20.0), np.full(2, 32.0), (32, 32))[0])
        assert counts[8, 8] == pytest.approx(np.eye(16)[pattern], abs=1e-5)


def test_a_particle_reads_the_cells_that_its_six_parameters_name():
    coordinates = np.dstack(np.meshgrid(np.arange(100) + 0.5, np.arange(100) + 0.5)).astype(np.float32)
    features = FeatureMap(coordinates, np.full(2, 50.0), np.full(2, 100.0))
    upright, turned, skewed = features.sample_cells(
        np.array([[40, 60, 20, 8, r, s] for r, s in ((0, 0), (np.pi / 2, 0), (0, 0.5))], float),
        np.ones((2, 2), np.float32),
    ).reshape(3, 4, 2)
    assert upright == pytest.approx(np.array([[35, 58], [45, 58], [35, 62], [45, 62]]))
    assert turned == pytest.approx(np.array([[42, 55], [42, 65], [38, 55], [38, 65]]))
    assert skewed == pytest.approx(np.array([[34, 58], [44, 58], [36, 62], [46, 62]]))


@pytest.mark.parametrize(
    ("around", "target", "kind"), [(1200, 1340, np.uint16), (29500, 29460, np.uint16), (20.5, 33, np.float32)]
)
def test_the_target_keeps_its_contrast_beside_a_fire_and_dead_pixels(around, target, kind):
    image = np.full((120, 160), around, kind)
    image[50:70, 70:90], image[35:50, 55:70] = target, 60000
    image[::9, ::11] = np.nan if kind is np.float32 else 0
    sampler, centre, size = PatchSampler("thermal", image, UNMAPPED), np.array([80.0, 60]), np.full(2, 20.0)
    ThermalScale().configure_sampler(sampler, Box.from_center(centre, size), shows_target=True)
    window = sampler.window(centre, 2 * size, (40, 40))[0]
    assert np.median(window[12:28, 12:28]) == pytest.approx(math.copysign(TARGET_CONTRAST, target - around), abs=0.01)
    assert np.median(window[32:]) == pytest.approx(0, abs=0.01)
