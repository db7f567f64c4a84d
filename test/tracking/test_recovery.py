import dataclasses

import cv2
import numpy as np
import pytest
from staging import TRACKERS, Clip, follow, walk

from rgbt_tracker_ros import Box, Frame, Status, create_tracker
from rgbt_tracker_ros.recordings.synthetic import Renderer, SceneCamera, scenes
from rgbt_tracker_ros.tracking import network
from rgbt_tracker_ros.tracking.redetection import SCREENED_COUNT

each_tracker = pytest.mark.parametrize("tracker", TRACKERS)


def at_night(scene):
    camera = SceneCamera((320, 240))
    renderer = Renderer(dataclasses.replace(scene, rgb=camera, thermal=camera, light=((0, 0.03),)))
    stamps = np.arange(0, 9, 0.1).tolist()
    truths = [renderer.truth(stamp) for stamp in stamps]
    boxes = np.array([tuple(truth.box or (0, 0, 0, 0)) for truth in truths], float)
    return Clip([renderer.frame(stamp) for stamp in stamps], boxes, np.array([truth.visible for truth in truths]))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_at_night_a_distractor_is_not_taken_for_the_target_just_for_being_warm(seed):
    staged = at_night(scenes.replaced(seed))
    for tracker in TRACKERS:
        assert not follow(tracker, staged).tracking[staged.visible == 0].any(), tracker


@pytest.mark.slow
def test_at_night_the_target_itself_is_taken_back():
    staged = at_night(scenes.returning(0))
    for tracker in TRACKERS:
        run = follow(tracker, staged)
        assert run.tracking[-10:].all(), tracker
        assert run.overlaps[-10:].min() > 0.6, tracker


@each_tracker
@pytest.mark.parametrize("place", [(60, 60), (580, 440), (330, 90)])
def test_after_a_slew_a_drone_is_found_within_five_frames(tracker, place):
    rng = np.random.default_rng(0)

    def sky(index, x, y):
        image = np.zeros((512, 640), np.float32)
        cv2.ellipse(image, (x, y), (11, 3), 0, 0, 360, 120, -1)
        cv2.circle(image, (x, y + 3), 4, 150, -1)
        noisy = cv2.GaussianBlur(image, (0, 0), 1) + 60 + rng.standard_normal(image.shape, np.float32)
        return Frame(index / 20, thermal=noisy.astype(np.uint8))

    places = [(200, 300)] * 6 + [place] * 5
    frames = [sky(index, *each) for index, each in enumerate(places)]
    run = follow(tracker, Clip(frames, np.array([(x - 13, y - 7, 26, 16) for x, y in places], float), None))
    assert run.tracking[-1]
    assert run.overlaps[-1] > 0.5


@pytest.mark.slow
@each_tracker
def test_a_lock_that_has_slipped_is_noticed_and_the_target_found_again(tracker):
    """The target fades into a block of other colours, too slowly for one frame to show it. Then it is elsewhere."""
    rng = np.random.default_rng(0)
    first = walk().frames[0].rgb
    x, y, width, height = walk().boxes[0].round().astype(int)
    around = np.s_[y - 4 : y + height + 4, x - 4 : x + width + 4]
    block = cv2.resize(rng.integers(0, 256, (6, 3, 3), np.uint8), first[around].shape[1::-1])
    frames = []
    for index in range(120):
        image = first.copy()
        faded = min(max(index - 20, 0) / 30, 1)
        image[around] = cv2.addWeighted(first[around], 1 - faded, block, faded, 0)
        if index >= 75:
            image[y - 4 : y + height + 4, x + 76 : x + width + 84] = first[around]
        frames.append(Frame(index / 30, cv2.add(image, rng.integers(0, 3, image.shape, np.uint8))))
    run = follow(
        tracker, Clip(frames, np.array([(x, y, width, height)] * 75 + [(x + 80, y, width, height)] * 45), None)
    )
    assert not run.tracking[60:75].any()
    assert run.tracking[-10:].all()
    assert run.overlaps[-10:].min() > 0.6


