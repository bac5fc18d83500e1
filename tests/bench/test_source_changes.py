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
    run = ("run", "--algs", "mine=outer.inner.model:Mine", "--splits", "1", "--workers", "0")
    bench.add()
    for name, text in {"__init__.py": "", "inner/__init__.py": "", "inner/model.py": MODEL}.items():
        bench.write(f"outer/{name}", text)
    for line_end in ("\n", "\r\n"):
        bench.write("outer/inner/settings.py", f"LABEL = 0{line_end}")
        bench.cli(*run)
    bench.write("outer/inner/settings.py", "LABEL = 1\n")
    assert "other code" in bench.refused(*run)
