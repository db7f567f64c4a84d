"""The CSV file that `track` writes."""

from __future__ import annotations

import csv
from typing import TYPE_CHECKING, TextIO

import numpy as np

from .ground_truth import format_stamp

if TYPE_CHECKING:
    from .runner import FrameResult

TRACK_COLUMNS = (
    *("frame", "stamp", "id", "x", "y", "width", "height", "status", "confidence"),
    *("velocity_x", "velocity_y", "rgb_weight", "thermal_weight", "azimuth", "elevation"),
)
_STATE_3D_COLUMNS = (
    *("range_source", "range", "frame_id", "position_x", "position_y", "position_z"),
    *("linear_x", "linear_y", "linear_z", *(f"covariance_{axes}" for axes in ("xx", "xy", "xz", "yy", "yz", "zz"))),
)
_ESTIMATE_FORMAT = "{:.3f} {:.3f} {:.3f} {:.3f} {} {:.3f} {:.2f} {:.2f} {:.3f} {:.3f}"
"""The columns from x to thermal_weight."""


def escape_spreadsheet_text(text: str) -> str:
    """Return `text`, with a leading apostrophe if a spreadsheet would evaluate it as a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


class TrackCsvWriter:
    """Writes a row per target and frame to `file`. Unknown values are empty."""

    def __init__(self, file: TextIO) -> None:
        self._writer = csv.writer(file, lineterminator="\n")
        self._writer.writerow(TRACK_COLUMNS + _STATE_3D_COLUMNS)

    def write_frame(self, frame_result: FrameResult) -> None:
        """Write the rows of `frame_result`."""
        for target in frame_result.result.targets:
            estimate = target.estimate
            bearing = target.bearing
            weights = estimate.camera_weights
            estimate_text = _ESTIMATE_FORMAT.format(
                *estimate.box,
                estimate.status.name,
                estimate.confidence,
                *estimate.velocity,
                weights["rgb"],
                weights["thermal"],
            )
            row = [
                frame_result.frame_index,
                format_stamp(frame_result.result.stamp_ns),
                target.id,
                *estimate_text.split(),
            ]
            row += [f"{bearing.azimuth:.5f}", f"{bearing.elevation:.5f}"] if bearing else ["", ""]
            if state_3d := target.state_3d:
                row += [state_3d.source.name, f"{state_3d.range:.4f}", escape_spreadsheet_text(state_3d.frame_id)]
                row += [f"{value:.4f}" for value in (*state_3d.position, *state_3d.velocity)]
                row += [f"{value:.8g}" for value in state_3d.position_covariance[np.triu_indices(3)]]
            else:
                row += ["NONE", *[""] * (len(_STATE_3D_COLUMNS) - 1)]
            self._writer.writerow(row)
