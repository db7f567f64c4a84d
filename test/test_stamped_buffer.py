from rgbt_tracker_ros.core.stamped_buffer import StampedBuffer


def create_buffer(stamps_ns, max_length=10, on_remove=None):
    """Return a buffer in which each item equals its stamp."""
    buffer = StampedBuffer(max_length, on_remove)
    for stamp_ns in stamps_ns:
        buffer.append(stamp_ns, stamp_ns)
    return buffer


def test_evicts_the_earliest_arrival_whatever_its_stamp():
    assert list(create_buffer([99, 1, 2, 3], max_length=3)) == [1, 2, 3]


def test_finds_an_inclusive_interval_with_the_latest_stamp_first():
    assert create_buffer([1, 2, 4, 3, 5]).find_between(2, 4) == [4, 3, 2]


def test_removing_old_items_keeps_the_latest_arrival():
    buffer = create_buffer([1, 2, 3])
    buffer.remove_before(9)
    assert list(buffer) == [3]


def test_reset_keeps_only_the_items_that_arrived_after_the_clock_jump():
    buffer = create_buffer([4, 6, 8, 1, 2])
    buffer.reset(max_stamp_ns=5)
    assert list(buffer) == [1, 2]


def test_reports_every_removed_item():
    removed = []
    buffer = create_buffer([1, 2, 3, 4, 5], max_length=4, on_remove=removed.append)
    del buffer[1]
    buffer.remove_before(3)
    buffer.reset()
    assert removed == [1, 3, 2, 4, 5]
