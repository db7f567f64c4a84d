"""`rgbt-tracker`, which needs no ROS.

Each command is a module with `add_arguments(parser)` and `run_command(arguments) -> int`. Only the selected one is
imported. An `InputError`, an `OSError` or a missing library is printed as one line. Any other exception is a bug, and
shows its traceback.
"""

from __future__ import annotations

import argparse
import importlib
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from ..core.dependencies import describe_import_error
from ..core.errors import InputError, format_error

PROGRAM = "rgbt-tracker"
COMMANDS = {
    "track": "track targets through a recording",
    "evaluate": "run trackers on recordings, and score and compare them",
    "score": "score existing results from any tracker",
    "scoreboard": "score trackers on a list of sequences, each from four starts",
    "convert": "write a recording as a ROS 2 bag, including its ground truth",
    "export": "write a bag's paired frames to a sequence directory, for labelling",
    "register": "estimate the thermal-to-RGB homography from a recording",
    "benchmark": "time the trackers against CSRT and NanoTrack on this machine",
}
EXIT_PARTIAL_FAILURE = 1
EXIT_USAGE_ERROR = 2
EXIT_INTERRUPTED = 130


class _ArgumentParser(argparse.ArgumentParser):
    """Reports an invalid argument in one line, without the usage text."""

    def error(self, message: str) -> NoReturn:
        self.exit(EXIT_USAGE_ERROR, f"{PROGRAM}: {message}; see {self.prog} --help\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default the process's arguments, and return the exit status."""
    argv = list(sys.argv[1:] if argv is None else argv)
    command_name = argv[0] if argv else None
    _configure_output(command_name)
    parser = _ArgumentParser(prog=PROGRAM, description="Track targets in RGB and thermal recordings.")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for name, summary in COMMANDS.items():
            subparser = subparsers.add_parser(name, help=summary, description=summary[0].upper() + summary[1:] + ".")
            if name == command_name:
                module = importlib.import_module(f"{__name__}.{name}")
                module.add_arguments(subparser)
        arguments = parser.parse_args(argv)
        exit_status: int = module.run_command(arguments)
        sys.stdout.flush()
        return exit_status
    except BrokenPipeError:
        # The reader has closed the pipe, as `head` does.
        _discard_stdout()
        return EXIT_PARTIAL_FAILURE
    except (InputError, OSError, ImportError) as error:
        message = describe_import_error(error) if isinstance(error, ImportError) else format_error(error)
        print(f"{PROGRAM}: {message}", file=sys.stderr)
        try:
            sys.stdout.flush()
        except OSError:
            _discard_stdout()
        return EXIT_USAGE_ERROR
    except KeyboardInterrupt:
        print(f"{PROGRAM}: interrupted", file=sys.stderr)
        return EXIT_INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _configure_output(command_name: str | None) -> None:
    # FFmpeg would print its own messages about a corrupt video, in addition to ours.
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")
    # A path or a "±" that the locale cannot encode must not abort the command.
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")
    # On a terminal, each log line first erases the progress bar, which is then redrawn below it.
    logging.basicConfig(format="\r\x1b[K" * sys.stderr.isatty() + f"{PROGRAM}: %(message)s")
    logging.getLogger("rgbt_tracker_ros").setLevel(logging.INFO)
    # The other commands make many runs, and would repeat the target's events for each.
    logging.getLogger("rgbt_tracker_ros.targets").setLevel(logging.INFO if command_name == "track" else logging.WARNING)


def _discard_stdout() -> None:
    """Redirect the unwritable standard output, so that Python does not report it again at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
