"""MCFT's dictionaries: K-SVD to initialise them, coupled sparse codes, and gradients through those codes.

Atoms and samples are rows, so the paper's Dx is `code @ atoms`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.compiled import Float32Array, compiled
from .sparse import solve_lasso, solve_on_active_set
from .subspaces import normalise_rows


@dataclass(frozen=True)
class LossWeights:
    """λ₁, λ₂, λ₃, α₁ and α₂ of Eq. 8."""

    sparsity: float
    coupling: float
    decay: float
    label_weight: float
    code_weight: float


@dataclass
class Dictionary:
    """One camera's atoms (D), its classifier (W), and the atoms' Gram matrix."""

    atoms: Float32Array
    classifier: Float32Array
    gram: Float32Array


class Gradient(NamedTuple):
    """∂ℓ/∂D and ∂ℓ/∂W of one sample, for one camera. `atoms` has a row for each of `active`; the others are zero."""

    active: NDArray[np.intp]
    atoms: Float32Array
    classifier: Float32Array


def run_ksvd(samples: Float32Array, atom_count: int, sparsity: float, iteration_count: int) -> Float32Array:
    """Return `atom_count` unit atoms that code `samples` with λ₁ = `sparsity`, after `iteration_count` iterations.

    The atoms start as the first samples. Each atom and its coefficients become the best rank-one fit to the residual
    of the other atoms, by a power iteration.
    """
    atoms = normalise_rows(samples[np.arange(atom_count) % len(samples)])
    for _ in range(iteration_count):
        codes = solve_lasso(atoms @ atoms.T, samples @ atoms.T, sparsity)
        residuals = samples - codes @ atoms
        for atom in np.flatnonzero(codes.any(0)):
            users = np.flatnonzero(codes[:, atom])
            errors = residuals[users] + np.outer(codes[users, atom], atoms[atom])
            atoms[atom] = normalise_rows((errors @ atoms[atom] @ errors)[None])
            residuals[users] = errors - np.outer(errors @ atoms[atom], atoms[atom])
    return atoms


def fit_ridge_classifier(codes: Float32Array, labels: Float32Array, decay: float) -> Float32Array:
    """Return the W, classes × atoms, that minimises ‖`codes`·Wᵀ − `labels`‖² + `decay`·‖W‖²."""
    inputs = codes.astype(float)
    weights = np.linalg.solve(inputs.T @ inputs + decay * np.eye(codes.shape[1]), inputs.T @ labels)
    return np.ascontiguousarray(weights.T, np.float32)


def compute_learning_rate(initial_rate: float, step: int, step_count: int) -> float:
    """Return min(τ, τT / 10t), for τ = `initial_rate`, T = `step_count`, and t = `step`, which counts from 1."""
    return min(initial_rate, initial_rate * step_count / (10 * step))


def compute_coupled_gram(dictionaries: Sequence[Dictionary], coupling: float) -> Float32Array:
    """Return D′ᵀD′ + λ₂A for `dictionaries` and λ₂ = `coupling`, which makes Eq. 13 one lasso over the stacked codes.

    A is the Hessian of ½ Σₘ ‖xᵐ − mean(x)‖². With one camera it is zero.
    """
    if len(dictionaries) == 1:
        return dictionaries[0].gram
    atom_count = len(dictionaries[0].gram)
    gram = _get_coupling_matrix(len(dictionaries), atom_count, coupling).copy()
    for index, dictionary in enumerate(dictionaries):
        block = slice(index * atom_count, (index + 1) * atom_count)
        gram[block, block] += dictionary.gram
    return gram


def encode_samples(
    dictionaries: Sequence[Dictionary], samples: Sequence[Float32Array], coupled_gram: Float32Array, sparsity: float
) -> Float32Array:
    """Return the codes x of Eq. 13 as samples × cameras × atoms, for each camera's `dictionaries` and `samples`.

    `coupled_gram` is from `compute_coupled_gram`, and `sparsity` is λ₁.
    """
    correlations = [rows @ dictionary.atoms.T for dictionary, rows in zip(dictionaries, samples, strict=True)]
    codes = solve_lasso(coupled_gram, np.concatenate(correlations, 1), sparsity)
    return codes.reshape(len(codes), len(dictionaries), -1)


def compute_gradients(
    dictionaries: Sequence[Dictionary],
    sample: Sequence[Float32Array],
    label: Float32Array,
    ideal_code: Float32Array,
    loss: LossWeights,
) -> list[Gradient]:
    """Return the gradient for each of `dictionaries` of ℓ = Σₘ ½α₁‖Wx − l‖² + ½α₂‖x − q‖² + ½λ₃‖W‖² (Eq. 8).

    l is `label`, q is `ideal_code`, and `loss` has the weights. The code x of each camera's `sample` y depends on the
    atoms through Eq. 13. On its active set, β = (D′ᵀD′ + λ₂A)⁻¹ ∂ℓ/∂x, and then ∂ℓ/∂D = (y − Dx)βᵀ − Dβxᵀ.
    """
    gram = compute_coupled_gram(dictionaries, loss.coupling)
    codes = encode_samples(dictionaries, [y[None] for y in sample], gram, loss.sparsity)[0]
    weights = float(loss.label_weight), float(loss.code_weight), float(loss.decay)
    code_gradients, classifier_gradients = zip(
        *(
            _differentiate_loss(dictionary.classifier, x, label, ideal_code, *weights)
            for dictionary, x in zip(dictionaries, codes, strict=True)
        ),
        strict=True,
    )
    betas = solve_on_active_set(gram, codes.reshape(-1), np.concatenate(code_gradients)).reshape(codes.shape)
    gradients = []
    for camera, dictionary in enumerate(dictionaries):
        (active,) = codes[camera].nonzero()
        atom_gradient = _compute_atom_gradient(dictionary.atoms, active, sample[camera], codes[camera], betas[camera])
        gradients.append(Gradient(active, atom_gradient, classifier_gradients[camera]))
    return gradients


def apply_gradient(dictionary: Dictionary, gradient: Gradient, learning_rate: float) -> None:
    """Step `dictionary` against `gradient` at `learning_rate` (Eq. 14), in place. The atoms keep unit length."""
    _update_atoms(dictionary.atoms, gradient.active, gradient.atoms, float(learning_rate), dictionary.gram)
    dictionary.classifier -= np.float32(learning_rate) * gradient.classifier


@functools.lru_cache(maxsize=4)
def _get_coupling_matrix(camera_count: int, atom_count: int, coupling: float) -> Float32Array:
    return np.kron(coupling * (np.eye(camera_count) - 1 / camera_count), np.eye(atom_count)).astype(np.float32)


@compiled
def _differentiate_loss(
    classifier: Float32Array,
    x: Float32Array,
    label: Float32Array,
    ideal_code: Float32Array,
    alpha_1: float,
    alpha_2: float,
    decay: float,
) -> tuple[Float32Array, Float32Array]:
    """Return ∂ℓ/∂x = α₁Wᵀ(Wx − l) + α₂(x − q), and ∂ℓ/∂W = α₁(Wx − l)xᵀ + λ₃W, for one camera."""
    code_gradient = np.empty(len(x), np.float32)
    classifier_gradient = np.empty(classifier.shape, np.float32)
    for atom in range(len(x)):
        code_gradient[atom] = alpha_2 * (x[atom] - ideal_code[atom])
    for row in range(len(classifier)):
        error = -label[row]
        for atom in range(len(x)):
            error += classifier[row, atom] * x[atom]
        for atom in range(len(x)):
            code_gradient[atom] += alpha_1 * error * classifier[row, atom]
            classifier_gradient[row, atom] = alpha_1 * error * x[atom] + decay * classifier[row, atom]
    return code_gradient, classifier_gradient


@compiled
def _compute_atom_gradient(
    atoms: Float32Array, active: NDArray[np.intp], y: Float32Array, x: Float32Array, beta: Float32Array
) -> Float32Array:
    """Return the rows `active` of ∂ℓ/∂D = (y − Dx)βᵀ − Dβxᵀ, for D = `atoms`."""
    residual = y.copy()
    d_beta = np.zeros(len(y), np.float32)
    for atom in active:
        x_k, beta_k = x[atom], beta[atom]
        for i in range(len(y)):
            residual[i] -= x_k * atoms[atom, i]
            d_beta[i] += beta_k * atoms[atom, i]
    gradient = np.empty((len(active), len(y)), np.float32)
    for row, atom in enumerate(active):
        x_k, beta_k = x[atom], beta[atom]
        for i in range(len(y)):
            gradient[row, i] = residual[i] * beta_k - d_beta[i] * x_k
    return gradient


@compiled
def _multiply_rows(first: Float32Array, first_row: int, second: Float32Array, second_row: int) -> np.float32:
    """Return the inner product of `first`[`first_row`] and `second`[`second_row`]."""
    product = np.float32(0)
    for i in range(first.shape[1]):
        product += first[first_row, i] * second[second_row, i]
    return product


@compiled
def _update_atoms(
    atoms: Float32Array, active: NDArray[np.intp], gradient: Float32Array, rate: float, gram: Float32Array
) -> None:
    """Step the rows `active` of `atoms` against `gradient` at `rate`, normalise them, and update `gram`."""
    for row, atom in enumerate(active):
        # Nearly equal atoms make β large. Clipping the gradient to unit length keeps one sample from replacing an atom.
        step = np.float32(rate / max(math.sqrt(_multiply_rows(gradient, row, gradient, row)), 1.0))
        for i in range(atoms.shape[1]):
            atoms[atom, i] -= step * gradient[row, i]
        scale = np.float32(1 / (math.sqrt(_multiply_rows(atoms, atom, atoms, atom)) + 1e-6))
        for i in range(atoms.shape[1]):
            atoms[atom, i] *= scale
    for other in range(len(atoms)):
        for atom in active:
            gram[atom, other] = gram[other, atom] = _multiply_rows(atoms, atom, atoms, other)
