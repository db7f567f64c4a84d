"""Feeds decoded frames to a `Pipeline`."""

from rigs import to_stamp_ns

from rgbt_tracker_ros.cameras.image import CameraImage, ImagePair
from rgbt_tracker_ros.config.loading import load_settings
from rgbt_tracker_ros.pipeline import Pipeline


def create_pipeline(overrides=(), tracker="dcf"):
    return Pipeline(load_settings(tracker, dict(overrides)))


def push_frame(pipeline, frame):
    """Push the images of `frame` as one pair, and return the targets after it."""
    stamp_ns = to_stamp_ns(frame.stamp)
    images = {"rgb": frame.rgb, "thermal": frame.thermal}
    pair = {camera: CameraImage(camera, stamp_ns, image) for camera, image in images.items() if image is not None}
    pipeline.push(ImagePair(**pair), stamp_ns)
    return pipeline.poll(stamp_ns)[-1].targets
