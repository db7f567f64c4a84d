import pytest

from rgbt_tracker_ros.core.geometry import Box
from rgbt_tracker_ros.core.observation import CheckedImage, Observation


@pytest.fixture(scope="session")
def create_observation():
    """An observation factory. The reference camera is RGB if there is an RGB image, and `mapping` leads to thermal."""

    def create_observation(stamp, thermal=None, rgb=None, mapping=None, shift=None):
        cameras = (("rgb", rgb, None), ("thermal", thermal, mapping))
        images = [
            CheckedImage(camera, pixels, stamp, True, False, 1.0, from_reference)
            for camera, pixels, from_reference in cameras
            if pixels is not None
        ]
        return Observation(stamp, images, Box(0, 0, *images[0].pixels.shape[1::-1]), shift)

    return create_observation
