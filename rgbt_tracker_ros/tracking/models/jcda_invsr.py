"""JCDA-InvSR: joint correlation and discriminant analysis with inverse sparse codes. See docs/jcda-invsr.md."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.blas import limit_blas_threads
from ...core.compiled import Float32Array
from ...core.frame import Camera
from ...core.geometry import Float64Array
from ..appearance.sampler import PatchSampler
from ..solvers.inverse_coding import (
    Encoder,
    JointProblem,
    assign_pseudo_labels,
    compute_mean_errors,
    compute_reconstruction_errors,
    encode_candidates,
    fit_encoders,
)
from ..solvers.svm import Examples, Svm, train_svm
from .base import MIN_CAMERA_WEIGHT, Peak, Prior
from .builtin import JcdaSettings
from .descriptors import DescriptorExtractor
from .particles import ParticleContext, ParticleFilter
from .search_window import SearchWindow

LABELLED_EXAMPLE_COST = 10.0
"""C_S of Eq. 16. A pseudo-label costs at most 1."""


class View(NamedTuple):
    """A camera and a feature: the paper's k."""

    camera: Camera
    feature: str


class _ViewInput(NamedTuple):
    """One view's image on this frame, and the view's weight in the likelihood."""

    sampler: PatchSampler
    weight: float


class Templates:
    """One view's D: `positive_count` positive `rows`, then negative ones. The first `anchor_count` never change.

    A slot keeps its class, so the SVM's inputs keep their meaning.
    """

    def __init__(self, rows: Float32Array, positive_count: int, anchor_count: int) -> None:
        self.rows = rows
        self._slots = range(min(anchor_count, positive_count - 1), positive_count), range(positive_count, len(rows))
        self._oldest = [0, 0]

    def replace_oldest(self, positives: Float32Array, negatives: Float32Array) -> None:
        """Overwrite each class's oldest slots with the rows of `positives` and `negatives`."""
        for class_index, rows in enumerate((positives, negatives)):
            slots = self._slots[class_index]
            for index in range(len(rows)):
                self.rows[slots[self._oldest[class_index]]] = rows[index]
                self._oldest[class_index] = (self._oldest[class_index] + 1) % len(slots)


@dataclass
class _ViewModel:
    """All that has been learnt in one view."""

    templates: Templates
    encoder: Encoder
    labelled_examples: Examples
    svm: Svm
    pseudo_labelled_examples: list[Examples] = field(default_factory=list)


