"""How well one target's track has lately matched."""

from __future__ import annotations

import math

from ..core.geometry import Box, Float64Array
from .confidence import ConfidenceFeatures, to_probability

CLEAR_LOG_ODDS = 1.9
"""A candidate with more is not compared with the model's other peaks, the network's box or a search's results."""
MAX_CLEAR_DOUBT = 0.2
MAX_STEADY_DOUBT = 0.45
DOUBT_AFTER_GAP = 0.6
"""The doubt up to which a track is clear, and steady; and that of a track which is resumed after a long gap."""
DOUBT_TIME_CONSTANT = 5.0
"""Seconds over which doubt decays. Until then the track is challenged, and learns little of its identity."""
CONFIDENCE_TIME_CONSTANT = 0.3
PERFECT_LOG_ODDS = 3.0
MAX_SMOOTHING_GAIN = 0.9
"""The most by which earlier frames raise the mean log odds above the present frame's."""
SIZE_TOLERANCE = 0.3
MAX_SIZE_RATE = 0.15
MAX_SIZE_ACCELERATION = 0.04
"""The change of log size, and so of log range, that a box's error explains; and the limits on its two derivatives."""
NEAR_IMAGE_FRACTION = 0.3
NEAR_SIZE_RATE = 0.6
"""A near target's size changes faster: by this rate for each unit by which it exceeds this fraction of the image."""
SIZE_MEMORY_TIME_CONSTANT = 1.5
"""Seconds over which an earlier size stops being a possible one. A box can collapse onto a part of its target."""
MAX_GROWTH_DURATION = 1.5
"""Seconds for which a target that was approaching or receding is allowed to have gone on at that rate."""


class TrackQuality:
    """The recent history of the candidates that were followed. Stamps are in seconds."""

    def __init__(self, stamp: float, size: Float64Array) -> None:
        self.is_matched = True
        """Whether a candidate was followed on the last frame."""
        self.features = ConfidenceFeatures()
        """Those of that candidate."""
        self.mean_log_odds = PERFECT_LOG_ODDS
        self.doubt = 0.0
        """The highest recent probability of being on something else."""
        self.steady_size = size
        self.steady_stamp = stamp
        """The box's width and height while the track was last steady, and when that was."""
        self._steady_growth = 0.0
        self._recent_size_range = (0.0, 0.0)
        """The lowest and the highest recent log size, relative to `steady_size`."""
        self._max_size_rate = MAX_SIZE_RATE

    @property
    def is_clear(self) -> bool:
        """Whether the track has matched well for some time."""
        return self.is_matched and self.doubt < MAX_CLEAR_DOUBT

    @property
    def is_steady(self) -> bool:
        """Whether the track is more likely to be on the target than not."""
        return self.is_matched and self.doubt < MAX_STEADY_DOUBT

    def record_match(self, features: ConfidenceFeatures, log_odds: float, step: float, continues_track: bool) -> None:
        """Record the `features` and `log_odds` of a candidate that is followed, `step` seconds after the last."""
        self.is_matched = True
        self.features = features
        decay = math.exp(-step / CONFIDENCE_TIME_CONSTANT) * continues_track
        self.mean_log_odds = log_odds + min(decay * (self.mean_log_odds - log_odds), MAX_SMOOTHING_GAIN)
        doubt = to_probability(-log_odds) if continues_track else DOUBT_AFTER_GAP * min(0.5 + step, 1)
        self.doubt = max(self.doubt * math.exp(-step / DOUBT_TIME_CONSTANT), doubt)

    def record_size(self, stamp: float, size: Float64Array, growth: float, bounds: Box | None) -> None:
        """If the track is steady, record its `size` in an image of `bounds`, and the `growth` of the log size."""
        if self.is_steady:
            change = self._compute_size_change(*size.tolist())
            decay = math.exp((self.steady_stamp - stamp) / SIZE_MEMORY_TIME_CONSTANT)
            low, high = self._recent_size_range
            self._recent_size_range = min(decay * (low - change), 0.0), max(decay * (high - change), 0.0)
            self.steady_size = size
            self.steady_stamp = stamp
            self._steady_growth = growth
            image_fraction = max(size.item(0) / bounds.width, size.item(1) / bounds.height) if bounds else 0.0
            self._max_size_rate = MAX_SIZE_RATE + NEAR_SIZE_RATE * max(image_fraction - NEAR_IMAGE_FRACTION, 0.0)

    def compute_resize_fraction(self, stamp: float, box: Box) -> float:
        """Return the unexplained change from `steady_size` to the size of `box` at `stamp`. Over 1 is impossible."""
        elapsed = stamp - self.steady_stamp
        change = self._compute_size_change(box.width, box.height)
        low, _, high = sorted((*self._recent_size_range, self._steady_growth * min(elapsed, MAX_GROWTH_DURATION)))
        limit = SIZE_TOLERANCE + self._max_size_rate * elapsed + MAX_SIZE_ACCELERATION * elapsed**2 / 2
        return max(low - change, change - high, 0.0) / limit

    def record_detection(self, stamp: float, size: Float64Array) -> None:
        """Mark the track as matched at `stamp` by a detector's box of `size`."""
        self.mean_log_odds = max(self.mean_log_odds, CLEAR_LOG_ODDS)
        self.is_matched = True
        self.doubt = min(self.doubt, MAX_CLEAR_DOUBT)
        self.steady_size = size
        self.steady_stamp = stamp

    def _compute_size_change(self, width: float, height: float) -> float:
        """Return the log of the factor from `steady_size` to `width` and `height`, as a mean over both."""
        return math.log(width * height / (self.steady_size.item(0) * self.steady_size.item(1))) / 2
