import dataclasses
import functools
import pkgutil

import numpy as np
import pytest
from staging import Clip, clip, follow, walk

from rgbt_tracker_ros import Box, Frame
from rgbt_tracker_ros.tracking.appearance.sampler import UNMAPPED, PatchSampler
from rgbt_tracker_ros.tracking.appearance.thermal_scale import ThermalScale
from rgbt_tracker_ros.tracking.models import jcda_invsr, mcft
from rgbt_tracker_ros.tracking.models.base import Prior
from rgbt_tracker_ros.tracking.models.builtin import BUILTIN, ParticleSettings
from rgbt_tracker_ros.tracking.models.particles import ParticleContext, ParticleFilter
from rgbt_tracker_ros.tracking.models.search_window import SearchWindow
from rgbt_tracker_ros.tracking.solvers.dictionaries import Dictionary


def get_last_box(tracker, parameters, **cameras):
    return tuple(
        follow(tracker, clip("crossing", 0, 1.5, 3.5).changed(lambda _: cameras), parameters).estimates[-1].box
    )


def replace_setting(settings, name, value):
    group, _, rest = name.partition(".")
    return dataclasses.replace(
        settings, **{group: replace_setting(getattr(settings, group), rest, value) if rest else value}
    )


def run_open_loop(tracker, settings, seed, scene=None):
    """Where a model finds the target when it always learns at the true box, with the same random numbers.

    In a closed loop even a rounding error grows to pixels, so any change would seem to have an effect.
    """
    scene = scene or clip("crossing", 0, 1.5, 3.5)
    if tracker == "mcft":  # Its default atoms are so alike that rounding decides which one is trained.
        settings = replace_setting(settings, "particles.jitter", 0.02)
    rng = np.random.default_rng(seed)
    model = pkgutil.resolve_name(BUILTIN[tracker].factory)(settings, rng)
    thermal_scale = ThermalScale()
    centres = []
    for index, (frame, box) in enumerate(zip(scene.frames, scene.boxes, strict=True)):
        rng.bit_generator.state = np.random.PCG64([seed, index]).state
        size = box[2:]
        centre = box[:2] + size / 2
        samplers = [PatchSampler(name, getattr(frame, name), UNMAPPED, weight=0.5) for name in ("rgb", "thermal")]
        thermal_scale.configure_sampler(samplers[1], Box.from_center(centre, size), shows_target=True)
        if index == 0:
            model.start(samplers, centre, size)
            continue
        peak = model.locate(samplers, Prior(centre + np.array([2, -1]), size, 4.0))[0]
        centres.append(peak.centre)
        model.learn(samplers, dataclasses.replace(peak, centre=centre, size=size, tilt=(0.0, 0.0)))
    return np.array(centres)


@functools.cache
def get_default_centres(tracker, seed):
    return run_open_loop(tracker, BUILTIN[tracker].settings, seed)


def create_colour_scene():
    """A red patch on green, whose pattern is new on every frame. Only its colour says where it is."""
    rng = np.random.default_rng(0)
    frames = []
    boxes = np.array([(40 + index, 40, 24, 36) for index in range(20)])
    for index, (x, y, width, height) in enumerate(boxes):
        colours = np.full((120, 160, 3), (60, 130, 60))
        colours[y : y + height, x : x + width] = (60, 75, 170)
        pattern = rng.integers(-50, 50, (30, 40, 1)).repeat(4, 0).repeat(4, 1)
        frames.append(Frame(index / 30, (colours + pattern).astype(np.uint8), (100 + pattern[..., 0]).astype(np.uint8)))
    return Clip(frames, boxes.astype(float), np.ones(len(boxes)))


def measure_effect(tracker, name, value, scene=None):
    """Return the RMS distance, in pixels, by which setting the parameter `name` to `value` moves the best peak.

    It is the minimum over three seeds, since in some runs a rounding error changes which atom is trained.
    """
    settings = BUILTIN[tracker].settings
    distances = []
    for seed in range(3):
        default = run_open_loop(tracker, settings, seed, scene) if scene else get_default_centres(tracker, seed)
        shifts = run_open_loop(tracker, replace_setting(settings, name, value), seed, scene) - default
        distances.append(np.sqrt((shifts**2).sum(1).mean()))
    return min(distances)


COMPONENTS = {
    "jcda_invsr": {
        "margin_projection": False,
        "correlation_projection": False,
        "alternations": 1,
        "sparsity": 0.6,
        "renewal_period": 1000,
        "anchors": 39,
        "svm_frames": 30,
        "particles.rotation_spread": 0.0,
        "particles.skew_spread": 0.0,
    },
    "mcft": {
        "sparse_codes": False,
        "ksvd_iterations": 0,
        "coupling": 0.0,
        "label_loss": 0.0,
        "code_loss": 0.0,
        "training_steps": 0,
        "label_weight": 0.0,
        "pool_size": 1,
        "update_period": 1000,
    },
    "dcf": {"temporal_weight": 1000.0, "histogram_weight": 0.0},
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tracker", "name"), [(tracker, name) for tracker in COMPONENTS for name in COMPONENTS[tracker]]
)
def test_every_component_feeds_the_box(tracker, name):
    scene = create_colour_scene() if name == "histogram_weight" else None
    assert measure_effect(tracker, name, COMPONENTS[tracker][name], scene) > 0.1


