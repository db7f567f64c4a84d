"""The two networks. See docs/network.md.

The refiner corrects and verifies a candidate's box, from a crop of twice that box in one camera. The embedder describes
a box for the target's gallery.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from importlib import resources
from typing import NamedTuple

import cv2
import numpy as np

from ..core.compiled import Float32Array
from ..core.frame import Camera
from ..core.geometry import Box, Float64Array
from ..core.onnx_graph import OnnxRuntimeGraph, OpenCvGraph, load_graph
from .appearance.sampler import PatchSampler

CROP_SIDE = 48
CROP_BLUR = 0.7
"""In pixels of a crop. The training crops were resampled twice, so they are softer than a camera's."""
EMBEDDER_GRID = (64, 128)
EMPTY_TEMPLATE = np.zeros((144, 29), np.float32)
"""Stands in for both templates in a pass whose purpose is to make the first one."""


class Query(NamedTuple):
    """A box in one camera's image, and the target's first and recent templates in that camera."""

    sampler: PatchSampler
    box: Box
    first: Float32Array
    recent: Float32Array


class Assessment(NamedTuple):
    """The network's outputs for a query."""

    camera: Camera
    box: Box
    """The refined box."""
    errors: Float64Array
    """The expected errors of its width and height, as fractions."""
    match: float
    """The mean of the logits that the box holds the object of the first template, and of the recent one."""
    visibility: float
    """Near 1 if all of the object is visible, 0.5 at four fifths, and near 0 at half."""
    template: Float32Array
    """The query's own box, as a template for later queries."""

    def refine_box(self, queried: Box) -> Box:
        """Return `box` with half of its change of size from the `queried` one, which is less certain than its shift."""
        return Box.from_center(self.box.centre, np.sqrt(self.box.size * queried.size))


def sample_crop(sampler: PatchSampler, box: Box) -> Float32Array:
    """Return the network's three input planes for `box`. Those of chroma are 0 for a thermal `sampler`."""
    planes = sampler.window(box.centre, 2 * box.size, (CROP_SIDE, CROP_SIDE))
    crop = np.zeros((3, CROP_SIDE, CROP_SIDE), np.float32)
    crop[: len(planes)] = cv2.GaussianBlur(planes.reshape(-1, CROP_SIDE), (3, 3), CROP_BLUR).reshape(planes.shape)
    return crop


def assess_boxes(queries: Sequence[Query]) -> list[Assessment]:
    """Run the network on all `queries`, as one batch."""
    if not queries:
        return []
    edges, verdicts, templates = _load_network("refiner", "edges", "verdicts", "templates").compute_outputs(
        crops=np.array([sample_crop(query.sampler, query.box) for query in queries]),
        first=np.array([query.first for query in queries]),
        recent=np.array([query.recent for query in queries]),
    )
    return list(map(_decode_outputs, queries, edges.tolist(), verdicts.tolist(), templates))


def encode_template(sampler: PatchSampler, box: Box) -> Float32Array:
    """Return the template of `box` in the camera of `sampler`."""
    return assess_boxes([Query(sampler, box, EMPTY_TEMPLATE, EMPTY_TEMPLATE)])[0].template


def embed_box(sampler: PatchSampler, box: Box) -> Float32Array:
    """Return the embedder's unit vector for the appearance of `box` in the camera of `sampler`."""
    if sampler.camera == "rgb":
        crop = sampler.sample_pixels(box.centre, box.size, EMBEDDER_GRID)
    else:  # The surroundings become dark grey, and a warm target light grey.
        crop = (100 + 250 * sampler.window(box.centre, box.size, EMBEDDER_GRID)).repeat(3, 0)
    return _load_network("embedder", "embeddings").compute_outputs(crops=crop[None])[0][0]


@functools.cache
def _load_network(name: str, *output_names: str) -> OnnxRuntimeGraph | OpenCvGraph:
    return load_graph((resources.files(__package__) / "weights" / f"{name}.onnx").read_bytes(), output_names)


def _decode_outputs(query: Query, edges: list[float], verdicts: list[float], template: Float32Array) -> Assessment:
    """`edges` are the left, top, right and bottom ones, in sides of the query's box from its centre."""
    x, y, width, height = query.box
    left, top, right, bottom = edges
    centre = x + width * (1 + left + right) / 2, y + height * (1 + top + bottom) / 2
    box = Box.from_center(centre, (width * max(right - left, 0.3), height * max(bottom - top, 0.3)))
    first_match, recent_match, visibility, *log_errors = verdicts
    left, top, right, bottom = (math.exp(each - 3) for each in log_errors)
    errors = np.array([math.hypot(left, right), math.hypot(top, bottom)])
    visibility = 0.5 + 0.5 * math.tanh((visibility - 1.5) / 2)
    return Assessment(query.sampler.camera, box, errors, (first_match + recent_match) / 2, visibility, template)
