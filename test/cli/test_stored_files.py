"""Files from earlier releases open unchanged, and outputs keep their columns and keys. See test/stored/README.md."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from rgbt_tracker_ros.cameras.settings import RegistrationSettings
from rgbt_tracker_ros.config.loading import load_settings
from rgbt_tracker_ros.config.registration_file import load_calibration
from rgbt_tracker_ros.config.retired import RETIRED
from rgbt_tracker_ros.core.parameters import list_parameters

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
CE7AA74 = STORED_DIRECTORY / "ce7aa74"
B94F651 = STORED_DIRECTORY / "b94f651"
PARAMETER_FILES = [
    path
    for directory in (CE7AA74, B94F651)
    for path in (directory / "parameters.yaml", *sorted(directory.glob("config/*.yaml")))
]

for_each_release = pytest.mark.parametrize("release_directory", [CE7AA74, B94F651], ids=lambda path: path.name)


def flatten_mapping(mapping, prefix=""):
    """Return the leaves of the nested `mapping` by dotted key. An empty mapping is a leaf."""
    leaves = {}
    for key, value in mapping.items():
        is_nested = isinstance(value, dict) and value
        leaves |= flatten_mapping(value, f"{prefix}{key}.") if is_nested else {prefix + key: value}
    return leaves


def read_json(path):
    return flatten_mapping(json.loads(Path(path).read_text(encoding="utf-8")))


def read_yaml(path):
    return yaml.safe_load(Path(path).read_text(encoding="utf-8"))


def read_csv(path):
    return list(csv.reader(Path(path).read_text(encoding="utf-8").splitlines()))


def assert_keeps_columns(path, stored_path):
    """Assert that the header of `path` starts with that of `stored_path`."""
    expected_columns = read_csv(stored_path)[0]
    assert read_csv(path)[0][: len(expected_columns)] == expected_columns


@pytest.mark.parametrize("path", PARAMETER_FILES, ids=lambda path: path.relative_to(STORED_DIRECTORY).as_posix())
def test_a_parameter_file_sets_every_parameter_that_is_not_retired(path):
    get_stored_values = flatten_mapping(read_yaml(path)["/**"]["ros__parameters"])
    loaded_values = {name: value for name, (_, value) in list_parameters(load_settings(path)).items()}
    expected = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in get_stored_values.items()
        if name not in RETIRED
    }
    assert {name: loaded_values[name] for name in expected} == expected


@pytest.mark.slow
@for_each_release
def test_track_accepts_the_parameter_file_and_keeps_its_csv_columns(run_cli, sequence, release_directory):
    shutil.copy(release_directory / "track.csv", "track.csv")
    result = run_cli("track", sequence, "--config", release_directory / "parameters.yaml", "--output", "track.csv")
    assert result.exit_status == 0, result.stderr
    assert len(read_csv("track.csv")) == 21
    assert_keeps_columns("track.csv", release_directory / "track.csv")


@for_each_release
def test_a_registration_file_loads_with_its_sizes_and_homography(release_directory):
    path = release_directory / "registration.yaml"
    calibration = load_calibration(RegistrationSettings(file=str(path)))
    assert calibration.sizes == {"rgb": (640, 480), "thermal": (320, 256)}
    np.testing.assert_allclose(calibration.matrix, read_yaml(path)["thermal_to_rgb"])


@for_each_release
def test_a_stored_track_gets_the_stored_scores(run_cli, release_directory):
    shutil.copy(release_directory / "scores.json", "scores.json")
    track_path, labels_path = release_directory / "track.csv", release_directory / "labels.txt"
    result = run_cli("score", track_path, "--truth", labels_path, "--json", "scores.json")
    assert result.exit_status == 0, result.stderr
    scores, expected = read_json("scores.json"), read_json(release_directory / "scores.json")
    assert {key: scores[key] for key in expected} == expected


@pytest.mark.slow
def test_an_exported_sequence_keeps_its_calibration_and_stamps_when_exported_again(run_cli):
    # The images are rendered here because they are too large to store.
    assert run_cli("export", "synthetic:rig", "stored", "--to", 0.2).exit_status == 0
    shutil.copytree(B94F651 / "export", "stored", dirs_exist_ok=True)
    result = run_cli("export", "stored", "exported")
    assert result.exit_status == 0, result.stderr

    calibration = flatten_mapping(read_yaml("exported/calibration.yaml"))
    for key, expected in flatten_mapping(read_yaml(B94F651 / "export/calibration.yaml")).items():
        assert calibration[key] == pytest.approx(expected), key
    expected_rows = read_csv(B94F651 / "export/stamps.csv")
    assert [row[: len(expected_rows[0])] for row in read_csv("exported/stamps.csv")] == expected_rows


@pytest.mark.slow
@pytest.mark.parametrize(
    ("json_name", "arguments"),
    [
        ("scoreboard.json", ["scoreboard", "sequences.csv", "--starts", "third"]),
        ("evaluation.json", ["evaluate", "walk"]),
        ("benchmark.json", ["benchmark", "walk", "--no-peers"]),
    ],
    ids=["scoreboard", "evaluate", "benchmark"],
)
def test_a_command_overwrites_its_stored_json_with_the_same_keys(run_cli, sequence, json_name, arguments):
    shutil.copytree(sequence, "walk")
    shutil.copy(B94F651 / "sequences.csv", "sequences.csv")
    shutil.copy(B94F651 / json_name, json_name)
    result = run_cli(*arguments, "--tracker", "dcf", "--json", json_name)
    assert result.exit_status == 0, result.stderr
    assert Path(json_name).read_bytes() != (B94F651 / json_name).read_bytes()
    assert read_json(json_name).keys() >= read_json(B94F651 / json_name).keys()
