"""Annotated images: the targets' boxes on both cameras' images, for the node, videos and reports."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError
from ..core.estimate import Estimate, Status
from ..core.frame import CAMERAS, Camera, Frame, Pixels, get_pixel_transform
from ..core.geometry import Box, Float64Array, transform_box

BgrImage = NDArray[np.uint8]
_BgrColor = tuple[int, int, int]

STATUS_COLOURS = {Status.TRACKING: (90, 235, 70), Status.COASTING: (30, 190, 255), Status.LOST: (70, 70, 240)}
GROUND_TRUTH_COLOUR = (255, 225, 90)
_TITLE_COLOR = (235, 235, 235)
_TEXT_COLOR = (20, 20, 20)
_PLACEHOLDER_GRAY = 24
_MIN_PANE_HEIGHT = 240  # px
_CROPPED_PANE_HEIGHT = 260  # px
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_UNIT_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


class DrawableTarget(Protocol):
    """The attributes of a target that `draw_panes` reads."""

    @property
    def id(self) -> int: ...

    @property
    def estimate(self) -> Estimate: ...


class Pane(NamedTuple):
    """One camera's part of an annotated image. `scale` is the number of its pixels per camera pixel."""

    camera: Camera
    image: BgrImage
    scale: float


def draw_annotated_image(
    frame: Frame, targets: Iterable[DrawableTarget], reference: Camera = "rgb", **options: Any
) -> BgrImage:
    """Return `draw_panes(frame, targets, reference, **options)` as one image."""
    return concatenate_panes(draw_panes(frame, targets, reference, **options))


def concatenate_panes(panes: list[Pane]) -> BgrImage:
    """Concatenate `panes` from left to right."""
    return np.hstack([pane.image for pane in panes])


def transform_pixel_to_reference(
    panes: list[Pane], pixel: tuple[float, float], frame: Frame, reference: Camera
) -> tuple[float, float]:
    """Transform a `pixel` of the concatenated `panes` of `frame` to the camera `reference`.

    Raises `InputError` if the pixel is outside the panes, or in a camera that has no image or no registration.
    """
    x, y = pixel
    for pane in panes:
        height, width = pane.image.shape[:2]
        if 0 <= x < width and 0 <= y <= height:
            box = _transform_to_camera(
                Box.from_center(np.array([x, y]) / pane.scale, (1, 1)), frame, pane.camera, reference
            )
            if box is None or getattr(frame, pane.camera) is None:
                raise InputError(f"the {pane.camera} image is not in use there; click in the other camera's image")
            return tuple(box.centre.tolist())
        x -= width
    raise InputError(f"x={pixel[0]:g}, y={pixel[1]:g} is outside the annotated image")


def draw_panes(
    frame: Frame,
    targets: Iterable[DrawableTarget],
    reference: Camera = "rgb",
    *,
    truth: Box | None = None,
    cameras: tuple[Camera, ...] = CAMERAS,
    region: Box | None = None,
    unfused: Pixels | None = None,
    scale: float = 1.0,
) -> list[Pane]:
    """Draw the box, id, status and camera weights of `targets` on the images of `frame`, resized to one height.

    All boxes, including the ground truth `truth`, are in the pixels of the camera `reference`. They are drawn in the
    other camera if its registration is known. Each of `cameras` gets a pane, which is dark if it has no image, and is
    cropped to `region` if that is given. `unfused` is an image of the other camera that was not tracked in; it is
    shown without boxes. `scale` resizes the images but not the text.
    """
    images = {"rgb": frame.rgb, "thermal": frame.thermal}
    shape = next((image.shape for image in (images[reference], *images.values()) if image is not None), (240, 320))
    height = max(shape[0], _MIN_PANE_HEIGHT) if region is None else _CROPPED_PANE_HEIGHT
    height = max(round(height * scale), 1)
    targets = list(targets)
    panes = []
    for camera in cameras:
        is_tracked = images[camera] is not None
        source = images[camera] if is_tracked or camera == reference else unfused
        image = np.full(shape[:2], _PLACEHOLDER_GRAY, np.uint8) if source is None else _convert_to_8_bits(source)
        image, origin = _crop_image(image, _compute_corners(region, frame, reference, camera))
        pane_scale = height / image.shape[0]
        size = max(1, round(image.shape[1] * pane_scale)), height
        interpolation = cv2.INTER_LINEAR if pane_scale > 1 else cv2.INTER_AREA
        image = to_display_image(cv2.resize(image, size, interpolation=interpolation))
        if is_tracked:
            corners = _compute_corners(truth, frame, reference, camera)
            if corners is not None:
                _draw_polygon(image, (corners - origin) * pane_scale, GROUND_TRUTH_COLOUR, 1)
            for target in targets:
                color = STATUS_COLOURS[target.estimate.status]
                corners = _compute_corners(target.estimate.box, frame, reference, camera)
                if corners is not None and _draw_polygon(image, polygon := (corners - origin) * pane_scale, color, 2):
                    _draw_label(image, _format_caption(target, camera, camera == cameras[0]), polygon.min(0), color)
        suffix = "" if is_tracked else ": no image" if source is None else ": not fused"
        _draw_label(image, camera + suffix, np.zeros(2), _TITLE_COLOR)
        panes.append(Pane(camera, image, pane_scale))
    return panes


