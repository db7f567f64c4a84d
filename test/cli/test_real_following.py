"""`following.yaml` on real video."""

import csv

import numpy as np
import pytest

from rgbt_tracker_ros.core.geometry import compute_iou
from rgbt_tracker_ros.evaluation.sequence_index import read_sequence_index


@pytest.mark.parametrize("options", [(), ("--set", "tracker=dcf")], ids=["default", "dcf"])
def test_a_target_that_disappears_in_smoke_is_not_replaced_by_another_person(run_cli, data, options):
    result = run_cli("track", data / "videos/paired/m3_smoke1", "--config", "following", *options, "--output", "-")
    assert result.exit_status == 0
    tracked_boxes = {
        int(row["frame"]): [float(row[name]) for name in ("x", "y", "width", "height")]
        for row in csv.DictReader(result.stdout.splitlines())
        if row["status"] == "TRACKING"
    }

    def count_frames_on(person):
        (sequence,) = read_sequence_index(data / "sequences.csv", [f"m3_smoke1_{person}"])
        labels = enumerate(sequence.read_labels()[0], sequence.first_image_index)
        return np.sum(
            [compute_iou(tracked_boxes[index], label) > 0.5 for index, label in labels if index in tracked_boxes]
        )

    assert count_frames_on("away") > 80
    assert sum(map(count_frames_on, ("dark", "slim", "tall"))) <= 0.3 * 30
