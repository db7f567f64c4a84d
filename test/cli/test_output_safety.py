"""Each command is interrupted, killed, and runs out of disk space while it writes its outputs."""

import os
import resource
import shutil
import signal
import sys
from pathlib import Path

import cv2
import pytest

from rgbt_tracker_ros.cli import main
from rgbt_tracker_ros.recordings import open_recording
from rgbt_tracker_ros.recordings.atomic_output import AtomicFileWriter
from rgbt_tracker_ros.recordings.directories.images import ImageFiles

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")]

POINTS = " ".join(f"--point={x},{y},{x},{y}" for x, y in ((10, 10), (200, 20), (210, 150), (20, 160)))
COMMANDS = {
    "track": "track walk --tracker dcf --output out/a.csv --video out/a.mp4",
    "video": "track walk --tracker dcf --video out/a.mp4",
    "evaluate": "evaluate walk --tracker dcf --json out/a.json --report out",
    "compare": "evaluate walk --tracker dcf --box 90,78,14,35 --json out/a.json --report out",
    "score": "score walk/groundtruth.txt --truth walk --json out/a.json --report out",
    "scoreboard": "scoreboard index.csv --tracker dcf --starts middle --json out/a.json",
    "benchmark": "benchmark walk --tracker dcf --no-peers --json out/a.json",
    "register": f"register walk --output out/a.yaml {POINTS}",
    "export": "export walk out/new",
    "mcap": "convert walk out/new",
    "sqlite": "convert walk out/new --storage sqlite3",
}


def read_outputs():
    """Return the content of every output file, except the partial ones."""
    files = (path for path in Path("out").rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if ".partial" not in str(path)}


def run_forked(argv, inject_fault):
    """Run `argv` after `inject_fault` in a fork, which inherits the compiled code. Return its status and stderr."""
    read_descriptor, write_descriptor = os.pipe()
    if (child_pid := os.fork()) == 0:
        status = 99
        try:
            os.dup2(write_descriptor, 2)
            sys.stderr = os.fdopen(write_descriptor, "w", buffering=1)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            inject_fault()
            status = main(argv)
        finally:
            os._exit(status)
    os.close(write_descriptor)
    with os.fdopen(read_descriptor) as stderr:
        text = stderr.read()
    return os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]), text


def send_signal_while_writing(name, signal_number):
    """Send the signal at the 18th image if the command writes while it reads, or else once a file is written."""
    images = ImageFiles.read_images

    def yield_images_and_signal(files, camera, first):
        for index, image in enumerate(images(files, camera, first)):
            if index == 18:
                os.kill(os.getpid(), signal_number)
            yield image

    if name in ("track", "video", "export", "mcap", "sqlite"):
        ImageFiles.read_images = yield_images_and_signal
    else:
        rename = AtomicFileWriter._commit_files
        AtomicFileWriter._commit_files = lambda files: (
            rename(files) if files._last_added_path is None else os.kill(os.getpid(), signal_number)
        )


@pytest.mark.parametrize("name", COMMANDS)
def test_a_failed_run_keeps_the_previous_output(run_cli, sequence, name):
    shutil.copytree(sequence, "walk")
    Path("index.csv").write_text("name,rgb,truth\nwalk,walk/rgb,walk/groundtruth.txt\n")
    argv = COMMANDS[name].split()
    assert run_cli(*argv).exit_status == 0
    if Path("out/new").exists():
        Path("out/new").rename("out/old")
    # Otherwise an output that was replaced by an identical one would pass.
    for path in read_outputs():
        if path.suffix != ".mp4":
            path.write_bytes(path.read_bytes() + b"\n")
    previous_outputs = read_outputs()
    modification_times = {path: path.stat().st_mtime_ns for path in previous_outputs}

    status, stderr = run_forked(argv, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300)))
    assert status == 2, stderr
    assert len(stderr.splitlines()) == 1, stderr
    assert "out/" in stderr
    assert read_outputs() == previous_outputs
    assert not list(Path("out").rglob("*.partial*"))
    for signal_number, expected in ((signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)):
        status, stderr = run_forked(
            argv, lambda signal_number=signal_number: send_signal_while_writing(name, signal_number)
        )
        assert status == expected, stderr
        assert "Traceback" not in stderr
        assert read_outputs() == previous_outputs
        assert {path: path.stat().st_mtime_ns for path in modification_times} == modification_times

    assert list(Path("out").glob("*.partial*"))
    if name == "track":
        assert 10 < len(Path("out/a.partial.csv").read_text().splitlines()) < 21
        assert cv2.VideoCapture("out/a.partial.mp4").get(cv2.CAP_PROP_FRAME_COUNT) > 10
    elif name in ("export", "mcap", "sqlite"):
        assert 10 < open_recording("out/new.partial/new").frame_count < 20
    assert run_cli(*argv).exit_status == 0


def test_an_output_may_be_a_link_or_a_device(run_cli, sequence):
    Path("real.csv").write_text("previous")
    Path("real.csv").chmod(0o640)
    Path("link.csv").symlink_to("real.csv")
    assert run_cli("track", sequence, "--tracker", "dcf", "--output", "link.csv").exit_status == 0
    assert Path("link.csv").is_symlink()
    assert Path("real.csv").read_text().startswith("frame,")
    assert Path("real.csv").stat().st_mode & 0o777 == 0o640
    os.mkfifo("pipe.csv")
    read_descriptor = os.open("pipe.csv", os.O_RDONLY | os.O_NONBLOCK)
    assert run_cli("track", sequence, "--tracker", "dcf", "--output", "pipe.csv").exit_status == 0
    assert os.read(read_descriptor, 6) == b"frame,"
    assert Path("pipe.csv").is_fifo()
    os.close(read_descriptor)
