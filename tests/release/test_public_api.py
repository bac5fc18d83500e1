"""What is public stays, and the manual names just that."""

import importlib
import inspect
import pkgutil
import re

import pytest
from helpers import ROOT
from surface import NAMES, promised, surface

import tab_bench
from tab_bench.run.task_execution import Limits, RunConfig

PUBLIC = {f"{module}.{entry.partition(':')[0]}" for module, entries in NAMES.items() for entry in entries.split()}
CALLS = [name for name in tab_bench.__all__ if getattr(tab_bench, name).__module__.startswith("tab_bench.api")]


def names_in(text):
    return re.findall(r"`([A-Za-z_][\w.]*)`", text)


def table_rows(page, under):
    """The cells of the table whose first heading is `under`."""
    table = (ROOT / f"docs/{page}.md").read_text().partition(f"| {under} |")[2].partition("\n\n")[0]
    return [line.strip("|").split("|") for line in table.splitlines()[2:]]


def documented():
    """The full name of all that the manual's pages on Python list."""
    for _, names in table_rows("python", under="To"):
        yield from (f"tab_bench.{name}" for name in names_in(names))
    for modules, names in table_rows("python", under="Module"):
        yield from (f"{module}.{name}" for module in names_in(modules) for name in names_in(names))
    errors = re.findall(r"`(\w+(?:Error|Warning))`", (ROOT / "docs/python.md").read_text())
    yield from (f"tab_bench.{name}" for name in errors)
    for _, ours in table_rows("abxpy", under="In ABXpy"):
        names = names_in(ours.partition(", with")[0])  # the rest are attributes
        yield from (name if "." in name else f"tab_bench.abx.abxpy.{name}" for name in names)


@pytest.mark.xdist_group("release")
def test_no_name_argument_flag_or_key_has_gone(tmp_path):
    now = surface(tmp_path)
    assert sorted(promised() - now) == [], "programs may rely on these"
    assert sorted(now - promised()) == [], "if these are meant to stay for good, run tests/release/surface.py"


def test_the_manual_lists_the_public_names_and_no_other():
    assert set(documented()) == PUBLIC
    for name in PUBLIC:
        pkgutil.resolve_name(name)


@pytest.mark.parametrize("package", ["tab_bench", "tab_bench.abx", "tab_bench.abx.abxpy"])
def test_a_package_offers_only_documented_names(package):
    assert {f"{package}.{name}" for name in importlib.import_module(package).__all__} <= set(documented())


@pytest.mark.parametrize("call", [*(getattr(tab_bench, name) for name in CALLS), RunConfig, Limits])
def test_help_explains_every_parameter(call):
    headings = re.findall(r"^([\w, ]+) : ", inspect.getdoc(call), re.MULTILINE)
    assert sorted(", ".join(headings).split(", ")) == sorted(inspect.signature(call).parameters)
