"""Log messages about inputs that are expected but missing."""

from __future__ import annotations

import logging
import time

from ..cameras.image import get_other_camera
from ..pipeline import Pipeline
from .inputs import InputSubscriptions

log = logging.getLogger(__name__)

MESSAGE_TIMEOUT = 2.5
"""Seconds without a message after which a sensor is reported. The first image publisher restarts it for the cameras."""
LOCALIZATION_CHECK_INTERVAL = 0.3
"""Seconds from the first frame with a target to the first check for calibration and range data, and between checks."""


class InputMonitor:
    """Reports the topics of `inputs` that have no messages, and the data that `pipeline` lacks for 3D positions."""

    def __init__(self, pipeline: Pipeline, inputs: InputSubscriptions) -> None:
        self.range_problems = {"depth": "", "scan": ""}
        """By range sensor, why its expected messages are not arriving, or empty."""
        self._pipeline = pipeline
        self._inputs = inputs
        self._startup_deadline: float | None = time.monotonic() + MESSAGE_TIMEOUT
        self._had_image_publisher = False
        self._localization_check_time: float | None = None
        self._has_3d_inputs: bool | None = None
        """The result of the last check, or None before the first."""

    def check_topics(self) -> None:
        """Report missing cameras once, and a range sensor whenever it times out.

        Call this after `InputSubscriptions.refresh_subscriptions`.
        """
        self._check_range_sensor("depth", "depth image")
        self._check_range_sensor("scan", "laser scan")
        if self._startup_deadline is None:
            return
        has_image_publisher = any(subscription.publishers for subscription in self._inputs.images.values())
        if has_image_publisher and not self._had_image_publisher:
            self._startup_deadline = time.monotonic() + MESSAGE_TIMEOUT
        self._had_image_publisher = has_image_publisher
        if time.monotonic() > self._startup_deadline:
            self._startup_deadline = None
            self._report_missing_cameras()

    def check_3d_inputs(self, frame_time: float) -> None:
        """Log when the 3D inputs are missing or become complete. `frame_time` (s) is that of a frame with a target."""
        if self._localization_check_time is None:
            self._localization_check_time = frame_time + LOCALIZATION_CHECK_INTERVAL
        if self._has_3d_inputs or frame_time < self._localization_check_time:
            return
        self._localization_check_time = frame_time + LOCALIZATION_CHECK_INTERVAL
        causes = self._pipeline.describe_missing_3d_inputs()
        # The level is INFO because 2D tracking alone is a valid use.
        if causes and self._has_3d_inputs is None:
            log.info("No target position is published on /tf, ~/pose or ~/markers: %s", causes)
        elif not causes and self._has_3d_inputs is False:
            log.info("The inputs for target positions are now complete")
        self._has_3d_inputs = not causes

    def _check_range_sensor(self, sensor: str, message_name: str) -> None:
        """`sensor` is optional, unless it is remapped, has sent a message, or is the `range.source`."""
        subscription = getattr(self._inputs, sensor)
        is_range_source = self._pipeline.settings.range.source == sensor
        is_expected = subscription.is_remapped or subscription.received_count or is_range_source
        if not is_expected or time.monotonic() - subscription.last_message_time < MESSAGE_TIMEOUT:
            self.range_problems[sensor] = ""
        elif not self.range_problems[sensor]:
            self.range_problems[sensor] = subscription.describe_missing_data()
            log.warning("No %s is arriving: %s", message_name, self.range_problems[sensor])

    def _report_missing_cameras(self) -> None:
        """Log the cameras that have sent no image, or else that `sync` finds no pairs."""
        settings = self._pipeline.settings
        images = self._inputs.images
        synchronizer = self._inputs.synchronizer
        missing_cameras = [camera for camera, subscription in images.items() if not subscription.received_count]
        if len(missing_cameras) == len(images):
            causes = "; ".join(subscription.describe_missing_data() for subscription in images.values())
            log.warning("No image has arrived: %s", causes)
        elif missing_cameras:
            [camera] = missing_cameras
            subscription = images[camera]
            is_required = camera == settings.reference_camera or synchronizer is not None
            if is_required or subscription.is_remapped or subscription.publishers:
                log.warning("No %s image has arrived: %s", camera, subscription.describe_missing_data())
            else:
                log.info(
                    "Using the %s camera alone, since %s has no publisher",
                    get_other_camera(camera),
                    subscription.topic_name,
                )
        elif synchronizer and not synchronizer.pair_count:
            log.warning(
                "%s and %s send images, but sync: %s has found no pair of stamps. Use sync: nearest",
                *(subscription.topic_name for subscription in images.values()),
                settings.sync,
            )
