import json
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from rgbt_tracker_ros import Box, Frame, Status, create_tracker
from rgbt_tracker_ros.core.geometry import compute_iou

HEADER = "name,group,split,rgb,thermal,first,truth,second_truth,box_format,rate\n"
INVALID_NANO_ARGV = "scoreboard", "index.csv", "--tracker", "nano", "--nano-models", "late.txt", "index.csv"


def read_json():
    return json.loads(Path("a.json").read_text())


@pytest.fixture
def labels(run_cli, sequence):
    """Write an index of three sequences. Return the labels of `late`, which starts on image 4 and ends out of view."""
    shutil.copytree(sequence, "walk")
    boxes = np.loadtxt("walk/groundtruth.txt", delimiter=",")[4:]
    boxes[-3:] = np.nan
    np.savetxt("late.txt", np.c_[boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
    rows = [
        "late,pairs,tune,walk/rgb,walk/thermal,4,late.txt,,xyxy,15",
        "thermal_only,thermal,tune,,walk/thermal,0,walk/groundtruth.txt,,xywh,30",
        "rgb_only,pairs,check,walk/rgb,,0,walk/groundtruth.txt,,xywh,30",
    ]
    Path("index.csv").write_text(HEADER + "\n".join(rows))
    return boxes


@pytest.mark.slow
def test_metrics_equal_those_computed_with_the_python_api(run_cli, labels):
    assert run_cli("scoreboard", "index.csv", "--only", "late", "--tracker", "dcf", "--json", "a.json").exit_status == 0
    expected = []
    for indices in (range(16), range(12, -1, -1), range(8, 16), range(0, 16, 3)):
        tracker = create_tracker("dcf")
        estimates = []
        for index in indices:
            images = [cv2.imread(f"walk/{camera}/{index + 5}.png", -1) for camera in ("rgb", "thermal")]
            frame = Frame(abs(index - indices[0]) / 15, *images)
            estimates.append(tracker.update(frame) if estimates else tracker.start(frame, Box(*labels[index])))
        ious = compute_iou([tuple(estimate.box) for estimate in estimates], labels[indices]).clip(0, 1)
        is_tracking = np.array([estimate.status is Status.TRACKING for estimate in estimates])
        success = (ious[np.isfinite(labels[indices, 0]), None] > np.linspace(0, 1, 21)).mean()
        expected.append((success, (is_tracking & (ious < 0.1)).mean(), is_tracking[ious > 0.5].mean()))
    metrics = read_json()["trackers"]["dcf"]
    assert metrics["wrong"] > 0.05
    assert [metrics[key] for key in ("success", "wrong", "reported")] == pytest.approx(np.mean(expected, 0), abs=2e-3)


@pytest.mark.slow
def test_groups_have_equal_weight_and_an_invalid_sequence_is_excluded(run_cli, labels):
    Path("index.csv").write_text(Path("index.csv").read_text() + "\nshort,pairs,tune,walk/rgb,,9,late.txt,,xyxy,30")
    options = "--tracker", "dcf", "--starts", "middle", "--seed", 0, 1, "--json", "a.json"
    assert run_cli("scoreboard", "index.csv", *options).exit_status == 1
    assert "11 frames from frame 9 on, for 16 labels" in read_json()["failed"]["short"]
    metrics = read_json()["trackers"]["dcf"]
    late, thermal_only, rgb_only = (scores["success"] for scores in metrics["per_sequence"].values())
    assert metrics["success"] == pytest.approx(((late + rgb_only) / 2 + thermal_only) / 2, abs=1e-5)


@pytest.mark.parametrize(
    ("index_text", "options", "message"),
    [
        (None, ["--only", "tuen"], "no sequence, group or split called tuen"),
        (None, ["--only", "check", "thermal"], "lists no sequence"),
        ("a,b\n1,2\n", [], "needs a header"),
        ("Title\nName;RGB;Truth;Rate\n\nx;walk/rgb;late.txt;0\n", [], "line 4: first must be"),
        (HEADER + "x,,,walk/rgb,,0,late.txt,,yolo,30", [], "xywh, xyxy or corners"),
        pytest.param(HEADER + '"' + "x\n" * 70_000, [], "field larger than", id="unclosed quote"),
    ],
)
def test_a_usage_error_prints_one_line(run_expecting_error, labels, index_text, options, message):
    if index_text:
        Path("index.csv").write_text(index_text)
    assert message in run_expecting_error("scoreboard", "index.csv", *options)


def test_onnx_runtime_rejects_files_that_are_not_nanotrack_models(run_expecting_error, labels):
    pytest.importorskip("onnxruntime")
    assert "ONNX Runtime cannot load index.csv" in run_expecting_error(*INVALID_NANO_ARGV)


def test_without_onnx_runtime_the_nanotrack_error_names_the_cause_and_the_remedy(
    run_expecting_error, labels, monkeypatch
):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    message = run_expecting_error(*INVALID_NANO_ARGV)
    has_version_2 = hasattr(cv2, "TrackerNano_create")
    assert ("late.txt and index.csv are not NanoTrack v2's" if has_version_2 else "needs OpenCV 4.7") in message
    assert "pip install onnxruntime" in message
