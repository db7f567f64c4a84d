import csv
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from rgbt_tracker_ros import Box, Frame, create_tracker
from rgbt_tracker_ros.core.geometry import compute_iou

USE_DCF = ("--tracker", "dcf")
REPOSITORY_ROOT = Path(__file__).parents[2]


def read_rows(path="a.csv"):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def read_boxes(path="a.csv"):
    return np.array([[row[name] for name in ("x", "y", "width", "height")] for row in read_rows(path)], float)


def test_writes_a_csv_row_and_a_video_frame_for_each_frame(run_cli, sequence):
    for _ in range(2):
        assert run_cli("track", sequence, "--output", "out/a.csv", "--video", "out/a.mp4", *USE_DCF).exit_status == 0
    assert Path("out/a.csv").read_text().startswith("frame,stamp,id,x,y,width,height,status,confidence")
    assert [row["frame"] for row in read_rows("out/a.csv")] == [str(index) for index in range(20)]
    assert read_rows("out/a.csv")[1]["stamp"] == "1.033333333"
    assert compute_iou(read_boxes("out/a.csv"), np.loadtxt(sequence / "groundtruth.txt", delimiter=",")).mean() > 0.6
    video = cv2.VideoCapture("out/a.mp4")
    assert video.get(cv2.CAP_PROP_FPS) == pytest.approx(30)
    assert [video.read()[0] for _ in range(21)] == [True] * 20 + [False]


@pytest.mark.slow
def test_boxes_equal_those_of_the_python_api(run_cli, sequence):
    run_cli("track", sequence, "--box", "75,78,14,35", "--output", "a.csv", "--tracker", "jcda_invsr", "--seed", 3)
    tracker, expected = create_tracker("jcda_invsr", seed=3), [(75, 78, 14, 35)]
    for index in range(20):
        images = [cv2.imread(str(sequence / camera / f"{index + 1}.png"), -1) for camera in ("rgb", "thermal")]
        frame = Frame(round(1 + index / 30, 9), *images)
        if index:
            expected.append(tuple(tracker.update(frame).box))
        else:
            tracker.start(frame, Box(*expected[0]))
    assert read_boxes() == pytest.approx(np.array(expected), abs=1e-3)


@pytest.mark.slow
def test_a_directory_and_its_bags_give_identical_tracks(run_cli, sequence):
    pytest.importorskip("rosbags")
    run_cli("convert", sequence, "mcap")
    run_cli("convert", sequence, "sqlite", "--storage", "sqlite3")
    run_cli("convert", sequence, "compressed", "--compressed")
    tracks = [run_cli("track", source, "--output", "-").stdout for source in (sequence, "mcap", "sqlite", "compressed")]
    assert len(tracks[0].splitlines()) == 21
    assert set(tracks) == {tracks[0]}


def test_starts_on_the_frame_of_the_first_label(run_cli, sequence):
    Path("labels.csv").write_text("frame,x,y,width,height\n12,90,78,14,35\n")
    run_cli("track", sequence, "--truth", "labels.csv", "--output", "a.csv", *USE_DCF)
    assert [row["frame"] for row in read_rows()] == [str(index) for index in range(12, 20)]
    assert read_boxes()[0].tolist() == [90, 78, 14, 35]


def test_a_corrupt_image_drops_only_its_own_frame(run_cli, sequence, caplog):
    directory = shutil.copytree(sequence, Path("copy"))
    for camera in ("rgb", "thermal"):
        (directory / camera / "8.png").write_bytes(b"junk")
    assert run_cli("track", directory, "--output", "a.csv", *USE_DCF).exit_status == 0
    assert [int(row["frame"]) for row in read_rows()] == [*range(7), *range(8, 20)]
    assert "dropped an image" in caplog.text


@pytest.mark.parametrize(
    ("options", "expected_box"),
    [
        ([], [5, 6, 20, 30]),
        (["--set", "initial_box=[1,2,30,40]"], [1, 2, 30, 40]),
        (["--box", "-5,2,30,9"], [-5, 2, 30, 9]),
    ],
)
def test_options_override_the_parameter_file(run_cli, sequence, options, expected_box):
    Path("node.yaml").write_text("/**:\n  ros__parameters:\n    tracker: dcf\n    initial_box: [5, 6, 20, 30]\n")
    run_cli("track", sequence, "--config", "node.yaml", "--output", "a.csv", *options)
    assert read_boxes()[0].tolist() == expected_box


