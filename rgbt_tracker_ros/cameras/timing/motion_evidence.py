"""Measures the offset of a camera's stamps from its image motion, against the other camera's or against TF."""

from __future__ import annotations

from collections import deque

import cv2
import numpy as np

from ...core.clock import to_nanoseconds, to_seconds
from ...core.compiled import Float32Array
from ...core.correlation import get_taper
from ...core.frame import CAMERAS, Camera, PixelTransform
from ...core.geometry import Float64Array
from ...core.stamped_buffer import StampedBuffer
from ..calibration.camera_model import CameraModel
from ..health.thumbnail import Thumbnail
from ..image import ReceivedImage, Size, get_other_camera

_MIN_SAMPLE_INTERVAL_NS = to_nanoseconds(0.025)
_MIN_MOTION_INTERVAL_NS = to_nanoseconds(0.095)
"""Motion is measured between images that are at least this far apart."""
_MAX_STAMP_MISMATCH_NS = to_nanoseconds(0.06)
_MIN_INTERVAL_COUNT = 5
"""Consecutive intervals that must support a result."""

_MIN_CORRELATION = 0.3
"""Of the two cameras' difference images. Noise stays below 0.1."""
_MIN_CORRELATION_MARGIN = 0.01
_PARALLAX_PIXELS = 3
"""Thumbnail pixels by which the registration may be wrong. At constant velocity, such an error mimics a time offset."""

_MIN_PHASE_RESPONSE = 0.2
_OFFSET_STEP = 0.01
"""Seconds between the offsets that are compared with TF."""
_MAX_OFFSET_ERROR = 0.08
"""Seconds. An offset is accepted if every one that differs by more fits clearly worse."""
_MIN_RESIDUAL_RATIO = 3.0
_MAX_UNEXPLAINED_FRACTION = 0.1
_ROTATION_NOISE = 0.001
"""Radians: the standard deviation of an image rotation that is measured on thumbnails."""


