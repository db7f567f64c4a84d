import json
import shutil

import cv2
import numpy as np
import pytest

from rgbt_tracker_ros.core.errors import InputError
from rgbt_tracker_ros.evaluation.result_files import match_results, read_ground_truth
from rgbt_tracker_ros.recordings import RecordingOptions, open_recording
from rgbt_tracker_ros.recordings.atomic_output import validate_output_path
from rgbt_tracker_ros.recordings.labels.reader import read_boxes

BOXES = np.array([[10 + 3 * frame, 20 + frame, 12, 25] for frame in range(20)], float)
NO_BOX = [np.nan] * 4


def write_rows(path, rows, delimiter=","):
    path.write_text("".join(delimiter.join(map(str, row)) + "\n" for row in rows))
    return path


def create_mot_rows(numbers, boxes=BOXES, tail=(1, 1, 1.0)):
    return [(number, 1, *box, *tail) for number, box in zip(numbers, boxes, strict=False)]


def write_images(root, numbers=range(1, 21), camera="rgb"):
    (root / camera).mkdir()
    for number in numbers:
        cv2.imwrite(str(root / camera / f"{number:06d}.png"), np.zeros((80, 100), np.uint8))
    return root


def test_mot_labels_omit_ignored_rows_but_results_keep_a_confidence_of_zero(tmp_path):
    path = write_rows(
        tmp_path / "a.txt",
        [(1, 7, 1, 2, 3, 4, 0, 1, 1), *create_mot_rows([1, 2]), *create_mot_rows([3], tail=(0, 1, 0))],
    )
    assert read_boxes(path).frames.tolist() == [0, 1]
    assert read_boxes(path, "1", are_labels=False).frames.tolist() == [0, 1, 2]
    with pytest.raises(InputError, match="seventh column"):
        read_boxes(write_rows(path, create_mot_rows([1], tail=(0, 1, 1))))


@pytest.mark.parametrize(
    "header",
    [
        "frame id bb_left bb_top bb_width bb_height conf x y z",
        "frame_id track_id x y w h not_ignored a b c",
        "frame id left top width height conf x y z",
        "frame id x y w h conf class visibility",
    ],
)
def test_mot_header_does_not_change_the_boxes(tmp_path, header):
    box_file = read_boxes(
        write_rows(tmp_path / "a.csv", [header.split(), *create_mot_rows([1, 2], tail=(1, -1, -1, -1))])
    )
    assert (box_file.frames.tolist(), box_file.boxes.tolist()) == ([0, 1], BOXES[:2].tolist())


@pytest.mark.parametrize(
    ("files", "numbers", "frames", "warning"),
    [
        (range(1, 21), [3, 4], [2, 3], ""),
        (range(20), [0, 4], [0, 4], ""),
        (range(20), [3, 20], [2, 19], ""),
        (range(20), [3, 4], [2, 3], "If CVAT wrote it, add 1"),
        (range(101, 121), [103, 104], [2, 3], ""),
        ([1, 2, 3, 6, 7, 8], [2, 4, 6], [1, 3], ""),
    ],
)
def test_mot_frames_are_matched_to_file_numbers(tmp_path, caplog, files, numbers, frames, warning):
    write_rows(write_images(tmp_path, files) / "gt.txt", create_mot_rows(numbers))
    assert open_recording(tmp_path).ground_truth.frames.tolist() == frames
    assert warning in caplog.text
    assert bool(warning) == bool(caplog.text)


def test_dense_labels_are_matched_to_a_directory_with_deleted_images(tmp_path):
    write_rows(write_images(tmp_path, [1, 2, 5]) / "groundtruth.txt", BOXES[:5])
    assert open_recording(tmp_path).ground_truth.boxes.tolist() == BOXES[[0, 1, 4]].tolist()


def test_vot_has_codes_rectangles_polygons_and_masks(tmp_path):
    (path := tmp_path / "a.txt").write_text("1\n10,20,30,40\n0\n10,20,40,20,25,60\nm10,20,4,3,1,2,2,2,5\n2\n")
    box_file = read_boxes(path)
    expected = [NO_BOX, [10, 20, 30, 40], NO_BOX, [10, 20, 30, 40], [11, 20, 2, 2], NO_BOX]
    np.testing.assert_array_equal(box_file.boxes, expected)
    assert box_file.initialization_mask.tolist() == [True] + [False] * 5


def test_anti_uav_json_is_detected_and_marks_an_absent_target(tmp_path):
    write_images(tmp_path, range(3), "infrared")
    (tmp_path / "infrared.json").write_text(json.dumps({"exist": [1, 0, 1], "gt_rect": [[1, 2, 3, 4], [], []]}))
    (tmp_path / "visible.json").write_text(json.dumps({"exist": [1] * 3, "gt_rect": [[9, 9, 9, 9]] * 3}))
    np.testing.assert_array_equal(open_recording(tmp_path).ground_truth.boxes, [[1, 2, 3, 4], [0] * 4, NO_BOX])


