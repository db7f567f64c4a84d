"""An unattended mission, and an operator's clicks, against the real node."""

import runpy
from pathlib import Path

from bench import INITIAL_BOX, MESSAGES, SyntheticCameras, TrackerClient
from geometry_msgs.msg import Point
from sensor_msgs.msg import CompressedImage
from vision_msgs.msg import Detection2DArray

from rgbt_tracker_ros.core.geometry import Box, compute_iou
from rgbt_tracker_ros.output.messages import bounding_box_to_box


def test_a_base_follows_the_leader_from_no_box_to_a_stop_at_one_metre(ros):
    """A passer-by crosses between them at 13 s, and the leader stands from 20 s. Ranges come from scans alone."""
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools/measure_mission.py"))
    mission = tool["create_night_mission"](seed=0, with_scan=True, rate=10, seconds=24)
    tool["run_with_node"](mission, {"range.source": "scan"})
    metrics = mission.metrics
    assert metrics.final_distance < 2
    assert metrics.max_wrong_goal_duration <= 1
    assert metrics.median_error < 0.2
    assert metrics.goal_fraction > 0.9


def test_a_click_on_either_annotated_topic_starts_or_chooses_a_target(bench):
    tracker = TrackerClient(
        bench, {"tracker": "dcf", "annotated.scale": 0.5}, "rgbt_tracker/annotated:=view"
    ).wait_until_active()
    images = bench.subscribe(CompressedImage, "view/compressed")
    raw, compressed = (
        bench.node.create_publisher(Point, f"{name}_mouse_left", 10) for name in ("view", "view/compressed")
    )
    cameras = SyntheticCameras(bench).create_both_publishers()
    cameras.wait_until(lambda: images and raw.get_subscription_count() and compressed.get_subscription_count())
    x, y = (cameras.box.centre / 2).tolist()

    def get_primary_ids():
        return [target.id for target in tracker.target_arrays[-1].targets if target.primary]

    compressed.publish(Point(x=160 + x, y=y))
    assert (
        compute_iou(tuple(bounding_box_to_box(cameras.wait_until(lambda: tracker.detections)[0].bbox)), INITIAL_BOX)
        > 0.5
    )
    assert tracker.start_target((250, 20, 40, 40), cameras).id == 2
    cameras.wait_until(lambda: get_primary_ids() == [2])
    for invalid_x in float("nan"), 1e30:
        raw.publish(Point(x=invalid_x))
    raw.publish(Point(x=x, y=y))
    cameras.wait_until(
        lambda: get_primary_ids() == [1] and len(tracker.process.find_log_lines("A click was refused")) == 2
    )
    assert len(tracker.target_arrays[-1].targets) == 2


def test_uses_a_targets_detection_among_higher_scores_and_rejects_a_nan_score(bench):
    parameters = {"tracker": "dcf", "initial_box": INITIAL_BOX, "max_targets": 1, "detector.min_score": 0.3}
    tracker = TrackerClient(bench, parameters).wait_until_active()
    detector = bench.node.create_publisher(Detection2DArray, "rgbt_tracker/start_box", 1)
    cameras = SyntheticCameras(bench).create_both_publishers()
    wider_box = Box.from_center(cameras.box.centre, (42, 48))
    crowd = [(Box(3 * index, 190, 20, 40), 0.9) for index in range(80)]

    def publish_detections(scored_boxes):
        header = MESSAGES.create_header(cameras.publish_images(), "rgb_frame")
        detector.publish(
            Detection2DArray(
                header=header, detections=[MESSAGES.create_detection(header, 0, *entry) for entry in scored_boxes]
            )
        )

    cameras.wait_until(lambda: tracker.detections and detector.get_subscription_count())
    for _ in range(15):
        publish_detections([(wider_box, float("nan"))])
    assert tracker.detections[-1].bbox.size_x < 35
    bench.wait_until(
        lambda: tracker.detections[-1].bbox.size_x > 38, 10, lambda: publish_detections([*crowd, (wider_box, 0.5)])
    )


def test_reports_a_remapped_scan_without_messages(bench):
    tracker = TrackerClient(bench, {"tracker": "dcf"}, "scan:=lidar").wait_until_active()
    bench.wait_until(lambda: "lidar has no publisher" in tracker.get_diagnostic_status("scan").get("message", ""))
    assert len(tracker.process.find_log_lines("No laser scan is arriving")) == 1