class CrossCameraEvidence:
    """Tests which images of the two cameras were captured together: those that change in the same regions.

    `mapping` is None for aligned images.
    """

    def __init__(self, mapping: PixelTransform | None) -> None:
        self._mapping = mapping
        self._thermal_grid: Float32Array | None = None
        self._thumbnails: dict[Camera, StampedBuffer[Float32Array]] = {name: StampedBuffer(80) for name in CAMERAS}
        self._sizes: dict[Camera, Size] = {}
        self._correlations: deque[list[float]] = deque(maxlen=_MIN_INTERVAL_COUNT)
        self._interval_end_ns: int | None = None

    def add_image(self, image: ReceivedImage, stamp_ns: int) -> None:
        """Store the thumbnail of `image` under `stamp_ns`, unless the previous one is almost as new."""
        thumbnails = self._thumbnails[image.camera]
        if self._sizes.get(image.camera) != image.size:
            self._sizes[image.camera] = image.size
            self._thermal_grid = None
            thumbnails.reset()
        if not thumbnails or stamp_ns - thumbnails.get_stamp_ns(-1) >= _MIN_SAMPLE_INTERVAL_NS:
            thumbnails.append(stamp_ns, Thumbnail.from_image(image.pixels).pixels)

    def update_offset_test(self, slower: Camera, lead_ns: int) -> bool | None:
        """Return whether the other camera's stamps lead those of `slower` by `lead_ns` (True) or by 0 (False).

        Returns None while the motion supports neither.
        """
        if (interval_ns := self._select_interval(slower, lead_ns)) is None:
            return None
        change = self._compute_change(slower, interval_ns)
        correlations = []
        for offset_ns in 0, lead_ns // 2, lead_ns:
            candidate = self._compute_change(get_other_camera(slower), [end_ns + offset_ns for end_ns in interval_ns])
            if change is None or candidate is None or not change.any():
                return None
            inner = change[_PARALLAX_PIXELS:-_PARALLAX_PIXELS, _PARALLAX_PIXELS:-_PARALLAX_PIXELS]
            correlations.append(cv2.matchTemplate(candidate, inner, cv2.TM_CCOEFF_NORMED).max())
        self._correlations.append(correlations)
        if len(self._correlations) < _MIN_INTERVAL_COUNT:
            return None
        unshifted, halfway, shifted = np.transpose(self._correlations)
        for is_offset, best, rival in (True, shifted, unshifted), (False, unshifted, shifted):
            is_clear = best.min() > _MIN_CORRELATION and (best - rival).min() > _MIN_CORRELATION_MARGIN
            if is_clear and best.mean() > halfway.mean() - _MIN_CORRELATION_MARGIN:
                return is_offset
        return None

    def _select_interval(self, camera: Camera, lead_ns: int) -> list[int] | None:
        """Return the next two stamps of `camera` that the other camera has reached, with and without `lead_ns`."""
        thumbnails, others = self._thumbnails[camera], self._thumbnails[get_other_camera(camera)]
        if not others:
            return None
        max_stamp_ns = others.get_stamp_ns(-1) - max(lead_ns, 0)
        stamps_ns = (thumbnails.get_stamp_ns(index) for index in reversed(range(len(thumbnails))))
        start_ns = self._interval_end_ns
        end_ns = next((stamp_ns for stamp_ns in stamps_ns if stamp_ns <= max_stamp_ns), None)
        if end_ns is None or (start_ns is not None and end_ns - start_ns < _MIN_MOTION_INTERVAL_NS):
            return None
        self._interval_end_ns = end_ns
        return None if start_ns is None else [start_ns, end_ns]

    def _compute_change(self, camera: Camera, stamps_ns: list[int]) -> Float32Array | None:
        """Return the difference image of `camera` between `stamps_ns`, in the thermal thumbnail's pixels, or None."""
        start, end = (self._find_thumbnail(camera, stamp_ns) for stamp_ns in stamps_ns)
        if start is None or end is None or min(start.shape) < 4 * _PARALLAX_PIXELS:
            return None
        change = cv2.absdiff(start, end)
        if camera == "rgb":
            if self._thermal_grid is None:
                shape = self._thumbnails["thermal"][-1].shape
                self._thermal_grid = _map_thermal_grid(self._mapping, shape, self._sizes["thermal"], self._sizes["rgb"])
            points = self._thermal_grid * np.float32(change.shape[::-1]) - 0.5
            change = cv2.remap(change, points, None, cv2.INTER_LINEAR)
        return np.asarray(cv2.GaussianBlur(change, (0, 0), 0.8))

    def _find_thumbnail(self, camera: Camera, stamp_ns: int) -> Float32Array | None:
        thumbnails = self._thumbnails[camera]
        errors_ns = [abs(thumbnails.get_stamp_ns(index) - stamp_ns) for index in range(len(thumbnails))]
        min_error_ns = min(errors_ns, default=_MAX_STAMP_MISMATCH_NS)
        return thumbnails[errors_ns.index(min_error_ns)] if min_error_ns < _MAX_STAMP_MISMATCH_NS else None


def _map_thermal_grid(mapping: PixelTransform | None, shape: tuple[int, int], thermal: Size, rgb: Size) -> Float32Array:
    """Return the position of each pixel of a thermal thumbnail of `shape`, in fractions of the RGB image's size."""
    fractions = (np.indices(shape)[::-1].reshape(2, -1).T + 0.5) / shape[::-1]
    if mapping:
        fractions = (mapping.to_rgb(fractions * thermal - 0.5) + 0.5) / rgb
    return np.nan_to_num(fractions, nan=-1).clip(-1, 2).reshape(*shape, 2).astype(np.float32)


