import re
import runpy
from pathlib import Path

import pytest

from rgbt_tracker_ros.config.schema import Settings
from rgbt_tracker_ros.core.parameters import list_parameters

ROOT = Path(__file__).parents[1]


def read_table_rows(page_name):
    """Return the cells of every table row in the page `page_name` of docs/."""
    lines = (ROOT / "docs" / page_name).read_text(encoding="utf-8").splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line.startswith("| ")]


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of the Markdown file `page`."""
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_parameter_reference_matches_its_generator():
    expected = runpy.run_path(str(ROOT / "tools/document_parameters.py"))["render_page"]()
    assert (ROOT / "docs/parameters.md").read_text(encoding="utf-8") == expected, "run `make parameters`"


def test_the_parameter_reference_lists_every_parameter():
    documented_names = {name for name, *_ in read_table_rows("parameters.md")}
    assert {f"`{name}`" for name in list_parameters(Settings())} <= documented_names


def test_the_tuning_guide_states_the_declared_defaults():
    defaults = {name: default for name, default, *_ in read_table_rows("parameters.md")}
    tuning_rows = [(names, default) for _, names, default, _ in read_table_rows("tuning.md") if names != "Parameter"]
    assert tuning_rows
    for names, default in tuning_rows:
        for name in names.split(", "):
            assert defaults[name] == default, name


@pytest.mark.parametrize("page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]), ids=lambda page: page.name)
def test_every_relative_link_has_a_target(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"
