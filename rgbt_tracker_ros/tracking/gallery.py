"""The gallery: ImageNet embeddings of the target's past views, against which a returning candidate is checked."""

from __future__ import annotations

import numpy as np

from ..core.compiled import Float32Array

GALLERY_SIZE = 12
GALLERY_INTERVAL = 0.7
"""Seconds between two views that are added to one camera's gallery."""


class Gallery:
    """The target's views in one camera."""

    def __init__(self, stamp: float, embedding: Float32Array) -> None:
        self._views = embedding[None]
        self._stamp = stamp

    def compute_similarity(self, embedding: Float32Array) -> float:
        """Return the highest cosine of `embedding` with a view."""
        return float(self._views.dot(embedding).max())

    def is_due(self, stamp: float) -> bool:
        """Return whether a view at `stamp` should be added."""
        return stamp - self._stamp >= GALLERY_INTERVAL

    def add_view(self, stamp: float, embedding: Float32Array) -> None:
        """Add an `embedding` that is surely the target's. The first view is never dropped."""
        self._stamp = stamp
        views = np.vstack([self._views, embedding])
        if len(views) > GALLERY_SIZE:
            # Dropping the most redundant view keeps those of other poses.
            views = np.delete(views, 1 + np.triu(views @ views.T, 1).max(0)[1:].argmax(), 0)
        self._views = views
