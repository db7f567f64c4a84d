import functools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest
from staging import follow, walk

from rgbt_tracker_ros.core import onnx_graph
from rgbt_tracker_ros.tracking import network

PYTORCH = dict(np.load(Path(__file__).with_name("network_reference.npz")))
WEIGHTS = Path(network.__file__).with_name("weights")
needs_opencv_5 = pytest.mark.skipif(int(cv2.__version__.split(".")[0]) < 5, reason="the graphs need OpenCV 5's dnn")


@pytest.fixture(params=["OnnxRuntimeGraph", pytest.param("OpenCvGraph", marks=needs_opencv_5)])
def load_graph(request):
    if request.param == "OnnxRuntimeGraph" and not onnx_graph.find_spec("onnxruntime"):
        pytest.skip("ONNX Runtime is not installed")
    return lambda name, *outputs: getattr(onnx_graph, request.param)((WEIGHTS / f"{name}.onnx").read_bytes(), outputs)


def run_refiner(graph, clips):
    """Return the edges and the verdicts for the current view of the reference's `clips`, as one batch."""
    first, recent, current = PYTORCH["crops"][:, clips].astype(np.float32, order="C")
    empty = np.array([network.EMPTY_TEMPLATE] * len(clips))
    first, recent = (graph.compute_outputs(crops=view, first=empty, recent=empty)[2] for view in (first, recent))
    return graph.compute_outputs(crops=current, first=first, recent=recent)[:2]


def test_the_refiner_gives_pytorchs_outputs_in_batches_of_any_size(load_graph):
    graph = load_graph("refiner", "edges", "verdicts", "templates")
    for clips in [1], [0, 1, 2], [2, 0]:
        edges, verdicts = run_refiner(graph, clips)
        assert edges == pytest.approx(PYTORCH["edges"][clips], abs=1e-4)
        assert verdicts == pytest.approx(PYTORCH["verdicts"][clips], abs=1e-3)


def test_the_embedder_gives_pytorchs_outputs(load_graph):
    (embeddings,) = load_graph("embedder", "embeddings").compute_outputs(crops=PYTORCH["images"].astype(np.float32))
    assert embeddings == pytest.approx(PYTORCH["embeddings"], abs=1e-4)


def test_threads_do_not_disturb_each_others_results(load_graph):
    graph = load_graph("refiner", "edges", "verdicts", "templates")

    def compute_edges(clip):
        return run_refiner(graph, [clip])[0].tolist()

    clips = [0, 1, 2] * 10
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(compute_edges, clips)) == list(map(compute_edges, clips))


def test_each_runtime_gives_the_same_boxes(load_graph, monkeypatch):
    expected = [tuple(estimate.box) for estimate in follow("dcf", walk()).estimates]
    monkeypatch.setattr(network, "_load_network", functools.cache(load_graph))
    np.testing.assert_allclose([tuple(each.box) for each in follow("dcf", walk()).estimates], expected, atol=0.1)


def test_the_weights_take_under_two_megabytes():
    assert 0 < sum(file.stat().st_size for file in WEIGHTS.glob("*.onnx")) < 2e6


def test_without_a_runtime_the_error_names_the_package(monkeypatch):
    monkeypatch.setattr(onnx_graph, "find_spec", lambda _: None)
    monkeypatch.setattr(cv2, "__version__", "4.6.0")
    with pytest.raises(ImportError, match="ONNX Runtime or OpenCV 5") as caught:
        onnx_graph.load_graph(b"", [])
    assert caught.value.name == "onnxruntime"


@pytest.mark.slow
def test_onnx_runtimes_telemetry_is_off_before_it_is_imported():
    if not onnx_graph.find_spec("onnxruntime"):
        pytest.skip("ONNX Runtime is not installed")
    program = """
import os, sys
sys.addaudithook(
    lambda event, args: event == "import" and args[0] == "onnxruntime" and print(os.environ["ORT_DISABLE_TELEMETRY"])
)
from rgbt_tracker_ros import create_tracker
create_tracker("dcf")
"""
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).split()[0] == "1"
