"""Third-party single-camera trackers, adapted to `Frame` and `Estimate`."""

from __future__ import annotations

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ..core.errors import InputError
from ..core.estimate import Estimate, Status
from ..core.frame import Camera, Frame
from ..core.geometry import Box
from ..output.drawing import BgrImage, to_display_image
from ..recordings.files import to_opencv_path
from .nanotrack import NanoTrack3, is_version_3

BASELINES = ("csrt", "nano")
_MAX_ALIGNMENT_ERROR_PX = 2.0
_VERSION_3_HINT = "NanoTrack v3's files need ONNX Runtime: pip install onnxruntime"


class BaselineTracker:
    """The baseline `name`. It gets the mean of the two images if they are aligned, else that of `reference_camera`.

    `nano_models` are the paths of NanoTrack's backbone and head.
    """

    def __init__(self, name: str, reference_camera: Camera, nano_models: tuple[Path, ...]) -> None:
        self._tracker = _create_csrt() if name == "csrt" else _create_nanotrack(nano_models)
        self._name = name
        self._reference_camera = reference_camera
        self._box = Box(0, 0, 0, 0)

    def start(self, frame: Frame, box: Box) -> Estimate:
        """Start on `box` in `frame`. Raises `InputError` if the baseline rejects it."""
        if (image := self._prepare_image(frame)) is None:
            raise InputError(f"{self._name} needs an image of the {self._reference_camera} camera to start on")
        box.validate((image.shape[1], image.shape[0]))
        self._box = box
        # OpenCV's trackers accept only integer coordinates.
        coordinates = tuple(box) if isinstance(self._tracker, NanoTrack3) else tuple(map(round, box))
        try:
            self._tracker.init(image, coordinates)
        except cv2.error as error:
            raise InputError(f"{self._name} cannot start on {box}: {error.err}") from None
        return self._build_estimate(True)

    def time_update(self, frame: Frame) -> tuple[Estimate, float]:
        """Return the estimate in `frame`, and the CPU seconds of the baseline's own `update`."""
        image = self._prepare_image(frame)
        is_found, box = False, None
        start_time = time.thread_time()
        if image is not None:
            with suppress(cv2.error):  # OpenCV's trackers raise it once their box has left the image.
                is_found, box = self._tracker.update(image)
        cpu_seconds = time.thread_time() - start_time
        if box is not None and (is_found or isinstance(self._tracker, NanoTrack3)):
            self._box = Box(*map(float, box))
        return self._build_estimate(is_found), cpu_seconds

    def _prepare_image(self, frame: Frame) -> BgrImage | None:
        if frame.rgb is not None and frame.thermal is not None and _is_aligned(frame):
            return cv2.addWeighted(to_display_image(frame.rgb), 0.5, to_display_image(frame.thermal), 0.5, 0)
        image = getattr(frame, self._reference_camera)
        return None if image is None else to_display_image(image)

    def _build_estimate(self, is_found: bool) -> Estimate:
        status = Status.TRACKING if is_found else Status.LOST
        return Estimate(self._box, status, float(is_found), (np.nan, np.nan), {"rgb": 0.0, "thermal": 0.0})


def has_csrt() -> bool:
    """Return whether OpenCV was built with its contrib modules, which contain CSRT."""
    return hasattr(cv2, "TrackerCSRT_create")


def _create_csrt() -> Any:
    if not has_csrt():
        raise InputError("csrt needs OpenCV's contrib modules: replace OpenCV with opencv-contrib-python-headless")
    return cv2.TrackerCSRT_create()


def _create_nanotrack(model_paths: tuple[Path, ...]) -> Any:
    """Return version 3 on ONNX Runtime or version 2 on OpenCV, whichever `model_paths` contain."""
    if not model_paths:
        raise InputError("nano needs NanoTrack's two ONNX files: specify --nano-models BACKBONE HEAD")
    for path in model_paths:
        if not path.is_file():
            raise FileNotFoundError(f"{path} does not exist")
    with suppress(ImportError):
        if is_version_3(*model_paths):
            return NanoTrack3(*model_paths)
    if not hasattr(cv2, "TrackerNano_create"):
        raise InputError(f"nano needs OpenCV 4.7 or later for v2, and this is {cv2.__version__}. {_VERSION_3_HINT}")
    parameters = cv2.TrackerNano_Params()
    parameters.backbone, parameters.neckhead = map(to_opencv_path, model_paths)
    try:
        tracker = cv2.TrackerNano_create(parameters)
        # OpenCV also loads the wrong files. It fails only in `update`, where that would look like a lost target.
        black_image = np.zeros((64, 64, 3), np.uint8)
        tracker.init(black_image, (24, 24, 16, 16))
        tracker.update(black_image)
    except cv2.error:
        cause = f"{model_paths[0]} and {model_paths[1]} are not NanoTrack v2's backbone and head, in that order"
        raise InputError(f"{cause}. {_VERSION_3_HINT}") from None
    return tracker


def _is_aligned(frame: Frame) -> bool:
    assert frame.rgb is not None and frame.thermal is not None
    if frame.rgb.shape[:2] != frame.thermal.shape[:2]:
        return False
    if (transform := frame.mapping) is None:
        return True
    points = np.array([[1, 1], [3, 1], [1, 3], [3, 3]]) / 4 * frame.rgb.shape[1::-1]
    return bool((np.abs(transform.to_rgb(points) - points) <= _MAX_ALIGNMENT_ERROR_PX).all())
