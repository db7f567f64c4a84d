# shellcheck shell=bash
# Sourced by the other scripts: creates .workspace/, and defines the functions that install into it.
root=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
workspace=$root/.workspace
mkdir -p "$workspace"
touch "$workspace/COLCON_IGNORE"

exit_with_error() {
  echo "error: $*" >&2
  exit 1
}

# run_logged NAME COMMAND...: write COMMAND's output to .workspace/NAME.log. If it fails, exit with its first error.
run_logged() {
  local log=$workspace/$1.log
  shift
  "$@" >"$log" 2>&1 || exit_with_error "$(grep -im1 error "$log" || tail -n1 "$log") (see $log)"
}

# run_uv ARGUMENTS...: the uv on PATH, or else a copy from PyPI under .workspace/.
run_uv() {
  local program
  if ! program=$(command -v uv); then
    program=$workspace/uv/bin/uv
    [ -x "$program" ] || install_uv
  fi
  "$program" --project "$root" "$@"
}

install_uv() {
  # Inside the checkout, pyenv's python3 would follow .python-version, which may not be installed yet.
  (cd / && python3 -m venv --clear "$workspace/uv") ||
    exit_with_error "neither uv nor Python's venv module is installed (sudo apt install python3-venv)"
  run_logged uv "$workspace/uv/bin/python" -m pip install uv
}

# sync_environment DIRECTORY GROUP...: make DIRECTORY a virtual environment with the interpreter of .python-version,
# and uv.lock's versions of the package's dependencies and of these dependency groups.
sync_environment() {
  local directory=$1
  shift
  UV_PROJECT_ENVIRONMENT=$directory run_uv sync --quiet --frozen --no-install-project --no-default-groups "${@/#/--group=}"
}
