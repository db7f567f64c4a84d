"""Start boxes that were drawn on an earlier image."""

import pytest
from rigs import (
    SEQUENCE,
    feed_pipeline,
    list_times,
    merge_streams,
    to_stamp_ns,
)

from rgbt_tracker_ros.cameras import frame_buffer
from rgbt_tracker_ros.core.errors import InputError
from rgbt_tracker_ros.core.geometry import compute_iou


def test_a_box_from_400_ms_ago_starts_on_its_frame_and_catches_up():
    arrivals = merge_streams(
        SEQUENCE.create_stream("rgb", list_times(30, 3)), SEQUENCE.create_stream("thermal", list_times(9, 3))
    )
    pipeline = SEQUENCE.create_pipeline({"initial_box": []}, live=True)
    feed_pipeline(pipeline, [entry for entry in arrivals if entry[0] <= to_stamp_ns(2.4)])
    target = pipeline.start(SEQUENCE.get_box(2), to_stamp_ns(2))
    assert compute_iou(tuple(SEQUENCE.get_box(2)), tuple(SEQUENCE.get_box(2.4))) < 0.4
    assert compute_iou(tuple(target.estimate.box), tuple(SEQUENCE.get_box(2.4))) > 0.7
    SEQUENCE.assert_tracked(feed_pipeline(pipeline, [entry for entry in arrivals if entry[0] > to_stamp_ns(2.4)]))


def test_a_box_is_refused_if_its_image_is_not_buffered():
    pipeline = SEQUENCE.create_pipeline({"initial_box": []})
    with pytest.raises(InputError, match="no recent image"):
        pipeline.start(SEQUENCE.get_box(0))
    feed_pipeline(pipeline, SEQUENCE.create_stream("rgb", list_times(30, 3)))
    with pytest.raises(InputError, match=r"pairing\.history"):
        pipeline.start(SEQUENCE.get_box(0.5), to_stamp_ns(0.5))
    assert pipeline.targets == ()


def test_a_box_is_refused_rather_than_applied_to_an_adjacent_image(monkeypatch):
    monkeypatch.setattr(frame_buffer, "MAX_BYTES", 10 * SEQUENCE.render_image("rgb", 0).nbytes)
    pipeline = SEQUENCE.create_pipeline({"initial_box": []})
    feed_pipeline(pipeline, SEQUENCE.create_stream("rgb", list_times(30, 1)))
    with pytest.raises(InputError, match="no more images of this size fit"):
        pipeline.start(SEQUENCE.get_box(19 / 30), to_stamp_ns(19 / 30))
    assert pipeline.start(SEQUENCE.get_box(20 / 30), to_stamp_ns(20 / 30)).id == 1
    feed_pipeline(pipeline, SEQUENCE.create_stream("rgb", list_times(30, 1.5, 1.4)))
    with pytest.raises(InputError, match="no image within"):
        pipeline.start(SEQUENCE.get_box(1.2), to_stamp_ns(1.2))


def test_a_box_may_name_an_image_that_is_still_waiting_for_its_partner():
    pipeline = SEQUENCE.create_pipeline({"initial_box": []})
    assert feed_pipeline(pipeline, SEQUENCE.create_stream("rgb", [0.0])) == []
    assert tuple(pipeline.start(SEQUENCE.get_box(0), to_stamp_ns(0)).estimate.box) == pytest.approx(
        tuple(SEQUENCE.get_box(0))
    )
    assert [result.stamp_ns for result in pipeline.flush()] == [to_stamp_ns(0)]
