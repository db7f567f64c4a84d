"""The file that `rgbt-tracker register` writes, and Kalibr's camera chains."""

from __future__ import annotations

import os
import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ..cameras.calibration.camera_model import CameraModel
from ..cameras.calibration.registration import HomographyCalibration, StereoCalibration
from ..cameras.image import Size
from ..cameras.settings import RegistrationSettings
from ..core.errors import InputError, prefix_input_errors
from ..core.frame import CAMERAS, Camera, Homography
from ..core.geometry import Float64Array
from .yaml_files import read_limited_bytes, translate_yaml_errors

FORMAT = "rgbt_tracker_registration"
VERSION = 1
"""Incremented only when an older release would misread the file. Unknown keys are ignored."""
MAX_FILE_BYTES = 100_000

_THERMAL_TOPIC = re.compile(r"therm|boson|lepton|lwir|seek|optris|(?<![a-z])(t?ir|tau2?)(?![a-z])", re.IGNORECASE)
_OPENCV_DIRECTIVE = b"%YAML:1.0"
"""OpenCV, and so OpenVINS, starts a file with this, which is not valid YAML."""
_KALIBR_MODELS = {"radtan": "plumb_bob", "none": "plumb_bob", "equidistant": "equidistant", "equi": "equidistant"}

_Section = dict[str, Any]


