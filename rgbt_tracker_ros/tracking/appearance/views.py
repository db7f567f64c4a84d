"""How one target sees the cameras: through the mapping, with its own parallax, thermal scale and camera weights."""

from __future__ import annotations

import copy
import math

import numpy as np

from ...cameras.health.alignment import correlate_edges, find_best_shift
from ...core.frame import CAMERAS, Camera
from ...core.geometry import Box, Float64Array
from ...core.observation import CheckedImage, Observation
from ..box_filter import BoxFilter
from .gradient_templates import QUALITY_EXPONENT, GradientTemplates, TemplateMatch
from .sampler import Affine, PatchSampler
from .thermal_scale import ThermalScale

REPEATED_IMAGE_WEIGHT = 0.1
"""The weight of an image that an earlier frame held, against a fresh one's."""
PARALLAX_GAIN = 0.3
MIN_PARALLAX_SIGNIFICANCE = 5.0
"""Standard deviations by which the edges' best shift must stand out, to be the first parallax."""
MAX_INITIAL_PARALLAX = 0.4
"""As a fraction of the target's size."""
_MIN_CONTRAST = 0.01
"""Of an object that is visible, as a fraction of the range of brightness."""
_LINEARISATION_STEP = 8.0
"""Pixels over which the mapping is linearised."""
_NO_LAG = np.zeros(2)


def has_structure(sampler: PatchSampler, box: Box) -> bool:
    """Return whether `box` stands out from its surroundings, by more than noise and an even gradient explain."""
    side = int(min(max(math.sqrt(box.width * box.height), 8), 24))
    patch = sampler.window(box.centre, 2 * box.size, (side, side))[0]
    patch = patch - patch.mean(0) - patch.mean(1, keepdims=True) + patch.mean()
    covariance = float((patch[1:] * patch[:-1]).mean())
    return not sampler.blank and covariance > max(0.4 * float(patch.var()), _MIN_CONTRAST**2)


def get_camera_weights(samplers: list[PatchSampler]) -> dict[Camera, float]:
    """Return the weights of `samplers` as if each image were fresh, so that a slower camera's does not flicker."""
    weights = {each.camera: float(each.weight) / (1.0 if each.fresh else REPEATED_IMAGE_WEIGHT) for each in samplers}
    total = sum(weights.values()) or 1.0
    return {camera: weights.get(camera, 0.0) / total for camera in CAMERAS}


