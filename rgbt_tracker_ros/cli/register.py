"""`rgbt-tracker register`."""

from __future__ import annotations

import argparse
import itertools
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, PngImagePlugin

from ..cameras.image import CameraImage, Size
from ..config.registration_file import is_registration_file, write_registration
from ..config.schema import Settings
from ..core.errors import InputError
from ..core.frame import CAMERAS, Camera
from ..core.geometry import Float64Array
from ..output.drawing import BgrImage, to_display_image
from ..recordings import Recording, open_recording_from_options
from ..recordings.atomic_output import SIGNATURE, AtomicFileWriter, validate_output_path
from ..recordings.runner import RunOptions
from ..recordings.target_paths import track_target_path
from ..registration import (
    RegistrationResult,
    Sample,
    estimate_from_images,
    estimate_from_points,
    estimate_from_target,
    find_single_moving_target,
    sample_pairs,
)
from ..registration.from_target import TargetTrajectory, has_plain_background
from ..registration.tiles import compute_magnification
from .arguments import add_settings_arguments, add_source_arguments, parse_settings, parse_source
from .progress import show_image_progress, show_progress
from .run_arguments import add_box_argument, parse_single_box

_OVERLAY_SIDE_PX = 800
_EDGE_COLOR = (0, 140, 255)
_CHECKERBOARD_SQUARE_COUNT = 8
_FAILURE_HINT = (
    "If the scene has no texture, like the sky, track one moving target in both cameras with --box and --thermal-box. "
    "Otherwise record a lit scene in which a person walks across the whole image, or specify point pairs with --point"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add_source_arguments(parser)
    parser.add_argument("--output", type=Path, metavar="FILE.yaml", required=True, help="for registration.file")
    help_text = "an image for checking the result (default: beside the output)"
    parser.add_argument("--overlay", type=Path, metavar="FILE.png", help=help_text)
    help_text = "one point in RGB pixels, then in thermal pixels; four or more replace the search"
    parser.add_argument("--point", action="append", type=_parse_point_pair, metavar="X,Y,X,Y", help=help_text)
    for option, camera in (("--box", "RGB"), ("--thermal-box", "thermal")):
        help_text = f"a moving target in the first {camera} image, or in @FRAME; its trajectory replaces the search"
        add_box_argument(parser, help_text, option, "X,Y,W,H[@FRAME]")
    add_settings_arguments(parser)


def run_command(arguments: argparse.Namespace) -> int:
    """Estimate and write the registration of the recording in `arguments`, and return the exit status."""
    settings = parse_settings(arguments)
    recording = open_recording_from_options(parse_source(arguments, arguments.source))
    if len(recording.cameras) < 2:
        raise InputError(f"{recording.name} has only the {recording.cameras[0]} camera, and registration needs both")
    boxes = parse_single_box(arguments.box) + parse_single_box(arguments.thermal_box, "--thermal-box")
    if len(boxes) == 1 or (boxes and arguments.point):
        raise InputError("--box and --thermal-box require each other, and cannot be combined with --point")
    output_path = arguments.output
    input_paths = (*recording.paths, *filter(None, [arguments.config]))
    validate_output_path(output_path, input_paths)
    overlay_path = arguments.overlay or output_path.with_suffix(".png")
    if overlay_path.suffix.lower() != ".png" or overlay_path.resolve() == output_path.resolve():
        raise InputError(f"--overlay must end in .png and differ from --output, but is {overlay_path}")
    validate_output_path(overlay_path, input_paths)
    if output_path.is_file() and output_path.stat().st_size and not is_registration_file(output_path):
        raise InputError(f"{output_path} is not a registration, and will not be overwritten; choose another name")

    messages = show_image_progress(recording, recording)
    samples = sample_pairs(((time, item) for time, item in messages if isinstance(item, CameraImage)), settings.pairing)
    if arguments.point:
        rgb_points, thermal_points = np.hsplit(np.array(arguments.point), 2)
        result = estimate_from_points({"rgb": rgb_points, "thermal": thermal_points}, _get_image_sizes(samples))
    elif boxes:
        options = [RunOptions(box, 0, min_frame_index=frame_index or 0) for box, frame_index, _ in boxes]
        paths = _track_paths(recording, settings, dict(zip(CAMERAS, options, strict=True)))
        result = estimate_from_target(paths, _get_image_sizes(samples), is_user_selected=True)
    else:
        result = _search_registration(recording, settings, samples)

    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Software", SIGNATURE)
    best_sample = max(samples, key=lambda sample: sample["rgb"].grey.std() * sample["thermal"].grey.std())
    overlay = Image.fromarray(_draw_overlay(best_sample, result.registration.matrix)[..., ::-1])
    with AtomicFileWriter() as writer:
        overlay.save(writer.add(overlay_path), "PNG", pnginfo=metadata)
        write_registration(writer.add(output_path), result.registration, result.description)
    print(f"{recording.name}: registered, {result.description}.")
    print(f"Check that the edges align in {overlay_path}, then set registration.file to {output_path.resolve()}")
    return 0


def _search_registration(recording: Recording, settings: Settings, samples: list[Sample]) -> RegistrationResult:
    """Prefer edges, which cover the whole image. In a textureless scene, a moving target's path is more accurate."""
    is_textureless = has_plain_background(samples)
    if is_textureless and (result := _estimate_from_moving_target(recording, settings, samples)):
        return result
    try:
        with closing(show_progress(itertools.count(), None, "scale")) as counter:
            return estimate_from_images(samples, lambda: next(counter))
    except InputError as error:
        if not is_textureless and (result := _estimate_from_moving_target(recording, settings, samples)):
            return result
        raise InputError(f"{error}. {_FAILURE_HINT}") from None


def _estimate_from_moving_target(
    recording: Recording, settings: Settings, samples: list[Sample]
) -> RegistrationResult | None:
    if detections := find_single_moving_target(samples):
        options = {camera: RunOptions(box, stamp_ns) for camera, (stamp_ns, box) in detections.items()}
        with suppress(InputError):
            paths = _track_paths(recording, settings, options)
            return estimate_from_target(paths, _get_image_sizes(samples), is_user_selected=False)
    return None


def _track_paths(
    recording: Recording, settings: Settings, options_by_camera: dict[Camera, RunOptions]
) -> dict[Camera, TargetTrajectory]:
    paths = {}
    for camera, options in options_by_camera.items():
        camera_recording = open_recording_from_options(replace(recording.options, reference=camera))
        messages = show_image_progress(options.read_messages(camera_recording), camera_recording)
        paths[camera] = track_target_path(camera_recording, settings, options, messages)
    return paths


def _get_image_sizes(samples: list[Sample]) -> dict[Camera, Size]:
    return {camera: samples[0][camera].size for camera in CAMERAS}


def _parse_point_pair(text: str) -> tuple[float, ...]:
    try:
        rgb_x, rgb_y, thermal_x, thermal_y = map(float, text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected RGB_X,RGB_Y,THERMAL_X,THERMAL_Y, not {text!r}") from None
    return rgb_x, rgb_y, thermal_x, thermal_y


def _draw_overlay(sample: Sample, thermal_to_rgb: Float64Array) -> BgrImage:
    """Return the thermal image's edges drawn on the RGB image, beside a checkerboard of the two images."""
    rgb_scale = _OVERLAY_SIDE_PX / max(sample["rgb"].size)
    thermal_scale = min(rgb_scale * compute_magnification(sample, thermal_to_rgb), 1)
    rgb_gray, rgb_scaling = sample["rgb"].resize_image(rgb_scale, rgb_scale)
    thermal_gray, thermal_scaling = sample["thermal"].resize_image(thermal_scale, thermal_scale)
    warp = rgb_scaling @ thermal_to_rgb @ np.linalg.inv(thermal_scaling)
    size = rgb_gray.shape[::-1]
    rgb = to_display_image(rgb_gray)
    thermal = cv2.warpPerspective(
        to_display_image(thermal_gray), warp, size, None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE
    )
    has_thermal = cv2.warpPerspective(np.ones(thermal_gray.shape, np.uint8), warp, size, None, cv2.INTER_NEAREST) > 0
    blurred = cv2.GaussianBlur(thermal[..., 0], (0, 0), 1.5)
    edge_threshold = float(np.percentile(np.abs(cv2.spatialGradient(blurred)).sum(0), 93))
    edge_image = rgb.copy()
    edge_image[has_thermal & (cv2.Canny(blurred, edge_threshold / 2, edge_threshold) > 0)] = _EDGE_COLOR
    rows, columns = np.indices(rgb_gray.shape) * _CHECKERBOARD_SQUARE_COUNT // max(size)
    checkerboard = np.where((has_thermal & ((rows + columns) % 2 == 1))[..., None], thermal * [0.5, 0.8, 1], rgb)
    return np.hstack([edge_image, checkerboard.astype(np.uint8)])
