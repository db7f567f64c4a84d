"""Runs an ONNX graph on one thread: in ONNX Runtime, or in OpenCV on a Python for which that has no build."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import cv2
import numpy as np

from .compiled import Float32Array


def create_session(model: bytes) -> Any:
    """Return an ONNX Runtime session of the serialised `model`, on one thread of the CPU."""
    # By default the library uploads usage data and stores a device identifier. It reads this variable when it starts.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


class OnnxRuntimeGraph:
    """A graph in ONNX Runtime. Several threads may share it."""

    def __init__(self, model: bytes, output_names: Sequence[str]) -> None:
        self._session = create_session(model)
        self._output_names = list(output_names)

    def compute_outputs(self, **inputs: Float32Array) -> list[Float32Array]:
        """Return the outputs for the named `inputs`."""
        return list(self._session.run(self._output_names, inputs))


class OpenCvGraph:
    """A graph in `cv2.dnn`. Several threads may share it."""

    def __init__(self, model: bytes, output_names: Sequence[str]) -> None:
        self._net = cv2.dnn.readNetFromONNX(np.frombuffer(model, np.uint8))
        self._output_names = list(output_names)
        self._lock = threading.Lock()

    def compute_outputs(self, **inputs: Float32Array) -> list[Float32Array]:
        """Return the outputs for the named `inputs`."""
        with self._lock:
            for name, values in inputs.items():
                self._net.setInput(values, name)
            return [output.copy() for output in self._net.forward(self._output_names)]


def load_graph(model: bytes, output_names: Sequence[str]) -> OnnxRuntimeGraph | OpenCvGraph:
    """Load the serialised `model`. Raises `ImportError` if no installed runtime can run it."""
    if find_spec("onnxruntime"):
        return OnnxRuntimeGraph(model, output_names)
    if int(cv2.__version__.split(".")[0]) >= 5:
        return OpenCvGraph(model, output_names)
    raise ImportError(
        f"the network needs ONNX Runtime or OpenCV 5, and only OpenCV {cv2.__version__} is installed. "
        "Install onnxruntime with pip: see Install in docs/robot.md.",
        name="onnxruntime",
    )
