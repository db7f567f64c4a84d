"""The range estimators. `TargetLocalizer` knows them only through `RANGE_ESTIMATORS`.

To add one, subclass `RangeEstimator` and list it here. Its constant in `RangeSource` and `TargetState.msg` names it in
the output and, in lower case, in `range.source`.
"""

from .base import RangeEstimator
from .depth import DepthEstimator
from .ground_plane import GroundPlaneEstimator
from .known_height import KnownHeightEstimator
from .scan import ScanEstimator

RANGE_ESTIMATORS: tuple[type[RangeEstimator], ...] = (
    DepthEstimator,
    ScanEstimator,
    KnownHeightEstimator,
    GroundPlaneEstimator,
)
"""In the order in which `range.source: auto` prefers them. Sensors come before ranges from the box."""
