"""`learn` depends only on its arguments: the samplers, and a peak that the caller may have changed."""

import dataclasses

import cv2
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from rgbt_tracker_ros.tracking.appearance.sampler import UNMAPPED, PatchSampler
from rgbt_tracker_ros.tracking.models import Prior, particles
from rgbt_tracker_ros.tracking.models.builtin import BUILTIN

pytestmark = pytest.mark.parametrize("name", BUILTIN)

CENTRE, SIZE = np.array([100.0, 80]), np.array([24.0, 36])
PRIOR = Prior(CENTRE, SIZE, 8.0)
DISTANT_PRIOR = Prior(np.array([200.0, 60]), 1.5 * SIZE, 8.0)
BOTH_CAMERAS = ("rgb", "thermal")
FRAME_COUNT = 4


def create_samplers(frame_index, cameras=BOTH_CAMERAS, thermal_weight=0.5):
    """Return samplers of a still texture, to which each frame adds another, so that there is something to learn."""
    textures = (np.random.default_rng(seed).integers(0, 256, (20, 32, 4), np.uint8) for seed in (0, 1 + frame_index))
    image = cv2.resize(cv2.addWeighted(next(textures), 0.7, next(textures), 0.3, 0), (256, 160))
    samplers = [
        PatchSampler("rgb", image[..., :3], UNMAPPED, weight=1 - thermal_weight),
        PatchSampler("thermal", image[..., 3], UNMAPPED, level=128.0, gain=1 / 255, weight=thermal_weight),
    ]
    return [sampler for sampler in samplers if sampler.camera in cameras]


@pytest.fixture
def train_model(name, monkeypatch):
    """Return a function that runs `process_frame(model, frame_index)` on a new model, and returns its last evidence."""
    # Every `locate` draws the same particles, however many came before it.
    draw_candidates = particles.ParticleFilter.draw_candidates

    def draw_fixed_candidates(particle_filter, *arguments):
        particle_filter._search_rng.bit_generator.state = np.random.PCG64(0).state
        return draw_candidates(particle_filter, *arguments)

    monkeypatch.setattr(particles.ParticleFilter, "draw_candidates", draw_fixed_candidates)

    def train_model(process_frame, cameras=BOTH_CAMERAS):
        settings = BUILTIN[name].settings
        if name == "jcda_invsr":  # New templates take effect only after a refit, and pseudo-labels after training.
            settings = dataclasses.replace(settings, renewal_period=1, svm_frames=2, template_period=1)
        model = BUILTIN[name].create(settings, seed=0)
        model.start(create_samplers(0, cameras), CENTRE, SIZE)
        for frame_index in range(1, 1 + FRAME_COUNT):
            process_frame(model, frame_index)
        peak = model.locate(create_samplers(FRAME_COUNT), PRIOR)[0]
        return peak.centre.tolist(), peak.evidence

    return train_model


def test_other_searches_between_locate_and_learn_change_nothing(train_model):
    def process_frame(model, frame_index, search_elsewhere=False):
        samplers = create_samplers(frame_index)
        peak = model.locate(samplers, PRIOR)[0]
        if search_elsewhere:
            model.locate(samplers[:1], DISTANT_PRIOR)
        model.learn(samplers, peak)

    expected = train_model(process_frame)
    assert train_model(lambda *arguments: process_frame(*arguments, search_elsewhere=True)) == expected
    assert train_model(lambda *arguments: None) != expected


@pytest.mark.parametrize("is_new", [False, True])
def test_a_camera_that_locate_did_not_sample_is_learnt(train_model, is_new):
    def process_frame(model, frame_index, cameras=BOTH_CAMERAS):
        peak = model.locate(create_samplers(frame_index, thermal_weight=0.001), PRIOR)[0]
        assert list(peak.evidence) == ["rgb"]
        model.learn(create_samplers(frame_index, cameras), peak)

    first_cameras = ("rgb",) if is_new else BOTH_CAMERAS
    centre, evidence = train_model(process_frame, first_cameras)
    _, evidence_without = train_model(lambda *arguments: process_frame(*arguments, ("rgb",)), first_cameras)
    assert centre == pytest.approx(CENTRE, abs=3)
    assert evidence["thermal"] > 0.4 and evidence["thermal"] != evidence_without.get("thermal")


