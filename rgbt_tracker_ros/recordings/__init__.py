"""Bags, image directories, videos and synthetic scenes, as streams of `Pipeline` inputs with ground truth."""

from .ground_truth import Benchmark, GroundTruth
from .recording import RecordedMessage, Recording, RecordingOptions
from .sources import find_sequences, open_recording, open_recording_from_options

__all__ = [
    "Benchmark",
    "GroundTruth",
    "RecordedMessage",
    "Recording",
    "RecordingOptions",
    "find_sequences",
    "open_recording",
    "open_recording_from_options",
]
