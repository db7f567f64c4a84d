"""MCFT: modality-consistent feature templates (Lan, Ye, Shao, Zhong, Yuen and Zhou). See docs/mcft.md."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.blas import limit_blas_threads
from ...core.compiled import Float32Array, compiled
from ...core.frame import Camera
from ...core.geometry import Float64Array
from ..appearance.sampler import PatchSampler
from ..solvers.dictionaries import (
    Dictionary,
    LossWeights,
    apply_gradient,
    compute_coupled_gram,
    compute_gradients,
    compute_learning_rate,
    encode_samples,
    fit_ridge_classifier,
    run_ksvd,
)
from ..solvers.subspaces import normalise_rows
from .base import MIN_CAMERA_WEIGHT, Peak, Prior
from .builtin import McftSettings
from .descriptors import DescriptorExtractor
from .particles import ParticleContext, ParticleFilter
from .search_window import SearchWindow

TARGET_CLASS, BACKGROUND_CLASS = 0, 1
CLASS_LABELS = np.eye(2, dtype=np.float32)
"""l of Eq. 8, for each class."""


class SamplePool:
    """One camera's latest `capacity` tracked samples of `length` values, weighted by their likelihoods."""

    def __init__(self, capacity: int, length: int) -> None:
        self._capacity = capacity
        self._weighted_samples: deque[Float32Array] = deque()
        self._weights: deque[float] = deque(maxlen=capacity)
        self._sum = np.zeros(length)
        self.mean: Float32Array = np.zeros(length, np.float32)
        """z of Eq. 17."""

    def add_sample(self, sample: Float32Array, likelihood: float) -> None:
        """Add `sample` with the weight `likelihood`, remove the oldest if the pool is full, and update `mean`."""
        if len(self._weighted_samples) == self._capacity:
            self._sum -= self._weighted_samples.popleft()
        self._weighted_samples.append(float(likelihood) * sample)
        self._weights.append(likelihood)
        self._sum += self._weighted_samples[-1]
        self.mean = (self._sum / sum(self._weights)).astype(np.float32)


class Likelihood:
    """One camera's term of Eq. 17, for its `dictionary`, z = `pool_mean` and ρ = `label_weight`."""

    def __init__(self, dictionary: Dictionary, pool_mean: Float32Array, label_weight: float) -> None:
        self._dictionary = dictionary
        self._correlations = dictionary.atoms @ pool_mean
        self._energy = float(pool_mean @ pool_mean)
        self._label_weight = float(label_weight)

    def score_codes(self, codes: Float32Array) -> Float64Array:
        """Return 1 − (‖z − Dx‖² + ρ‖[1, 0] − Wx‖²) / (‖z‖² + ρ) for each row x of `codes`.

        That is 0 for an empty code, and 1 for a perfect one.
        """
        gram, classifier = self._dictionary.gram, self._dictionary.classifier
        codes = np.ascontiguousarray(codes)
        return _score_codes(codes, gram, self._correlations, self._energy, classifier, self._label_weight)


