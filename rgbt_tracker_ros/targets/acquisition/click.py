"""Estimation of a start box from one point, such as an operator's click."""

from __future__ import annotations

import numpy as np

from ...core.errors import InputError
from ...core.geometry import Box, Float64Array
from ...core.observation import Observation
from .blob_detection import detect_blobs, pad_start_box
from .downscaled_image import DownscaledImage
from .person_detection import MIN_PERSON_SCORE, detect_person, is_body_part
from .regions import Blob

_CLICK_TOLERANCE = 4  # px of the downscaled image, outside a blob's box
_MIN_FALLBACK_PERSON_SCORE = 7.5  # applies if there is no blob at the point


def detect_box_at_point(observation: Observation, point: tuple[float, float]) -> Box:
    """Return the box of the blob or person at `point`. Both are in the reference camera's `Box` coordinates.

    The thermal image of `observation` is searched first, then the RGB image. Raises `InputError` if `point` is outside
    the images, or no object is detected there.
    """
    x, y = point
    bounds = observation.bounds
    if bounds is None or not observation.images:
        raise InputError(f"no valid image is available for the click at x={x:g}, y={y:g}")
    if not (0 <= x - bounds.x <= bounds.width and 0 <= y - bounds.y <= bounds.height):
        raise InputError(f"the click at x={x:g}, y={y:g} is outside the {bounds.width:g}x{bounds.height:g} image")
    for camera_image in sorted(observation.images, key=lambda image: image.camera != "thermal"):
        image = DownscaledImage(camera_image)
        pixel = image.transform_from_reference(Box.from_center(point, (1, 1)))
        if pixel is None or not ((pixel.centre >= 0) & (pixel.centre <= image.size)).all():
            continue
        box = _detect_object(image, pixel.centre, camera_image.blank)
        if box and (reference_box := image.transform_to_reference(box)):
            return reference_box
    raise InputError(f"no object was detected at the click at x={x:g}, y={y:g}; draw a box instead")


def _detect_object(image: DownscaledImage, point: Float64Array, is_blank: bool) -> Box | None:
    blob = _find_blob_at(detect_blobs(image), point)
    person, score = (None, 0.0) if is_blank else detect_person(image, point)
    is_confident = score >= MIN_PERSON_SCORE
    if person and is_confident and (blob is None or is_body_part(image, blob, person) or _is_group(blob, person)):
        return person
    if blob := blob or _find_blob_at(detect_blobs(image, dark=True), point):
        return pad_start_box(blob)
    return person if score >= _MIN_FALLBACK_PERSON_SCORE else None


def _is_group(blob: Box, person: Box) -> bool:
    """Return whether `blob` is several adjacent people, of whom `person` is one."""
    return 1.5 * person.width < blob.width < 1.2 * blob.height and 0.6 < person.height / blob.height < 1.3


def _find_blob_at(blobs: list[Blob], point: Float64Array) -> Box | None:
    return next(
        (box for box, _ in blobs if (np.abs(point - box.centre) <= box.size / 2 + _CLICK_TOLERANCE).all()), None
    )
