"""Which changes to a model's files are edits of that model."""

import json

import pytest
from editing import TOY, own_code

import tab_bench
from tab_bench.errors import ConfigDriftError

MODEL = '''
"""A model."""
import json
import numpy as np
import layers
from settings import RATE, UNUSED
from shared import *

WIDTH = 4
x = 5
REGISTRY = {}
RNG = np.random.default_rng(0)
DRAWN = RNG.normal(size=1)

def register(function):
    REGISTRY[function.__name__] = function
    return function

@register
def relu(z):
    return max(z, 0)

def scale(x):
    return x * WIDTH * RATE * layers.gain() * starred() * RNG.normal()

def plot():
    return json.dumps(["plot", UNUSED])

class Base:
    def fit(self, x, y):
        from lazy import prepare
        self.state_ = prepare(REGISTRY["relu"](1))

class Mine(Base):
    def predict(self, x):
        """Predict."""
        return np.zeros(len(x)) * scale(1)  # always zero

class Sibling(Base):
    depth = 1

np.random.seed(0)

if __name__ == "__main__":
    print("main")
'''
FILES = {
    "model.py": MODEL,
    "layers.py": "def gain():\n    return 2\n\ndef spare():\n    return 3\n",
    "settings.py": "RATE = 0.1\nUNUSED = 7\n",
    "shared.py": "def starred():\n    return 5\n\ndef idle():\n    return 6\n",
    "lazy.py": "def prepare(z):\n    return z + 8\n\ndef later():\n    return 9\n",
}
EDITS = [
    ("np.zeros", "np.ones"),
    ("WIDTH = 4", "WIDTH = 5"),
    ("WIDTH = 4", "WIDTH = 4.0"),
    ("RATE = 0.1", "RATE = 0.2"),
    ("return 2", "return 1"),
    ("return 5", "return 1"),
    ("z + 8", "z + 1"),
    ("max(z, 0)", "min(z, 0)"),
    ("self.state_", "self.other_"),
    ("seed(0)", "seed(1)"),
    ("size=1", "size=2"),
    ("from settings import RATE, UNUSED", "from settings import UNUSED as RATE"),
]
NO_EDITS = [
    ("# always zero", "# another comment"),
    ('"""Predict."""', ""),
    ('"""A model."""', '"""Other words."""'),
    ("np.zeros(len(x))", "np.zeros(\n            (len(x)),\n        )"),
    ('["relu"]', "['relu']"),
    ("import json\nimport numpy as np", "import numpy as np, os\nimport json"),
    ('"plot"', '"chart"'),
    ("x = 5", "x = 6"),
    ("depth = 1", "depth = 2"),
    ("UNUSED = 7", "UNUSED = 1"),
    ("return 3", "return 1"),
    ("return 6", "return 1"),
    ("return 9", "return 1"),
    ('print("main")', "plot()"),
    ("class Sibling", "def added():\n    pass\n\nclass Sibling"),
]
LOADING = """
import importlib, importlib.util, pathlib
from importlib import import_module as load

class Mine:
    def __init__(self, head="other"):
        self.head = head

    def fit(self, x, y):
        pass

    def predict(self, x):
        %s
        return [0] * len(x)
"""


@pytest.fixture
def code(bench):
    bench.add()
    with own_code(bench.folder / "code") as code:
        yield code


def stops(bench, model="model:Mine", params=None):
    try:
        bench.manager("m", model, params)
    except ConfigDriftError as error:
        assert "from other code" in str(error)
        return True
    return False


