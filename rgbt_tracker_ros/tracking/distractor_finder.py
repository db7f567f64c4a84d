"""Finds the distractors around one target, and describes them for its `DistractorTracks`."""

from __future__ import annotations

import math

from ..core.geometry import Box
from ..core.observation import Observation
from .appearance.sampler import PatchSampler
from .distractors import DistractorTracks
from .network import embed_box
from .target_appearance import TargetAppearance

SCAN_INTERVAL = 8
SCAN_TILE_CELLS = 48
SCAN_PROPOSAL_COUNT = 4
"""Frames between scans for distractors beyond the model's reach, the cells across a scan, and its max results."""
EMBEDDING_INTERVAL = 3.0
"""Seconds between two embeddings of one distractor."""
MIN_SEPARATION = 0.7
"""Sides of the box by which two centres must differ, along one axis, to be those of two objects."""


class DistractorFinder:
    """An object is a distractor for good once it has been seen while the target was clearly elsewhere."""

    def __init__(self, gallery: DistractorTracks, appearance: TargetAppearance) -> None:
        self._gallery = gallery
        self._appearance = appearance
        self._frame_count = 0

    def follow_distractors(self, boxes: list[Box], target: Box | None) -> None:
        """Let `boxes` continue known distractors, while the `target` is unseen or in doubt."""
        for box in boxes:
            if target is None or _are_separate(box, target):
                self._gallery.add_observation(box, lifetime=0.0)

    def find_distractors(
        self, observation: Observation, boxes: list[Box], target: Box, samplers: list[PatchSampler]
    ) -> None:
        """Record `boxes`, and periodically the results of a scan of `samplers`, as distractors beside `target`."""
        self._frame_count += 1
        if observation.bounds and self._frame_count % SCAN_INTERVAL == 1:
            clearest = [max(samplers, key=lambda sampler: sampler.weight)]
            templates = self._appearance.coarse_templates
            proposals = templates.find_proposals(
                clearest, target, observation.bounds, SCAN_TILE_CELLS, SCAN_PROPOSAL_COUNT
            )
            boxes = boxes + [box for _, box in proposals if all(_are_separate(box, other) for other in boxes)]
        self.add_distractors(observation, [box for box in boxes if _are_separate(box, target)])

    def add_distractors(self, observation: Observation, boxes: list[Box], lifetime: float = math.inf) -> None:
        """Record `boxes` of a recent `observation` as distractors for `lifetime` seconds, and describe the one due."""
        appearance = self._appearance
        if not appearance.shell.look_alikes:
            return
        seen = [self._gallery.add_observation(box, lifetime) for box in boxes]
        distractor = self._gallery.select_for_descriptor_update(seen)
        if distractor is None:
            return
        box = boxes[seen.index(distractor)]
        samplers = appearance.views.create_samplers(observation, box)
        match = appearance.templates.match_box(samplers, box)
        distractor.descriptors = {camera: patch.descriptor for camera, patch in match.patches.items()}
        if observation.stamp - distractor.embedding_stamp >= EMBEDDING_INTERVAL:
            distractor.embedding_stamp = observation.stamp
            for sampler in appearance.select_network_samplers(samplers, match)[:1]:
                distractor.embeddings[sampler.camera] = embed_box(sampler, box)


def _are_separate(first: Box, second: Box) -> bool:
    across = abs(first.x - second.x + (first.width - second.width) / 2) / first.width
    down = abs(first.y - second.y + (first.height - second.height) / 2) / first.height
    return max(across, down) > MIN_SEPARATION
