"""The node's subscriptions in this process, so that a test decides when they are read."""

import time

import pytest
from bench import SyntheticCameras, rclpy
from rclpy.parameter import Parameter
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image, LaserScan
from tf2_msgs.msg import TFMessage

from rgbt_tracker_ros.config.loading import load_settings
from rgbt_tracker_ros.config.schema import Settings
from rgbt_tracker_ros.core.clock import NANOSECONDS_PER_SECOND
from rgbt_tracker_ros.pipeline import Pipeline
from rgbt_tracker_ros.ros.inputs import InputSubscriptions
from rgbt_tracker_ros.ros.interfaces import MESSAGES

PERIOD_NS = NANOSECONDS_PER_SECOND // 30
DELIVERY_DELAY = 0.02
"""Seconds allowed for a message to reach its queue."""
STALL_DURATION = 0.15
"""Seconds. It exceeds `pairing.max_wait`."""


class Subscriber:
    """`InputSubscriptions` and its pipeline, on a node that no executor spins."""

    def __init__(self, bench, simulated, settings):
        self.node = rclpy.create_node(
            "subscriber",
            namespace=bench.namespace,
            cli_args=["--ros-args", "-r", "/clock:=clock", "-r", "/tf:=tf"],
            parameter_overrides=[Parameter("use_sim_time", value=simulated)],
        )
        self.pipeline = Pipeline(settings or Settings(), live=True)
        self.inputs = InputSubscriptions(self.node, self.pipeline, lambda: None)
        self.cameras = SyntheticCameras(bench).create_both_publishers()
        self._clock = bench.node.create_publisher(Clock, "clock", 1)
        bench.wait_until(lambda: self._clock.get_subscription_count() == simulated)

    def publish_clock(self, time_ns):
        self._clock.publish(Clock(clock=MESSAGES.create_time(time_ns)))
        time.sleep(DELIVERY_DELAY)

    def publish_images(self, *cameras, stamp_ns=None):
        return self.cameras.publish_images(*cameras, stamp_ns=stamp_ns, pause=DELIVERY_DELAY)

    def poll(self):
        return self.pipeline.poll(self.inputs.pushed_until_ns)

    def process_messages(self):
        self.inputs.push_messages()
        return self.poll()


@pytest.fixture
def subscribe(bench):
    subscribers = []

    def subscribe(*, simulated, settings=None):
        subscribers.append(Subscriber(bench, simulated, settings))
        return subscribers[-1]

    yield subscribe
    for subscriber in subscribers:
        subscriber.node.destroy_node()


def list_pair_stamps(results):
    return [[image.stamp_ns for image in result.pair.images] for result in results]


def publish_until_incomplete_pair(subscriber):
    """Publish five pairs without spinning an executor between them, then one RGB image. Return its stamp."""
    for stamp_ns in range(NANOSECONDS_PER_SECOND, NANOSECONDS_PER_SECOND + 5 * PERIOD_NS, PERIOD_NS):
        subscriber.publish_clock(stamp_ns)
        if stamp_ns == NANOSECONDS_PER_SECOND:
            spin_node(subscriber)
        subscriber.publish_images(stamp_ns=stamp_ns)
        assert list_pair_stamps(subscriber.process_messages()) == [[stamp_ns, stamp_ns]]
    stamp_ns += PERIOD_NS
    subscriber.publish_clock(stamp_ns)
    subscriber.publish_images("rgb", stamp_ns=stamp_ns)
    return stamp_ns


def spin_node(subscriber):
    executor = rclpy.executors.SingleThreadedExecutor()
    for _ in range(3):
        rclpy.spin_once(subscriber.node, executor=executor, timeout_sec=0)
    executor.shutdown()


def test_pairs_images_although_the_executor_reads_the_simulated_clock_late(subscribe):
    subscriber = subscribe(simulated=True)
    stamp_ns = publish_until_incomplete_pair(subscriber)
    assert not subscriber.process_messages()
    spin_node(subscriber)
    assert not subscriber.process_messages()
    subscriber.publish_images("thermal", stamp_ns=stamp_ns)
    assert list_pair_stamps(subscriber.process_messages()) == [[stamp_ns, stamp_ns]]


