"""A scene as a recording: images, depth, scans, calibration and TF, in the order in which a robot publishes them."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from ...cameras.calibration.camera_model import CameraInfo, CameraModel
from ...cameras.decoding.depth import DepthImage
from ...cameras.image import CameraImage, Sensor
from ...core.clock import NANOSECONDS_PER_SECOND
from ...core.errors import InputError
from ...core.frame import CAMERAS
from ...core.geometry import Float64Array
from ...core.transform_buffer import Transform
from ..ground_truth import Benchmark, GroundTruth, Stamps
from ..recording import (
    DISABLED,
    FIRST_STAMP_NS,
    RecordedMessage,
    Recording,
    RecordingOptions,
    generate_stamps,
    get_optical_frame_id,
)
from .renderer import BaseTrajectory, Renderer
from .scene_description import KeyframeInterpolator, Scene, SceneCamera, SceneLidar, create_pose
from .scenes import SCENES

WORLD_FRAME = "odom"
_BASE_FRAME = "base_link"
_LIDAR_FRAME = "laser"
_GROUND_TRUTH_FRAME = "ground_truth"  # at the center of the labeled target


class SyntheticRecording(Recording):
    """The sensor data of `scene`, from the stamp `FIRST_STAMP_NS` on. A fully occluded target has no label.

    `source` can disable sensors. `base` controls the base, as in `Renderer`. Messages are rendered lazily, so `base`
    can depend on those that the iterator has already yielded.
    """

    def __init__(
        self, scene: Scene, source: RecordingOptions | None = None, base: BaseTrajectory | None = None
    ) -> None:
        source = source or RecordingOptions("synthetic")
        cameras = [camera for camera in CAMERAS if source.get_camera_option(camera) != DISABLED]
        if not cameras or {source.rgb, source.thermal, source.depth, source.scan} - {None, DISABLED}:
            raise InputError(
                f"a synthetic scene has its own sensors: --rgb, --thermal, --depth and --scan accept only {DISABLED}, "
                "and at least one camera must remain"
            )
        self.scene = scene
        self.renderer = Renderer(scene, base)
        self.has_depth = scene.depth is not None and source.depth != DISABLED
        self.has_scan = scene.lidar is not None and source.scan != DISABLED
        sensors: list[Sensor] = ["depth", *cameras] if self.has_depth else [*cameras]
        self._stamps = {sensor: _compute_stamps(scene.get_camera(sensor), scene.duration) for sensor in sensors}
        super().__init__(source, {camera: len(self._stamps[camera]) for camera in cameras}, ())

    @classmethod
    def from_location(cls, source: RecordingOptions) -> SyntheticRecording:
        """Open the predefined scene at `source.location`, which has the form `synthetic[:SCENE][:SEED]`."""
        _, *parts = str(source.location).split(":")
        seed = int(parts.pop()) if parts and parts[-1].isdecimal() else 0
        if (name := ":".join(parts) or "default") not in SCENES:
            raise InputError(f"{name!r} is neither a seed nor one of the synthetic scenes: {', '.join(SCENES)}")
        return cls(SCENES[name](seed), source)

    def __iter__(self) -> Iterator[RecordedMessage]:
        mounts = {self._get_frame_id(sensor): self.scene.get_camera(sensor).mount for sensor in self._stamps}
        # Scans and depth images come first, so that they are buffered when images with the same stamp are tracked.
        streams: dict[Any, Stamps] = {}
        if self.has_scan and (lidar := self.scene.lidar):
            mounts[_LIDAR_FRAME] = lidar.mount
            streams["scan"] = _compute_stamps(lidar, self.scene.duration)
        streams.update(self._stamps)
        for frame_id, mount in mounts.items():
            yield RecordedMessage(
                FIRST_STAMP_NS, _create_transform(_BASE_FRAME, frame_id, mount, FIRST_STAMP_NS, static=True)
            )
        events = ([(stamp_ns, sensor) for stamp_ns in stamps.tolist()] for sensor, stamps in streams.items())
        previous_ns = None
        for stamp_ns, sensor in heapq.merge(*events, key=lambda event: event[0]):
            messages = self._create_dynamic_transforms(stamp_ns) if stamp_ns != previous_ns else []
            previous_ns = stamp_ns
            for message in [*messages, *self._render_messages(sensor, stamp_ns)]:
                yield RecordedMessage(stamp_ns, message)

    def get_frame_stamps(self) -> Stamps:
        return self._stamps[self.reference]

    def _read_ground_truth(self) -> GroundTruth | None:
        if not self.scene.targets:
            return None
        times = [stamp_to_scene_time(stamp_ns) for stamp_ns in self.get_frame_stamps().tolist()]
        ground_truths = [self.renderer.truth(seconds, camera=self.reference) for seconds in times]
        boxes = np.array(
            [tuple(truth.box) if truth.box and truth.visible > 0 else [np.nan] * 4 for truth in ground_truths]
        )
        light = KeyframeInterpolator(self.scene.light)
        thermal_contrast = KeyframeInterpolator(self.scene.thermal_contrast)
        attributes = {
            "occlusion": np.array([0 < truth.visible < 0.9 for truth in ground_truths]),
            "darkness": np.array([light(seconds)[0] < 0.2 for seconds in times]),
            "thermal_crossover": np.array([thermal_contrast(seconds)[0] < 0.2 for seconds in times]),
        }
        attributes = {name: mask for name, mask in attributes.items() if mask.any()}
        return GroundTruth(self.get_frame_stamps(), boxes, None, attributes, self.options.benchmark or Benchmark.PLAIN)

    def _create_dynamic_transforms(self, stamp_ns: int) -> list[Any]:
        seconds = stamp_to_scene_time(stamp_ns)
        poses = {_BASE_FRAME: self.renderer.base_pose(seconds)}
        if self.scene.targets:
            poses[_GROUND_TRUTH_FRAME] = create_pose(np.eye(3), self.renderer.position(seconds))
        return [_create_transform(WORLD_FRAME, child, pose, stamp_ns, static=False) for child, pose in poses.items()]

    def _render_messages(self, sensor: Any, stamp_ns: int) -> list[Any]:
        seconds = stamp_to_scene_time(stamp_ns)
        if sensor == "scan":
            return [replace(self.renderer.scan(seconds), stamp_ns=stamp_ns, frame_id=_LIDAR_FRAME)]
        frame_id = self._get_frame_id(sensor)
        camera = self.scene.get_camera(sensor)
        info = CameraInfo(sensor, CameraModel.from_field_of_view(camera.size, camera.field_of_view), frame_id, stamp_ns)
        if sensor == "depth":
            return [info, DepthImage(stamp_ns, self.renderer.depth(seconds), frame_id)]
        return [info, CameraImage(sensor, stamp_ns, self.renderer.image(sensor, seconds), frame_id)]

    def _get_frame_id(self, sensor: Sensor) -> str:
        is_aligned_depth = sensor == "depth" and not (self.scene.depth and self.scene.depth.camera)
        return get_optical_frame_id("rgb" if is_aligned_depth else sensor)


def stamp_to_scene_time(stamp_ns: int) -> float:
    """Convert a message's `stamp_ns` to seconds from the scene's start."""
    return (stamp_ns - FIRST_STAMP_NS) / NANOSECONDS_PER_SECOND


def _compute_stamps(sensor: SceneCamera | SceneLidar, duration: float) -> Stamps:
    return generate_stamps(math.ceil((duration - sensor.delay) * sensor.rate - 1e-9), sensor.rate, sensor.delay)


def _create_transform(parent: str, child: str, pose: Float64Array, stamp_ns: int, *, static: bool) -> Transform:
    rotation = Rotation.from_matrix(pose[:3, :3]).as_quat()
    return Transform(parent, child, tuple(pose[:3, 3].tolist()), tuple(rotation.tolist()), stamp_ns, static)
