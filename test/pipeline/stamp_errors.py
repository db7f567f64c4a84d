"""What the tests of early and unverified stamps share."""

CAMERAS = ("rgb", "thermal")
LATENCY = 0.02


def assert_header_stamps(results):
    assert [result.stamp_ns for result in results] == [result.pair.rgb.stamp_ns for result in results]
