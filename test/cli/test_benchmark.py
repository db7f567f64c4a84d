import json
import shutil
import time
from itertools import groupby
from pathlib import Path

import cv2
import pytest

from rgbt_tracker_ros import create_tracker

DCF_ONLY = ("--tracker", "dcf", "--no-peers")


def read_json(path="a.json"):
    return json.loads(Path(path).read_text())


@pytest.mark.slow
def test_times_every_tracker_on_the_synthetic_scene_by_default(run_cli):
    result = run_cli("benchmark", "--frames", 5, "--json", "a.json")
    baselines = {"csrt"} if hasattr(cv2, "TrackerCSRT_create") else set()
    assert result.exit_status == 0
    assert read_json()["sequences"] == ["synthetic"]
    assert read_json()["timed_frames"] == 3
    trackers = read_json()["trackers"]
    assert set(trackers) == {"jcda_invsr", "mcft", "dcf"} | baselines
    for name, metrics in trackers.items():
        assert name in result.stdout
        assert metrics["mean_overlap"] > 0.5
        assert metrics["p99_ms"] >= 0.99 * metrics["mean_ms"] > 0
        ratios = {other: metrics["frames_per_second"] / trackers[other]["frames_per_second"] for other in baselines}
        assert metrics["speed_ratio"] == pytest.approx(ratios, rel=1e-3)


def test_mean_iou_equals_that_of_evaluate(run_cli, sequence):
    run_cli("benchmark", sequence, *DCF_ONLY, "--json", "a.json")
    run_cli("evaluate", sequence, "--tracker", "dcf", "--json", "b.json")
    expected = read_json("b.json")["mean_overlap"]
    assert read_json()["trackers"]["dcf"]["mean_overlap"] == pytest.approx(expected, abs=1e-3)


def test_times_a_recording_without_labels_from_a_box(run_cli, sequence):
    assert (
        run_cli("benchmark", sequence / "rgb", "--box", "90,78,14,35", *DCF_ONLY, "--json", "a.json").exit_status == 0
    )
    assert read_json()["trackers"]["dcf"]["mean_overlap"] is None
    assert read_json()["timed_frames"] == 18


def test_excludes_an_invalid_sequence_and_skips_a_corrupt_image(run_cli, sequence):
    for name in ("bad", "good"):
        shutil.copytree(sequence, f"set/{name}")
    Path("set/bad/groundtruth.txt").write_text("1,2,3,4\n")
    image_path = Path("set/good/rgb/8.png")
    image_path.write_bytes(image_path.read_bytes()[:2000])
    assert run_cli("benchmark", "set", *DCF_ONLY, "--json", "a.json").exit_status == 1
    assert read_json()["sequences"] == ["good"]
    assert list(read_json()["failed"]) == ["bad"]
    assert read_json()["timed_frames"] == 17


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--frames", "2"], "3 or more"),
        (["--tracker", "kcf"], "unknown tracker"),
        (["--tracker", "nano"], "nano needs"),
        (["--json", "groundtruth.txt"], "will not be overwritten"),
    ],
)
def test_a_usage_error_prints_one_line(run_expecting_error, sequence, options, message):
    Path("groundtruth.txt").write_text("1,2,3,4\n")
    assert message in run_expecting_error("benchmark", sequence, *options)


def test_trackers_alternate_and_only_their_updates_are_timed(run_cli, sequence, monkeypatch):
    """On a fake clock, an update takes as many seconds as the tracker's seed, and decoding an image takes 100."""
    tracker_class = type(create_tracker("dcf"))
    update, imdecode = tracker_class.update, cv2.imdecode
    update_seeds, decoding_seconds = [], []

    def record_update(tracker, frame):
        update_seeds.append(tracker.settings.seed)
        return update(tracker, frame)

    def record_decoding(*arguments):
        decoding_seconds.append(100)
        return imdecode(*arguments)

    monkeypatch.setattr(tracker_class, "update", record_update)
    monkeypatch.setattr(cv2, "imdecode", record_decoding)
    monkeypatch.setattr(time, "thread_time", lambda: sum(update_seeds) + sum(decoding_seconds))
    run_cli("benchmark", sequence, "--tracker", "dcf,seed=1", "dcf,seed=2", "--no-peers", "--json", "a.json")
    assert len(decoding_seconds) >= 40
    assert [(seed, len(list(batch))) for seed, batch in groupby(update_seeds)] == [(1, 9), (2, 19), (1, 10)]
    assert read_json()["timed_frames"] == 18
    assert [metrics["mean_ms"] for metrics in read_json()["trackers"].values()] == [1000, 2000]
