"""JCDA-InvSR's joint problem (Eq. 6), and the likelihood and pseudo-labels of its codes (Eq. 15).

Templates and candidates are rows, so the paper's YU is `codes.T @ candidates`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...core.compiled import Float32Array, compiled
from .sparse import solve_lasso
from .subspaces import (
    compute_canonical_projections,
    compute_margin_projection,
    compute_principal_components,
    compute_whitening,
)
from .svm import Examples


@dataclass(frozen=True)
class JointProblem:
    """The sizes and weights of Eq. 6. Each is described by the `jcda_invsr` parameter of the same name."""

    positives: int
    sparsity: float
    margin_projection: bool
    correlation_projection: bool
    principal_size: int
    margin_size: int
    correlation_size: int
    ridge: float
    alternations: int


@dataclass(frozen=True)
class Encoder:
    """One view's projection by W and P, and its projected templates. The positive templates come first."""

    projection: Float32Array
    """(WP)ᵀ, scaled so that the positive templates have about unit length."""
    origin: Float32Array
    """The projection of the negative templates' mean, which is subtracted."""
    templates: Float32Array
    positive_count: int

    @functools.cached_property
    def positive_mean(self) -> Float32Array:
        """The mean of the positive templates."""
        return np.asarray(self.templates[: self.positive_count].mean(0))

    def project_descriptors(self, descriptors: Float32Array) -> Float32Array:
        """Return the rows of `descriptors` in the space of `templates`."""
        return descriptors @ self.projection.T - self.origin


def solve_inverse_codes(candidates: Float32Array, templates: Float32Array, sparsity: float) -> Float32Array:
    """Return the U, candidates × templates, that minimises ‖D − YU‖² + λ‖U‖₁ (Eq. 4).

    Y is `candidates`, D is `templates` and λ is `sparsity`. The problem is solved at unit lengths, so that λ means the
    same under any projection, and U is scaled back.
    """
    unit_candidates, candidate_norms = _factor_out_norms(candidates)
    unit_templates, template_norms = _factor_out_norms(templates)
    codes = solve_lasso(unit_candidates @ unit_candidates.T, unit_templates @ unit_candidates.T, sparsity / 2)
    return _scale_and_transpose(codes, template_norms, candidate_norms)


def encode_candidates(encoder: Encoder, candidates: Float32Array, sparsity: float) -> Float32Array:
    """Return each row of U at unit ℓ₁ norm, for projected `candidates`, `encoder`'s templates and λ = `sparsity`.

    The row of a candidate that no template uses is zero.
    """
    codes = solve_inverse_codes(candidates, encoder.templates, sparsity)
    _normalise_l1(codes)
    return codes


def compute_mean_errors(encoder: Encoder, candidates: Float32Array) -> Float32Array:
    """Return the squared distance of each of the projected `candidates` from the mean of `encoder`'s positives."""
    return _sum_squares(candidates - encoder.positive_mean)


def compute_reconstruction_errors(encoder: Encoder, candidates: Float32Array, codes: Float32Array) -> Float32Array:
    """Return ‖y − D_P u‖² for each of the projected `candidates` y, with the positive templates D_P of `encoder`.

    u blends the positive part of the candidate's row of `codes` with the mean template: a code alone has too few terms
    to be stable.
    """
    mixtures = np.maximum(codes[:, : encoder.positive_count], 0)
    sums = encoder.positive_mean + mixtures @ encoder.templates[: encoder.positive_count]
    return _sum_squares(candidates - sums / (1 + mixtures.sum(1, keepdims=True)))


def assign_pseudo_labels(encoder: Encoder, candidates: Float32Array, codes: Float32Array) -> Examples:
    """Label the projected `candidates` with nonzero `codes` by H = ‖y − D_P u‖ − ‖y − D_N u‖ (Eq. 15).

    D is `encoder`'s templates. The label is positive if H < 0, and its cost is 1 − exp(−|H|).
    """
    is_used = codes.any(1)
    candidates, codes = candidates[is_used], codes[is_used]
    positive_errors, negative_errors = (
        np.linalg.norm(candidates - codes[:, part] @ encoder.templates[part], axis=1)
        for part in (slice(encoder.positive_count), slice(encoder.positive_count, None))
    )
    differences = positive_errors - negative_errors
    return Examples(codes, differences < 0, 1 - np.exp(-np.abs(differences)))


