#!/usr/bin/env bash
# test_versions.sh oldest|newest [PYTEST ARGUMENTS...]: the tests that need no ROS, on either end of what we support.
# uv finds or installs the interpreters, unless OLDEST_PYTHON and NEWEST_PYTHON name them.
set -euo pipefail
source "$(dirname "$(realpath "$0")")/workspace.sh"
cd "$root"
stack=${1:-}
case $stack in
  oldest) python=${OLDEST_PYTHON:-3.10} options=(--group oldest) ;;
  newest) python=${NEWEST_PYTHON:-3.15} options=(--upgrade) ;;
  *) exit_with_error "the stack must be oldest or newest, not '$stack'" ;;
esac
shift

# A sourced ROS 2 would put its own packages in front of the stack's.
unset PYTHONPATH
venv=$workspace/$stack
run_uv venv --quiet --clear --no-project --python "$python" "$venv"
run_uv pip install --quiet --python "$venv" --requirements pyproject.toml --group test "${options[@]}"
"$venv/bin/python" -V
run_uv pip freeze --quiet --python "$venv" | grep -E '^(numba|numpy|onnx|opencv|rosbags|scikit|scipy)'
NUMBA_CACHE_DIR=$venv-numba exec "$venv/bin/python" -m pytest --ignore test/ros "$@"
