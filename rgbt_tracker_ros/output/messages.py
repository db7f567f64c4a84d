"""Construction of ROS 2 messages from results and sensor data, for topics and bags. It does not import ROS."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..cameras.calibration.camera_model import CameraInfo
from ..cameras.decoding.depth import DepthImage
from ..cameras.image import CameraImage, CompressedPayload, RawPayload
from ..core.clock import NANOSECONDS_PER_SECOND
from ..core.estimate import Status
from ..core.geometry import Box
from ..core.transform_buffer import Transform, TransformBuffer
from ..localization.lidar import LaserScan
from ..localization.state import RangeSource, State3D
from ..targets.result import Result, TargetState

_NAN_VECTOR = (math.nan,) * 3
_IDENTITY_QUATERNION = (0.0, 0.0, 0.0, 1.0)
_ANGULAR_VARIANCE = 1e6  # rad², since orientation is not estimated
_NAMED_ENCODINGS = {("uint8", 1): "mono8", ("uint8", 3): "bgr8", ("uint8", 4): "bgra8", ("uint16", 1): "mono16"}
_OPENCV_DEPTHS = {"uint8": "8U", "uint16": "16U", "int16": "16S", "float32": "32F", "float64": "64F"}
_TARGET_FRAME_PATTERN = re.compile(r"(?P<prefix>.*)target(?P<id>_\d+)?(_bearing)?")


class MessageFactory:
    """Creates messages from the classes that `get_type` returns for names such as `std_msgs/msg/Header`.

    For rosbags, `get_type` is `typestore.types.__getitem__`. `to_sequence` converts an array for a field of unbounded
    length. Every field is set, since rosbags has no defaults. Every number is cast, since rclpy aborts the process on
    an int or a NumPy float32 in a float field.
    """

    def __init__(self, get_type: Callable[[str], Any], to_sequence: Callable[[NDArray[Any]], Any] = np.asarray) -> None:
        self._get_type = get_type
        self._to_sequence = to_sequence

    def create_time(self, stamp_ns: int) -> Any:
        """Return `stamp_ns` as a `builtin_interfaces/Time`."""
        sec, nanosec = divmod(int(stamp_ns), NANOSECONDS_PER_SECOND)
        return self._get_type("builtin_interfaces/msg/Time")(sec=sec, nanosec=nanosec)

    def create_header(self, stamp_ns: int, frame_id: str) -> Any:
        """Return a `std_msgs/Header` with `stamp_ns` and `frame_id`."""
        return self._get_type("std_msgs/msg/Header")(stamp=self.create_time(stamp_ns), frame_id=frame_id)

    def create_vector(self, values: Iterable[float], type_name: str = "Vector3") -> Any:
        """Return `values` as the geometry_msgs type `type_name`: `Vector3`, `Point` or `Quaternion`."""
        return self._get_type(f"geometry_msgs/msg/{type_name}")(**dict(zip("xyzw", map(float, values), strict=False)))

    def create_detection(
        self, header: Any, id: int, box: Box, confidence: float = 1.0, state_3d: State3D | None = None
    ) -> Any:
        """Return a `Detection2D` with `header`, `id` and `box`. Its one result holds `confidence` and `state_3d`."""
        hypothesis = self._get_type("vision_msgs/msg/ObjectHypothesis")(class_id="target", score=float(confidence))
        pose = self._create_pose_with_covariance(state_3d)
        results = [self._get_type("vision_msgs/msg/ObjectHypothesisWithPose")(hypothesis=hypothesis, pose=pose)]
        bbox = self._create_bounding_box(box)
        return self._get_type("vision_msgs/msg/Detection2D")(header=header, results=results, bbox=bbox, id=str(id))

    def create_detections(self, result: Result, transforms: TransformBuffer | None = None) -> Any:
        """Return a `Detection2DArray` of the `TRACKING` targets of `result`, with poses in the camera's frame.

        `transforms` converts the poses from a fixed frame. They are NaN if the lookup fails.
        """
        header = self.create_header(result.stamp_ns, result.frame_id)
        targets = [target for target in result.targets if target.estimate.status is Status.TRACKING]
        states = _transform_to_camera_frame(targets, result, transforms or TransformBuffer())
        detections = [
            self.create_detection(header, target.id, target.estimate.box, target.estimate.confidence, state)
            for target, state in zip(targets, states, strict=True)
        ]
        return self._get_type("vision_msgs/msg/Detection2DArray")(header=header, detections=detections)

    def create_targets(self, result: Result) -> Any:
        """Return a `TargetStateArray` of all targets of `result`."""
        header = self.create_header(result.stamp_ns, result.frame_id)
        states = [self._create_target_state(header, target) for target in result.targets]
        return self._get_type("rgbt_tracker_ros/msg/TargetStateArray")(header=header, targets=states)

    def create_bearing(self, result: Result) -> Any | None:
        """Return a `Vector3Stamped` towards the primary target of `result`. None if it is lost or has no bearing."""
        for target in result.targets:
            if target.primary and target.bearing and target.estimate.status is not Status.LOST:
                header = self.create_header(result.stamp_ns, result.frame_id)
                return self._get_type("geometry_msgs/msg/Vector3Stamped")(
                    header=header, vector=self.create_vector(target.bearing.direction)
                )
        return None

    def create_pose(self, result: Result) -> Any | None:
        """Return a `PoseStamped` of the primary target of `result`. None if it has no position in a named frame."""
        for target in result.targets:
            if target.primary and (state_3d := target.state_3d) and state_3d.frame_id:
                header = self.create_header(result.stamp_ns, state_3d.frame_id)
                return self._get_type("geometry_msgs/msg/PoseStamped")(header=header, pose=self._create_pose(state_3d))
        return None

    def create_tf(self, transforms: Iterable[Transform]) -> Any:
        """Return `transforms` as a `TFMessage`."""
        return self._get_type("tf2_msgs/msg/TFMessage")(transforms=list(map(self._create_transform, transforms)))

    def create_image(self, image: CameraImage | DepthImage) -> Any:
        """Return `image` as a `CompressedImage` if its payload is compressed, and otherwise as an `Image`."""
        payload = image.payload
        if isinstance(payload, np.ndarray):
            payload = array_to_raw_image(payload)
            if isinstance(image, DepthImage) and payload.encoding == "mono16":
                payload = replace(payload, encoding="16UC1")
        header = self.create_header(image.stamp_ns, image.frame_id)
        data = self._to_sequence(np.frombuffer(payload.data, np.uint8))
        if isinstance(payload, CompressedPayload):
            image_format = _get_compressed_format(payload)
            return self._get_type("sensor_msgs/msg/CompressedImage")(header=header, format=image_format, data=data)
        return self._get_type("sensor_msgs/msg/Image")(
            header=header,
            height=int(payload.height),
            width=int(payload.width),
            encoding=payload.encoding,
            is_bigendian=int(payload.is_bigendian),
            step=int(payload.step),
            data=data,
        )

    def create_camera_info(self, info: CameraInfo) -> Any:
        """Return `info` as a `sensor_msgs/CameraInfo`, with any binning or region of interest already applied."""
        camera_model = info.camera_model
        matrix = camera_model.matrix if camera_model else np.zeros((3, 3))
        projection = info.rectified.matrix if info.rectified else matrix
        width, height = camera_model.size if camera_model else (0, 0)
        roi_type = self._get_type("sensor_msgs/msg/RegionOfInterest")
        return self._get_type("sensor_msgs/msg/CameraInfo")(
            header=self.create_header(info.stamp_ns, info.frame_id),
            height=int(height),
            width=int(width),
            distortion_model=camera_model.model if camera_model else "",
            d=self._to_sequence(np.array(camera_model.coefficients if camera_model else (), float)),
            k=matrix.ravel(),
            r=np.eye(3).ravel(),
            p=np.column_stack([projection, np.zeros(3)]).ravel(),
            binning_x=0,
            binning_y=0,
            roi=roi_type(x_offset=0, y_offset=0, height=0, width=0, do_rectify=False),
        )

    def create_scan(self, scan: LaserScan) -> Any:
        """Return `scan` as a `sensor_msgs/LaserScan` without intensities."""
        return self._get_type("sensor_msgs/msg/LaserScan")(
            header=self.create_header(scan.stamp_ns, scan.frame_id),
            angle_min=float(scan.angle_min),
            angle_max=float(scan.angle_min + scan.angle_increment * (len(scan.ranges) - 1)),
            angle_increment=float(scan.angle_increment),
            time_increment=float(scan.time_increment),
            scan_time=0.0,
            range_min=float(scan.range_min),
            range_max=float(scan.range_max),
            ranges=self._to_sequence(np.ascontiguousarray(scan.ranges, np.float32)),
            intensities=self._to_sequence(np.zeros(0, np.float32)),
        )

    def _create_target_state(self, header: Any, target: TargetState) -> Any:
        estimate = target.estimate
        bearing = target.bearing
        state_3d = target.state_3d
        return self._get_type("rgbt_tracker_ros/msg/TargetState")(
            header=header,
            id=int(target.id),
            primary=bool(target.primary),
            status=estimate.status.value,
            confidence=float(estimate.confidence),
            last_seen=self.create_time(target.last_seen_ns),
            box=self._create_bounding_box(estimate.box),
            pixel_velocity=np.array(estimate.velocity, float),
            rgb_weight=float(estimate.camera_weights["rgb"]),
            thermal_weight=float(estimate.camera_weights["thermal"]),
            bearing=self.create_vector(bearing.direction if bearing else _NAN_VECTOR),
            azimuth=bearing.azimuth if bearing else math.nan,
            elevation=bearing.elevation if bearing else math.nan,
            range_source=(state_3d.source if state_3d else RangeSource.NONE).value,
            range=float(state_3d.range) if state_3d else math.nan,
            pose_frame_id=state_3d.frame_id if state_3d else "",
            pose=self._create_pose_with_covariance(state_3d),
            twist=self._create_twist_with_covariance(state_3d),
        )

    def _create_pose(self, state_3d: State3D | None) -> Any:
        position = self.create_vector(state_3d.position if state_3d else _NAN_VECTOR, "Point")
        orientation = self.create_vector(_IDENTITY_QUATERNION, "Quaternion")
        return self._get_type("geometry_msgs/msg/Pose")(position=position, orientation=orientation)

    def _create_pose_with_covariance(self, state_3d: State3D | None) -> Any:
        covariance = _expand_covariance(state_3d.position_covariance if state_3d else None)
        return self._get_type("geometry_msgs/msg/PoseWithCovariance")(
            pose=self._create_pose(state_3d), covariance=covariance
        )

    def _create_twist_with_covariance(self, state_3d: State3D | None) -> Any:
        linear = self.create_vector(state_3d.velocity if state_3d else _NAN_VECTOR)
        twist = self._get_type("geometry_msgs/msg/Twist")(linear=linear, angular=self.create_vector(_NAN_VECTOR))
        covariance = _expand_covariance(state_3d.velocity_covariance if state_3d else None)
        return self._get_type("geometry_msgs/msg/TwistWithCovariance")(twist=twist, covariance=covariance)

    def _create_transform(self, transform: Transform) -> Any:
        rotation = self.create_vector(transform.rotation, "Quaternion")
        return self._get_type("geometry_msgs/msg/TransformStamped")(
            header=self.create_header(transform.stamp_ns, transform.parent),
            child_frame_id=transform.child,
            transform=self._get_type("geometry_msgs/msg/Transform")(
                translation=self.create_vector(transform.translation), rotation=rotation
            ),
        )

    def _create_bounding_box(self, box: Box) -> Any:
        x, y = box.centre.tolist()
        center = self._get_type("vision_msgs/msg/Pose2D")(
            position=self._get_type("vision_msgs/msg/Point2D")(x=x, y=y), theta=0.0
        )
        return self._get_type("vision_msgs/msg/BoundingBox2D")(
            center=center, size_x=float(box.width), size_y=float(box.height)
        )


def bounding_box_to_box(bbox: Any) -> Box:
    """Convert `bbox`, a `vision_msgs/BoundingBox2D`, to a `Box`."""
    return Box.from_center((bbox.center.position.x, bbox.center.position.y), (bbox.size_x, bbox.size_y))


def array_to_raw_image(pixels: NDArray[Any]) -> RawPayload:
    """Return `pixels`, which are gray or in OpenCV's channel order, as a raw image with the matching encoding."""
    height, width, channel_count = np.atleast_3d(pixels).shape
    dtype = pixels.dtype
    encoding = _NAMED_ENCODINGS.get((dtype.name, channel_count)) or f"{_OPENCV_DEPTHS[dtype.name]}C{channel_count}"
    data = np.ascontiguousarray(pixels, dtype.newbyteorder("<"))
    return RawPayload(encoding, width, height, width * channel_count * pixels.itemsize, data)


