"""Templates of the target's gradients in each camera: a recent one, a lasting one, and the first frame's.

They measure how well each camera shows the target, which sets the camera weights, and how well a candidate matches.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ...core.compiled import Float32Array, compiled
from ...core.correlation import find_parabola_peak
from ...core.frame import Camera
from ...core.geometry import Box, Float64Array
from .cells import CELL_SIZE, HOG_CHANNEL_COUNT, compute_cell_features
from .features import DESCRIPTOR_NORM_OFFSET, FeatureMap, choose_grid, compute_cell_weights, subtract_channel_means
from .sampler import PatchSampler

PATCH_CELLS = 8
PATCH_CONTEXT = 1.25
"""The cells across the patch that is compared, and its side as a multiple of the box's."""
RECENT_RATE = 0.15
LASTING_RATE = 0.02
STATISTICS_RATE = 0.03
"""The learning rates of the two templates, and of the usual similarity and contrast, per thirtieth of a second."""
POOR_MATCH_RATE_FACTOR = 0.25
"""The factor on those rates for a camera that matches poorly, while the other one shows the target."""
QUALITY_EXPONENT = 3.0
"""A camera's weight is its quality to this power."""
MIN_QUALITY = 0.35
"""Below it a camera does not show the same thing from frame to frame, as with darkness or noise."""
RESTART_CONTRAST_GAIN = 2.5
"""The gain in contrast at which a camera's templates are made anew, as when the light comes on."""


def to_learning_steps(step: float) -> float:
    """Return `step` seconds in the thirtieths of a second to which learning rates refer, within 0.25 and 3."""
    return min(max(30 * step, 0.25), 3.0)


class CameraPatch(NamedTuple):
    """One camera's view of a box."""

    surroundings: FeatureMap
    descriptor: Float32Array
    """What sets the box apart from its surroundings, at about unit length."""
    contrast: float
    """The descriptor's length before its normalisation."""
    intensity_contrast: float
    """The part of that length that is in brightness or temperature."""
    similarity: float
    """The best cosine with a template. The recent one's lead is discounted, as it is the first to learn a mistake."""
    first_similarity: float


class TemplateMatch(NamedTuple):
    """A box compared with the templates. Its scores are means over the cameras, by `shares`."""

    state: Float64Array
    """The patch, as a state of `FeatureMap`."""
    patches: dict[Camera, CameraPatch]
    shares: dict[Camera, float]
    """For each camera that has templates, its fraction of the evidence. They sum to 1."""
    similarity: float
    usual_similarity: float
    """The recent mean of `similarity` on the target."""
    first_similarity: float
    contrast_change: float
    """The logarithm of `intensity_contrast` over the usual one."""


class _CameraTemplates:
    """What one camera has seen of the target."""

    def __init__(self, patch: CameraPatch, is_plausible: bool) -> None:
        self.descriptors = np.tile(patch.descriptor, (3, 1))
        """The recent, the lasting and the first template."""
        self.contrast = self.first_contrast = patch.contrast
        self.intensity_contrast = patch.intensity_contrast
        self.usual_similarity = 0.8 if is_plausible else 0.2
        self.quality = self.usual_similarity
        """The similarity over the last few frames, reduced by any loss of contrast."""
        self._update_count = 1

    def get_contrast_ratio(self, patch: CameraPatch) -> float:
        return min(1, patch.contrast / (self.contrast + 1e-6))

    def shows_target(self, patch: CameraPatch) -> bool:
        return patch.similarity > 0.6 * max(self.usual_similarity, 0.5) and self.quality > MIN_QUALITY

    def learn_patch(self, patch: CameraPatch, steps: float, is_whole: bool) -> None:
        self._update_count += 1
        factor = 1.0 if self.shows_target(patch) else POOR_MATCH_RATE_FACTOR
        self.quality += 0.3 * (patch.similarity * self.get_contrast_ratio(patch) ** 0.25 - self.quality)
        recent_rate = factor * max(RECENT_RATE * steps, 1 / self._update_count)
        lasting_rate = factor * is_whole * max(LASTING_RATE * steps, 0.5 / self._update_count)
        rates = np.array([[recent_rate], [lasting_rate]], np.float32)
        self.descriptors[:2] += rates * (patch.descriptor - self.descriptors[:2])
        rate = max(STATISTICS_RATE * steps, 1 / (self._update_count + 2))
        self.usual_similarity += rate * (patch.similarity - self.usual_similarity)
        self.contrast += factor * rate * (patch.contrast - self.contrast)
        self.intensity_contrast += recent_rate * (patch.intensity_contrast - self.intensity_contrast)


