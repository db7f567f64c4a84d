import dataclasses
import math
import subprocess
import sys

import cv2
import numpy as np
import pytest
from staging import TRACKERS, follow, walk

from rgbt_tracker_ros import Box, Frame, Status, create_tracker

GREY = np.zeros((40, 60), np.uint8)


@pytest.mark.slow
@pytest.mark.parametrize("tracker", [*TRACKERS, "jcda_invsr_paper", "mcft_paper"])
def test_the_same_seed_and_input_give_the_same_output(tracker):
    first, second = (follow(tracker, walk(), seed=5) for _ in range(2))
    assert first.estimates == second.estimates
    assert first.overlaps.mean() > 0.7
    last = first.estimates[-1]
    assert {type(value) for value in (*last.box, last.confidence, *last.velocity, *last.camera_weights.values())} == {
        float
    }


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (Frame(math.nan, GREY), "stamp must be a finite"),
        (Frame(1.0, GREY, GREY, thermal_stamp="now"), "thermal_stamp must be a finite"),
        (Frame(1.0, GREY.astype(np.float32)), "rgb image must be uint8"),
        (Frame(1.0, np.zeros((40, 60, 4), np.uint8)), r"shape \(40, 60, 4\)"),
        (Frame(1.0, GREY[:0]), "not empty"),
        (Frame(1.0, [[0]]), "numpy array, not list"),
        (Frame(1.0, None, np.zeros((40, 60, 3), np.uint8)), "thermal image must be one channel"),
        (Frame(1.0, GREY, GREY, thermal_to_rgb=np.zeros((3, 3))), "singular"),
        (Frame(1.0, GREY, GREY, thermal_to_rgb=np.eye(2)), "3x3"),
        (Frame(0.1, GREY), "went back"),
    ],
)
def test_a_bad_frame_is_refused_and_costs_nothing(frame, cause):
    tracker = create_tracker("dcf")
    tracker.start(walk().frames[0], Box(*walk().boxes[0]))
    with pytest.raises(ValueError, match=cause):
        tracker.update(frame)
    assert tracker.update(walk().frames[1]) == follow("dcf", walk()).estimates[1]


@pytest.mark.parametrize(
    ("box", "cause"),
    [
        (Box(1, 1, 0, 5), "positive width"),
        (Box(1, 1, 5, -5), "positive width"),
        (Box(math.nan, 1, 5, 5), "not finite"),
        (Box(400, 1, 5, 5), "outside the 400x300 image"),
        (Box(0, 0, 1e9, 5), "larger than"),
        (Box("1", 1, 5, 5), "four numbers"),
        ((1, 1, 5, 5), "must be a Box"),
    ],
)
def test_a_bad_box_is_refused_and_the_running_target_goes_on(box, cause):
    tracker = create_tracker("dcf")
    tracker.start(walk().frames[0], Box(*walk().boxes[0]))
    with pytest.raises(ValueError, match=cause):
        tracker.start(walk().frames[1], box)
    assert tracker.update(walk().frames[1]).status is Status.TRACKING


def test_misuse_is_named():
    with pytest.raises(ValueError, match="unknown tracker 'kcf': choose one of jcda_invsr, mcft, dcf"):
        create_tracker("kcf")
    with pytest.raises(ValueError, match="call start"):
        create_tracker("dcf").update(Frame(0.0, GREY))
    with pytest.raises(ValueError, match="no image"):
        create_tracker("dcf").start(Frame(0.0), Box(1, 1, 5, 5))


