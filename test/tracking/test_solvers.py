import dataclasses

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
from sklearn.linear_model import Lasso

from rgbt_tracker_ros.tracking.solvers import dictionaries, inverse_coding, subspaces, svm
from rgbt_tracker_ros.tracking.solvers.correlation_filter import CorrelationFilter, compute_window_spectrum
from rgbt_tracker_ros.tracking.solvers.dictionaries import Dictionary, LossWeights
from rgbt_tracker_ros.tracking.solvers.fourier import FourierTransform, compute_gaussian_spectrum
from rgbt_tracker_ros.tracking.solvers.sparse import solve_lasso


def draw_unit_rows(rng, count, size, common=0.0):
    rows = rng.normal(size=(count, size)) + common * rng.normal(size=size)
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


def create_dictionary(rng, count=12, size=9):
    atoms = draw_unit_rows(rng, count, size)
    return Dictionary(atoms, rng.normal(size=(2, count)).astype(np.float32), atoms @ atoms.T)


@pytest.mark.parametrize(("count", "size", "common"), [(20, 40, 0), (150, 24, 0), (80, 30, 3)])
@pytest.mark.parametrize("sparsity", [0.01, 0.05, 0.3])
def test_lasso_agrees_with_scikit_learn(count, size, common, sparsity):
    rng = np.random.default_rng(count)
    atoms, samples = draw_unit_rows(rng, count, size, common), draw_unit_rows(rng, 4, size)
    reference = Lasso(sparsity / size, fit_intercept=False, tol=1e-10, max_iter=200_000)
    reference.fit(atoms.T.astype(float), samples.T.astype(float))
    assert solve_lasso(atoms @ atoms.T, samples @ atoms.T, sparsity) == pytest.approx(reference.coef_, abs=3e-3)


def test_lasso_copes_with_repeated_and_empty_atoms():
    atoms = np.array([[1, 0], [1, 0], [0, 0], [0, 1]], np.float32)
    codes = solve_lasso(atoms @ atoms.T, np.array([[0.8, -0.6], [0, 0]], np.float32) @ atoms.T, 0.1)
    assert codes @ atoms == pytest.approx(np.array([[0.7, -0.5], [0, 0]]), abs=1e-5)


@pytest.mark.parametrize("coupling", [1e-6, 0.1, 5.0])
def test_coupled_codes_meet_their_optimality_conditions(coupling):
    rng = np.random.default_rng(1)
    cameras, samples = (
        [create_dictionary(rng), create_dictionary(rng)],
        [draw_unit_rows(rng, 6, 9), draw_unit_rows(rng, 6, 9)],
    )
    gram = dictionaries.compute_coupled_gram(cameras, coupling)
    codes = dictionaries.encode_samples(cameras, samples, gram, 0.1).swapaxes(0, 1)
    for dictionary, rows, x in zip(cameras, samples, codes, strict=True):
        slope = (x @ dictionary.atoms - rows) @ dictionary.atoms.T + coupling * (x - np.mean(codes, axis=0))
        assert (x != 0).any()
        assert slope[x != 0] == pytest.approx(-0.1 * np.sign(x[x != 0]), abs=1e-4)
        assert np.abs(slope[x == 0]).max() <= 0.1 + 3e-4


