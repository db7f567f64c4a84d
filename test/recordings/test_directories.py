import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from rgbt_tracker_ros.cameras.decoding.palettes import DecoderState
from rgbt_tracker_ros.core.errors import InputError
from rgbt_tracker_ros.recordings import Benchmark, find_sequences, open_recording
from rgbt_tracker_ros.recordings.recording import decode_to_array


def write_images(directory, names, dtype=np.uint8):
    """Write uniform images with the values 0, 10, 20 and so on."""
    directory.mkdir(parents=True, exist_ok=True)
    for index, name in enumerate(names):
        cv2.imwrite(str(directory / name), np.full((16, 16), 10 * index, dtype))


def get_first_pixels(images):
    return [int(image.flat[0]) for image in images]


def test_images_are_read_in_natural_order_without_hidden_files(decode_images, tmp_path):
    write_images(tmp_path, ["1.jpg", "2.jpg", "10.JPG"])
    (tmp_path / "._1.jpg").write_bytes(b"junk")
    assert get_first_pixels(decode_images(open_recording(tmp_path), "rgb")) == [0, 10, 20]


def test_stamps_are_parsed_from_file_names(tmp_path):
    write_images(tmp_path / "rgb", ["1700000000.25.png", "1700000000.5.png", "1700000001.0.png"])
    write_images(tmp_path / "thermal", ["1700000000300000001.png"])
    stamps = [(item.camera, item.stamp_ns - 1_700_000_000_000_000_000) for _, item in open_recording(tmp_path)]
    assert stamps == [("rgb", 250_000_000), ("thermal", 300_000_001), ("rgb", 500_000_000), ("rgb", 1_000_000_000)]


def test_single_directory_of_16_bit_images_is_thermal(decode_images, tmp_path):
    write_images(tmp_path, ["a.tiff", "b.png"], np.uint16)
    recording = open_recording(tmp_path)
    assert recording.reference == "thermal"
    assert [image.dtype for image in decode_images(recording)] == [np.uint16] * 2


def test_cameras_in_one_directory_are_identified_by_file_name(decode_images, tmp_path):
    write_images(tmp_path, ["1v.png", "1i.png", "2v.png", "2i.png"])
    recording = open_recording(tmp_path)
    assert (
        get_first_pixels(decode_images(recording, "rgb")),
        get_first_pixels(decode_images(recording, "thermal")),
    ) == ([0, 20], [10, 30])


@pytest.mark.parametrize(
    ("directories", "frame", "benchmark", "box", "second"),
    [
        (("v", "i"), "00001v.png", Benchmark.GTOT, [1, 2, 4, 4], [2, 3, 4, 4]),
        (("visible", "infrared"), "00001v.jpg", Benchmark.RGBT234, [1, 2, 5, 6], [2, 3, 6, 7]),
        (("visible", "infrared"), "v000.jpg", Benchmark.LASHER, [9, 9, 9, 9], None),
    ],
)
def test_benchmark_is_detected_from_its_layout(tmp_path_factory, directories, frame, benchmark, box, second):
    root = tmp_path_factory.mktemp("set")
    for directory, row in zip(directories, ("1 2 5 6", "2 3 6 7"), strict=True):
        write_images(root / directory, [frame])
        (root / (f"groundTruth_{directory}.txt" if benchmark is Benchmark.GTOT else f"{directory}.txt")).write_text(row)
    (root / "init.txt").write_text("9,9,9,9")
    truth = open_recording(root).ground_truth
    assert (truth.benchmark, truth.boxes[0].tolist()) == (benchmark, box)
    assert (None if truth.second_camera_boxes is None else truth.second_camera_boxes[0].tolist()) == second
    assert open_recording(root, reference="thermal").ground_truth.boxes[0].tolist() == (second or box)


def test_attributes_are_read_from_tag_files_and_toolkit_lists(sequence, tmp_path):
    directory = shutil.copytree(sequence, tmp_path / "set" / "walk")
    (directory / "occlusion.tag").write_text("0\r\n" * 17 + "1\r\n" * 3)
    (tmp_path / "attr_txt").mkdir()
    for name, text in {"SequencesName": "other\nwalk\n", "BC": "1\n0\n", "TC": "0\n1\n"}.items():
        (tmp_path / "attr_txt" / f"{name}.txt").write_text(text)
    counts = {name: flags.sum() for name, flags in open_recording(directory).ground_truth.attributes.items()}
    assert counts == {"occlusion": 3, "TC": 20}
    (tmp_path / "set" / "AttriSeqsTxt").mkdir()
    (tmp_path / "set" / "AttriSeqsTxt" / "walk.txt").write_text("0,1" + ",0" * 16 + ",1")
    assert set(open_recording(directory).ground_truth.attributes) == {"occlusion", "PO", "ARC"}


