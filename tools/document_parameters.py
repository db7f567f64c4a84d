"""Writes docs/parameters.md from the parameters' declarations."""

from pathlib import Path
from typing import Any

from rgbt_tracker_ros.config.retired import RETIRED
from rgbt_tracker_ros.config.schema import Settings
from rgbt_tracker_ros.core.parameters import Parameter, list_parameters
from rgbt_tracker_ros.tracking.settings import TRACKERS

OUTPUT_PATH = Path(__file__).resolve().parents[1] / "docs" / "parameters.md"
INTRODUCTION = """\
# Parameters

<!-- `make parameters` writes this page from the declarations in the code. Edit those. -->

The node and the offline tools take the same parameters, and the same file: a copy of `config/default.yaml`.

| Where | A file | One parameter |
|---|---|---|
| Launch files | `config:=FILE` | the [arguments](ros-interface.md#launch-files) |
| `tracker_node` | `--ros-args --params-file FILE` | `--ros-args -p NAME:=VALUE` |
| A running node, for those marked live | | `ros2 param set /rgbt_tracker NAME VALUE` |
| `rgbt-tracker` | `--config FILE` | `--set NAME=VALUE` |
| Python | `create_tracker(FILE)` | `create_tracker(parameters={NAME: VALUE})` |

One file can [serve the whole robot](ros-interface.md#parameter-files). [Tuning](tuning.md) says which parameter to
change for a symptom. The `shell` group switches the [features common to all trackers](trackers.md#the-shell).
"""


def render_page() -> str:
    """Return the page: the general parameters, the groups with the models' last, and the retired names."""
    groups: dict[str, list[str]] = {"": []}
    for name, (declaration, _) in list_parameters(Settings()).items():
        group = name.partition(".")[0] if "." in name else ""
        groups.setdefault(group, []).append(_format_row(name, declaration))
    lines = [INTRODUCTION]
    for group in sorted(groups, key=lambda group: group in TRACKERS):
        lines += [f"## `{group}`" if group else "## General", ""]
        lines += ["| Name | Default | Allowed | Live | Meaning |", "|---|---|---|---|---|", *groups[group], ""]
    if RETIRED:
        lines += ["## Retired", "", "These are accepted, with a warning, and have no effect.", ""]
        lines += ["| Name | Why |", "|---|---|", *(f"| `{name}` | {reason} |" for name, reason in RETIRED.items()), ""]
    return "\n".join(lines)


def _format_row(name: str, declaration: Parameter) -> str:
    allowed = ", ".join(f"`{choice}`" for choice in declaration.choices)
    if declaration.limits:
        allowed = "{:.10g} to {:.10g}".format(*declaration.limits)
    elif declaration.length:
        allowed = f"{declaration.length} numbers"
    description = declaration.description.replace("|", r"\|").replace("~", r"\~")
    dynamic = "yes" if declaration.is_dynamic else ""
    return f"| `{name}` | {_format_default(declaration.default)} | {allowed} | {dynamic} | {description} |"


def _format_default(default: Any) -> str:
    if default in ("", ()):
        return "empty"
    return f"`{str(default).lower() if isinstance(default, bool) else default}`"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(render_page(), encoding="utf-8")