def fit_encoders(
    templates: Sequence[Float32Array], candidates: Sequence[Float32Array], problem: JointProblem
) -> Iterator[list[Encoder] | None]:
    """Run Algorithm 1 of `problem` on the `templates` and `candidates` of one view or two: W, P and U in turn.

    Yields None between steps, so that the work can be spread over frames, and each view's encoder last.
    """
    count = problem.positives
    origins = [rows[count:].mean(0) for rows in templates]
    # D and Y of each view, in the principal subspace of its templates.
    bases, ds, ys = [], [], []
    for view_templates, view_candidates, origin in zip(templates, candidates, origins, strict=True):
        basis, coordinates = compute_principal_components(view_templates - origin, problem.principal_size)
        bases.append(basis)
        ds.append(coordinates)
        ys.append((view_candidates - origin) @ basis.T)
        yield None
    residuals: list[Float32Array | None] = [None] * len(templates)
    for alternation in range(problem.alternations):
        projections = ws = [_fit_margin(d, residual, problem) for d, residual in zip(ds, residuals, strict=True)]
        if problem.correlation_projection:
            reconstructions = _reconstruct_templates(ds, ys, ws, problem.sparsity)
            ps = _fit_correlation([yu @ w for yu, w in zip(reconstructions, ws, strict=True)], problem)
            projections = [w @ p for w, p in zip(ws, ps, strict=True)]
            yield None
        if alternation < problem.alternations - 1:
            reconstructions = _reconstruct_templates(ds, ys, projections, problem.sparsity)
            residuals = [d - yu for d, yu in zip(ds, reconstructions, strict=True)]
            yield None
    encoders = []
    for d, basis, projection, origin in zip(ds, bases, projections, origins, strict=True):
        projection = projection / (np.linalg.norm(d[:count] @ projection, axis=1).mean() + np.float32(1e-6))
        full_projection = projection.T @ basis
        encoders.append(Encoder(full_projection, full_projection @ origin, d @ projection, count))
    yield encoders


def _fit_margin(templates: Float32Array, residuals: Float32Array | None, problem: JointProblem) -> Float32Array:
    """Return W for one view's `templates`, and the `residuals` D − YU of the previous alternation (Eq. 13)."""
    if not problem.margin_projection:
        return np.eye(templates.shape[1], dtype=np.float32)
    count = problem.positives
    return compute_margin_projection(templates[:count], templates[count:], problem.margin_size, residuals)


def _fit_correlation(reconstructions: list[Float32Array], problem: JointProblem) -> list[Float32Array]:
    """Return P for each view's `reconstructions` WᵀYU, with its columns weighted by their correlations (Eq. 10).

    A single view keeps only CCA's whitening.
    """
    if len(reconstructions) == 1:
        return [compute_whitening(reconstructions[0], problem.ridge)]
    first, second, correlations = compute_canonical_projections(
        reconstructions[0], reconstructions[1], problem.correlation_size, problem.ridge
    )
    return [first * correlations, second * correlations]


def _reconstruct_templates(
    templates: list[Float32Array], candidates: list[Float32Array], projections: list[Float32Array], sparsity: float
) -> list[Float32Array]:
    """Return YU for each view's `templates` and `candidates`, with U solved under its one of `projections`."""
    return [
        solve_inverse_codes(y @ projection, d @ projection, sparsity).T @ y
        for d, y, projection in zip(templates, candidates, projections, strict=True)
    ]


@compiled
def _sum_squares(rows: Float32Array) -> Float32Array:
    sums = np.empty(len(rows), np.float32)
    for row in range(len(rows)):
        total = np.float32(0)
        for i in range(rows.shape[1]):
            total += rows[row, i] * rows[row, i]
        sums[row] = total
    return sums


@compiled
def _factor_out_norms(rows: Float32Array) -> tuple[Float32Array, Float32Array]:
    """Return `rows` at unit length, and their norms, which have an offset that keeps them above zero."""
    norms = _sum_squares(rows)
    unit_rows = np.empty(rows.shape, np.float32)
    for row in range(len(rows)):
        norm = norms[row] = np.float32(math.sqrt(norms[row]) + 1e-3)
        for i in range(rows.shape[1]):
            unit_rows[row, i] = rows[row, i] / norm
    return unit_rows, norms


@compiled
def _scale_and_transpose(
    codes: Float32Array, template_norms: Float32Array, candidate_norms: Float32Array
) -> Float32Array:
    """Return U from templates × candidates `codes`, which were solved at unit lengths."""
    scaled = np.empty((len(candidate_norms), len(template_norms)), np.float32)
    for candidate in range(len(candidate_norms)):
        scale = np.float32(1) / candidate_norms[candidate]
        for template in range(len(template_norms)):
            scaled[candidate, template] = codes[template, candidate] * template_norms[template] * scale
    return scaled


@compiled
def _normalise_l1(rows: Float32Array) -> None:
    for row in range(len(rows)):
        norm = np.float32(1e-12)
        for i in range(rows.shape[1]):
            norm += abs(rows[row, i])
        for i in range(rows.shape[1]):
            rows[row, i] /= norm