@pytest.mark.slow
def test_the_networks_work_on_a_frame_is_bounded_in_a_crowd_of_look_alikes(monkeypatch):
    staged = at_night(scenes.crossing(0))
    frames = [Frame(frame.stamp, thermal=frame.thermal) for frame in staged.frames]
    tracker = create_tracker("dcf")
    tracker.start(frames[0], Box(*staged.boxes[0]))
    crop_counts = []
    sample_crop = network.sample_crop

    def count_crop(*arguments):
        crop_counts[-1] += 1
        return sample_crop(*arguments)

    monkeypatch.setattr(network, "sample_crop", count_crop)
    for index, frame in enumerate(frames[1:], 1):
        crop_counts.append(0)
        # The image jumps now and then, which starts searches.
        tracker.update(dataclasses.replace(frame, thermal=np.roll(frame.thermal, 50 * (index // 9), 1)))
    # Two peaks near the prediction, a second look at one, the screened proposals, and the better one's candidate.
    assert SCREENED_COUNT < max(crop_counts) <= 3 + SCREENED_COUNT + 1


@each_tracker
@pytest.mark.parametrize("first", ["rgb", "thermal"])
@pytest.mark.parametrize("shown", ["black", "noise", "empty_place"])
def test_a_camera_that_has_never_shown_the_target_must_show_something_to_take_over(tracker, first, shown):
    rng = np.random.default_rng(0)
    second = "thermal" if first == "rgb" else "rgb"
    x, y, width, height = walk().boxes[5].astype(int)

    def staged(frame):
        if frame.stamp < walk().frames[5].stamp:
            return {second: None}
        image = getattr(frame, second).copy()
        part = image[y - height : y + 2 * height, x - 2 * width : x + 3 * width] if shown == "empty_place" else image
        part[:] = 0 if shown == "black" else rng.integers(90, 100, part.shape)
        return {first: None, second: image}

    short = Clip(walk().frames[:12], walk().boxes[:12], None)
    run = follow(tracker, short.changed(staged))
    assert [estimate.status for estimate in run.estimates[5:]] == [Status.COASTING] * 7
    assert max(estimate.confidence for estimate in run.estimates[5:]) < 0.1


@pytest.mark.parametrize("name", ["mcft_paper", "jcda_invsr_paper"])
def test_the_papers_files_run_without_the_network(name, monkeypatch):
    tracker = create_tracker(name)
    monkeypatch.delattr(network, "_load_network")
    tracker.start(walk().frames[0], Box(*walk().boxes[0]))
    assert tracker.update(walk().frames[1]).box.centre == pytest.approx(Box(*walk().boxes[1]).centre, abs=3)


@pytest.mark.slow
@each_tracker
@pytest.mark.parametrize("camera", ["rgb", "thermal"])
def test_the_network_pulls_a_box_that_has_drifted_back_onto_the_target(tracker, camera):
    def alone(frame):
        return {"thermal": None} if camera == "rgb" else {"rgb": None, "thermal": 7 * frame.thermal.astype(np.uint16)}

    frames = walk().changed(alone).frames
    overlaps = []
    for has_network in (True, False):
        running = create_tracker(tracker, parameters={"shell.network": has_network})
        running.start(frames[0], Box(*walk().boxes[0]))
        running.target._motion.size *= (1.0, 0.6)
        *_, last = map(running.update, frames[1:])
        overlaps.append(min(last.box.height / walk().boxes[-1, 3], walk().boxes[-1, 3] / last.box.height))
    assert overlaps[0] > 0.88
    assert overlaps[0] > overlaps[1]


@each_tracker
def test_a_dark_cameras_noise_does_not_carry_the_target_when_thermal_drops_out(tracker):
    rng = np.random.default_rng(0)

    def staged(frame):
        noise = rng.normal(6, 2, frame.rgb.shape).clip(0).astype(np.uint8)
        return {"rgb": noise, "thermal": None if 0.99 < frame.stamp < 1.49 else frame.thermal}

    run = follow(tracker, walk().changed(staged))
    assert not run.tracking[15:30].any()
    assert run.tracking[-10:].all()
    assert run.overlaps[-10:].min() > 0.7


def test_a_long_pause_between_frames_breaks_the_track():
    tracker = create_tracker("dcf")
    tracker.start(walk().frames[0], Box(*walk().boxes[0]))
    tracker.update(dataclasses.replace(walk().frames[1], stamp=20.0))
    assert not any(candidate.continues_track for candidate in tracker.target.candidates)
