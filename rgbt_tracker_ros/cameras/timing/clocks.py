"""The offsets that put both cameras' stamps on one clock, and the skew that remains between them."""

from __future__ import annotations

import math
import statistics
from collections import deque
from enum import Enum, auto

from ...core.clock import to_nanoseconds, to_seconds
from ...core.frame import CAMERAS, Camera
from ..image import ReceivedImage

UNRELATED_CLOCK_NS = to_nanoseconds(5)
"""No link delays an image by this much, so stamps that differ by more are from different clocks."""
_MAX_ARRIVAL_DIFFERENCE_NS = to_nanoseconds(0.25)
"""Only images that arrive this close together are compared, so a bag may be played at any speed."""
_MAX_DRIFT_NS = to_nanoseconds(0.01)
_SKEW_HYSTERESIS = 0.8


class ClockStatus(Enum):
    """How well the two cameras' clocks agree."""

    SYNCHRONIZED = auto()
    """The images are paired by stamp."""
    SKEWED = auto()
    """A clock offset and a slow link both fit, and they imply different pairs, so no images are fused."""
    UNRELATED = auto()
    """The images are paired by arrival time."""


class CameraClocks:
    """Converts camera stamps to the reference clock, and measures the secondary camera's skew against it."""

    def __init__(self, reference: Camera) -> None:
        self.offsets_ns = dict.fromkeys(CAMERAS, 0)
        """For each camera, the sum of `pairing.thermal_offset` and the correction of early stamps."""
        self._reference = reference
        self.reset()

    def reset(self) -> None:
        """Discard the skew measurement."""
        self.status = ClockStatus.SYNCHRONIZED
        self.skew_ns: int | None = None
        """By how much the secondary camera's stamps lead those of the reference images that arrive with them."""
        self._skew_compensation_ns = 0
        self._samples_ns: deque[int] = deque(maxlen=7)
        self._sampled_image: ReceivedImage | None = None

    @property
    def has_converged(self) -> bool:
        """Whether `skew_ns` is the median of enough samples to reject an outlier."""
        return len(self._samples_ns) >= 3

    @property
    def thermal_lead(self) -> float:
        """Seconds by which thermal stamps lead the RGB stamps that arrive with them, or NaN."""
        if self.skew_ns is None:
            return math.nan
        return to_seconds(self.skew_ns if self._reference == "rgb" else -self.skew_ns)

    def get_offset_stamp_ns(self, image: ReceivedImage) -> int:
        """Return the stamp of `image` plus its camera's entry in `offsets_ns`."""
        return image.camera_stamp_ns + (0 if image.is_stamped_on_arrival else self.offsets_ns[image.camera])

    def get_stamp_ns(self, image: ReceivedImage) -> int:
        """Return the stamp of `image` on the reference camera's clock."""
        is_reference = image.is_prepaired or image.camera == self._reference
        return self.get_offset_stamp_ns(image) + (0 if is_reference else self._skew_compensation_ns)

    def get_extra_latency_ns(self, camera: Camera) -> int:
        """Return how much later the images of `camera` arrive than the other camera's, or 0 if they arrive earlier."""
        skew_ns = (self.skew_ns or 0) + self._skew_compensation_ns
        return max(skew_ns if camera == self._reference else -skew_ns, 0)

    def measure_skew(self, reference: ReceivedImage, secondary: ReceivedImage, max_skew_ns: int) -> None:
        """Update `skew_ns` from the newest `reference` and `secondary` images, and `status` against `max_skew_ns`."""
        arrival_difference_ns = secondary.arrival_ns - reference.arrival_ns
        if abs(arrival_difference_ns) > _MAX_ARRIVAL_DIFFERENCE_NS:
            return
        samples_ns = self._samples_ns
        sample_ns = self.get_offset_stamp_ns(secondary) - self.get_offset_stamp_ns(reference) - arrival_difference_ns
        if secondary is self._sampled_image:
            samples_ns[-1] = min(samples_ns[-1], sample_ns, key=abs)
        else:
            if self.skew_ns is not None and abs(sample_ns - self.skew_ns) > UNRELATED_CLOCK_NS:
                samples_ns.clear()
            samples_ns.append(sample_ns)
        self._sampled_image = secondary
        skew_ns = self.skew_ns = min(statistics.median_low(samples_ns), statistics.median_high(samples_ns), key=abs)
        if reference.is_stamped_on_arrival or secondary.is_stamped_on_arrival or abs(skew_ns) >= UNRELATED_CLOCK_NS:
            self.status = ClockStatus.UNRELATED
        elif abs(skew_ns) > max_skew_ns * (_SKEW_HYSTERESIS if self.status is ClockStatus.SKEWED else 1):
            self.status = ClockStatus.SKEWED
        else:
            self.status = ClockStatus.SYNCHRONIZED
        if self.status is ClockStatus.SYNCHRONIZED:
            self._skew_compensation_ns = 0
        elif abs(self._skew_compensation_ns + skew_ns) > _MAX_DRIFT_NS:
            self._skew_compensation_ns = -skew_ns
