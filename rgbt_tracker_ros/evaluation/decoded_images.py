"""Random access to a sequence's decoded images, in bounded memory."""

from __future__ import annotations

import tempfile
import weakref
from collections.abc import Iterable
from functools import cached_property
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError
from ..recordings.files import is_disk_full

MAX_BYTES_IN_MEMORY = 256 * 2**20


class DecodedImages:
    """A read-only list of `images`. Those beyond `MAX_BYTES_IN_MEMORY` are stored in a temporary file."""

    def __init__(self, images: Iterable[NDArray[Any]]) -> None:
        self._entries: list[NDArray[Any] | int] = []
        """An image, or its offset in the file."""
        total_bytes = 0
        for image in images:
            total_bytes += image.nbytes
            self._entries.append(image if total_bytes <= MAX_BYTES_IN_MEMORY else self._write_image(image))

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: int) -> NDArray[Any]:
        entry = self._entries[index]
        if not isinstance(entry, int):
            return entry
        self._file.seek(entry)
        return np.asarray(np.load(self._file))

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def _write_image(self, image: NDArray[Any]) -> int:
        offset = self._file.tell()
        try:
            np.save(self._file, image)
        except OSError as error:
            # NumPy reports a short write without an errno.
            if error.errno is None or is_disk_full(error):
                directory = tempfile.gettempdir()
                raise InputError(f"{directory} has no space for the images; set TMPDIR to a larger disk") from None
            raise
        return offset
