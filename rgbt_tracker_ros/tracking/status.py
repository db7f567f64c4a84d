"""The transitions of a target's status."""

from __future__ import annotations

from ..core.estimate import Status


def get_next_status(status: Status, is_seen: bool, unseen_time: float, coast_timeout: float) -> Status:
    """Return what follows `status`, `unseen_time` seconds after the last frame that was `TRACKING`."""
    if is_seen:
        return Status.TRACKING
    return Status.LOST if status is Status.LOST or unseen_time > coast_timeout else Status.COASTING