def test_frame_count_mismatch_reports_both_counts(tmp_path):
    write_images(tmp_path / "rgb", ["1.png", "2.png", "3.png"])
    write_images(tmp_path / "ir", ["1.png", "2.png"])
    with pytest.raises(InputError, match=r"has 3 frames, but .* has 2"):
        open_recording(tmp_path)
    assert open_recording(tmp_path, thermal="none").cameras == ("rgb",)


def test_sequence_search_includes_incomplete_sequences(tmp_path):
    for name in ("test/s10/visible", "test/s2/img", "train/thermal_crossover/v"):
        write_images(tmp_path / name, ["1.png"])
    (tmp_path / "test/empty/visible").mkdir(parents=True)
    (tmp_path / "notes").mkdir()
    write_images(tmp_path, ["overview.png"])
    actual = [Path(entry).name for entry in find_sequences(str(tmp_path))]
    assert actual == ["empty", "s2", "s10", "thermal_crossover"]


def test_every_real_sequence_opens_with_a_label_for_each_frame(data):
    groups = [data / group for group in ("paired", "rgb", "thermal")]
    actual = [entry for group in groups for entry in find_sequences(str(group))]
    assert actual
    assert set(actual) == {str(path) for group in groups for path in group.iterdir() if path.is_dir()}
    for location in actual:
        recording = open_recording(location)
        group = Path(location).parent.name
        assert recording.cameras == (("rgb", "thermal") if group == "paired" else (group,))
        assert len(recording.ground_truth.boxes) == recording.frame_count


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_images_are_rotated_by_their_exif_orientation(decode_images, tmp_path, suffix):
    image = cv2.resize(np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8), (48, 32))
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        Image.fromarray(image).save(tmp_path / f"{orientation}.{suffix}", exif=exif)
    for orientation, actual in enumerate(decode_images(open_recording(tmp_path)), 1):
        # OpenCV has an independent implementation of EXIF orientation for JPEG.
        path = tmp_path / f"{orientation}.{suffix}"
        expected = (
            cv2.imread(str(path)) if suffix == "jpg" else np.array(ImageOps.exif_transpose(Image.open(path)))[..., ::-1]
        )
        assert actual.shape == expected.shape
        assert np.abs(actual - expected.astype(int)).mean() < 2


@pytest.mark.parametrize(
    ("rgb", "thermal", "pairs"),
    [
        ([0, 1, 2, 3, 4, 6], [0, 2, 3, 4, 5, 6], [(0, 0), (2, 2), (3, 3), (4, 4), (6, 6)]),
        ([1, 2, 3, 4, 5], [1, 2, 5], [(1, 1), (2, 2), (5, 5)]),
        ([0, 1, 2, 3, 4, 5, 6], [0, 3, 6], [(0, 0), (3, 3), (6, 6)]),
        ([0, 1, 2, 3, 4], [1, 2, 3, 4], [(1, 1), (2, 2), (3, 3), (4, 4)]),
        ([2, 3, 4], [1, 2, 3], [(2, 1), (3, 2), (4, 3)]),
        ([2, 3, 6], [1, 2, 5], [(2, 1), (3, 2), (6, 5)]),
        ([1, 2, 4], [11, 13, 14], [(1, 11), (2, 13), (4, 14)]),
    ],
)
def test_images_are_paired_by_number_if_the_cameras_share_a_counter(tmp_path, rgb, thermal, pairs):
    for camera, numbers in (("rgb", rgb), ("thermal", thermal)):
        (tmp_path / camera).mkdir()
        for number in numbers:
            cv2.imwrite(str(tmp_path / camera / f"cam{len(camera)}_{number}.png"), np.full((8, 8), number, np.uint8))
    images_by_time = {}
    for time, item in open_recording(tmp_path):
        images_by_time.setdefault(time, []).append(decode_to_array(item, DecoderState()).flat[0])
    assert [tuple(entry) for entry in images_by_time.values() if len(entry) == 2] == pairs


def test_attribute_file_that_is_not_utf8_gives_a_warning(tmp_path, caplog):
    write_images(tmp_path, ["1.png"])
    (tmp_path / "groundtruth.txt").write_text("1,2,3,4")
    (tmp_path / "attributes.txt").write_text("obscurité, rain", encoding="cp1252")
    assert "rain" in open_recording(tmp_path).ground_truth.attributes
    assert "attributes.txt is not UTF-8" in caplog.text
