"""All that is learnt of one target's appearance: the chosen model, the templates, the colours and the gallery."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

from ..core.compiled import Float32Array
from ..core.errors import InputError
from ..core.frame import CAMERAS, Camera
from ..core.geometry import Box
from ..core.observation import Observation
from .appearance.coarse_templates import CoarseTemplates
from .appearance.colours import ColourModel
from .appearance.gradient_templates import MIN_QUALITY, GradientTemplates, TemplateMatch, to_learning_steps
from .appearance.sampler import PatchSampler
from .appearance.views import CameraViews
from .box_filter import BoxFilter
from .candidates import Candidate
from .gallery import Gallery
from .models.base import Peak, Prior
from .models.registry import MODELS
from .network import Query, embed_box, encode_template
from .settings import ShellSettings, TrackingSettings
from .track_quality import CLEAR_LOG_ODDS
from .truncation import find_truncation

MIN_NETWORK_SHARE = 0.25
"""The share of the evidence that a camera needs for the network to run on it."""
TEMPLATE_INTERVAL = 0.3
"""Seconds between renewals of the network's recent template."""
COARSE_INTERVAL = 8
PARALLAX_INTERVAL = 4
"""Updates between those of the coarse templates, and of the parallax."""
MIN_IDENTITY_CERTAINTY = 0.3
"""The certainty that a box needs to enter the gallery, or to replace a camera's templates."""


@dataclass
class NetworkMemory:
    """The target as the network has seen it in one camera."""

    first: Float32Array
    recent: Float32Array
    recent_whole: Float32Array
    """The newest template of a box that was not truncated."""
    renewal_stamp: float
    gallery: Gallery
    query_stamp: float = -math.inf


