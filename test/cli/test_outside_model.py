import csv
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from rgbt_tracker_ros.core.geometry import compute_iou

MODEL_SOURCE = '''
import sys
from dataclasses import dataclass, replace

import cv2
import numpy as np

from rgbt_tracker_ros.core.geometry import BoxError
from rgbt_tracker_ros.core.parameters import parameter
from rgbt_tracker_ros.tracking.models.base import ModelSpec


@dataclass(frozen=True)
class TemplateSettings:
    cells: int = parameter(16, "Pixels across the template.", (8, 64))


class Template:
    """Finds the first frame's patch again, by normalised correlation."""

    def __init__(self, settings, random):
        self.cells = settings.cells

    def start(self, views, centre, size):
        print("template of", self.cells, file=sys.stderr)
        self.template = views[0].window(centre, size, (self.cells, self.cells))[0]

    def locate(self, views, prior):
        window = views[0].window(prior.centre, 2 * prior.size, (2 * self.cells, 2 * self.cells))[0]
        _, score, _, corner = cv2.minMaxLoc(cv2.matchTemplate(window, self.template, cv2.TM_CCOEFF_NORMED))
        centre = prior.centre + (np.array(corner) / self.cells - 0.5) * prior.size
        return [replace(prior.as_peak(), centre=centre, score=score, evidence={views[0].camera: score})]

    def learn(self, views, peak):
        pass


SPEC = ModelSpec("outside_model:Template", TemplateSettings(), BoxError(0.05, 0.1))
'''


@pytest.mark.slow
def test_a_plugin_model_runs_through_the_command_line_with_a_3d_state(sequence, tmp_path):
    (tmp_path / "outside_model.py").write_text(MODEL_SOURCE)
    (metadata_directory := tmp_path / "outside_model-1.0.dist-info").mkdir()
    (metadata_directory / "METADATA").write_text("Name: outside-model\nVersion: 1.0\n")
    (metadata_directory / "entry_points.txt").write_text("[rgbt_tracker_ros.models]\ntemplate = outside_model:SPEC\n")
    argv = ["track", sequence, "--thermal", "none", "--tracker", "template,template.cells=24", "--output", "-"]
    argv += ["--set", "rgb.field_of_view=1.0", "--set", "range.target_height=1.7"]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, [tmp_path, Path(__file__).parents[2], *sys.path]))
    }
    process = subprocess.run(
        [sys.executable, "-m", "rgbt_tracker_ros.cli", *argv], env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert "template of 24" in process.stderr
    rows = list(csv.DictReader(process.stdout.splitlines()))
    labels = np.loadtxt(sequence / "groundtruth.txt", delimiter=",")
    boxes = np.array([[row[name] for name in ("x", "y", "width", "height")] for row in rows], float)
    assert compute_iou(boxes, labels).min() > 0.5
    last_row = rows[-1]
    assert last_row["status"] == "TRACKING"
    assert last_row["range_source"] == "KNOWN_HEIGHT"
    assert float(last_row["position_z"]) == pytest.approx(120 / np.tan(0.5) * 1.7 / labels[-1, 3], rel=0.15)
    assert float(last_row["covariance_zz"]) > 0
