"""The CPU time of the Python API and of `rgbt-tracker track`. This module does not need ROS."""

from __future__ import annotations

import io
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import cv2
import numpy as np
from benchmark_sequence import CAMERAS, DEFAULT_SIZE, FRAME_RATE, FULL_HD_SIZE, PERIOD, BenchmarkSequence
from reporting import report_metric
from rosbags.highlevel import AnyReader
from threadpoolctl import threadpool_limits

from rgbt_tracker_ros import Frame, Status, cli, create_tracker
from rgbt_tracker_ros.cameras.image import CameraImage
from rgbt_tracker_ros.config.loading import load_settings
from rgbt_tracker_ros.pipeline import Pipeline

FrameProcessor = Callable[[int], bool]
"""Processes the frame of an index, and returns whether every target is `TRACKING`."""
ImageReader = Callable[[], Iterator[list[Any]]]
"""Yields a recording's pairs of RGB and thermal images."""


def measure_api(trackers: Sequence[str]) -> None:
    """CPU time per frame, by image size, target size and target count."""
    sequences = BenchmarkSequence(), BenchmarkSequence(FULL_HD_SIZE), BenchmarkSequence(FULL_HD_SIZE, 400)
    for name in trackers:
        default, full_hd, large_target, one_target, many_targets = measure_frame_times(
            *(start_tracker(name, sequence) for sequence in sequences),
            *(start_pipeline(name, BenchmarkSequence(target_count=count)) for count in (1, 16)),
        )
        report_metric(f"{name}: one target", default * 1000, "ms")
        report_metric(f"{name}: 16 targets against one, in Pipeline", many_targets / one_target, "×", 10)
        report_metric(f"{name}: 1920x1080 against 640x512", full_hd / default, "×", 1.3)
        report_metric(f"{name}: a 400 px target against 40 px", large_target / full_hd, "×", 2)


def start_tracker(name: str, sequence: BenchmarkSequence) -> FrameProcessor:
    """Start the tracker `name` on the first target of `sequence`, through the Python API."""
    images = [sequence.render_images(index) for index in range(PERIOD)]
    tracker = create_tracker(name)
    tracker.start(Frame(0.0, *images[0]), sequence.get_box(0))
    return lambda index: tracker.update(Frame(index / FRAME_RATE, *images[index % PERIOD])).status is Status.TRACKING


def start_pipeline(name: str, sequence: BenchmarkSequence) -> FrameProcessor:
    """Start a `Pipeline` with the tracker `name` on all targets of `sequence`."""
    images = [sequence.render_images(index) for index in range(PERIOD)]
    create_tracker(name)  # Compiles or loads the tracker's code.
    pipeline = Pipeline(load_settings(name))

    def process_frame(index: int) -> bool:
        stamp_ns = push_images(pipeline, index, images[index % PERIOD])
        (result,) = pipeline.poll(stamp_ns)
        return all(target.estimate.status is Status.TRACKING for target in result.targets)

    process_frame(0)
    for target_index in range(sequence.target_count):
        pipeline.start(sequence.get_box(0, target_index))
    return process_frame


def compute_stamp_ns(frame_index: int) -> int:
    """Return the stamp of frame `frame_index`. It is never 0, which means that an image has no stamp."""
    return (FRAME_RATE + frame_index) * 10**9 // FRAME_RATE


def push_images(pipeline: Pipeline, frame_index: int, images: Sequence[Any]) -> int:
    """Push the RGB and thermal `images` of frame `frame_index` into `pipeline`, and return their stamp."""
    stamp_ns = compute_stamp_ns(frame_index)
    for camera, image in zip(CAMERAS, images, strict=True):
        pipeline.push(CameraImage(camera, stamp_ns, image), stamp_ns)
    return stamp_ns


def measure_frame_times(*processors: FrameProcessor, period_count: int = 3) -> list[float]:
    """Return the mean CPU time (s) per frame of each of `processors`, which alternate for `period_count` periods."""
    cpu_times = np.zeros(len(processors))
    failure_count = 0
    with threadpool_limits(1):
        for first_index in range(1, period_count * PERIOD, PERIOD):
            for column, process_frame in enumerate(processors):
                start_time = time.thread_time()
                failure_count += sum(not process_frame(first_index + offset) for offset in range(PERIOD))
                cpu_times[column] += time.thread_time() - start_time
    if failure_count:
        print(f"  (a target was not tracked in {failure_count} frames of the next measurement)")
    return (cpu_times / (period_count * PERIOD)).tolist()


