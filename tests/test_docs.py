"""The manual's examples run, its links lead somewhere, and the layout is as it says."""

import ast
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import pymc_nshmm as ns
from docs.make_api import GROUPS, reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LAYERS = [
    "upstream",
    "memory",
    "kernels",
    "randomness",
    "checks",
    "inference",
    "chain",
    "distributions",
]
LAYERS += ["spec", "step", "builder", "posterior", "plots", "many", "calls"]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page)], ids=lambda page: page.name
)
def test_examples_run(page):
    plt.switch_backend("Agg")
    names = {"__name__": "__main__"}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), names)
    plt.close("all")
    assert "ns" in names


def test_links():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_api_reference_is_current():
    assert (ROOT / "docs/api.md").read_text() == reference(), "run `make api`"


def test_the_api_reference_is_complete():
    listed = [name for names in GROUPS.values() for name in names]
    assert sorted(listed) == sorted(ns.__all__), "put each name in one of make_api.py's GROUPS"


def test_only_the_door_imports_the_tuned_passes():
    package = ROOT / "pymc_nshmm"
    importers = [file for file in package.rglob("*.py") if "kernels.fast" in file.read_text()]
    assert {file.relative_to(package).parts[0] for file in importers} == {"kernels", "inference"}


def test_imports_point_downward():
    package = ROOT / "pymc_nshmm"
    for file in set(package.rglob("*.py")) - {package / "__init__.py"}:
        layer = LAYERS.index(file.relative_to(package).parts[0].removesuffix(".py"))
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("pymc_nshmm"):
                assert LAYERS.index(node.module.split(".")[1]) <= layer, f"{file}: {node.module}"