def test_time_in_a_queue_does_not_count_as_waiting_while_the_simulation_is_paused(subscribe):
    subscriber = subscribe(simulated=True)
    stamp_ns = publish_until_incomplete_pair(subscriber)
    time.sleep(STALL_DURATION)
    assert not subscriber.process_messages()
    subscriber.publish_images("thermal", stamp_ns=stamp_ns)
    assert list_pair_stamps(subscriber.process_messages()) == [[stamp_ns, stamp_ns]]


def test_the_pairing_timeout_expires_in_simulated_time(subscribe):
    subscriber = subscribe(simulated=True)
    stamp_ns = publish_until_incomplete_pair(subscriber)
    assert not subscriber.process_messages()
    subscriber.publish_clock(stamp_ns + NANOSECONDS_PER_SECOND // 10)
    assert list_pair_stamps(subscriber.process_messages()) == [[stamp_ns, stamp_ns - PERIOD_NS]]


def test_pairs_an_image_that_arrives_while_the_node_is_stalled(subscribe):
    subscriber = subscribe(simulated=True)
    stamp_ns = publish_until_incomplete_pair(subscriber)
    subscriber.inputs.push_messages()
    subscriber.publish_images("thermal", stamp_ns=stamp_ns)
    subscriber.publish_clock(stamp_ns + NANOSECONDS_PER_SECOND // 10)
    assert not subscriber.poll()
    assert list_pair_stamps(subscriber.process_messages()) == [[stamp_ns, stamp_ns]]


def test_subscribes_to_tf_only_while_the_stamps_may_be_early(subscribe, bench):
    subscriber = subscribe(simulated=False)
    cameras = subscriber.cameras
    tf = bench.node.create_publisher(TFMessage, "tf", 10)

    def run_step():
        cameras.publish_images()
        subscriber.process_messages()
        subscriber.inputs.refresh_subscriptions()

    subscriber.inputs.refresh_subscriptions()
    assert not tf.get_subscription_count()
    cameras.clock_error_ns = -NANOSECONDS_PER_SECOND // 2
    bench.wait_until(tf.get_subscription_count, on_poll=run_step)
    for _ in range(5):
        run_step()
        assert tf.get_subscription_count()
    cameras.clock_error_ns = 0
    bench.wait_until(lambda: not tf.get_subscription_count(), on_poll=run_step)


@pytest.mark.parametrize("sensor", ["scan", "depth"])
@pytest.mark.parametrize("field_of_view", [0.0, 1.0])
def test_subscribes_to_tf_for_a_range_sensor_only_if_the_camera_has_intrinsics(subscribe, bench, sensor, field_of_view):
    settings = load_settings("dcf", {"rgb.field_of_view": field_of_view})
    subscriber = subscribe(simulated=False, settings=settings)
    inputs = subscriber.inputs
    tf = bench.node.create_publisher(TFMessage, "tf", 10)
    if sensor == "scan":
        message = LaserScan(ranges=[2.0, 2.0], angle_increment=0.1, range_max=10.0)
    else:
        message = Image(height=1, width=1, encoding="16UC1", step=2, data=[0, 8])
    publisher = bench.node.create_publisher(type(message), getattr(inputs, sensor).topic_name, 1)

    def run_step():
        message.header = MESSAGES.create_header(time.time_ns(), "on_the_base")
        publisher.publish(message)
        subscriber.publish_images("rgb")
        subscriber.process_messages()
        inputs.refresh_subscriptions()

    bench.wait_until(
        lambda: getattr(inputs, sensor).received_count and inputs.images["rgb"].received_count, on_poll=run_step
    )
    for _ in range(3):
        run_step()
    bench.wait_until(lambda: tf.get_subscription_count() == bool(field_of_view), on_poll=run_step)
