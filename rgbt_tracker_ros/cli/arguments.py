"""The arguments that select recordings, ground truth and settings. This module imports no tracker."""

from __future__ import annotations

import argparse
import ast
import re
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..config.loading import load_settings
from ..config.schema import Settings
from ..core.errors import InputError
from ..core.parameters import apply_overrides, list_parameters
from ..recordings import Benchmark, RecordingOptions, find_sequences
from ..recordings.directories.layouts import find_label_file
from ..recordings.labels.reader import FORMATS
from ..recordings.names import escape_non_utf8
from ..recordings.recording import DISABLED
from ..recordings.sources import is_synthetic


def add_source_arguments(parser: argparse.ArgumentParser, *, allow_multiple: bool = False) -> None:
    """Add the arguments for a recording to `parser`. With `allow_multiple`, SOURCE is a list."""
    help_text = "a bag, a sequence directory, a video, or synthetic[:SCENE][:SEED]"
    if allow_multiple:
        help_text += "; or a directory of those"
    parser.add_argument("source", nargs="*" if allow_multiple else "?", metavar="SOURCE", help=help_text)
    parser.add_argument("--rgb", metavar="PATH", help="the RGB directory, video or bag topic; --rgb none disables it")
    parser.add_argument("--thermal", metavar="PATH", help="the same for the thermal camera")
    parser.add_argument("--depth", metavar="TOPIC", help="a bag's depth topic; --depth none disables it")
    parser.add_argument("--scan", metavar="TOPIC", help="a bag's LaserScan topic; --scan none disables it")
    parser.add_argument("--truth", metavar="FILE", help="the ground truth's file or topic; --truth none ignores it")
    add_ground_truth_arguments(parser)
    parser.set_defaults(protocol=None)


def add_ground_truth_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--truth-format`, `--truth-id` and `--rate` to `parser`."""
    parser.add_argument("--truth-format", choices=FORMATS, type=str.lower, help="default: detected from the file")
    parser.add_argument("--truth-id", metavar="ID", help="the target, if the labels have several (default: the first)")
    parser.add_argument(
        "--rate",
        type=create_number_parser(float, 0.001, 1e4, "a rate from 0.001 to 10000 Hz"),
        metavar="HZ",
        help="frames per second of images without stamps (default: 30, or a video's own rate)",
    )


def add_settings_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--config` and `--set` to `parser`."""
    parser.add_argument("--config", type=Path, metavar="FILE", help="the node's parameter file")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="set a parameter; repeatable")


def create_number_parser(number_type: type, minimum: float, maximum: float, description: str) -> Callable[[str], Any]:
    """Return an argparse type for a `number_type` from `minimum` to `maximum`. Its error quotes `description`."""

    def parse_number(text: str) -> Any:
        with suppress(ValueError):
            if minimum <= (value := number_type(text)) <= maximum:
                return value
        raise argparse.ArgumentTypeError(f"expected {description}, not {text!r}")

    return parse_number


def parse_source(
    arguments: argparse.Namespace, location: str | None, reference_camera: str = "rgb"
) -> RecordingOptions:
    """Return the options in `arguments` for the recording at `location`, whose boxes are in `reference_camera`."""
    return RecordingOptions(
        location,
        arguments.rgb,
        arguments.thermal,
        arguments.truth,
        rate=arguments.rate,
        reference="thermal" if reference_camera == "thermal" else "rgb",
        benchmark=Benchmark(arguments.protocol) if arguments.protocol else None,
        depth=arguments.depth,
        truth_format=arguments.truth_format,
        truth_id=arguments.truth_id,
        scan=arguments.scan,
    )


def parse_sequences(arguments: argparse.Namespace, reference_camera: str) -> dict[str, RecordingOptions]:
    """Return every recording in `arguments` by sequence name, with boxes in `reference_camera`.

    If `--truth` is a directory, each sequence's ground truth is the file in it that has the sequence's name.
    """
    if arguments.source:
        # `--rgb` and `--thermal` may name subdirectories of a source, which must not be taken for sequences.
        camera_paths = [path for path in (arguments.rgb, arguments.thermal) if path and path != DISABLED]
        locations: list[str] = []
        for location in arguments.source:
            is_one_sequence = any(Path(location, path).exists() for path in camera_paths)
            locations += [location] if is_one_sequence else find_sequences(location)
        names = assign_unique_names(locations)
        sources = {name: parse_source(arguments, location, reference_camera) for name, location in names.items()}
    else:
        source = parse_source(arguments, None, reference_camera)
        source.validate()
        sources = {source.name: source}
    if len(sources) > 1 and arguments.box:
        raise InputError(f"--box applies to one recording, but there are {len(sources)}")
    if len(sources) > 1 and arguments.truth and Path(arguments.truth).is_file():
        raise InputError(f"--truth {arguments.truth} applies to one recording, but there are {len(sources)}")
    if arguments.truth and (directory := Path(arguments.truth)).is_dir():
        for name, source in sources.items():
            label_file = find_label_file(directory, source.name) or directory / f"{source.name}.txt"
            sources[name] = replace(source, truth=str(label_file))
    return sources


def assign_unique_names(locations: Iterable[str]) -> dict[str, str]:
    """Return the distinct `locations` by name. Equal names are prefixed with parent directories until they differ."""
    resolved = {
        Path(location) if is_synthetic(location) else Path(location).resolve(): location for location in locations
    }
    names = {path: RecordingOptions(location).name for path, location in resolved.items()}
    for depth in range(2, max(len(path.parts) for path in resolved) + 1):
        name_counts = Counter(names.values())
        for path, name in names.items():
            if name_counts[name] > 1:
                names[path] = escape_non_utf8("-".join(path.parts[-depth:]).lstrip("/-"))
    return {name: resolved[path] for path, name in names.items()}


def parse_settings(arguments: argparse.Namespace, tracker: str | None = None, seed: int | None = None) -> Settings:
    """Return the settings in `arguments` for `tracker`, which is a name or a file followed by any `,name=value`.

    The precedence rises from `--config` through the tracker's file, `--set` and the tracker's assignments to `seed`.
    """
    tracker_source, *tracker_assignments = _split_tracker(tracker)
    settings = load_settings([arguments.config, tracker_source or None])
    overrides = dict(_parse_assignment(text, settings) for text in (*arguments.set, *tracker_assignments))
    return apply_overrides(settings, overrides if seed is None else overrides | {"seed": seed})


def list_input_paths(arguments: argparse.Namespace, trackers: Iterable[str | None] = ()) -> list[Path]:
    """Return the paths that the options in `arguments` and `trackers` name, which no output may overwrite."""
    paths = [getattr(arguments, option, None) for option in ("rgb", "thermal", "truth", "config")]
    paths += [*getattr(arguments, "nano_models", ()), *(_split_tracker(tracker)[0] for tracker in trackers)]
    return [Path(path) for path in paths if path]


def _split_tracker(tracker: str | None) -> list[str]:
    return re.split(r",(?=\s*[A-Za-z_][\w.]*=)", tracker or "")


def _parse_assignment(text: str, settings: Settings) -> tuple[str, Any]:
    name, equals_sign, value = (part.strip() for part in text.partition("="))
    if not equals_sign:
        raise InputError(f"expected a parameter as NAME=VALUE, not {text!r}")
    if isinstance(list_parameters(settings).get(name, (None, ""))[1], str):
        return name, value
    try:
        return name, ast.literal_eval({"true": "True", "false": "False"}.get(value.lower(), value))
    except (ValueError, SyntaxError, TypeError):
        return name, value
