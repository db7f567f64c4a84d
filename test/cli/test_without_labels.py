"""Recordings without labels: time ranges, multiple boxes, corrections and comparisons."""

import csv
import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from rgbt_tracker_ros.core.geometry import compute_iou

USE_DCF = ("--tracker", "dcf")
BACKGROUND_BOX = [170, 20, 30, 30]


def format_box(box):
    return ",".join(map(str, box))


def read_json():
    return json.loads(Path("a.json").read_text())


@pytest.fixture
def labels(run_cli, sequence):
    """Copy the sequence to `walk` without its labels, and return the labels."""
    shutil.copytree(sequence, "walk", ignore=shutil.ignore_patterns("*.txt"))
    return np.loadtxt(sequence / "groundtruth.txt", delimiter=",")


@pytest.fixture
def run_track(run_cli, labels):
    """Return a function that runs `track` on `walk`, and returns the boxes by target id and frame index."""

    def run_track(*options):
        result = run_cli("track", "walk", "--output", "-", *USE_DCF, *options)
        assert result.exit_status == 0, result.stderr
        tracks = {}
        for row in csv.DictReader(result.stdout.splitlines()):
            box = [float(row[name]) for name in ("x", "y", "width", "height")]
            tracks.setdefault(int(row["id"]), {})[int(row["frame"])] = box
        return tracks

    return run_track


def test_a_time_range_keeps_the_frame_indices_of_the_recording(run_track, labels):
    boxes = run_track("--from", 0.2, "--to", 0.5, "--box", format_box(labels[6]))[1]
    assert list(boxes) == list(range(6, 16))
    assert boxes[6] == labels[6].tolist()
    assert compute_iou(boxes[15], labels[15]) > 0.5


def test_a_time_range_between_two_frames_yields_the_next_frame(run_track, labels):
    assert list(run_track("--from", 0.21, "--to", 0.21, "--box", format_box(labels[7]))[1]) == [7]


def test_tracking_starts_at_the_frame_of_the_box(run_track, labels):
    assert list(run_track("--box", format_box(labels[17]) + "@17")[1]) == [17, 18, 19]


def test_a_time_range_starts_on_its_first_label(run_track, sequence, labels):
    boxes = run_track("--from", 0.5, "--truth", sequence / "groundtruth.txt")[1]
    assert list(boxes) == list(range(15, 20))
    assert boxes[15] == labels[15].tolist()


@pytest.mark.parametrize("camera_options", [(), ("--thermal", "none")], ids=["two cameras", "one camera"])
def test_each_box_starts_a_target_that_has_a_row_in_every_later_frame(run_track, labels, camera_options):
    box_texts = format_box(BACKGROUND_BOX), format_box(labels[0]), "20,20,30,30@4:3"
    tracks = run_track(*(f"--box={text}" for text in box_texts), *camera_options)
    assert [list(boxes) for boxes in tracks.values()] == [list(range(20))] * 2 + [list(range(4, 20))]
    assert [tracks[1][0], tracks[2][0], tracks[3][4]] == [BACKGROUND_BOX, labels[0].tolist(), [20, 20, 30, 30]]
    assert compute_iou(tracks[1][19], BACKGROUND_BOX) > 0.5
    assert compute_iou(tracks[2][19], labels[19]) > 0.5


@pytest.mark.parametrize("camera_options", [(), ("--thermal", "none")], ids=["two cameras", "one camera"])
def test_a_correction_of_any_size_applies_in_its_own_frame(run_track, labels, camera_options):
    corrections = {8: labels[8].tolist(), 12: (labels[12] + [1, 0, 0, 3]).round(2).tolist(), 19: labels[19].tolist()}
    options = [f"--box={format_box(box)}@{index}" for index, box in corrections.items()]
    (boxes,) = run_track("--box", format_box(BACKGROUND_BOX), *options, *camera_options).values()
    assert list(boxes) == list(range(20))
    assert compute_iou(boxes[7], BACKGROUND_BOX) > 0.5
    assert {index: boxes[index] for index in corrections} == corrections
    assert compute_iou(boxes[11], labels[11]) > 0.5
    assert boxes[13][3] == pytest.approx(corrections[12][3], abs=1)


@pytest.mark.parametrize(("suffix", "expected_id"), [("@5", 2), ("@5:1", 1)])
def test_a_correction_applies_to_the_nearest_target_unless_it_has_an_id(run_track, suffix, expected_id):
    tracks = run_track("--box", "20,20,30,30", "--box", format_box(BACKGROUND_BOX), "--box", f"200,60,30,30{suffix}")
    assert tracks[expected_id][5] == [200, 60, 30, 30]


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("track --box 9,9,20,20@20", "has frames 0 to 19"),
        ("track --box 9,9,20,20@soon", "expected a frame index"),
        ("track --box 9,9,20,20 --box 9,9,20,20@2 --from 0.3", "not between --from and --to"),
        ("track --box 9,9,20,20 --from 5", "ends before the start"),
        ("track --box 9,9,20,20 --from 0.3 --to 0.2", "is before --from"),
        ("track --box 9,9,20,20 --box 10,9,20,20", "would be merged"),
        ("track", "no labels to start from"),
        ("benchmark --box 9,9,20,20 --box 50,9,20,20", "takes one --box"),
        ("evaluate --box 9,9,20,20 --shifted-starts", "cannot be combined with --shifted-starts"),
        ("evaluate --from 1", "require --box"),
    ],
)
def test_a_usage_error_prints_one_line(run_expecting_error, labels, command_line, message):
    command_name, *options = command_line.split()
    assert message in run_expecting_error(command_name, "walk", *USE_DCF, *options)


