import numpy as np
import pytest

from rgbt_tracker_ros.core.errors import InputError
from rgbt_tracker_ros.recordings.labels.reader import read_boxes

BOXES = [[10, 20, 30, 40], [11.5, 21, 30, 41.25]]
FRAME_STAMPS = 1_700_000_000_000_000_000 + np.arange(10) * 33_333_333


@pytest.fixture
def read_text(tmp_path):
    def read_text(text, name="boxes.txt", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_boxes(tmp_path / name, **options)

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        "10,20,30,40\n11.5,21,30,41.25",
        "10\t20\t30\t40\r\n11.5\t21\t30\t41.25\r\n\r\n\r\n",
        "10,20,30,40\r11.5,21,30,41.25\r",
        "  10   20 30 40\n11.5 21 30  41.25 \n",
        "10, 20, 30, 40,\n11.5,\t21,\t30,\t41.25,\n",
        "\ufeff10;20;30;40\n11,5;21;30;41,25\n;;;\n",
        "10,0 20,0 30,0 40,0\n11,5 21,0 30,0 41,25\n",
        "Labels of run 7, 2 people\n\nx,y,w,h\npx,px,px,px\n10,20,30,40\n\n11.5,21,30,41.25\n",
        "Straße 12\n10,20,30,40\n11.5,21,30,41.25".encode("cp1252"),
        "# x y width height\n1e1 2e1 30 40\n# checked\n11.5 21 30 41.25\n",
        '"Height (px)","Width (px)","Y","X","note"\n"40","30","20","10","a, b; c"\n41.25,30,21,11.5\n',
        "xmin,ymin,xmax,ymax\n10,20,40,60\n11.5,21,41.5,62.25\n",
        "cx,cy,w,h\n25,40,30,40\n26.5,41.625,30,41.25\n",
        "10 20 40 20 40 60 10 60\n11.5 62.25 11.5 21 41.5 21 41.5 62.25\n",
        "[10, 20, 30, 40]\n[11.5, 21, 30, 41.25]\n",
    ],
)
def test_delimiters_headers_and_comments_do_not_change_the_boxes(read_text, text):
    assert read_text(text).boxes.tolist() == BOXES


@pytest.mark.parametrize("gap", ["NaN,NaN,NaN,NaN", "nan", "n/a,n/a,n/a,n/a", "#N/A,#N/A,#N/A,#N/A"])
def test_row_of_nan_keeps_its_frame(read_text, gap):
    truth = read_text(f"{gap}\n10,20,30,40\n{gap}\n").to_ground_truth(FRAME_STAMPS[:3])
    assert np.isnan(truth.boxes[[0, 2]]).all()
    assert (truth.get_first_label()[0], list(truth.get_first_label()[1])) == (FRAME_STAMPS[1], BOXES[0])


def test_gtot_rows_are_parsed_as_corners(read_text):
    assert read_text("10 20 40 60\n", "groundTruth_i.txt").boxes.tolist() == BOXES[:1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "contains no boxes"),
        ("10,20,30,40\n10,20,30\n", "line 2: 3 values"),
        ("10,2O,30,40\n10,20,30,40\n", "line 1: '2O'"),
        ("#DIV/0!,20,30,40\n10,20,30,40\n", "line 1: '#DIV/0!'"),
        ("10,,30,40\n", "part of the box"),
        ("10,20,30,inf\n", "'inf'"),
        ("1,201\t20\t30\t40\n", "thousands separator"),
        ("1.201;20,5;30;40\n", "thousands separator"),
        ("1,10,20,30,40\n", "add a header"),
        ("1,1,199,108,17,45,1,1\n", "not the corners"),
        ("stamp,x,y,width\n1.5,10,20,30\n", "needs columns"),
        ("stamp,x,y,w,h\n1.7E+09,1,2,3,4\n1.7E+09,1,2,3,4\n", "rounded"),
        ("10,20,30,40".encode("utf-16"), "UTF-8"),
    ],
)
def test_invalid_file_is_rejected_with_the_cause(read_text, text, cause):
    with pytest.raises(InputError, match=cause):
        read_text(text)


def test_row_count_mismatch_reports_both_counts(read_text):
    with pytest.raises(InputError, match="has 2 labels, but there are 10 frames"):
        read_text("10,20,30,40\n" * 2).to_ground_truth(FRAME_STAMPS)