@pytest.mark.slow
@pytest.mark.parametrize("tracker", TRACKERS)
def test_odd_but_valid_input_always_gives_finite_estimates(tracker):
    rng = np.random.default_rng(0)
    for _ in range(12):
        height, width = rng.choice([1, 2, 7, 60, 300], 2)
        running, stamp = create_tracker(tracker), 1.7e9

        def frame(stamp, height=height, width=width):
            rgb = rng.integers(0, rng.choice([1, 256]), (height, width, 3), np.uint8)
            values = rng.choice([0, 1e-30, 300, -3e38, 3e38, np.nan, np.inf], rng.integers(1, 4))
            thermal = rng.choice(values, (height, width)).astype(np.float32)
            return Frame(stamp, *[(rgb, thermal), (rgb[..., 0], None), (None, thermal)][rng.integers(3)])

        running.start(frame(stamp), Box(0, 0, *(rng.choice([1e-3, 0.3, 1, 3], 2) * (width, height))))
        for _ in range(12):
            stamp += rng.choice([0, 1e-6, 0.03, 0.03, 1e4])
            estimate = running.update(frame(stamp))
            assert np.isfinite([*estimate.box, *estimate.velocity, *estimate.camera_weights.values()]).all()
            assert 0 <= estimate.confidence <= 1
            assert min(estimate.box.size) > 0


@pytest.mark.parametrize("reference", ["rgb", "thermal"])
def test_a_homography_lets_the_other_camera_carry_the_target_in_the_reference_pixels(reference):
    other = "thermal" if reference == "rgb" else "rgb"
    to_other = np.vstack([cv2.getRotationMatrix2D((30, 20), 4, 0.6), [0, 0, 1]])
    mapping = np.linalg.inv(to_other) if reference == "rgb" else to_other

    def rough(frame):
        warped = cv2.warpPerspective(getattr(frame, other), to_other, (260, 200))
        return {other: warped, reference: None, "thermal_to_rgb": mapping}

    assert follow("dcf", walk().changed(rough), {"reference_camera": reference}).overlaps.min() > 0.8


def test_an_older_thermal_image_is_used_where_the_target_was_then():
    frames = walk().frames
    late = [dataclasses.replace(f, thermal=frames[max(n - 7, 0)].thermal) for n, f in enumerate(frames)]
    stamped = [dataclasses.replace(f, thermal_stamp=frames[max(n - 7, 0)].stamp) for n, f in enumerate(late)]
    told, untold = (
        follow("dcf", dataclasses.replace(walk(), frames=own), {"shell.parallax": False}) for own in (stamped, late)
    )
    assert told.estimates[-1].camera_weights["thermal"] > 0.3
    assert told.overlaps[-20:].mean() > max(0.88, untold.overlaps[-20:].mean())


@pytest.mark.slow
@pytest.mark.parametrize("tracker", [*TRACKERS, "jcda_invsr_paper", "mcft_paper"])
def test_no_frame_waits_for_the_compiler(tracker):
    program = f"""
import gc, numba, numpy as np
from rgbt_tracker_ros import Box, Frame, create_tracker
tracker = create_tracker({tracker!r})
count = lambda: sum(len(o.overloads) for o in gc.get_objects() if type(o) is numba.core.registry.CPUDispatcher)
before = count()
rgb = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8).repeat(6, 0).repeat(6, 1)
rgb.flags.writeable = False
for images in [(rgb[..., ::-1], rgb[..., 0].astype("u2")), (rgb[..., 1], None), (None, rgb[..., :1].astype("f4"))]:
    tracker.start(Frame(0, *images), Box(50, 40, 12, 40))
    for index in range(1, 12):
        tracker.update(Frame(index, *images))
    tracker.update(Frame(20, rgb // 255, rgb[..., 0] // 255, thermal_to_rgb=np.eye(3, dtype=int)))
print(count() - before)
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout == "0\n"


def test_a_view_into_an_array_above_two_gibibytes_is_tracked_like_its_copy():
    stack = np.zeros((300, 400, 10_000), np.uint16)  # Only the pages that are written become resident.
    x, y, width, height = walk().boxes[0].astype(int)
    stack[y : y + height, x : x + width, :2] = 9000
    estimates = []
    for convert in np.asarray, np.ascontiguousarray:
        tracker = create_tracker("dcf", reference_camera="thermal")
        tracker.start(Frame(0.0, thermal=convert(stack[..., 0])), Box(*walk().boxes[0]))
        estimates.append(tracker.update(Frame(0.033, thermal=convert(stack[..., 1]))))
    assert estimates[0] == estimates[1]
    assert estimates[0].status is Status.TRACKING
