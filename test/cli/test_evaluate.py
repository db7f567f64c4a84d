import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from html.parser import HTMLParser
from pathlib import Path

import cv2
import numpy as np
import pytest

USE_DCF = ("--tracker", "dcf")


def read_json(path="a.json"):
    return json.loads(Path(path).read_text())


class ParsedPage(HTMLParser):
    def __init__(self, path="report/index.html"):
        super().__init__()
        self.tags, self.urls, self.texts = set(), [], []
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        if text := data.strip():
            self.texts.append(text)


def test_scoring_the_result_files_reproduces_the_scores(run_cli, sequence):
    options = "--protocol", "gtot", "--json"
    assert run_cli("evaluate", sequence, *USE_DCF, "--results", "r", *options, "a.json").exit_status == 0
    assert np.loadtxt("r/dcf/walk.txt", int, delimiter=",").shape == (20, 4)
    assert run_cli("score", "r/dcf", "--truth", sequence.parent, *options, "b.json").exit_status == 0
    evaluated, scored = read_json("a.json"), read_json("b.json")
    assert evaluated["precision"] == scored["precision"]
    assert evaluated["success"] == scored["success"] > 0.6
    assert evaluated["frames_per_second"] > 0
    assert scored["frames_per_second"] is None


@pytest.mark.slow
def test_the_csv_of_track_gets_the_scores_of_evaluate(run_cli, sequence):
    run_cli("evaluate", sequence, "--json", "a.json")
    run_cli("track", sequence, "--output", "track.csv")
    run_cli("score", "track.csv", "--truth", sequence, "--json", "b.json")
    assert read_json("b.json")["mean_overlap"] == pytest.approx(read_json()["mean_overlap"], abs=1e-5)


@pytest.mark.slow
def test_each_tracker_and_seed_gets_its_own_results_for_any_number_of_jobs(run_cli, sequence):
    argv = "evaluate", sequence, "--tracker", "jcda_invsr", "jcda_invsr,jcda_invsr.sparsity=1", "--seed", 0, 1
    run_cli(*argv, "--results", "serial", "--json", "a.json")
    run_cli(*argv, "--results", "parallel", "--jobs", 2)
    serial, parallel = (
        {path.parent.name: path.read_text() for path in Path(name).glob("*/*")} for name in ("serial", "parallel")
    )
    assert serial == parallel
    assert len(set(serial.values())) == 4
    run_cli("score", "serial/jcda_invsr_seed0", "serial/jcda_invsr_seed1", "--truth", sequence, "--json", "b.json")
    combined, seeds = read_json()["trackers"]["jcda_invsr"], read_json("b.json")["trackers"].values()
    assert combined["mean_overlap"] == pytest.approx(np.mean([seed["mean_overlap"] for seed in seeds]), abs=1e-5)
    assert combined["success_spread"] == pytest.approx(np.std([seed["success"] for seed in seeds], ddof=1), abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["visible", "rgb"])
def test_a_second_run_replaces_the_result_of_a_source_that_is_named_like_a_camera(run_cli, sequence, name):
    """Its result file has the name of a benchmark's label file, which no other output may replace."""
    shutil.copytree(sequence, name)
    argv = "evaluate", name, *USE_DCF, "--results", "r"
    assert run_cli(*argv).exit_status == 0
    (result_path,) = Path("r").glob("*/*")
    assert result_path.name == f"{name}.txt"
    expected = result_path.read_text()
    result_path.write_text("1,2,3,4\n")
    assert run_cli(*argv).exit_status == 0
    assert result_path.read_text() == expected


@pytest.mark.slow
def test_shifted_starts_are_twelve_different_boxes(run_cli, sequence):
    run_cli("evaluate", sequence, *USE_DCF, "--shifted-starts", "--results", "r")
    assert len({path.read_text().splitlines()[0] for path in Path("r").glob("*/walk.txt")}) == 12


@pytest.mark.slow
def test_csrt_runs_as_a_baseline_if_it_is_installed(run_cli, run_expecting_error, sequence):
    if hasattr(cv2, "TrackerCSRT_create"):
        run_cli("evaluate", sequence, "--tracker", "csrt", "--json", "a.json")
        assert read_json()["mean_overlap"] > 0.5
    else:
        assert "contrib" in run_expecting_error("evaluate", sequence, "--tracker", "csrt")


def test_nano_requires_its_model_files(run_expecting_error, sequence):
    assert "nano needs" in run_expecting_error("evaluate", sequence, "--tracker", "nano")


def test_an_invalid_sequence_is_reported_and_excluded(run_cli, sequence, caplog):
    for name in ("bad", "good"):
        shutil.copytree(sequence, f"set/{name}")
    Path("set/bad/groundtruth.txt").write_text("1,2,3,4\n" * 19)
    assert run_cli("evaluate", "set", *USE_DCF, "--json", "a.json").exit_status == 1
    assert "19 labels, but there are 20 frames" in read_json()["failed"]["bad"]
    assert read_json()["sequences"] == 1
    assert "excluded bad" in caplog.text


def test_a_sequence_that_one_tracker_lacks_is_excluded_for_all(run_cli):
    for name, x in {"truth/a": 10, "truth/b_a": 10, "x/x_a": 10, "x/x_b_a": 90, "y/a": 10}.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(f"{name}.txt").write_text(f"{x},10,20,20\n" * 3)
    assert run_cli("score", "x", "y", "--truth", "truth", "--json", "a.json").exit_status == 1
    assert [metrics["mean_overlap"] for metrics in read_json()["trackers"].values()] == [1, 1]


