"""The message builder for rclpy's generated classes."""

from __future__ import annotations

import array
import importlib
from functools import cache
from typing import Any

from numpy.typing import NDArray

from ..output.messages import MessageFactory


@cache
def _import_message_class(name: str) -> Any:
    package, _, class_name = name.rpartition("/")
    return getattr(importlib.import_module(package.replace("/", ".")), class_name)


def _to_array(values: NDArray[Any]) -> Any:
    """rclpy assigns an `array.array` directly, and converts any other sequence element by element."""
    sequence = array.array(values.dtype.char)
    sequence.frombytes(values.view("B").data)
    return sequence


MESSAGES = MessageFactory(_import_message_class, _to_array)
