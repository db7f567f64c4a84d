import pytest

from rgbt_tracker_ros import Status
from rgbt_tracker_ros.tracking.status import get_next_status

TRACKING, COASTING, LOST = Status


@pytest.mark.parametrize(
    ("status", "is_seen", "unseen_time", "expected"),
    [
        (TRACKING, True, 5.0, TRACKING),
        (TRACKING, False, 0.03, COASTING),
        (TRACKING, False, 5.0, LOST),
        (COASTING, False, 1.0, COASTING),
        (COASTING, False, 1.01, LOST),
        (COASTING, True, 1.01, TRACKING),
        (LOST, True, 9.0, TRACKING),
        (LOST, False, 0.5, LOST),
    ],
)
def test_the_transitions(status, is_seen, unseen_time, expected):
    assert get_next_status(status, is_seen, unseen_time, coast_timeout=1.0) is expected
