"""Frame rate and bit rate limits."""

import cv2
import numpy as np
import pytest

from rgbt_tracker_ros.config.schema import AnnotatedSettings
from rgbt_tracker_ros.output.rate_limiting import JpegStream, RateLimiter


def test_rate_limit_applies_to_every_loop_of_a_bag():
    limiter = RateLimiter()
    stamps_ns = [round(index / 30 * 1e9) for index in range(90)]
    assert [sum(limiter.try_acquire(stamp_ns, 9) for stamp_ns in stamps_ns) for _ in range(3)] == [27] * 3


@pytest.mark.parametrize(("size", "cell_size"), [((320, 120), 8), ((1280, 512), 8), ((1280, 512), 1)])
def test_default_bit_rate_is_under_2_mbit_for_any_image(size, cell_size):
    noise = np.random.default_rng(0).integers(0, 256, (size[1] // cell_size, size[0] // cell_size, 3), np.uint8)
    image = cv2.resize(noise, size)
    stream = JpegStream()
    times = np.arange(150) / 30
    sizes = {
        now: stream.encode_image(image, now, AnnotatedSettings()).data.size for now in times if stream.is_ready(now)
    }
    assert 1e6 < sum(list(sizes.values())[:-1]) * 8 / max(sizes) < 2e6
