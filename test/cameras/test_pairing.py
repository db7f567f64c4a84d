"""Which images `Pipeline` pairs, and how long it waits for them."""

from typing import NamedTuple

import numpy as np
import pytest

from rgbt_tracker_ros.cameras.image import CameraImage, ImagePair
from rgbt_tracker_ros.cameras.timing.synchronizer import MAX_QUEUE_LENGTH
from rgbt_tracker_ros.config.schema import Settings
from rgbt_tracker_ros.core.clock import to_nanoseconds
from rgbt_tracker_ros.core.parameters import apply_overrides
from rgbt_tracker_ros.pipeline import Pipeline
from rgbt_tracker_ros.targets.result import Result

EPOCH_NS = to_nanoseconds(1_800_000_000)
REGISTERED = {"registration.homography": [1, 0, 0, 0, 1, 0, 0, 0, 1], "tracker": "dcf"}


class Output(NamedTuple):
    result: Result
    wait: float
    """Seconds for which the result's newest image was queued."""


def create_image(camera, time, offset=0.0):
    """Return an image whose one pixel is its capture `time` in milliseconds, and whose stamp is `offset` s later."""
    pixel = np.array([[round(time * 1000) % 65536]], np.uint16)
    return CameraImage(camera, EPOCH_NS + to_nanoseconds(time) + to_nanoseconds(offset), pixel)


def create_stream(camera, times, delay=0.0, offset=0.0):
    arrivals = np.maximum.accumulate(np.add(times, delay))
    return [
        (to_nanoseconds(arrival), create_image(camera, time, offset))
        for time, arrival in zip(times, arrivals, strict=True)
    ]


def list_times(rate, stop, start=0.0):
    return np.arange(start, stop - 1e-9, 1 / rate).tolist()


def create_pipeline(overrides=()):
    return Pipeline(apply_overrides(Settings(), REGISTERED | dict(overrides)))


def synchronize_streams(*streams, overrides=()):
    """Return the outputs of `streams`, polling at every arrival and every deadline."""
    pipeline = create_pipeline(overrides)
    arrivals_ns = {}
    outputs = []

    def poll_pipeline(now_ns):
        for result in pipeline.poll(now_ns):
            outputs.append(Output(result, (now_ns - arrivals_ns[result.pair.images[0]]) / 1e9))

    for arrival_ns, item in sorted((entry for stream in streams for entry in stream), key=lambda entry: entry[0]):
        while (deadline_ns := pipeline.deadline_ns) is not None and deadline_ns < arrival_ns:
            poll_pipeline(deadline_ns)
            assert pipeline.deadline_ns != deadline_ns
        arrivals_ns |= dict.fromkeys(item.images if isinstance(item, ImagePair) else [item], arrival_ns)
        pipeline.push(item, arrival_ns)
        poll_pipeline(arrival_ns)
    return outputs + [Output(result, 0) for result in pipeline.flush()]


def get_capture_times(outputs):
    """Return the milliseconds at which the RGB and thermal images of each output were captured."""
    pairs = [(output.result.pair.rgb, output.result.pair.thermal) for output in outputs]
    return [tuple(image and int(image.payload[0, 0]) for image in pair) for pair in pairs]


def compute_max_difference(capture_times):
    return max(abs(rgb - thermal) for rgb, thermal in capture_times)


@pytest.mark.parametrize("reference", ["rgb", "thermal"])
@pytest.mark.parametrize(("rgb_rate", "thermal_rate"), [(30, 30), (30, 9), (9, 30), (30, 60), (15, 8.7), (2, 2)])
def test_runs_at_the_faster_cameras_rate(reference, rgb_rate, thermal_rate):
    rgb = create_stream("rgb", list_times(rgb_rate, 4))
    thermal = create_stream("thermal", list_times(thermal_rate, 4, 0.004))
    capture_times = get_capture_times(synchronize_streams(rgb, thermal, overrides={"reference_camera": reference}))
    assert len(capture_times) == pytest.approx(4 * max(rgb_rate, thermal_rate), abs=1)
    assert compute_max_difference(capture_times) <= 1000 / min(rgb_rate, thermal_rate)


@pytest.mark.parametrize("seed", range(30))
def test_arrival_order_does_not_change_the_pairs(seed):
    random = np.random.default_rng(seed)
    rgb_times = list_times(30, 3) + random.uniform(0, 0.002, 90)
    thermal_times = np.array(list_times(random.choice([9, 15, 30]), 3, random.uniform(0, 0.03)))
    thermal_times += random.uniform(0, 0.002, len(thermal_times))
    cameras = {"rgb": rgb_times, "thermal": thermal_times}
    delayed = [create_stream(camera, times, random.uniform(0, 0.04, len(times))) for camera, times in cameras.items()]
    prompt = [create_stream(camera, times) for camera, times in cameras.items()]
    assert get_capture_times(synchronize_streams(*delayed)) == get_capture_times(synchronize_streams(*prompt))


@pytest.mark.parametrize(("rgb_delay", "thermal_delay"), [(0, 0.07), (0.07, 0), (0.2, 0)])
def test_simultaneous_images_are_paired_over_unequal_links(rgb_delay, thermal_delay):
    times = list_times(30, 3)
    outputs = synchronize_streams(
        create_stream("rgb", times, rgb_delay), create_stream("thermal", times, thermal_delay)
    )
    assert len(outputs) == 90
    assert compute_max_difference(get_capture_times(outputs)[15:]) == 0