def test_the_video_shows_the_index_and_time_of_each_frame(run_cli, labels):
    run_cli("track", "walk", "--box", format_box(labels[6]), "--from", 0.2, "--to", 0.2, "--video", "a.mp4", *USE_DCF)
    corner = cv2.VideoCapture("a.mp4").read()[1][-16:, :100, 1].astype(np.float32)

    def correlate_with_text(text):
        image = cv2.putText(np.zeros((40, 200), np.uint8), text, (3, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.4, 255, 1, 16)
        return cv2.matchTemplate(image.astype(np.float32), corner, cv2.TM_CCOEFF_NORMED).max()

    incorrect_texts = "frame 7   0.200 s", "frame 6   1.200 s"
    assert correlate_with_text("frame 6   0.200 s") > max(0.8, *map(correlate_with_text, incorrect_texts))


@pytest.mark.slow
def test_select_takes_boxes_from_the_mouse(run_track, run_expecting_error, monkeypatch, caplog):
    from matplotlib import pyplot
    from matplotlib.backend_bases import KeyEvent, MouseEvent
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    def simulate_user(block):
        figure = pyplot.gcf()
        figure.canvas.draw()

        def press_key(key):
            figure.canvas.callbacks.process("key_press_event", KeyEvent("key_press_event", figure.canvas, key))

        def drag_mouse(start, end):
            for name, point in (("button_press", start), ("motion_notify", end), ("button_release", end)):
                event = MouseEvent(f"{name}_event", figure.canvas, *figure.axes[0].transData.transform(point), 1)
                figure.canvas.callbacks.process(event.name, event)

        drag_mouse((20, 30), (50, 70))
        drag_mouse((100, 100), (120, 120))
        press_key("backspace")
        drag_mouse((200, 50), (170, 20))
        press_key("enter")

    pyplot.switch_backend("agg")
    assert "needs a display" in run_expecting_error("track", "walk", "--select")
    monkeypatch.setattr(FigureCanvasAgg, "required_interactive_framework", "headless")
    monkeypatch.setattr(pyplot, "switch_backend", lambda name: None)
    monkeypatch.setattr(pyplot, "show", simulate_user)
    tracks = run_track("--select", "--from", 0.5)
    assert list(tracks) == [1, 2]
    assert tracks[1][15] == pytest.approx([20, 30, 30, 40], abs=0.6)
    assert tracks[2][15] == pytest.approx(BACKGROUND_BOX, abs=0.6)
    assert "to repeat this run, specify --box" in caplog.text


@pytest.mark.parametrize("source", ["walk", "export"])
def test_cvat_labels_for_an_exported_time_range_match_their_frames(run_cli, labels, source):
    assert run_cli("export", "walk", "export", "--from", 0.1, "--to", 0.5).exit_status == 0
    numbers = sorted(int(file.stem) for file in Path("export/rgb").iterdir())
    assert numbers == list(range(4, 17))
    assert len(list(Path("export/thermal").iterdir())) == 13
    assert Path("export/rgb/000004.png").read_bytes() == Path("walk/rgb/4.png").read_bytes()
    rows = [f"{number},1,{format_box(labels[number - 1])},1,1,1.0\n" for number in numbers[2:6]]
    Path("gt.txt").write_text("".join(rows))
    result = run_cli("track", source, "--truth", "gt.txt", "--output", "-", *USE_DCF)
    first_row = next(csv.DictReader(result.stdout.splitlines()))
    assert float(first_row["stamp"]) == pytest.approx(1 + 5 / 30)
    assert float(first_row["x"]) == pytest.approx(labels[5, 0])


@pytest.mark.slow
def test_evaluate_reports_where_trackers_disagree(run_cli, labels):
    for camera in ("rgb", "thermal"):
        for number in range(13, 21):
            image = cv2.imread(f"walk/{camera}/{number}.png")
            image[50:140, 50:140] = np.random.default_rng(number).normal(120, 2, (90, 90, 1))
            cv2.imwrite(f"walk/{camera}/{number}.png", image)
    options = "--tracker", "dcf", "dcf,shell.verify=false", "--json", "a.json", "--report", "report"
    assert run_cli("evaluate", "walk", "--box", format_box(labels[3]), "--from", 0.1, *options).exit_status == 0
    verified, unverified = read_json()["trackers"].values()
    (disagreement,) = read_json()["disagreements"]
    assert read_json()["frames"] == 17
    assert verified["frames_per_second"] > 0
    assert disagreement["about"] == "status"
    assert 12 <= disagreement["first_frame"] <= 14
    assert disagreement["last_frame"] == 19
    assert disagreement["start"] == pytest.approx(disagreement["first_frame"] / 30, abs=1e-4)
    assert unverified["tracking"] == 1
    assert verified["tracking"] + verified["disagreeing"] == pytest.approx(1)
    assert Path("report/index.html").read_text().count("data:image/jpeg") == 1


def test_a_corrected_track_is_accepted_as_labels_and_flagged_as_tracker_made(run_cli, labels):
    box_options = "--box", format_box(labels[0]), "--box", format_box(labels[9]) + "@9"
    run_cli("track", "walk", *box_options, "--output", "a.csv", *USE_DCF)
    rows = Path("a.csv").read_text().splitlines()
    Path("a.csv").write_text("\n".join([*rows[:-2], *(row.replace("TRACKING", "COASTING") for row in rows[-2:])]))
    run_cli("convert", "walk", "bag", "--truth", "a.csv")
    for source, *options in (["walk", "--truth", "a.csv"], ["bag"]):
        assert "made by a tracker" in run_cli("evaluate", source, *options, *USE_DCF, "--json", "a.json").stdout
        assert read_json()["frames"] == 18
        assert read_json()["labelled_by_tracker"] == [source]