def test_a_tracker_file_overrides_exactly_the_keys_that_it_contains(run_cli, sequence):
    """b.yaml sets `rgb.field_of_view` back to its default, and does not mention `tracker` or `initial_box`."""
    Path("a.yaml").write_text("tracker: dcf\ninitial_box: [75, 78, 14, 35]\nrgb.field_of_view: 1.0\n")
    Path("b.yaml").write_text("rgb.field_of_view: 0.0\n")
    argv = "track", sequence, "--to", 0.2, "--output", "-"
    expected = run_cli(*argv, *USE_DCF, "--box", "75,78,14,35").stdout
    assert run_cli(*argv, "--config", "a.yaml").stdout != expected
    assert run_cli(*argv, "--config", "a.yaml", "--tracker", "b.yaml").stdout == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--tracker", "kcf"], "unknown tracker 'kcf'"),
        (["--set", "lost_timout=3"], "did you mean 'lost_timeout'"),
        (["--set", "lost_timeout=soon"], "must be a finite number"),
        (["--set", "seed"], "NAME=VALUE"),
        (["--box", "1,2,3"], "four numbers"),
        (["--box", "1,2,0,4"], "positive width"),
        (["--box", "900,2,3,4", *USE_DCF], "outside the 240x180 image"),
        (["--truth", "missing.txt"], "missing.txt: No such file"),
        (["--truth", "none"], "no labels to start from"),
        (["--config", "missing.yaml"], "missing.yaml"),
        (["--video", "a.gif", *USE_DCF], ".mp4"),
        (["--rate", "0"], "expected a rate from"),
        (["--from", "nan"], "expected a time from"),
        (["--colour"], "unrecognized"),
    ],
)
def test_a_usage_error_prints_one_line_and_keeps_the_previous_output(run_expecting_error, sequence, options, message):
    Path("a.csv").write_text("previous")
    assert message in run_expecting_error("track", sequence, "--output", "a.csv", *options)
    assert Path("a.csv").read_text() == "previous"


def test_a_bug_is_not_reported_as_a_usage_error(run_cli, sequence, monkeypatch):
    def raise_value_error(*arguments, **keywords):
        raise ValueError("a bug")

    monkeypatch.setattr(csv, "writer", raise_value_error)
    with pytest.raises(ValueError, match="a bug"):
        run_cli("track", sequence, "--output", "-", *USE_DCF)


def test_the_help_documents_truth_none(run_cli):
    assert "--truth none" in " ".join(run_cli("track", "--help").stdout.split())


def test_no_output_overwrites_a_recording(run_expecting_error, sequence):
    directory = shutil.copytree(sequence, Path("copy"))
    Path("video.mp4").write_bytes(b"user data")
    Path("link.csv").symlink_to(directory / "groundtruth.txt")
    expected = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    for argv in (
        ("track", directory, "--output", directory / "groundtruth.txt"),
        ("track", directory, "--output", "link.csv"),
        ("track", directory, "--output", directory / "rgb/1.png"),
        ("track", directory, "--video", "video.mp4"),
        ("evaluate", directory, "--json", directory / "groundtruth.txt"),
        ("export", directory, directory),
        ("export", directory, "video.mp4"),
    ):
        assert "will not be overwritten" in run_expecting_error(*argv)
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == expected


@pytest.mark.slow
def test_score_does_not_import_the_slow_libraries():
    code = "import sys, rgbt_tracker_ros.cli.score; print({'numba', 'scipy', 'matplotlib', 'rclpy'} & set(sys.modules))"
    process = subprocess.run([sys.executable, "-c", code], cwd=REPOSITORY_ROOT, capture_output=True, text=True)
    assert process.stdout == "set()\n"


@pytest.mark.slow
def test_missing_numba_prints_one_line_with_the_remedy():
    code = "import sys; sys.modules['numba'] = None; from rgbt_tracker_ros.cli import main; sys.exit(main())"
    argv = [sys.executable, "-c", code, "track", "synthetic"]
    process = subprocess.run(argv, cwd=REPOSITORY_ROOT, capture_output=True, text=True)
    (line,) = process.stderr.splitlines()
    assert process.returncode == 2
    assert "apt install python3-numba" in line


def test_outdated_rosbags_prints_one_line_with_the_remedy(run_expecting_error, sequence, tmp_path, monkeypatch):
    (metadata_directory := tmp_path / "rosbags-0.9.23.dist-info").mkdir()
    (metadata_directory / "METADATA").write_text("Name: rosbags\nVersion: 0.9.23\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert '0.9.23 is installed: pip install "rosbags>=' in run_expecting_error("convert", sequence, "bag")


@pytest.mark.slow
def test_a_target_is_acquired_without_a_box_and_ranged_by_the_lidar(run_cli):
    assert (
        run_cli("track", "synthetic:night", "--to", "1", "--config", "following", "--output", "a.csv").exit_status == 0
    )
    last_row = read_rows()[-1]
    assert last_row["status"] == "TRACKING"
    assert last_row["range_source"] == "SCAN"
    assert float(last_row["range"]) == pytest.approx(5, abs=0.3)
