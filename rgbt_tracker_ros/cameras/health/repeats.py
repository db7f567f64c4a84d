"""Detects a frozen sensor from its stored values, without decoding them."""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.geometry import Float64Array
from ...core.observation import MAX_IMAGE_AGE

_SAMPLE_ROW_COUNT = 12
_TRUSTED_REPEAT_COUNT = 3
"""This many repeats of a noisy sample are accepted without comparing whole images."""
_FULL_COMPARISON_COUNT = 8
"""After an uncertain repeat, this many images are compared whole."""
_MAX_STILL_TRANSLATION = 0.1
"""Metres."""
_MAX_STILL_ROTATION = 0.05
"""Radians."""
_BLOCK_LENGTH = 48
"""Consecutive values in a row, among which a real sensor's noise changes at least one within a few images."""
_CHANNEL_PERIOD = 12
"""A multiple of the number of values in a pixel, for every encoding."""
_MAX_CHANGED_FRACTION = 0.5
"""Of the blocks that are not clipped. In a noise-free image, only those on moving objects change."""
_MAX_FAINT_CHANGE = 3
"""Grey levels. A denoiser or a video codec keeps most blocks constant, but leaves faint changes in some."""
_MAX_FAINT_FRACTION = 0.25
"""Of the blocks that changed."""


class RepeatDetector:
    """Distinguishes a frozen sensor from a noise-free simulator's still scene. Both repeat one image exactly.

    A sensor is frozen if its images were changing throughout, as sensor noise makes them, and then stopped abruptly.
    With `always_noisy`, as for depth and scans, the last change alone must have been widespread.
    """

    def __init__(self, always_noisy: bool = False) -> None:
        self._always_noisy = always_noisy
        self.first_stamp = -math.inf
        """Seconds: the stamp at which the newest image's content first arrived."""
        self.duration = 0.0
        """Seconds for which that content has been repeated since."""
        self.is_repeated = False
        """Whether the newest image equals the previous one."""
        self._is_frozen: bool | None = False
        """None until it is first read, since most repeats end before that."""
        self._samples: deque[NDArray[Any]] = deque(maxlen=5)
        self._sample_bytes = b""
        self._image_bytes: bytes | None = None
        self._is_flat_array = False
        self._remaining_full_comparisons = 1
        self._equal_sample_count = 0
        self._change_count = 0
        self._first_pose: tuple[str, Float64Array] | None = None

    @property
    def is_changing(self) -> bool:
        """Whether the content has changed from image to image, and not only occasionally."""
        return self._change_count >= 2

    @property
    def is_frozen(self) -> bool:
        """Whether the repeats are a fault of the sensor."""
        if self._is_frozen is None:
            self._is_frozen = self.is_changing and not self._is_noise_free() and not _is_decelerating(self._samples)
        return self._is_frozen

    def add(self, values: NDArray[Any], stamp: float) -> None:
        """Examine the next image's stored `values`, rows of pixels or a flat array, at `stamp` (s). They are copied."""
        self._is_flat_array = values.ndim == 1
        if not self._detect_repeat(values):
            self._change_count += self.first_stamp > -math.inf and self.duration <= MAX_IMAGE_AGE
            self.first_stamp = stamp
            self.duration = 0.0
            self.is_repeated = self._is_frozen = False
            self._first_pose = None
            return
        if not self.is_repeated:
            self._is_frozen = None
        self.is_repeated = True
        self.duration = abs(stamp - self.first_stamp)

    def add_pose(self, root: str, pose: Float64Array) -> None:
        """Record the sensor's 4×4 `pose` in the TF frame `root`. A sensor that repeats while it moves is frozen."""
        if self._first_pose is None or self._first_pose[0] != root:
            self._first_pose = (root, pose)
        motion = np.linalg.solve(self._first_pose[1], pose)
        has_rotated = np.trace(motion[:3, :3]) < 1 + 2 * math.cos(_MAX_STILL_ROTATION)
        has_moved = has_rotated or np.linalg.norm(motion[:3, 3]) > _MAX_STILL_TRANSLATION
        # A featureless image, such as the depth of a wall, may stay the same.
        if has_moved and self.is_repeated and len(np.unique(self._samples[-1])) > 16:
            self._is_frozen = True

    def matches_newest(self, values: NDArray[Any]) -> bool:
        """Return whether a sample of `values` equals that of the newest image."""
        return _sample_rows(values) == self._sample_bytes

    def _is_noise_free(self) -> bool:
        if self._always_noisy:
            return not _is_last_change_widespread(self._samples)
        # A flat array holds a compressed image, whose bytes hide whether there was noise.
        return not self._is_flat_array and _is_background_constant(self._samples)

    def _detect_repeat(self, values: NDArray[Any]) -> bool:
        """A few rows distinguish a real sensor's images, so whole images are compared only if those are equal."""
        sample_bytes = _sample_rows(values)
        is_equal = sample_bytes == self._sample_bytes
        if not is_equal:
            self._sample_bytes = sample_bytes
            self._samples.append(np.frombuffer(sample_bytes, values.dtype))
        self._equal_sample_count = self._equal_sample_count + 1 if is_equal else 0
        # A small object may have moved between the rows, unless they showed noise a moment ago.
        is_trusted = 0 < self._equal_sample_count <= _TRUSTED_REPEAT_COUNT and _is_last_change_widespread(self._samples)
        if is_equal and not is_trusted:
            self._remaining_full_comparisons = _FULL_COMPARISON_COUNT
        previous_bytes = self._image_bytes
        self._image_bytes = _to_bytes(values) if self._remaining_full_comparisons > 0 else None
        self._remaining_full_comparisons -= 1
        if is_equal and previous_bytes is not None and self._image_bytes is not None:
            return previous_bytes == self._image_bytes
        return is_trusted or (is_equal and self.is_repeated)