def test_vtuav_labels_every_tenth_frame_of_each_camera(tmp_path):
    for camera, first_number in (("rgb", 0), ("ir", 5)):
        write_rows(write_images(tmp_path, range(12), camera) / f"{camera}.txt", BOXES[first_number::10], " ")
    truth = open_recording(tmp_path, reference="thermal").ground_truth
    assert (truth.frames.tolist(), truth.boxes.tolist()) == ([0, 10], BOXES[5::10].tolist())
    with pytest.raises(InputError, match="--truth-format vtuav"):
        open_recording(tmp_path, truth=shutil.copy(tmp_path / "rgb.txt", tmp_path / "mine.txt")).require_ground_truth()


def test_corners_without_a_gtot_file_name_require_a_format(tmp_path):
    corners = np.c_[BOXES[:, :2], BOXES[:, :2] + BOXES[:, 2:]]
    path = write_rows(tmp_path / "a.txt", corners)
    with pytest.raises(InputError, match=r"fits two formats.*--truth-format gtot"):
        read_boxes(path)
    assert read_boxes(path, label_format="gtot").boxes.tolist() == BOXES.tolist()
    assert read_boxes(path, label_format="plain").boxes.tolist() == corners.tolist()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"0.1,0.2,0.3,0.4\n", "fractions of the image"),
        (b"400,300,50,60\n", "outside the 100x80 image; are they for another resolution"),
        (b"70,50,90,75\n", "fits two formats"),
        (b"10,20,30,40\xa0\n", "not UTF-8"),
        (b'{"images": [], "annotations": []}', "is JSON, but not Anti-UAV's"),
        (b'{"gt_rect": [[1, 2, 3]]}', "not four numbers"),
        (b'{"gt_rect": [[1, 2, 3, 4]], "exist": []}', "as many entries"),
        (b'{"gt_rect": [[1, 2', "not valid JSON"),
        (b"x,y,w,h,status\n1,2,3,4,TRACKING\n1,2,3,4,COSTING\n", "line 3: the status 'COSTING'"),
        (b"m1,2,3,4,100,100\n", "not a VOT mask"),
    ],
)
def test_invalid_boxes_are_rejected_with_the_cause(tmp_path, text, cause):
    (write_images(tmp_path, [1]) / "groundtruth.txt").write_bytes(text)
    with pytest.raises(InputError, match=cause):
        open_recording(tmp_path).require_ground_truth()


def test_eight_column_mot_is_not_parsed_as_corners(tmp_path):
    path = write_rows(tmp_path / "a.txt", create_mot_rows(range(1, 21), tail=(1, 1)))
    assert read_boxes(path).boxes.tolist() == BOXES.tolist()
    edge_corners = [(0, y, 12, y, 12, y + 25, 0, y + 25) for y in (20, 21)]
    assert read_boxes(write_rows(path, edge_corners)).boxes.tolist() == [[0, 20, 12, 25], [0, 21, 12, 25]]


def test_labels_that_mention_the_program_are_still_labels(tmp_path):
    path = write_rows(write_images(tmp_path) / "gt.txt", [["# drawn on frames from rgbt-tracker export"], *BOXES])
    assert open_recording(tmp_path).ground_truth.boxes.tolist() == BOXES.tolist()
    with pytest.raises(InputError, match="will not be overwritten"):
        validate_output_path(path, ())


@pytest.mark.parametrize(("first_number", "is_warned"), [(2, False), (5, True)])
def test_offset_file_numbers_give_a_warning(tmp_path, caplog, first_number, is_warned):
    open_recording(write_images(write_images(tmp_path, range(10)), range(first_number, first_number + 10), "thermal"))
    assert ("paired by position" in caplog.text) == is_warned


def test_one_based_frame_column_is_detected_against_mot(tmp_path, caplog):
    mot_file = write_rows(tmp_path / "a.txt", create_mot_rows(range(1, 21)))
    csv_file = write_rows(
        tmp_path / "b.csv", [["frame", "id", "x", "y", "w", "h"], *create_mot_rows(range(1, 21), tail=())]
    )
    assert (
        match_results(read_boxes(csv_file), read_ground_truth(RecordingOptions(str(mot_file))))[0].tolist()
        == BOXES.tolist()
    )
    match_results(read_boxes(mot_file), read_ground_truth(RecordingOptions(str(csv_file))))
    assert "must count from 0" in caplog.text


def test_error_recommends_no_format_for_five_columns(tmp_path):
    with pytest.raises(InputError, match=r"5 values fit no format; add a header such as [a-z,]+$"):
        read_boxes(write_rows(tmp_path / "a.txt", [(1, 10, 20, 12, 25)]))


def test_mask_is_parsed_as_its_bounding_box(tmp_path):
    masks = np.random.default_rng(0).random((200, 4, 5)) < np.linspace(0.03, 0.5, 200)[:, None, None]
    masks = masks[masks.any((1, 2))]
    lines = []
    for mask in masks:
        edges = np.flatnonzero(np.diff(mask.ravel(), prepend=False, append=False))
        lines.append("m7,9,5,4," + ",".join(map(str, np.diff(edges, prepend=0))))
    (tmp_path / "masks.txt").write_text("\n".join(lines))
    expected = [np.add(cv2.boundingRect(mask.astype(np.uint8)), (7, 9, 0, 0)) for mask in masks]
    assert np.array_equal(read_boxes(tmp_path / "masks.txt").boxes, expected)
