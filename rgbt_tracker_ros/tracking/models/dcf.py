"""A correlation filter and a histogram for each camera, with fused responses. See docs/dcf.md."""

from __future__ import annotations

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ...core.blas import limit_blas_threads
from ...core.compiled import Float32Array, compiled
from ...core.correlation import find_subpixel_peak
from ...core.frame import Camera
from ...core.geometry import Float64Array
from ..appearance.cells import CELL_SIZE, compute_cell_features
from ..appearance.features import choose_grid, compute_cell_weights
from ..appearance.sampler import PatchSampler
from ..solvers.correlation_filter import CorrelationFilter, compute_window_spectrum
from ..solvers.fourier import compute_gaussian_spectrum
from .base import MIN_CAMERA_WEIGHT, Peak, Prior
from .builtin import DcfSettings
from .histogram import BinIndices, Histogram, compute_bin_indices
from .search_window import SearchWindow

LABEL_STD = 0.09
"""The standard deviation of the desired response, as a fraction of the target's size."""
FEATURE_GAIN = 20.0
"""Brings the features to about unit variance, the scale on which μ is given."""
EDGE_SPATIAL_WEIGHT = 0.1
"""The spatial weight w² at the target's edge."""
INITIAL_ADMM_STEPS = 8
"""Steps on a camera's first frame. Later updates take one."""
INITIAL_UPDATE_COUNT = 5
"""The first frames, which all update the filter, whatever `update_period`."""
MIN_PEAK_RATIO = 0.3
"""The fraction of the highest response that another local maximum must exceed."""
MAX_LOCAL_MAXIMA = 8
MAX_PEAK_COUNT = 3


class _Sample(NamedTuple):
    """The features of one camera's search window."""

    bins: BinIndices
    spectrum: Float32Array
    plane_count: int