@pytest.mark.slow
def test_an_attribute_is_scored_on_the_frames_that_have_it(run_cli):
    Path("walk").mkdir()
    Path("walk/groundtruth.txt").write_text("10,10,20,20\n" * 3)
    Path("walk/occlusion.tag").write_text("0\n1\n0\n")
    Path("result.txt").write_text("10,10,20,20\n15,10,20,20\n10,10,20,20\n")
    run_cli("score", "result.txt", "--truth", "walk", "--json", "a.json", "--report", "report")
    metrics = read_json()["trackers"]["result"]["per_attribute"]["occlusion"]
    assert metrics["frames"] == 1
    assert metrics["mean_overlap"] == 0.6
    assert "occlusion" in ParsedPage().texts


@pytest.mark.slow
def test_the_report_is_self_contained_and_escapes_names(run_cli, sequence):
    for name in ("<b>=1+1", "=1+1"):
        shutil.copytree(sequence, f"set/{name}")
    tracker = '<u>" src="x.yaml'
    Path(tracker).write_text("tracker: dcf\n")
    assert run_cli("evaluate", "set", "--tracker", tracker, "--report", "report").exit_status == 0
    page = ParsedPage()
    assert "<b>=1+1" in page.texts
    assert tracker in page.texts
    assert not page.tags & {"b", "u", "script", "link"}
    assert all(url.startswith(("data:", "#")) for url in page.urls)
    assert sum(url.startswith("data:image/jpeg") for url in page.urls) == 4
    names = {row["sequence"] for row in csv.DictReader(Path("report/scores.csv").read_text().splitlines())}
    assert names == {"", "<b>=1+1", "'=1+1"}


@pytest.mark.slow
def test_the_report_shows_the_longest_false_track_first(run_cli, sequence):
    labels = np.loadtxt(sequence / "groundtruth.txt", delimiter=",")
    for name, frame_indices in (("brief", [2, 3, 4, 6, 7, 8, 10, 11, 12]), ("long", range(12, 18))):
        shifted_labels = labels.copy()
        shifted_labels[list(frame_indices), 0] += 100
        np.savetxt(shutil.copytree(sequence, Path("set", name)) / "groundtruth.txt", shifted_labels)
    assert run_cli("evaluate", "set", *USE_DCF, "--report", "report", "--json", "a.json").exit_status == 0
    assert read_json()["wrong"] == pytest.approx((9 + 6) / 40)
    texts = ParsedPage().texts
    assert texts[texts.index("lasts, s") + 1 :][:8] == ["long", "dcf", "0.40", "0.20", "brief", "dcf", "0.07", "0.10"]
    captions = [text for text in texts if text.startswith("frame ")]
    assert captions[0] == "frame 12: dcf, IoU 0.00, TRACKING; start of its longest false track"


@pytest.mark.parametrize(("signal_number", "job_count"), [(signal.SIGINT, "1"), (signal.SIGTERM, "2")])
@pytest.mark.slow
def test_an_interrupted_evaluation_keeps_the_finished_sequences(sequence, tmp_path, signal_number, job_count):
    long_source = "synthetic:following"
    argv = ["evaluate", sequence, long_source, *USE_DCF, "--jobs", job_count, "--results", "r", "--json", "a.json"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])}
    process = subprocess.Popen(
        [sys.executable, "-m", "rgbt_tracker_ros.cli", *argv],
        cwd=tmp_path,
        env=environment,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        deadline = time.monotonic() + 240
        while not (tmp_path / "r/dcf/walk.txt").exists() and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.1)
        process.send_signal(signal_number)
        stderr = process.communicate(timeout=60)[1]
    finally:
        process.kill()
    assert process.returncode == 130
    assert b"Traceback" not in stderr
    partial_scores = read_json(tmp_path / "a.partial.json")
    assert partial_scores["sequences"] == 1
    assert partial_scores["unfinished"] == [long_source]
    assert not (tmp_path / "a.json").exists()


@pytest.mark.parametrize(("tracker", "precision", "success"), [("JMMAC", 0.902, 0.732), ("APFNet", 0.905, 0.737)])
def test_published_gtot_results_get_their_published_scores(run_cli, data, tracker, precision, success):
    directory = data / "gtot-scoring"
    run_cli("score", directory / tracker, "--truth", directory / "truth", "--protocol", "gtot", "--json", "a.json")
    assert read_json()["precision"] == pytest.approx(precision, abs=1e-3)
    assert read_json()["success"] == pytest.approx(success, abs=1e-3)


@pytest.mark.parametrize(
    ("rows", "expected_iou", "warning"),
    [
        ([f"{frame},1,{10 * frame},10,20,20,1,-1,-1,-1" for frame in (1, 2)], (2 + 1 / 3) / 4, "2 of 4 labels have no"),
        (["frame,x,y,w,h", *(f"{frame},{10 * frame},10,20,20" for frame in (1, 2, 3, 4))], 1, "counting from 1"),
        (["1", "20,10,20,20", "2", "0"], 0.5, "2 of 4 labels have a row with no box"),
    ],
)
def test_frames_without_a_result_are_scored_and_logged(run_cli, caplog, rows, expected_iou, warning):
    Path("labels.txt").write_text("".join(f"{10 * frame},10,20,20\n" for frame in (1, 2, 3, 4)))
    Path("result.txt").write_text("\n".join(rows))
    run_cli("score", "result.txt", "--truth", "labels.txt", "--json", "a.json")
    assert read_json()["mean_overlap"] == pytest.approx(expected_iou, abs=1e-5)
    assert warning in caplog.text
