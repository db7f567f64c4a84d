"""pyproject.toml is the authoritative list of dependencies. package.xml and the source must agree with it."""

import ast
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from packaging.requirements import Requirement

from rgbt_tracker_ros import cli
from rgbt_tracker_ros.core.dependencies import PIP_MODULES

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
DEPENDENCIES = PYPROJECT["project"]["dependencies"]
ROBOT_GROUP = PYPROJECT["dependency-groups"]["robot"]
MANIFEST = ElementTree.parse(ROOT / "package.xml")
MODULE_NAMES = {"opencv-python-headless": "cv2", "Pillow": "PIL", "PyYAML": "yaml"}
ROSDEP_KEYS = {"opencv-python-headless": "python3-opencv", "Pillow": "python3-pil", "PyYAML": "python3-yaml"}


def get_requirement_names(requirements):
    return {Requirement(requirement).name for requirement in requirements}


def list_imported_modules():
    for path in (ROOT / "rgbt_tracker_ros").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_each_dependency_has_a_rosdep_key_or_is_in_the_robot_group():
    assert set(ROBOT_GROUP) <= set(DEPENDENCIES)
    rosdep_names = get_requirement_names(DEPENDENCIES) - get_requirement_names(ROBOT_GROUP)
    expected = {ROSDEP_KEYS.get(name, f"python3-{name}") for name in rosdep_names}
    keys = {element.text for element in MANIFEST.iter("exec_depend") if "condition" not in element.attrib}
    assert {key for key in keys if key.startswith("python3-")} == expected


def test_the_wheel_includes_every_data_file_of_the_package():
    patterns = PYPROJECT["tool"]["setuptools"]["package-data"]["*"]
    package = ROOT / "rgbt_tracker_ros"
    directories = [path.parent for path in package.rglob("__init__.py")]
    included = {path for directory in directories for pattern in patterns for path in directory.glob(pattern)}
    data_files = {path for path in package.rglob("*.*") if path.suffix != ".py" and "__pycache__" not in path.parts}
    assert data_files == included


def test_declares_every_imported_module():
    declared = {MODULE_NAMES.get(name, name) for name in get_requirement_names(DEPENDENCIES)}
    ros_packages = {element.text for tag in ("depend", "exec_depend") for element in MANIFEST.iter(tag)}
    # numba requires llvmlite, and rosbags requires backports.zstd where the standard library has no `compression`.
    indirect = {"llvmlite", "backports", "compression"}
    # Only follow_nav2 needs it, on robots that already have Nav2.
    optional = {"nav2_msgs"}
    assert set(list_imported_modules()) - declared - ros_packages - indirect - optional <= sys.stdlib_module_names


def test_every_module_from_pip_has_an_installation_hint():
    assert set(PIP_MODULES) == get_requirement_names(ROBOT_GROUP)


@pytest.mark.parametrize("module", PIP_MODULES)
def test_a_missing_module_is_reported_with_an_installation_hint(module, tmp_path, monkeypatch, capsys):
    (tmp_path / "importing.py").write_text(f"import {module}")
    monkeypatch.setattr(cli, "__path__", [str(tmp_path)])
    monkeypatch.setitem(cli.COMMANDS, "importing", "import one module")
    monkeypatch.setitem(sys.modules, module, None)
    assert cli.main(["importing"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert f"the virtual environment that has {module}" in line