def _to_bytes(values: NDArray[Any]) -> bytes:
    """On a strided array, `tobytes` alone is twenty times slower."""
    return np.ascontiguousarray(values).tobytes()


def _sample_rows(values: NDArray[Any]) -> bytes:
    step = max(len(values) // (_SAMPLE_ROW_COUNT if values.ndim > 1 else 4096), 1) | 1
    return _to_bytes(values[step // 2 :: step])


def _is_last_change_widespread(samples: Sequence[NDArray[Any]]) -> bool:
    """Return whether the last two `samples` differ in many values, not counting holes, which are zero or NaN."""
    if len(samples) < 2:
        return False
    previous, last = samples[-2], samples[-1]
    if last.shape != previous.shape:
        # These are the bytes of compressed images, so noise is assumed.
        return True
    is_measured = (last != 0) & (last == last)
    changed_count = np.count_nonzero(is_measured & (last != previous))
    return bool(changed_count > max(0.1 * np.count_nonzero(is_measured), 0.01 * last.size))


def _is_background_constant(samples: Sequence[NDArray[Any]]) -> bool:
    """Return whether `samples` differ only where an object has moved, with no trace of sensor noise."""
    block_count = len(samples[-1]) // _BLOCK_LENGTH
    values = [sample[: block_count * _BLOCK_LENGTH] for sample in samples if sample.shape == samples[-1].shape]
    blocks = np.nan_to_num(values).astype(float).reshape(len(values), block_count, _BLOCK_LENGTH)
    with np.errstate(over="ignore"):
        changes = np.ptp(blocks, axis=0).max(axis=1)
    # A real camera is constant too where it is clipped to black or white.
    last = blocks[-1]
    black, white = (16, 235) if samples[-1].dtype == np.uint8 else (0, math.inf)
    is_uniform = (last[:, _CHANNEL_PERIOD:] == last[:, :-_CHANNEL_PERIOD]).all(axis=1)
    is_clipped = is_uniform & ((abs(last).min(axis=1) <= black) | (last.max(axis=1) >= white))
    changes = changes[~is_clipped | (changes > 0)]
    changed_count = np.count_nonzero(changes)
    faint_count = np.count_nonzero(changes[changes <= _MAX_FAINT_CHANGE]) if samples[-1].dtype.kind != "f" else 0
    is_localized = changed_count <= _MAX_CHANGED_FRACTION * len(changes)
    return bool(is_localized and faint_count <= _MAX_FAINT_FRACTION * changed_count)


def _is_decelerating(samples: Sequence[NDArray[Any]]) -> bool:
    """Return whether the changes between `samples` fell steadily towards zero, which those of noise never do."""
    if len(samples) < 5 or len({sample.shape for sample in samples}) > 1:
        return False
    with np.errstate(all="ignore"):
        changes = np.nan_to_num(abs(np.diff(np.array(samples, np.float32), axis=0)), posinf=0)
    totals = changes.sum(axis=1, dtype=float)
    has_slowed = totals[-1] < 0.4 * totals[0] and all(later < earlier for earlier, later in itertools.pairwise(totals))
    # A slow approach ends with a few values that flicker by one level. Noise, however faint, is everywhere.
    is_flickering = samples[-1].dtype.kind != "f" and changes.max() <= 1 and changes.mean(axis=1).max() < 0.02
    return bool(has_slowed or is_flickering)
