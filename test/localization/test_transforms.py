from itertools import product

import numpy as np
import pytest
from scipy.linalg import expm, logm
from scipy.spatial.transform import Rotation, Slerp

from rgbt_tracker_ros.core.clock import NANOSECONDS_PER_SECOND
from rgbt_tracker_ros.core.errors import InputError
from rgbt_tracker_ros.core.transform_buffer import MAX_FRAMES, MAX_SAMPLES, Transform, TransformBuffer

EPOCH = 1_800_000_000 * NANOSECONDS_PER_SECOND


def create_translation(parent, child, x, stamp_ns=0, static=False):
    return Transform(parent, child, (x, 0, 0), (0, 0, 0, 1), stamp_ns, static)


def create_buffer(*transforms):
    buffer = TransformBuffer()
    for transform in transforms:
        buffer.add(transform)
    return buffer


def create_random_tree(seed):
    """Return the transforms, and the pose of each frame `seed` seconds in, by matrix interpolation."""
    random, transforms, poses, fraction = np.random.default_rng(seed), [], {"0": np.eye(4)}, seed / 9
    for child in map(str, range(1, 9)):
        parent, static = str(random.choice(list(poses))), random.random() < 0.3
        translations, rotations = random.normal(size=(2, 3)), Rotation.from_quat(random.normal(size=(2, 4)))
        for index in range(1 if static else 2):
            stamp = EPOCH + index * 9 * NANOSECONDS_PER_SECOND
            transforms.append(
                Transform(parent, child, tuple(translations[index]), rotations.as_quat()[index], stamp, static)
            )
        (first, last), link_fraction, pose = rotations.as_matrix(), 0 if static else fraction, np.eye(4)
        pose[:3, :3] = first @ expm(link_fraction * logm(first.T @ last)).real
        pose[:3, 3] = translations[0] + link_fraction * (translations[1] - translations[0])
        poses[child] = poses[parent] @ pose
    return random.permutation(transforms), poses


@pytest.mark.parametrize("seed", range(10))
def test_matches_matrix_interpolation_on_a_random_tree(seed):
    transforms, poses = create_random_tree(seed)
    buffer = create_buffer(*transforms)
    for target, source in product(poses, poses):
        expected = np.linalg.inv(poses[target]) @ poses[source]
        np.testing.assert_allclose(
            buffer.lookup_transform(target, source, EPOCH + seed * NANOSECONDS_PER_SECOND), expected, atol=1e-8
        )


def test_matches_tf2_on_random_trees():
    tf2, messages = pytest.importorskip("tf2_py"), pytest.importorskip("geometry_msgs.msg")
    time = pytest.importorskip("rclpy.time").Time
    for seed in range(10):
        (transforms, poses), tf2_buffer, buffer = create_random_tree(seed), tf2.BufferCore(), TransformBuffer()
        for transform in transforms:
            message = messages.TransformStamped(child_frame_id=transform.child)
            message.header.frame_id, message.header.stamp = (
                transform.parent,
                time(nanoseconds=transform.stamp_ns).to_msg(),
            )
            t, q = message.transform.translation, message.transform.rotation
            (t.x, t.y, t.z), (q.x, q.y, q.z, q.w) = transform.translation, transform.rotation
            (tf2_buffer.set_transform_static if transform.static else tf2_buffer.set_transform)(message, "test")
            buffer.add(Transform.from_message(message, transform.static))
        stamp_ns = EPOCH + seed * NANOSECONDS_PER_SECOND
        for target, source in product(map(str, poses), repeat=2):
            tf2_transform = tf2_buffer.lookup_transform_core(target, source, time(nanoseconds=stamp_ns))
            expected = Transform.from_message(tf2_transform, False).matrix
            np.testing.assert_allclose(buffer.lookup_transform(target, source, stamp_ns), expected, atol=1e-6)


@pytest.mark.parametrize("angle", [0, 1e-12, 1e-7, 1e-3, 1, 3.14])
@pytest.mark.parametrize("scale", [1, -1, 1.009])
def test_interpolates_along_the_shortest_arc_for_any_sign_and_length_of_a_quaternion(angle, scale):
    for quaternion in [*np.eye(4), *np.random.default_rng(0).normal(size=(8, 4))]:
        first = Rotation.from_quat(quaternion)
        second = first * Rotation.from_rotvec(angle * np.array([2, -1, 2]) / 3)
        expected = Slerp([0, 10], Rotation.from_quat([first.as_quat(), second.as_quat()]))(3)
        buffer = create_buffer(
            Transform("odom", "base", (0, 0, 0), first.as_quat(), 0),
            Transform("odom", "base", (0, 0, 0), scale * second.as_quat(), 10),
        )
        np.testing.assert_allclose(buffer.lookup_transform("odom", "base", 3)[:3, :3], expected.as_matrix(), atol=1e-11)


def create_odometry(x, stamps_ns):
    return [create_translation("odom", "base", x, stamp_ns) for stamp_ns in stamps_ns]


