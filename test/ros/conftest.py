import itertools
import os
from unittest.mock import patch

import pytest

_namespace_indices = itertools.count()


@pytest.fixture(scope="session")
def ros(tmp_path_factory):
    import rclpy
    from rclpy.signals import SignalHandlerOptions

    from rgbt_tracker_ros.ros.environment import isolate_dds_domain

    # Without the check, a wrong type in a field aborts the process, or goes undetected.
    with patch.dict(os.environ, ROS_PYTHON_CHECK_FIELDS="1", ROS_HOME=str(tmp_path_factory.mktemp("ros"))):
        isolate_dds_domain()
        rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
        yield
        rclpy.try_shutdown()


@pytest.fixture
def bench(ros, tmp_path):
    from bench import Bench

    test_bench = Bench(f"/test_{os.getpid()}_{next(_namespace_indices)}", tmp_path)
    yield test_bench
    test_bench.close()


@pytest.fixture(scope="session")
def sequence(tmp_path_factory):
    """A labelled directory of 40 frames from the bench's cameras."""
    import cv2
    from bench import SyntheticCameras

    directory, cameras, labels = tmp_path_factory.mktemp("sequence"), SyntheticCameras(None), []
    for index in range(40):
        cameras.phase = index
        labels.append(",".join(map(str, cameras.box)))
        for camera in "rgb", "thermal":
            (directory / camera).mkdir(exist_ok=True)
            cv2.imwrite(str(directory / camera / f"{index}.png"), cameras.render_image(camera))
    (directory / "groundtruth.txt").write_text("\n".join(labels))
    return directory
