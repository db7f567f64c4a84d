"""Random combinations of faults."""

import math
import re

import cv2
import numpy as np
import pytest
from rigs import IDENTITY, SEQUENCE, feed_pipeline, list_times, to_stamp_ns

from rgbt_tracker_ros.cameras.calibration.camera_model import CameraInfo, CameraModel, SensorWindow
from rgbt_tracker_ros.cameras.image import CameraImage, CompressedPayload, ImagePair
from rgbt_tracker_ros.core.clock import NANOSECONDS_PER_SECOND
from rgbt_tracker_ros.core.errors import InputError
from rgbt_tracker_ros.core.transform_buffer import Transform

SIZES = [(320, 240), (320, 240), (160, 120), (200, 90), (2, 1)]


def generate_faulty_arrivals(random, camera):
    """Yield 3 s of arrivals from `camera`, with random faults in its clock, size, calibration and payloads."""
    time = offset = 0.0
    size = SIZES[0]
    rate = random.choice([9, 30])
    while (time := time + random.uniform(0.5, 1.5) / rate + (random.random() < 0.02) * 1.2) < 3:
        if random.random() < 0.05:
            offset = random.choice([0, 0, 0.5, -1, 1000, None])
        if random.random() < 0.05:
            size = SIZES[random.integers(len(SIZES))]
        stamp_ns = 0 if offset is None else to_stamp_ns(time + offset)
        payload = cv2.resize(SEQUENCE.render_image(camera, round(time * 5) / 5), size)
        if random.random() < 0.1:
            data = cv2.imencode(".png", payload)[1].tobytes()
            payload = CompressedPayload("png", data[: random.integers(2 * len(data))])
        image = CameraImage(camera, stamp_ns, payload, camera)
        yield to_stamp_ns(time), ImagePair(**{camera: image}) if random.random() < 0.02 else image
        if random.random() < 0.1:
            window = SensorWindow(SIZES[0], (int(random.integers(50)), 0), size) if random.random() < 0.3 else None
            model = CameraModel(size, (280, 280), (size[0] / 2, size[1] / 2), "plumb_bob", (random.normal(), 0, 0, 0))
            yield (
                to_stamp_ns(time),
                CameraInfo(camera, model if random.random() < 0.8 else None, camera, stamp_ns, window),
            )
            yield (
                to_stamp_ns(time),
                Transform("base", camera, random.normal(0, 0.1, 3), (0, 0, 0, random.integers(2)), stamp_ns),
            )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_random_faults_give_only_finite_values_and_a_target_can_start_afterwards(seed):
    random = np.random.default_rng(seed)
    arrivals = sorted(
        [*generate_faulty_arrivals(random, "rgb"), *generate_faulty_arrivals(random, "thermal")],
        key=lambda entry: entry[0],
    )
    changes = {"reference_camera": ["rgb", "thermal"][seed % 2]} | (IDENTITY if seed % 3 else {})
    pipeline = SEQUENCE.create_pipeline(changes, live=True)
    results = []
    for index in range(0, len(arrivals), 20):
        results += feed_pipeline(pipeline, arrivals[index : index + 20])
        try:
            pipeline.start(SEQUENCE.get_box(1), arrivals[index][0], id=1)
        except InputError as error:
            assert re.search(r"\bimage\b", str(error))
        pipeline.get_health(arrivals[index][0] + NANOSECONDS_PER_SECOND)
    results += feed_pipeline(pipeline, SEQUENCE.create_stream(changes["reference_camera"], list_times(15, 7, 6)))
    assert pipeline.start(SEQUENCE.get_box(1), to_stamp_ns(6.8), id=1).id == 1
    results += pipeline.flush()
    times = [result.frame.stamp for result in results]
    targets = [target for result in results for target in result.targets]
    assert times == sorted(times)
    assert sum(bool(result.pair.images) for result in results) == pipeline.get_health(to_stamp_ns(7)).processed
    assert len(results) >= 10
    assert targets
    for target in targets:
        direction = target.bearing.direction if target.bearing else ()
        assert all(map(math.isfinite, (*target.estimate.box, *target.estimate.velocity, *direction)))