def create_target_transforms(result: Result, prefix: str = "") -> list[Transform]:
    """Return two transforms for each target of `result` that is not lost, whose frame names start with `prefix`.

    One frame is at the camera, with x along the bearing. The other is at the target's position.
    """
    transforms = []
    stamp_ns = result.stamp_ns
    for target in result.targets:
        if not result.frame_id or target.estimate.status is Status.LOST:
            continue
        for name in (f"{prefix}target_{target.id}", f"{prefix}target")[: 1 + target.primary]:
            if bearing := target.bearing:
                transforms.append(Transform(result.frame_id, f"{name}_bearing", (0, 0, 0), bearing.rotation, stamp_ns))
            if state := target.state_3d:
                transforms.append(
                    Transform(state.frame_id, name, tuple(state.position), _IDENTITY_QUATERNION, stamp_ns)
                )
    return transforms


def is_target_frame(name: str, prefix: str = "") -> bool:
    """Return whether a tracker publishes the TF frame `name`: it has `prefix`, or any prefix and a target id."""
    match = _TARGET_FRAME_PATTERN.fullmatch(name)
    return match is not None and (match["prefix"] == prefix.lstrip("/") or match["id"] is not None)


def _get_compressed_format(payload: CompressedPayload) -> str:
    """image_transport's subscribers convert an image to 8-bit color, unless its format names an encoding."""
    header = bytes(payload.data[:26])
    # These two bytes of a PNG header are the bit depth and the color type, which is 0 for gray.
    is_mono16 = header.startswith(b"\x89PNG") and header[24:] == bytes([16, 0])
    return "mono16; png compressed" if is_mono16 and ";" not in payload.format else payload.format


