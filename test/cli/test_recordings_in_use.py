"""Recordings that have generated outputs beside them, missing files, unusual names or unsynchronized clocks."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import cv2
import pytest

from rgbt_tracker_ros.recordings import open_recording

FAST_TRACKER = ("--tracker", "dcf")


def read_metrics(path="a.json"):
    return json.loads(Path(path).read_text())


@pytest.fixture
def write_video(sequence, run_cli):
    """A function that writes one camera of `sequence` as a video."""

    def write_video(path, rate, camera="rgb", frames=range(1, 21)):
        Path(path).parent.mkdir(exist_ok=True)
        writer = cv2.VideoWriter(path, cv2.VideoWriter_fourcc(*"MJPG"), rate, (240, 180))
        for frame in frames:
            writer.write(cv2.imread(str(sequence / camera / f"{frame}.png")))
        writer.release()
        return path

    return write_video


def test_detectable_label_files_are_not_overwritten(run_expecting_error, write_video, sequence):
    video = write_video("clip/a.avi", 30)
    for name in ("clip/groundtruth.txt", "clip/a.txt", "clip/visible.txt", "clip/occlusion.tag", "clip/stamps.csv"):
        shutil.copy(sequence / "groundtruth.txt", name)
        assert "not be overwritten" in run_expecting_error("track", video, "--box", "9,9,20,20", "--output", name)
    Path("mine.yaml").write_text("tracker: dcf\n")
    for arguments in (("track", sequence, "--output"), ("evaluate", sequence, "--json")):
        assert "not be overwritten" in run_expecting_error(*arguments, "mine.yaml", "--tracker", "mine.yaml,seed=1")


@pytest.mark.slow
def test_report_inside_the_sequence_can_be_regenerated(run_cli, sequence):
    shutil.copytree(sequence, "walk")
    assert [run_cli("evaluate", "walk", *FAST_TRACKER, "--report", "walk/report").exit_status for _ in range(2)] == [
        0,
        0,
    ]


def test_generated_outputs_are_not_detected_as_cameras_or_labels(run_cli, run_expecting_error, write_video, sequence):
    video = write_video("clip/a.avi", 30)
    for name in ("clip/a.csv", "clip/boxes.csv"):
        run_cli("track", video, "--box", "9,9,20,20", "--output", name, "--video", "clip/b.mp4", *FAST_TRACKER)
        assert "no ground truth" in run_expecting_error("evaluate", video, *FAST_TRACKER)
    Path("clip/boxes.csv").unlink()
    shutil.copy(sequence / "groundtruth.txt", "clip")
    assert (
        run_cli("evaluate", video, *FAST_TRACKER).exit_status
        == run_cli("evaluate", "clip", *FAST_TRACKER).exit_status
        == 0
    )


def test_track_is_scored_by_frame_index_if_the_labels_have_no_stamps(run_cli, write_video, sequence):
    video = write_video("clip/a.avi", 20)
    labels = sequence / "groundtruth.txt"
    run_cli("evaluate", video, "--truth", labels, *FAST_TRACKER, "--json", "a.json")
    run_cli("track", video, "--truth", labels, *FAST_TRACKER, "--output", "track.csv")
    for truth in (labels, sequence):
        run_cli("score", "track.csv", "--truth", truth, "--json", "b.json")
        assert read_metrics("b.json")["mean_overlap"] == pytest.approx(read_metrics()["mean_overlap"], abs=1e-4)


def test_track_that_missed_frames_is_still_scored_by_its_stamps(run_cli, caplog):
    Path("labels.txt").write_text("10,10,20,20\n40,10,20,20\n70,10,20,20\n")
    Path("track.csv").write_text("frame,stamp,x,y,width,height\n0,1.0,10,10,20,20\n1,1.066666667,70,10,20,20\n")
    run_cli("score", "track.csv", "--truth", "labels.txt", "--json", "a.json")
    assert read_metrics()["mean_overlap"] == pytest.approx(2 / 3, abs=1e-5)
    assert "track.csv: 1 of 3 labels" in caplog.text


def test_directory_of_videos_or_of_their_labels_is_a_set_of_sequences(run_cli, write_video, sequence):
    Path("labels").mkdir()
    videos = [write_video(f"set/{name}.avi", 30) for name in "ab"]
    shutil.copy(sequence / "groundtruth.txt", "labels/a.txt")
    assert run_cli("evaluate", *videos, "--truth", "labels", *FAST_TRACKER, "--json", "a.json").exit_status == 1
    assert read_metrics()["failed"] == {"b": "labels/b.txt: No such file or directory"}
    for name in "ab":
        shutil.copy(sequence / "groundtruth.txt", f"set/{name}.txt")
    assert run_cli("evaluate", "set", *FAST_TRACKER, "--json", "a.json").exit_status == 0
    assert read_metrics()["sequences"] == 2


def test_mismatched_videos_give_a_warning_or_an_error(run_cli, run_expecting_error, write_video, caplog):
    def read_stamp_pairs(directory):
        return [
            (row["rgb_stamp"], row["thermal_stamp"]) for row in csv.DictReader(Path(directory, "stamps.csv").open())
        ]

    write_video("pair/rgb.avi", 30)
    write_video("pair/thermal.avi", 25, "thermal")
    run_cli("export", "pair", "frames")
    assert all(rgb == thermal for rgb, thermal in read_stamp_pairs("frames"))
    write_video("pair/thermal.avi", 2, "thermal", range(1, 11))
    assert "has 20 frames, but" in run_expecting_error("export", "pair", "other", "--rate", 30)
    assert run_cli("export", "pair", "other").exit_status == 0
    assert "paired by time" in caplog.text


def test_omitted_camera_gives_a_warning_or_an_error(run_cli, run_expecting_error, sequence, caplog):
    directory = shutil.copytree(sequence, Path("walk"))
    (directory / "rgb").rename(directory / "RGB_left")
    run_cli("export", directory, "frames")
    assert len(list(Path("frames").glob("*/*.png"))) == 40
    (directory / "RGB_left").rename(directory / "rgb")
    (directory / "thermal").rename(directory / "flir")
    assert run_cli("evaluate", directory, *FAST_TRACKER).exit_status == 0
    assert "--thermal may be flir" in caplog.text
    shutil.rmtree(directory / "flir")
    (directory / "infrared").mkdir()
    assert "infrared contains no images" in run_expecting_error("evaluate", directory, *FAST_TRACKER)
    (directory / "infrared").rmdir()
    for name in ("visible.txt", "infrared.txt"):
        shutil.copy(directory / "groundtruth.txt", directory / name)
    assert "no thermal images" in run_expecting_error("evaluate", directory, *FAST_TRACKER)
    assert run_cli("evaluate", directory, "--thermal", "none", *FAST_TRACKER).exit_status == 0
    assert run_cli("evaluate", "--rgb", directory / "rgb", *FAST_TRACKER).exit_status == 0


def test_corrupt_start_image_gives_a_warning_or_an_error(run_cli, run_expecting_error, sequence, caplog):
    directory = shutil.copytree(sequence, Path("walk"))
    for camera in ("rgb", "thermal"):
        (directory / camera / "1.png").write_bytes(b"")
    assert "the image of the first label cannot be read" in run_expecting_error("evaluate", directory, *FAST_TRACKER)
    assert run_cli("track", directory, "--box", "90,78,14,35", *FAST_TRACKER).exit_status == 0
    assert "to frame 1" in caplog.text


def copy_with_stamps(sequence, thermal_lead):
    directory = shutil.copytree(sequence, Path("walk"))
    rows = [f"{index},{100 + index / 30},{100 + index / 30},{100 + index / 30 + thermal_lead}\n" for index in range(20)]
    (directory / "stamps.csv").write_text("frame,stamp,rgb_stamp,thermal_stamp\n" + "".join(rows))
    return directory


def test_start_box_applies_to_the_first_reference_image_if_thermal_starts_earlier(run_cli, sequence):
    arguments = "--box", "90,78,14,35", "--set", "registration.homography=[1,0,0,0,1,0,0,0,1]", "--output", "-"
    first = next(
        csv.DictReader(
            run_cli("track", copy_with_stamps(sequence, -0.2), *arguments, *FAST_TRACKER).stdout.splitlines()
        )
    )
    assert (float(first["stamp"]), float(first["x"])) == pytest.approx((100, 90))


def test_exported_camera_with_an_unrelated_clock_is_fused(run_cli, sequence):
    rows = list(
        csv.DictReader(
            run_cli("track", copy_with_stamps(sequence, -90), "--output", "-", *FAST_TRACKER).stdout.splitlines()
        )
    )
    assert len(rows) == 20
    assert float(rows[-1]["thermal_weight"]) > 0


@pytest.mark.skipif(sys.platform != "linux", reason="other systems reject such names")
def test_non_utf8_file_names_are_read_and_written(run_cli, write_video, sequence):
    name = os.fsdecode(b"\xd6\xd0")
    shutil.copytree(sequence / "rgb", name)
    shutil.copy(sequence / "groundtruth.txt", name)
    assert run_cli("evaluate", name, *FAST_TRACKER, "--report", "report").exit_status == 0
    assert "\\xd6\\xd0" in Path("report/scores.csv").read_text()
    os.rename(write_video("a.avi", 30), f"{name}.avi")
    assert (
        run_cli("track", f"{name}.avi", "--box", "9,9,20,20", "--video", f"{name}.mp4", *FAST_TRACKER).exit_status == 0
    )
    assert open_recording(f"{name}.mp4").frame_count == 20


@pytest.mark.slow
@pytest.mark.parametrize("name", ["run #3", "why?/a%20b"])
def test_sqlite_path_may_contain_uri_characters(run_cli, sequence, name):
    pytest.importorskip("rosbags")
    assert run_cli("convert", sequence, name, "--storage", "sqlite3").exit_status == 0
    (file,) = Path().rglob("*.db3")
    assert {path for path in Path().rglob("*") if path.is_file()} == {file, Path(name, "metadata.yaml")}
    for source in (name, file):
        assert "20 frames" in run_cli("track", source, *FAST_TRACKER).stdout


def test_image_beside_bags_does_not_hide_them(run_cli, sequence):
    pytest.importorskip("rosbags")
    run_cli("convert", sequence, "bag")
    Path("set").mkdir()
    for name in ("a.mcap", "b.mcap"):
        shutil.copy(next(Path("bag").glob("*.mcap")), f"set/{name}")
    shutil.copy(sequence / "rgb/1.png", "set/photo.png")
    assert run_cli("evaluate", "set", *FAST_TRACKER, "--json", "a.json").exit_status == 0
    assert read_metrics()["sequences"] == 2


@pytest.mark.skipif(sys.platform != "linux", reason="it finds the workers in /proc")
@pytest.mark.slow
def test_ctrl_c_while_the_workers_are_starting_prints_no_traceback():
    arguments = ["evaluate", "synthetic:following", *FAST_TRACKER, "--seed", "0", "1", "--jobs", "2"]
    process = subprocess.Popen(
        [sys.executable, "-m", "rgbt_tracker_ros.cli", *arguments],
        cwd=Path(__file__).parents[2],
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )

    def is_importing():
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        return len(children) > 3 and "numpy" in Path(f"/proc/{children[-1]}/maps").read_text()

    try:
        deadline = time.monotonic() + 240
        while time.monotonic() < deadline and not is_importing():
            time.sleep(0.02)
        # On a busy machine, the workers may be scheduled long before the parent can terminate them.
        process.send_signal(signal.SIGSTOP)
        os.killpg(process.pid, signal.SIGINT)
        time.sleep(1)
        process.send_signal(signal.SIGCONT)
        errors = process.communicate(timeout=60)[1]
    finally:
        process.kill()
    assert process.returncode == 130
    assert b"Traceback" not in errors
