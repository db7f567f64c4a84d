"""Measure the tables of docs/performance.md: tools/with_ros.sh python3 tools/performance/benchmark.py [PART ...]

The exit status is 1 if a goal is missed. The parts `api` and `track` do not need ROS.
"""

import argparse
import importlib
import os
import platform
import sys

import cv2
import numpy as np
from reporting import missed_goals

TRACKERS = ("mcft", "jcda_invsr", "dcf")
MODULE_BY_PART = {
    **dict.fromkeys(("api", "track"), "offline"),
    **dict.fromkeys(("start", "first_start", "latency", "rate", "live_sizes", "overload", "flood"), "live"),
    "features": "features",
    **dict.fromkeys(("limits", "signals"), "robustness"),
}
"""Each module has a function `measure_<part>`, which takes the trackers' names."""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(MODULE_BY_PART)} (default: all)")
    parser.add_argument("--trackers", nargs="+", choices=TRACKERS, default=TRACKERS)
    arguments = parser.parse_args()
    if unknown_parts := set(arguments.parts) - set(MODULE_BY_PART):
        parser.error(f"unknown part: {', '.join(unknown_parts)}")
    cv2.setNumThreads(1)
    versions = f"Python {platform.python_version()}, NumPy {np.__version__}, OpenCV {cv2.__version__}"
    print(f"{platform.machine()}, {os.cpu_count()} cores; {versions}")
    for part in arguments.parts or MODULE_BY_PART:
        measure = getattr(importlib.import_module(MODULE_BY_PART[part]), f"measure_{part}")
        print(f"\n{part} (load average {os.getloadavg()[0]:.1f}): {measure.__doc__}", flush=True)
        measure(arguments.trackers)
    return bool(missed_goals)


if __name__ == "__main__":
    sys.exit(main())