def to_display_image(image: Pixels) -> BgrImage:
    """Return `image` as 8-bit BGR. Raw thermal values are tone-mapped, so that a fire does not hide a person."""
    pixels = _convert_to_8_bits(image)
    return pixels if pixels.ndim == 3 else np.asarray(cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR))


def _convert_to_8_bits(image: Pixels) -> NDArray[np.uint8]:
    """Tone-map values of more than 8 bits: linearly near the image's median, and logarithmically far from it."""
    pixels = image[:, :]
    if pixels.dtype == np.uint8:
        return np.ascontiguousarray(pixels)
    sample = pixels[:: max(1, pixels.shape[0] // 100), :: max(1, pixels.shape[1] // 100)].astype(np.float32)
    sample = sample[np.isfinite(sample)]
    if not sample.size:
        return np.zeros(pixels.shape, np.uint8)
    low, lower_quartile, median, upper_quartile, high = np.percentile(sample, (0.5, 25, 50, 75, 99.9)).tolist()
    spread = 2 * (upper_quartile - lower_quartile) or (high - low) / 20 or 1.0
    black, white = np.arcsinh([min((low - median) / spread, -0.5), max((high - median) / spread, 0.5)])
    uses_lookup_table = pixels.dtype == np.uint16 and pixels.size > 2**16
    values = np.arange(int(pixels.max()) + 1, dtype=np.float32) if uses_lookup_table else pixels.astype(np.float32)
    levels = (np.arcsinh((values - median) / spread) - black) * (255 / (white - black))
    gray = np.nan_to_num(levels.clip(0, 255)).astype(np.uint8)
    return gray[pixels] if uses_lookup_table else gray


def _transform_to_camera(box: Box, frame: Frame, source: Camera, destination: Camera) -> Box | None:
    """Return `box`, of the camera `source`, in the camera `destination`. None if the transform is unknown."""
    if destination == source:
        return box
    if (mapping := frame.mapping) is None:
        is_aligned = frame.rgb is None or frame.thermal is None or frame.rgb.shape[:2] == frame.thermal.shape[:2]
        return box if is_aligned else None
    return transform_box(box, get_pixel_transform(mapping, destination))


def _compute_corners(box: Box | None, frame: Frame, reference: Camera, camera: Camera) -> Float64Array | None:
    box = box and _transform_to_camera(box, frame, reference, camera)
    return None if box is None else np.array([box.x, box.y]) + _UNIT_SQUARE * box.size


def _crop_image(image: BgrImage, corners: Float64Array | None) -> tuple[BgrImage, Float64Array]:
    """Return the crop at `corners`, shifted or shrunk to fit, and its origin. Invalid corners select all of `image`."""
    if corners is None or not np.isfinite(corners).all():
        return image, np.zeros(2)
    image_size = np.array(image.shape[1::-1])
    requested_size = np.maximum(np.ptp(corners, axis=0), 2)
    width, height = size = np.maximum(requested_size * min(1, *(image_size / requested_size)), 1).astype(int)
    left, top = origin = (corners.mean(0) - size / 2).clip(0, image_size - size).astype(int)
    return image[top : top + height, left : left + width], origin


def _format_caption(target: DrawableTarget, camera: Camera, includes_status: bool) -> str:
    estimate = target.estimate
    status = f" {estimate.status.name.lower()} {estimate.confidence:.2f}" if includes_status else ""
    weight = f" | {camera} {estimate.camera_weights[camera]:.0%}" if any(estimate.camera_weights.values()) else ""
    return f"{target.id}{status}{weight}"


def _draw_polygon(image: BgrImage, corners: Float64Array, color: _BgrColor, thickness: int) -> bool:
    """Draw the polygon `corners`, and return whether any part of it is inside `image`."""
    if not (np.abs(corners) < 1e6).all() or (corners.max(0) < 0).any() or (corners.min(0) > image.shape[1::-1]).any():
        return False
    points = np.round((corners - 0.5) * 16).astype(np.int32)
    cv2.polylines(image, [points], True, color, thickness * max(1, image.shape[0] // 480), cv2.LINE_AA, shift=4)
    return True


def _draw_label(image: BgrImage, text: str, bottom_left: Float64Array, color: _BgrColor) -> None:
    font_scale = max(0.36, image.shape[0] / 1100)
    thickness = max(1, image.shape[0] // 540)
    (width, height), baseline = cv2.getTextSize(text, _FONT, font_scale, thickness)
    width += 6
    height += baseline + 4
    left = max(0, min(int(bottom_left[0]) - 1, image.shape[1] - width))
    top = max(0, int(bottom_left[1]) - height - 2)
    cv2.rectangle(image, (left, top), (left + width, top + height), color, cv2.FILLED)
    text_origin = left + 3, top + height - baseline - 1
    cv2.putText(image, text, text_origin, _FONT, font_scale, _TEXT_COLOR, thickness, cv2.LINE_AA)
