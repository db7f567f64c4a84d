import pytest

from rgbt_tracker_ros.cameras.decoding.palettes import DecoderState
from rgbt_tracker_ros.cameras.image import CameraImage
from rgbt_tracker_ros.recordings.bags.bag_file import get_ros2_typestore
from rgbt_tracker_ros.recordings.recording import decode_to_array


@pytest.fixture
def write_messages(tmp_path):
    """A function that writes (log time, topic, message) entries to a bag. A message of bytes is written unchanged."""
    rosbag2 = pytest.importorskip("rosbags.rosbag2")
    typestore = get_ros2_typestore()

    def write_messages(entries, name="bag", storage="MCAP", compression="NONE"):
        writer = rosbag2.Writer(tmp_path / name, version=9, storage_plugin=rosbag2.StoragePlugin[storage])
        writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
        connections = {}
        with writer:
            for time_ns, topic, message in entries:
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=typestore)
                data = message if isinstance(message, bytes) else typestore.serialize_cdr(message, message.__msgtype__)
                writer.write(connections[topic], time_ns, data)
        return tmp_path / name

    return write_messages


@pytest.fixture
def decode_images():
    """A function that returns the pixels of each image of a recording, or of one of its cameras."""

    def decode_images(recording, camera=None):
        images = (item for _, item in recording if isinstance(item, CameraImage))
        return [decode_to_array(image, DecoderState()) for image in images if camera in (None, image.camera)]

    return decode_images
