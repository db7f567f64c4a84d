"""The package's own models, each with its parameters and its box error. Their code is imported when first used."""

from __future__ import annotations

from dataclasses import dataclass

from ...core.geometry import BoxError
from ...core.parameters import parameter
from .base import ModelSpec

FEATURES = ("pixels", "lbp", "hog", "hog_colour")


def _declare_candidates(default: int) -> int:
    return parameter(default, "Particles judged on each frame. More is steadier, and slower.", (10, 2000))


def _declare_scouts(default: int) -> int:
    return parameter(
        default,
        "Particles of a wide first round, near whose best the candidates are drawn. 0 for one round.",
        (0, 2000),
    )


@dataclass(frozen=True)
class ParticleSettings:
    """How both papers' models draw and describe their particles."""

    candidates: int = _declare_candidates(50)
    scouts: int = _declare_scouts(60)
    averaged: int = parameter(10, "The best particles averaged into the box. More is smoother.", (1, 100))
    spread: float = parameter(
        1.0,
        "Γ for the centre, as a multiple of the shell's. Less searches nearer. Particles stay within about one "
        "target size, which the scouts reach at about 1.2, so more sees no further.",
        (0.01, 10),
    )
    scale_spread: float = parameter(0.005, "Γ for the scale. More follows faster, and drifts more.", (0, 0.5))
    aspect_spread: float = parameter(0.002, "Γ for the aspect.", (0, 0.5))
    rotation_spread: float = parameter(0.005, "Γ for the rotation, in radians.", (0, 0.5))
    skew_spread: float = parameter(0.001, "Γ for the skew.", (0, 0.5))
    cells: int = parameter(7, "Cells across a HOG or LBP descriptor. More is finer, and slower.", (3, 12))
    context: float = parameter(1.2, "The described patch, as a multiple of the box. More sees its outline.", (1, 2))
    jitter: float = parameter(0.02, "Shift of positive samples, as a fraction of the target's size.", (0, 0.3))
    clearance: float = parameter(
        0.25, "Least shift of negative samples, as a fraction of the target's size.", (0.05, 1)
    )


@dataclass(frozen=True)
class McftParticleSettings(ParticleSettings):
    """MCFT's atoms fit the shifted samples, so its likelihood is flat as far as they are shifted."""

    jitter: float = parameter(
        0.004, "Shift of positive samples, as a fraction of the target's size. More lets the box wander.", (0, 0.3)
    )


@dataclass(frozen=True)
class JcdaParticleSettings(ParticleSettings):
    """JCDA-InvSR spends more time on each particle, so it draws fewer."""

    candidates: int = _declare_candidates(30)
    scouts: int = _declare_scouts(40)


@dataclass(frozen=True)
class JcdaSettings:
    """The parameters of `jcda_invsr`."""

    features: str = parameter("hog_colour", "What is coded in each camera.", choices=FEATURES)
    second_features: str = parameter("lbp", "The second view, when there is only one camera.", choices=FEATURES)
    second_weight: float = parameter(0.15, "That view's weight in the likelihood.", (0, 1))
    positives: int = parameter(30, "Templates of the target. More remember longer.", (2, 1000))
    negatives: int = parameter(60, "Templates of its surroundings.", (2, 1000))
    anchors: int = parameter(10, "Positive templates kept from the first frame. More resist drift.", (0, 1000))
    template_period: int = parameter(2, "Frames between new positive templates. More remember longer.", (1, 10000))
    new_negatives: int = parameter(4, "Negative templates replaced for each frame.", (0, 1000))
    sparsity: float = parameter(0.2, "λ of Eq. 4. More makes the codes sparser, and quicker.", (1e-4, 2))
    margin_projection: bool = parameter(True, "Use W. Off is the paper's Our-II.")
    correlation_projection: bool = parameter(True, "Use P. Off is the paper's Our-I.")
    principal_size: int = parameter(64, "Principal directions of the templates among which W is sought.", (2, 512))
    margin_size: int = parameter(40, "Columns of W.", (2, 512))
    correlation_size: int = parameter(32, "Columns of P.", (2, 512))
    ridge: float = parameter(1.0, "Regularisation of the CCA. More whitens less.", (1e-4, 1000))
    alternations: int = parameter(2, "Rounds of W, U and P at each renewal.", (1, 20))
    renewal_period: int = parameter(50, "Frames between renewals of the templates, W and P.", (1, 10000))
    svm_frames: int = parameter(5, "Frames whose pseudo-labels train the SVM.", (1, 100))
    svm_period: int = parameter(50, "Frames between renewals of the SVM.", (1, 10000))
    particles: JcdaParticleSettings = JcdaParticleSettings()


