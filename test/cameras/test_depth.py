import numpy as np
import pytest
from encoders import DEPTH_ENCODERS, encode_compressed_depth

from rgbt_tracker_ros.cameras.decoding.depth import DepthImage, decode_depth_meters
from rgbt_tracker_ros.cameras.image import CompressedPayload, RawPayload
from rgbt_tracker_ros.core.errors import InputError


def create_depths(seed=0):
    random = np.random.default_rng(seed)
    values = random.uniform(0.3, 9, (24, 31)).astype(np.float32)
    values[random.random(values.shape) < 0.3] = np.nan
    return values


@pytest.mark.parametrize("form", DEPTH_ENCODERS)
@pytest.mark.parametrize("seed", range(3))
def test_every_format_decodes_to_meters_with_nan_for_holes(form, seed):
    decoded = decode_depth_meters(DepthImage(1, DEPTH_ENCODERS[form](create_depths(seed))))
    np.testing.assert_allclose(decoded[:, :], create_depths(seed), atol=0.009 if "32FC1;" in form else 0.001)
    assert np.array_equal(decoded[3:20:4, 5:9], decoded[:, :][3:20:4, 5:9], equal_nan=True)


def test_zero_negative_infinite_and_saturated_values_are_holes():
    assert np.isnan(
        decode_depth_meters(DepthImage(1, np.array([[0, -1, np.inf, -np.inf, np.nan, 3e38]], "f4")))[:, :]
    ).all()
    assert np.isnan(decode_depth_meters(DepthImage(1, np.array([[0, 65535]], "u2")))[:, :]).all()


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (np.zeros((4, 4), np.uint8), "not depth"),
        (RawPayload("rgb8", 2, 2, 6, bytes(12)), "not depth"),
        (RawPayload("16UC1", 4, 4, 8, bytes(9)), "9 bytes"),
        (CompressedPayload("16UC1; compressedDepth png", bytes(5)), "too few"),
        (CompressedPayload("16UC1; compressedDepth png", bytes(50)), "not a readable"),
        (CompressedPayload("16UC1; compressedDepth rvl", bytes(12) + b"\xff" * 40), "limit"),
    ],
)
def test_rejects_an_invalid_depth_payload_with_the_cause(payload, cause):
    with pytest.raises(InputError, match=cause):
        decode_depth_meters(DepthImage(1, payload))


def test_corrupt_rvl_is_rejected_or_keeps_its_size():
    payload, random, rejected_count = (
        encode_compressed_depth(create_depths(), "16UC1", "rvl"),
        np.random.default_rng(0),
        0,
    )
    for _ in range(200):
        data = bytearray(payload.data[: random.choice([random.integers(21, len(payload.data)), len(payload.data)])])
        data[random.integers(20, len(data))] = random.integers(256)
        try:
            assert decode_depth_meters(DepthImage(1, CompressedPayload(payload.format, data))).shape == (24, 31)
        except InputError:
            rejected_count += 1
    assert 80 < rejected_count < 200