@pytest.mark.parametrize("coupling", [1e-6, 0.3])
@pytest.mark.slow
def test_gradients_through_the_codes_agree_with_finite_differences(coupling):
    rng = np.random.default_rng(2)
    cameras, sample = (
        [create_dictionary(rng), create_dictionary(rng)],
        [draw_unit_rows(rng, 1, 9)[0], draw_unit_rows(rng, 1, 9)[0]],
    )
    label, ideal = np.array([1, 0], np.float32), np.repeat([1, 0], 6).astype(np.float32)
    loss = LossWeights(0.2, coupling, 0.01, 0.4, 0.6)

    def compute_loss(atoms, classifiers):
        """The loss, with the codes found in double precision by iterative shrinkage."""
        x = np.zeros((2, 12))
        for _ in range(2500):
            x -= 0.2 * (
                np.einsum("mai,mi->ma", atoms, np.einsum("ma,mai->mi", x, atoms) - sample) + coupling * (x - x.mean(0))
            )
            x = np.sign(x) * np.maximum(np.abs(x) - 0.2 * 0.2, 0)
        errors = np.einsum("mca,ma->mc", classifiers, x) - label
        return (0.4 * (errors**2).sum() + 0.6 * ((x - ideal) ** 2).sum() + 0.01 * (classifiers**2).sum()) / 2

    atoms, classifiers = (np.array([getattr(c, name) for c in cameras], float) for name in ("atoms", "classifier"))
    by_atoms, by_classifiers = np.zeros_like(atoms), np.zeros_like(classifiers)
    for index, gradient in enumerate(dictionaries.compute_gradients(cameras, sample, label, ideal, loss)):
        by_atoms[index, gradient.active], by_classifiers[index] = gradient.atoms, gradient.classifier
    for _ in range(3):
        d, w = 1e-6 * rng.normal(size=atoms.shape), 1e-6 * rng.normal(size=classifiers.shape)
        assert (compute_loss(atoms + d, classifiers) - compute_loss(atoms - d, classifiers)) / 2 == pytest.approx(
            (by_atoms * d).sum(), rel=2e-3
        )
        assert (compute_loss(atoms, classifiers + w) - compute_loss(atoms, classifiers - w)) / 2 == pytest.approx(
            (by_classifiers * w).sum(), rel=2e-3
        )


def test_a_step_keeps_atoms_at_unit_length_and_the_gram_matrix_true():
    rng = np.random.default_rng(3)
    dictionary = create_dictionary(rng)
    before = dictionary.atoms.copy()
    (gradient,) = dictionaries.compute_gradients(
        [dictionary],
        draw_unit_rows(rng, 1, 9),
        np.eye(2, dtype=np.float32)[0],
        np.ones(12, np.float32),
        LossWeights(0.2, 0, 0, 0.4, 0.6),
    )
    dictionaries.apply_gradient(dictionary, gradient, 0.2)
    assert np.flatnonzero((dictionary.atoms != before).any(1)).tolist() == gradient.active.tolist()
    assert np.linalg.norm(dictionary.atoms, axis=1) == pytest.approx(1, abs=1e-4)
    assert dictionary.gram == pytest.approx(dictionary.atoms @ dictionary.atoms.T, abs=1e-5)


def test_the_learning_rate_is_level_for_a_tenth_and_then_falls():
    assert [dictionaries.compute_learning_rate(0.2, t, 100) for t in (1, 10, 20, 100)] == pytest.approx(
        [0.2, 0.2, 0.1, 0.02]
    )


def test_ksvd_recovers_the_atoms_behind_noisy_samples():
    rng = np.random.default_rng(4)
    true_atoms = draw_unit_rows(rng, 5, 60)
    samples = (np.tile(true_atoms, (40, 1)) + 0.07 * rng.normal(size=(200, 60))).astype(np.float32)
    start, learnt = (np.abs((dictionaries.run_ksvd(samples, 5, 0.3, rounds) * true_atoms).sum(1)) for rounds in (0, 5))
    assert start.max() < 0.93
    assert learnt.min() > 0.99


def test_the_ridge_classifier_agrees_with_least_squares():
    rng = np.random.default_rng(5)
    codes, labels = draw_unit_rows(rng, 30, 6), np.eye(2, dtype=np.float32)[rng.integers(2, size=30)]
    reference = np.linalg.lstsq(np.vstack([codes, 0.5 * np.eye(6)]), np.vstack([labels, np.zeros((6, 2))]), rcond=None)[
        0
    ]
    assert dictionaries.fit_ridge_classifier(codes, labels, 0.25) == pytest.approx(reference.T, abs=1e-5)


def test_cca_agrees_with_the_generalised_eigenproblem():
    rng = np.random.default_rng(6)
    shared = rng.normal(size=(300, 3))
    first, second = (
        (shared @ rng.normal(size=(3, n)) + rng.normal(size=(300, n)) + 2).astype(np.float32) for n in (6, 5)
    )
    joint = np.cov(np.hstack([first, second]).T, bias=True)
    within_views = scipy.linalg.block_diag(
        *(c + 0.1 * np.trace(c) / len(c) * np.eye(len(c)) for c in (joint[:6, :6], joint[6:, 6:]))
    )
    joint[:6, :6] = joint[6:, 6:] = 0
    values, vectors = scipy.linalg.eigh(joint, within_views)
    left, right, correlations = subspaces.compute_canonical_projections(first, second, 3, 0.1)
    assert correlations == pytest.approx(values[:-4:-1], abs=1e-4)
    found, expected = np.vstack([left, right]), np.sqrt(2) * vectors[:, :-4:-1]
    assert found * np.sign((found * expected).sum(0)) == pytest.approx(expected, abs=2e-3)