@dataclass(frozen=True)
class McftSettings:
    """The parameters of `mcft`."""

    features: str = parameter("hog_colour", "What is coded in each camera.", choices=FEATURES)
    sparse_codes: bool = parameter(True, "Use the dictionaries and classifiers. Off scores by a cosine to the pool.")
    target_samples: int = parameter(30, "Samples of the target on the first frame.", (1, 2000))
    background_samples: int = parameter(100, "Samples of its surroundings on the first frame.", (1, 2000))
    target_atoms: int = parameter(8, "Atoms of the target. More remember more poses.", (1, 1000))
    background_atoms: int = parameter(32, "Atoms of its surroundings.", (1, 1000))
    ksvd_iterations: int = parameter(3, "Rounds of K-SVD that start the dictionaries.", (0, 100))
    sparsity: float = parameter(0.25, "λ₁. More makes the codes sparser, and quicker.", (1e-3, 0.9))
    coupling: float = parameter(0.05, "λ₂. More makes the cameras' codes more alike.", (0, 100))
    decay: float = parameter(0.01, "λ₃. More keeps the classifiers smaller.", (1e-9, 10))
    label_loss: float = parameter(0.4, "α₁, the weight of the classifier's loss in training.", (0, 10))
    code_loss: float = parameter(0.6, "α₂, the weight of the codes' loss in training.", (0, 10))
    learning_rate: float = parameter(0.2, "τ at the start of the first frame's training.", (0, 1))
    training_steps: int = parameter(40, "T, the gradient steps on the first frame.", (0, 10000))
    label_weight: float = parameter(0.75, "ρ of Eq. 17. More trusts the classifier over the pool.", (0, 100))
    pool_size: int = parameter(60, "Tracked samples in the pool. More change its mean more slowly.", (1, 500))
    update_period: int = parameter(1, "Frames between online updates.", (1, 10000))
    update_targets: int = parameter(1, "Gradient steps on the target at each update.", (1, 1000))
    update_backgrounds: int = parameter(1, "Gradient steps on its surroundings at each update.", (0, 1000))
    replay: float = parameter(0.5, "The fraction of updates that replay the first frame. More resists drift.", (0, 1))
    update_rate: float = parameter(0.03, "τ of online updates. More adapts, and drifts, faster.", (0, 1))
    particles: McftParticleSettings = McftParticleSettings()


@dataclass(frozen=True)
class DcfSettings:
    """The parameters of `dcf`."""

    window_cells: int = parameter(32, "Cells across the search window. More sees further, and is slower.", (24, 96))
    target_cells: int = parameter(9, "Cells across the target. More is finer, and sees less far.", (4, 12))
    temporal_weight: float = parameter(10.0, "μ: more makes the filter change more slowly.", (0.01, 10000))
    update_period: int = parameter(2, "Frames between updates of the filter. More is quicker, and stiffer.", (1, 100))
    histogram_weight: float = parameter(0.4, "More trusts colour and heat over shape.", (0, 10))


# The box errors are robust standard deviations on real video. docs/trackers.md has the method.
BUILTIN = {
    "jcda_invsr": ModelSpec(f"{__package__}.jcda_invsr:JcdaInvsr", JcdaSettings(), BoxError(0.058, 0.072)),
    "mcft": ModelSpec(f"{__package__}.mcft:Mcft", McftSettings(), BoxError(0.056, 0.081)),
    "dcf": ModelSpec(f"{__package__}.dcf:Dcf", DcfSettings(), BoxError(0.052, 0.078)),
}
