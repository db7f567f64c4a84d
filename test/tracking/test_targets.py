"""How targets start, are corrected, merge and end."""

import gc
import weakref
from dataclasses import replace

import cv2
import pytest
from frame_driver import create_pipeline, push_frame
from rigs import to_stamp_ns
from staging import TRACKERS, clip, walk

from rgbt_tracker_ros import Box, Frame, Status
from rgbt_tracker_ros.core.errors import InputError
from rgbt_tracker_ros.core.geometry import compute_iou
from rgbt_tracker_ros.core.parameters import apply_overrides

BACKGROUND_BOX = Box(300, 120, 30, 60)


def start_pipeline(overrides=(), tracker="dcf", sequence=None):
    """Return a pipeline with one target, started on the first frame of `sequence`."""
    sequence = sequence or walk()
    pipeline = create_pipeline(overrides, tracker)
    push_frame(pipeline, sequence.frames[0])
    pipeline.start(Box(*sequence.boxes[0]))
    return pipeline


def list_primary_flags(pipeline):
    return [(target.id, target.primary) for target in pipeline.targets]


def test_the_primary_target_is_the_one_that_an_operator_last_started_or_chose():
    pipeline = start_pipeline()
    assert pipeline.start(BACKGROUND_BOX).id == 2
    assert list_primary_flags(pipeline) == [(1, False), (2, True)]
    pipeline.set_primary_target(1)
    pipeline.stop(1)
    assert list_primary_flags(pipeline) == [(2, False)]
    with pytest.raises(InputError, match="no target 1; running: 2"):
        pipeline.stop(1)


def test_a_box_on_a_running_target_corrects_it():
    pipeline = start_pipeline()
    x, y, width, height = walk().boxes[0]
    corrected = pipeline.start(Box(x + 2, y, width, height))
    assert corrected.estimate.box.x == pytest.approx(x + 2)
    assert [target.id for target in pipeline.targets] == [corrected.id] == [1]


def test_a_start_beyond_max_targets_is_refused():
    pipeline = start_pipeline({"max_targets": 1})
    with pytest.raises(InputError, match="max_targets"):
        pipeline.start(BACKGROUND_BOX)
    assert [target.id for target in pipeline.targets] == [1]


def test_a_start_on_an_old_frame_is_tracked_up_to_the_newest():
    pipeline = create_pipeline()
    for frame in walk().frames[:30]:
        push_frame(pipeline, frame)
    target = pipeline.start(Box(*walk().boxes[0]), to_stamp_ns(walk().frames[0].stamp))
    assert compute_iou(tuple(target.estimate.box), walk().boxes[29]) > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("tracker", ["jcda_invsr", "mcft", "dcf"])
def test_stopping_one_target_changes_no_others_boxes(tracker):
    single = start_pipeline(tracker=tracker)
    multiple = start_pipeline(tracker=tracker)
    multiple.start(BACKGROUND_BOX)
    for index, frame in enumerate(walk().frames[1:20]):
        if index == 10:
            multiple.stop(2)
        assert push_frame(multiple, frame)[0].estimate == push_frame(single, frame)[0].estimate


@pytest.mark.slow
def test_a_target_that_has_left_is_removed_after_lost_timeout():
    sequence = clip("replaced", rate=15)
    pipeline = start_pipeline({"lost_timeout": 4.0}, sequence=sequence)
    reports = [(frame.stamp, target) for frame in sequence.frames[1:] for target in push_frame(pipeline, frame)]
    last_time, target = reports[-1]
    assert target.estimate.status is Status.LOST
    unseen_time = (to_stamp_ns(last_time) - target.last_seen_ns) / 1e9
    assert unseen_time == pytest.approx(pipeline.settings.coast_timeout + 4, abs=0.1)
    assert not pipeline.targets


def test_a_target_coasts_and_is_lost_without_images():
    pipeline = start_pipeline()
    statuses = [pipeline.poll(to_stamp_ns(time))[-1].targets[0].estimate.status for time in (1.0, 2.0)]
    assert statuses == [Status.COASTING, Status.LOST]


