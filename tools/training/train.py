"""Remake the networks' weights from a seed. docs/network.md describes the data and the training.

pip install --group training && python tools/training/train.py
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from backgrounds import photos
from batches import Batches
from clips import CURRENT, ClipMaker
from embedder import HEIGHT, WIDTH, create_embedder
from export import EMPTY_TEMPLATE, InferenceGraph, export_embedder, export_refiner
from fit import fit
from hard_clips import HardClipMaker
from make_clips import make_clips

ROOT = Path(__file__).resolve().parents[2]
WEIGHTS = ROOT / "rgbt_tracker_ros/tracking/weights"
REFERENCE = ROOT / "test/tracking/network_reference.npz"


@torch.no_grad()
def save_networks(refiner, embedder, crops, weights_directory, reference_path):
    """Write both ONNX files, and PyTorch's outputs for `crops` of a first, a recent and a current view."""
    (weights_directory / "refiner.onnx").write_bytes(export_refiner(refiner))
    (weights_directory / "embedder.onnx").write_bytes(export_embedder(embedder))
    graph = InferenceGraph(refiner).eval()
    crops = crops.half()
    empty = EMPTY_TEMPLATE.expand(crops.shape[1], -1, -1)
    edges, verdicts, _ = graph(
        crops[CURRENT].float(), *(graph(view.float(), empty, empty)[2] for view in crops[:CURRENT])
    )
    images = torch.nn.functional.interpolate(255 * (crops[CURRENT].float() + 0.5), (HEIGHT, WIDTH)).clamp(0, 255).byte()
    embeddings = embedder(images.float())
    np.savez_compressed(
        reference_path, crops=crops, edges=edges, verdicts=verdicts, images=images, embeddings=embeddings
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--clips", type=int, default=36000, help="each takes 104 kB of temporary disk space")
    parser.add_argument("--steps", type=int, default=27000, help="of the first stage; the other two share as many")
    parser.add_argument("--weights", type=Path, default=WEIGHTS, help="the directory of the ONNX files")
    parser.add_argument("--reference", type=Path, default=REFERENCE)
    options = parser.parse_args()
    embedder = create_embedder(photos(), options.seed)
    with tempfile.TemporaryDirectory() as name:
        clip_directory = Path(name)
        make_clips(clip_directory, options.clips, ClipMaker(options.seed))
        network = fit(clip_directory, options.steps, options.seed)
        network = fit(clip_directory, options.steps // 3, options.seed + 1, network)
        make_clips(clip_directory, options.clips * 3 // 4, HardClipMaker(options.seed + 2))
        network = fit(clip_directory, options.steps * 2 // 3, options.seed + 2, network)
        crops = Batches(clip_directory, 0).draw(3).planes[: CURRENT + 1]
        save_networks(network, embedder, crops, options.weights, options.reference)


if __name__ == "__main__":
    main()