def test_a_rewind_keeps_only_the_samples_from_after_the_jump():
    buffer = create_buffer(*create_odometry(1, range(0, 100, 10)), *create_odometry(2, [15, 25]))
    buffer.handle_clock_jump(50)
    assert buffer.lookup_transform("odom", "base", 20)[0, 3] == 2
    with pytest.raises(LookupError):
        buffer.lookup_transform("odom", "base", 30)


def test_a_rewind_keeps_static_links_and_disconnects_dynamic_ones():
    buffer = create_buffer(create_translation("base", "camera", 3, static=True), *create_odometry(1, [90]))
    buffer.handle_clock_jump(50)
    root, pose = buffer.get_pose_in_root("camera")
    assert (root, pose[0, 3]) == ("base", 3)


def test_a_delayed_sample_from_before_a_rewind_is_never_interpolated():
    buffer = create_buffer(*create_odometry(1, [80, 90]))
    buffer.handle_clock_jump(50)
    for transform in [*create_odometry(1, [100]), *create_odometry(2, [10, 20])]:
        buffer.add(transform)
    assert buffer.lookup_transform("odom", "base", 15)[0, 3] == 2
    with pytest.raises(LookupError):
        buffer.lookup_transform("odom", "base", 30)


def test_does_not_extrapolate_but_gives_the_newest_on_request():
    buffer = create_buffer(
        create_translation("odom", "base", 1, NANOSECONDS_PER_SECOND),
        create_translation("/odom", "/base", 2, 2 * NANOSECONDS_PER_SECOND),
    )
    with pytest.raises(LookupError, match=r"from 1\.000 to 2\.000 s, not at 3\.000"):
        buffer.lookup_transform("odom", "base", 3 * NANOSECONDS_PER_SECOND)
    assert buffer.lookup_transform("odom", "base")[0, 3] == 2


def test_ignores_a_stale_link_above_the_common_ancestor():
    buffer = create_buffer(
        create_translation("odom", "base", 9),
        create_translation("base", "a", 1, 0, True),
        create_translation("base", "b", 3, 0, True),
    )
    assert buffer.lookup_transform("a", "b", EPOCH)[0, 3] == 2


def test_names_both_frames_when_there_is_no_path_even_round_a_cycle():
    with pytest.raises(LookupError, match="from 'a' to 'odom'"):
        create_buffer(create_translation("a", "b", 1), create_translation("b", "a", 1)).lookup_transform("odom", "a")


def test_restarts_a_link_whose_stamps_jump_back_beyond_the_history():
    buffer = create_buffer(
        *(
            create_translation("odom", "base", x, time * NANOSECONDS_PER_SECOND)
            for x, time in ((7, 100), (0, 1), (2, 3))
        )
    )
    assert buffer.lookup_transform("odom", "base", 2 * NANOSECONDS_PER_SECOND)[0, 3] == 1


def test_a_short_bag_with_fast_tf_is_known_from_the_start_of_its_second_pass():
    stamps = [EPOCH + count * NANOSECONDS_PER_SECOND // 500 for count in range(2 * MAX_SAMPLES)]
    buffer = create_buffer(*(create_translation("odom", "base", 1, stamp) for stamp in stamps + stamps[:10]))
    assert buffer.lookup_transform("odom", "base", stamps[5])[0, 3] == 1


@pytest.mark.parametrize(
    "transform",
    [
        create_translation("a", "a", 0),
        create_translation("", "a", 0),
        create_translation("a", "b", np.nan),
        Transform("a", "b", (0, 0, 0), (0, 0, 0, 0)),
    ],
)
def test_rejects_an_invalid_transform(transform):
    with pytest.raises(InputError, match="needs"):
        create_buffer(transform)


@pytest.mark.parametrize(("count", "period"), [(MAX_SAMPLES + 1, 1), (12, NANOSECONDS_PER_SECOND)])
def test_drops_the_oldest_samples(count, period):
    buffer = create_buffer(*(create_translation("odom", "base", n, n * period) for n in range(count)))
    assert buffer.lookup_transform("odom", "base", period)[0, 3] == 1
    with pytest.raises(LookupError):
        buffer.lookup_transform("odom", "base", 0)


def test_evicts_only_dynamic_frames():
    buffer = create_buffer(
        create_translation("base", "eye", 1, static=True),
        *(create_translation("base", f"tag{n}", n) for n in range(MAX_FRAMES)),
    )
    assert buffer.lookup_transform("eye", "tag5")[0, 3] == 4
    with pytest.raises(LookupError):
        buffer.lookup_transform("eye", "tag0")


def test_ignored_frames_are_not_kept():
    buffer = TransformBuffer()
    buffer.add(Transform("odom", "target_1", (1, 0, 0), (0, 0, 0, 1)))
    buffer.ignore_frames(lambda child: child.startswith("target_"))
    for child in ("/target_2", "base"):
        buffer.add(Transform("odom", child, (1, 0, 0), (0, 0, 0, 1)))
    assert buffer.lookup_transform("odom", "base")[0, 3] == 1
    for child in ("target_1", "target_2"):
        with pytest.raises(LookupError):
            buffer.lookup_transform("odom", child)