def test_the_margin_projection_takes_the_axis_that_separates_and_not_the_one_that_varies():
    rng = np.random.default_rng(7)
    positives = (rng.normal(size=(200, 3)) * (3, 0.1, 0.1)).astype(np.float32)
    negatives = (rng.normal(size=(200, 3)) * (3, 2, 1.2)).astype(np.float32)
    negatives[:, 0] = positives[:, 0]
    assert np.abs(subspaces.compute_margin_projection(positives, negatives, 2)) == pytest.approx(
        np.eye(3)[:, 1:], abs=0.15
    )
    unexplained = np.array([[0, 5, 0]], np.float32)
    assert np.abs(subspaces.compute_margin_projection(positives, negatives, 1, unexplained)) == pytest.approx(
        np.eye(3)[:, 2:], abs=0.15
    )


def test_the_principal_basis_spans_what_the_svd_does():
    samples = draw_unit_rows(np.random.default_rng(8), 12, 40)
    basis, coordinates = subspaces.compute_principal_components(samples, 5)
    reference = np.linalg.svd(samples)[2][:5]
    assert coordinates == pytest.approx(samples @ basis.T, abs=1e-5)
    assert basis.T @ basis == pytest.approx(reference.T @ reference, abs=1e-4)


def test_inverse_codes_tell_which_candidate_rebuilds_which_template():
    candidates = np.eye(3, dtype=np.float32)
    encoder = inverse_coding.Encoder(
        candidates, np.zeros(3), np.array([[1, 0, 0], [0.8, 0.6, 0], [0, 1, 0]], np.float32), 2
    )
    raw = inverse_coding.solve_inverse_codes(candidates, encoder.templates, 0.2)
    assert raw == pytest.approx(np.array([[0.9, 0.7, 0], [0, 0.5, 0.9], [0, 0, 0]]), abs=3e-3)
    codes = inverse_coding.encode_candidates(encoder, candidates, 0.2)
    assert codes == pytest.approx(np.array([[9 / 16, 7 / 16, 0], [0, 5 / 14, 9 / 14], [0, 0, 0]]), abs=1e-3)

    examples = inverse_coding.assign_pseudo_labels(encoder, candidates, codes)
    differences = [np.hypot(1.4 / 16, 4.2 / 16) - 1, np.hypot(4 / 14, 11 / 14) - 5 / 14]
    assert examples.is_positive.tolist() == [True, False]
    assert examples.costs == pytest.approx(1 - np.exp(-np.abs(differences)), abs=1e-3)


def test_the_weighted_svm_agrees_with_a_quadratic_programme():
    rng = np.random.default_rng(9)
    signs = np.repeat([1, -1], 12)
    codes, costs = (rng.normal(size=(24, 3)) + 0.6 * signs[:, None]).astype(np.float32), rng.uniform(0.05, 3, 24)
    rows = np.c_[codes, np.ones(24)] * signs[:, None]
    best = scipy.optimize.minimize(
        lambda v: v[:4] @ v[:4] + costs @ v[4:],
        np.zeros(28),
        method="SLSQP",
        bounds=[(None, None)] * 4 + [(0, None)] * 24,
        constraints={"type": "ineq", "fun": lambda v: rows @ v[:4] - 1 + v[4:]},
    )
    weights, bias = svm.train_svm([svm.Examples(codes, signs > 0, costs)])
    assert [*weights, bias] == pytest.approx(best.x[:4], abs=0.03)