class TargetAppearance:
    """Finds and measures candidates, and learns from the one that is followed. Whether it has a network is fixed."""

    def __init__(self, settings: TrackingSettings, observation: Observation, motion: BoxFilter) -> None:
        """Learn the box of `motion`. Raises `ValueError` if no image of `observation` covers it."""
        self.shell: ShellSettings = settings.shell
        self.templates = GradientTemplates(motion.size)
        self.coarse_templates = CoarseTemplates(motion.size)
        self.colours = ColourModel()
        self.network_memories: dict[Camera, NetworkMemory] = {}
        self.views = CameraViews(settings.reference_camera, self.templates)
        self.views.weigh_by_quality = settings.shell.camera_weights
        self._has_network = settings.shell.network
        self._update_count = 0
        box = motion.box
        samplers = self.views.start_frame(observation, motion, shows_target=True)
        if not samplers:
            raise InputError("no image of this frame shows the box, so a target cannot start on it")
        if settings.shell.parallax and len(samplers) == 2:
            self.views.measure_initial_parallax(samplers, box)
            samplers = self.views.create_samplers(observation, box)
        self._model = MODELS[settings.tracker].create(getattr(settings, settings.tracker), settings.seed)
        self._model.start(self._start_templates(motion.stamp, samplers, box), box.centre, box.size)

    def start_new_cameras(self, stamp: float, samplers: list[PatchSampler], box: Box) -> None:
        """Learn the target's `box` in `samplers`, none of whose cameras has shown it before."""
        self._model.learn(self._start_templates(stamp, samplers, box), Prior(box.centre, box.size, 0.0).as_peak())

    def _start_templates(self, stamp: float, samplers: list[PatchSampler], box: Box) -> list[PatchSampler]:
        """Start all but the model on the target's `box` in new `samplers`. Returns those that show more than noise."""
        self.templates.start_cameras(samplers, self.templates.match_box(samplers, box))
        self.views.assign_weights(samplers)
        clear = [each for each in samplers if self._is_trusted(each.camera) or not self.shell.verify]
        self.coarse_templates.learn_box(clear, box)
        self._start_network(stamp, samplers, box)
        if (colours := self._measure_colours(samplers, box, None)) is not None:
            self.colours.learn_colours(colours, 1.0)
        return clear

    def locate_peaks(self, samplers: list[PatchSampler], prior: Prior) -> list[Peak]:
        """Return the model's peaks near `prior`, or none if `samplers` has no camera that could show the target."""
        # A template of a dark camera's noise matches any noise, so that camera cannot carry the target alone.
        is_strict = self.shell.verify and any(map(self._is_trusted, CAMERAS))
        is_usable = self._is_trusted if is_strict else self.templates.__contains__
        return self._model.locate(samplers, prior) if any(is_usable(each.camera) for each in samplers) else []

    def measure_candidate(self, samplers: list[PatchSampler], peak: Peak, box: Box, bounds: Box | None) -> Candidate:
        """Return the candidate in `box`, which is at or near the model's `peak`."""
        match = self.templates.match_box(samplers, box)
        colours = self._measure_colours(samplers, box, bounds)
        return Candidate(box, samplers, peak, match, colours, find_truncation(box, bounds))

    def measure_box(self, samplers: list[PatchSampler], box: Box, bounds: Box | None) -> Candidate:
        """Return the candidate in a `box` that the model has not found."""
        return self.measure_candidate(samplers, Prior(box.centre, box.size, 0.0).as_peak(), box, bounds)

    def select_network_samplers(self, samplers: list[PatchSampler], match: TemplateMatch) -> list[PatchSampler]:
        """Return those of `samplers` that are worth a network's time at `match`. RGB, for identity, is first."""
        known = (each for each in samplers if each.camera in self.network_memories)
        useful = (each for each in known if match.shares.get(each.camera, 0) > MIN_NETWORK_SHARE)
        return sorted(useful, key=lambda each: each.camera != "rgb")

    def create_query(self, stamp: float, candidate: Candidate) -> Query | None:
        """Return the network's query for `candidate`, in one camera. Along a track, the useful cameras take turns."""
        samplers = self.select_network_samplers(candidate.samplers, candidate.match)
        if not samplers:
            return None
        if not candidate.continues_track:
            return self.create_camera_query(samplers[0], candidate.box, candidate.truncation is None)

        def compute_priority(sampler: PatchSampler) -> float:
            age = min(stamp - self.network_memories[sampler.camera].query_stamp, 1.0)
            return sampler.fresh * candidate.match.shares[sampler.camera] * age

        sampler = max(samplers, key=compute_priority)
        self.network_memories[sampler.camera].query_stamp = stamp
        return self.create_camera_query(sampler, candidate.box, candidate.truncation is None)

    def create_camera_query(self, sampler: PatchSampler, box: Box, is_whole: bool = True) -> Query:
        """Return the query for `box` in the camera of `sampler`, which must be one of `network_memories`."""
        memory = self.network_memories[sampler.camera]
        return Query(sampler, box, memory.first, memory.recent_whole if is_whole else memory.recent)

    def select_clear_samplers(self, candidate: Candidate) -> list[PatchSampler]:
        """Return the samplers of `candidate` whose images are new, and show the target by themselves."""
        fresh = [sampler for sampler in candidate.samplers if sampler.fresh]
        return [
            each for each in fresh if not self.shell.verify or self.templates.shows_target(each.camera, candidate.match)
        ]

    def learn_target(self, stamp: float, candidate: Candidate, box: Box, step: float, certainty: float) -> None:
        """Learn from a `candidate` whose final box is `box`, `step` seconds after the last.

        What identifies the target learns in proportion to `certainty`, from 0 to 1, since it must expose a wrong track.
        """
        steps = to_learning_steps(step)
        clear = self.select_clear_samplers(candidate)
        # A target that was lost close up may return at any distance, so its appearance as a whole is kept.
        is_whole = candidate.truncation is None
        if candidate.colours is not None and is_whole:
            self.colours.learn_colours(candidate.colours, steps * certainty)
        is_certain = certainty > MIN_IDENTITY_CERTAINTY
        if candidate.assessment and candidate.query:
            memory = self.network_memories[candidate.assessment.camera]
            if stamp - memory.renewal_stamp >= TEMPLATE_INTERVAL:
                memory.recent, memory.renewal_stamp = candidate.assessment.template.copy(), stamp
                memory.recent_whole = memory.recent if is_whole else memory.recent_whole
            if is_certain and memory.gallery.is_due(stamp):
                memory.gallery.add_view(stamp, embed_box(candidate.query.sampler, box))
        self.templates.learn_match(candidate.samplers, candidate.match, steps, is_whole)
        # A clear match is enough for a camera's first templates. To replace them takes a track without recent doubt.
        if is_certain or not self.shell.verify:
            startable = candidate.samplers
        else:
            is_clear = candidate.log_odds > CLEAR_LOG_ODDS
            startable = [each for each in candidate.samplers if is_clear and each.camera not in self.templates]
        self._start_network(stamp, self.templates.start_cameras(startable, candidate.match), box)
        if clear:
            self._model.learn(clear, dataclasses.replace(candidate.peak, centre=box.centre))
            self._update_count += 1
            if self.shell.search and self._update_count % COARSE_INTERVAL == 0:
                self.coarse_templates.learn_box(clear, box)
            if self.shell.parallax and self._update_count % PARALLAX_INTERVAL == 2 and len(clear) == 2:
                self.views.update_parallax(candidate.match)

    def _measure_colours(self, samplers: list[PatchSampler], box: Box, bounds: Box | None) -> Float32Array | None:
        return next(
            (self.colours.measure_colours(each, box, bounds) for each in samplers if each.camera == "rgb"), None
        )

    def _is_trusted(self, camera: Camera) -> bool:
        return self.templates.get_quality(camera) > MIN_QUALITY

    def _start_network(self, stamp: float, samplers: list[PatchSampler], box: Box) -> None:
        for sampler in samplers if self._has_network else ():
            template = encode_template(sampler, box)
            gallery = Gallery(stamp, embed_box(sampler, box))
            self.network_memories[sampler.camera] = NetworkMemory(template, template, template, stamp, gallery)
