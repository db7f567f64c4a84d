"""Writes the networks as the ONNX graphs that the package runs."""

import io

import torch
from embedder import HEIGHT, WIDTH
from network import CELLS, SIDE
from torch import nn

KEY_SIZE = 24
EMPTY_TEMPLATE = torch.zeros(1, CELLS**2, KEY_SIZE + 5)
OUTPUT_NAMES = ["edges", "verdicts", "templates"]


class InferenceGraph(nn.Module):
    """One pass over crops: it matches each with two templates, and also encodes it as a template of its central box."""

    def __init__(self, network):
        super().__init__()
        self.network = network
        self.register_buffer("central_box", torch.tensor([[-0.5, -0.5, 0.5, 0.5]]))

    def forward(self, crops, first, recent):
        network = self.network
        features, keys, foreground = network.encode(crops)
        matches = [network.match(keys, each[..., :KEY_SIZE], each[..., KEY_SIZE:]) for each in (first, recent)]
        _, edges, verdicts = network.head(features, *matches)
        return edges, verdicts, torch.cat([keys, network.values(foreground, self.central_box)], 2)


def export_refiner(network):
    """Return `network` as a serialised ONNX model."""
    template = EMPTY_TEMPLATE.repeat(2, 1, 1)
    inputs = {"crops": torch.zeros(2, 3, SIDE, SIDE), "first": template, "recent": template.clone()}
    return serialise_graph(InferenceGraph(network), inputs, OUTPUT_NAMES)


def export_embedder(embedder):
    """Return `embedder` as a serialised ONNX model."""
    return serialise_graph(embedder, {"crops": torch.zeros(2, 3, HEIGHT, WIDTH)}, ["embeddings"])


def serialise_graph(module, inputs, output_names):
    """Trace `module` on the named `inputs`. The model takes batches of any size."""
    buffer = io.BytesIO()
    torch.onnx.export(
        module.eval(),
        tuple(inputs.values()),
        buffer,
        input_names=list(inputs),
        output_names=output_names,
        dynamic_axes={name: {0: "batch"} for name in [*inputs, *output_names]},
        opset_version=13,
        dynamo=False,
    )
    return buffer.getvalue()
