"""Fit tracking/confidence.json: run the trackers with the present weights, and fit to what they met.

    python tools/training/fit_confidence.py sequences.csv

The weights change what a tracker meets, so with `--rounds` each one fits to the samples of all so far. Only
the index's `tune` split is read.
"""

import argparse
import itertools
import json
import logging
from collections import Counter
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from runs import generate_real_runs, generate_synthetic_runs
from scipy.optimize import minimize
from scipy.special import expit

from rgbt_tracker_ros import Box, create_tracker
from rgbt_tracker_ros.core.geometry import compute_iou
from rgbt_tracker_ros.evaluation.sequence_index import read_sequence_index
from rgbt_tracker_ros.evaluation.trackers import limit_to_one_thread
from rgbt_tracker_ros.tracking import confidence

TRACKERS = ("dcf", "jcda_invsr", "mcft")
POSITIVE_FEATURES = {"first_similarity", "visibility"}
"""These speak for the target, and all others against it. A weight of the other sign would be a quirk of the data."""
COSTS = {(True, False): (1, 4), (True, True): (0.2, 0.3), (False, False): (1, 1.3), (False, True): (1, 0.6)}
"""The costs of rejecting a right candidate and of following a wrong one, by whether it continues the track, and
whether that has slipped. A wrong candidate loses a good track, whereas a rejected right one loses a frame."""
IOU_RAMPS = {True: (0.1, 0.3), False: (0.1, 0.45)}
"""The IoUs between which a candidate goes from wrong to right, by whether it continues the track."""
SLIPPED_IOU = 0.2
GROUP_WEIGHTS = {"synthetic": 0.6, "slewing": 0.6, "vanishing": 0.6, "slipping": 0.25, "absence": 0.6}
RIDGE = 0.002
"""A video's frames are much alike, so there are few independent samples. This spreads weight over the features."""


def collect_samples(tracker_name, frames, ground_truth):
    """Return a row for each candidate of a run: the costs of rejecting and of following it, and its features."""
    tracker = create_tracker(tracker_name)
    tracker.start(frames[0], Box(*ground_truth[0, 0].tolist()))
    target = tracker.target
    rows = []
    has_slipped = False
    for frame, boxes in zip(frames[1:], ground_truth[1:], strict=True):
        estimate = tracker.update(frame)
        for candidate in target.candidates:
            iou = compute_iou(
                tuple(Box.from_center(candidate.box.centre, candidate.box.size / target.padding)), boxes
            ).max()
            label = np.interp(iou, IOU_RAMPS[candidate.continues_track], (0, 1))
            rejecting, following = COSTS[candidate.continues_track, has_slipped]
            rows.append((rejecting * label, following * (1 - label), *candidate.features))
        has_slipped = bool(compute_iou(tuple(estimate.box), boxes).max() < SLIPPED_IOU)
    samples = np.reshape(rows, (-1, 2 + len(confidence.WEIGHTS)))
    samples[:, :2] /= max(len(frames), 100)
    return samples


def run_job(coefficients, first_tracker, generate_runs, *arguments):
    """Return the group and the samples of each of `generate_runs(*arguments)`. The trackers take turns."""
    logging.disable(logging.WARNING)
    confidence.BIAS = coefficients["bias"]
    confidence.WEIGHTS = confidence.ConfidenceFeatures(**coefficients["weights"])
    with limit_to_one_thread():
        return [
            (group, collect_samples(TRACKERS[index % len(TRACKERS)], frames, ground_truth))
            for index, (group, frames, ground_truth) in enumerate(generate_runs(*arguments), first_tracker)
        ]


def fit_coefficients(runs):
    """Return the bias and the weights of the logistic model that has the least cost on `runs`."""
    run_counts = Counter(group for group, _ in runs)
    costs = np.vstack([rows[:, :2] * GROUP_WEIGHTS.get(group, 1) / run_counts[group] ** 0.7 for group, rows in runs])
    values = np.vstack([rows[:, 2:] for _, rows in runs])
    labels = costs[:, 0] / costs.sum(1)
    weights = costs.sum(1) / costs.sum()
    means = weights @ values
    scales = np.sqrt(weights @ (values - means) ** 2) + 1e-9
    design = np.c_[np.ones(len(values)), (values - means) / scales]
    ridge = np.r_[0, np.full(len(means), RIDGE)]

    def compute_loss(coefficients):
        logits = design @ coefficients
        loss = weights @ (np.logaddexp(0, logits) - labels * logits) + ridge @ coefficients**2 / 2
        return loss, (weights * (expit(logits) - labels)) @ design + ridge * coefficients

    names = confidence.ConfidenceFeatures._fields
    bounds = [(None, None), *((0, None) if name in POSITIVE_FEATURES else (None, 0) for name in names)]
    bias, *fitted = minimize(compute_loss, np.zeros(len(bounds)), jac=True, bounds=bounds, tol=1e-10).x
    fitted = fitted / scales
    return {
        "bias": round(float(bias - fitted @ means), 2),
        "weights": dict(zip(names, fitted.round(2).tolist(), strict=True)),
    }


def find_other_video(sequences, index):
    """Return the next of `sequences` after `index` that has the same cameras, and other image files."""
    own = sequences[index].cameras
    others = itertools.islice(itertools.cycle(sequences), index, index + len(sequences))
    return next((each for each in others if each.cameras.keys() == own.keys() and each.cameras != own), None)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("index", type=Path, help="a list of sequences, as `rgbt-tracker scoreboard` reads it")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=-1, help="processes; by default one for each core")
    options = parser.parse_args()
    sequences = read_sequence_index(options.index, ["tune"])
    jobs = [(generate_real_runs, each, find_other_video(sequences, index)) for index, each in enumerate(sequences)]
    jobs.insert(0, (generate_synthetic_runs,))
    path = Path(confidence.__file__).with_suffix(".json")
    coefficients = json.loads(path.read_text())
    runs = []
    for round_index in range(options.rounds):
        calls = (delayed(run_job)(coefficients, round_index + index, *job) for index, job in enumerate(jobs))
        runs += itertools.chain(*Parallel(options.jobs)(calls))
        coefficients = fit_coefficients(runs)
        print(f"round {round_index + 1}: {coefficients}", flush=True)
    path.write_text(json.dumps(coefficients, indent=2) + "\n")


if __name__ == "__main__":
    main()