class JcdaInvsr:
    """The `jcda_invsr` model: templates, their projections and an SVM for each view."""

    def __init__(self, settings: JcdaSettings, rng: np.random.Generator) -> None:
        self._settings = settings
        self._rng = rng
        self._problem = JointProblem(**{entry.name: getattr(settings, entry.name) for entry in fields(JointProblem)})
        self._models: dict[View, _ViewModel] = {}
        self._cameras: set[Camera] = set()
        self._refit_steps: Iterator[None] = iter(())
        self._frame_count = 0

    def start(self, samplers: list[PatchSampler], centre: Float64Array, size: Float64Array) -> None:
        """Learn the target from `samplers`, in the box of `centre` and `size`."""
        self._extractor = DescriptorExtractor(self._settings.particles, size)
        self._particles = ParticleFilter(self._settings.particles, self._extractor.search_radius, self._rng)
        self.learn(samplers, Peak(centre, size, 1.0, {}))

    @limit_blas_threads
    def locate(self, samplers: list[PatchSampler], prior: Prior) -> list[Peak]:
        """Return up to three groups of particles around `prior` that the SVM accepts, by their error in `samplers`."""
        views = {
            view: view_input
            for view, view_input in self._select_views(samplers).items()
            if view in self._models and view_input.weight > MIN_CAMERA_WEIGHT
        }
        if not views:
            return [prior.as_peak()]
        context = ParticleContext(SearchWindow(prior.centre, prior.size))

        def project_particles(states: Float64Array) -> Iterator[tuple[View, _ViewModel, float, Float32Array]]:
            """Yield each view, its model, its weight, and PᵀWᵀY for `states`."""
            for view, descriptors in self._describe_particles(context, views, states).items():
                model = self._models[view]
                yield view, model, views[view].weight, model.encoder.project_descriptors(descriptors)

        def score_scouts(states: Float64Array) -> Float64Array:
            """Return the likelihood of `states` without codes, which is enough to choose where to draw candidates."""
            cost = np.zeros(len(states))
            for _, model, weight, scouts in project_particles(states):
                cost += weight * compute_mean_errors(model.encoder, scouts)
            return np.exp(-cost)

        states = self._particles.draw_candidates(prior, context, score_scouts)
        cost, votes = np.zeros((2, len(states)))
        camera_scores: dict[Camera, NDArray[Any]] = {}
        for view, model, weight, candidates in project_particles(states):
            codes = encode_candidates(model.encoder, candidates, self._settings.sparsity)
            errors = compute_reconstruction_errors(model.encoder, candidates, codes)
            cost += weight * errors
            votes += weight * codes.any(1) * (codes @ model.svm.weights + model.svm.bias)
            camera_scores.setdefault(view.camera, 1 - errors)
            context.codes[view] = model.encoder, candidates, codes
        is_accepted = votes > 0 if votes.max() > 0 else True
        return self._particles.find_peaks(prior, context, states, np.exp(-cost) * is_accepted, camera_scores)

    @limit_blas_threads
    def learn(self, samplers: list[PatchSampler], peak: Peak) -> None:
        """Replace some templates of `samplers` from `peak` and its surroundings, and take the next training steps."""
        if not samplers:
            return
        settings = self._settings
        state, context = self._particles.accept_peak(peak)
        self._cameras.update(sampler.camera for sampler in samplers)
        views = self._select_views(samplers)
        if any(view not in self._models for view in views):
            self._start_views(context, views, state)
            return
        self._frame_count += 1
        positive_count = int(self._frame_count % settings.template_period == 0)
        states = self._particles.draw_training_states(state, context, positive_count, settings.new_negatives)
        for view, rows in self._describe_particles(context, views, states).items():
            self._models[view].templates.replace_oldest(rows[:positive_count], rows[positive_count:])
        self._update_svms(context, list(views))
        if self._frame_count % settings.renewal_period == 0:
            self._finish_refit()
            templates = {view: self._models[view].templates.rows.copy() for view in views}
            self._refit_steps = self._refit_encoders(templates, self._draw_training_candidates(context, views, state))
        next(self._refit_steps, None)

    def _select_views(self, samplers: list[PatchSampler]) -> dict[View, _ViewInput]:
        """Return one view for each of `samplers`, or two for the only camera that the model knows (Section V-C)."""
        settings = self._settings
        views = {}
        for sampler in samplers:
            camera = sampler.camera
            if self._cameras == {camera}:
                views[View(camera, settings.features)] = _ViewInput(sampler, 1 - settings.second_weight)
                views[View(camera, settings.second_features)] = _ViewInput(sampler, settings.second_weight)
            else:
                views[View(camera, settings.features)] = _ViewInput(sampler, sampler.weight)
        return views

    def _describe_particles(
        self, context: ParticleContext, views: dict[View, _ViewInput], states: Float64Array
    ) -> dict[View, Float32Array]:
        return {
            view: self._extractor.describe_particles(context.window, sampler, view.feature, states)
            for view, (sampler, _) in views.items()
        }

    def _start_views(self, context: ParticleContext, views: dict[View, _ViewInput], state: Float64Array) -> None:
        """Take templates around `state` for the new `views`, fit W and P, and train each SVM on labelled codes."""
        settings = self._settings
        self._finish_refit()
        states = self._particles.draw_training_states(state, context, settings.positives, settings.negatives)
        templates = [
            self._models[view].templates
            if view in self._models
            else Templates(rows, settings.positives, settings.anchors)
            for view, rows in self._describe_particles(context, views, states).items()
        ]
        candidates = self._draw_training_candidates(context, views, state)
        *_, encoders = fit_encoders([view_templates.rows for view_templates in templates], candidates, self._problem)
        assert encoders is not None
        for view, view_templates, encoder, rows in zip(views, templates, encoders, candidates, strict=True):
            codes = encode_candidates(encoder, encoder.project_descriptors(rows), settings.sparsity)
            used = np.flatnonzero(codes.any(1))
            examples = Examples(codes[used], used < settings.positives // 2, np.full(len(used), LABELLED_EXAMPLE_COST))
            self._models[view] = _ViewModel(view_templates, encoder, examples, train_svm([examples]))

    def _draw_training_candidates(
        self, context: ParticleContext, views: dict[View, _ViewInput], state: Float64Array
    ) -> list[Float32Array]:
        """Return a Y for each of `views` that can reconstruct both classes: particles on `state`, then around it."""
        settings = self._settings
        states = self._particles.draw_training_states(state, context, settings.positives // 2, settings.negatives)
        return list(self._describe_particles(context, views, states).values())

    def _refit_encoders(self, templates: dict[View, Float32Array], candidates: list[Float32Array]) -> Iterator[None]:
        """Refit W and P to `templates` and `candidates`, one step for each `next`. The last step applies them."""
        for encoders in fit_encoders(list(templates.values()), candidates, self._problem):
            for view, encoder in zip(templates, encoders or (), strict=False):
                self._models[view].encoder = encoder
            yield

    def _finish_refit(self) -> None:
        for _ in self._refit_steps:
            pass

    def _update_svms(self, context: ParticleContext, views: list[View]) -> None:
        """Collect pseudo-labels from `context` on each period's first frames, then train one of `views` per frame."""
        settings = self._settings
        phase = (self._frame_count - 1) % settings.svm_period
        for index, view in enumerate(views):
            model = self._models[view]
            examples = model.pseudo_labelled_examples
            if phase < settings.svm_frames and view in context.codes:
                examples.append(assign_pseudo_labels(*context.codes[view]))
            if examples and phase >= min(settings.svm_frames + index, settings.svm_period) - 1:
                model.svm = train_svm([model.labelled_examples, *examples])
                examples.clear()