def test_an_image_waits_only_for_a_partner_that_is_due():
    outputs = synchronize_streams(
        create_stream("rgb", list_times(30, 4)), create_stream("thermal", list_times(9, 4, 0.005))
    )
    waits = np.array([output.wait for output in outputs[15:]])
    assert np.mean(waits == 0) > 0.65
    assert waits.max() < 0.03


@pytest.mark.parametrize(("duration", "delay"), [(0, 0), (1, 0), (3, 0.2)], ids=["absent", "stopped", "late"])
def test_a_missing_partner_soon_adds_no_latency(duration, delay):
    thermal = create_stream("thermal", list_times(30, duration), delay)
    waits = [output.wait for output in synchronize_streams(create_stream("rgb", list_times(30, 3)), thermal)]
    assert len(waits) == 90
    assert max(waits) <= 0.1
    assert not any(waits[50:])


def test_the_slower_camera_fills_a_gap_in_the_faster():
    rgb_stream = create_stream("rgb", list_times(30, 1) + list_times(30, 5, 4))
    capture_times = get_capture_times(synchronize_streams(rgb_stream, create_stream("thermal", list_times(9, 5))))
    expected = [round(index * 1000 / 9) for index in range(12, 36)]
    assert [thermal for rgb, thermal in capture_times if rgb is None] == expected
    assert len({rgb for rgb, _ in capture_times} - {None}) == 60


@pytest.mark.parametrize("offset", [0.5, -0.5, 2, 37, -1.7e9])
def test_a_known_offset_pairs_by_stamp(offset, caplog):
    streams = create_stream("rgb", list_times(30, 2)), create_stream("thermal", list_times(30, 2), 0.02, offset)
    outputs = synchronize_streams(*streams, overrides={"pairing.thermal_offset": -offset})
    assert len(outputs) == 60
    assert compute_max_difference(get_capture_times(outputs)) == 0
    assert not caplog.text


@pytest.mark.parametrize("speed", [0.1, 20])
def test_playback_speed_does_not_change_the_pairs(speed, caplog):
    streams = create_stream("rgb", list_times(30, 4)), create_stream("thermal", list_times(9, 4, 0.005))
    played = [[(round(arrival_ns / speed), image) for arrival_ns, image in stream] for stream in streams]
    capture_times = get_capture_times(synchronize_streams(*played))
    assert compute_max_difference(capture_times) < 145
    assert len({rgb for rgb, _ in capture_times}) == 120
    assert not caplog.text


@pytest.mark.parametrize("jump", [-3600, -0.8, 3600])
def test_one_outlier_stamp_drops_only_its_image(jump):
    rgb = create_stream("rgb", list_times(30, 2))
    rgb[30] = rgb[30][0], create_image("rgb", 1, jump)
    assert [output.result.restarted for output in synchronize_streams(rgb)] == [False] * 59


@pytest.mark.parametrize("jump", [-3600, 3600])
def test_a_jump_of_the_secondary_cameras_clock_is_not_a_loop(jump):
    thermal = create_stream("thermal", list_times(9, 2)) + create_stream("thermal", list_times(9, 5, 2), offset=jump)
    outputs = synchronize_streams(create_stream("rgb", list_times(30, 5)), thermal)
    assert [output.result.restarted for output in outputs] == [False] * 150
    assert compute_max_difference(get_capture_times(outputs)[90:]) < 120


def test_a_constant_stamp_is_replaced_by_the_arrival_time():
    arrivals = [(EPOCH_NS + to_nanoseconds(time), create_image("rgb", 0)) for time in list_times(30, 3)]
    outputs = synchronize_streams(arrivals)
    assert len(outputs) == 60
    assert outputs[-1].result.stamp_ns == arrivals[-1][0]


def test_prepaired_images_are_neither_split_nor_delayed():
    arrivals = [
        (
            to_nanoseconds(time),
            ImagePair(create_image("rgb", time), None if time == 2 else create_image("thermal", time, 0.04)),
        )
        for time in range(4)
    ]
    outputs = synchronize_streams(arrivals)
    assert get_capture_times(outputs) == [(0, 0), (1000, 1000), (2000, None), (3000, 3000)]
    assert [output.wait for output in outputs] == [0] * 4


def test_the_queue_is_bounded_while_the_clock_is_paused():
    pipeline = create_pipeline()
    for time in list_times(30, 4):
        pipeline.push(create_image("rgb", time), 0)
    assert len(pipeline.poll(0)) == 120 - MAX_QUEUE_LENGTH


def create_faulty_stream(random, camera):
    arrivals = []
    time = offset = 0.0
    period = 1 / random.choice([5, 9, 30, 60])
    while (time := time + period * random.uniform(0.5, 1.5) + (random.random() < 0.01) * 2) < 8:
        if random.random() < 0.02:
            offset = random.choice([0, 0, 0.5, -0.5, -3, 100, None])
        image = create_image(camera, time, (offset or 0) + (random.random() < 0.02) * random.normal(0, 2))
        arrivals.append((to_nanoseconds(time), CameraImage(camera, 0, image.payload) if offset is None else image))
    return arrivals


@pytest.mark.parametrize("seed", range(40))
def test_under_random_faults_time_never_decreases_and_partners_are_recent(seed):
    random = np.random.default_rng(seed)
    rgb, thermal = create_faulty_stream(random, "rgb"), create_faulty_stream(random, "thermal")
    frames = [output.result.frame for output in synchronize_streams(rgb, thermal)]
    assert len(frames) > 0.25 * len(rgb)
    assert min(np.diff([frame.stamp for frame in frames])) >= 0
    assert max(abs(frame.get_image_stamp("rgb") - frame.get_image_stamp("thermal")) for frame in frames) <= 0.350001