class CameraViews:
    """Makes the patch samplers of one target for each frame."""

    def __init__(self, reference: Camera, templates: GradientTemplates) -> None:
        """Boxes are in the `reference` camera's pixels. `templates` give each camera's quality."""
        self._templates = templates
        self.weigh_by_quality = True
        self.parallax = np.zeros(2)
        """Where the other camera sees the target, minus where the mapping puts it, in reference pixels."""
        self._reference = reference
        self._thermal_scale = ThermalScale()
        self._unmapped: set[Camera] = set()

    def start_frame(self, observation: Observation, motion: BoxFilter, shows_target: bool) -> list[PatchSampler]:
        """Return samplers of the images that cover the box of `motion`. Call it once for each `observation`.

        An older image is shifted by the target's motion since. `shows_target` says whether the last frame did.
        """
        self._thermal_scale.confirm_last_frame(shows_target)
        samplers = []
        for image in observation.images:
            if image.camera == "thermal":
                self._thermal_scale.apply_contrast_change(image.contrast_change)
            self._record_mapping(image, motion.centre, motion.size)
            lag = motion.get_centre_at(image.stamp) - motion.centre if image.stamp != motion.stamp else _NO_LAG
            if sampler := self._create_sampler(image, motion.centre, lag):
                if image.camera == "thermal":
                    self._thermal_scale.configure_sampler(sampler, motion.box, shows_target)
                samplers.append(sampler)
        return self.assign_weights(samplers)

    def create_samplers(self, observation: Observation, box: Box) -> list[PatchSampler]:
        """Return samplers of the images of `observation` that cover any `box`, with the target's thermal gain."""
        samplers = []
        for image in observation.images:
            if sampler := self._create_sampler(image, box.centre, _NO_LAG):
                if image.camera == "thermal":
                    copy.copy(self._thermal_scale).configure_sampler(sampler, box, shows_target=False)
                samplers.append(sampler)
        return self.assign_weights(samplers)

    def measure_initial_parallax(self, samplers: list[PatchSampler], box: Box) -> None:
        """Set `parallax` to the shift between the edges of two `samplers` around `box`, if that is significant."""
        ordered = sorted(samplers, key=lambda sampler: sampler.camera != self._reference)
        extent = math.sqrt(box.width * box.height)
        window = np.full(2, 2.5 * extent)
        shift, significance = find_best_shift(
            correlate_edges(*(s.window(box.centre, window, (64, 64))[0] for s in ordered))
        )
        shift = shift * window / 64
        if significance > MIN_PARALLAX_SIGNIFICANCE and math.hypot(*shift) < max(MAX_INITIAL_PARALLAX * extent, 8):
            self.parallax = shift

    def update_parallax(self, match: TemplateMatch) -> None:
        """Step towards the parallax at which both cameras' templates fit the same box, from the target's `match`."""
        for camera in CAMERAS:
            sign = -1 if camera == self._reference else 1
            self.parallax = self.parallax + sign * PARALLAX_GAIN * self._templates.measure_shift(camera, match)

    def assign_weights(self, samplers: list[PatchSampler]) -> list[PatchSampler]:
        """Set the weights of `samplers`, which sum to 1, and return them."""
        for sampler in samplers:
            quality = max(self._templates.get_quality(sampler.camera), 0.05) if self.weigh_by_quality else 1.0
            sampler.weight = quality**QUALITY_EXPONENT * (1.0 if sampler.fresh else REPEATED_IMAGE_WEIGHT)
        total = sum(sampler.weight for sampler in samplers)
        for sampler in samplers:
            sampler.weight /= total
        return samplers

    def _record_mapping(self, image: CheckedImage, centre: Float64Array, size: Float64Array) -> None:
        """A mapping that arrives late replaces the part of the parallax that was learnt without it."""
        if image.from_reference is None:
            self._unmapped.add(image.camera)
        elif image.camera in self._unmapped:
            self._unmapped.remove(image.camera)
            residual = self.parallax - (image.from_reference(centre[None] - 0.5)[0] + 0.5 - centre)
            self.parallax = residual if math.hypot(*residual) < size.max() / 2 else np.zeros(2)

    def _create_sampler(self, image: CheckedImage, centre: Float64Array, lag: Float64Array) -> PatchSampler | None:
        """Return None if `image` does not cover `centre`."""
        lag_x, lag_y = lag.tolist()
        parallax_x, parallax_y = (0.0, 0.0) if image.camera == self._reference else self.parallax.tolist()
        x = lag_x + parallax_x - 0.5
        y = lag_y + parallax_y - 0.5
        to_image: Affine = (1.0, 0.0, x, 0.0, 1.0, y)
        if image.from_reference is not None:
            centre_x, centre_y = centre.tolist()
            x += centre_x
            y += centre_y
            step = _LINEARISATION_STEP
            here, right, below = image.from_reference(np.array([[x, y], [x + step, y], [x, y + step]])).tolist()
            height, width = image.pixels.shape[:2]
            if not (0 <= here[0] < width and 0 <= here[1] < height and math.isfinite(sum(right + below))):
                return None
            a = (right[0] - here[0]) / step
            b = (below[0] - here[0]) / step
            d = (right[1] - here[1]) / step
            e = (below[1] - here[1]) / step
            to_image = (a, b, here[0] - a * centre_x - b * centre_y, d, e, here[1] - d * centre_x - e * centre_y)
        return PatchSampler(image.camera, image.pixels, to_image, image.fresh, image.blank)
