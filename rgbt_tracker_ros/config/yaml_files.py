"""Bounded reading of the user's YAML files."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from ..core.errors import InputError, format_error


def read_limited_bytes(path: str | Path, max_bytes: int) -> bytes:
    """Return the content of `path`.

    Raises `InputError` if it exceeds `max_bytes` or `path` is not a valid name, and `OSError` if it is unreadable.
    """
    if "\0" in str(path):
        raise InputError(f"the path {str(path)!r} contains a null character")
    with Path(path).open("rb") as file:
        content = file.read(max_bytes + 1)
    if len(content) > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes} bytes")
    return content


@contextmanager
def translate_yaml_errors(subject: str | Path) -> Iterator[None]:
    """Raise PyYAML's errors as an `InputError` that names `subject`."""
    try:
        yield
    # The built-in types come from a value that does not fit its tag, such as `!!bool 7`, or an invalid escape.
    except (yaml.YAMLError, RecursionError, ValueError, LookupError, AttributeError, OverflowError) as error:
        raise InputError(f"{subject} is not valid YAML: {format_error(error)}") from None
