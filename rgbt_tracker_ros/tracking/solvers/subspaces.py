"""The linear algebra of JCDA-InvSR's two projections. Samples are rows."""

from __future__ import annotations

import numpy as np

from ...core.compiled import Float32Array


def normalise_rows(rows: Float32Array) -> Float32Array:
    """Return `rows` at unit length. A row of zeros stays zero."""
    return np.asarray(rows / (np.linalg.norm(rows, axis=1, keepdims=True) + np.float32(1e-6)))


def compute_principal_components(samples: Float32Array, component_count: int) -> tuple[Float32Array, Float32Array]:
    """Return orthonormal rows for the `component_count` directions of most energy, and `samples` in that basis."""
    energies, mixtures = np.linalg.eigh(samples @ samples.T)
    kept = slice(-min(component_count, *samples.shape), None)
    scaled = mixtures[:, kept] / np.sqrt(np.maximum(energies[kept], 1e-5 * energies[-1] + 1e-12))
    return np.asarray(scaled.T @ samples, np.float32), np.asarray(scaled * energies[kept], np.float32)


def compute_margin_projection(
    positives: Float32Array, negatives: Float32Array, component_count: int, residuals: Float32Array | None = None
) -> Float32Array:
    """Return `component_count` directions that separate `positives` from `negatives` (W of Eq. 4).

    Minimises Tr(Wᵀ(S_w − S_b + RᵀR)W) subject to WᵀW = I, which the paper omits. S_b scatters each negative about
    the positives' mean, since between two means it would have rank one. R is `residuals`, which the codes leave.
    """
    mean = positives.mean(0)
    within_scatter = _compute_scatter(positives - mean)
    between_scatter = _compute_scatter(negatives - mean)
    cost = within_scatter - between_scatter
    if residuals is not None:
        cost += _compute_scatter(residuals)
    return np.asarray(np.linalg.eigh(cost)[1][:, :component_count], np.float32)


def compute_whitening(samples: Float32Array, ridge: float) -> Float32Array:
    """Return (C + `ridge`·mean(diag C)·I)^−½ for the covariance C of `samples`."""
    variances, axes = np.linalg.eigh(_compute_scatter(samples - samples.mean(0)))
    return np.asarray(axes / np.sqrt(np.maximum(variances, 0) + ridge * variances.mean() + 1e-12) @ axes.T, np.float32)


def compute_canonical_projections(
    first: Float32Array, second: Float32Array, component_count: int, ridge: float
) -> tuple[Float32Array, Float32Array, Float32Array]:
    """Return P¹ and P² of Eq. 5 for the paired samples `first` and `second`, and their correlations, highest first.

    This is CCA with `component_count` columns, regularised by `ridge` as in `compute_whitening`.
    """
    first_whitening = compute_whitening(first, ridge)
    second_whitening = compute_whitening(second, ridge)
    covariance = (first - first.mean(0)).T @ (second - second.mean(0)) / len(first)
    factors = np.linalg.svd(first_whitening @ covariance @ second_whitening, full_matrices=False)
    left, correlations, right = (np.asarray(factor, np.float32) for factor in factors)
    kept = slice(component_count)
    return first_whitening @ left[:, kept], second_whitening @ right[kept].T, correlations[kept]


def _compute_scatter(rows: Float32Array) -> Float32Array:
    return rows.T @ rows / np.float32(len(rows))
