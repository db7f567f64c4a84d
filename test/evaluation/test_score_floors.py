"""Scores on a few short real sequences must not decrease. Raise a floor whenever a tracker improves."""

import json

import pytest

from rgbt_tracker_ros.cli import main

SEQUENCES = ("elecbike3", "m3_smoke1_away", "crowd", "MOT16-09_id1", "Crossing", "Skiing")


@pytest.fixture
def run_scoreboard(data, tmp_path):
    """Return a function that runs `scoreboard` for one tracker on the real sequences, and returns its metrics."""

    def run_scoreboard(tracker, *options):
        json_path = tmp_path / "scores.json"
        argv = ["scoreboard", str(data / "sequences.csv"), "--tracker", tracker, *options, "--json", str(json_path)]
        assert main(argv) == 0
        return json.loads(json_path.read_text())["trackers"][tracker]

    return run_scoreboard


@pytest.mark.parametrize(
    ("tracker", "min_success", "max_wrong", "min_reported"),
    [
        pytest.param("dcf", 0.60, 0.13, 0.93, id="dcf"),
        pytest.param("jcda_invsr", 0.58, 0.16, 0.93, id="jcda_invsr"),
        pytest.param("mcft", 0.59, 0.16, 0.93, id="mcft"),
    ],
)
def test_scores_stay_above_their_floors(run_scoreboard, tracker, min_success, max_wrong, min_reported):
    # On so few sequences, one seed's scores vary by as much as the floors allow. The manual uses these three seeds too.
    metrics = run_scoreboard(tracker, "--only", "tune", *SEQUENCES, "--seed", "0", "1", "2")
    assert set(metrics["per_sequence"]) == set(SEQUENCES)
    assert metrics["success"] >= min_success
    assert metrics["wrong"] <= max_wrong
    assert metrics["reported"] >= min_reported


# mcft_paper succeeds on aftertree with 11 of the seeds 0 to 21, so a change to its sampling may need another seed here.
@pytest.mark.parametrize(
    ("preset", "sequence_name", "seed"), [("mcft_paper", "aftertree", "1"), ("jcda_invsr_paper", "Quarreling", "0")]
)
def test_each_paper_preset_tracks_its_reference_sequence(run_scoreboard, preset, sequence_name, seed):
    assert run_scoreboard(preset, "--only", sequence_name, "--starts", "forward", "--seed", seed)["success"] > 0.65