class Dcf:
    """The `dcf` model. The `context` of its peaks is their `SearchWindow`."""

    def __init__(self, settings: DcfSettings, rng: np.random.Generator) -> None:
        self._settings = settings
        self._side = 2 * (settings.window_cells // 2)
        self._update_count = 0
        self._filters: dict[Camera, CorrelationFilter] = {}
        self._histograms: dict[Camera, Histogram] = {}

    def start(self, samplers: list[PatchSampler], centre: Float64Array, size: Float64Array) -> None:
        """Learn the target from `samplers`, in the box of `centre` and `size`."""
        self._target_grid = choose_grid(size, self._settings.target_cells)
        self.learn(samplers, Peak(centre, size, 1.0, {}))

    @limit_blas_threads
    def locate(self, samplers: list[PatchSampler], prior: Prior) -> list[Peak]:
        """Return up to three local maxima of the fused response of `samplers` around `prior`, the best first."""
        window = SearchWindow(prior.centre, prior.size)
        known = [sampler for sampler in samplers if sampler.camera in self._filters]
        weighted = [sampler for sampler in known if sampler.weight > MIN_CAMERA_WEIGHT]
        fused, responses = self._compute_responses(window, weighted or known)
        threshold = max(MIN_PEAK_RATIO * fused.item(fused.argmax()), 1e-6)
        maxima = _find_local_maxima(fused, threshold, self._target_grid[0] // 2, self._target_grid[1] // 2)
        centre_x, centre_y = window.centre.tolist()
        pixel_width, pixel_height = self._get_pixel_size(window)
        peaks = []
        for row, column in maxima.tolist():
            across, down = find_subpixel_peak(fused, row, column).tolist()
            x = centre_x + pixel_width * (across - self._side)
            y = centre_y + pixel_height * (down - self._side)
            score = fused.item(row, column) * prior.weight_at(x, y)
            evidence = {camera: response.item(row, column) for camera, response in responses.items()}
            peaks.append(Peak(np.array([x, y]), prior.size, score, evidence, context=window))
        peaks.sort(key=lambda peak: -peak.score)
        return peaks[:MAX_PEAK_COUNT] or [
            Peak(prior.centre, prior.size, 0.0, dict.fromkeys(responses, 0.0), context=window)
        ]

    @limit_blas_threads
    def learn(self, samplers: list[PatchSampler], peak: Peak) -> None:
        """Update the filter and histogram of each of `samplers`, with the desired response centred on `peak`."""
        self._update_count += 1
        if self._update_count > INITIAL_UPDATE_COUNT and self._update_count % self._settings.update_period:
            samplers = [sampler for sampler in samplers if sampler.camera not in self._filters]
        if not samplers:
            return
        window = peak.context
        if window is None or not window.is_reusable_for(peak):
            window = SearchWindow(peak.centre, peak.size)
        pixel_width, pixel_height = self._get_pixel_size(window)
        shift_x = (peak.centre.item(0) - window.centre.item(0)) / pixel_width
        shift_y = (peak.centre.item(1) - window.centre.item(1)) / pixel_height
        width, height = peak.size.item(0) / pixel_width, peak.size.item(1) / pixel_height
        label_std = LABEL_STD * math.sqrt(math.prod(self._target_grid))
        label = compute_gaussian_spectrum(self._side, shift_x / CELL_SIZE, shift_y / CELL_SIZE, label_std)
        for sampler in samplers:
            camera = sampler.camera
            sample = window.get_features(sampler, self._compute_sample)
            step_count = 1
            if camera not in self._filters:
                self._filters[camera] = CorrelationFilter(self._side, self._compute_spatial_weights())
                self._histograms[camera] = Histogram(sample.plane_count)
                step_count = INITIAL_ADMM_STEPS
            self._histograms[camera].learn_box(sample.bins, self._side + shift_x, self._side + shift_y, width, height)
            self._filters[camera].fit_sample(sample.spectrum, label, self._settings.temporal_weight, step_count)

    def _compute_spatial_weights(self) -> Float32Array:
        columns, rows = (count + count % 2 for count in self._target_grid)
        return np.asarray(EDGE_SPATIAL_WEIGHT * (1 - compute_cell_weights((columns, rows), 0.0)) ** 2, np.float32)

    def _get_pixel_size(self, window: SearchWindow) -> tuple[float, float]:
        """Return the width and height of one of `window`'s pixels, in pixels of the reference camera."""
        width, height = window.target_size.tolist()
        return width / (CELL_SIZE * self._target_grid[0]), height / (CELL_SIZE * self._target_grid[1])

    def _compute_sample(self, window: SearchWindow, sampler: PatchSampler) -> _Sample:
        pixel_count = CELL_SIZE * self._side
        pixel_width, pixel_height = self._get_pixel_size(window)
        size = np.array([pixel_count * pixel_width, pixel_count * pixel_height])
        planes = sampler.window(window.centre, size, (pixel_count, pixel_count))
        spectrum = compute_window_spectrum(compute_cell_features(planes), FEATURE_GAIN)
        return _Sample(compute_bin_indices(planes), spectrum, len(planes))

    def _compute_responses(
        self, window: SearchWindow, samplers: list[PatchSampler]
    ) -> tuple[Float32Array, dict[Camera, Float32Array]]:
        """Return the fused response of `samplers` at every pixel of `window`, and each camera's filter response."""
        probabilities = np.zeros((CELL_SIZE * self._side, CELL_SIZE * self._side), np.float32)
        responses = {}
        for sampler in samplers:
            sample = window.get_features(sampler, self._compute_sample)
            responses[sampler.camera] = self._filters[sampler.camera].compute_response(sample.spectrum)
            weight = sampler.weight * self._settings.histogram_weight
            self._histograms[sampler.camera].add_probabilities(sample.bins, weight, probabilities)
        fused = cv2.blur(probabilities, (CELL_SIZE * self._target_grid[0], CELL_SIZE * self._target_grid[1]))
        for sampler in samplers:
            fused += np.float32(sampler.weight) * responses[sampler.camera]
        return fused, responses


@compiled
def _find_local_maxima(surface: Float32Array, threshold: float, radius_x: int, radius_y: int) -> NDArray[np.intp]:
    """Return the row and column of each value of `surface` above `threshold` that is the highest within the radii."""
    rows, columns = surface.shape
    maxima = np.empty((MAX_LOCAL_MAXIMA, 2), np.intp)
    count = 0
    for row in range(1, rows - 1):
        for column in range(1, columns - 1):
            value = surface[row, column]
            if value <= threshold or value <= surface[row, column - 1] or value <= surface[row - 1, column]:
                continue
            highest = max(surface[row, column + 1], surface[row + 1, column])
            if highest > value:
                continue
            for y in range(max(row - radius_y, 0), min(row + radius_y + 1, rows)):
                for x in range(max(column - radius_x, 0), min(column + radius_x + 1, columns)):
                    highest = max(highest, surface[y, x])
            if value >= highest and count < MAX_LOCAL_MAXIMA:
                maxima[count, 0] = row
                maxima[count, 1] = column
                count += 1
    return maxima[:count]