def test_a_camera_that_learn_does_not_get_is_not_learnt(train_model):
    def process_frame(model, frame_index, thermal_index):
        samplers = create_samplers(frame_index, ("rgb",)) + create_samplers(thermal_index, ("thermal",), 0.03)
        peak = model.locate(samplers, PRIOR)[0]
        assert "thermal" in peak.evidence
        model.learn(samplers[:1], dataclasses.replace(PRIOR.as_peak(), context=strip_candidates(peak.context)))

    def strip_candidates(context):
        """The scouts and codes depend on both cameras, so only the window is kept."""
        return particles.ParticleContext(context.window) if isinstance(context, particles.ParticleContext) else context

    expected = train_model(lambda model, index: process_frame(model, index, index))
    assert train_model(lambda model, index: process_frame(model, index, index + 50)) == expected


@pytest.mark.parametrize("prior", [Prior(CENTRE + 0.6 * SIZE, SIZE, 8.0), Prior(CENTRE, SIZE * (1, 1.2), 8.0)])
def test_a_box_far_from_its_window_is_learnt_as_one_without_a_context(train_model, prior):
    def process_frame(model, frame_index, **changes):
        samplers = create_samplers(frame_index)
        peak = model.locate(samplers, prior)[0]
        model.learn(samplers, dataclasses.replace(peak, centre=CENTRE, size=SIZE, **changes))

    centre, evidence = train_model(process_frame)
    assert (centre, evidence) == train_model(lambda *arguments: process_frame(*arguments, context=None))
    assert centre == pytest.approx(CENTRE, abs=3)


def test_a_slightly_moved_box_is_learnt_where_it_is_without_sampling_again(name, monkeypatch):
    samplers = create_samplers(0)
    # The defaults would keep the first box in the model for longer.
    without_first_frame = {"jcda_invsr": {"anchors": 0}, "mcft": {"replay": 0.0, "update_rate": 0.5}}.get(name, {})
    model = BUILTIN[name].create(dataclasses.replace(BUILTIN[name].settings, **without_first_frame), seed=0)
    model.start(samplers, CENTRE, SIZE)
    moved_centre = CENTRE + 0.2 * SIZE
    for _ in range(120):
        peak = model.locate(samplers, PRIOR)[0]
        with monkeypatch.context() as patch:
            patch.delattr(PatchSampler, "sample_pixels")
            model.learn(samplers, dataclasses.replace(peak, centre=moved_centre, size=1.03 * SIZE))
    distances = [np.linalg.norm(peak.centre - moved_centre) for peak in model.locate(samplers, PRIOR)]
    assert min(distances) < 3


def test_learn_reads_its_own_samplers_if_their_images_differ_from_those_of_locate(train_model):
    def process_frame(model, frame_index, learnt_index):
        peak = model.locate(create_samplers(frame_index), PRIOR)[0]
        model.learn(create_samplers(learnt_index), peak)

    expected = train_model(lambda model, index: process_frame(model, index, index))
    assert train_model(lambda model, index: process_frame(model, index, index + 50)) != expected


def test_blas_has_one_thread_inside_a_model_and_the_callers_count_afterwards(name, monkeypatch):
    def get_thread_counts():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    counts_inside = []
    sample_pixels = PatchSampler.sample_pixels
    monkeypatch.setattr(
        PatchSampler, "sample_pixels", lambda *call: counts_inside.append(get_thread_counts()) or sample_pixels(*call)
    )
    model = BUILTIN[name].create(BUILTIN[name].settings, seed=0)
    with threadpool_limits(2, user_api="blas"):
        counts_outside = get_thread_counts()
        model.start(create_samplers(0), CENTRE, SIZE)
        model.locate(create_samplers(1), PRIOR)
        assert 2 in counts_outside and get_thread_counts() == counts_outside
    assert counts_inside == [{1}] * 4