@pytest.mark.parametrize(("changes", "is_edit"), [(EDITS, True), (NO_EDITS, False)])
def test_only_what_the_model_can_reach_is_its_code(bench, code, changes, is_edit):
    code.write(FILES)
    assert bench.run("m", "model:Mine").done == 2
    for old, new in changes:
        edited = {name: text.replace(old, new) for name, text in FILES.items()}
        assert edited != FILES
        code.write(edited)
        assert stops(bench) == is_edit, old


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("importlib.import_module('head')", "head.py"),
        ("__import__('head')", "head.py"),
        ("load('head')", "head.py"),
        ("importlib.import_module(self.head)", "other.py"),
        ("importlib.import_module(f'heads.{self.head}')", "heads/other.py"),
        ("importlib.import_module('head_' + self.head)", "head_other.py"),
        ("importlib.import_module('.other', 'heads')", "heads/other.py"),
        ("importlib.util.spec_from_file_location('h', pathlib.Path(__file__).parent / 'at' / 'h.py')", "at/h.py"),
    ],
)
def test_a_module_that_is_loaded_by_name_counts(bench, code, line, file):
    code.write({"model.py": LOADING % line, "heads/__init__.py": "", "unrelated.py": "A = 1", file: "A = 1"})
    assert bench.run("m", "model:Mine").done == 2
    code.write({"unrelated.py": "A = 2", file: "A = 1  # a comment"})
    assert not stops(bench)
    code.write({file: "A = 2"})
    assert stops(bench)


@pytest.mark.parametrize(
    "lookup", ["globals()['Head']", "Base.__subclasses__()[0]", "eval('Head')", "getattr(__import__('model'), 'Head')"]
)
def test_a_definition_that_is_found_without_its_name_counts(bench, code, lookup):
    text = LOADING % lookup + "class Base: pass\nclass Head(Base):\n    size = 1\n"
    code.write({"model.py": text})
    assert bench.run("m", "model:Mine").done == 2
    code.write({"model.py": text.replace("size = 1", "size = 2")})
    assert stops(bench)


def test_a_package_installed_with_target_is_a_library(bench, code):
    record = "vendor/__init__.py,sha256=abc,5\nvendor-1.0.dist-info/RECORD,,\n"
    model = "import vendor\n" + LOADING % "print(vendor.A)"
    code.write({"vendor-1.0.dist-info/RECORD": record, "vendor/__init__.py": "A = 1", "model.py": model})
    bench.run("m", "model:Mine")
    assert [name for name in bench.record("m")["own_sources"] if "vendor" in name] == []
    code.write({"vendor/__init__.py": "A = 2"})
    assert not stops(bench)
    code.write({"model.py": model.replace("[0]", "[1]")})  # it lies in the same folder
    assert stops(bench)


def test_what_a_scripts_model_does_to_its_globals_is_no_edit(bench):
    bench.add()
    script = """
        import argparse, tab_bench
        from tab_bench.errors import ConfigDriftError
        CALLS, args = [], argparse.Namespace(label=0, splits=1)

        class Mine:
            def fit(self, x, y):
                CALLS.append(len(x))
            def predict(self, x):
                return [args.label] * len(x)

        for args.splits, args.label in ((1, 0), (2, 0), (3, 0), (3, 1)):
            try:
                tab_bench.benchmark({"mine": Mine()}, n_splits=args.splits, workers=0)
                print(len(CALLS))
            except ConfigDriftError:
                print("stopped")
    """
    assert bench.script(bench.write("script.py", script)).stdout.split() == ["1", "2", "3", "stopped"]


def test_results_of_the_first_release_stay_current_until_an_edit(bench, code):
    text = TOY + "\n    def accepts(self, task_type):\n        return bool(__import__('head'))\n"
    code.write({"toy.py": text, "head.py": "A = 1"})
    bench.run("m", "toy:Toy")
    for path in bench.store.glob("results/m/**/run.json"):
        # The hash that the first release recorded for this file.
        path.write_text(json.dumps(json.loads(path.read_text()) | {"source_hash": "5368b2c5fcddc7c553730a5f825ced5f"}))
    assert (
        tab_bench.benchmark(
            {"m": "toy:Toy"}, n_splits=3, store=bench.store, workers=0, val_metric="class_error"
        ).incomplete
        == {}
    )
    code.write({"toy.py": text + "# a comment\n"})
    assert not stops(bench, "toy:Toy")
    code.write({"toy.py": text, "head.py": "A = 2"})  # which that hash did not cover
    assert stops(bench, "toy:Toy")
