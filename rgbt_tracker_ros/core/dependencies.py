"""The remedy for a dependency that cannot be imported."""

from __future__ import annotations

from .errors import format_error

PIP_MODULES = ("av", "joblib", "numba", "onnxruntime", "rosbags", "threadpoolctl")
"""The dependency group `robot` of pyproject.toml: the modules that a ROS 2 installation gets from pip."""


def describe_import_error(error: ImportError, default_remedy: str = "") -> str:
    """Return the message of `error` in one line, with a remedy: pip for `PIP_MODULES`, else `default_remedy`.

    An error that names no module states its own remedy, and gets no other.
    """
    message = format_error(error)
    package = (error.name or "").partition(".")[0]
    if package in PIP_MODULES:
        return (
            f"{message}; activate the virtual environment that has {package}, or install it with pip. "
            "Beside ROS 2, follow Install in docs/robot.md, which keeps the system's NumPy"
        )
    return f"{message}; {default_remedy}" if package and default_remedy else message
