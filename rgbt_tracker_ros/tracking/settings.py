"""The parameters of tracking."""

from __future__ import annotations

from dataclasses import dataclass, field, make_dataclass
from typing import Any

from ..core.frame import CAMERAS, Camera
from ..core.parameters import parameter
from .models.registry import MODELS

TRACKERS = tuple(MODELS)

# Each registered model's parameters are a group under its name, such as `dcf.window_cells`.
_ModelGroups: Any = make_dataclass(
    "_ModelGroups", [(name, Any, field(default=spec.settings)) for name, spec in MODELS.items()], frozen=True
)


@dataclass(frozen=True)
class ShellSettings:
    """The shell's extras. The papers' files turn them all off."""

    camera_weights: bool = parameter(True, "Weigh each camera by how well it shows the target.", is_dynamic=True)
    camera_motion: bool = parameter(True, "Take the camera's motion out before predicting.", is_dynamic=True)
    size: bool = parameter(True, "Follow the target's scale and aspect.", is_dynamic=True)
    look_alikes: bool = parameter(True, "Remember similar things nearby, and do not jump to them.", is_dynamic=True)
    verify: bool = parameter(
        True,
        "Coast, and stop learning, while the target is hidden. Without it the status stays TRACKING.",
        is_dynamic=True,
    )
    search: bool = parameter(True, "Search the whole image for an unseen target.", is_dynamic=True)
    network: bool = parameter(
        True, "Refine and verify each box with the networks. A change restarts the targets.", is_dynamic=True
    )
    parallax: bool = parameter(
        True, "Learn, for each target, the offset that the mapping leaves over.", is_dynamic=True
    )


@dataclass(frozen=True)
class TrackingSettings(_ModelGroups):
    """All that a tracker needs: the choice of model, the shell's parameters, and each model's own."""

    tracker: str = parameter(
        "jcda_invsr",
        "The appearance model. A change restarts the targets from their boxes.",
        choices=TRACKERS,
        is_dynamic=True,
    )
    seed: int = parameter(0, "The same seed and input give the same output.", (0, 2**31 - 1))
    reference_camera: Camera = parameter("rgb", "The camera in whose pixels boxes are given.", choices=CAMERAS)
    coast_timeout: float = parameter(
        1.0, "Seconds for which an unseen target is predicted before it is LOST.", (0, 3600), is_dynamic=True
    )
    lost_timeout: float = parameter(
        30.0, "Seconds for which a LOST target is searched for before it is removed.", (0, 86400), is_dynamic=True
    )
    max_targets: int = parameter(32, "A start beyond this many targets is refused.", (1, 256), is_dynamic=True)
    shell: ShellSettings = ShellSettings()
