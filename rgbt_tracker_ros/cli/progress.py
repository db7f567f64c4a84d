"""Progress output on standard error."""

from __future__ import annotations

import sys
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import repeat
from typing import TypeVar

from tqdm import tqdm

from ..cameras.image import CameraImage
from ..recordings import RecordedMessage, Recording
from ..recordings.recording import SkippedFrames

Item = TypeVar("Item")
Message = TypeVar("Message", bound=RecordedMessage | SkippedFrames)

_LOG_INTERVAL_SECONDS = 10


def show_progress(items: Iterable[Item], total: int | None, unit: str = "frame") -> Generator[Item, None, None]:
    """Yield `items`, counting them in `unit` up to `total`: a bar on a terminal, else a line every ten seconds."""
    if sys.stderr.isatty():
        yield from tqdm(items, total=total, unit=unit, leave=False)
        return
    last_log_time = time.monotonic()
    for count, item in enumerate(items, 1):
        yield item
        if time.monotonic() - last_log_time >= _LOG_INTERVAL_SECONDS:
            last_log_time = time.monotonic()
            print(f"{unit} {count}" + (f" of {total}" if total else ""), file=sys.stderr)


def show_image_progress(messages: Iterable[Message], recording: Recording) -> Iterator[Message]:
    """Yield `messages`, counting the images among them up to the total of `recording`."""
    with closing(show_progress(repeat(None), sum(recording.image_counts.values()), "image")) as counter:
        for message in messages:
            if isinstance(message, RecordedMessage) and isinstance(message.item, CameraImage):
                next(counter)
            yield message
