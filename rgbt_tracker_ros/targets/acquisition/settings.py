"""The `acquire.*` parameters."""

from __future__ import annotations

from dataclasses import dataclass

from ...core.errors import InputError
from ...core.parameters import parameter


@dataclass(frozen=True)
class AcquireSettings:
    """The criteria by which `Acquirer` proposes an object."""

    mode: str = parameter(
        "none",
        "How a target starts with no box: on a compact object that is warmer than its surroundings in the thermal "
        "image, or on one that moves against the background.",
        choices=("none", "warm", "moving"),
        is_dynamic=True,
    )
    min_size: float = parameter(
        4.0,
        "The minimum for an object's longer side, in the reference camera's pixels. Raising it ignores far objects.",
        (1, 1e5),
        is_dynamic=True,
    )
    max_size: float = parameter(
        0.0,
        "The maximum for an object's longer side, in the reference camera's pixels. 0 is no limit. Lowering it ignores "
        "near objects.",
        (0, 1e5),
        is_dynamic=True,
    )
    delay: float = parameter(
        0.4,
        "Seconds for which an object must be seen before a target starts on it. Raising it gives fewer false starts.",
        (0, 60),
        is_dynamic=True,
    )

    def __post_init__(self) -> None:
        if 0 < self.max_size < self.min_size:
            raise InputError(f"acquire.max_size ({self.max_size:g}) is below acquire.min_size ({self.min_size:g})")