class GradientTemplates:
    """One target's templates, in every camera that has shown it."""

    def __init__(self, size: Float64Array) -> None:
        self._grid = columns, rows = choose_grid(size, PATCH_CELLS)
        # Identity rests on the middle of the box, so its border counts little.
        self._cell_weights = np.float32(0.7) * compute_cell_weights(self._grid, 0)
        self._cell_weights += np.float32(0.3) * compute_cell_weights(self._grid, 0.6)
        self._map_grid = (columns + 2 * math.ceil(columns / 5), rows + 2 * math.ceil(rows / 5))
        self._cameras: dict[Camera, _CameraTemplates] = {}

    def __contains__(self, camera: Camera) -> bool:
        return camera in self._cameras

    def get_quality(self, camera: Camera) -> float:
        """Return how well `camera` has lately matched its own templates, from 0 to 1."""
        return self._cameras[camera].quality if camera in self._cameras else 0.0

    def shows_target(self, camera: Camera, match: TemplateMatch) -> bool:
        """Return whether `camera` by itself shows the target in `match` well enough to learn from."""
        return camera in self._cameras and self._cameras[camera].shows_target(match.patches[camera])

    def match_box(self, samplers: list[PatchSampler], box: Box) -> TemplateMatch:
        """Compare `box` in each of `samplers` with the templates."""
        x, y, width, height = box
        state = np.array([x + width / 2, y + height / 2, PATCH_CONTEXT * width, PATCH_CONTEXT * height, 0.0, 0.0])
        patches = {sampler.camera: self._describe_patch(sampler, state) for sampler in samplers}
        # A camera that shows nothing here, as in darkness, does not count. One that shows something else does.
        weights = {
            camera: max(own.usual_similarity, 0.05) ** QUALITY_EXPONENT * own.get_contrast_ratio(patches[camera]) ** 2
            + 1e-9
            for camera, own in self._cameras.items()
            if camera in patches
        }
        shares = {camera: weight / sum(weights.values()) for camera, weight in weights.items()}
        similarity = usual = first = contrast_change = 0.0
        for camera, share in shares.items():
            patch = patches[camera]
            own = self._cameras[camera]
            similarity += share * patch.similarity
            usual += share * own.usual_similarity
            first += share * patch.first_similarity
            contrast_change += share * math.log((patch.intensity_contrast + 0.02) / (own.intensity_contrast + 0.02))
        return TemplateMatch(state, patches, shares, similarity, max(usual, 0.45), first, contrast_change)

    def start_cameras(self, samplers: list[PatchSampler], match: TemplateMatch) -> list[PatchSampler]:
        """Make templates from `match` for those `samplers` that show the target for the first time, and return them."""
        started = []
        for sampler in samplers:
            patch = match.patches[sampler.camera]
            own = self._cameras.get(sampler.camera)
            if not own or (
                patch.contrast > RESTART_CONTRAST_GAIN * own.first_contrast + 0.05 and len(self._cameras) > 1
            ):
                is_plausible = not sampler.blank or all(other.blank for other in samplers)
                self._cameras[sampler.camera] = _CameraTemplates(patch, is_plausible)
                started.append(sampler)
        return started

    def learn_match(self, samplers: list[PatchSampler], match: TemplateMatch, steps: float, is_whole: bool) -> None:
        """Learn the target's `match`, `steps` thirtieths of a second after the last.

        The lasting templates learn only a box that `is_whole`, and not one that the image's edge truncates.
        """
        for sampler in samplers:
            if sampler.fresh and sampler.camera in self._cameras:
                self._cameras[sampler.camera].learn_patch(match.patches[sampler.camera], steps, is_whole)

    def measure_shift(self, camera: Camera, match: TemplateMatch) -> Float64Array:
        """Return the pixels from the box of `match` to the best fit of the lasting template, within a quarter cell."""
        step = match.state[2:4] / self._grid / 2
        states = np.tile(match.state, (5, 1))
        states[1:, :2] += step * [(-1, 0), (1, 0), (0, -1), (0, 1)]
        descriptors = match.patches[camera].surroundings.compute_descriptors(states, self._cell_weights)
        middle, left, right, above, below = descriptors.dot(self._cameras[camera].descriptors[1]).tolist()
        return np.asarray(step * (find_parabola_peak(left, middle, right), find_parabola_peak(above, middle, below)))

    def _describe_patch(self, sampler: PatchSampler, state: Float64Array) -> CameraPatch:
        columns, rows = self._map_grid
        size = np.array([state.item(2) * columns / self._grid[0], state.item(3) * rows / self._grid[1]])
        planes = sampler.window(state[:2], size, (2 * CELL_SIZE * columns, 2 * CELL_SIZE * rows))
        values = compute_cell_features(planes, smooth=True)
        subtract_channel_means(values)
        surroundings = FeatureMap(values, state[:2], size)
        descriptor = surroundings.sample_cells(state[None], self._cell_weights)[0]
        own = self._cameras.get(sampler.camera)
        templates = own.descriptors if own else np.zeros((3, len(descriptor)), np.float32)
        contrast, intensity_contrast, cosines = _compare_descriptor(descriptor, values.shape[2], templates)
        recent, lasting, first = cosines.tolist()
        older = max(lasting, first)
        similarity = older + 0.7 * max(recent - older, 0.0)
        return CameraPatch(surroundings, descriptor, contrast, intensity_contrast, similarity, first)


@compiled
def _compare_descriptor(
    descriptor: Float32Array, channel_count: int, templates: Float32Array
) -> tuple[float, float, Float32Array]:
    """Normalise `descriptor` in place. Returns its length, that of its intensity channel, and the cosines."""
    energy = intensity_energy = np.float32(0)
    for index in range(len(descriptor)):
        energy += descriptor[index] * descriptor[index]
    for index in range(HOG_CHANNEL_COUNT + 1, len(descriptor), channel_count):
        intensity_energy += descriptor[index] * descriptor[index]
    length = math.sqrt(energy)
    scale = np.float32(1 / (length + DESCRIPTOR_NORM_OFFSET))
    for index in range(len(descriptor)):
        descriptor[index] *= scale
    cosines = np.empty(len(templates), np.float32)
    for row in range(len(templates)):
        product = energy = np.float32(0)
        for index in range(len(descriptor)):
            product += templates[row, index] * descriptor[index]
            energy += templates[row, index] * templates[row, index]
        cosines[row] = product / (math.sqrt(energy) * length * scale + 0.03)
    return length, math.sqrt(intensity_energy), cosines