def measure_track(trackers: Sequence[str]) -> None:
    """CPU time of `track`, excluding imports, against decoding alone plus tracking alone."""
    for size, frame_count in (DEFAULT_SIZE, 200), (FULL_HD_SIZE, 50):
        sequence = BenchmarkSequence(size)
        with tempfile.TemporaryDirectory() as directory:
            for kind, (source, read_images) in _write_recordings(sequence, frame_count, Path(directory)).items():
                for name in trackers:
                    arguments = ["track", *source, "--tracker", name, "--output", f"{directory}/track.csv"]
                    run_command = partial(_run_cli, *arguments, "--box", ",".join(map(str, sequence.get_box(0))))
                    runs = [
                        (_measure_cpu_time(run_command), _measure_baseline(name, sequence, read_images))
                        for _ in range(5)
                    ]
                    command_ms, baseline_ms = np.median(runs, axis=0) / frame_count * 1000
                    metric = f"{name}: {kind}, {sequence} ({command_ms:.2f} against {baseline_ms:.2f} ms)"
                    report_metric(metric, median(command / baseline for command, baseline in runs), "×", 1.2)


def _write_recordings(
    sequence: BenchmarkSequence, frame_count: int, directory: Path
) -> dict[str, tuple[list[str], ImageReader]]:
    """Return, for each kind of recording, the arguments that select it in `track`, and a minimal reader."""
    video_paths = [str(directory / f"{camera}.mp4") for camera in CAMERAS]
    writers = [
        cv2.VideoWriter(path, cv2.VideoWriter_fourcc(*"mp4v"), FRAME_RATE, sequence.size) for path in video_paths
    ]
    image_paths = [
        [directory / "images" / camera / f"{index}.jpg" for camera in CAMERAS] for index in range(frame_count)
    ]
    for index, paths in enumerate(image_paths):
        rgb, _ = sequence.render_images(index)
        for path, writer, image in zip(paths, writers, (rgb, rgb[..., 1]), strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(path), image)
            writer.write(image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2BGR))
    for writer in writers:
        writer.release()
    _run_cli("convert", str(directory / "images"), str(directory / "bag"))

    def read_files() -> Iterator[list[Any]]:
        return ([cv2.imread(str(path), cv2.IMREAD_UNCHANGED) for path in paths] for paths in image_paths)

    def read_videos() -> Iterator[list[Any]]:
        rgb, thermal = map(cv2.VideoCapture, video_paths)
        return ([rgb.read()[1], cv2.cvtColor(thermal.read()[1], cv2.COLOR_BGR2GRAY)] for _ in range(frame_count))

    def read_bag() -> Iterator[list[Any]]:
        with AnyReader([directory / "bag"]) as reader:
            messages = (reader.deserialize(data, connection.msgtype) for connection, _, data in reader.messages())
            images = (message.data.reshape(message.height, message.width, -1).squeeze() for message in messages)
            yield from (sorted(pair, key=np.ndim, reverse=True) for pair in zip(images, images, strict=True))

    return {
        "directory": ([str(directory / "images")], read_files),
        "videos": (["--rgb", video_paths[0], "--thermal", video_paths[1]], read_videos),
        "bag": ([str(directory / "bag")], read_bag),
    }


def _measure_baseline(name: str, sequence: BenchmarkSequence, read_images: ImageReader) -> float:
    """Return the CPU time (s) of decoding all images, plus that of tracking in the decoded images."""
    frames = [Frame(index / FRAME_RATE, *images) for index, images in enumerate(read_images())]
    tracker = create_tracker(name)

    def track_frames() -> None:
        tracker.start(frames[0], sequence.get_box(0))
        for frame in frames[1:]:
            tracker.update(frame)

    with threadpool_limits(1):
        return _measure_cpu_time(lambda: sum(1 for _ in read_images())) + _measure_cpu_time(track_frames)


def _measure_cpu_time(function: Callable[[], object]) -> float:
    start_time = time.process_time()
    function()
    return time.process_time() - start_time


def _run_cli(*arguments: str) -> None:
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as stderr:
        if cli.main(list(arguments)):
            raise RuntimeError(stderr.getvalue())
