"""The examples in the docs of earlier releases still work. See test/stored/README.md."""

import csv
import os
import runpy
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from rgbt_tracker_ros import Status
from rgbt_tracker_ros.core.geometry import compute_iou

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
RELEASES = ("ce7aa74", "b94f651")


def get_example_path(release, name):
    return STORED_DIRECTORY / release / "examples" / name


def run_example(release, name, **variables):
    """Run the Python example `name` of `release` with the global `variables`, and return its globals."""
    return runpy.run_path(str(get_example_path(release, name)), variables)


def list_command_lines():
    texts = (get_example_path(release, "commands.txt").read_text(encoding="utf-8") for release in RELEASES)
    return sorted({line for text in texts for line in text.splitlines()})


@pytest.mark.parametrize("command_line", list_command_lines(), ids=lambda line: line.partition(" ")[2][:60])
def test_the_argument_parser_accepts_a_documented_command_line(run_cli, monkeypatch, command_line):
    _, command_name, *arguments = shlex.split(command_line)
    # The examples name data sets and bags that are not in the repository.
    monkeypatch.setattr(f"rgbt_tracker_ros.cli.{command_name}.run_command", lambda arguments: 0)
    result = run_cli(command_name, *arguments)
    assert result.exit_status == 0, result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_the_tracker_example_tracks_its_target(release):
    variables = run_example(release, "tracker.py.txt")
    estimate = variables["estimate"]
    assert estimate.status is Status.TRACKING
    assert compute_iou(tuple(estimate.box), tuple(variables["scene"].truth(0.033).box)) > 0.8


@pytest.mark.parametrize("release", RELEASES)
def test_the_scene_example_renders_a_frame_with_ground_truth(release):
    variables = run_example(release, "scene.py.txt")
    ground_truth = variables["truth"]
    assert variables["frame"].rgb.shape == (480, 640, 3)
    # The 1.75 m walker is 9 m ahead, to the left of the occluder. The focal length is 554 px.
    assert ground_truth.box.height == pytest.approx(554 * 1.75 / 9, rel=0.05)
    assert ground_truth.visible > 0.5
    assert ground_truth.position[0] == pytest.approx(9)


def test_the_model_registration_example_creates_a_spec():
    @dataclass(frozen=True)
    class TemplateSettings:
        pass

    spec = run_example("b94f651", "model_spec.py.txt", TemplateSettings=TemplateSettings)["SPEC"]
    assert spec.settings == TemplateSettings()


@pytest.mark.slow
def test_the_model_plugin_example_tracks_through_the_command_line(sequence, tmp_path):
    (tmp_path / "outside_model.py").write_bytes(get_example_path("b94f651", "model.py.txt").read_bytes())
    (metadata_directory := tmp_path / "outside_model-1.0.dist-info").mkdir()
    (metadata_directory / "METADATA").write_text("Name: outside-model\nVersion: 1.0\n")
    (metadata_directory / "entry_points.txt").write_text("[rgbt_tracker_ros.models]\ntemplate = outside_model:SPEC\n")
    # Entry points are read at import, so the plugin needs a new process.
    argv = [sys.executable, "-m", "rgbt_tracker_ros.cli", "track", sequence, "--tracker", "template", "--output", "-"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, [tmp_path, *sys.path]))}
    process = subprocess.run(argv, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert [row["status"] for row in csv.DictReader(process.stdout.splitlines())] == ["TRACKING"] * 20