class Mcft:
    """The `mcft` model: a dictionary, a classifier and a sample pool for each camera."""

    def __init__(self, settings: McftSettings, rng: np.random.Generator) -> None:
        self._settings = settings
        self._rng = rng
        self._loss = LossWeights(
            settings.sparsity, settings.coupling, settings.decay, settings.label_loss, settings.code_loss
        )
        self._atom_counts = settings.target_atoms, settings.background_atoms
        self._ideal_codes = np.ascontiguousarray(CLASS_LABELS.repeat(self._atom_counts, axis=1))
        self._dictionaries: dict[Camera, Dictionary] = {}
        self._pools: dict[Camera, SamplePool] = {}
        self._first_samples: dict[Camera, Float32Array] = {}
        self._frame_count = 0

    def start(self, samplers: list[PatchSampler], centre: Float64Array, size: Float64Array) -> None:
        """Learn the target from `samplers`, in the box of `centre` and `size`."""
        self._extractor = DescriptorExtractor(self._settings.particles, size)
        self._particles = ParticleFilter(self._settings.particles, self._extractor.search_radius, self._rng)
        self.learn(samplers, Peak(centre, size, 1.0, {}))

    @limit_blas_threads
    def locate(self, samplers: list[PatchSampler], prior: Prior) -> list[Peak]:
        """Return up to three groups of particles around `prior`, by their likelihood in `samplers` (Eq. 17)."""
        samplers = [
            sampler
            for sampler in samplers
            if sampler.camera in self._dictionaries and sampler.weight > MIN_CAMERA_WEIGHT
        ]
        if not samplers:
            return [prior.as_peak()]
        context = ParticleContext(SearchWindow(prior.centre, prior.size))
        score_descriptors = self._create_scorer([sampler.camera for sampler in samplers])
        weights = np.array([sampler.weight for sampler in samplers], float)

        def score_particles(states: Float64Array) -> tuple[Float64Array, dict[Camera, NDArray[Any]]]:
            scores = score_descriptors(self._describe_particles(context, samplers, states))
            camera_scores = {sampler.camera: values for sampler, values in zip(samplers, scores, strict=True)}
            return np.maximum(weights.dot(scores), 0), camera_scores

        states = self._particles.draw_candidates(prior, context, lambda scouts: score_particles(scouts)[0])
        return self._particles.find_peaks(prior, context, states, *score_particles(states))

    @limit_blas_threads
    def learn(self, samplers: list[PatchSampler], peak: Peak) -> None:
        """Add `peak` to the pool of each of `samplers`, and take gradient steps on it and on its surroundings."""
        if not samplers:
            return
        settings = self._settings
        state, context = self._particles.accept_peak(peak)
        if new_samplers := [sampler for sampler in samplers if sampler.camera not in self._dictionaries]:
            self._start_cameras(context, new_samplers, state)
        cameras = [sampler.camera for sampler in samplers]
        self._frame_count += 1
        is_training = self._frame_count % settings.update_period == 0
        counts = (settings.update_targets, settings.update_backgrounds) if is_training else (1, 0)
        samples, classes = self._draw_training_set(context, samplers, state, *counts)
        for camera, rows in zip(cameras, samples, strict=True):
            self._pools[camera].add_sample(rows[0], math.exp(peak.evidence.get(camera, 1.0) - 1))
        if not is_training:
            return
        if self._rng.random() < settings.replay:
            for camera, rows in zip(cameras, samples, strict=True):
                rows[0] = self._first_samples[camera]
        for index in self._rng.permutation(len(classes)).tolist():
            self._train_on_sample(cameras, [rows[index] for rows in samples], classes[index], settings.update_rate)

    def _describe_particles(
        self, context: ParticleContext, samplers: list[PatchSampler], states: Float64Array
    ) -> list[Float32Array]:
        feature = self._settings.features
        return [self._extractor.describe_particles(context.window, sampler, feature, states) for sampler in samplers]

    def _create_scorer(self, cameras: list[Camera]) -> Callable[[list[Float32Array]], list[NDArray[Any]]]:
        """Return a function from the particles' descriptors in each of `cameras` to their scores in each."""
        settings = self._settings
        means = [self._pools[camera].mean for camera in cameras]
        if not settings.sparse_codes:
            directions = [normalise_rows(mean[None])[0] for mean in means]
            return lambda descriptors: [rows @ mean for rows, mean in zip(descriptors, directions, strict=True)]
        dictionaries = [self._dictionaries[camera] for camera in cameras]
        gram = compute_coupled_gram(dictionaries, settings.coupling)
        likelihoods = [
            Likelihood(dictionary, mean, settings.label_weight)
            for dictionary, mean in zip(dictionaries, means, strict=True)
        ]

        def score_descriptors(descriptors: list[Float32Array]) -> list[NDArray[Any]]:
            codes = encode_samples(dictionaries, descriptors, gram, settings.sparsity)
            return [likelihood.score_codes(codes[:, index]) for index, likelihood in enumerate(likelihoods)]

        return score_descriptors

    def _draw_training_set(
        self,
        context: ParticleContext,
        samplers: list[PatchSampler],
        state: Float64Array,
        target_count: int,
        background_count: int,
    ) -> tuple[list[Float32Array], list[int]]:
        """Return the descriptors in each of `samplers`, the first of which is of `state` itself, and their classes."""
        states = self._particles.draw_training_states(state, context, target_count, background_count)
        classes = [TARGET_CLASS] * target_count + [BACKGROUND_CLASS] * background_count
        return self._describe_particles(context, samplers, states), classes

    def _start_cameras(self, context: ParticleContext, samplers: list[PatchSampler], state: Float64Array) -> None:
        """Section IV-A: K-SVD of each class, a ridge fit of the classifier, then training of both through the codes."""
        settings = self._settings
        cameras = [sampler.camera for sampler in samplers]
        samples, classes = self._draw_training_set(
            context, samplers, state, settings.target_samples, settings.background_samples
        )
        dictionaries = [self._initialise_dictionary(rows) for rows in samples]
        gram = compute_coupled_gram(dictionaries, settings.coupling)
        codes = encode_samples(dictionaries, samples, gram, settings.sparsity)
        for index, (camera, dictionary) in enumerate(zip(cameras, dictionaries, strict=True)):
            dictionary.classifier = fit_ridge_classifier(codes[:, index], CLASS_LABELS[classes], settings.decay)
            self._dictionaries[camera] = dictionary
            self._pools[camera] = SamplePool(settings.pool_size, dictionary.atoms.shape[1])
            self._first_samples[camera] = samples[index][0].copy()
        order = np.resize(self._rng.permutation(len(classes)), settings.training_steps)
        for step, index in enumerate(order.tolist(), 1):
            learning_rate = compute_learning_rate(settings.learning_rate, step, len(order))
            self._train_on_sample(cameras, [rows[index] for rows in samples], classes[index], learning_rate)

    def _initialise_dictionary(self, samples: Float32Array) -> Dictionary:
        """Return K-SVD's atoms for each class of `samples`, which has the target's first, with a zero classifier."""
        settings = self._settings
        class_samples = np.split(samples, [settings.target_samples])
        atoms = np.vstack(
            [
                run_ksvd(rows, atom_count, settings.sparsity, settings.ksvd_iterations)
                for rows, atom_count in zip(class_samples, self._atom_counts, strict=True)
            ]
        )
        return Dictionary(atoms, np.zeros((2, len(atoms)), np.float32), atoms @ atoms.T)

    def _train_on_sample(
        self, cameras: list[Camera], sample: list[Float32Array], class_index: int, learning_rate: float
    ) -> None:
        """Take one step of Eq. 14 at `learning_rate`, on a `sample` of `class_index` from each of `cameras`."""
        dictionaries = [self._dictionaries[camera] for camera in cameras]
        label, ideal_code = CLASS_LABELS[class_index], self._ideal_codes[class_index]
        gradients = compute_gradients(dictionaries, sample, label, ideal_code, self._loss)
        for dictionary, gradient in zip(dictionaries, gradients, strict=True):
            apply_gradient(dictionary, gradient, learning_rate)


@compiled
def _score_codes(
    codes: Float32Array,
    gram: Float32Array,
    correlations: Float32Array,
    energy: float,
    classifier: Float32Array,
    label_weight: float,
) -> Float64Array:
    """Implement `Likelihood.score_codes`, with ‖z − Dx‖² = `energy` − 2xᵀ·`correlations` + xᵀ·`gram`·x."""
    scores = np.empty(len(codes))
    for row in range(len(codes)):
        reconstruction_error, target_output, background_output = energy, 0.0, 0.0
        for atom in range(len(gram)):
            coefficient = codes[row, atom]
            if coefficient != 0:
                gram_product = np.float32(0)
                for other in range(len(gram)):
                    gram_product += gram[atom, other] * codes[row, other]
                reconstruction_error += coefficient * (gram_product - 2 * correlations[atom])
                target_output += coefficient * classifier[TARGET_CLASS, atom]
                background_output += coefficient * classifier[BACKGROUND_CLASS, atom]
        cost = reconstruction_error + label_weight * ((1 - target_output) ** 2 + background_output**2)
        empty_code_cost = energy + label_weight
        scores[row] = (empty_code_cost - cost) / (empty_code_cost + 1e-6)
    return scores
