#!/usr/bin/env bash
# with_python.sh COMMAND...: run COMMAND in the locked development environment, which has no ROS 2.
set -euo pipefail
source "$(dirname "$(realpath "$0")")/workspace.sh"

# A sourced ROS 2 would put its own packages in front of the environment's.
unset PYTHONPATH VIRTUAL_ENV
[ -d "$workspace/python" ] || echo "Installing the development environment under .workspace/ (once) ..." >&2
sync_environment "$workspace/python" dev
PATH=$workspace/python/bin:$PATH:$workspace/uv/bin PYTHONPATH=$root exec "$@"
