"""Sampling of simultaneous image pairs, evenly over a recording of any length."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..cameras.calibration.camera_model import compute_resize_transform
from ..cameras.image import CameraImage, ReceivedImage, Size
from ..cameras.receiver import ImageReceiver
from ..cameras.settings import PairingSettings
from ..core.errors import InputError
from ..core.frame import CAMERAS, Camera, Pixels
from ..core.throttled_log import ThrottledLogger

Float32Image = NDArray[np.float32]
_MAX_SIDE = 960
_MAX_PAIR_COUNT = 24


@dataclass(frozen=True, eq=False)
class GreyImage:
    """A single-channel image, downscaled to at most `_MAX_SIDE` pixels per side."""

    grey: Float32Image
    size: Size
    """The size of the original image."""
    is_foreground: bool = False
    """The recording's median image has been subtracted."""
    stamp_ns: int = 0
    """The camera's own stamp."""

    @classmethod
    def from_pixels(cls, pixels: Pixels, stamp_ns: int = 0) -> GreyImage:
        """Convert `pixels` of either camera, taken at `stamp_ns`, and subtract their median."""
        array: NDArray[Any] = pixels[:, :]
        grey = (cv2.cvtColor(array, cv2.COLOR_BGR2GRAY) if array.ndim == 3 else array).astype(np.float32)
        is_finite = np.isfinite(grey)
        median = np.median(grey[is_finite][::7]) if is_finite.any() else 0
        grey = np.where(is_finite, grey - median, 0).clip(-1e9, 1e9).astype(np.float32)
        image = cls(grey, (grey.shape[1], grey.shape[0]))
        scale = min(_MAX_SIDE / max(image.size), 1)
        return cls(image.resize_image(scale, scale)[0], image.size, stamp_ns=stamp_ns)

    def resize_image(self, scale_x: float, scale_y: float) -> tuple[Float32Image, NDArray[np.float64]]:
        """Return the image at `scale_x` and `scale_y` times the original size, and the 3×3 transform to it."""
        size = max(round(self.size[0] * scale_x), 1), max(round(self.size[1] * scale_y), 1)
        interpolation = cv2.INTER_AREA if size[0] < self.grey.shape[1] else cv2.INTER_LINEAR
        return cv2.resize(self.grey, size, interpolation=interpolation), compute_resize_transform(self.size, size)


Sample = dict[Camera, GreyImage]


def sample_pairs(images: Iterable[tuple[int, CameraImage]], settings: PairingSettings) -> list[Sample]:
    """Return evenly spaced pairs from `images` (arrival time in ns, image), synchronized according to `settings`.

    Pairs whose sizes differ from the first pair's are skipped. Only the returned pairs are decoded.
    """
    receiver = ImageReceiver(settings, "rgb", ThrottledLogger())
    selected: list[list[ReceivedImage]] = []
    previous_pair: list[ReceivedImage] = []
    stride = 1
    pair_count = 0
    for group in receiver.synchronize_recording(images):
        pair = sorted(group, key=lambda image: image.camera)
        # An image is nearest in time to its partner in the first pair that contains it.
        is_new_pair = len(pair) == 2 and not any(image in previous_pair for image in pair)
        previous_pair = pair
        if not is_new_pair or (selected and [image.size for image in pair] != [image.size for image in selected[0]]):
            continue
        if pair_count % stride == 0:
            selected.append(pair)
        if len(selected) > _MAX_PAIR_COUNT:
            selected = selected[::2]
            stride *= 2
        pair_count += 1
    decodable = [pair for pair in selected if all(map(receiver.is_decodable, pair))]
    if not decodable:
        raise InputError("the recording has no simultaneous RGB and thermal images")
    return [
        {image.original.camera: GreyImage.from_pixels(image.pixels, image.original.stamp_ns) for image in pair}
        for pair in decodable
    ]


def subtract_background(samples: Sequence[Sample]) -> list[Sample]:
    """Return the foregrounds of `samples`, which are alike in both cameras however much the backgrounds differ."""
    backgrounds = {camera: np.median([sample[camera].grey for sample in samples], axis=0) for camera in CAMERAS}
    return [
        {camera: GreyImage(image.grey - backgrounds[camera], image.size, True) for camera, image in sample.items()}
        for sample in samples
    ]