class _StringLoader(yaml.BaseLoader):
    """Loads every scalar as a string, as YAML 1.1 would load 1e-5, and rejects duplicate keys."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        # Of two concatenated files, PyYAML would silently keep the second.
        key_counts = Counter(key.value for key, _ in node.value if isinstance(key.value, str))
        if duplicates := [key for key, count in key_counts.items() if count > 1]:
            raise InputError(f"{duplicates[0]} is given twice")
        return super().construct_mapping(node, deep)


def write_registration(path: Path, registration: HomographyCalibration, method: str) -> None:
    """Write `registration` to `path`, for `registration.file`. `method` describes how it was estimated."""
    content = {
        "format": FORMAT,
        "version": VERSION,
        "method": method,
        **{f"{camera}_size": [int(side) for side in registration.sizes[camera]] for camera in CAMERAS},
        "thermal_to_rgb": (registration.matrix / registration.matrix[2, 2]).tolist(),
    }
    heading = "# Give this file as registration.file. Points are in pixels; the top left pixel's centre is 0, 0.\n"
    path.write_text(heading + yaml.safe_dump(content, sort_keys=False, default_flow_style=None), encoding="utf-8")


def is_registration_file(path: Path) -> bool:
    """Return whether `write_registration`, of any release, wrote the file `path`."""
    with path.open("rb") as file:
        return FORMAT.encode() in file.read(1000)


def load_calibration(settings: RegistrationSettings) -> HomographyCalibration | StereoCalibration | None:
    """Return the calibration from the homography or the file in `settings`, or None if there is neither.

    Raises `OSError` for an unreadable file, and `InputError` for an invalid one.
    """
    if not settings.file:
        return HomographyCalibration(np.reshape(settings.homography, (3, 3)), {}) if settings.homography else None
    path = os.path.expanduser(settings.file)
    data = read_limited_bytes(path, MAX_FILE_BYTES)
    with translate_yaml_errors(path):
        content = yaml.load(data.replace(_OPENCV_DIRECTIVE, b""), _StringLoader)
    with prefix_input_errors(path):
        if isinstance(content, dict) and content.get("format") == FORMAT:
            return _parse_homography_file(content)
        if isinstance(content, dict) and "cam0" in content:
            return _parse_kalibr_chain(content, settings)
        raise InputError("it is neither from `rgbt-tracker register` nor a Kalibr camera chain")


def _parse_numbers(section: _Section, key: str, shape: tuple[int, ...]) -> Float64Array:
    """Return `section[key]` as a finite array of `shape`, in which -1 matches any length."""
    if key not in section:
        raise InputError(f"{key} is missing")
    try:
        return np.asarray_chkfinite(_convert_nested_list(section[key], shape), float)
    except (TypeError, ValueError):
        count = " rows of ".join(str(length) if length > 0 else "a list of" for length in shape)
        raise InputError(f"{key} must be {count} finite numbers" if shape else f"{key} must be a number") from None


def _convert_nested_list(value: Any, shape: tuple[int, ...]) -> Any:
    # NumPy's own conversion would expand nested YAML aliases without bound before the shape could be checked.
    if not shape:
        return float(value)
    if not isinstance(value, list) or shape[0] not in (-1, len(value)):
        raise TypeError
    return [_convert_nested_list(item, shape[1:]) for item in value]


def _parse_size(section: _Section, key: str) -> Size:
    width, height = _parse_numbers(section, key, (2,))
    if min(width, height) < 1 or width % 1 or height % 1:
        raise InputError(f"{key} must be a width and a height in whole pixels")
    return int(width), int(height)


def _parse_homography_file(content: _Section) -> HomographyCalibration:
    if not 1 <= (version := float(_parse_numbers(content, "version", ()))) <= VERSION:
        raise InputError(f"it has version {version:g}, and this release reads up to version {VERSION}")
    matrix = Homography(_parse_numbers(content, "thermal_to_rgb", (3, 3))).matrix
    return HomographyCalibration(matrix, {camera: _parse_size(content, f"{camera}_size") for camera in CAMERAS})


def _parse_kalibr_chain(content: _Section, settings: RegistrationSettings) -> StereoCalibration:
    chain: dict[str, _Section] = {}
    while isinstance(section := content.get(name := f"cam{len(chain)}"), dict):
        chain[name] = section
    if len(chain) < 2:
        raise InputError("the chain has only one camera, and a registration needs two; calibrate both together")
    cameras = _identify_cameras(chain, settings)
    # A chain that was calibrated against an IMU may give each camera's pose relative to the IMU only.
    is_linked = all("T_cn_cnm1" in section for section in list(chain.values())[1:])
    uses_imu = not is_linked and any("T_cam_imu" in section or "T_imu_cam" in section for section in chain.values())
    models = {}
    poses = {}
    chain_pose = np.eye(4)
    for name, section in chain.items():
        with prefix_input_errors(name):
            if name != "cam0" and not uses_imu:
                chain_pose = _parse_pose(section, "T_cn_cnm1") @ chain_pose
            if camera := cameras.get(name):
                models[camera] = _parse_camera_model(section)
                poses[camera] = _parse_imu_pose(section) if uses_imu else chain_pose
    return StereoCalibration(models, poses["rgb"] @ np.linalg.inv(poses["thermal"]))


def _identify_cameras(chain: dict[str, _Section], settings: RegistrationSettings) -> dict[str, Camera]:
    """Return the camera of two sections of `chain`, by name: from `settings`, by elimination, or from the topics."""
    topics = {name: topic if isinstance(topic := chain[name].get("rostopic"), str) else "" for name in chain}
    thermal = [settings.kalibr_thermal]
    if not settings.kalibr_thermal:
        thermal = [name for name in chain if name != settings.kalibr_rgb]
        thermal = thermal if len(thermal) == 1 else [name for name in thermal if _THERMAL_TOPIC.search(topics[name])]
    rgb = [settings.kalibr_rgb] if settings.kalibr_rgb else [name for name in chain if name not in thermal]
    if len(rgb) != 1 or len(thermal) != 1 or len({*rgb, *thermal} & chain.keys()) != 2:
        choices = ", ".join(f"{name} ({' '.join(topic.split()) or 'no topic'})" for name, topic in topics.items())
        raise InputError(f"set registration.kalibr_rgb and registration.kalibr_thermal to two of: {choices}")
    return {rgb[0]: "rgb", thermal[0]: "thermal"}


def _parse_imu_pose(section: _Section) -> Float64Array:
    """Return the matrix that maps points from the IMU's frame to the camera's. OpenVINS may store its inverse."""
    if "T_imu_cam" in section and "T_cam_imu" not in section:
        return np.linalg.inv(_parse_pose(section, "T_imu_cam"))
    return _parse_pose(section, "T_cam_imu")


def _parse_pose(section: _Section, key: str) -> Float64Array:
    """Return the rigid 4×4 transform `section[key]`, which is a list of rows or an `!!opencv-matrix`."""
    if isinstance(matrix := section.get(key), dict):
        pose = _parse_numbers({key: matrix.get("data")}, key, (16,)).reshape(4, 4)
    else:
        pose = _parse_numbers(section, key, (4, 4))
    rotation = pose[:3, :3]
    is_orthogonal = np.abs(rotation).max() < 2 and np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-2)
    if not is_orthogonal or np.linalg.det(rotation) < 0 or any(pose[3] != [0, 0, 0, 1]):
        raise InputError(f"{key} is not a rotation and a translation")
    return pose


def _parse_camera_model(section: _Section) -> CameraModel:
    projection = section.get("camera_model")
    distortion = section.get("distortion_model")
    if projection != "pinhole" or not isinstance(distortion, str) or distortion not in _KALIBR_MODELS:
        names = " and ".join(repr(name) if isinstance(name, str) else "nothing" for name in (projection, distortion))
        raise InputError(f"camera_model must be pinhole, and distortion_model radtan, equidistant or none, not {names}")
    fx, fy, cx, cy = _parse_numbers(section, "intrinsics", (4,)).tolist()
    coefficients = () if distortion == "none" else tuple(_parse_numbers(section, "distortion_coeffs", (-1,)).tolist())
    return CameraModel(_parse_size(section, "resolution"), (fx, fy), (cx, cy), _KALIBR_MODELS[distortion], coefficients)
