"""Which changes to a model's version and files make its stored results another model's."""

import pytest

from tab_bench.errors import ConfigDriftError
from tab_bench.run.task_execution import AlgWrapper

MODEL = """
from .settings import LABEL

class Mine:
    def fit(self, x, y):
        pass

    def predict(self, x):
        return [LABEL] * len(x)
"""


def test_another_version_is_refused(bench):
    bench.add()
    bench.run("c", "constant")
    with pytest.raises(ConfigDriftError, match='version: "1" -> "1/2"'):
        bench.run("c", AlgWrapper.of("constant", version=2))


def test_a_relatively_imported_module_counts_but_its_line_ends_do_not(bench):
    def warns(settings):
        bench.write("outer/inner/settings.py", settings)
        done = bench.cli("run", "--algs", "mine=outer.inner.model:Mine", "--splits", "1", "--workers", "0")
        return "other code" in done.stderr

    bench.add()
    for name, text in {"__init__.py": "", "inner/__init__.py": "", "inner/model.py": MODEL}.items():
        bench.write(f"outer/{name}", text)
    assert not warns("LABEL = 0\n")
    assert not warns("LABEL = 0\r\n")
    assert warns("LABEL = 1\n")