class RotationEvidence:
    """Finds the offset at which a camera's image shifts match its rotation in TF. It needs a change of turn rate.

    `frame` is the TF frame of the camera's poses.
    """

    def __init__(self, frame: str) -> None:
        self.frame = frame
        self._previous: tuple[ReceivedImage, int, Float64Array] | None = None
        self._samples: deque[tuple[float, Float64Array, Float64Array]] = deque(maxlen=30)
        """The stamp (s), the angles that the image has shifted since the last sample, and those that TF predicts."""

    def is_sample_due(self, stamp_ns: int) -> bool:
        """Return whether an image of `stamp_ns` is far enough from the previous sample."""
        return self._previous is None or stamp_ns - self._previous[1] >= _MIN_MOTION_INTERVAL_NS

    def add_image(self, image: ReceivedImage, stamp_ns: int, model: CameraModel, poses: list[Float64Array]) -> None:
        """Sample `image`, whose camera has `model`. `poses` are the camera's 4×4 poses at `stamp_ns` and now."""
        rotation, current_rotation = (pose[:3, :3] for pose in poses)
        previous_image, _, previous_rotation = self._previous or (image, stamp_ns, rotation)
        self._previous = image, stamp_ns, rotation
        measured = np.full(2, np.nan)
        # Images are decoded only while the camera turns.
        is_turning = np.ptp([previous_rotation, rotation, current_rotation], axis=0).max() > _ROTATION_NOISE
        if is_turning and previous_image is not image and previous_image.size == image.size:
            measured = _measure_shift(previous_image, image) * model.size / model.matrix.diagonal()[:2]
        predicted = (rotation.T @ previous_rotation)[:2, 2]
        self._samples.append((to_seconds(stamp_ns), measured, predicted))

    def estimate_offset_ns(self, max_offset_ns: int) -> int | None:
        """Return the offset, from 0 to `max_offset_ns`, to add to the stamps, or None if it is undetermined."""
        stamps, measured, predicted = map(np.array, zip(*self._samples, strict=True))
        margin = _MAX_OFFSET_ERROR + 2 * _OFFSET_STEP
        offsets = np.arange(-margin, to_seconds(max_offset_ns) + margin, _OFFSET_STEP)
        is_covered = (stamps[:-1] + offsets[0] >= stamps[0]) & (stamps[1:] + offsets[-1] <= stamps[-1])
        is_usable = is_covered & np.isfinite(measured[1:, 0])
        if is_usable.sum() < _MIN_INTERVAL_COUNT:
            return None
        angles = np.dstack([np.interp(stamps + offsets[:, None], stamps, axis) for axis in predicted.cumsum(axis=0).T])
        expected = np.diff(angles, axis=1)[:, is_usable].reshape(len(offsets), -1)
        observed = measured[1:][is_usable].ravel()
        # The image's edges shift faster than its center, so the scale is fitted too.
        scales = (expected @ observed / ((expected**2).sum(axis=1) + 1e-12)).clip(0.8, 1.3)
        residuals = ((observed - scales[:, None] * expected) ** 2 + _ROTATION_NOISE**2).sum(axis=1)
        offset = offsets[residuals.argmin()]
        is_unique = residuals[abs(offsets - offset) > _MAX_OFFSET_ERROR].min() > _MIN_RESIDUAL_RATIO * residuals.min()
        if not is_unique or residuals.min() > _MAX_UNEXPLAINED_FRACTION * (observed @ observed):
            return None
        return min(to_nanoseconds(offset), max_offset_ns) if offset > _MAX_OFFSET_ERROR else 0


def _measure_shift(before: ReceivedImage, after: ReceivedImage) -> Float64Array:
    """Return the x and y shift from `before` to `after` in fractions of the image's size, or NaN if it is unclear."""
    first, second = (Thumbnail.from_image(image.pixels) for image in (before, after))
    if first.blank or second.blank:
        return np.full(2, np.nan)
    shape = first.pixels.shape
    shift, response = cv2.phaseCorrelate(first.pixels * get_taper(*shape), second.pixels * get_taper(*shape))
    return np.divide(shift, shape[::-1]) if response > _MIN_PHASE_RESPONSE else np.full(2, np.nan)
