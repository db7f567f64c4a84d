"""Sparse codes from Gram matrices: the lasso, and linear systems on a code's active set."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from ...core.compiled import Float32Array, compiled
from ...core.errors import InputError
from ...core.geometry import Float64Array

MAX_ACTIVE_ATOMS = 96
_MIN_PIVOT = 1e-6
"""The least squared pivot of a Cholesky factor, which keeps duplicate atoms from making it singular."""


def solve_lasso(gram: Float32Array, correlations: Float32Array, sparsity: float) -> Float32Array:
    """Return, for each row Dy of `correlations`, the x that minimises ½‖y − Dᵀx‖² + `sparsity`·‖x‖₁. `gram` is DDᵀ.

    An active-set method: exact, and fast because the codes have few terms. It stops at `MAX_ACTIVE_ATOMS` of them.
    """
    if gram.shape != (correlations.shape[1],) * 2:
        raise InputError(f"correlations of shape {correlations.shape} do not match a Gram matrix of shape {gram.shape}")
    codes = np.zeros(correlations.shape, np.float32)
    _solve_lasso(
        np.ascontiguousarray(gram, np.float32), np.ascontiguousarray(correlations, np.float32), float(sparsity), codes
    )
    return codes


@compiled
def solve_on_active_set(gram: Float32Array, code: Float32Array, right_side: Float32Array) -> Float32Array:
    """Return β with `gram`[Λ, Λ]·β[Λ] = `right_side`[Λ] on the nonzero entries Λ of `code`, and zero elsewhere."""
    active = np.empty(len(code), np.uintp)
    values = np.empty(len(code))
    count = 0
    for atom in range(len(code)):
        if code[atom] != 0:
            active[count] = atom
            values[count] = right_side[atom]
            count += 1
    factor = np.empty((count, count))
    _extend_cholesky_factor(gram, active, 0, count, factor)
    _solve_cholesky_system(factor, count, values)
    solution = np.zeros(len(code), np.float32)
    for i in range(count):
        solution[active[i]] = values[i]
    return solution


@compiled
def _extend_cholesky_factor(
    gram: Float32Array, active: NDArray[np.uintp], start: int, stop: int, factor: Float64Array
) -> None:
    """Fill rows `start` to `stop` of `factor`, the lower Cholesky factor of `gram` over the atoms `active`."""
    for i in range(start, stop):
        for j in range(i + 1):
            remainder = np.float64(gram[active[i], active[j]])
            for k in range(j):
                remainder -= factor[i, k] * factor[j, k]
            factor[i, j] = remainder / factor[j, j] if j < i else math.sqrt(max(remainder, _MIN_PIVOT))


@compiled
def _solve_cholesky_system(factor: Float64Array, count: int, values: Float64Array) -> None:
    """Replace the first `count` of `values` with (LLᵀ)⁻¹·`values`, for L = `factor`."""
    for i in range(count):
        remainder = values[i]
        for k in range(i):
            remainder -= factor[i, k] * values[k]
        values[i] = remainder / factor[i, i]
    for i in range(count - 1, -1, -1):
        values[i] /= factor[i, i]
        for k in range(i):
            values[k] -= factor[i, k] * values[i]


@compiled
def _solve_lasso(gram: Float32Array, correlations: Float32Array, sparsity: float, codes: Float32Array) -> None:
    """Fill `codes`, which start as zeros, as `solve_lasso` describes."""
    atom_count = len(gram)
    residual_correlations = np.empty(atom_count, np.float32)
    active = np.empty(MAX_ACTIVE_ATOMS, np.uintp)
    signs = np.empty(MAX_ACTIVE_ATOMS)
    optimum = np.empty(MAX_ACTIVE_ATOMS)
    factor = np.empty((MAX_ACTIVE_ATOMS, MAX_ACTIVE_ATOMS))
    for row in range(len(correlations)):
        count = 0
        for _ in range(3 * MAX_ACTIVE_ATOMS):
            # The inactive atom that correlates most with the residual enters, if that outweighs the penalty.
            for atom in range(atom_count):
                residual_correlations[atom] = correlations[row, atom]
            for i in range(count):
                active_atom = active[i]
                coefficient = codes[row, active_atom]
                for atom in range(atom_count):
                    residual_correlations[atom] -= coefficient * gram[active_atom, atom]
            for i in range(count):
                residual_correlations[active[i]] = 0
            entering = -1
            highest = np.float32(sparsity * 1.001 + 1e-5)
            for atom in range(atom_count):
                if abs(residual_correlations[atom]) > highest:
                    highest = abs(residual_correlations[atom])
                    entering = atom
            if entering < 0 or count == MAX_ACTIVE_ATOMS:
                break
            active[count] = entering
            signs[count] = math.copysign(1.0, residual_correlations[entering])
            factored_count = count
            count += 1
            # Move to the optimum over the active atoms, and remove each one whose sign would change on the way.
            while True:
                _extend_cholesky_factor(gram, active, factored_count, count, factor)
                for i in range(count):
                    optimum[i] = correlations[row, active[i]] - sparsity * signs[i]
                _solve_cholesky_system(factor, count, optimum)
                step = 1.0
                leaving = -1
                for i in range(count):
                    if optimum[i] * signs[i] < 0:
                        zero_crossing = codes[row, active[i]] / (codes[row, active[i]] - optimum[i])
                        if zero_crossing < step:
                            step = zero_crossing
                            leaving = i
                for i in range(count):
                    codes[row, active[i]] += step * (optimum[i] - codes[row, active[i]])
                if leaving < 0:
                    break
                codes[row, active[leaving]] = 0
                count -= 1
                factored_count = leaving
                for i in range(leaving, count):
                    active[i] = active[i + 1]
                    signs[i] = signs[i + 1]