def _transform_to_camera_frame(
    targets: list[TargetState], result: Result, transforms: TransformBuffer
) -> list[State3D | None]:
    """Return the positions and covariances of `targets` in the camera's optical frame, at the stamp of `result`."""
    frame_id = next((target.state_3d.frame_id for target in targets if target.state_3d), result.frame_id)
    if frame_id == result.frame_id:
        return [target.state_3d for target in targets]
    for stamp_ns in (result.stamp_ns, None):
        try:
            matrix = transforms.lookup_transform(result.frame_id, frame_id, stamp_ns)
            break
        except LookupError:
            continue
    else:
        return [None] * len(targets)
    rotation = matrix[:3, :3]

    def transform_state(target: TargetState) -> State3D | None:
        if not (state := target.state_3d) or not target.bearing:
            return None
        if stamp_ns is None:
            # The latest transform is older than the image, and the camera may have rotated since. The bearing is exact.
            position = np.multiply(target.bearing.direction, state.range)
        else:
            position = rotation @ state.position + matrix[:3, 3]
        covariance = rotation @ state.position_covariance @ rotation.T
        return replace(state, frame_id=result.frame_id, position=position, position_covariance=covariance)

    return list(map(transform_state, targets))


def _expand_covariance(linear_covariance: NDArray[Any] | None) -> NDArray[Any]:
    """Return the flattened 6×6 covariance whose top left block is `linear_covariance`, or NaN if that is None."""
    if linear_covariance is None:
        return np.full(36, math.nan)
    covariance = np.eye(6) * _ANGULAR_VARIANCE
    covariance[:3, :3] = linear_covariance
    return covariance.ravel()
