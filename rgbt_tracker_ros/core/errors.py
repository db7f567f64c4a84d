"""Errors that the user's input causes, and their formatting."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """The user's file, parameter, argument or message is invalid. Any other `ValueError` is a bug."""


@contextmanager
def prefix_input_errors(source: object) -> Iterator[None]:
    """Prefix the message of an `InputError` with `source`, such as the path of the file that is being read."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def format_error(error: Exception) -> str:
    """Return the message of `error` in one line, without an errno."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return " ".join(str(error).split())
