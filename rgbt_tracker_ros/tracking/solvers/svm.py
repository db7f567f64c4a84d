"""A linear SVM with a cost for each example (JCDA-InvSR's Eq. 16)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.compiled import Float32Array, compiled
from ...core.geometry import Float64Array

MAX_EPOCHS = 200
MARGIN_TOLERANCE = 5e-3
"""Training stops after an epoch in which no step changes its example's margin by this much."""


class Examples(NamedTuple):
    """Training codes: labelled (the paper's S) or pseudo-labelled (B)."""

    codes: Float32Array
    is_positive: NDArray[np.bool_]
    costs: Float64Array


class Svm(NamedTuple):
    """A linear classifier of codes. The target's side is positive."""

    weights: Float32Array
    bias: float


def train_svm(example_sets: Sequence[Examples]) -> Svm:
    """Return the ω and b that minimise ‖ω‖² + Σ costᵢ·ξᵢ over `example_sets`, with b regularised like a weight."""
    codes, is_positive, costs = (np.concatenate(arrays) for arrays in zip(*example_sets, strict=True))
    if is_positive.all() or not is_positive.any():  # A blank image gives only one class.
        return Svm(np.zeros(codes.shape[1], np.float32), 0.0)
    order = np.random.default_rng(0).permutation(len(codes))
    rows = np.c_[codes, np.ones(len(codes))] * np.where(is_positive, 1, -1)[:, None]
    rows = np.ascontiguousarray(rows[order], np.float32)
    plane = _solve_dual_problem(rows, (rows * rows).sum(1), costs[order].astype(float) / 2)
    return Svm(plane[:-1], float(plane[-1]))


@compiled
def _solve_dual_problem(rows: Float32Array, squared_norms: Float32Array, upper_bounds: Float64Array) -> Float32Array:
    """Return ω and b by dual coordinate descent, for `rows` of label × [code, 1]. scikit-learn would add 50 MB."""
    multipliers = np.zeros(len(rows))
    plane = np.zeros(rows.shape[1], np.float32)
    for _ in range(MAX_EPOCHS):
        max_change = 0.0
        for i in range(len(rows)):
            margin = np.float32(0)
            for k in range(len(plane)):
                margin += rows[i, k] * plane[k]
            step = min(max(multipliers[i] + (1 - margin) / squared_norms[i], 0.0), upper_bounds[i]) - multipliers[i]
            if step != 0:
                multipliers[i] += step
                max_change = max(max_change, abs(step) * squared_norms[i])
                for k in range(len(plane)):
                    plane[k] += np.float32(step) * rows[i, k]
        if max_change < MARGIN_TOLERANCE:
            break
    return plane
