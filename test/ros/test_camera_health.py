"""Frozen cameras and early stamps, against the real node. `test/pipeline` has the other cases."""

import time

import numpy as np
from bench import INITIAL_BOX, MESSAGES, SyntheticCameras, TrackerClient, get_stamp_ns

from rgbt_tracker_ros.cameras.image import CameraImage, RawPayload
from rgbt_tracker_ros.core.geometry import compute_iou
from rgbt_tracker_ros.msg import TargetState
from rgbt_tracker_ros.output.messages import bounding_box_to_box


class FreezingCameras(SyntheticCameras):
    """Each camera in `frozen` repeats its last image with new stamps."""

    def __init__(self, bench):
        super().__init__(bench)
        self.frozen = set()
        self._last_images = {}

    def render_image(self, camera):
        if camera not in self.frozen:
            self._last_images[camera] = super().render_image(camera)
        return self._last_images[camera]


def test_a_single_frozen_camera_gives_coasting_and_then_lost(bench):
    tracker = TrackerClient(bench, {"initial_box": INITIAL_BOX}).wait_until_active()
    cameras = FreezingCameras(bench)
    bench.wait_until(cameras.create_publisher("rgb").get_subscription_count)
    cameras.assert_target_is_tracked(tracker, 10)
    cameras.frozen = {"rgb"}
    frozen_ns = cameras.publish_images()
    cameras.wait_until(lambda: tracker.target_arrays[-1].targets[0].status == TargetState.LOST)
    later_statuses = [
        state.targets[0].status for state in tracker.target_arrays if get_stamp_ns(state) > frozen_ns + 0.4e9
    ]
    assert set(later_statuses) == {TargetState.COASTING, TargetState.LOST}
    cameras.wait_until(lambda: "frozen" in tracker.get_diagnostic_status("rgb camera").get("message", ""))
    cameras.frozen = set()
    assert cameras.assert_target_is_tracked(tracker)[-1].id == "1"


def test_a_target_that_starts_while_the_shutter_is_closed_starts_on_rgb_and_thermal_joins_later(bench):
    tracker = TrackerClient(bench).wait_until_active()
    cameras = FreezingCameras(bench).create_both_publishers()
    cameras.is_moving = True
    cameras.wait_until(lambda: len(tracker.detection_arrays) > 5)
    cameras.frozen = {"thermal"}
    for _ in range(30):
        cameras.publish_images()
    cameras.is_moving = False
    cameras.publish_images(pause=0.1)
    assert tracker.start_target(cameras.box, cameras).success
    cameras.assert_target_is_tracked(tracker, 10)
    assert tracker.target_arrays[-1].targets[0].thermal_weight == 0
    cameras.frozen = set()
    cameras.wait_until(lambda: tracker.target_arrays[-1].targets[0].thermal_weight > 0.1)
    cameras.assert_target_is_tracked(tracker)


def test_a_stacked_thermal_frame_with_usb_cams_early_stamps_is_fused(bench):
    tracker = TrackerClient(
        bench, {"initial_box": INITIAL_BOX, "registration.homography": np.eye(3).ravel().tolist()}
    ).wait_until_active()
    cameras = SyntheticCameras(bench).create_both_publishers()
    cameras.is_moving = True

    def publish_images():
        cameras.phase += cameras.is_moving
        thermal = cameras.render_image("thermal")[:192, :256]
        counts = thermal.astype("<u2") * 4 + 290 * 64
        stacked = np.vstack([np.dstack([thermal, np.full_like(thermal, 128)]), counts[..., None].view(np.uint8)])
        rgb = cameras.render_image("rgb")
        payloads = {
            "rgb": (0.6, RawPayload("bgr8", 320, 240, 960, rgb.tobytes())),
            "thermal": (0.25, RawPayload("yuv422_yuy2", 256, 384, 512, stacked.tobytes())),
        }
        for camera, (stamp_lead, payload) in payloads.items():
            image = CameraImage(camera, time.time_ns() - round(stamp_lead * 1e9), payload, f"{camera}_frame")
            cameras.publishers[camera][1].publish(MESSAGES.create_image(image))
        bench.spin_for(1 / 30)

    # The target's motion shows the skew between the cameras. Nothing shows the 0.25 s that both have in common.
    [line] = bench.wait_until(lambda: tracker.process.find_log_lines("trail its arrivals"), on_poll=publish_images)
    assert "rgb/image_raw" in line
    cameras.is_moving = False
    corrected_ns = time.time_ns()
    bench.wait_until(
        lambda: tracker.target_arrays and get_stamp_ns(tracker.target_arrays[-1]) > corrected_ns + 5e8,
        on_poll=publish_images,
    )
    bench.wait_until(lambda: tracker.target_arrays[-1].targets[0].thermal_weight > 0.1, on_poll=publish_images)
    assert compute_iou(tuple(bounding_box_to_box(tracker.detections[-1].bbox)), tuple(cameras.box)) > 0.7
    last_state = tracker.target_arrays[-1]
    assert time.time_ns() - get_stamp_ns(last_state) < 0.5e9
