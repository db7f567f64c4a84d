"""Validates and counts the images as they arrive, and passes them to the timeline."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from ..core.clock import NANOSECONDS_PER_SECOND, to_nanoseconds, to_seconds
from ..core.errors import InputError
from ..core.frame import CAMERAS, Camera
from ..core.throttled_log import ThrottledLogger
from .decoding.encodings import LazyCompressedImage, decode_image, is_truncated_to_8_bits
from .decoding.palettes import DecoderState
from .image import CameraImage, ImagePair, ReceivedImage
from .settings import PairingSettings
from .timing.clocks import ClockStatus
from .timing.synchronizer import ImageGroup
from .timing.timeline import Timeline


@dataclass(frozen=True)
class CameraHealth:
    """One camera's metrics, for `/diagnostics`."""

    source: str
    """The topic, once an image has named it."""
    received: int
    rejected: int
    """The number of images that could not be decoded, or that arrived out of order."""
    rate: float
    """In hertz, from the stamps. NaN until it is known, and 0 once the camera has timed out."""
    age: float
    """Seconds since the last image arrived, or NaN."""
    problem: str
    """Why the camera is not in use. Empty if it is."""


@dataclass
class _CameraCounters:
    source: str
    received_count: int = 0
    count_since_poll: int = 0
    corrupt_count: int = 0
    last_arrival_ns: int | None = None
    last_error: str = ""
    last_corrupt_image: CameraImage | None = None


class ImageReceiver:
    """Checks the format of each image without decoding its pixels, and adds the valid ones to `timeline`."""

    def __init__(
        self,
        settings: PairingSettings,
        reference: Camera,
        warnings: ThrottledLogger,
        system_clock: Callable[[], int] | None = None,
    ) -> None:
        self.timeline = Timeline(settings, reference, warnings, system_clock)
        self.timeline.set_offset("thermal", to_nanoseconds(settings.thermal_offset))
        self.cameras_stamped_on_arrival: set[Camera] = set()
        self._warnings = warnings
        self._decoder_state = DecoderState()
        self._counters = {camera: _CameraCounters(f"the {camera} camera") for camera in CAMERAS}
        self._receives_pairs = False
        self._has_backlog = False

    def receive_input(self, item: CameraImage | ImagePair, clock_ns: int) -> None:
        """Accept `item`, which arrived at `clock_ns` on the caller's clock."""
        arrival_ns = self.timeline.to_monotonic_time(clock_ns)
        self._receives_pairs = isinstance(item, ImagePair)
        originals = item.images if isinstance(item, ImagePair) else [item]
        images = [image for original in originals if (image := self._validate_image(original, arrival_ns))]
        if not images:
            return
        trigger, *partners = sorted(images, key=lambda image: image.camera != self.timeline.reference)
        trigger.is_prepaired = self._receives_pairs
        trigger.partner = partners[0] if partners else None
        self.timeline.add_image(trigger, trigger.camera in self.cameras_stamped_on_arrival)

    def synchronize_recording(self, images: Iterable[tuple[int, CameraImage]]) -> Iterator[ImageGroup]:
        """Yield the groups of a recording's `images`, which are pairs of an arrival time and an image."""
        timeline = self.timeline
        for arrival_ns, image in images:
            self.receive_input(image, arrival_ns)
            yield from timeline.pop_groups(timeline.now_ns)
        yield from timeline.pop_groups(None)

    def record_poll(self) -> None:
        """Record that the caller has processed all images that have arrived."""
        for counters in self._counters.values():
            counters.count_since_poll = 0

    def pop_backlog(self) -> bool:
        """Return whether, since the last call, a camera has sent two images with no poll between them.

        That indicates a slow tracker. Several complete groups do not, since they may have waited for a partner.
        """
        has_backlog, self._has_backlog = self._has_backlog, False
        return has_backlog

    def is_decodable(self, image: ReceivedImage) -> bool:
        """Return whether the pixels of `image` can be read. This decodes a compressed image."""
        try:
            if isinstance(image.pixels, LazyCompressedImage):
                image.pixels.decompress_pixels()
        except InputError as error:
            self._reject_image(image.original, error, image.arrival_ns)
            return False
        return True

    def get_health(self, camera: Camera, now_ns: int, content_problem: str) -> CameraHealth:
        """Return the metrics of `camera` at the monotonic time `now_ns`. `content_problem` has the lowest priority."""
        timeline = self.timeline
        counters = self._counters[camera]
        stream = timeline.streams[timeline.reference if self._receives_pairs else camera]
        rate = NANOSECONDS_PER_SECOND / stream.period_ns if stream.period_ns and counters.received_count else math.nan
        age = math.nan if counters.last_arrival_ns is None else to_seconds(max(now_ns - counters.last_arrival_ns, 0))
        problem = counters.last_error
        if counters.last_arrival_ns is None:
            problem = "no image has arrived"
        elif age > to_seconds(stream.timeout_ns):
            problem = f"silent for {age:.1f} s"
            rate = 0.0
        elif not problem and camera != timeline.reference and timeline.clocks.status is ClockStatus.SKEWED:
            problem = f"excluded: the stamps are {abs(timeline.clocks.thermal_lead):.3f} s apart"
        rejected_count = counters.corrupt_count + timeline.streams[camera].rejected_count
        return CameraHealth(
            counters.source, counters.received_count, rejected_count, rate, age, problem or content_problem
        )

    def _validate_image(self, image: CameraImage, arrival_ns: int) -> ReceivedImage | None:
        counters = self._counters[image.camera]
        counters.source = image.source
        counters.last_arrival_ns = arrival_ns
        counters.last_error = ""
        counters.received_count += 1
        counters.count_since_poll += 1
        self._has_backlog |= counters.count_since_poll > 1
        try:
            pixels = decode_image(image, self._decoder_state)
        except InputError as error:
            self._reject_image(image, error, arrival_ns)
            return None
        if image.camera == "thermal" and is_truncated_to_8_bits(image, pixels):
            text = (
                f"{image.source}: its 16-bit images were compressed to 8 bits, which leaves only a few grey "
                "levels. Subscribe to the raw topic, or set the publisher's compressed format to png"
            )
            self._warnings.warn_on_change("truncated to 8 bits", text)
        return ReceivedImage(image, pixels, arrival_ns, image.stamp_ns)

    def _reject_image(self, image: CameraImage, error: InputError, now_ns: int) -> None:
        counters = self._counters[image.camera]
        counters.corrupt_count += image is not counters.last_corrupt_image
        counters.last_error = str(error)
        counters.last_corrupt_image = image
        self._warnings.warn_throttled((image.camera, "decoding"), f"{image.source}: dropped an image: {error}", now_ns)
