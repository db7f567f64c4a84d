import csv
import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from rgbt_tracker_ros.cameras.calibration.camera_model import CameraInfo
from rgbt_tracker_ros.config.loading import load_settings
from rgbt_tracker_ros.output.messages import MessageFactory
from rgbt_tracker_ros.recordings import open_recording
from rgbt_tracker_ros.recordings.bags.bag_file import get_ros2_typestore
from rgbt_tracker_ros.recordings.bags.writer import write_bag
from rgbt_tracker_ros.recordings.runner import RunOptions, run_pipeline
from rgbt_tracker_ros.recordings.synthetic import SyntheticRecording, scenes

rosbag2 = pytest.importorskip("rosbags.rosbag2")

FAST_TRACKER = ("--tracker", "dcf")


def read_metrics(path):
    return json.loads(Path(path).read_text())


@pytest.fixture(scope="module")
def rig_bag(tmp_path_factory):
    """A bag with 30 Hz RGB and 9 Hz raw thermal of another size, and its source recording."""
    recording = SyntheticRecording(replace(scenes.rig(), duration=0.7))
    bag = tmp_path_factory.mktemp("bags") / "rig"
    write_bag(recording, bag)
    return bag, recording


@pytest.mark.slow
def test_bag_calibration_and_tf_enable_thermal_fusion(run_cli, rig_bag):
    rows = list(csv.DictReader(run_cli("track", rig_bag[0], "--output", "-", *FAST_TRACKER).stdout.splitlines()))
    assert float(rows[-1]["thermal_weight"]) > 0.1
    assert 0.1 < float(rows[-1]["azimuth"]) < 0.5


def test_thermal_only_frames_are_scored(run_cli, sequence):
    recording = open_recording(sequence)
    messages = [entry for entry in recording if entry.item.camera == "thermal" or not 1.1e9 < entry.time_ns < 1.6e9]
    write_bag(recording, Path("gap"), messages=messages)
    run_cli("evaluate", "gap", *FAST_TRACKER, "--results", "r")
    x_values = np.loadtxt("r/dcf/gap.txt", delimiter=",")[:, 0]
    assert x_values[17] == pytest.approx(recording.ground_truth.boxes[17, 0], abs=2)
    assert x_values[17] > x_values[3] + 4


@pytest.mark.slow
def test_export_pairs_every_reference_image_losslessly(run_cli, rig_bag):
    bag, scene = rig_bag
    assert run_cli("export", bag, "frames").exit_status == 0
    rows = list(csv.DictReader(Path("frames/stamps.csv").read_text().splitlines()))
    assert len(rows) == len(list(Path("frames/rgb").iterdir())) == 21
    thermal = scene.renderer.image("thermal", float(rows[10]["thermal_stamp"]) - 1)
    assert np.array_equal(cv2.imread("frames/thermal/000011.png", cv2.IMREAD_UNCHANGED), thermal)
    assert np.ptp(cv2.imread("frames/thermal_8bit/000011.png")) > 200
    stamps = [
        {(item.camera, item.stamp_ns) for _, item in source if hasattr(item, "payload") and item.camera != "depth"}
        for source in (open_recording("frames"), scene)
    ]
    assert stamps[0] <= stamps[1]
    assert len(stamps[0]) >= len(stamps[1]) - 1


@pytest.mark.slow
def test_export_keeps_the_calibration_that_fuses_its_cameras(run_cli, run_expecting_error, rig_bag):
    bag, scene = rig_bag
    run_cli("export", bag, "frames")
    box = ",".join(map(str, scene.ground_truth.get_first_label()[1]))
    outputs = (
        run_cli("track", source, "--box", box, "--output", "-", *FAST_TRACKER).stdout for source in ("frames", bag)
    )
    export_row, bag_row = (list(csv.DictReader(output.splitlines()))[-1] for output in outputs)
    assert float(export_row["thermal_weight"]) == pytest.approx(float(bag_row["thermal_weight"]), abs=0.05)
    assert float(export_row["azimuth"]) == pytest.approx(float(bag_row["azimuth"]), abs=0.002)
    runs = (run_pipeline(source, load_settings("dcf"), RunOptions()) for source in (open_recording("frames"), scene))
    exported, recorded = (next(output.result.frame for output in run if output.frame_index == 5) for run in runs)
    points = np.array([[10.0, 20], [300, 200]])
    assert exported.thermal_to_rgb.to_rgb(points) == pytest.approx(recorded.thermal_to_rgb.to_rgb(points), abs=1e-6)
    file = Path("frames/calibration.yaml")
    file.write_text(file.read_text().replace("focal_length", "focus"))
    assert "focal_length is missing" in run_expecting_error("track", "frames", "--box", box, *FAST_TRACKER)