@pytest.mark.parametrize(
    "text",
    [
        "stamp,x,y,width,height\n1700000000.233333331,11.5,21,30,41.25\n1700000000.066666666,10,20,30,40\n",
        "stamp,x,y,width,height\n1700000000066666666,10,20,30,40\n1700000000233333331,11.5,21,30,41.25\n",
        "time [s];x;y;w;h\n1700000000,06667;10;20;30;40\n1700000000,23333;11,5;21;30;41,25\n",
        "frame,x,y,width,height\n2,10,20,30,40\n7,11.5,21,30,41.25\n",
        "3,1,10,20,30,40,1,1,1.0\n3,2,1,2,3,4,1,1,1.0\n8,1,11.5,21,30,41.25,1,1,1.0\n",
    ],
)
def test_keyed_labels_are_matched_to_their_frames(read_text, text):
    truth = read_text(text).to_ground_truth(FRAME_STAMPS)
    assert (truth.stamps_ns.tolist(), truth.boxes.tolist()) == (FRAME_STAMPS[[2, 7]].tolist(), BOXES)


def test_label_on_another_clock_is_rejected(read_text):
    with pytest.raises(InputError, match=r"label at 0\.500000000 s.*from 1700000000\.0"):
        read_text("stamp,x,y,w,h\n0.5,1,2,3,4\n").to_ground_truth(FRAME_STAMPS)


def test_target_is_selected_by_id(read_text):
    text = "frame,id,x,y,w,h\n0,1,1,2,3,4\n0,2,10,20,30,40\n"
    assert read_text(text, target_id="2").boxes.tolist() == BOXES[:1]
    with pytest.raises(InputError, match="no target with id 3; it has 1, 2"):
        read_text(text, target_id="3")


@pytest.mark.slow
def test_random_boxes_round_trip_in_every_dialect(read_text):
    random = np.random.default_rng(0)
    for _ in range(300):
        boxes = random.uniform([-50, -50, 1, 1], 2000, (random.integers(1, 8), 4)).round(random.integers(0, 3))
        boxes[random.random(len(boxes)) < 0.2] = np.nan
        delimiter = random.choice([",", ", ", ";", "\t", " ", "   "])
        lines = [delimiter.join(map(str, box)) for box in boxes]
        if delimiter in ";\t" and random.random() < 0.5:
            lines = [line.replace(".", ",") for line in lines]
        title_lines = [line for line in ("Sequence 12", "", delimiter.join("xywh")) if random.random() < 0.4]
        text = random.choice(["\n", "\r\n"]).join(title_lines + lines + [""] * random.integers(4))
        np.testing.assert_array_equal(read_text(random.choice(["", "\ufeff"]) + text).boxes, boxes, text)


@pytest.mark.slow
def test_corrupt_file_raises_only_input_errors(read_text):
    random = np.random.default_rng(1)
    outcomes = set()
    valid_files = [
        b"10,20,30,40\n11.5,21,30,41\n",
        b"frame,stamp,id,x,y,w,h\n0,1.5,1,1,2,3,4\n",
        b"1,1,1,2,3,4,1,1,1\n",
    ]
    insertions = [*(bytes([byte]) for byte in b',;\t \n"#-.e09\0\xff'), b"nan", b"1e999", b"9" * 30, b""]
    for _ in range(1500):
        text = valid_files[random.integers(3)]
        for _ in range(random.integers(1, 5)):
            index = random.integers(len(text))
            text = text[:index] + insertions[random.integers(len(insertions))] + text[index + random.integers(3) :]
        try:
            outcomes.add(read_text(text).boxes.shape[1])
        except InputError as error:
            assert "boxes.txt" in str(error), text
            outcomes.add(None)
    assert outcomes == {4, None}


@pytest.mark.parametrize(("cells", "frames"), [(("3", "4.0"), [3, 4]), (("a.png", "b.png"), None)])
def test_frame_numbers_beside_stamps_are_kept_and_file_names_are_not(tmp_path, cells, frames):
    (tmp_path / "a.csv").write_text("frame,stamp,x,y,w,h\n{},7.0,1,2,3,4\n{},7.5,1,2,3,4\n".format(*cells))
    actual = read_boxes(tmp_path / "a.csv").frames
    assert (actual if actual is None else actual.tolist()) == frames
