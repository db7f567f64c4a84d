import numpy as np
import pytest
from rigs import IDENTITY, SEQUENCE, feed_pipeline, get_estimate, list_times, merge_streams, to_stamp_ns

from rgbt_tracker_ros.cameras.image import CameraImage
from rgbt_tracker_ros.core.geometry import Box


@pytest.mark.parametrize("changes", [{}, IDENTITY], ids=["unmapped", "mapped"])
@pytest.mark.parametrize("rate", [9, 30, 60])
@pytest.mark.parametrize(("delay", "begins"), [(0.2, 0), (0.4, 0), (0, 0.3)])
def test_the_initial_box_is_put_on_the_reference_cameras_first_image(changes, rate, delay, begins):
    rgb = SEQUENCE.create_stream("rgb", list_times(30, 1, begins), delay=delay)
    pipeline = SEQUENCE.create_pipeline(changes | {"tracker": "dcf"}, live=True, start=begins)
    results = feed_pipeline(pipeline, merge_streams(rgb, SEQUENCE.create_stream("thermal", list_times(rate, 1))))
    first = next(result for result in results if result.targets)
    assert first.pair.rgb is rgb[0][1] and tuple(get_estimate(first).box) == pytest.approx(
        tuple(SEQUENCE.get_box(begins))
    )


def test_images_that_were_of_no_use_make_no_reference_image_late():
    rgb = SEQUENCE.create_stream("rgb", list_times(30, 2, 1), delay=0.25)
    thermal = SEQUENCE.create_stream("thermal", list_times(9, 2), lambda image, _: image[::2, ::2])
    pipeline = SEQUENCE.create_pipeline(live=True, start=1)
    results = feed_pipeline(pipeline, merge_streams(rgb, thermal))
    assert [result.pair.rgb for result in results] == [image for _, image in rgb]
    assert pipeline.get_health(to_stamp_ns(2)).dropped == 0


@pytest.mark.parametrize(("level", "noise"), [(0, 1), (128, 1), (3, 6)], ids=["black", "grey", "noise"])
def test_no_target_starts_on_the_blank_images_of_cameras_that_are_warming_up(level, noise, caplog):
    def simulate_warm_up(image, time):
        random = np.random.default_rng(round(time * 99))
        return image if time >= 0.2 else random.integers(level, level + noise, image.shape, np.uint8)

    arrivals = merge_streams(
        *(SEQUENCE.create_stream(name, list_times(30, 1), simulate_warm_up) for name in ("rgb", "thermal"))
    )
    pipeline = SEQUENCE.create_pipeline(start=0.2)
    assert not any(result.targets for result in feed_pipeline(pipeline, arrivals[:12]))
    with pytest.raises(ValueError, match="blank"):
        pipeline.start(SEQUENCE.get_box(0))
    SEQUENCE.assert_tracked(feed_pipeline(pipeline, arrivals[12:]))
    assert caplog.text.count("initial_box waits") == 1


def test_a_speck_in_an_empty_sky_is_not_blank():
    sky = np.random.default_rng(0).integers(100, 104, (480, 640), np.uint8)
    sky[201:205, 301:305] = 130
    pipeline = SEQUENCE.create_pipeline({"initial_box": []})
    pipeline.push(CameraImage("rgb", to_stamp_ns(0), sky), to_stamp_ns(0))
    assert pipeline.start(Box(301, 201, 4, 4)).id == 1


@pytest.mark.parametrize("stamp_ns", [None, to_stamp_ns(0.3), to_stamp_ns(600)])
def test_a_start_is_refused_while_the_cameras_are_silent(stamp_ns):
    pipeline = SEQUENCE.create_pipeline({"initial_box": []}, live=True)
    feed_pipeline(pipeline, SEQUENCE.create_stream("rgb", list_times(30, 0.5)), to_stamp_ns(600))
    with pytest.raises(ValueError, match=r"the last is 599\.5 s old"):
        pipeline.start(SEQUENCE.get_box(0.3), stamp_ns)
    feed_pipeline(pipeline, SEQUENCE.create_stream("rgb", [0.5], offset=600, delay=600))
    assert pipeline.start(SEQUENCE.get_box(0.5)).id == 1


def test_a_start_is_refused_on_an_image_that_is_old_by_the_present_time():
    pipeline = SEQUENCE.create_pipeline({"initial_box": []}, live=True)
    feed_pipeline(pipeline, SEQUENCE.create_stream("rgb", [0.0, 0.1]))
    with pytest.raises(ValueError, match=r"the last is 4\.0 s old"):
        pipeline.start(SEQUENCE.get_box(0.1), now_ns=to_stamp_ns(4.1))


def test_after_the_images_are_dropped_a_start_needs_a_new_one():
    pipeline = SEQUENCE.create_pipeline({"initial_box": []}, live=True)
    feed_pipeline(pipeline, SEQUENCE.create_stream("rgb", [0.0, 0.1]))
    pipeline.drop_images()
    with pytest.raises(ValueError, match="no recent image"):
        pipeline.start(SEQUENCE.get_box(0.1))
    feed_pipeline(pipeline, SEQUENCE.create_stream("rgb", [0.2]))
    assert pipeline.start(SEQUENCE.get_box(0.2)).id == 1


def half_sized_thermal():
    return merge_streams(
        SEQUENCE.create_stream("rgb", [0.0]),
        SEQUENCE.create_stream("thermal", [0.0], lambda image, _: image[::2, ::2]),
    )


@pytest.mark.parametrize(("frame_id", "scale"), [("/thermal_optical", 0.5), ("rgb_optical", 1), ("", 1), ("base", 1)])
def test_a_box_in_the_second_cameras_frame_is_carried_over(frame_id, scale):
    pipeline = SEQUENCE.create_pipeline({"initial_box": [], "registration.homography": [2, 0, 0.5, 0, 2, 0.5, 0, 0, 1]})
    feed_pipeline(pipeline, half_sized_thermal())
    target = pipeline.start(Box(*np.multiply(tuple(SEQUENCE.get_box(0)), scale)), frame_id=frame_id)
    assert tuple(target.estimate.box) == pytest.approx(tuple(SEQUENCE.get_box(0)))


def test_a_box_in_the_second_cameras_frame_is_refused_without_a_mapping():
    pipeline = SEQUENCE.create_pipeline({"initial_box": []})
    feed_pipeline(pipeline, half_sized_thermal())
    with pytest.raises(ValueError, match="thermal camera's frame"):
        pipeline.start(SEQUENCE.get_box(0), frame_id="thermal_optical")
