"""A package adds models through its entry points, and `tab-bench models` lists them."""

import subprocess
import sys
import zipfile

import pytest
from helpers import ROOT

import tab_bench
from tab_bench import InputError, Search
from tab_bench.spec import Spec
from tab_models.registry import BUILTIN_MODELS

ENTRY_POINTS = """[tab_bench.models]
shrunken = shrunken:Shrunken
needy = shrunken:Needy
broken = shrunken.nowhere:Model
linear = shrunken:Needy
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder that pip has installed the package into."""
    folder = tmp_path_factory.mktemp("plugin")
    wheel = folder / "shrunken-1.0-py3-none-any.whl"
    described = {
        "METADATA": "Metadata-Version: 2.1\nName: shrunken\nVersion: 1.0\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": ENTRY_POINTS,
        "RECORD": "",
    }
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.write(ROOT / "tests/user_code/shrunken.py", "shrunken.py")
        for name, text in described.items():
            archive.writestr(f"shrunken-1.0.dist-info/{name}", text)
    install = ["install", "--quiet", "--no-index", "--disable-pip-version-check", "--target", folder / "site", wheel]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    return folder / "site"


@pytest.fixture
def installed(site, monkeypatch):
    monkeypatch.syspath_prepend(site)


def test_it_runs_in_workers_with_its_limits_and_its_space(bench, installed):
    bench.add("little", "regression")
    bench.add("big", "regression", n=200)
    report = bench.run("shrunken", "shrunken", workers=1)
    assert (report.done, report.not_applicable) == (2, {"shrunken": {"custom/big": "over 150 rows"}})
    assert bench.run("tuned", Search("shrunken", n=2)).done == 4
    drawn = {bench.record(f"tuned_step-{step}", "little")["algorithm"]["params"]["alpha"] for step in (0, 1)}
    assert len(drawn) == 2 and all(0.1 <= alpha <= 10 for alpha in drawn)


def test_it_is_listed_beside_ours_and_a_broken_one_hides_none(installed):
    listed = {info.name: info for info in tab_bench.models()}
    assert {*BUILTIN_MODELS, "ebm", "xrfm", "tabicl", "tabpfn", "tabdpt", "kumo-tabular"} <= listed.keys()
    ours = listed["shrunken"]
    assert (ours.installed, ours.install, ours.licence) == (True, "pip install shrunken", "CC0")
    assert ours.applies == {"max_rows": 150}
    assert (listed["needy"].installed, listed["broken"].installed, listed["linear"].installed) == (False, False, True)
    assert "shrunken.nowhere" in listed["broken"].note


def test_the_command_needs_no_store_and_no_models_library(bench):
    done = bench.python("-X", "importtime", "-m", "tab_bench", "models", "--json")
    assert '"name": "tabpfn"' in done.stdout and "non-commercial" in done.stdout
    assert "torch" not in done.stderr
    assert not bench.store.exists()


def test_one_that_is_not_installed_stops_the_run_with_the_step_to_take(bench, installed):
    bench.add(kind="regression")
    with pytest.raises(InputError, match=r"pip install shrunken\[needy\]"):
        tab_bench.benchmark(["constant", "needy"], store=bench.store)
    assert not list(bench.store.glob("results/*"))


def test_only_its_whole_name_chooses_it(installed):
    assert list(Spec().choosing(None).algs) == list(BUILTIN_MODELS)
    assert list(Spec().choosing(["tab*", "tabicl", "shrunken"]).algs) == ["tabm", "tabicl", "shrunken"]
    with pytest.raises(InputError, match="nearest is 'shrunken'"):
        Spec().choosing(["shrunkn"])