@pytest.mark.slow
def test_another_tracker_continues_from_the_current_box():
    changed = start_pipeline()
    unchanged = start_pipeline()
    changed.apply_settings(apply_overrides(changed.settings, {"tracker": "mcft"}))
    for frame in walk().frames[1:]:
        (target,) = push_frame(changed, frame)
        (unchanged_target,) = push_frame(unchanged, frame)
    assert target.id == 1
    assert target.estimate != unchanged_target.estimate
    assert compute_iou(tuple(target.estimate.box), walk().boxes[-1]) > 0.7


def test_a_target_is_tracked_through_a_change_of_resolution():
    pipeline = start_pipeline()
    for frame in walk().frames[1:10]:
        images = (cv2.resize(image, (800, 600)) for image in (frame.rgb, frame.thermal))
        (target,) = push_frame(pipeline, Frame(frame.stamp, *images))
    assert compute_iou(tuple(target.estimate.box), 2 * walk().boxes[9]) > 0.8


def test_a_target_restarted_after_a_switch_to_black_hot_is_tracked():
    pipeline = create_pipeline({"reference_camera": "thermal", "initial_box": walk().boxes[0].tolist()})
    for index, frame in enumerate(walk().frames):
        thermal = frame.thermal if frame.stamp < 0.8 else 255 - frame.thermal
        (target,) = push_frame(pipeline, Frame(frame.stamp, None, thermal))
        if index == 20:
            pipeline.start(Box(*walk().boxes[index]))
        assert target.estimate.status is Status.TRACKING


def test_an_operators_box_moves_the_named_target_even_onto_another():
    pipeline = start_pipeline()
    pipeline.start(BACKGROUND_BOX)
    for _ in range(2):
        moved = pipeline.start(BACKGROUND_BOX, id=1)
    assert moved.id == 1
    assert not moved.primary
    assert tuple(moved.estimate.box) == pytest.approx(tuple(BACKGROUND_BOX))


@pytest.mark.parametrize("primary_id", [1, 2])
def test_two_ids_on_one_object_are_merged_into_the_primary(primary_id):
    pipeline = start_pipeline()
    pipeline.start(Box(*walk().boxes[0]), id=2)
    pipeline.set_primary_target(primary_id)
    target_counts = [len(push_frame(pipeline, frame)) for frame in walk().frames[1:25]]
    assert target_counts[10] == 2
    assert list_primary_flags(pipeline) == [(primary_id, True)]


def test_a_box_at_the_last_position_of_a_lost_target_starts_a_new_one():
    pipeline = start_pipeline()
    pipeline.poll(to_stamp_ns(3.0))
    flipped = (cv2.flip(image, 0) for image in (walk().frames[0].rgb, walk().frames[0].thermal))
    (lost,) = push_frame(pipeline, Frame(3.1, *flipped))
    assert lost.estimate.status is Status.LOST
    assert pipeline.start(lost.estimate.box).id == 2


def test_a_correction_does_not_learn_an_image_that_froze_before_it():
    pipeline = start_pipeline()
    for frame in walk().frames[1:30]:
        push_frame(pipeline, replace(frame, thermal=walk().frames[1].thermal))
    assert pipeline.start(Box(*walk().boxes[29])).estimate.camera_weights == {"rgb": 1, "thermal": 0}


@pytest.mark.parametrize("tracker", TRACKERS)
def test_a_stopped_target_leaves_no_reference_cycle(tracker):
    """Python collects cycles among old objects so rarely that they could hold hundreds of megabytes."""
    frames = walk().frames
    pipeline = start_pipeline(tracker=tracker)
    for frame in frames[1:3]:
        push_frame(pipeline, frame)
    # The target has disappeared, so it is stopped during re-detection.
    (target,) = push_frame(pipeline, Frame(frames[3].stamp, frames[3].rgb * 0, frames[3].thermal * 0))
    assert target.estimate.status is Status.COASTING
    gc.collect()
    pipeline.stop()
    assert gc.collect() == 0


def test_the_other_targets_keep_no_reference_to_a_stopped_one():
    pipeline = start_pipeline()
    pipeline.start(BACKGROUND_BOX)
    for frame, box in zip(walk().frames[1:8], walk().boxes[1:8], strict=True):
        push_frame(pipeline, frame)
        pipeline.process_detections([Box(*box), BACKGROUND_BOX])
    estimate = weakref.ref(pipeline.targets[1].estimate)
    pipeline.stop(2)
    assert estimate() is None
