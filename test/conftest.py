import logging
import os
from pathlib import Path

import pytest

# Set before NumPy is imported. The matrices are small, and BLAS threads would compete with the nodes under test.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")


def pytest_configure(config):
    os.environ["PYTHONWARNINGS"] = ",".join(config.getini("filterwarnings"))
    # With an empty cache, the notice would appear in the captured log of whichever test compiles first.
    logger = logging.getLogger("rgbt_tracker_ros.core.compiled")
    logger.addFilter(lambda record: not record.getMessage().startswith("Compiling the trackers"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "ros":
            item.add_marker(pytest.mark.ros)
        if "data" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def reset_log_levels():
    """Reset the log levels that `cli.main` sets, which would change what later tests capture."""
    for name in ("rgbt_tracker_ros", "rgbt_tracker_ros.targets"):
        logging.getLogger(name).setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def data():
    """Return the directory of real sequences and format samples, whose licenses exclude them from the repository."""
    directory = os.environ.get("RGBT_TRACKER_DATA")
    if not directory:
        pytest.skip("RGBT_TRACKER_DATA does not name a directory of real recordings")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def sequence(tmp_path_factory):
    """Return a directory of 20 synthetic 240×180 image pairs with ground truth. Copy it before modifying it."""
    import dataclasses

    import cv2
    import numpy as np

    from rgbt_tracker_ros.recordings.synthetic import Renderer, SceneCamera, scenes

    directory = tmp_path_factory.mktemp("sequences") / "walk"
    camera = SceneCamera((240, 180))
    times = [1 + index / 30 for index in range(20)]
    renderer = Renderer(dataclasses.replace(scenes.crossing(), rgb=camera, thermal=camera))
    for camera_name in ("rgb", "thermal"):
        (directory / camera_name).mkdir(parents=True)
        for number, seconds in enumerate(times, 1):
            cv2.imwrite(str(directory / camera_name / f"{number}.png"), renderer.image(camera_name, seconds))
    boxes = [tuple(renderer.truth(seconds).box) for seconds in times]
    np.savetxt(directory / "groundtruth.txt", boxes, "%.2f", ",")
    return directory