@pytest.mark.slow
@pytest.mark.parametrize(("tracker", "name"), [("mcft", "sparsity"), ("dcf", "temporal_weight")])
def test_a_negligible_change_does_not_count_as_an_effect(tracker, name):
    assert measure_effect(tracker, name, 1.00001 * getattr(BUILTIN[tracker].settings, name)) < 0.01


@pytest.mark.slow
def test_jcda_invsr_uses_lbp_as_its_second_view_only_with_one_camera():
    other = {"jcda_invsr.second_features": "pixels"}
    assert get_last_box("jcda_invsr", other, thermal=None) != get_last_box("jcda_invsr", {}, thermal=None)
    assert get_last_box("jcda_invsr", other) == get_last_box("jcda_invsr", {})
    assert follow("jcda_invsr_paper", walk().changed(lambda _: {"rgb": None})).overlaps.mean() > 0.65


def test_new_templates_take_the_oldest_slots_and_leave_the_anchors():
    templates = jcda_invsr.Templates(np.zeros((7, 1), np.float32), positive_count=4, anchor_count=2)
    for value in (1, 2, 3):
        templates.replace_oldest(np.full((1, 1), value), np.full((2, 1), -value))
    assert templates.rows.ravel().tolist() == [0, 0, 3, 2, -2, -3, -3]


def test_the_pool_weighs_its_latest_samples_by_their_likelihood():
    pool = mcft.SamplePool(2, 2)
    for sample, likelihood in (([9, 9], 1.0), ([1, 0], 0.6), ([0, 1], 0.2)):
        pool.add_sample(np.array(sample, np.float32), likelihood)
    assert pool.mean == pytest.approx([0.75, 0.25])


def test_the_observation_cost_is_that_of_rebuilding_the_pools_mean():
    rng = np.random.default_rng(0)
    shapes = ((5, 8), (2, 5), (3, 5), 8)
    atoms, classifier, codes, mean = (rng.normal(size=shape).astype(np.float32) for shape in shapes)
    costs = [np.sum((mean - atoms.T @ x) ** 2) + 0.7 * np.sum(([1, 0] - classifier @ x) ** 2) for x in codes]
    scores = mcft.Likelihood(Dictionary(atoms, classifier, atoms @ atoms.T), mean, 0.7).score_codes(codes)
    assert (1 - scores) * (mean @ mean + 0.7) == pytest.approx(costs, rel=1e-4)


def create_particle_filter(settings, prior):
    particles = ParticleFilter(settings, np.full(2, 1.1), np.random.default_rng(0))
    return particles, ParticleContext(SearchWindow(prior.centre, prior.size))


def test_particles_spread_in_all_six_parameters_as_set():
    settings = ParticleSettings(
        2000, 0, spread=0.5, scale_spread=0.04, aspect_spread=0.02, rotation_spread=0.1, skew_spread=0.01
    )
    prior = Prior(np.array([100.0, 50]), np.array([30.0, 60]), 8.0)
    particles, context = create_particle_filter(settings, prior)
    states = particles.draw_candidates(prior, context, None)
    width, height = np.log(states[:, 2:4] / prior.size).T
    six = np.c_[states[:, :2] - prior.centre, (width + height) / 2, (width - height) / 2, states[:, 4:]]
    assert six.std(0) == pytest.approx([4, 4, 0.04, 0.02, 0.1, 0.01], rel=0.06)
    assert np.abs(six.mean(0) / six.std(0)).max() < 0.1


def test_the_first_negative_is_the_best_scout_that_misses_the_target():
    prior = Prior(np.zeros(2), np.full(2, 20.0), 10.0)
    particles, context = create_particle_filter(ParticleSettings(scouts=500), prior)

    def score_target_and_distractor(states):
        heights = {(0, 0): 1.0, (12, -9): 0.7}
        return sum(
            height * np.exp(-((states[:, :2] - position) ** 2).sum(1) / 18) for position, height in heights.items()
        )

    particles.draw_candidates(prior, context, score_target_and_distractor)
    assert particles.draw_training_states(np.array([0.0, 0, 20, 20, 0, 0]), context, 0, 3)[0, :2] == pytest.approx(
        [12, -9], abs=2
    )


def test_a_peak_is_the_average_of_nearby_particles_only():
    prior = Prior(np.zeros(2), np.full(2, 20.0), 1e6)
    particles, context = create_particle_filter(dataclasses.replace(ParticleSettings(), averaged=5), prior)
    states = np.array([[x, 0, 20, 20, 0, 0] for x in (0, 2, 30, 60)], float)
    peaks = particles.find_peaks(prior, context, states, np.array([1, 1, 0.9, 0.1]), {})
    assert [peak.centre[0] for peak in peaks] == pytest.approx([1, 30])
