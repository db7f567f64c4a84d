import numpy as np
import pytest

from rgbt_tracker_ros.core.geometry import Box
from rgbt_tracker_ros.targets.tracklet import PredictedDetection, Tracklet, compute_match_scores


def test_a_tracklet_predicts_a_walker_through_camera_shake():
    random = np.random.default_rng(0)
    camera_shifts = np.cumsum(random.normal(0, 40, (12, 2)), axis=0)
    stamps = np.arange(12) / 5
    boxes = [
        Box.from_center(np.add(camera_shift, (100 + 60 * stamp, 200)), (30, 80))
        for stamp, camera_shift in zip(stamps, camera_shifts, strict=True)
    ]
    tracklet = Tracklet(boxes[0], 0, camera_shifts[0])
    for index in range(1, 9):
        tracklet.apply_detection(boxes[index], stamps[index], camera_shifts[index])
    assert tuple(tracklet.predict_box(stamps[11], camera_shifts[11])) == pytest.approx(tuple(boxes[11]), abs=1)
    centre = boxes[9].centre
    other_boxes = [Box.from_center(np.add(centre, (90, 0)), (30, 80)), Box.from_center(centre, (75, 200))]
    true_score, shifted_score, larger_score = compute_match_scores(
        [tracklet.predict_detection(stamps[9], camera_shifts[9])], [boxes[9], *other_boxes]
    )[0]
    assert true_score > 5
    assert max(shifted_score, larger_score) < 0


@pytest.mark.slow
def test_the_scores_are_those_of_students_t_against_the_clutter():
    from scipy.stats import multivariate_t

    expected = Box(10, 20, 30, 120)
    stds = np.array([0.2, 0.3, 0.1, 0.15])
    boxes = [expected, Box(25, 10, 35, 100), Box(200, 20, 30, 120)]
    errors = [[*(box.centre - expected.centre) / 60, *np.log(box.size / expected.size)] for box in boxes]
    true_score = multivariate_t(shape=np.diag(stds**2), df=5).logpdf(errors)
    clutter = multivariate_t(shape=np.diag([4, 4, 0.4, 0.4]) ** 2, df=5).logpdf(np.zeros(4))
    assert compute_match_scores([PredictedDetection(expected, stds)], boxes)[0] == pytest.approx(true_score - clutter)


def test_a_degenerate_box_gives_finite_scores():
    degenerate_box = Box(0, 0, 1e-200, 50)
    tracklet = Tracklet(degenerate_box, 0, (0, 0))
    tracklet.apply_detection(degenerate_box, 0, (0, 0))
    assert np.isfinite(
        compute_match_scores([tracklet.predict_detection(0, (0, 0))], [degenerate_box, Box(5, 5, 20, 50)])
    ).all()
