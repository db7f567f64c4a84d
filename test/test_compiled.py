"""numba's on-disk cache, tested in new processes."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

SCRIPT = """
import numpy as np
from rgbt_tracker_ros.core.compiled import compile_image_function, compiled

# Only the compilation of the package's own functions is logged.
import sys
__name__ = "rgbt_tracker_ros.functions"
sys.modules[__name__] = sys.modules["__main__"]

@compiled
def add_one(x):
    return x + 1

@compile_image_function([np.uint8], scalar_count=0)
def copy_first_pixel(image, output):
    output[0, 0, 0] = image[0, 0, 0]

output = np.zeros((1, 1, 1), np.float32)
copy_first_pixel(np.full((2, 2, 2), 3, np.uint8).T, output)
assert add_one(1) == 2
assert output.item() == 3
print(len(add_one.stats.cache_hits) + len(copy_first_pixel.stats.cache_hits))
"""


def run_script(directory, **variables):
    """Run the script in `directory` with the environment `variables`. Return its cache hit count and log lines."""
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), **variables}
    command = [sys.executable, directory / "functions.py"]
    process = subprocess.run(command, env=environment, text=True, capture_output=True)
    assert process.returncode == 0, process.stderr
    return int(process.stdout), process.stderr.splitlines()


def test_compilation_is_logged_once_and_cached_for_the_next_start(tmp_path):
    (tmp_path / "functions.py").write_text(SCRIPT)
    hit_count, [message] = run_script(tmp_path)
    assert hit_count == 0
    assert "Compiling" in message
    assert "once for each tracker" in message
    assert run_script(tmp_path) == (2, [])


def test_compiles_without_a_writable_cache_directory(tmp_path):
    (tmp_path / "functions.py").write_text(SCRIPT)
    # A regular file at the cache directory's path prevents writing even for root, unlike permissions.
    (blocking_file := tmp_path / "__pycache__").touch()
    hit_count, [message] = run_script(tmp_path, HOME=str(blocking_file), XDG_CACHE_HOME=str(blocking_file))
    assert hit_count == 0
    assert "NUMBA_CACHE_DIR" in message