@pytest.mark.slow
def test_an_export_shorter_than_one_thermal_period_can_be_read_back(run_cli):
    run_cli("export", "synthetic:rig", "frames", "--to", "0.1")
    assert run_cli("convert", "frames", "bag").exit_status == 0


@pytest.mark.slow
def test_export_of_a_zooming_camera_has_no_calibration(run_cli, rig_bag, caplog):
    def apply_zoom(item):
        is_later = isinstance(item, CameraInfo) and item.stamp_ns > 1.3e9
        return replace(item, camera_model=replace(item.camera_model, focal=(900, 900))) if is_later else item

    write_bag(rig_bag[1], Path("zoom"), messages=[entry._replace(item=apply_zoom(entry.item)) for entry in rig_bag[1]])
    assert run_cli("export", "zoom", "frames").exit_status == 0
    assert "the cameras zoom" in caplog.text
    assert not Path("frames/calibration.yaml").exists()


@pytest.mark.slow
def test_labels_made_on_an_export_score_against_the_bag(run_cli, rig_bag):
    bag, scene = rig_bag
    run_cli("export", bag, "frames")
    stamps = [row["stamp"] for row in csv.DictReader(Path("frames/stamps.csv").read_text().splitlines())]
    boxes = {frame: ",".join(map(str, scene.ground_truth.boxes[frame])) for frame in (5, 12, 20)}
    label_files = {
        "gt.txt": [f"{frame + 1},1,{box},1,1,1.0" for frame, box in boxes.items()],
        "stamped.csv": ["stamp,x,y,width,height", *(f"{stamps[frame]},{box}" for frame, box in boxes.items())],
        "plain.txt": [boxes.get(frame, "nan,nan,nan,nan") for frame in range(21)],
    }
    mean_ious = set()
    for name, lines in label_files.items():
        Path(name).write_text("\n".join(lines))
        assert run_cli("evaluate", bag, "--truth", name, *FAST_TRACKER, "--json", "a.json").exit_status == 0
        assert read_metrics("a.json")["frames"] == 3
        mean_ious.add(read_metrics("a.json")["mean_overlap"])
    assert len(mean_ious) == 1
    assert mean_ious.pop() > 0.7


@pytest.mark.parametrize("topic", ["/rgbt_tracker/detection", "/rgbt_tracker/detections"])
@pytest.mark.slow
def test_recorded_detections_score_as_evaluate_does(run_cli, sequence, topic):
    run_cli("convert", sequence, "bag")
    run_cli("evaluate", sequence, *FAST_TRACKER, "--json", "a.json")
    recording = open_recording("bag")
    types = get_ros2_typestore()
    results = run_pipeline(recording, load_settings("dcf"), RunOptions(recording.ground_truth.get_first_label()[1]))
    arrays = [
        MessageFactory(types.types.__getitem__).create_detections(frame_result.result) for frame_result in results
    ]
    messages = arrays if topic.endswith("s") else [message for array in arrays for message in array.detections]
    with rosbag2.Writer("live", version=9) as writer:
        connection = writer.add_connection(topic, messages[0].__msgtype__, typestore=types)
        for index, message in enumerate(messages):
            writer.write(connection, 10**18 + index, types.serialize_cdr(message, message.__msgtype__))
    for truth in ("bag", sequence, sequence / "groundtruth.txt"):
        assert run_cli("score", "live", "--truth", truth, "--json", "b.json").exit_status == 0
        assert read_metrics("b.json")["mean_overlap"] == pytest.approx(read_metrics("a.json")["mean_overlap"], abs=1e-3)


def test_converted_benchmark_sequence_keeps_both_labels_and_its_protocol(run_cli, data):
    run_cli("convert", data / "paired/elecbike3", "bag", "--compressed")
    original, converted = (open_recording(path).ground_truth for path in (data / "paired/elecbike3", "bag"))
    assert converted.benchmark is original.benchmark
    assert np.array_equal(converted.boxes, original.boxes)
    assert np.array_equal(converted.second_camera_boxes, original.second_camera_boxes)


def test_convert_overwrites_nothing_and_leaves_no_partial_output(run_expecting_error, rig_bag):
    assert "will not be overwritten" in run_expecting_error("convert", rig_bag[0], rig_bag[0])
    Path("junk").mkdir()
    Path("junk/1.png").write_bytes(b"junk")
    assert "no image that can be read" in run_expecting_error("convert", "junk", "bag")
    assert [path.name for path in Path().iterdir()] == ["junk"]