def test_the_joint_fit_puts_both_views_in_one_space():
    rng = np.random.default_rng(10)
    latent = np.vstack([np.eye(1, 4) * 3 + 0.2 * rng.normal(size=(20, 4)), rng.normal(size=(40, 4))])
    others = latent + 0.1 * rng.normal(size=latent.shape)
    mixers = [rng.normal(size=(4, size)) for size in (30, 50)]
    templates, candidates = (
        [(rows @ m + 0.1 * rng.normal(size=(60, m.shape[1]))).astype(np.float32) for m in mixers]
        for rows in (latent, others)
    )
    settings = inverse_coding.JointProblem(
        positives=20,
        sparsity=0.02,
        margin_projection=True,
        correlation_projection=True,
        principal_size=8,
        margin_size=4,
        correlation_size=4,
        ridge=0.01,
        alternations=2,
    )

    def measure_disagreement(settings):
        *_, (first, second) = inverse_coding.fit_encoders(templates, candidates, settings)
        assert first.project_descriptors(templates[0]) == pytest.approx(first.templates, abs=1e-3)
        return np.linalg.norm(first.templates - second.templates) / np.linalg.norm(first.templates)

    assert measure_disagreement(settings) < 0.15
    assert measure_disagreement(dataclasses.replace(settings, correlation_projection=False)) > 0.3


@pytest.mark.parametrize("side", [4, 10, 32])
def test_the_fourier_transform_agrees_with_numpy_and_inverts(side):
    values = np.random.default_rng(side).normal(size=(side, side, 3)).astype(np.float32)
    positions = np.arange(side, dtype=float)
    transform = FourierTransform(side, positions, positions)
    spectrum = transform.compute_spectrum(values)
    frequencies = np.arange(side // 2 + 1)
    expected = np.fft.fft2(values, axes=(0, 1))[frequencies][:, np.r_[frequencies, -frequencies]]
    expected = np.stack(np.split(expected, 2, axis=1)).reshape(-1, 3).T
    assert spectrum[0] + 1j * spectrum[1] == pytest.approx(expected, abs=1e-4)
    assert transform.invert_spectrum(spectrum) == pytest.approx(values, abs=1e-5)


@pytest.mark.parametrize("side", [4, 10, 32])
def test_the_filter_responds_as_numpys_fft_does_at_every_half_cell(side):
    rng = np.random.default_rng(side)
    features, weights = rng.normal(1, 1, size=(2, side, side, 24)).astype(np.float32)
    taper = np.outer(*[np.hanning(side + 2)[1:-1]] * 2).astype(np.float32)
    correlation_filter = CorrelationFilter(side, np.zeros((side, side), np.float32))
    correlation_filter.spectrum = correlation_filter.support_transform.compute_spectrum(weights)
    found = correlation_filter.compute_response(compute_window_spectrum(features, 1.0))

    window = (features - np.tensordot(taper, features) / taper.sum()) * taper[..., None]
    product = np.fft.fftshift((np.fft.fft2(window, axes=(0, 1)) * np.fft.fft2(weights, axes=(0, 1)).conj()).sum(2))
    padded = np.pad(product[1:, 1:], (side // 2 + 1, side // 2))
    expected = 4 * np.fft.fftshift(np.fft.ifft2(np.fft.ifftshift(padded)).real)
    assert found == pytest.approx(expected, abs=1e-4 * float(expected.std()))


def test_the_filter_converges_on_the_regularised_least_squares_solution():
    rng = np.random.default_rng(0)
    side = 12
    sample = 0.3 * rng.normal(size=(side, side, 24))
    before = 0.01 * rng.normal(size=(4, 6, 24))
    spatial = 0.3 * np.outer([2, 1, 1, 2], [3, 1, 0, 0, 1, 3]).astype(np.float32)
    positions = np.arange(side) - (side - 1) / 2
    spectrum = FourierTransform(side, positions, positions).compute_spectrum(sample.astype(np.float32))
    correlation_filter = CorrelationFilter(side, spatial)
    support_transform = correlation_filter.support_transform
    correlation_filter.spectrum = support_transform.compute_spectrum(before.astype(np.float32))
    correlation_filter.fit_sample(spectrum, compute_gaussian_spectrum(side, 1.3, -0.6, 1.2), 0.2, 300)

    shifts = [(x, y) for y in range(-6, 6) for x in range(-6, 6)]
    patches = np.array([np.roll(sample, (-y, -x), (0, 1))[4:8, 3:9].ravel() for x, y in shifts])
    label = np.exp(-((np.array(shifts) - (1.3, -0.6)) ** 2).sum(1) / (2 * 1.2**2))
    penalty = 0.2 * side**2
    normal = patches.T @ patches + penalty * np.diag(1 + np.repeat(spatial, 24))
    expected = np.linalg.solve(normal, patches.T @ label + penalty * before.ravel()).reshape(before.shape)
    assert support_transform.invert_spectrum(correlation_filter.spectrum) == pytest.approx(expected, abs=2.5e-5)
