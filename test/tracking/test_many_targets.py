import cv2
import numpy as np
import pytest
from frame_driver import create_pipeline, push_frame

from rgbt_tracker_ros import Box, Frame, Status
from rgbt_tracker_ros.tracking import candidates
from rgbt_tracker_ros.tracking.models.dcf import Dcf

SIDE = 24
TEXTURES = [
    cv2.resize(texture, (SIDE, SIDE)) for texture in np.random.default_rng(0).integers(110, 255, (7, 5, 5, 3), np.uint8)
]
BACKGROUND = cv2.resize(np.random.default_rng(1).integers(30, 130, (6, 40, 3), np.uint8), (640, 96))


def get_box(target, index):
    return Box(20 + 84 * target + index, 36, SIDE, SIDE)


class SquareScene:
    """Squares that drift to the right. The last one is the primary target."""

    def __init__(self, target_count):
        self.target_count = target_count
        self.index = 0
        self.pipeline = create_pipeline()
        push_frame(self.pipeline, self.render_frame(()))
        for target in range(target_count):
            self.pipeline.start(get_box(target, 0))

    def render_frame(self, hidden_indices):
        image = BACKGROUND.copy()
        for target in set(range(self.target_count)) - set(hidden_indices):
            x, y, _, _ = get_box(target, self.index)
            image[y : y + SIDE, x : x + SIDE] = TEXTURES[target]
        return Frame(self.index / 30, image)

    def advance_frames(self, frame_count, hidden_indices=()):
        for _ in range(frame_count):
            self.index += 1
            targets = push_frame(self.pipeline, self.render_frame(hidden_indices))
        return [target.estimate for target in targets]


def test_every_target_is_located_on_every_frame_and_their_crops_share_the_networks_batches(monkeypatch):
    scene = SquareScene(7)
    scene.advance_frames(12)
    located, batch_sizes = [], []
    locate, assess_boxes = Dcf.locate, candidates.assess_boxes
    monkeypatch.setattr(Dcf, "locate", lambda *call: located.append(call[2].centre[0] // 84) or locate(*call))
    monkeypatch.setattr(candidates, "assess_boxes", lambda batch: batch_sizes.append(len(batch)) or assess_boxes(batch))
    for _ in range(6):
        for target, estimate in enumerate(scene.advance_frames(1)):
            assert estimate.status is Status.TRACKING
            assert estimate.box.centre == pytest.approx(get_box(target, scene.index).centre, abs=1)
    assert [located.count(target) for target in range(7)] == [6] * 7
    assert [size for size in batch_sizes if size] == [7, 7]


def test_a_target_that_vanishes_coasts_on_the_next_frame():
    scene = SquareScene(7)
    scene.advance_frames(12)
    assert all(estimate.status is Status.COASTING for estimate in scene.advance_frames(1, hidden_indices=range(7)))
