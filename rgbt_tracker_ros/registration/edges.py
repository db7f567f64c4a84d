"""Edge orientation fields, which are alike in both cameras because they ignore an edge's polarity."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from .samples import Float32Image

EdgeField = NDArray[np.complex64]


def compute_edge_fields(
    images: Sequence[Float32Image], is_foreground: Sequence[bool], mask: NDArray[np.bool_] | None = None
) -> EdgeField:
    """Return the stacked edge fields of `images`, zero outside `mask`.

    The images marked in `is_foreground` are sparse, so they are scaled to weigh as much in total as the others.
    """
    fields = np.stack([_compute_edge_field(*arguments, mask) for arguments in zip(images, is_foreground, strict=True)])
    foreground = np.array(is_foreground)
    full_norm, foreground_norm = (float(np.linalg.norm(fields[selection])) for selection in (~foreground, foreground))
    fields[foreground] *= min(full_norm / max(foreground_norm, 1e-6), 5)
    return fields


def _compute_edge_field(image: Float32Image, is_foreground: bool, mask: NDArray[np.bool_] | None) -> EdgeField:
    """Return g² / (|g|² + ε²) minus its local mean, where g is the gradient of `image` as a complex number.

    Squaring doubles the angle, so that an edge equals its negative. ε is proportional to the typical gradient, which
    suppresses noise and saturates strong edges. Subtracting the mean keeps a region of mostly horizontal lines from
    matching every other such region. A foreground image is nearly all noise, so its ε is higher.
    """
    smoothed = cv2.GaussianBlur(image, (0, 0), 0.8)
    gradient = cv2.Sobel(smoothed, cv2.CV_32F, 1, 0) + 1j * cv2.Sobel(smoothed, cv2.CV_32F, 0, 1)
    magnitude = np.abs(gradient)
    masked = magnitude if mask is None else magnitude[mask]
    typical = max(float(np.median(masked[::3])), 0.25 * float(masked.mean()), 1e-6) if masked.size else 1.0
    field = (gradient**2 / (magnitude**2 + ((8 if is_foreground else 1.5) * typical) ** 2)).astype(np.complex64)
    if mask is not None:
        field *= mask
    field -= view_as_complex(cv2.blur(view_as_real(field), (11, 11)))
    return field if mask is None else field * mask


def view_as_real(field: EdgeField) -> Float32Image:
    """Return the complex `field` as real channels, which OpenCV can filter."""
    return field.view(np.float32).reshape(*field.shape[:2], -1)


def view_as_complex(channels: Float32Image) -> EdgeField:
    """Return two real `channels` as a complex image."""
    return channels.view(np.complex64)[..., 0]
